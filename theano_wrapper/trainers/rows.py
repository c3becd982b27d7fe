"""What a trainer learns of its data, and the rows that it makes of them."""

from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import validate_data

from theano_wrapper.backends import Rows
from theano_wrapper.errors import too_few_rows
from theano_wrapper.layers.base import Layer
from theano_wrapper.trainers.base import BaseTrainer
from theano_wrapper.trainers.data import (
    TRAINING_SHARE,
    check_labels,
    check_reconstructible,
    find_classes,
    model_targets,
)
from theano_wrapper.training.chunks import sliceable
from theano_wrapper.training.inputs import (
    check_classes,
    check_features,
    check_targets,
    hold_out,
    weighted_rows,
)


class RowReader(BaseTrainer):
    """Checking, splitting, preprocessing and weighing rows."""

    def _check_classes(self, classes: Any) -> np.ndarray | None:
        if classes is None:
            return None
        if self._view.kind != "classifier":
            raise ValueError(f"classes was given, but {self._view.name} is no classifier.")
        return check_classes(classes)

    def _reset(self) -> None:
        """Look at the model and the preprocessor afresh."""
        self.__dict__.pop("_view_cache", None)
        if isinstance(self.clf, Layer):
            self.clf.check_shapes()
        transforms = all(hasattr(self.preprocessor, method) for method in ("fit", "transform"))
        if self.preprocessor is not None and not transforms:
            raise TypeError(
                f"preprocessor must be a scikit-learn transformer, got {self.preprocessor!r}."
            )

    def _start(self, X: Any) -> Any:
        """Begin afresh: note X's columns, and convert it unless a preprocessor must see it raw."""
        self._reset()
        if self.preprocessor is None:
            return check_features(self, X, self._view.X.dtype, reset=True)
        return validate_data(self, sliceable(X, "X"), skip_check_array=True)

    def _split(self, X: Any, y: Any, rows: np.ndarray, random: Any) -> tuple[Any, Any]:
        labels = check_labels(X, y) if self._view.kind == "classifier" else None
        shuffled = rows[random.permutation(len(rows))]
        train, valid = hold_out(shuffled, int(TRAINING_SHARE * len(rows)), labels)
        if not len(train) or not len(valid):
            if len(rows) > 1 and labels is not None:
                # Real-valued targets look like many classes of one row each.
                find_classes(labels, None)
            raise too_few_rows(len(rows))
        return train, valid

    def _learn_inputs(self, X: Any, y: Any, order: np.ndarray, classes: Any) -> Any:
        """Fit the preprocessor on the rows ``order``, find the classes, and return X as read."""
        view, self.preprocessor_ = self._view, None
        self._target_ndim = 2 if view.y is None else np.ndim(y)
        if self.preprocessor is not None:
            targets = None
            if view.y is not None:
                targets = check_targets(X, y, None)[order]
            self.preprocessor_ = clone(self.preprocessor)
            self.preprocessor_.fit(_safe_indexing(X, order), targets)
            X = self._features(X, finite=True)
        if classes is None and view.kind == "classifier":
            classes = check_labels(X, y)
        self._learn_outputs(X.shape[1], classes)
        return X

    def _learn_outputs(self, width: int, labels: Any) -> None:
        """Check the width that the model will read, and find a classifier's classes."""
        view = self._view
        view.check_width(width)
        if view.kind == "classifier":
            n_out = view.n_classes(width)
            self.classes_ = find_classes(labels, n_out)
            self._spare_outputs = n_out is not None and n_out > len(self.classes_)
        else:
            self.__dict__.pop("classes_", None)

    def _rows(
        self, X: Any, y: Any, weights: np.ndarray | None, order: np.ndarray | None, name: str = "y"
    ) -> Rows:
        view = self._view
        arrays = [X, *model_targets(view, X, y, getattr(self, "classes_", None), name)]
        order = weighted_rows(arrays, weights).order if order is None else order
        if weights is not None:
            dtype = getattr(view.model, "losses", view.X).dtype
            arrays.append((weights / weights[order].mean()).astype(dtype))
        rows = Rows(arrays, order)
        if name == "y":
            check_reconstructible(view, rows)
        return rows
