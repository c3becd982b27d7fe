"""What every back end offers: functions, and loops over batches of rows."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from theano_wrapper.errors import NonFiniteError, ShapeError
from theano_wrapper.graph.structure import Tensor

Updates = Mapping[Tensor, Tensor]

# The faults that compiled code reports, since it cannot raise.
BAD_INDEX, NOT_FINITE, FAILED_ASSERTION = 1, 2, 3


class Layout(NamedTuple):
    """How an argument is held. A first axis of None is the row count, given at run time."""

    shape: tuple[int | None, ...]
    csr: bool = False

    @property
    def has_rows(self) -> bool:
        return self.shape[:1] == (None,)

    @classmethod
    def of_rows(cls, array: Any) -> "Layout":
        """Describe dense or CSR data of any number of rows like ``array``."""
        return cls((None, *array.shape[1:]), sparse.issparse(array))


@dataclass(frozen=True)
class Graph:
    """Outputs to return, and new values to write into some of the inputs.

    ``finite`` asks for a ``NonFiniteError`` when an input with rows holds NaN or infinity.
    """

    inputs: Mapping[Tensor, Layout]
    outputs: Sequence[Tensor]
    updates: Updates
    finite: bool = False


@dataclass(frozen=True)
class LoopGraph:
    """An epoch: ``step`` on each batch, ``validate`` on other rows, then ``finish``.

    Each stage updates ``state``. The first two also read ``data``; ``validate`` must give the same
    total however its rows are sliced. ``record`` holds float64 scalars, computed with ``finish``
    from the state before it; the loop ends early when the first of them is not zero.
    """

    state: Mapping[Tensor, Layout]
    data: Mapping[Tensor, Layout]
    step: Updates
    validate: Updates
    finish: Updates
    record: Sequence[Tensor]

    def stages(self) -> tuple[Graph, Graph, Graph]:
        """Return the step, validation and finish as graphs."""
        both = {**self.state, **self.data}
        return (
            Graph(both, [], self.step),
            Graph(both, [], self.validate),
            Graph(self.state, self.record, self.finish),
        )


class Rows(NamedTuple):
    """Arrays of equal length, and the int64 numbers of the rows to use, in order."""

    arrays: Sequence[Any]
    order: np.ndarray

    @classmethod
    def all(cls, *arrays: Any) -> "Rows":
        """Use every row."""
        return cls(arrays, np.arange(arrays[0].shape[0]))


class Function(ABC):
    """A compiled ``Graph``. It holds no data, and several threads may call it at once."""

    backend: str

    @abstractmethod
    def __call__(self, *arrays: Any) -> list[np.ndarray]:
        """Take one array per input, write the updates into them, and return new outputs."""

    def into(self, arrays: tuple[Any, ...], n_outputs: int) -> None:
        """Do the same with arrays for the inputs followed by ``n_outputs`` arrays to fill."""
        split = len(arrays) - n_outputs
        for target, value in zip(arrays[split:], self(*arrays[:split]), strict=True):
            target[...] = value


class Loop(ABC):
    """A compiled ``LoopGraph``. It holds no data, and several threads may run it at once."""

    backend: str

    @abstractmethod
    def run(
        self,
        state: Sequence[np.ndarray],
        train: Rows | None,
        valid: Rows | None,
        batch_size: int,
        shuffler: np.ndarray | None,
        records: np.ndarray | None,
    ) -> None:
        """Run epochs, updating ``state`` in place.

        ``records`` has a row to fill for each epoch wanted. With None, one epoch runs without its
        finish, so that an epoch can be fed in parts. ``shuffler`` (see ``shuffling``) reorders
        ``train.order`` in place before each epoch.
        """


def check_arguments(
    named: Sequence[tuple[str | None, Layout]], arrays: Sequence[Any], finite: bool = False
) -> None:
    """Raise a ``ShapeError`` unless each array has its named layout, and row counts agree."""
    rows = None
    for (name, layout), array in zip(named, arrays, strict=True):
        shape = np.shape(array)
        if layout.has_rows and rows is None and shape:
            rows = shape[0]
        expected = (rows, *layout.shape[1:]) if layout.has_rows else layout.shape
        if shape != expected:
            raise ShapeError(f"{name or 'An array'} must have shape {expected}, got {shape}.")
        if finite and layout.has_rows and not np.isfinite(array).all():
            raise NonFiniteError(f"Input {name} contains NaN or infinity.")


def fault_error(fault: int) -> Exception:
    """Return the error that a fault stands for."""
    return {
        BAD_INDEX: IndexError("An index in the graph, such as a class number, is out of range."),
        NOT_FINITE: NonFiniteError("Input X contains NaN or infinity."),
        FAILED_ASSERTION: AssertionError("An assertion in the graph failed."),
    }[fault]
