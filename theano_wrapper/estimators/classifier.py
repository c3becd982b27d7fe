"""The MLP classifier."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import ClassifierMixin
from sklearn.utils.metaestimators import available_if

from theano_wrapper.backends import Rows
from theano_wrapper.checks import Random
from theano_wrapper.estimators import networks, sampling
from theano_wrapper.estimators.fitting import TrainableMLP, has_epochs
from theano_wrapper.graph.activations import Activation
from theano_wrapper.graph.losses import Loss
from theano_wrapper.training.inputs import (
    check_classes,
    check_targets,
    flatten_column,
    number_labels,
    sorted_classes,
)
from theano_wrapper.training.memmaps import in_blocks, scored_in_blocks
from theano_wrapper.training.weights import class_factors, weigh_classes


class MLPClassifier(ClassifierMixin, TrainableMLP):
    """A multilayer perceptron for binary, multiclass and multilabel targets.

    It takes the place of scikit-learn's class of the same name. It trains in float32 on float32
    input, and otherwise in float64.

    Parameters
    ----------
    hidden_layer_sizes : int or sequence of int, default=(100,)
    activation : str or function, default="relu"
        "identity", "logistic", "tanh", "relu", "leaky_relu", "elu", "gelu", "silu", or a function
        from a PyTensor matrix to another.
    solver : {"adam", "sgd", "lbfgs", "adamw", "rprop"}, default="adam"
    alpha : float, default=1e-4
        The strength of the L2 penalty, ``alpha / 2 * sum(W**2)`` divided by the rows in a batch.
        In ``theano_wrapper.trainers``, ``alpha`` is the learning rate instead.
    batch_size : int or "auto", default="auto"
        "auto" is 200 rows, or all of them for "rprop". "lbfgs" always takes all.
    learning_rate : {"constant", "invscaling", "adaptive", "cosine"}, default="constant"
        The schedule. "cosine" falls to 0 at ``max_iter``, for "sgd", "adam" and "adamw". The
        others act on "sgd" alone.
    learning_rate_init : float, default=1e-3
        The first learning rate, or the first step size of "rprop".
    power_t : float, default=0.5
        "invscaling" divides the first rate by ``(t_ + 1)**power_t``.
    max_iter : int, default=200
        The most epochs, or iterations of "lbfgs".
    shuffle : bool, default=True
        Whether each epoch takes the rows in a new order.
    random_state : int, RandomState, Generator or None
        Decides the first weights, the validation split, the shuffles and dropout.
    tol : float, default=1e-4
        The least gain that counts as progress, or for "lbfgs" the gradient that counts as zero.
    verbose : bool, default=False
        Whether to print each epoch's loss.
    warm_start : bool, default=False
        Whether ``fit`` starts from the present parameters.
    momentum : float, default=0.9
    nesterovs_momentum : bool, default=True
        For "sgd".
    early_stopping : bool, default=False
        Whether to stop on validation rows, and return the best epoch's parameters. Not for "lbfgs".
    validation_fraction : float, default=0.1
        The share of rows that early stopping holds out, unless ``fit`` is given ``X_val``.
    beta_1, beta_2, epsilon : float, default=0.9, 0.999, 1e-8
        For "adam" and "adamw".
    n_iter_no_change : int, default=10
        Training stops after more than this many epochs in a row without progress.
    max_fun : int, default=15000
        The most loss evaluations of "lbfgs".
    l1 : float, default=0.0
        The strength of the penalty ``l1 * sum(abs(W))``, divided by the rows in a batch.
    dropout : float, default=0.0
        The share of each hidden layer's outputs that training zeroes.
    weight_decay : float, default=0.01
        For "adamw": each step shrinks weights by the learning rate times this.
    clip_norm : float, optional
        The largest Euclidean norm of all gradients together.
    monitor : {"loss", "score"}, default="loss"
        What early stopping watches. "score" is scikit-learn's rule.
    backend : {"auto", "native", "pytensor", "jax"}, default="auto"
    loss : "log_loss" or function, default="log_loss"
        A function takes PyTensor matrices of probabilities and of 0 or 1 targets, each of shape
        (rows, n_outputs_), and returns a value for each row or output.
    class_weight : "balanced" or dict from label to weight, optional
        Multiplies the sample weights, in training and validation. Multilabel targets take
        "balanced" or a list with a ``{0: weight, 1: weight}`` for each label.

    Attributes
    ----------
    classes_ : array of shape (n_classes,)
    coefs_, intercepts_ : lists of arrays of shapes (n_in, n_out) and (n_out,)
        One for each layer. Editing or assigning them changes the model.
    model_ : DenseStack
        The fitted symbolic model.
    loss_, best_loss_ : float
        The last and lowest training loss. ``best_loss_`` is None with early stopping.
    loss_curve_ : list of float
        Each epoch's training loss, with penalties.
    validation_loss_curve_, validation_scores_ : list of float, or None
        Each epoch's unpenalised loss and accuracy on the validation rows, if there are any.
    best_validation_score_ : float or None
    n_iter_, t_ : int
        The epochs of the last call, and the rows seen in all.
    n_features_in_, n_layers_, n_outputs_ : int
    feature_names_in_ : array of str
        Only after fitting on a frame.
    out_activation_ : {"logistic", "softmax"}
    backend_ : str
        The back end that trained the model.

    Examples
    --------
    >>> from theano_wrapper import MLPClassifier
    >>> X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], ["same", "differ", "differ", "same"]
    >>> MLPClassifier(8, "tanh", solver="lbfgs", random_state=0).fit(X, y).predict(X).tolist()
    ['same', 'differ', 'differ', 'same']
    """

    _losses = ("log_loss",)
    class_weight: Any
    classes_: np.ndarray
    _sparse_targets = False

    def __init__(
        self,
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
        loss: Loss = "log_loss",
        class_weight: Any = None,
    ) -> None:
        self._keep_settings(locals())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    @available_if(has_epochs)
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, classes: Any = None) -> Self:
        """Train for one epoch on these rows, keeping the solver's state between calls.

        Parameters
        ----------
        X, y, sample_weight
            As for ``fit``.
        classes : array of shape (n_classes,), optional
            Every label that any call will see. The first call needs it.

        Returns
        -------
        self
        """
        if classes is None and not hasattr(self, "coefs_"):
            raise ValueError("classes must be passed on the first call to partial_fit.")
        if isinstance(self.class_weight, str) and self.class_weight == "balanced":
            raise ValueError(
                'partial_fit cannot use class_weight="balanced", since one batch does not show '
                "how common each class is. Give a dict from label to weight."
            )
        return self._partial_fit(X, y, sample_weight, classes=classes, partial=True)

    score = scored_in_blocks(ClassifierMixin.score)

    @in_blocks
    def predict(self, X: Any) -> Any:
        """Return each row's label, shape (rows,), or for a multilabel y its row of 0 and 1."""
        numbers = self._evaluate(networks.class_numbers, X)
        if numbers.ndim == 1:
            return self.classes_[numbers]
        return sparse.csr_matrix(numbers) if self._sparse_targets else numbers

    @in_blocks
    def predict_proba(self, X: Any) -> np.ndarray:
        """Return probabilities of shape (rows, n_classes), in the order of ``classes_``."""
        return self._evaluate(networks.probabilities, X)

    @in_blocks
    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Return the logarithm of ``predict_proba``, finite also where that rounds to 0."""
        return self._evaluate(networks.log_probabilities, X)

    def _learn_targets(
        self, X: Any, y: Any, resumed: bool, classes: Any = None, partial: bool = False
    ) -> np.ndarray:
        labels = self._labels(X, y, "y")
        if labels.ndim == 2:
            found = np.arange(labels.shape[1])
        elif classes is not None:
            found = sorted_classes(check_classes(classes))
        else:
            found = self.classes_ if partial else sorted_classes(labels)
        if not resumed:
            self.classes_, self._sparse_targets = found, sparse.issparse(y)
            multiclass = labels.ndim == 1 and len(found) > 2
            self.n_outputs_ = len(found) if multiclass or labels.ndim == 2 else 1
            self.out_activation_ = "softmax" if multiclass else "logistic"
        elif found is not self.classes_ and found.tolist() != self.classes_.tolist():
            raise ValueError(
                f"{'partial_fit' if partial else 'warm_start'} needs the same classes as before, "
                f"{self.classes_.tolist()}, but got {found.tolist()}."
            )
        return self._targets(X, labels, "y")

    def _targets(self, X: Any, y: Any, name: str) -> np.ndarray:
        labels, softmax = self._labels(X, y, name), self.out_activation_ == "softmax"
        columns = () if softmax or self.n_outputs_ == 1 else (self.n_outputs_,)
        if labels.shape[1:] != columns:
            raise ValueError(
                f"{name} must have shape {(len(labels), *columns)}, got {labels.shape}."
            )
        if not columns:
            numbers = number_labels(labels, self.classes_, name)
            return numbers if softmax else numbers.astype(X.dtype)[:, None]
        if not ((labels == 0) | (labels == 1)).all():
            raise ValueError(
                f"{name} has {labels.shape[1]} columns, so it must be a multilabel matrix of 0 and "
                "1. For several multiclass targets, use MultiOutputClassifier."
            )
        return labels.astype(X.dtype, copy=False)

    def _class_numbers(self, targets: np.ndarray) -> np.ndarray:
        return targets[:, 0].astype(np.int64) if self.n_outputs_ == 1 else targets

    def _weigher(self, targets: np.ndarray, weights: np.ndarray | None) -> Callable[..., Any]:
        if self.class_weight is None:
            return super()._weigher(targets, weights)
        factors = class_factors(
            self.class_weight, self.classes_, self._class_numbers(targets), weights
        )
        return lambda y, weights: weigh_classes(factors, self._class_numbers(y), weights)

    def _split(self, rows: Rows, random: np.random.RandomState) -> tuple[np.ndarray, np.ndarray]:
        numbers = self._class_numbers(rows.arrays[1])
        labels, binary = numbers if numbers.ndim == 1 else None, self.n_outputs_ == 1
        return sampling.split_rows(rows.order, self.validation_fraction, random, labels, binary)

    def _labels(self, X: Any, y: Any, name: str) -> np.ndarray:
        y = y.toarray() if sparse.issparse(y) else y
        return flatten_column(check_targets(X, y, None, name))
