"""The calls that fit an MLP estimator."""

from collections.abc import Callable, Iterable
from numbers import Integral
from typing import Any, Self

from theano_wrapper.backends import Rows
from theano_wrapper.backends.shuffling import new_shuffler
from theano_wrapper.estimators import sampling, settings
from theano_wrapper.estimators.history import Callback, History
from theano_wrapper.estimators.solving import SolvingMLP
from theano_wrapper.estimators.streaming import MLPTask
from theano_wrapper.training.fullbatch import FullBatch
from theano_wrapper.training.inputs import all_or_nothing, check_validation
from theano_wrapper.training.memmaps import Blocks, is_large, validation_blocks
from theano_wrapper.training.sources import InMemory
from theano_wrapper.training.streams import streams


def has_epochs(mlp: Any) -> bool:
    """Tell scikit-learn's ``available_if`` whether there is a ``partial_fit``."""
    if mlp.solver == "lbfgs":
        raise AttributeError('partial_fit needs a stochastic solver, which "lbfgs" is not.')
    return True


class TrainableMLP(SolvingMLP):
    """Fitting, for any kind of target."""

    warm_start: bool
    early_stopping: bool
    shuffle: bool
    random_state: Any

    def _keep_settings(self, arguments: dict[str, Any]) -> None:
        self.__dict__.update({name: value for name, value in arguments.items() if name != "self"})

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        callback: Callback | None = None,
    ) -> Self:
        """Train from new random parameters or, with ``warm_start``, from the present ones.

        Parameters
        ----------
        X : array, sparse matrix or frame of shape (rows, n_features)
            A large ``numpy.memmap`` is read in blocks.
        y : array of shape (rows,) or (rows, n_outputs)
        sample_weight : array of shape (rows,), optional
            A row of weight 0 has no effect.
        X_val, y_val, sample_weight_val : optional
            Rows to validate on after each epoch, so that all of X is trained on. They decide when
            to stop only with ``early_stopping=True``.
        callback : function, optional
            Called after each epoch with this estimator, as fitted so far. A true result ends the
            fit.

        Returns
        -------
        self

        Raises
        ------
        DivergenceError
            If the loss blows up. The estimator keeps its last good parameters.
        """
        if is_large(X) or is_large(X_val):
            given = validation_blocks(X_val, y_val, sample_weight_val)
            return self._task().fit(Blocks.of(X, y, sample_weight), given, callback=callback)
        check_validation(X_val, y_val, sample_weight_val)
        with all_or_nothing(self):
            recipe = self._recipe(X_val is not None)
            random = sampling.random_state(self.random_state)
            resumed = self.warm_start and hasattr(self, "coefs_")
            train, weigh = self._training_rows(X, y, sample_weight, resumed)
            params, valid = self._start(train.arrays[0].dtype, resumed, random), None
            if X_val is not None:
                train, valid = self._given_validation(train, weigh, X_val, y_val, sample_weight_val)
            elif recipe.monitor != "train":
                orders = self._split(train, self._split_random(recipe, resumed, random))
                train, valid = (Rows(train.arrays, order) for order in orders)
            plan = self._plan(params, train, valid)
            history = History(self, callback).begin(resumed, valid is not None)
            if self.solver == "lbfgs":
                problem = (plan.objective, params, plan.constants())
                gradient = FullBatch(*problem, train, self.backend)
                validate = valid and FullBatch(*problem, valid, self.backend, validate=True)
                self._run_lbfgs(gradient, validate, params, gradient.backend, history)
            else:
                shuffler, state = new_shuffler(random), self._carry(recipe, resumed)
                session = self._session(plan, recipe, train, shuffler, state)
                self._run(session, self._source(train, valid), history, resumed)
                if not isinstance(self.random_state, Integral):
                    sampling.catch_up(random, shuffler, session.shuffler)
        history.conclude()
        return self

    def fit_stream(
        self,
        chunks: Callable[[], Iterable[Any]],
        *,
        classes: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        val_chunks: Callable[[], Iterable[Any]] | None = None,
        callback: Callback | None = None,
    ) -> Self:
        """Do what ``fit`` does on data that comes in chunks, reading one while training on another.

        Parameters
        ----------
        chunks : function
            Returns a fresh iterable of ``(X, y)`` or ``(X, y, sample_weight)`` for each pass.
        classes : array, optional
            Every label. By default a classifier finds them in a first pass.
        X_val, y_val : optional
        val_chunks : function, optional
            Rows to validate on, whole or in chunks. Without either, early stopping holds out
            ``validation_fraction`` of each chunk.
        callback : function, optional

        Returns
        -------
        self

        Examples
        --------
        >>> from theano_wrapper import MLPRegressor
        >>> def chunks():
        ...     yield [[0], [1]], [1, 3]
        ...     yield [[2], [3]], [5, 7]
        >>> model = MLPRegressor(hidden_layer_sizes=(), solver="lbfgs", random_state=0)
        >>> model.fit_stream(chunks).predict([[4]]).round(1)
        array([9.])
        """
        with streams(chunks, val_chunks, validation_blocks(X_val, y_val)) as (data, valid):
            return self._task().fit(data, valid, classes, callback)

    def _task(self) -> MLPTask:
        return MLPTask(self)

    def _partial_fit(self, X: Any, y: Any, sample_weight: Any, **target_options: Any) -> Self:
        with all_or_nothing(self):
            recipe, resumed = self._recipe(False), hasattr(self, "coefs_")
            if self.early_stopping:
                raise ValueError("partial_fit does not support early_stopping=True.")
            train, _ = self._training_rows(X, y, sample_weight, resumed, **target_options)
            state = self._carry(recipe, resumed, incremental=True)
            seed, history = self.random_state, History(self)
            if "shuffler" in state:
                params, shuffler = self._start(train.arrays[0].dtype, True), state.pop("shuffler")
                if isinstance(seed, Integral):
                    shuffler = sampling.seeded_shuffler(int(seed))
            else:
                random = sampling.random_state(seed)
                params = self._start(train.arrays[0].dtype, resumed, random)
                shuffler = new_shuffler(random)
                history.begin(resumed, validated=False)
            session = self._session(self._plan(params, train, None), recipe, train, shuffler, state)
            self._run(session, self._source(train, None), history, incremental=True)
        history.conclude()
        return self

    def _source(self, train: Rows, valid: Rows | None) -> InMemory:
        return InMemory(train, valid, settings.batch_size(self, len(train.order)), self.shuffle)
