"""The losses of a fit, epoch by epoch."""

from typing import TYPE_CHECKING, Any

import numpy as np

from theano_wrapper.estimators.base import BaseMLP
from theano_wrapper.estimators.tabular.ensemble import TabularEnsemble
from theano_wrapper.plot.drawing import new_axes
from theano_wrapper.plot.reading import last_step
from theano_wrapper.trainers.base import BaseTrainer

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def _runs(model: Any) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return the training and validation loss of each network, with NaN where none was taken."""
    if isinstance(model, BaseTrainer):
        pairs = [(model.history_["train_loss"], model.history_["val_loss"])]
    elif isinstance(model, TabularEnsemble):
        pairs = list(zip(model.loss_curves_, model.validation_loss_curves_, strict=True))
    elif isinstance(model, BaseMLP):
        train = getattr(model, "loss_curve_", [])
        valid = getattr(model, "validation_loss_curve_", None) or []
        # After a warm start that turned early stopping on, only the last epochs were validated.
        unwatched = len(train) - len(valid) if model.early_stopping else 0
        pairs = [(train, [np.nan] * unwatched + valid)]
    else:
        raise TypeError(
            f"{type(model).__name__} keeps no history. Pass a fitted trainer or estimator."
        )
    runs = [(np.array(train, float), np.array(valid or [], float)) for train, valid in pairs]
    if not (runs := [run for run in runs if np.isfinite(run[0]).any()]):
        raise ValueError(f"This {type(model).__name__} has no finished epoch to show.")
    return runs


def learning_curves(model: Any, *, ax: "Axes | None" = None) -> "Axes":
    """Draw each epoch's training and validation loss, and mark the best epoch.

    That is the epoch of the lowest validation loss, or of the highest score if early stopping
    watched the score, or without validation of the lowest training loss.

    Parameters
    ----------
    model : fitted trainer or estimator
        A tabular estimator gets a pair of curves for each member.
    ax : matplotlib Axes, optional
        Where to draw. By default, in a new figure.

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from theano_wrapper import MLPRegressor, plot
    >>> model = MLPRegressor(random_state=0).partial_fit([[0.0], [1.0]], [0.0, 1.0])
    >>> plot.learning_curves(model, ax=Figure().subplots()).get_xlabel()
    'Epoch'
    """
    model = last_step(model)
    runs, ax = _runs(model), new_axes(ax)
    scored = getattr(model, "early_stopping", False) and model.monitor == "score"
    best = []
    for i, (train, valid) in enumerate(runs):
        watched = valid if np.isfinite(valid).any() else train
        for name, curve, colour in (("training", train, "C0"), ("validation", valid, "C1")):
            if np.isfinite(curve).any():
                style: dict[str, Any] = {"color": colour, "alpha": 1 if len(runs) == 1 else 0.6}
                marker, label = "." if len(curve) < 20 else "", None if i else name
                ax.plot(np.arange(len(curve)) + 1, curve, marker=marker, label=label, **style)
        if scored and watched is valid:
            scores = model.validation_scores_
            epoch = len(valid) - len(scores) + int(np.nanargmax(scores))
        else:
            epoch = int(np.nanargmin(watched))
        best.append((epoch + 1, watched[epoch]))
    label = f"best epoch ({best[0][0]})" if len(best) == 1 else "each member's best epoch"
    ax.plot(*np.transpose(best), "o", color="black", fillstyle="none", mew=1.5, label=label)
    losses = np.concatenate([curve for run in runs for curve in run])
    if 0 < 20 * np.nanmin(losses) < np.nanmax(losses):
        ax.set_yscale("log")
    ax.set(
        xlabel="Iteration" if getattr(model, "solver", "") == "lbfgs" else "Epoch", ylabel="Loss"
    )
    ax.xaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)  # type: ignore[call-arg]
    ax.legend(loc="best")
    return ax
