"""Turning expressions into functions that fill given arrays."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt

from theano_wrapper import backends
from theano_wrapper.backends import Layout
from theano_wrapper.backends.cache import cached
from theano_wrapper.bob.arrays import as_floats, deliver
from theano_wrapper.errors import ShapeError
from theano_wrapper.graph.stability import differentiate
from theano_wrapper.graph.structure import Tensor, shared_tensors

# Takes the arrays of the inputs and then of the outputs, and the number of outputs.
Into = Callable[[tuple[Any, ...], int], None]


def placeholder(name: str, shape: tuple[int | None, ...]) -> Tensor:
    """Return a float64 input, which remembers its shape. A first axis of None counts rows."""
    variable = pt.tensor(name, dtype="float64", shape=(None,) * len(shape))
    variable.tag.layout = Layout(shape)
    return variable


def gradient(values: Tensor, x: Tensor) -> Tensor:
    """Return the derivative of the sum of ``values`` with respect to ``x``."""
    return differentiate(values.sum(), [x])[0]


def compile_into(
    inputs: Sequence[Tensor],
    outputs: Sequence[Tensor],
    updates: Mapping[Tensor, Tensor] | None = None,
    finite: bool = False,
) -> Into:
    """Compile a graph of placeholders. Shared variables in a user's cost are read at each call."""
    shared: list[Any] = shared_tensors([*outputs, *(updates or {}).values()])
    layouts = {variable: Layout(variable.get_value(borrow=True).shape) for variable in shared}
    layouts.update({variable: variable.tag.layout for variable in inputs})
    into = backends.function(layouts, outputs, updates, finite=finite).into
    if not shared:
        return into
    return lambda arrays, n: into((*[v.get_value(borrow=True) for v in shared], *arrays), n)


def map_values(
    key: Hashable,
    formula: Callable[..., Tensor],
    operands: Mapping[str, Any],
    result: np.ndarray | None,
    keep_columns: bool = False,
) -> Any:
    """Apply an elementwise formula, identified by ``key``, to scalars or to arrays of one shape.

    The formula sees vectors, or with ``keep_columns`` matrices as wide as the last axis.
    """
    arrays = [as_floats(name, value) for name, value in operands.items()]
    shape = arrays[0].shape
    if arrays[-1].shape != shape:
        names = " and ".join(operands)
        raise ShapeError(f"{names} must have one shape, got {shape} and {arrays[-1].shape}.")
    if result is not None and not shape:
        raise TypeError("A result array goes with array arguments, not with scalars.")
    columns = (shape[-1:] or (1,)) if keep_columns else ()

    def build() -> Into:
        inputs = [placeholder(name, (None, *columns)) for name in operands]
        return compile_into(inputs, [formula(*inputs)])

    values = np.empty(shape)
    if values.size:
        flat = [array.reshape(-1, *columns) for array in (*arrays, values)]
        cached((map_values, key, columns), build)(tuple(flat), 1)
    if result is not None:
        return deliver("result", values, result)
    return values if shape else float(values)
