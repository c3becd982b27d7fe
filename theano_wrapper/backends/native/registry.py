"""The table of lowerings, and how tensors stand as nodes.

A scalar becomes a 1 by 1 matrix, and a vector a matrix of one row.
"""

from collections.abc import Callable, Sequence
from typing import Any

from pytensor.graph.basic import Apply, Variable

from theano_wrapper.backends.native.builder import Builder
from theano_wrapper.backends.native.ir import Node, Shape, unsupported

Lowering = Callable[[Builder, Apply, list[Any]], Node | list[Node]]
LOWERINGS: dict[str, Lowering] = {}


def lowers(*names: str) -> Callable[[Lowering], Lowering]:
    """Register a function as the lowering of the ops with these class names."""

    def register(function: Lowering) -> Lowering:
        LOWERINGS.update(dict.fromkeys(names, function))
        return function

    return register


def as_matrix(shape: Sequence[int]) -> Shape:
    """Return the shape of the node that stands for a tensor."""
    if len(shape) > 2:
        raise unsupported(f"a tensor of {len(shape)} axes")
    padded = (1, 1, *shape)
    return padded[-2], padded[-1]


def shape_of(x: Node, variable: Variable) -> tuple[int, ...]:
    """Return the shape of the tensor that ``x`` stands for."""
    return x.shape[2 - ndim_of(variable) :]


def ndim_of(variable: Variable) -> int:
    return getattr(variable.type, "ndim", 0)
