"""Translating NumPy-style indexing, for reading and for writing."""

from functools import reduce

import numpy as np
from pytensor.graph.basic import Apply
from pytensor.tensor.subtensor import indices_from_subtensor

from theano_wrapper.export.values import (
    Value,
    apply,
    constant,
    reshape,
    shape,
    take,
    unsqueeze,
    unsupported,
    where,
    window,
)

_END = np.iinfo(np.int64).max

# A slice of values, or positions together with their number of axes.
Index = slice | tuple[Value, int]


def nonzero(x: Value, ndim: int) -> list[Value]:
    """Return, for each axis, the positions of the entries that are not zero."""
    positions = apply("NonZero", x.cast("bool"), dtype="int64")
    return [take(positions, axis) for axis in range(ndim)]


def _indices(node: Apply, args: list[Value], skip: int) -> list[Index]:
    idx_list = getattr(node.op, "idx_list", (0,))
    indices: list[Index] = []
    values, variables = (indices_from_subtensor(x[skip:], idx_list) for x in (args, node.inputs))
    for value, variable in zip(values, variables, strict=True):
        if isinstance(value, slice):
            indices.append(value)
        elif value.dtype == "bool":
            indices += [(positions, 1) for positions in nonzero(value, variable.type.ndim)]
        else:
            indices.append((value, getattr(variable.type, "ndim", 0)))
    return indices


def _slice(x: Value, axis: int, index: slice) -> Value:
    if index == slice(None):
        return x
    if index.step is not None and index.step.op != "Constant":
        raise unsupported("a Subtensor whose step depends on the data")
    step = 1 if index.step is None else int(index.step.data)
    first, last = (0, _END) if step > 0 else (-1, -_END)
    start = first if index.start is None else index.start
    return window(x, axis, start, last if index.stop is None else index.stop, step)


def _select(x: Value, ndim: int, indices: list[Index]) -> Value:
    picks: dict[int, tuple[Value, int]] = {}
    for axis, index in enumerate(indices):
        if isinstance(index, slice):
            x = _slice(x, axis, index)
        else:
            picks[axis] = index
    axes, rank = list(picks), max((n for _, n in picks.values()), default=0)
    if len(axes) < 2 or not rank:
        return reduce(lambda y, axis: take(y, picks[axis][0], axis), reversed(axes), x)
    common = shape(reduce(Value.__add__, [positions for positions, _ in picks.values()]))
    columns = [unsqueeze(apply("Expand", positions, common), -1) for positions, _ in picks.values()]
    rest = [axis for axis in range(ndim) if axis not in picks]
    x = apply("Transpose", x, perm=[*axes, *rest])
    x = apply("GatherND", x, apply("Concat", *columns, axis=-1))
    # NumPy puts the picked axes first, unless the indices stand side by side.
    before = axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0
    order = [*range(rank, rank + before), *range(rank), *range(rank + before, rank + len(rest))]
    return apply("Transpose", x, perm=order)


def read(node: Apply, args: list[Value]) -> Value:
    """``x[indices]``."""
    return _select(args[0], node.inputs[0].ndim, _indices(node, args, 1))


def write(node: Apply, args: list[Value]) -> Value:
    """A copy of ``x`` in which ``x[indices]`` is set to, or raised by, ``y``."""
    x, y = args[:2]
    if getattr(node.op, "ignore_duplicates", False):
        raise unsupported(f"{type(node.op).__name__} with ignore_duplicates")
    # Reading the same indices from a numbered copy of x tells where each value goes.
    numbers = apply("Range", 0, apply("Size", x, dtype="int64"), 1)
    places = _select(reshape(numbers, shape(x)), node.inputs[0].ndim, _indices(node, args, 2))
    y = apply("Expand", y.cast(x.dtype), shape(places))
    reduction = "none" if node.op.set_instead_of_inc else "add"
    flat = [apply("Reshape", value, constant([-1])) for value in (x, places, y)]
    return reshape(apply("ScatterElements", *flat, reduction=reduction), shape(x))


def diagonal(node: Apply, args: list[Value]) -> Value:
    """The diagonal of two axes, as a new last axis."""
    x, op = args[0], node.op
    rest = [axis for axis in range(node.inputs[0].ndim) if axis not in (op.axis1, op.axis2)]
    x = apply("Transpose", x, perm=[*rest, op.axis1, op.axis2])
    starts = (max(-op.offset, 0), max(op.offset, 0))
    rows, columns = (take(shape(x), axis - 2) - start for axis, start in enumerate(starts))
    steps = apply("Range", 0, where(rows < columns, rows, columns), 1)
    picks = [(steps + start, 1) for start in starts]
    return _select(x, len(rest) + 2, [*[slice(None)] * len(rest), *picks])
