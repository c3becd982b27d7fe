"""The MLP regressor."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils.metaestimators import available_if

from theano_wrapper.checks import Random
from theano_wrapper.estimators import networks
from theano_wrapper.estimators.fitting import TrainableMLP, has_epochs
from theano_wrapper.graph.activations import Activation
from theano_wrapper.graph.losses import Loss
from theano_wrapper.training.inputs import check_targets, flatten_column
from theano_wrapper.training.memmaps import in_blocks, scored_in_blocks


class MLPRegressor(RegressorMixin, TrainableMLP):
    """A multilayer perceptron for one or more real targets.

    It takes the place of scikit-learn's class of the same name. It trains in float32 on float32
    input, and otherwise in float64. ``MLPClassifier`` describes the parameters and attributes that
    are not listed here; this class has all of them but ``class_weight`` and ``classes_``.

    Parameters
    ----------
    loss : str or function, default="squared_error"
        "squared_error" (halved), "absolute_error", "huber", "quantile" (the median), "poisson"
        (with an exponential output), ``Huber(delta)``, ``Quantile(quantile)``, or a function
        ``loss(prediction, target)`` of two PyTensor matrices of shape (rows, n_outputs_) that
        returns a value for each row or output.
    alpha : float, default=1e-4
        The strength of the L2 penalty, ``alpha / 2 * sum(W**2)`` divided by the rows in a batch.
        In ``theano_wrapper.trainers``, ``alpha`` is the learning rate instead.

    Attributes
    ----------
    validation_scores_ : list of float, or None
        Each epoch's R² on the validation rows, if there are any.
    out_activation_ : {"identity", "exp"}

    Examples
    --------
    >>> from theano_wrapper import MLPRegressor
    >>> X, y = [[0], [1], [2], [3]], [1, 3, 5, 7]
    >>> model = MLPRegressor(hidden_layer_sizes=(), solver="lbfgs", random_state=0).fit(X, y)
    >>> model.predict([[4]]).round(1)
    array([9.])
    """

    _losses = ("squared_error", "absolute_error", "huber", "quantile", "poisson")

    def __init__(
        self,
        loss: Loss = "squared_error",
        hidden_layer_sizes: int | Sequence[int] = (100,),
        activation: Activation = "relu",
        *,
        solver: str = "adam",
        alpha: float = 1e-4,
        batch_size: int | str = "auto",
        learning_rate: str = "constant",
        learning_rate_init: float = 1e-3,
        power_t: float = 0.5,
        max_iter: int = 200,
        shuffle: bool = True,
        random_state: Random = None,
        tol: float = 1e-4,
        verbose: int = False,
        warm_start: bool = False,
        momentum: float = 0.9,
        nesterovs_momentum: bool = True,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-8,
        n_iter_no_change: int = 10,
        max_fun: int = 15000,
        l1: float = 0.0,
        dropout: float = 0.0,
        weight_decay: float = 0.01,
        clip_norm: float | None = None,
        monitor: str = "loss",
        backend: str = "auto",
    ) -> None:
        self._keep_settings(locals())

    @available_if(has_epochs)
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train for one epoch on these rows, keeping the solver's state between calls.

        Parameters
        ----------
        X, y, sample_weight
            As for ``fit``.

        Returns
        -------
        self
        """
        return self._partial_fit(X, y, sample_weight)

    score = scored_in_blocks(RegressorMixin.score)

    @in_blocks
    def predict(self, X: Any) -> np.ndarray:
        """Return predictions of shape (rows,) for one output, else (rows, n_outputs_)."""
        return self._evaluate(networks.targets, X)

    def _learn_targets(self, X: Any, y: Any, resumed: bool) -> np.ndarray:
        targets = flatten_column(check_targets(X, y, X.dtype))
        out_activation = "exp" if self.loss == "poisson" else "identity"
        if not resumed:
            self.n_outputs_, self.out_activation_ = targets[0].size, out_activation
        elif self.loss == "poisson" and self.out_activation_ != "exp":
            raise ValueError('loss="poisson" cannot carry on from a fit with another loss.')
        return self._targets(X, targets, "y")

    def _targets(self, X: Any, y: Any, name: str) -> np.ndarray:
        targets = check_targets(X, y, X.dtype, name).reshape(X.shape[0], -1)
        if targets.shape[1] != self.n_outputs_:
            raise ValueError(
                f"{name} has {targets.shape[1]} columns, but n_outputs_ is {self.n_outputs_}."
            )
        if self.loss == "poisson" and targets.min() < 0:
            raise ValueError(f'loss="poisson" needs {name} >= 0, but it holds {targets.min():g}.')
        return targets
