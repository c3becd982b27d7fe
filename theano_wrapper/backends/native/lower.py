"""Lowering a PyTensor graph to primitives.

A scalar becomes a 1 by 1 matrix and a vector a matrix of one row. A shape is a "join" of scalars,
which the builder takes apart again, so sizes are known here without running anything.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.ops import ViewOp
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.elemwise import CAReduce
from pytensor.tensor.subtensor import indices_from_subtensor

from theano_wrapper.backends.native import lower_indexing as indexing
from theano_wrapper.backends.native.ir import (
    FAILED_ASSERTION,
    ROWS,
    Builder,
    Node,
    Shape,
    describe,
    unsupported,
)
from theano_wrapper.backends.native.lower_elementwise import lower_scalar_op
from theano_wrapper.backends.native.lower_indexing import along, known
from theano_wrapper.errors import ShapeError
from theano_wrapper.graph.structure import walk

Lowering = Callable[[Builder, Apply, list[Any]], Node | list[Node]]
LOWERINGS: dict[str, Lowering] = {}

_COMBINERS = {"Add": "add", "Mul": "mul", "Maximum": "max", "Minimum": "min"}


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
    return x.shape[2 - _ndim(variable) :]


def _ndim(variable: Variable) -> int:
    return getattr(variable.type, "ndim", 0)


def lower(b: Builder, outputs: Sequence[Variable], inputs: Mapping[Variable, Node]) -> list[Node]:
    """Return the nodes for ``outputs``, or raise ``UnsupportedGraphError``."""
    done: dict[Variable, Any] = dict(inputs)
    for variable in walk(outputs, inputs):
        if variable in done:
            continue
        if isinstance(variable, Constant):
            data = None if variable.data is None else np.asarray(variable.data)
            done[variable] = None if data is None else b.table(data.reshape(as_matrix(data.shape)))
        elif variable.owner is None:
            raise unsupported(f"the variable {variable}, of type {variable.type}")
        else:
            node = variable.owner
            as_matrix([1] * _ndim(variable))
            results = _lowering(node.op)(b, node, [done[x] for x in node.inputs])
            listed = results if isinstance(results, list) else [results]
            done.update(zip(node.outputs, listed, strict=True))
    return [done[variable] for variable in outputs]


def _lowering(op: Any) -> Lowering:
    name = type(op).__name__
    if name in LOWERINGS and type(op).__module__.startswith("pytensor."):
        return LOWERINGS[name]
    families = {CAReduce: _reduce, ViewOp: _same, CheckAndRaise: _assert, OpFromGraph: _inline}
    for family, lowering in families.items():
        if isinstance(op, family):
            return lowering
    raise unsupported(f"the operation {name}")


def _inline(b: Builder, node: Apply, args: list[Node]) -> list[Node]:
    return lower(b, node.op.inner_outputs, dict(zip(node.op.inner_inputs, args, strict=True)))


@lowers("ScalarFromTensor", "TensorFromScalar", "DeepCopyOp")
def _same(b: Builder, node: Apply, args: list[Node]) -> Node:
    return args[0]


def _assert(b: Builder, node: Apply, args: list[Node]) -> Node:
    value = args[0]
    for condition in args[1:]:
        value = b.map("checked", b.cast(condition, "bool"), value, detail=FAILED_ASSERTION)
    return value


@lowers("SpecifyShape")
def _specify_shape(b: Builder, node: Apply, args: list[Node]) -> Node:
    actual = shape_of(args[0], node.inputs[0])
    for size, wanted in zip(actual, map(known, args[1:]), strict=True):
        if wanted not in (None, size):
            raise unsupported(f"SpecifyShape with size {wanted} for shape {describe(actual)}")
    return args[0]


@lowers("Elemwise")
def _elementwise(b: Builder, node: Apply, args: list[Node]) -> Node:
    result = lower_scalar_op(b, node.op.scalar_op, args, node.outputs[0].dtype)
    wanted = shape_of(result, node.outputs[0])
    for x, variable in zip(args, node.inputs, strict=True):
        # Only an axis declared with length 1 may broadcast, as the gradient assumes.
        actual = shape_of(x, variable)
        for size, full, free in zip(actual, wanted, variable.broadcastable, strict=True):
            if size != full and not free:
                raise ShapeError(
                    f"The graph combines shapes {describe(actual)} and {describe(wanted)}, "
                    "which do not match."
                )
    return result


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
    rest = math.prod(known(size) for size in sizes if not size.equals(-1))
    free = math.prod(x.shape) // rest if rest else 0
    if free < ROWS:
        raise unsupported("Reshape across the rows of the data")
    return _reshape(b, x, [free if size.equals(-1) else known(size) for size in sizes])


@lowers("JoinDims")
def _join_dims(b: Builder, node: Apply, args: list[Node]) -> Node:
    size = math.prod(args[0].shape)
    if _ndim(node.outputs[0]) != 1 or size < ROWS:
        raise unsupported("JoinDims across the rows of the data")
    return _reshape(b, args[0], [size])


@lowers("SplitDims")
def _split_dims(b: Builder, node: Apply, args: list[Node]) -> Node:
    shape = list(shape_of(args[0], node.inputs[0]))
    shape[node.op.axis : node.op.axis + 1] = map(known, _entries(b, args[1]))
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
    return b.fill(args[0], as_matrix([known(size) for size in args[1:]]))


@lowers("ARange")
def _arange(b: Builder, node: Apply, args: list[Node]) -> Node:
    start, stop, step = args
    dtype = node.outputs[0].dtype
    if start.equals(0) and step.equals(1) and not stop.dtype.startswith("float"):
        return b.cast(b.iota(known(stop), 1, "int64"), dtype)
    if any(x.op != "const" for x in args):
        raise unsupported("ARange with a start or step that depends on the data")
    return b.table(np.arange(start.attr, stop.attr, step.attr, dtype=dtype)[None])


@lowers("Eye")
def _eye(b: Builder, node: Apply, args: list[Node]) -> Node:
    rows, columns = (b.iota(known(args[axis]), axis, "int64") for axis in (0, 1))
    diagonal = b.map("eq", b.map("add", rows, b.cast(args[2], "int64")), columns)
    return b.cast(diagonal, node.outputs[0].dtype)


@lowers("Dot", "Blockwise")
def _dot(b: Builder, node: Apply, args: list[Node]) -> Node:
    name = type(getattr(node.op, "core_op", node.op)).__name__
    if name != "Dot":
        raise unsupported(f"the operation {name}")
    return b.dot(*[b.cast(x, node.outputs[0].dtype) for x in args])


def _axes(node: Apply) -> list[int]:
    """Return the axes of the lowered input that an op works along."""
    ndim, axis = _ndim(node.inputs[0]), node.op.axis
    return [a % ndim + 2 - ndim for a in (range(ndim) if axis is None else np.atleast_1d(axis))]


def _combine(b: Builder, name: str, x: Node, axes: list[int]) -> Node:
    # A small narrow matrix is cheapest to fold down its columns first.
    downwards = 0 < x.shape[0] <= 1024 and x.shape[1] < 64
    for axis in sorted(axes, reverse=not downwards):
        x = b.reduce(name, x, int(axis))
    return x


def _as_vector(b: Builder, x: Node) -> Node:
    return x if x.shape[0] == 1 else b.transpose(x)


def _reduce(b: Builder, node: Apply, args: list[Node]) -> Node:
    name, dtype = type(node.op.scalar_op).__name__, node.outputs[0].dtype
    name = {"AND": "Minimum", "OR": "Maximum"}.get(name, name) if dtype == "bool" else name
    if name not in _COMBINERS or len(args) > 1:
        raise unsupported(f"the reduction {type(node.op).__name__}")
    x, axes = b.cast(args[0], dtype), _axes(node)
    x = _combine(b, _COMBINERS[name], b.cast(x, "int32") if dtype == "bool" else x, axes)
    return b.cast(_as_vector(b, x) if axes else x, dtype)


@lowers("Argmax")
def _argmax(b: Builder, node: Apply, args: list[Node]) -> Node:
    x, axes = args[0], _axes(node)
    if len(axes) != 1:
        raise unsupported("Argmax over several axes")
    x, axis = b.cast(x, "int32") if x.dtype == "bool" else x, int(axes[0])
    top = b.map("or", b.map("eq", x, b.reduce("max", x, axis)), b.map("ne", x, x))
    places = b.map("select", top, b.iota(x.shape[axis], axis, "int32"), np.iinfo(np.int32).max)
    return b.cast(_as_vector(b, b.reduce("min", places, axis)), "int64")


@lowers("Softmax", "LogSoftmax")
def _softmax(b: Builder, node: Apply, args: list[Node]) -> Node:
    x, axes = b.cast(args[0], node.outputs[0].dtype), _axes(node)
    shifted = b.map("sub", x, _combine(b, "max", x, axes))
    odds = b.map("exp", shifted)
    total = _combine(b, "add", odds, axes)
    if type(node.op).__name__ == "Softmax":
        return b.map("div", odds, total)
    return b.map("sub", shifted, b.map("log", total))


def _axis_and_rest(node: Apply, args: list[Node], position: int) -> tuple[int, list[Node]]:
    """Older PyTensor passes the axis of a Join or Split as an input, and newer keeps it in the op."""
    axis = node.op.axis if hasattr(node.op, "axis") else known(args.pop(position))
    ndim = _ndim(node.outputs[0])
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


def _indices(node: Apply, args: list[Node], skip: int) -> tuple[list[Any], bool]:
    """Return an index for each lowered axis, and whether the selection comes out as a column."""
    variables = node.inputs[skip:]
    if any(_ndim(v) > 1 or v.type.dtype == "bool" for v in variables):
        raise unsupported("indexing with a mask or a matrix")
    ndim, idx_list = _ndim(node.inputs[0]), getattr(node.op, "idx_list", (0,))
    given = list(indices_from_subtensor(args[skip:], idx_list))
    indices = [slice(None)] * (2 - ndim) + given + [slice(None)] * (ndim - len(given))
    kinds = indices_from_subtensor(variables, idx_list)
    drops = [not isinstance(kind, slice) and _ndim(kind) == 0 for kind in kinds]
    pairs = len(kinds) == 2 and not any(isinstance(kind, slice) for kind in kinds) and not drops[0]
    return indices, ndim == 2 and (drops[1:] == [True] or pairs)


@lowers("Subtensor", "AdvancedSubtensor", "AdvancedSubtensor1")
def _subtensor(b: Builder, node: Apply, args: list[Node]) -> Node:
    indices, column = _indices(node, args, 1)
    result = indexing.select(b, args[0], indices)
    return b.transpose(result) if column else result


@lowers("IncSubtensor", "AdvancedIncSubtensor", "AdvancedIncSubtensor1")
def _inc_subtensor(b: Builder, node: Apply, args: list[Node]) -> Node:
    indices, column = _indices(node, args, 2)
    if getattr(node.op, "ignore_duplicates", False):
        raise unsupported("inc_subtensor with ignore_duplicates")
    value = b.cast(b.transpose(args[1]) if column else args[1], args[0].dtype)
    return indexing.assign(b, args[0], indices, value, node.op.set_instead_of_inc)
