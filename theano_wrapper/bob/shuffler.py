"""Drawing batches in which all classes are equally common."""

import copy
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from theano_wrapper.bob.arrays import (
    as_floats,
    check_finite,
    check_flag,
    check_output,
    check_size,
    is_sequence,
)
from theano_wrapper.bob.random import WORD, mt19937, uniform_indices, word_source
from theano_wrapper.checks import Random, check_count
from theano_wrapper.errors import ShapeError


class _Turns(NamedTuple):
    """All that is not random in a draw: which class each row is from, and where that class is."""

    key: tuple[int, int]
    classes: np.ndarray
    starts: np.ndarray
    # The rows whose class offers a choice, and the numbers to choose with.
    choosing: np.ndarray | slice
    sizes: np.ndarray
    buckets: np.ndarray


def _per_class(name: str, values: Any, ndim: int) -> list[np.ndarray]:
    if not is_sequence(values):
        raise TypeError(f"{name} must be a sequence with an array for each class, got {values!r}.")
    arrays = [as_floats(f"{name}[{i}]", value) for i, value in enumerate(values)]
    if not arrays:
        raise ShapeError(f"{name} needs at least one class.")
    for i, array in enumerate(arrays):
        if array.ndim != ndim or not array.size or array.shape[-1] != arrays[0].shape[-1]:
            raise ShapeError(
                f"{name} must hold {ndim}-D arrays of one width, none of them empty; {name}[0] has "
                f"shape {arrays[0].shape}" + (f" and {name}[{i}] {array.shape}." if i else ".")
            )
        check_finite(f"{name}[{i}]", array)
    return arrays


class DataShuffler:
    """Draws rows at random, with replacement, from each class in turn. Calling it is ``draw``.

    Parameters
    ----------
    data : sequence of arrays of shape (rows, data_width)
        The rows of each class. They are copied.
    target : sequence of arrays of shape (target_width,)
        The target of each class.

    Examples
    --------
    >>> from theano_wrapper.bob import DataShuffler
    >>> shuffler = DataShuffler([[[1, 2], [3, 4]], [[5, 6]]], [[-1], [1]])
    >>> data, target = shuffler.draw(4, rng=0)
    >>> data.shape, target.ravel()
    ((4, 2), array([-1.,  1., -1.,  1.]))
    """

    def __init__(self, data: Any, target: Any) -> None:
        classes, targets = _per_class("data", data, 2), _per_class("target", target, 1)
        if len(classes) != len(targets):
            raise ShapeError(f"data has {len(classes)} classes, but target has {len(targets)}.")
        self._rows = np.ascontiguousarray(np.concatenate(classes))
        self._targets = np.stack(targets)
        self._sizes = np.array([len(rows) for rows in classes], np.int64)
        self._starts = np.cumsum(self._sizes) - self._sizes
        self._auto_stdnorm, self._next_class = False, 0
        self._rng: mt19937 | None = None
        self._turns = self._plan(0, 0)

    @property
    def data_width(self) -> int:
        """The number of columns in the data."""
        return self._rows.shape[1]

    @property
    def target_width(self) -> int:
        """The length of each target."""
        return self._targets.shape[1]

    @property
    def auto_stdnorm(self) -> bool:
        """Whether draws are normalised with the values from ``stdnorm``. At first False."""
        return self._auto_stdnorm

    @auto_stdnorm.setter
    def auto_stdnorm(self, value: bool) -> None:
        self._auto_stdnorm = check_flag("auto_stdnorm", value)

    def stdnorm(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each column's mean and standard deviation (``ddof=1``; 1 if it is constant)."""
        return self._moments[0].copy(), self._moments[1].copy()

    @cached_property
    def _moments(self) -> tuple[np.ndarray, np.ndarray]:
        n, low, high = len(self._rows), self._rows.min(axis=0), self._rows.max(axis=0)
        # These are bob's sums, so ordinary columns get its bits. They would cancel in a column
        # far from zero, which is shifted first, and a power of two keeps the squares in range.
        shift = np.where(high / 2 - low / 2 < abs(low) / 16, low, 0.0)
        scale = np.ldexp(1.0, np.frexp(np.maximum(abs(low - shift), abs(high - shift)))[1] - 1)
        rows = self._rows - shift
        rows /= scale
        total = rows.sum(axis=0)
        variance = (np.square(rows, out=rows).sum(axis=0) - total**2 / n) / max(n - 1, 1)
        return total / n * scale + shift, np.where(low == high, 1.0, np.sqrt(variance) * scale)

    @cached_property
    def _normalised_rows(self) -> np.ndarray:
        rows = self._rows - self._moments[0]
        rows /= self._moments[1]
        return rows

    def draw(
        self,
        n: int | None = None,
        data: np.ndarray | None = None,
        target: np.ndarray | None = None,
        rng: mt19937 | Random = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return data of shape (n, data_width) and targets of shape (n, target_width).

        Classes take turns from the first. Draws of fewer rows than classes carry on in turn.

        Parameters
        ----------
        n : int, optional
            By default the length of ``data`` or ``target``.
        data, target : float64 arrays, optional
            Where to put the results.
        rng : mt19937, int or NumPy generator, optional
            By default the shuffler's own, which is seeded from NumPy's global generator. An int
            gives the same rows at every call, so pass one generator to a series of draws.
        """
        if n is None:
            given = target if data is None else data
            if not isinstance(given, np.ndarray) or not given.ndim:
                raise TypeError("draw needs n, or a data or target array to take it from.")
            n = len(given)
        if type(n) is not int or n < 1:
            n = check_count("n", n)
        if data is not None:
            check_output("data", data, (n, self.data_width))
        if target is not None:
            check_output("target", target, (n, self.target_width))
            if data is not None and np.shares_memory(data, target):
                raise ValueError("data and target overlap, so one would overwrite the other.")
        partial = n < len(self._sizes)
        turns, first = self._turns, self._next_class if partial else 0
        if turns.key != (n, first):
            turns = self._plan(n, first)
        if rng is None:
            rng = self._rng = self._rng or mt19937(int(word_source(None)(1)[0]))
        chosen = turns.starts.copy()
        chosen[turns.choosing] += uniform_indices(word_source(rng), turns.sizes, turns.buckets)
        self._turns = turns
        if partial:
            self._next_class = (first + n) % len(self._sizes)
        rows = self._normalised_rows if self._auto_stdnorm else self._rows
        # The indices are in range, and "clip" spares take a buffer.
        data = rows.take(chosen, 0, data, "clip")
        return data, self._targets.take(turns.classes, 0, target, "clip")

    __call__ = draw

    def _plan(self, n: int, first: int) -> _Turns:
        check_size("A draw", [(n, self.data_width), (n, self.target_width)])
        classes = np.arange(first, first + n) % len(self._sizes)
        sizes = self._sizes[classes]
        # bob uses up no random number on a class of one row.
        choosing = slice(None) if (sizes > 1).all() else (sizes > 1).nonzero()[0]
        sizes = sizes[choosing]
        return _Turns((n, first), classes, self._starts[classes], choosing, sizes, WORD // sizes)

    def __getstate__(self) -> dict[str, Any]:
        state = {key: value for key, value in vars(self).items() if key != "_normalised_rows"}
        return {**state, "_rng": copy.copy(self._rng)}

    def __repr__(self) -> str:
        return (
            f"<{type(self).__name__} {len(self._sizes)} classes, {len(self._rows)} rows, "
            f"widths {self.data_width} and {self.target_width}>"
        )
