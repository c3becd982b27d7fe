"""Chunks of a user's data, and small summaries of them that add up across chunks."""

import reprlib
import sys
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.utils import _safe_indexing, indexable

from theano_wrapper.backends import Rows
from theano_wrapper.training.inputs import check_length, check_unmasked, check_weights, distinct

# A block of rows holds about this many values.
BLOCK_VALUES = 2**21

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


class Chunk(NamedTuple):
    """Some rows as the user holds them. ``keep`` masks those to use; None keeps all."""

    X: Any
    y: Any = None
    weights: Any = None
    keep: np.ndarray | None = None

    @classmethod
    def of(cls, X: Any, y: Any = None, weights: Any = None) -> "Chunk":
        """Check that the lengths agree, without reading the values."""
        X, y, weights = map(sliceable, (X, y, weights), ("X", "y", "sample_weight"))
        if X is None or not X.shape:
            raise ValueError(f"X must hold rows, got {reprlib.repr(X)}.")
        if weights is not None and not weights.shape:
            weights = np.broadcast_to(weights, X.shape[:1])
        for name, values in (("y", y), ("sample_weight", weights)):
            if values is not None:
                check_length(X.shape[0], values.shape[0] if values.shape else 1, name)
        return cls(X, y, weights)

    @property
    def size(self) -> int:
        return self.X.shape[0]

    def take(self, rows: slice | np.ndarray) -> "Chunk":
        """Return some of the rows: views for a slice, and otherwise copies."""
        X, y, weights, keep = (None if a is None else take(a, rows) for a in self)
        return Chunk(X, y, weights, keep)

    def counts(self) -> np.ndarray:
        """Return each row's weight, which is 0 if it is not kept."""
        weights = check_weights(self.X, self.weights, np.float64)
        weights = np.ones(self.size) if weights is None else weights
        return weights if self.keep is None else weights * self.keep


def sliceable(values: Any, name: str) -> Any:
    """Return ``values`` as an array, a CSR matrix or a frame, for later checks to look into."""
    check_unmasked(values, name)
    if values is None or sparse.issparse(values):
        return indexable(values)[0]
    arrow = sys.modules.get("pyarrow")
    if arrow is not None and isinstance(values, arrow.RecordBatch):
        # scikit-learn reads the column names of a table, but not those of a batch.
        return arrow.table(values)
    if hasattr(values, "shape") and not isinstance(values, np.ndarray):
        return values
    array = np.asarray(values)
    if array.dtype.kind == "U" and isinstance(values, list | tuple):
        # NumPy would make text of any numbers and gaps among the text.
        boxed = np.asarray(values, object)
        return array if (boxed == array).all() else boxed
    return array


def dense(values: Any) -> np.ndarray:
    """Return a sparse matrix, a frame or a series as an array."""
    return values.toarray() if sparse.issparse(values) else np.asarray(values)


def take(values: Any, rows: slice | np.ndarray) -> Any:
    """Return rows of an array, a sparse matrix or a frame."""
    if isinstance(rows, slice) or isinstance(values, np.ndarray):
        return getattr(values, "iloc", values)[rows]
    return _safe_indexing(values, rows)


class Outline(NamedTuple):
    """What a chunk shows of the whole data, without any of its values."""

    columns: Any
    y_shape: tuple[int, ...]
    y_sparse: bool
    weighted: bool


def outline(chunk: Chunk) -> Outline:
    """Describe ``chunk``. Its ``columns`` are X with no rows."""
    y_shape = (0, *np.shape(chunk.y)[1:])
    columns = take(chunk.X, slice(0, 0))
    return Outline(columns, y_shape, sparse.issparse(chunk.y), chunk.weights is not None)


class Census(NamedTuple):
    """The number and weight of the rows that count, and the weight of each label.

    For a multilabel y, the ``labels`` are the column numbers.
    """

    rows: int
    weight: float
    labels: np.ndarray
    totals: np.ndarray

    @classmethod
    def of(cls, weights: np.ndarray, labels: np.ndarray | None) -> "Census":
        found: np.ndarray = np.zeros(0)
        totals = found
        if labels is not None and labels.ndim == 2:
            found, totals = np.arange(labels.shape[1]), weights @ labels
        elif labels is not None:
            found = distinct(labels)
            totals = np.bincount(found.searchsorted(labels), weights, len(found))
        return cls(int(np.count_nonzero(weights)), float(weights.sum()), found, totals)

    def __add__(self, other: Any) -> "Census":
        if (self.labels.dtype.kind in "OSU") != (other.labels.dtype.kind in "OSU"):
            raise ValueError(
                f"Labels must be of one type, but some chunks hold {self.labels[:3].tolist()} "
                f"and others {other.labels[:3].tolist()}."
            )
        both = Census.of(np.append(self.totals, other.totals), np.append(self.labels, other.labels))
        return both._replace(rows=self.rows + other.rows, weight=self.weight + other.weight)


def condense(values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return two rows, with weights, that have the total weight, mean and variance of these."""
    values, weights = values[weights > 0].astype(np.float64), weights[weights > 0]
    # Clipped, so that a constant column stays exactly constant.
    mean = np.average(values, 0, weights).clip(values.min(axis=0), values.max(axis=0))
    spread = np.sqrt(np.average((values - mean) ** 2, 0, weights))
    return np.array([mean - spread, mean + spread]), np.full(2, weights.sum() / 2)


def is_held_out(rows: np.ndarray, share: float, seed: int) -> np.ndarray:
    """Pick a ``share`` of row numbers, evenly spread and in step with no period of the data."""
    turns = (rows.astype(np.uint64) + np.uint64(seed)) * _GOLDEN
    return turns < np.uint64(share * 2**64)


def gather(pieces: list[Rows]) -> Rows:
    """Copy the rows in use into arrays of their own."""
    columns = zip(*[[array[p.order] for array in p.arrays] for p in pieces], strict=True)
    return Rows.all(*map(join, columns))


def join(arrays: Any) -> Any:
    """Stack dense or sparse arrays by rows."""
    if len(arrays) == 1:
        return arrays[0]
    return sparse.vstack(arrays, "csr") if sparse.issparse(arrays[0]) else np.concatenate(arrays)
