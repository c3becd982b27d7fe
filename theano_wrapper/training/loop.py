"""The one fit loop."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from theano_wrapper.errors import DivergenceError
from theano_wrapper.training.program import NOT_FINITE, RECORD_WIDTH, STALLED, SURGE, SURGED
from theano_wrapper.training.session import Session, State
from theano_wrapper.training.sources import Source

# How long the compiled loop runs between returns to Python.
_SECONDS_PER_CALL = 0.05

# A fit that ends with this many epochs at this many times its first loss may have diverged.
_LAST_EPOCHS, _RISE = 10, 3


@dataclass
class Outcome:
    """What a fit has produced so far.

    ``error`` is a ``DivergenceError``, ``KeyboardInterrupt`` or the like that ended the fit. The
    caller stores ``params``, which are then the best or last good ones, before raising it.
    """

    params: list[np.ndarray]
    state: State = field(default_factory=dict)
    train_loss: list[float] = field(default_factory=list)
    valid_loss: list[float] = field(default_factory=list)
    valid_score: list[float] = field(default_factory=list)
    converged: bool = False
    stopped_by_callback: bool = False
    error: BaseException | None = None

    @property
    def epochs(self) -> int:
        return len(self.train_loss)

    def extend(self, records: np.ndarray, validated: bool) -> None:
        """Add epochs' records to the history."""
        self.train_loss += records[:, 1].tolist()
        if validated:
            self.valid_loss += records[:, 2].tolist()
            self.valid_score += records[:, 3].tolist()


def fit(
    session: Session,
    source: Source,
    epochs: int,
    callback: Callable[[Outcome], object] | None = None,
    every: int = 1,
) -> Outcome:
    """Train for at most ``epochs`` epochs.

    ``callback`` is called after every ``every`` epochs, and ends the fit by returning a true value.
    """
    outcome, validated = Outcome(session.params), session.recipe.monitor != "train"
    first_epoch, stride = session["epoch"], 1
    try:
        while outcome.epochs < epochs and not (outcome.converged or outcome.stopped_by_callback):
            until_callback = every - outcome.epochs % every if callback else epochs
            records = np.zeros((min(stride, until_callback, epochs - outcome.epochs), RECORD_WIDTH))
            started = time.perf_counter()
            try:
                source.advance(session, records)
            finally:
                records = records[: int(session["epoch"] - first_epoch) - outcome.epochs]
                outcome.extend(records, session.recipe.validates)
            pace = len(records) / max(time.perf_counter() - started, 1e-6)
            stride = max(1, int(pace * _SECONDS_PER_CALL))

            flags = int(records[-1, 0])
            if flags & NOT_FINITE or (flags & SURGED and _has_surged(session, source, outcome)):
                raise _divergence(session, outcome.epochs, outcome.train_loss[-1])
            outcome.converged = bool(flags & STALLED)
            if callback and outcome.epochs % every == 0:
                outcome.stopped_by_callback = bool(callback(outcome))
        if validated and not np.isfinite(session["best"]):
            raise _divergence(session, outcome.epochs, outcome.valid_loss[-1])
        if not outcome.stopped_by_callback and _has_ended_worse(session, source, outcome):
            raise _divergence(session, outcome.epochs, outcome.train_loss[-1])
    except (DivergenceError, KeyboardInterrupt) as error:
        outcome.error = error

    if validated or outcome.error:
        outcome.params = session.group("kept")
    if isinstance(outcome.error, DivergenceError):
        # An epoch's loss trails its last update, so the kept parameters may already be ruined.
        if _is_worse(session, source, outcome.params):
            outcome.params = session.start
    elif outcome.error is None:
        outcome.state = session.checkpoint()
    return outcome


def _has_surged(session: Session, source: Source, outcome: Outcome) -> bool:
    """Confirm a surge on all the rows, since the first batch alone may have been an easy one."""
    start_loss = max(session["start_loss"], abs(source.loss(session, session.start)))
    session.arrays["start_loss"][...] = start_loss
    return outcome.train_loss[-1] > SURGE * max(start_loss, SURGE)


def _has_ended_worse(session: Session, source: Source, outcome: Outcome) -> bool:
    """Catch a blow-up that saturating units keep finite. Before the end, it may yet recover."""
    last = sorted(outcome.train_loss[-_LAST_EPOCHS:])
    if len(last) < _LAST_EPOCHS or last[_LAST_EPOCHS // 2] <= _RISE * session["start_loss"]:
        return False
    return _is_worse(session, source, session.group("kept"))


def _is_worse(session: Session, source: Source, params: list[np.ndarray]) -> bool:
    """Tell whether ``params`` fit the training rows worse than those at the start."""
    return not source.loss(session, params) <= source.loss(session, session.start)


def _divergence(session: Session, epoch: int, loss: float) -> DivergenceError:
    return DivergenceError(
        f"Training diverged in epoch {epoch}, where the loss was {loss:.3g}. Lower the learning "
        f"rate (now {session.recipe.rate:g}), or scale the inputs and targets, for example with "
        "StandardScaler. The model keeps its last good parameters."
    )
