"""The classifier and the regressor for raw tables."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, MultiOutputMixin, RegressorMixin

from theano_wrapper.checks import Random
from theano_wrapper.estimators.tabular.ensemble import TabularEnsemble
from theano_wrapper.estimators.tabular.frames import Table
from theano_wrapper.estimators.tabular.labels import check_spelling
from theano_wrapper.graph.losses import Loss
from theano_wrapper.training.inputs import (
    check_targets,
    flatten_column,
    number_labels,
    sorted_classes,
)
from theano_wrapper.training.weights import class_factors, weigh_classes

# In standard deviations. Sums of the squares of larger targets would overflow float32.
_FARTHEST = 1e15


class TabularClassifier(ClassifierMixin, TabularEnsemble):
    """An ensemble of small networks that classifies the rows of a raw table, without tuning.

    The table may hold numbers, text, categories, dates and gaps: see ``TableEncoder``. Each member
    holds out another part of the rows, goes back to the epoch that did best on it, and finishes
    with a few epochs on all the rows.

    Parameters
    ----------
    hidden_layer_sizes : int or sequence of int, default=(96, 48)
    n_members : int, default=5
    dropout : float, default=0.05
        The share of each hidden layer's outputs that training zeroes.
    learning_rate_init : float, default=4e-3
    max_iter : int, default=500
        The most epochs for a member, before it finishes.
    loss : "log_loss" or function, default="log_loss"
        A function takes PyTensor matrices of probabilities and of 0 or 1 targets, each of shape
        (rows, n_classes), and returns a value for each row or class.
    class_weight : "balanced" or dict from label to weight, optional
        Multiplies the sample weights, in training and validation.
    categorical : list of names or positions, optional
        Columns to take as categories whatever they look like, such as numeric identifiers.
    n_jobs : int, optional
        How many members train at once, which never changes the result. By default they use the
        available cores, or the joblib back end that is in force.
    random_state : int, RandomState, Generator or None
    backend : {"auto", "native", "pytensor", "jax"}, default="auto"

    Attributes
    ----------
    classes_ : array of shape (n_classes,)
    encoder_ : TableEncoder
    members_ : list of lists of float32 arrays
        For each member, each layer's matrix and bias in turn.
    loss_curves_, validation_loss_curves_ : lists of lists of float
        For each member, the loss in each epoch before it finished.
    n_iter_ : int
        The length of the longest of those curves.
    n_features_in_, n_outputs_ : int
    feature_names_in_ : array of shape (n_features_in_,)
        Present if X was a frame.

    Examples
    --------
    >>> from theano_wrapper import TabularClassifier
    >>> X = [[colour, size] for colour in ("red", "blue", None) for size in range(20)]
    >>> y = ["stop" if colour == "red" else "go" for colour, _ in X]
    >>> model = TabularClassifier(random_state=0).fit(X, y)
    >>> model.predict([["Red", 3], ["blue", None]]).tolist()
    ['stop', 'go']
    """

    _losses = ("log_loss",)

    def __init__(
        self,
        hidden_layer_sizes: int | Sequence[int] = (96, 48),
        *,
        n_members: int = 5,
        dropout: float = 0.05,
        learning_rate_init: float = 4e-3,
        max_iter: int = 500,
        loss: Loss = "log_loss",
        class_weight: Any = None,
        categorical: Sequence[str | int] | None = None,
        n_jobs: int | None = None,
        random_state: Random = None,
        backend: str = "auto",
    ) -> None:
        self.hidden_layer_sizes, self.n_members = hidden_layer_sizes, n_members
        self.dropout, self.learning_rate_init, self.max_iter = dropout, learning_rate_init, max_iter
        self.loss, self.class_weight, self.categorical = loss, class_weight, categorical
        self.n_jobs, self.random_state, self.backend = n_jobs, random_state, backend

    def predict(self, X: Any) -> np.ndarray:
        """Return each row's most probable label, in shape (rows,)."""
        numbers = self.predict_proba(X).argmax(axis=1)
        return self.classes_[numbers]

    def predict_proba(self, X: Any, return_std: bool = False) -> Any:
        """Return probabilities of shape (rows, n_classes), in the order of ``classes_``.

        With ``return_std``, also return their standard deviation among the members.
        """
        mean, spread = self._evaluate(X)
        return (mean, spread) if return_std else mean

    def _check_targets(self, table: Table, y: Any, name: str) -> np.ndarray:
        labels = flatten_column(check_targets(table, y, None, name))
        if labels.ndim != 1:
            raise ValueError(f"{name} must hold one label for each row, got shape {labels.shape}.")
        return labels

    def _learn_targets(self, y: np.ndarray) -> None:
        check_spelling(y)
        self.classes_ = sorted_classes(y)
        self.n_outputs_, self.out_activation_ = len(self.classes_), "softmax"

    def _targets(self, y: np.ndarray, name: str) -> np.ndarray:
        return number_labels(y, self.classes_, name)

    def _bias(self, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.log(np.maximum(np.bincount(targets, weights) / weights.sum(), 1e-9))

    def _weigh(
        self, trained: np.ndarray, trained_weights: np.ndarray, targets: np.ndarray, weights: Any
    ) -> Any:
        factors = class_factors(self.class_weight, self.classes_, trained, trained_weights)
        return weigh_classes(factors, targets, weights)


class TabularRegressor(MultiOutputMixin, RegressorMixin, TabularEnsemble):
    """An ensemble of small networks that predicts numbers from a raw table, without tuning.

    It takes one target or several, at any scale. See ``TabularClassifier`` for the parameters and
    attributes that are not listed here.

    Parameters
    ----------
    loss : str or function, default="squared_error"
        "absolute_error", "huber" (which turns linear at one standard deviation of the target),
        "quantile" (the median), "poisson", or a function such as ``Quantile(0.9)`` or
        ``Huber(delta)``. It takes PyTensor matrices of predictions and targets in their own units,
        each of shape (rows, n_outputs_), and returns a value for each row or output.

    Attributes
    ----------
    target_centre_, target_scale_ : arrays of shape (n_outputs_,)
        The members learn ``(y - target_centre_) / target_scale_``.

    Examples
    --------
    >>> from theano_wrapper import TabularRegressor
    >>> X = [[town, rooms] for town in ("Ayr", "Ely") for rooms in range(1, 31)]
    >>> y = [1000 * rooms + 20000 * (town == "Ely") for town, rooms in X]
    >>> model = TabularRegressor(random_state=0).fit(X, y)
    >>> mean, spread = model.predict([["Ely", "10"]], return_std=True)
    >>> mean.round(-4).tolist()
    [30000.0]
    """

    _losses = ("squared_error", "absolute_error", "huber", "quantile", "poisson")

    def __init__(
        self,
        hidden_layer_sizes: int | Sequence[int] = (96, 48),
        *,
        n_members: int = 5,
        dropout: float = 0.05,
        learning_rate_init: float = 4e-3,
        max_iter: int = 500,
        loss: Loss = "squared_error",
        categorical: Sequence[str | int] | None = None,
        n_jobs: int | None = None,
        random_state: Random = None,
        backend: str = "auto",
    ) -> None:
        self.hidden_layer_sizes, self.n_members = hidden_layer_sizes, n_members
        self.dropout, self.learning_rate_init, self.max_iter = dropout, learning_rate_init, max_iter
        self.loss, self.categorical = loss, categorical
        self.n_jobs, self.random_state, self.backend = n_jobs, random_state, backend

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Return the members' mean, of shape (rows,) or (rows, n_outputs_) as ``y`` was.

        With ``return_std``, also return their standard deviation. It shows where the members
        disagree, and leaves out the noise in the target itself.
        """
        mean, spread = (a[:, 0] if self.target_ndim_ == 1 else a for a in self._evaluate(X))
        return (mean, spread) if return_std else mean

    def _check_targets(self, table: Table, y: Any, name: str) -> np.ndarray:
        y = check_targets(table, y, np.float64, name)
        if self.loss == "poisson" and y.min() < 0:
            raise ValueError(f'loss="poisson" needs {name} >= 0, but it holds {y.min():g}.')
        return y

    def _learn_targets(self, y: np.ndarray) -> None:
        self.target_ndim_, y = y.ndim, y.reshape(len(y), -1)
        self.n_outputs_ = y.shape[1]
        self.out_activation_ = "exp" if self.loss == "poisson" else "identity"
        # Sorted, so that the sums round alike in any order of the rows. Shrunk, against overflow.
        size = np.maximum(np.abs(y).max(axis=0), np.finfo(float).tiny)
        y = np.sort(y, axis=0) / size
        centre, scale = y.mean(axis=0) * size, y.std(axis=0) * size
        if self.loss == "poisson":
            centre, scale = np.zeros_like(centre), centre
        self.target_centre_, self.target_scale_ = centre, np.where(scale > 0, scale, size)

    def _targets(self, y: np.ndarray, name: str) -> np.ndarray:
        y = y.reshape(len(y), -1)
        if y.shape[1] != self.n_outputs_:
            raise ValueError(f"{name} has {y.shape[1]} columns, but y has {self.n_outputs_}.")
        with np.errstate(over="ignore"):
            targets = (y - self.target_centre_) / self.target_scale_
        if np.abs(targets).max() > _FARTHEST:
            raise ValueError(f"{name} has values too far from the mean of y to train with.")
        return targets.astype(np.float32)

    def _units(self) -> dict[str, np.ndarray]:
        return {"centre": self.target_centre_, "scale": self.target_scale_}
