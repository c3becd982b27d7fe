"""Full-batch training by SciPy's L-BFGS, on a compiled gradient."""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import pytensor.tensor as pt
from scipy.optimize import minimize

from theano_wrapper import backends
from theano_wrapper.backends import Function, Layout, Rows
from theano_wrapper.backends.cache import cached
from theano_wrapper.errors import DivergenceError
from theano_wrapper.graph.dropout import with_dropout
from theano_wrapper.graph.stability import differentiate, stabilise
from theano_wrapper.training.loop import Outcome
from theano_wrapper.training.objective import Objective
from theano_wrapper.training.program import validation_totals

# From parameters to the cost, the loss to record, and then the cost's gradient for each parameter.
Gradient = Callable[[Sequence[np.ndarray]], Sequence[np.ndarray]]


class FullBatch:
    """An objective on all of some rows, as a function of its parameters.

    It gives what a ``Gradient`` does or, with ``validate``, the sums of ``validation_totals``.
    A call's ``seed`` and ``step`` decide any dropout.
    """

    def __init__(
        self,
        objective: Objective,
        params: Sequence[np.ndarray],
        constants: Sequence[np.ndarray],
        rows: Rows,
        backend: str,
        validate: bool = False,
    ) -> None:
        whole = len(rows.order) == rows.arrays[0].shape[0]
        data = [array if whole else array[rows.order] for array in rows.arrays]
        layouts = [*(Layout(a.shape) for a in (*params, *constants)), *map(Layout.of_rows, data)]

        def build() -> Function:
            seed, step = pt.dscalars("seed", "step")
            if validate:
                outputs = list(validation_totals(objective).values())
            else:
                report = objective.cost if objective.report is None else objective.report
                outputs = stabilise(
                    with_dropout([objective.cost, report], objective.dropout, seed, step)
                )
                outputs += differentiate(outputs[0], objective.params)
            inputs = [*objective.params, *objective.constants, *objective.data]
            layout_of = {
                **dict(zip(inputs, layouts, strict=True)),
                seed: Layout(()),
                step: Layout(()),
            }
            return backends.function(layout_of, outputs, backend=backend)

        self._function = cached((FullBatch, objective.key, validate, backend, *layouts), build)
        self._fixed = [*constants, *data]
        self.backend = self._function.backend

    def __call__(
        self, params: Sequence[np.ndarray], seed: float = 0, step: float = 0
    ) -> list[np.ndarray]:
        return self._function(*params, *self._fixed, np.array(seed, float), np.array(step, float))


def fit(
    gradient: Gradient,
    start: Sequence[np.ndarray],
    max_iter: int,
    max_fun: int,
    tol: float,
    callback: Callable[[Outcome], object] | None = None,
    validate: Callable[[Sequence[np.ndarray]], Any] | None = None,
) -> tuple[Outcome, float, str]:
    """Minimise from ``start``, and return the outcome, its loss, and SciPy's reason for stopping.

    Each iteration counts as an epoch. ``callback`` follows each, and ends the fit by returning a
    true value. ``tol`` bounds the largest entry of the gradient at convergence. ``validate``
    gives the sums of validation loss, weight and score to record.
    """
    outcome, latest, reason = Outcome(list(start)), np.nan, ""

    def evaluate(vector: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal latest
        with np.errstate(over="ignore"):
            cost, report, *gradients = gradient(unpack(vector, start))
        latest = float(report)
        return float(cost), pack(gradients)

    def advance(intermediate_result: Any) -> None:
        # A line search ends at the point that it tried last.
        if not np.isfinite(latest):
            raise _divergence(outcome)
        outcome.params = unpack(intermediate_result.x, start)
        outcome.train_loss.append(latest)
        if validate:
            loss, weight, score = validate(outcome.params)
            outcome.valid_loss.append(float(loss / weight))
            outcome.valid_score.append(float(score / weight))
        if callback and callback(outcome):
            outcome.stopped_by_callback = True
            raise StopIteration

    options = {"maxiter": max_iter, "maxfun": max_fun, "gtol": tol}
    try:
        result = minimize(
            evaluate, pack(start), method="L-BFGS-B", jac=True, callback=advance, options=options
        )
        outcome.converged, reason = result.success, result.message
        if not outcome.epochs:
            evaluate(pack(start))
            if not (np.isfinite(latest) and np.isfinite(result.jac).all()):
                raise _divergence(outcome)
    except (DivergenceError, KeyboardInterrupt) as error:
        outcome.error = error
    return outcome, outcome.train_loss[-1] if outcome.epochs else latest, reason


def pack(arrays: Sequence[Any]) -> np.ndarray:
    """Return all the values in one float64 vector."""
    return np.concatenate(arrays, axis=None, dtype=np.float64)


def unpack(vector: np.ndarray, like: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Cut ``vector`` into new arrays with the shapes and dtypes of ``like``."""
    ends = accumulate(p.size for p in like)
    return [
        vector[end - p.size : end].astype(p.dtype).reshape(p.shape)
        for p, end in zip(like, ends, strict=True)
    ]


def _divergence(outcome: Outcome) -> DivergenceError:
    return DivergenceError(
        f"Training diverged in iteration {outcome.epochs + 1}, where the loss or its gradient was "
        "not finite. Scale the inputs and targets, for example with StandardScaler. The model "
        "keeps its last good parameters."
    )
