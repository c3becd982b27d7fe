"""Fitting data that is reached a part at a time: what the data and a front end each provide."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np

from theano_wrapper.backends import Layout, Rows
from theano_wrapper.training.chunks import Census, Chunk, outline
from theano_wrapper.training.fullbatch import FullBatch
from theano_wrapper.training.inputs import check_weights, match_storage
from theano_wrapper.training.objective import Objective
from theano_wrapper.training.session import Session, State
from theano_wrapper.training.settings import Recipe

T = TypeVar("T")

# Takes a session through an epoch, all but its validation and finish.
Descent = Callable[[Session], None]


class Parts(ABC):
    """Chunks of a user's data, wherever they are. Functions go to the chunks."""

    # The number of rows, if it is known without reading them.
    size: int | None = None
    _census: Census | None = None

    @abstractmethod
    def first(self, function: Callable[[Chunk], T]) -> T:
        """Return ``function`` of the first chunk."""

    @abstractmethod
    def total(self, function: Callable[[Chunk], T]) -> T:
        """Return the sum of ``function`` over the chunks."""

    @abstractmethod
    def fold(self, function: Callable[[T, Chunk], T], value: T) -> T:
        """Pass ``value`` through ``function`` with each chunk in turn."""

    @abstractmethod
    def split(self, task: "Task", random: Any) -> tuple["Parts", "Parts"]:
        """Return the rows to train on, and the ``task.share`` of them to validate on."""

    @abstractmethod
    def feed(self, task: "Task", name: str) -> "Feed":
        """Return the chunks as the objective reads them. ``name`` is "y" or "y_val"."""

    def census(self, task: "Task") -> Census:
        """Count rows and labels, in a pass that is made only once."""
        if self._census is None:
            self._census = self.total(task.census)
            if not self._census.rows:
                raise no_rows("y")
        return self._census


class Feed(ABC):
    """Checked and converted parts, none of them empty."""

    @abstractmethod
    def total(self, function: Callable[["Task", Rows, int], T]) -> T:
        """Return the sum of ``function(task, rows, position of the part)`` over the parts."""

    @abstractmethod
    def minibatches(self, batch_size: int, shuffle: bool) -> tuple[Session, Descent]:
        """Return a session, and what takes it through an epoch of batches."""


class Task(ABC):
    """One fit of a front end's model on ``Parts``. It pickles, so that workers can have it."""

    # Set by ``fit`` before it asks for a feed.
    recipe: Recipe
    start: list[np.ndarray]
    shuffler: np.ndarray
    state: State | None = None
    blank: Rows
    weighted: bool
    # The share of rows to hold out, when no validation rows are given.
    share: float

    def __init__(self, model: Any) -> None:
        self.model = model

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the cached graphs, which a worker builds once from the model."""
        cached = [k for k in vars(self) if isinstance(getattr(type(self), k, 0), cached_property)]
        return {name: value for name, value in vars(self).items() if name not in cached}

    @abstractmethod
    def fit(self, data: Parts, valid: Parts | None, classes: Any = None) -> Any:
        """Learn the columns and classes, train, keep the outcome, and return the model."""

    @abstractmethod
    def labels(self, chunk: Chunk) -> np.ndarray | None:
        """Return a classifier's checked labels."""

    @abstractmethod
    def features(self, X: Any) -> Any:
        """Return X as the objective reads it."""

    @abstractmethod
    def arrays(self, X: Any, y: Any, weights: np.ndarray | None, name: str) -> list[Any]:
        """Return the objective's data that follows the checked X."""

    @abstractmethod
    def permutation(self, n_rows: int, random: Any) -> tuple[np.ndarray, int]:
        """Draw the split of a fit in memory: shuffled row numbers, and how many are trained on."""

    @property
    @abstractmethod
    def objective(self) -> Objective:
        """What to minimise."""

    @abstractmethod
    def constants(self, share: float = 1.0) -> list[np.ndarray]:
        """Return the objective's constants, for a part that bears ``share`` of the penalty."""

    @abstractmethod
    def mass(self, rows: Rows) -> float:
        """Return what the cost divides its sum over ``rows`` by."""

    def session(self, objective: Objective, constants: Sequence[Any], like: Rows) -> Session:
        """Start the fit's session, on ``objective`` and on data laid out as ``like``."""
        layouts = [Layout.of_rows(array) for array in like.arrays]
        return Session(
            objective, self.recipe, self.start, layouts, self.shuffler, self.state, constants
        )

    def full_batch(
        self, params: Sequence[np.ndarray], rows: Rows, share: float = 1.0, validate: bool = False
    ) -> FullBatch:
        """Return the objective on ``rows``, which bear ``share`` of the penalty."""
        constants = self.constants(share)
        return FullBatch(self.objective, params, constants, rows, self.recipe.backend, validate)

    def census(self, chunk: Chunk) -> Census:
        return Census.of(chunk.counts(), self.labels(chunk))

    def note_weights(self, *parts: Parts | None) -> None:
        """Set ``weighted``. One graph reads all rows, so all have weights or none do."""
        self.weighted = any(p.first(outline).weighted for p in parts if p is not None)

    def note_layout(self, data: Parts) -> None:
        """Set ``blank``, which is the objective's data with no rows."""
        self.blank = data.first(partial(_blank, self))

    def convert(self, chunk: Chunk, name: str) -> list[Any]:
        """Check every row of ``chunk``, and return the objective's data."""
        X = self.features(chunk.X)
        weights = check_weights(X, chunk.weights, np.float64)
        if weights is not None and not self.weighted:
            raise ValueError("A chunk has sample weights, but the first chunk had none.")
        if weights is None and self.weighted:
            weights = np.ones(X.shape[0])
        return [X, *self.arrays(X, chunk.y, weights, name)]

    def rows(self, chunk: Chunk, name: str) -> Rows:
        """Return the rows of ``chunk`` that count, which may be none."""
        arrays = self.convert(chunk, name)
        for array, first in zip(arrays, self.blank.arrays, strict=True):
            if array.shape[1:] != first.shape[1:]:
                raise ValueError(
                    f"A chunk has rows of shape {array.shape[1:]} in X or {name}, but the first "
                    f"chunk had {first.shape[1:]}."
                )
        keep = np.ones(chunk.size, bool) if chunk.keep is None else chunk.keep
        order = np.flatnonzero(keep & (arrays[-1] > 0) if self.weighted else keep)
        return match_storage(Rows(arrays, order), self.blank)


def _blank(task: Task, chunk: Chunk) -> Rows:
    return Rows.all(*[array[:0].copy() for array in task.convert(chunk, "y")])


def no_rows(name: str) -> ValueError:
    """Return the error for data of which no row counts."""
    if name == "y":
        return ValueError(
            "No rows are left to train on: the sample weights are all zero, or all are held out."
        )
    return ValueError(
        "No rows are left to validate on: their weights are all zero, or the chunks are too small "
        "to hold a share out. Give more rows or larger chunks, or pass X_val and y_val."
    )
