"""Full-batch training by SciPy's L-BFGS, on a compiled gradient."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.optimize import minimize

from theano_wrapper.errors import DivergenceError
from theano_wrapper.training.fullbatch import pack, unpack
from theano_wrapper.training.loop import Outcome

# From parameters to the cost, the loss to record, and then the cost's gradient for each parameter.
Gradient = Callable[[Sequence[np.ndarray]], Sequence[np.ndarray]]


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


def _divergence(outcome: Outcome) -> DivergenceError:
    return DivergenceError(
        f"Training diverged in iteration {outcome.epochs + 1}, where the loss or its gradient was "
        "not finite. Scale the inputs and targets, for example with StandardScaler. The model "
        "keeps its last good parameters."
    )
