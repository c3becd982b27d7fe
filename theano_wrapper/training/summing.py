"""Epochs over parts, and exact full-batch steps from the sum of the parts' gradients."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt

from theano_wrapper.backends import Rows
from theano_wrapper.graph.structure import Tensor
from theano_wrapper.training.fullbatch import pack, unpack
from theano_wrapper.training.objective import Objective
from theano_wrapper.training.parts import Descent, Feed, Task
from theano_wrapper.training.session import Session

Arrays = Sequence[np.ndarray]


def _gradient_totals(
    params: Arrays, seed: float, step: float, task: Task, rows: Rows, position: int
) -> np.ndarray:
    """Return a part's rows, its mass, and its cost, loss and flat gradient times that mass."""
    # The first part alone bears a penalty that the cost divides by the mass.
    batch, mass = task.full_batch(params, rows, float(position == 0)), task.mass(rows)
    with np.errstate(all="ignore"):
        totals = pack([0, 1, *batch(params, seed + position, step)]) * mass
    totals[0] = len(rows.order)
    return totals


def _loss_totals(params: Arrays, task: Task, rows: Rows, position: int) -> np.ndarray:
    return pack(task.full_batch(params, rows, validate=True)(params))


def measure(feed: Feed, params: Arrays) -> np.ndarray:
    """Return the sums of ``validation_totals`` over all parts."""
    return feed.total(partial(_loss_totals, params))


def _mean_gradient(feed: Feed, params: Arrays, seed: float, step: float) -> tuple[float, list[Any]]:
    totals = feed.total(partial(_gradient_totals, params, seed, step))
    means = totals[2:] / totals[1]
    with np.errstate(over="ignore"):
        return totals[0], [*means[:2], *unpack(means[2:], params)]


def gradient(feed: Feed, params: Arrays) -> list[Any]:
    """Return what ``FullBatch`` would on all the rows at once."""
    return _mean_gradient(feed, params, 0, 0)[1]


def slope(params: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
    """Return a cost that is linear in ``params``, and the shared arrays that are its gradient."""
    slopes = [pytensor.shared(np.zeros((1,) * p.ndim, p.dtype)) for p in params]
    return pt.add(*[(p * g).sum() for p, g in zip(params, slopes, strict=True)]), slopes


@lru_cache(maxsize=16)
def _stand_in(*types: tuple[str, int]) -> Objective:
    """Return an objective whose constants are the gradients and then the loss."""
    params = [pt.tensor(dtype=dtype, shape=(None,) * ndim) for dtype, ndim in types]
    loss = pytensor.shared(np.zeros(()))
    return Objective([pt.dmatrix("X")], params, slope(params)[0], loss, report=loss)


def stand_in_session(task: Task) -> Session:
    """Return a session that is told its gradients and losses, and applies the solver's rules."""
    objective = _stand_in(*[(p.dtype.name, p.ndim) for p in task.start])
    constants = [*map(np.zeros_like, task.start), np.zeros(())]
    return task.session(objective, constants, Rows.all(np.zeros((1, 1))))


def _full_step(feed: Feed, session: Session) -> None:
    params = session.group("param")
    n_rows, (_, loss, *gradients) = _mean_gradient(feed, params, session["seed"], session["step"])
    for constant, value in zip(session.constants, [*gradients, loss], strict=True):
        constant[...] = value
    session.run(Rows.all(np.zeros((1, 1))))
    for name in ("train_loss", "train_rows"):
        session.arrays[name] *= n_rows


@dataclass
class InParts:
    """The ``Source`` for rows that are reached a part at a time."""

    train: Feed
    valid: Feed | None
    descend: Descent

    def advance(self, session: Session, records: np.ndarray) -> None:
        self.descend(session)
        if self.valid is not None:
            totals = measure(self.valid, session.params)
            for name, total in zip(("loss", "weight", "score"), totals, strict=False):
                session.arrays[f"valid_{name}"][...] = total
        session.run(records=records[:1])

    def loss(self, session: Session, params: list[np.ndarray], valid: bool = False) -> float:
        loss, weight, *_ = measure((valid and self.valid) or self.train, params)
        return float(loss / weight)


def begin(
    task: Task, train: Feed, valid: Feed | None, batch_size: int | None, shuffle: bool
) -> tuple[Session, InParts]:
    """Return what the fit loop needs. A ``batch_size`` of None is all the rows."""
    descend: Descent
    if batch_size is None:
        session, descend = stand_in_session(task), partial(_full_step, train)
    else:
        session, descend = train.minibatches(batch_size, shuffle)
    return session, InParts(train, valid, descend)
