"""Fitting, predicting and scoring on arrays that are mapped from files, a block at a time."""

import math
from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier, is_regressor
from sklearn.metrics import r2_score

from theano_wrapper.backends import shuffling
from theano_wrapper.training.chunks import BLOCK_VALUES, Chunk, condense, is_held_out, join
from theano_wrapper.training.inputs import ALL_ZERO, check_targets, check_validation, check_weights
from theano_wrapper.training.parts import Parts, Task
from theano_wrapper.training.streams import Chunks, LocalParts, draw_seed

F = TypeVar("F", bound=Callable[..., Any])

# A memmap of up to this many values is treated as any other array. joblib hands its workers
# memmaps in place of arrays, and their results must not change for that.
IN_MEMORY_VALUES = 2**24

# A shuffled block takes one run of rows from each of this many stretches of the file.
_STRETCHES = 128


def is_large(X: Any) -> bool:
    """Tell whether X is a memmap to be read in blocks."""
    return isinstance(X, np.memmap) and X.size > IN_MEMORY_VALUES and X.filename is not None


def _block_rows(whole: Chunk) -> int:
    X = whole.X
    width = X.nnz // X.shape[0] if sparse.issparse(X) else math.prod(X.shape[1:])
    # Row numbers, weights and the like take about four values a row.
    return max(1, BLOCK_VALUES // (width + math.prod(np.shape(whole.y)[1:]) + 4))


def _slices(whole: Chunk) -> Iterator[slice]:
    step = _block_rows(whole)
    return (slice(start, min(start + step, whole.size)) for start in range(0, whole.size, step))


class Blocks(LocalParts):
    """Arrays as blocks of rows. ``choose`` maps row numbers to a mask of those to use."""

    def __init__(
        self, whole: Chunk, choose: Callable[[np.ndarray], np.ndarray] | None = None
    ) -> None:
        if not whole.size:
            raise ValueError(f"Found array with 0 sample(s) (shape={whole.X.shape}).")
        self._whole, self._choose = whole, choose
        self.size = whole.size if choose is None and whole.weights is None else None

    @classmethod
    def of(cls, X: Any, y: Any, weights: Any) -> "Blocks":
        """Use every row."""
        return cls(Chunk.of(X, y, weights))

    def chunks(self, shuffler: np.ndarray | None = None) -> Chunks:
        if shuffler is None:
            for part in _slices(self._whole):
                keep = self._choose(np.arange(part.start, part.stop)) if self._choose else None
                yield self._whole.take(part)._replace(keep=keep)
            return
        for rows in self._mixed(shuffler):
            rows = rows[self._choose(rows)] if self._choose else rows
            if len(rows):
                yield self._whole.take(rows)

    def _mixed(self, shuffler: np.ndarray) -> Iterator[np.ndarray]:
        """Yield row numbers for blocks that each sample the whole file, however it is sorted."""
        n_rows, block = self._whole.size, _block_rows(self._whole)
        n_blocks, stretches = math.ceil(n_rows / block), min(_STRETCHES, block)
        n_runs = n_blocks * stretches
        turns, draws = np.arange(n_blocks), np.arange(max(n_blocks, stretches))
        shuffling.shuffle(turns, shuffler)
        shuffling.shuffle(draws, shuffler)
        for turn in turns:
            runs = np.arange(stretches) * n_blocks + (turn + draws[:stretches]) % n_blocks
            bounds = [
                (run * n_rows // n_runs, (run + 1) * n_rows // n_runs) for run in runs.tolist()
            ]
            yield np.concatenate([np.arange(*pair) for pair in bounds])

    def split(self, task: Task, random: Any) -> tuple[Parts, Parts]:
        seed, spared = draw_seed(random), self._first_of_each_class(task)

        def held(rows: np.ndarray) -> np.ndarray:
            return is_held_out(rows, task.share, seed) & ~np.isin(rows, spared)

        return Blocks(self._whole, lambda rows: ~held(rows)), Blocks(self._whole, held)

    def _first_of_each_class(self, task: Task) -> np.ndarray:
        firsts: dict[Any, int] = {}
        for part in _slices(self._whole):
            chunk = self._whole.take(part)
            labels = task.labels(chunk)
            if labels is None or labels.ndim == 2:
                break
            new = np.flatnonzero((chunk.counts() > 0) & ~np.isin(labels, list(firsts)))
            found, where = np.unique(labels[new], return_index=True)
            firsts.update(zip(found.tolist(), part.start + new[where], strict=True))
        return np.array(list(firsts.values()), np.int64)


def validation_blocks(X: Any, y: Any, weights: Any = None) -> Blocks | None:
    """Return validation arrays as parts, or None if there are none."""
    check_validation(X, y, weights)
    return None if X is None else Blocks.of(X, y, weights)


def in_blocks(method: F) -> F:
    """Make a method that gives a result for each row of X read a large memmap in blocks."""

    @wraps(method)
    def blockwise(self: Any, X: Any, *args: Any, **options: Any) -> Any:
        if type(X) is np.ndarray or not is_large(X):
            return method(self, X, *args, **options)
        whole = Chunk.of(X)
        results = ((part, method(self, whole.X[part], *args, **options)) for part in _slices(whole))
        part, head = next(results)
        if sparse.issparse(head):
            return join([head, *(result for _, result in results)])
        filled = np.empty((whole.size, *head.shape[1:]), head.dtype)
        filled[part] = head
        for part, result in results:
            filled[part] = result
        return filled

    return cast(F, blockwise)


def scored_in_blocks(score: F) -> F:
    """Give a ``score``, of R² or of a mean over rows, the checks and the blocks of ``fit``."""

    @wraps(score)
    def blockwise(self: Any, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        whole, summaries = Chunk.of(X, y, sample_weight), []
        if not is_large(X):
            return score(self, X, *_checked(self, whole))
        for chunk in map(whole.take, _slices(whole)):
            weights = chunk.counts()
            if weights.any() and is_regressor(self):
                summaries.append(_condensed_fit(self, chunk, weights))
            elif weights.any():
                summaries.append(([score(self, chunk.X, *_checked(self, chunk))], [weights.sum()]))
        if not summaries:
            raise ValueError(ALL_ZERO)
        *values, weights = map(np.concatenate, zip(*summaries, strict=True))
        if is_regressor(self):
            return r2_score(*values, sample_weight=weights)
        return float(np.average(values[0], weights=weights))

    return cast(F, blockwise)


def _checked(model: Any, chunk: Chunk) -> tuple[Any, np.ndarray | None]:
    """Return the targets and weights to score with."""
    y = chunk.y
    if is_regressor(model):
        y = check_targets(chunk.X, y, [np.float64, np.float32])
    elif is_classifier(model) and not sparse.issparse(y):
        y = check_targets(chunk.X, y, None)
    return y, check_weights(chunk.X, chunk.weights, np.float64)


def _condensed_fit(model: Any, chunk: Chunk, weights: np.ndarray) -> tuple[Any, ...]:
    """Return two rows of targets, predictions and weights that count in R² as the chunk does."""
    y = check_targets(chunk.X, chunk.y, np.float64).reshape(chunk.size, -1)
    predicted = model.predict(chunk.X).reshape(chunk.size, -1)
    if y.shape != predicted.shape:
        raise ValueError(
            f"y has {y.shape[1]} columns, but the model predicts {predicted.shape[1]}."
        )
    targets, halves = condense(y, weights)
    return targets, targets + np.sqrt(np.average((y - predicted) ** 2, 0, weights)), halves
