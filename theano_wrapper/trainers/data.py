"""Turning what a user passes to a trainer into the rows that its model reads."""

from typing import Any

import numpy as np
from scipy import sparse

from theano_wrapper.backends import Rows
from theano_wrapper.layers import AutoEncoder, Model
from theano_wrapper.trainers.protocol import ModelView
from theano_wrapper.training.inputs import check_targets, number_labels, sorted_classes

TRAINING_SHARE = 0.8

_LARGEST_TARGET = {"log_loss": 1.0, "poisson": np.inf}
# MinMaxScaler can overshoot its range by a rounding error.
_ROUNDING = 1e-6
# With squared error, a sigmoid decoder still learns a code if the mean input is this near 1/2.
_NEAR = 1.5


def check_labels(X: Any, y: Any, name: str = "y") -> np.ndarray:
    """Return class labels as a vector."""
    labels = check_targets(X, y, None, name)
    if labels.shape[1:] not in ((), (1,)):
        raise ValueError(f"{name} must hold one label for each row, got shape {labels.shape}.")
    return labels.reshape(-1)


def hide_weightless_labels(view: ModelView, X: Any, y: Any, weights: np.ndarray | None) -> Any:
    """Give rows of weight 0 the label of a row that counts, so that they add no class."""
    if weights is None or view.kind != "classifier" or weights.all():
        return y
    labels = check_labels(X, y)
    return np.where(weights > 0, labels, labels[[weights.argmax()]]).reshape(np.shape(y))


def find_classes(labels: np.ndarray, n_out: int | None) -> np.ndarray:
    """Return the label of each output: class numbers as they are, and others in sorted order."""
    classes = sorted_classes(labels)
    if n_out is None:
        return classes
    if len(classes) > n_out:
        raise ValueError(f"y has {len(classes)} classes, but the model has n_out={n_out}.")
    if classes.dtype.kind in "iuf" and classes[0] >= 0 and classes[-1] < n_out:
        return np.arange(n_out, dtype=np.result_type(classes, np.min_scalar_type(n_out - 1)))
    return classes


def model_targets(
    view: ModelView, X: Any, y: Any, classes: np.ndarray | None, name: str = "y"
) -> list[np.ndarray]:
    """Return ``y`` as the model's own ``y`` takes it, in a list that is empty if it takes none."""
    if view.y is None:
        return []
    if classes is not None:
        numbers = number_labels(check_labels(X, y, name), classes, name)
        return [numbers.astype(view.y.dtype, copy=False)]
    exact = check_targets(X, y, view.y.dtype if "float" in view.y.dtype else "numeric", name)
    targets = exact.astype(view.y.dtype, copy=False).reshape(len(exact), -1)
    if targets.dtype != exact.dtype and not np.array_equal(targets.ravel(), exact.ravel()):
        raise ValueError(f"{name} has values that the model's y, of {view.y.dtype}, cannot hold.")
    n_out = 1 if view.y.ndim == 1 else getattr(view.model, "n_out", None)
    if n_out is not None and targets.shape[1] != n_out:
        raise ValueError(f"{name} has {targets.shape[1]} columns, but the model has n_out={n_out}.")
    _check_range(view, targets, name)
    return [targets[:, 0] if view.y.ndim == 1 else targets]


def _check_range(view: ModelView, targets: Any, name: str) -> None:
    """Refuse targets for which the loss of one of our models has no minimum."""
    loss = view.model.loss if isinstance(view.model, Model) else None
    if isinstance(loss, str) and loss in _LARGEST_TARGET:
        limit = _LARGEST_TARGET[loss]
        if (value := _outlier(targets, limit)) is not None:
            raise ValueError(
                f"This model's cost needs {name} to lie between 0 and {limit:g}, but it holds "
                f"{value:g}."
            )


def check_reconstructible(view: ModelView, train: Rows) -> None:
    """Refuse training rows that an autoencoder's sigmoid decoder cannot come near."""
    model, X = view.model, train.arrays[0]
    if not isinstance(model, AutoEncoder) or model.X is not view.X:
        return
    if model.output_activation not in ("sigmoid", "logistic"):
        return
    if model.loss != "log_loss" and abs(X.mean() - 0.5) <= _NEAR:
        return
    # Held-out rows may lie outside the range of a scaler that has not seen them.
    if _outlier(X, 1) is not None and (value := _outlier(X[train.order], 1)):
        raise ValueError(
            f"A sigmoid decoder needs X to lie between 0 and 1, but it holds {value:g}. Pass "
            "preprocessor=MinMaxScaler() to the trainer, or give the model squared error and "
            'activation=("sigmoid", "identity").'
        )


def _outlier(values: Any, limit: float) -> float | None:
    """Return a value that lies outside [0, limit], if there is one."""
    values = values.data if sparse.issparse(values) else values
    low, high = values.min(initial=0), values.max(initial=0)
    return low if low < -_ROUNDING else high if high > limit + _ROUNDING else None
