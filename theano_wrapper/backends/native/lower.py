"""Lowering a PyTensor graph to primitives."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.ops import ViewOp
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.elemwise import CAReduce

from theano_wrapper.backends.base import FAILED_ASSERTION
from theano_wrapper.backends.native import lower_shapes  # noqa: F401 (registers its lowerings)
from theano_wrapper.backends.native.builder import Builder
from theano_wrapper.backends.native.ir import ROWS, Node, describe, unsupported
from theano_wrapper.backends.native.lower_elementwise import lower_scalar_op
from theano_wrapper.backends.native.lower_indexing import along
from theano_wrapper.backends.native.registry import (
    LOWERINGS,
    Lowering,
    as_matrix,
    lowers,
    ndim_of,
    shape_of,
)
from theano_wrapper.errors import ShapeError
from theano_wrapper.graph.structure import walk

_COMBINERS = {"Add": "add", "Mul": "mul", "Maximum": "max", "Minimum": "min"}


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
            as_matrix([1] * ndim_of(variable))
            # A scalar's shape has no node. Only a reshape to a scalar may use it.
            empty = any(done[x] is None and ndim_of(x) for x in node.inputs)
            if empty and type(node.op).__name__ != "Reshape":
                raise unsupported("an empty vector, such as the shape of a scalar")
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


@lowers("Dot", "Blockwise")
def _dot(b: Builder, node: Apply, args: list[Node]) -> Node:
    name = type(getattr(node.op, "core_op", node.op)).__name__
    if name != "Dot":
        raise unsupported(f"the operation {name}")
    return b.dot(*[b.cast(x, node.outputs[0].dtype) for x in args])


def _axes(node: Apply) -> list[int]:
    """Return the axes of the lowered input that an op works along."""
    ndim, axis = ndim_of(node.inputs[0]), node.op.axis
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
    axes = _axes(node)
    x = _combine(b, _COMBINERS[name], b.cast(args[0], dtype), axes)
    return _as_vector(b, x) if axes else x


@lowers("ProdWithoutZeros")
def _product_without_zeros(b: Builder, node: Apply, args: list[Node]) -> Node:
    """The gradient of a product uses this. It is 0 where all the values are."""
    x, axes = b.cast(args[0], node.outputs[0].dtype), _axes(node)
    product = _combine(b, "mul", b.map("select", b.map("eq", x, 0), 1, x), axes)
    all_zero = b.map("eq", _combine(b, "max", b.map("abs", x), axes), 0)
    result = b.map("select", all_zero, 0, product)
    return _as_vector(b, result) if axes else result


@lowers("CumOp")
def _cumulative(b: Builder, node: Apply, args: list[Node]) -> Node:
    axes = _axes(node)
    if len(axes) != 1 or args[0].shape[axes[0]] == ROWS or args[0].dtype == "bool":
        raise unsupported("a cumulative sum or product of booleans, or along the rows of the data")
    x = b.dense(b.cast(along(b, args[0], axes[0]), node.outputs[0].dtype))
    return along(b, b.node("running", [x], x.shape, x.dtype, node.op.mode), axes[0])


@lowers("Argmax")
def _argmax(b: Builder, node: Apply, args: list[Node]) -> Node:
    x, axes = args[0], _axes(node)
    if len(axes) != 1:
        raise unsupported("Argmax over several axes")
    axis = int(axes[0])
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
