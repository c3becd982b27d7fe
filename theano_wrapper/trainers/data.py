"""Turning what a user passes to a trainer into the rows that its model reads."""

from typing import Any

import numpy as np
from sklearn.utils.multiclass import check_classification_targets

from theano_wrapper.trainers.protocol import ModelView
from theano_wrapper.training.inputs import check_targets, number_labels


def check_labels(X: Any, y: Any, name: str = "y") -> np.ndarray:
    """Return class labels as a vector."""
    labels = check_targets(X, y, None, name)
    if labels.shape[1:] not in ((), (1,)):
        raise ValueError(f"{name} must hold one label for each row, got shape {labels.shape}.")
    return labels.reshape(-1)


def find_classes(labels: np.ndarray, n_out: int | None) -> np.ndarray:
    """Return the label of each output: class numbers as they are, and others in sorted order."""
    if labels.dtype.kind not in "iub":
        check_classification_targets(labels)
    classes = np.unique(labels)
    if len(classes) < 2:
        raise ValueError(
            f"A classifier needs 2 or more classes, but all {len(labels)} labels are of one class, "
            f"{classes.tolist()[0]!r}."
        )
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
    return [targets[:, 0] if view.y.ndim == 1 else targets]
