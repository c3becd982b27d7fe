"""The primitives that graphs are lowered to.

Every node is a matrix. Its first axis may be ``ROWS``, the run-time row count. Only a "transpose"
has ``ROWS`` second, and the builder moves those outwards until they cancel or feed a product.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from theano_wrapper.errors import ShapeError, UnsupportedGraphError

ROWS = -1
SCALAR = (1, 1)
Shape = tuple[int, int]

# Rows of fewer columns than this would leave most of a vector empty.
NARROW = 16
# The ops that a kernel can work out element by element.
COMPUTED = ("map", "const", "count", "iota")

DTYPES = frozenset(
    ["bool", "float32", "float64", *(f"{u}int{n}" for u in ("", "u") for n in (8, 16, 32, 64))]
)


@dataclass(eq=False, slots=True)
class Node:
    """One operation. ``op`` says what ``attr`` holds.

    ========= ==============================================================================
    input     the argument's slot; "csr" is the same for sparse rows
    const     its value, the same everywhere; "table" is an array of them
    count     the row count
    iota      the axis whose positions it gives
    map       an elementwise function's name, then any further detail
    reduce    the function that combines values, and the axis
    running   the function that combines each value with those to its left
    dot       a matrix product; "sparse_dot" has a "csr" or "one_hot", or its transpose, first
    one_hot   a sparse matrix with a 1 in each row, at the column that its argument gives
    dense     a "csr" node with its zeros filled in
    transpose a view of its argument, as is "reshape"
    window    the first column of a run of columns; "take" picks them by a vector instead
    scatter   zeros, plus each column of its argument at the place that a vector gives
    join      its arguments side by side
    ========= ==============================================================================
    """

    op: str
    args: tuple["Node", ...]
    shape: Shape
    dtype: str
    attr: Any
    number: int

    @property
    def has_rows(self) -> bool:
        return ROWS in self.shape

    @property
    def by_column(self) -> bool:
        """Whether it is stored by column, and vectors run down it."""
        return self.shape[1] == 1 or (self.shape[0] == ROWS and self.shape[1] < NARROW)

    @property
    def unfilled(self) -> "Node":
        """What this is a broadcast of, or else itself."""
        return self.args[0] if self.op == "map" and self.attr[0] == "fill" else self

    @property
    def is_sparse(self) -> bool:
        return (self.args[0] if self.op == "transpose" else self).op in ("csr", "one_hot")

    def equals(self, value: float) -> bool:
        """Tell whether this is the constant ``value``."""
        return self.op == "const" and self.attr == value


def unsupported(what: str) -> UnsupportedGraphError:
    """Return the error for something that cannot be lowered."""
    return UnsupportedGraphError(f"The native back end cannot lower {what}.")


def describe(shape: Iterable[int]) -> str:
    """Write a shape for an error message."""
    return "(" + ", ".join("rows" if size == ROWS else str(size) for size in shape) + ")"


def broadcast(shapes: list[Shape]) -> Shape:
    """Return the shape that ``shapes`` broadcast to."""
    sizes = [{shape[axis] for shape in shapes} - {1} or {1} for axis in (0, 1)]
    if any(len(choices) > 1 for choices in sizes):
        listed = " and ".join(map(describe, dict.fromkeys(shapes)))
        if any(len(choices - {ROWS}) > 1 for choices in sizes):
            raise ShapeError(f"The graph combines arrays of shapes {listed}, which do not match.")
        raise unsupported(f"an operation on shapes {listed}")
    if sizes == [{ROWS}, {ROWS}]:
        raise unsupported("an array with a row and a column for each row of data")
    return sizes[0].pop(), sizes[1].pop()
