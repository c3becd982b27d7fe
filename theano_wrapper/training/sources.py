"""Where the fit loop gets its epochs from."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from theano_wrapper.backends import Rows
from theano_wrapper.training.session import Session


class Source(Protocol):
    """Training data, which knows how to take a session through itself."""

    def advance(self, session: Session, records: np.ndarray) -> None:
        """Run at least one epoch and at most one for each row of ``records``, filling those."""

    def loss(self, session: Session, params: list[np.ndarray], valid: bool = False) -> float:
        """Return the mean loss of ``params`` on all the training rows, or the ``valid`` ones."""


@dataclass
class InMemory:
    """Rows that the compiled loop can reach all at once."""

    train: Rows
    valid: Rows | None
    batch_size: int
    shuffle: bool

    def advance(self, session: Session, records: np.ndarray) -> None:
        session.run(self.train, self.valid, self.batch_size, self.shuffle, records)

    def loss(self, session: Session, params: list[np.ndarray], valid: bool = False) -> float:
        loss, weight, *_ = session.measure(params, (valid and self.valid) or self.train)
        return float(loss / weight)
