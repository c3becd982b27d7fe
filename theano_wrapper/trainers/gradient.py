"""The full-batch and minibatch trainers."""

from typing import Any, Self

import numpy as np

from theano_wrapper.checks import Random, check_count, check_random
from theano_wrapper.trainers.data import check_labels, hide_weightless_labels
from theano_wrapper.trainers.fitting import Trainer
from theano_wrapper.training.inputs import all_or_nothing, check_weights, weighted_rows
from theano_wrapper.training.settings import Solver


class EpochTrainer(Trainer):
    """Gradient descent on all the training rows at once, with patience early stopping.

    Parameters
    ----------
    clf : model
        One of ``theano_wrapper.layers``, or any object with a symbolic ``X`` and ``cost`` and a
        list of shared ``params``; also ``y`` if supervised, and ``predict`` or ``output``.
    alpha : float, default=0.01
        The learning rate. In ``MLPClassifier`` and ``MLPRegressor``, ``alpha`` is the L2 strength.
    max_iter : int, default=10000
        The most epochs to run.
    patience : int, default=5000
        The fewest updates to make before stopping early.
    p_inc : float, default=2.0
        A marked improvement at update ``t`` extends patience to ``t * p_inc``.
    imp_thresh : float, default=0.995
        An improvement is marked if it beats the best loss by ``1 - imp_thresh`` of that loss.
    random : int, RandomState, Generator or None
        Decides the validation split, the batches and dropout.
    verbose : int, optional
        Show a progress bar, with the losses refreshed every ``verbose`` epochs.
    reg : symbolic scalar or function, optional
        A cost to minimise in place of ``clf.cost``, or a function from the model to one. See
        ``l1_l2_reg``.
    preprocessor : scikit-learn transformer, optional
        Cloned, fitted on the training rows only, and applied to every X.
    solver : {"gd", "sgd", "adam", "adamw", "rprop"} or Solver, default="gd"
        Plain gradient descent, or another rule. A ``Solver`` also sets schedules and clipping.
    backend : {"auto", "native", "pytensor", "jax"}, default="auto"
        "auto" is native code where the graph allows it, and PyTensor with a warning otherwise.

    Attributes
    ----------
    history_ : dict
        Lists of the "train_loss" (with any penalty) and "val_loss" (without) of each epoch.
    n_iter_, n_updates_ : int
        The epochs run, and the updates made.
    best_loss_ : float
        The lowest validation loss, which is that of the parameters left in the model.
    classes_ : array of shape (classes,)
    backend_ : str
    preprocessor_ : transformer or None

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from theano_wrapper.layers import LogisticRegression
    >>> from theano_wrapper.trainers import EpochTrainer
    >>> X, y = load_iris(return_X_y=True)
    >>> EpochTrainer(LogisticRegression(4, 3), random=0).fit(X, y).score(X, y) > 0.95
    True
    """

    def __init__(
        self,
        clf: Any,
        alpha: float = 0.01,
        max_iter: int = 10000,
        patience: float = 5000,
        p_inc: float = 2.0,
        imp_thresh: float = 0.995,
        random: Random = None,
        verbose: int | None = None,
        *,
        reg: Any = None,
        preprocessor: Any = None,
        solver: str | Solver = "gd",
        backend: str = "auto",
    ) -> None:
        self.clf = clf
        self.alpha = alpha
        self.max_iter = max_iter
        self.patience = patience
        self.p_inc = p_inc
        self.imp_thresh = imp_thresh
        self.random = random
        self.verbose = verbose
        self.reg = reg
        self.preprocessor = preprocessor
        self.solver = solver
        self.backend = backend


class SGDTrainer(EpochTrainer):
    """Gradient descent on batches, reshuffled every epoch, with patience early stopping.

    Parameters
    ----------
    clf : model
    batch_size : int, optional
        The rows in a batch. By default a hundredth of the rows given, and at least 1.
    alpha : float, default=0.01
        The learning rate. In ``MLPClassifier`` and ``MLPRegressor``, ``alpha`` is the L2 strength.
    max_iter, patience, p_inc, imp_thresh, random, verbose, reg, preprocessor, solver, backend
        See ``EpochTrainer``, also for the attributes. Patience counts batches.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from theano_wrapper.layers import MultiLayerPerceptron
    >>> from theano_wrapper.trainers import SGDTrainer
    >>> X, y = load_digits(return_X_y=True)
    >>> model = MultiLayerPerceptron(64, 100, 10, random=0)
    >>> SGDTrainer(model, alpha=0.1, random=0).fit(X / 16, y).score(X / 16, y) > 0.97
    True
    """

    def __init__(
        self,
        clf: Any,
        batch_size: int | None = None,
        alpha: float = 0.01,
        max_iter: int = 10000,
        patience: float = 5000,
        p_inc: float = 2.0,
        imp_thresh: float = 0.995,
        random: Random = None,
        verbose: int | None = None,
        *,
        reg: Any = None,
        preprocessor: Any = None,
        solver: str | Solver = "gd",
        backend: str = "auto",
    ) -> None:
        options = {"reg": reg, "preprocessor": preprocessor, "solver": solver, "backend": backend}
        super().__init__(
            clf, alpha, max_iter, patience, p_inc, imp_thresh, random, verbose, **options
        )
        self.batch_size = batch_size

    def _batch_size(self, n_samples: int) -> int:
        if self.batch_size is None:
            return max(1, n_samples // 100)
        return check_count("batch_size", self.batch_size)

    def partial_fit(
        self, X: Any, y: Any = None, classes: Any = None, sample_weight: Any = None
    ) -> Self:
        """Train for one epoch on all of these rows, carrying on from any earlier fit.

        Nothing is held out, so the epoch's "val_loss" in ``history_`` is NaN.

        Parameters
        ----------
        X : array, sparse matrix or frame of shape (rows, n_features)
        y : array of shape (rows,) or (rows, n_out), optional
        classes : array, optional
            Every label that will ever occur. The first call needs it, unless labels are class
            numbers in ``range(n_out)`` or these rows show all ``n_out`` classes.
        sample_weight : array of shape (rows,), optional

        Returns
        -------
        self
        """
        resumed = self.__sklearn_is_fitted__()
        with all_or_nothing(self):
            recipe = self._recipe(validated=False)
            classes = self._check_classes(classes)
            if resumed:
                self._fitted_view()
            X = self._features(X, finite=True) if resumed else self._start(X)
            weights = check_weights(X, sample_weight, np.float64)
            y = hide_weightless_labels(self._view, X, y, weights)
            order = weighted_rows([X], weights).order
            if not resumed:
                X = self._learn_inputs(X, y, order, self._declared(X, y, classes))
            elif classes is not None and not np.isin(classes, self.classes_).all():
                raise ValueError(f"classes={classes!r} differs from the earlier {self.classes_!r}.")
            train = self._rows(X, y, weights, order)
            state = self._state if resumed and self._state_of in (None, self._state_kind()) else {}
            random = None if "shuffler" in state else check_random(self.random)
            session = self._session(recipe, train, weights is not None, random, state)
            outcome = self._run(session, self._source(train, None, len(order)), 1)
        return self._keep(session, outcome, resumed)

    def _declared(self, X: Any, y: Any, classes: Any) -> Any:
        """Return the classes of a first ``partial_fit``, which later rows must not go beyond."""
        if classes is not None or self._view.kind != "classifier":
            return classes
        seen, n_out = np.unique(check_labels(X, y)), getattr(self.clf, "n_out", None) or 0
        if seen.dtype.kind in "iuf" and np.isin(seen, np.arange(n_out)).all():
            return np.arange(n_out)
        if len(seen) < n_out or not n_out:
            raise ValueError("classes must be passed on the first call to partial_fit.")
        return seen
