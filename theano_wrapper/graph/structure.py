"""Walking, comparing and editing PyTensor graphs."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Constant, Variable
from pytensor.tensor import TensorType
from pytensor.tensor import TensorVariable as Tensor


def like(x: Tensor, value: Any) -> np.ndarray:
    """Return ``value`` in the dtype of ``x``. A bare Python float can promote float32."""
    return np.asarray(value, x.dtype)


def row_count(x: Tensor) -> Tensor:
    """Return the length of ``x``, in its own dtype."""
    return x.shape[0].astype(x.dtype)


def walk(outputs: Iterable[Variable], stop: Iterable[Variable] = ()) -> list[Variable]:
    """List what ``outputs`` depend on, operands first, without entering or listing ``stop``."""
    seen, order = set(stop), []
    stack = [(variable, False) for variable in reversed(list(outputs))]
    while stack:
        variable, ready = stack.pop()
        if ready:
            order.append(variable)
        elif variable not in seen:
            seen.add(variable)
            stack.append((variable, True))
            if variable.owner is not None:
                stack.extend((operand, False) for operand in reversed(variable.owner.inputs))
    return order


def shared_tensors(outputs: Iterable[Variable], known: Iterable[Variable] = ()) -> list[Tensor]:
    """List the shared arrays that ``outputs`` read, besides ``known``."""
    return [
        variable
        for variable in walk(outputs, known)
        if isinstance(variable, SharedVariable) and isinstance(variable.type, TensorType)
    ]


def free_inputs(outputs: Iterable[Variable], known: Iterable[Variable] = ()) -> list[Variable]:
    """List the variables, besides ``known``, that a caller of ``outputs`` must supply."""
    return [
        variable
        for variable in walk(outputs, known)
        if variable.owner is None and not isinstance(variable, Constant | SharedVariable)
    ]


def substitute(
    outputs: Sequence[Variable], edits: Mapping[Variable, Callable[[Variable], Variable]]
) -> list[Variable]:
    """Rebuild ``outputs`` with ``edit(v)`` in place of each ``v``. Edited variables may nest."""
    new: dict[Variable, Variable] = {}
    for variable in walk(outputs):
        node = variable.owner
        if node is not None and variable not in new and any(x in new for x in node.inputs):
            copy = node.clone_with_new_inputs([new.get(x, x) for x in node.inputs], strict=False)
            new.update(zip(node.outputs, copy.outputs, strict=True))
        if variable in edits:
            new[variable] = edits[variable](new.get(variable, variable))
    return [new.get(variable, variable) for variable in outputs]


def replace(outputs: Sequence[Variable], pairs: Mapping[Variable, Variable]) -> list[Variable]:
    """Rebuild ``outputs`` with each key of ``pairs`` replaced by its value."""

    def always(value: Variable) -> Callable[[Variable], Variable]:
        return lambda _: value

    return substitute(outputs, {old: always(new) for old, new in pairs.items()})


def fingerprint(outputs: Sequence[Variable], inputs: Sequence[Variable]) -> Hashable:
    """Return a key that two graphs share if they compute the same from the same inputs."""
    number = {variable: i for i, variable in enumerate(inputs)}
    parts: list[Hashable] = [variable.type for variable in inputs]
    for variable in walk(outputs, inputs):
        node = variable.owner
        if node is not None:
            parts.append((node.op, variable.index, *[number[x] for x in node.inputs]))
        elif isinstance(variable, Constant) and isinstance(variable.type, TensorType):
            parts.append((variable.type, variable.data.tobytes()))
        elif isinstance(variable, Constant):
            parts.append(variable.signature())
        else:
            parts.append(variable)
        number[variable] = len(parts) - 1
    return (*parts, *[number[variable] for variable in outputs])
