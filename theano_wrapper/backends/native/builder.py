"""Making the nodes of ``ir``, and simplifying them on the way."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from theano_wrapper.backends.base import BAD_INDEX
from theano_wrapper.backends.native.ir import (
    DTYPES,
    ROWS,
    SCALAR,
    Node,
    Shape,
    broadcast,
    describe,
    unsupported,
)
from theano_wrapper.errors import ShapeError

# A larger matrix is too slow to read column by column.
_CACHED_VALUES = 2**14
_FOLDS = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "neg": np.negative,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "max": np.maximum,
    "min": np.minimum,
    "sqrt": np.sqrt,
}
_PREDICATES = ("eq", "ne", "lt", "le")


class Builder:
    """Makes nodes, sharing equal ones and dropping work that changes no result."""

    def __init__(self) -> None:
        self._nodes: dict[Any, Node] = {}
        self._aliases: dict[Node, Node] = {}

    def node(
        self, op: str, args: Iterable[Node], shape: Shape, dtype: str, attr: Any = None
    ) -> Node:
        if dtype not in DTYPES:
            raise unsupported(f"values of type {dtype}")
        if any(size < 1 and size != ROWS for size in shape) or shape == (ROWS, ROWS):
            raise unsupported(f"an array of shape {describe(shape)}")
        args = tuple(args)
        key = (op, args, shape, dtype, attr.tobytes() if op in ("const", "table") else attr)
        if key not in self._nodes:
            self._nodes[key] = Node(op, args, shape, dtype, attr, len(self._nodes))
        return self._nodes[key]

    def const(self, value: Any, dtype: str) -> Node:
        return self.node("const", (), SCALAR, dtype, np.asarray(value).astype(dtype)[()])

    def table(self, values: np.ndarray) -> Node:
        """A constant matrix."""
        if values.size == 1:
            return self.const(values[0, 0], values.dtype.name)
        return self.node("table", (), values.shape, values.dtype.name, np.array(values, order="C"))

    def size(self, size: int) -> Node:
        """The length of an axis, as an int64 scalar."""
        return (
            self.node("count", (), SCALAR, "int64") if size == ROWS else self.const(size, "int64")
        )

    def iota(self, size: int, axis: int, dtype: str) -> Node:
        if size == 1:
            return self.const(0, dtype)
        if size == ROWS and axis == 1:
            return self.transpose(self.iota(size, 0, dtype))
        return self.node("iota", (), (1, size) if axis else (size, 1), dtype, axis)

    def transpose(self, x: Node) -> Node:
        if x.op == "transpose":
            return x.args[0]
        if x.op == "iota" and not x.has_rows:
            return self.iota(x.shape[x.attr], 1 - x.attr, x.dtype)
        if x.shape == SCALAR:
            return x
        return self.node("transpose", [x], (x.shape[1], x.shape[0]), x.dtype)

    def dense(self, x: Node) -> Node:
        if not x.is_sparse:
            return x
        if x.op == "transpose":
            return self.transpose(self.dense(x.args[0]))
        return self.node("dense", [x], x.shape, x.dtype)

    def cast(self, x: Node, dtype: str) -> Node:
        if x.dtype == dtype:
            return x
        if x.op == "const":
            with np.errstate(all="ignore"):
                return self.const(x.attr, dtype)
        if x.op == "join" and x.shape[0] == 1:
            return self.join([self.cast(part, dtype) for part in x.args])
        if x.op == "iota" and dtype in ("int32", "uint32"):
            return self.iota(x.shape[x.attr], x.attr, dtype)
        return self.map("cast", x, dtype=dtype)

    def fill(self, x: Node, shape: Shape) -> Node:
        """Broadcast ``x`` to ``shape``."""
        shape = broadcast([x.shape, shape])
        if shape == x.shape:
            return x
        if shape[1] == ROWS:
            return self.transpose(self.fill(self.transpose(x), (ROWS, shape[0])))
        return self.node("map", [self.dense(x).unfilled], shape, x.dtype, ("fill",))

    def stretch(self, x: Node, shape: Shape) -> Node:
        """Broadcast ``x`` to exactly ``shape``."""
        if broadcast([x.shape, shape]) != shape:
            raise ShapeError(f"The graph puts shape {describe(x.shape)} into {describe(shape)}.")
        return self.fill(x, shape)

    def map(self, name: str, *operands: Node | float, dtype: str = "", detail: Any = None) -> Node:
        """Apply an elementwise function. Plain numbers take the dtype of the last node."""
        last = [x for x in operands if isinstance(x, Node)][-1].dtype
        args = [self.dense(x) if isinstance(x, Node) else self.const(x, last) for x in operands]
        dtype = dtype or ("bool" if name in _PREDICATES else last)
        shape = broadcast([x.shape for x in args])
        if shape[1] == ROWS or (
            shape != SCALAR and all(x.op == "transpose" or x.shape == SCALAR for x in args)
        ):
            flipped = map(self.transpose, args)
            return self.transpose(self.map(name, *flipped, dtype=dtype, detail=detail))
        args = [x.unfilled for x in args]
        # Only a gradient takes the alias: the rectifier itself must stay as it was made.
        if name == "select" and args[0] in self._aliases and args[0].args[0] is not args[2]:
            args[0] = self._aliases[args[0]]
        result = self._simplify(name, args, dtype)
        if result is None:
            core = broadcast([x.shape for x in args])
            result = self.node("map", args, core, dtype, (name, detail))
            self._note_rectifier(result)
        return self.fill(result, shape)

    def _simplify(self, name: str, args: list[Node], dtype: str) -> Node | None:
        first, last = args[0], args[-1]
        if name in _FOLDS and all(x.op == "const" for x in args):
            with np.errstate(all="ignore"):
                return self.const(_FOLDS[name](*[x.attr for x in args]), dtype)
        if name == "cast" and first.op == "const":
            return self.cast(first, dtype)
        if name == "select" and first.op == "const":
            return args[1] if first.attr else last
        if name == "checked" and first.equals(True):
            return last
        neutral = {"add": 0, "sub": 0, "mul": 1, "div": 1}.get(name)
        if neutral is not None and last.equals(neutral):
            return first
        if name in ("add", "mul") and neutral is not None and first.equals(neutral):
            return last
        if name == "neg" and first.op == "map" and first.attr[0] == "neg":
            return first.args[0]
        return None

    def _note_rectifier(self, h: Node) -> None:
        """Where ``h = select(z <= 0, 0, z)``, later test ``h <= 0``, so that z can be dropped."""
        if h.attr[0] == "select":
            test, zero, z = h.args
            if zero.equals(0) and test.args == (z, zero) and test.attr == ("le", None):
                self._aliases[test] = self.map("le", h, zero)

    def reduce(self, name: str, x: Node, axis: int) -> Node:
        """Combine the values along ``axis`` with "add", "mul", "max" or "min"."""
        if x.shape[axis] == 1:
            return x
        if x.op == "transpose":
            return self.transpose(self.reduce(name, x.args[0], 1 - axis))
        if x.dtype == "bool":
            name = {"add": "max", "mul": "min"}.get(name, name)
            return self.cast(self.reduce(name, self.cast(x, "int32"), axis), "bool")
        # A float32 total of millions of losses would drift, and narrow rows are cheap to widen.
        if (name, x.dtype, x.shape[axis]) == ("add", "float32", ROWS) and x.by_column:
            return self.cast(self.reduce(name, self.cast(x, "float64"), axis), "float32")
        shape = (x.shape[0], 1) if axis else (1, x.shape[1])
        return self.node("reduce", [self.dense(x)], shape, x.dtype, (name, axis))

    def dot(self, a: Node, b: Node) -> Node:
        (m, k), (other_k, n) = a.shape, b.shape
        if k != other_k:
            shapes = f"a product of shapes {describe(a.shape)} and {describe(b.shape)}"
            if ROWS in (k, other_k):
                raise unsupported(shapes)
            raise ShapeError(f"The graph has {shapes}, which do not match.")
        if m == n == ROWS:
            raise unsupported("a product with a row and a column for each row of data")
        if n == ROWS or (b.is_sparse and not a.is_sparse):
            return self.transpose(self.dot(self.transpose(b), self.transpose(a)))
        if a.is_sparse:
            return self.node("sparse_dot", [a, self.dense(b)], (m, n), b.dtype)
        # Products with a vector waste most of a matrix tile, and fuse better in these forms.
        if k == 1:
            return self.map("mul", a, b)
        if n == 1:
            return self.reduce("add", self.map("mul", a, self.transpose(b)), 1)
        if m == 1 and k * n <= _CACHED_VALUES:
            return self.reduce("add", self.map("mul", self.transpose(a), b), 0)
        if not a.dtype.startswith("float"):
            raise unsupported(f"a product of {a.dtype} matrices")
        return self.node("dot", [a, b], (m, n), a.dtype)

    def window(self, x: Node, start: int, width: int) -> Node:
        """Columns ``start`` to ``start + width`` of ``x``."""
        if width == x.shape[1]:
            return x
        if x.unfilled.shape[1] == 1:
            return self.fill(x.unfilled, (x.shape[0], width))
        if x.op == "join" and all(part.shape[1] == 1 for part in x.args):
            return self.join(list(x.args[start : start + width]))
        if x.op == "table":
            return self.table(x.attr[:, start : start + width])
        return self.node("window", [self.dense(x)], (x.shape[0], width), x.dtype, start)

    def take(self, x: Node, positions: Node) -> Node:
        """The columns of ``x`` at int32 ``positions``, a row of numbers known to be in range."""
        shape = (x.shape[0], positions.shape[1])
        return self.node("take", [self.dense(x), positions], shape, x.dtype)

    def join(self, parts: list[Node]) -> Node:
        """Put matrices side by side."""
        if len(parts) == 1:
            return parts[0]
        if len({part.shape[0] for part in parts}) > 1:
            shapes = " and ".join(describe(part.shape) for part in parts)
            raise unsupported(f"joining arrays of shapes {shapes}")
        shape = (parts[0].shape[0], sum(part.shape[1] for part in parts))
        return self.node("join", map(self.dense, parts), shape, parts[0].dtype)

    def checked_index(self, index: Node, size: int) -> Node:
        """Return int32 positions in ``range(size)``, counting negative ones from the end."""
        index = self.cast(index, "int64")
        index = self.map("select", self.map("lt", index, 0), self.map("add", index, size), index)
        inside = self.map("lt", self.cast(index, "uint64"), size)
        safe = self.cast(self.map("select", inside, index, 0), "int32")
        return self.map("checked", inside, safe, detail=BAD_INDEX)
