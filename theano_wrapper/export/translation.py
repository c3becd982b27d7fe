"""Translating a PyTensor graph, one operation at a time."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.ops import ViewOp
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.raise_op import CheckAndRaise
from pytensor.scalar import ScalarOp
from pytensor.tensor import TensorType
from pytensor.tensor.elemwise import CAReduce

from theano_wrapper.export import indexing
from theano_wrapper.export.elementwise import translate_scalar_op
from theano_wrapper.export.values import (
    Value,
    apply,
    constant,
    integers,
    reshape,
    shape,
    take,
    unsqueeze,
    unsupported,
    vector,
    where,
    window,
)
from theano_wrapper.graph.structure import walk

Rule = Callable[[Apply, list[Value]], Value | list[Value]]
RULES: dict[str, Rule] = {
    **dict.fromkeys(("Subtensor", "AdvancedSubtensor", "AdvancedSubtensor1"), indexing.read),
    **dict.fromkeys(
        ("IncSubtensor", "AdvancedIncSubtensor", "AdvancedIncSubtensor1"), indexing.write
    ),
    "ExtractDiag": indexing.diagonal,
    "Nonzero": lambda node, args: indexing.nonzero(args[0], node.inputs[0].ndim),
    "Shape": lambda node, args: shape(args[0]),
    "Shape_i": lambda node, args: take(shape(args[0]), node.op.i),
    "MakeVector": lambda node, args: vector(args, node.op.dtype),
    "Alloc": lambda node, args: apply("Expand", args[0], vector(args[1:])),
    "AllocEmpty": lambda node, args: apply("Expand", constant(0, node.op.dtype), vector(args)),
    "Reshape": lambda node, args: reshape(*args),
}

_REDUCTIONS = {"Add": "Sum", "Mul": "Prod", "Maximum": "Max", "Minimum": "Min"}


def translates(*names: str) -> Callable[[Rule], Rule]:
    """Register a function as the translation of PyTensor's ops with these class names."""

    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, rule))
        return rule

    return register


def translate(outputs: Sequence[Variable], inputs: Mapping[Variable, Value]) -> list[Value]:
    """Return the values of ``outputs``. Shared variables become constants, as they stand now."""
    done = dict(inputs)
    for variable in walk(outputs, inputs):
        node = variable.owner
        if isinstance(variable, Constant):
            done[variable] = constant(variable.data)
        elif isinstance(variable, SharedVariable):
            done[variable] = constant(variable.get_value(borrow=True))
        elif node is None:
            raise unsupported(f"a prediction that reads {variable} as well as X")
        elif variable not in done:
            results = _translate_node(node, [done[x] for x in node.inputs])
            listed = results if isinstance(results, list) else [results]
            done.update(zip(node.outputs, listed, strict=True))
    for variable in outputs:
        done[variable].ndim = getattr(variable.type, "ndim", 0)
    return [done[variable] for variable in outputs]


def _translate_node(node: Apply, args: list[Value]) -> Value | list[Value]:
    op = node.op
    if any(hasattr(x.type, "format") for x in node.inputs):
        raise unsupported(f"the sparse operation {type(op).__name__}")
    rule = RULES.get(type(op).__name__) if type(op).__module__.startswith("pytensor.") else None
    if rule is None and isinstance(op, OpFromGraph):
        return translate(op.inner_outputs, dict(zip(op.inner_inputs, args, strict=True)))
    # A random draw has no dtype for its generator, and must not be frozen.
    if all(x.op == "Constant" for x in args) and all(
        hasattr(y.type, "dtype") for y in node.outputs
    ):
        return _evaluate(node, args)
    families = {CAReduce: _reduce, ViewOp: _same, CheckAndRaise: _same, ScalarOp: _elementwise}
    rule = rule or next((found for kind, found in families.items() if isinstance(op, kind)), None)
    if rule is None:
        raise unsupported(f"the operation {type(op).__name__}")
    return rule(node, args)


def _evaluate(node: Apply, args: list[Value]) -> list[Value]:
    """Compute now what depends on the parameters alone, whatever the operation."""
    # A copy, since running a node leaves things on it that do not pickle.
    node = Apply(node.op, [x.type() for x in node.inputs], [y.type() for y in node.outputs])
    cells: dict[Variable, list[Any]] = {y: [None] for y in node.outputs}
    for x, value in zip(node.inputs, args, strict=True):
        data = value.data.astype(getattr(x.type, "dtype", object), copy=False)
        cells[x] = [data if isinstance(x.type, TensorType) else data[()]]
    with np.errstate(all="ignore"):
        node.op.make_thunk(node, cells, {x: [True] for x in cells}, [], impl="py")()
    return [constant(cells[y][0], y.type.dtype) for y in node.outputs]


@translates("ScalarFromTensor", "TensorFromScalar", "DeepCopyOp", "SpecifyShape")
def _same(node: Apply, args: list[Value]) -> Value:
    return args[0]


@translates("Elemwise")
def _elementwise(node: Apply, args: list[Value]) -> Value:
    # A narrow integer constant has been widened, and would now promote float32.
    floats = [x.dtype for x in args if x.floating]
    for i, x in enumerate(node.inputs):
        if floats and args[i].op == "Constant" and x.type.dtype in ("int8", "int16", "uint8"):
            args[i] = args[i].cast(floats[0])
    return translate_scalar_op(getattr(node.op, "scalar_op", node.op), args, _dtype(node))


def _dtype(node: Apply) -> str:
    return node.outputs[0].type.dtype


@translates("DimShuffle")
def _dimshuffle(node: Apply, args: list[Value]) -> Value:
    x, kept = args[0], list(node.op.shuffle)
    if node.op.drop:
        x = apply("Squeeze", x, integers(node.op.drop))
    if kept != sorted(kept):
        x = apply("Transpose", x, perm=[sorted(kept).index(axis) for axis in kept])
    return unsqueeze(x, *node.op.augment)


@translates("JoinDims")
def _join_dims(node: Apply, args: list[Value]) -> Value:
    x, start, end = args[0], node.op.start_axis, node.op.start_axis + node.op.n_axes
    joined = apply("ReduceProd", shape(x, start, end=end))
    return reshape(x, apply("Concat", shape(x, end=start), joined, shape(x, end), axis=0))


@translates("SplitDims")
def _split_dims(node: Apply, args: list[Value]) -> Value:
    (x, sizes), axis = args, node.op.axis
    return reshape(x, apply("Concat", shape(x, end=axis), sizes, shape(x, axis + 1), axis=0))


@translates("ARange")
def _arange(node: Apply, args: list[Value]) -> Value:
    return apply("Range", *[x.cast(_dtype(node)) for x in args])


@translates("Eye")
def _eye(node: Apply, args: list[Value]) -> Value:
    rows, columns = (apply("Range", 0, size, 1) for size in args[:2])
    return unsqueeze(rows + args[2], 1).equals(columns).cast(_dtype(node))


@translates("Dot", "Blockwise")
def _dot(node: Apply, args: list[Value]) -> Value:
    name = type(getattr(node.op, "core_op", node.op)).__name__
    if name != "Dot":
        raise unsupported(f"the operation {name}")
    dtype = _dtype(node)
    return apply("MatMul", *[x.cast(dtype.replace("bool", "int64")) for x in args]).cast(dtype)


def _axes(node: Apply) -> list[int]:
    ndim, axis = node.inputs[0].ndim, node.op.axis
    return [int(a) % ndim for a in (range(ndim) if axis is None else np.atleast_1d(axis))]


def _reduce(node: Apply, args: list[Value]) -> Value:
    name, dtype, axes = type(node.op.scalar_op).__name__, _dtype(node), _axes(node)
    name = {"AND": "Minimum", "OR": "Maximum"}.get(name, name) if dtype == "bool" else name
    if name not in _REDUCTIONS or len(args) > 1:
        raise unsupported(f"the reduction {type(node.op).__name__}")
    x = args[0].cast(dtype).cast(dtype.replace("bool", "int64"))
    if axes:
        x = apply("Reduce" + _REDUCTIONS[name], x, integers(axes), keepdims=0)
    return x.cast(dtype)


def argmax(x: Value, axis: int) -> Value:
    """The position of the first largest entry along an axis."""
    x = x if x.floating else x.cast("int64")
    return apply("ArgMax", x, dtype="int64", axis=axis, keepdims=0)


@translates("Argmax")
def _argmax(node: Apply, args: list[Value]) -> Value:
    x, axes = args[0], _axes(node)
    if len(axes) == 1:
        return argmax(x, axes[0])
    rest = [axis for axis in range(node.inputs[0].ndim) if axis not in axes]
    x = apply("Transpose", x, perm=[*rest, *axes])
    return reshape(argmax(apply("Flatten", x, axis=len(rest)), 1), shape(x, end=len(rest)))


def _axis_and_rest(node: Apply, args: list[Value], position: int) -> tuple[int, list[Value]]:
    """Older PyTensor passes some ops their axis as an input, and newer keeps it in the op."""
    axis = node.op.axis if hasattr(node.op, "axis") else args.pop(position).data
    if axis is None:
        raise unsupported(f"a {type(node.op).__name__} whose axis depends on the data")
    return int(axis) % node.outputs[0].ndim, args


@translates("Join")
def _join(node: Apply, args: list[Value]) -> Value:
    axis, parts = _axis_and_rest(node, args, 0)
    return apply("Concat", *[part.cast(_dtype(node)) for part in parts], axis=axis)


@translates("Split")
def _split(node: Apply, args: list[Value]) -> list[Value]:
    axis, (x, sizes) = _axis_and_rest(node, args, 1)
    ends = apply("CumSum", sizes, 0)
    return [window(x, axis, take(ends - sizes, i), take(ends, i)) for i in range(len(node.outputs))]


@translates("SortOp", "ArgSortOp")
def _sort(node: Apply, args: list[Value]) -> Value:
    axis, (x,) = _axis_and_rest(node, args, 1)
    values = apply("TopK", x, shape(x, axis, end=axis + 1), axis=axis, largest=0)
    return values if type(node.op).__name__ == "SortOp" else Value("Positions", "int64", [values])


@translates("CumOp")
def _cumulate(node: Apply, args: list[Value]) -> Value:
    if node.op.mode != "add":
        raise unsupported("the operation CumOp as a cumulative product")
    x = args[0].cast(_dtype(node))
    x = reshape(x, [-1]) if node.op.axis is None else x
    return apply("CumSum", x, integers(node.op.axis or 0))


@translates("Repeat")
def _repeat(node: Apply, args: list[Value]) -> Value:
    x, counts = args
    if counts.op != "Constant":
        raise unsupported("a Repeat whose counts depend on the data")
    return take(x, np.repeat(np.arange(len(counts.data)), counts.data), node.op.axis)


@translates("IfElse")
def _if_else(node: Apply, args: list[Value]) -> list[Value]:
    """Compute both branches, and cut the chosen one out of the two laid end to end."""
    condition, count, results = args[0].cast("bool"), len(node.outputs), []
    for a, b in zip(args[1 : 1 + count], args[1 + count :], strict=True):
        both = apply("Concat", *[apply("Reshape", x, integers([-1])) for x in (a, b)], axis=0)
        middle, end = (apply("Size", x, dtype="int64") for x in (a, both))
        chosen = window(both, 0, where(condition, 0, middle), where(condition, middle, end))
        results.append(reshape(chosen, where(condition, shape(a), shape(b))))
    return results
