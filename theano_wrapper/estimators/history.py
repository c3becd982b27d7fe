"""What an MLP estimator records of a fit, and what it prints and warns of."""

import math
import warnings
from collections.abc import Callable
from typing import Any, Self

from sklearn.exceptions import ConvergenceWarning

from theano_wrapper.training.loop import Outcome
from theano_wrapper.training.session import Session

Callback = Callable[[Any], object]

_CURVES = ("loss_curve_", "validation_loss_curve_", "validation_scores_")


class History:
    """Writes the progress of one call into an estimator's fitted attributes.

    Parameters
    ----------
    mlp : estimator
    callback : function, optional
        The user's, to call after each epoch.
    """

    # What to warn of if the fit does not converge.
    unfinished: str | None = None

    def __init__(self, mlp: Any, callback: Callback | None = None) -> None:
        if callback is not None and not callable(callback):
            raise TypeError(f"callback must be a function of the estimator, got {callback!r}.")
        self.mlp, self._callback, self._recorded = mlp, callback, 0
        self._factor = float(mlp._state.get("factor", 1.0))

    def begin(self, resumed: bool, validated: bool) -> Self:
        """Start the curves. Those carried on are copied, so that a failed fit can be undone."""
        mlp = self.mlp
        if not resumed:
            mlp.t_, mlp.loss_ = 0, math.nan
        for name in _CURVES:
            past = getattr(mlp, name, None) if resumed else None
            wanted = validated or name == "loss_curve_" or past is not None
            setattr(mlp, name, list(past or ()) if wanted else None)
        mlp.best_loss_ = None
        mlp.best_validation_score_ = max(mlp.validation_scores_ or (), default=None)
        return self

    def record(self, outcome: Outcome, session: Session | None, copy: bool = False) -> None:
        """Store the parameters, and the epochs that are new since the last call."""
        mlp, new, self._outcome = self.mlp, slice(self._recorded, None), outcome
        params = [param.copy() for param in outcome.params] if copy else outcome.params
        mlp.coefs_, mlp.intercepts_ = params[::2], params[1::2]
        # As in scikit-learn, t_ counts only what a stochastic solver sees.
        if session is not None:
            mlp.t_ = int(session["seen"])
        mlp.n_iter_ = self._recorded = outcome.epochs
        mlp.loss_curve_ += outcome.train_loss[new]
        if outcome.epochs:
            mlp.loss_ = outcome.train_loss[-1]
        if outcome.valid_loss:
            mlp.validation_loss_curve_ += outcome.valid_loss[new]
            mlp.validation_scores_ += outcome.valid_score[new]
            best = mlp.best_validation_score_
            scores = [-math.inf if best is None else best, *outcome.valid_score[new]]
            mlp.best_validation_score_ = max(scores)

    def watcher(self, session: Session | None) -> Callable[[Outcome], object] | None:
        """Return what to call after each epoch, or None if the loop may run undisturbed."""
        callback = self._callback

        def watch(outcome: Outcome) -> object:
            if self.mlp.verbose:
                self._show(outcome, session)
            if callback is None:
                return False
            self.record(outcome, session, copy=True)
            return callback(self.mlp)

        return watch if callback is not None or self.mlp.verbose else None

    def _show(self, outcome: Outcome, session: Session | None) -> None:
        """Print the last epoch, in the lines that scripts written for scikit-learn look for."""
        print(f"Iteration {outcome.epochs}, loss = {outcome.train_loss[-1]:.8f}")
        if outcome.valid_loss:
            print(f"Validation score: {outcome.valid_score[-1]:f}")
            if self.mlp.monitor == "loss":
                print(f"Validation loss: {outcome.valid_loss[-1]:f}")
        if session is None:
            return
        recipe, factor = session.recipe, session["factor"]
        adaptive = recipe.solver.schedule == "adaptive"
        watched = "Training loss" if recipe.monitor == "train" else f"Validation {recipe.monitor}"
        stalled = (
            f"{watched} did not improve more than tol={self.mlp.tol:f} for "
            f"{self.mlp.n_iter_no_change} consecutive epochs."
        )
        if outcome.converged:
            print(stalled, "Learning rate too small. Stopping." if adaptive else "Stopping.")
        elif adaptive and factor < self._factor:
            print(stalled, f"Setting learning rate to {recipe.rate * factor:f}")
        self._factor = factor

    def conclude(self, stacklevel: int = 3) -> None:
        """Raise or warn of whatever ended the fit before it converged."""
        outcome = self._outcome
        if isinstance(outcome.error, KeyboardInterrupt):
            warnings.warn("Training interrupted by user.", stacklevel=stacklevel)
        elif outcome.error is not None:
            raise outcome.error
        elif self.unfinished and not (outcome.converged or outcome.stopped_by_callback):
            warnings.warn(self.unfinished, ConvergenceWarning, stacklevel=stacklevel)
