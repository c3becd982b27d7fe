"""Lowerings of the ops that measure, arrange and index.

A shape is a "join" of scalars, which the builder takes apart again, so sizes are known here
without running anything.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from pytensor.graph.basic import Apply
from pytensor.tensor.subtensor import indices_from_subtensor

from theano_wrapper.backends.native import lower_indexing as indexing
from theano_wrapper.backends.native.builder import Builder
from theano_wrapper.backends.native.ir import ROWS, Node, describe, unsupported
from theano_wrapper.backends.native.lower_indexing import along, known, known_size
from theano_wrapper.backends.native.registry import as_matrix, lowers, ndim_of, shape_of


@lowers("SpecifyShape")
def _specify_shape(b: Builder, node: Apply, args: list[Node]) -> Node:
    actual = shape_of(args[0], node.inputs[0])
    for size, wanted in zip(actual, map(known, args[1:]), strict=True):
        if wanted not in (None, size):
            raise unsupported(f"SpecifyShape with size {wanted} for shape {describe(actual)}")
    return args[0]


@lowers("DimShuffle")
def _dimshuffle(b: Builder, node: Apply, args: list[Node]) -> Node:
    old = shape_of(args[0], node.inputs[0])
    if any(size != 1 for axis, size in enumerate(old) if axis not in node.op.new_order):
        raise unsupported(f"dropping an axis of an array of shape {describe(old)}")
    new = as_matrix([1 if axis == "x" else old[axis] for axis in node.op.new_order])
    flipped = tuple(node.op.new_order) == (1, 0) or new != args[0].shape
    return b.transpose(args[0]) if flipped else args[0]


def _entries(b: Builder, vector: Node) -> list[Node]:
    return [b.window(vector, i, 1) for i in range(vector.shape[1])]


def _reshape(b: Builder, x: Node, shape: Sequence[int]) -> Node:
    new = as_matrix(shape)
    if new == x.shape:
        return x
    if 1 in new and new == x.shape[::-1]:
        return b.transpose(x)
    if x.has_rows or ROWS in new or math.prod(new) != math.prod(x.shape):
        raise unsupported(f"Reshape from {describe(x.shape)} to {describe(shape)}")
    return b.node("reshape", [x], new, x.dtype)


@lowers("Reshape")
def _reshape_op(b: Builder, node: Apply, args: list[Node]) -> Node:
    x, sizes = args[0], _entries(b, args[1]) if node.op.ndim else []
    # The row count is also negative, so the product's sign says whether it is among the rest.
    rest = math.prod(known_size(size) for size in sizes if not size.equals(-1))
    free = math.prod(x.shape) // rest if rest else 0
    if free < ROWS:
        raise unsupported("Reshape across the rows of the data")
    return _reshape(b, x, [free if size.equals(-1) else known(size) for size in sizes])


@lowers("JoinDims")
def _join_dims(b: Builder, node: Apply, args: list[Node]) -> Node:
    size = math.prod(args[0].shape)
    if ndim_of(node.outputs[0]) != 1 or size < ROWS:
        raise unsupported("JoinDims across the rows of the data")
    return _reshape(b, args[0], [size])


@lowers("SplitDims")
def _split_dims(b: Builder, node: Apply, args: list[Node]) -> Node:
    shape = list(shape_of(args[0], node.inputs[0]))
    shape[node.op.axis : node.op.axis + 1] = map(known_size, _entries(b, args[1]))
    return _reshape(b, args[0], shape)


@lowers("Shape")
def _shape(b: Builder, node: Apply, args: list[Node]) -> Node | Any:
    sizes = [b.size(size) for size in shape_of(args[0], node.inputs[0])]
    return b.join(sizes) if sizes else None


@lowers("Shape_i")
def _shape_i(b: Builder, node: Apply, args: list[Node]) -> Node:
    return b.size(shape_of(args[0], node.inputs[0])[node.op.i])


@lowers("MakeVector")
def _make_vector(b: Builder, node: Apply, args: list[Node]) -> Node | Any:
    return b.join([b.cast(x, node.op.dtype) for x in args]) if args else None


@lowers("Alloc")
def _alloc(b: Builder, node: Apply, args: list[Node]) -> Node:
    return b.stretch(args[0], as_matrix([known_size(size) for size in args[1:]]))


@lowers("ARange")
def _arange(b: Builder, node: Apply, args: list[Node]) -> Node:
    start, stop, step = args
    dtype = node.outputs[0].dtype
    if start.equals(0) and step.equals(1) and not stop.dtype.startswith("float"):
        return b.cast(b.iota(known_size(stop), 1, "int64"), dtype)
    if any(x.op != "const" for x in args):
        raise unsupported("ARange with a start or step that depends on the data")
    return b.table(np.arange(start.attr, stop.attr, step.attr, dtype=dtype)[None])


@lowers("Eye")
def _eye(b: Builder, node: Apply, args: list[Node]) -> Node:
    rows, columns = (b.iota(known_size(args[axis]), axis, "int64") for axis in (0, 1))
    diagonal = b.map("eq", b.map("add", rows, b.cast(args[2], "int64")), columns)
    return b.cast(diagonal, node.outputs[0].dtype)


def _axis_and_rest(node: Apply, args: list[Node], position: int) -> tuple[int, list[Node]]:
    """PyTensor 3.0 passes the axis of a Join or Split as an input, and 3.4 keeps it in the op."""
    axis = node.op.axis if hasattr(node.op, "axis") else known(args.pop(position))
    ndim = ndim_of(node.outputs[0])
    return axis % ndim + 2 - ndim, args


@lowers("Join")
def _join(b: Builder, node: Apply, args: list[Node]) -> Node:
    axis, parts = _axis_and_rest(node, args, 0)
    if any(part.shape[axis] == ROWS for part in parts):
        raise unsupported("Join along the rows of the data")
    dtype = node.outputs[0].dtype
    return along(b, b.join([along(b, b.cast(part, dtype), axis) for part in parts]), axis)


@lowers("Split")
def _split(b: Builder, node: Apply, args: list[Node]) -> list[Node]:
    axis, (x, sizes) = _axis_and_rest(node, args, 1)
    x, widths = along(b, x, axis), [known(size) for size in _entries(b, sizes)]
    if min(widths) < 0 or sum(widths) != x.shape[1]:
        raise unsupported(f"Split of {describe(x.shape)} into widths {widths}")
    return [along(b, b.window(x, sum(widths[:i]), w), axis) for i, w in enumerate(widths)]


@lowers("ExtractDiag")
def _diagonal(b: Builder, node: Apply, args: list[Node]) -> Node:
    x, offset = args[0] if node.op.axis1 < node.op.axis2 else b.transpose(args[0]), node.op.offset
    if x.has_rows:
        raise unsupported("a diagonal along the rows of the data")
    rows = range(max(-offset, 0), min(x.shape[0], x.shape[1] - offset))
    places = [row * x.shape[1] + row + offset for row in rows]
    return b.take(_reshape(b, x, [math.prod(x.shape)]), b.table(np.array([places], np.int32)))


def _indices(b: Builder, node: Apply, args: list[Node], skip: int) -> tuple[list[Any], bool]:
    """Return an index for each lowered axis, and whether the selection is to be transposed."""
    variables = node.inputs[skip:]
    # take_along_axis indexes with two columns, and gives a column.
    if [ndim_of(v) for v in variables] == [2, 2] and all(x.shape[1] == 1 for x in args[skip:]):
        return [b.transpose(x) for x in args[skip:]], False
    if any(ndim_of(v) > 1 or v.type.dtype == "bool" for v in variables):
        raise unsupported("indexing with a mask or a matrix")
    ndim, idx_list = ndim_of(node.inputs[0]), getattr(node.op, "idx_list", (0,))
    given = list(indices_from_subtensor(args[skip:], idx_list))
    indices = [slice(None)] * (2 - ndim) + given + [slice(None)] * (ndim - len(given))
    kinds = indices_from_subtensor(variables, idx_list)
    drops = [not isinstance(kind, slice) and ndim_of(kind) == 0 for kind in kinds]
    pairs = len(kinds) == 2 and not any(isinstance(kind, slice) for kind in kinds) and not drops[0]
    return indices, ndim == 2 and (drops[1:] == [True] or pairs)


@lowers("Subtensor", "AdvancedSubtensor", "AdvancedSubtensor1")
def _subtensor(b: Builder, node: Apply, args: list[Node]) -> Node:
    indices, column = _indices(b, node, args, 1)
    result = indexing.select(b, args[0], indices)
    return b.transpose(result) if column else result


@lowers("IncSubtensor", "AdvancedIncSubtensor", "AdvancedIncSubtensor1")
def _inc_subtensor(b: Builder, node: Apply, args: list[Node]) -> Node:
    indices, column = _indices(b, node, args, 2)
    if getattr(node.op, "ignore_duplicates", False):
        raise unsupported("inc_subtensor with ignore_duplicates")
    if args[0].dtype == "bool" and not node.op.set_instead_of_inc:
        raise unsupported("inc_subtensor on booleans")
    value = b.cast(b.transpose(args[1]) if column else args[1], args[0].dtype)
    return indexing.assign(b, args[0], indices, value, node.op.set_instead_of_inc)
