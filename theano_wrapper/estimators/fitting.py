"""How an MLP estimator sets up a fit: a plan, a session, and what it keeps of the outcome."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from numbers import Integral
from types import MappingProxyType
from typing import Any, NamedTuple, Self

import numpy as np

from theano_wrapper.backends import Layout, Rows
from theano_wrapper.backends.shuffling import new_shuffler
from theano_wrapper.estimators import networks, sampling, settings
from theano_wrapper.estimators.history import Callback, History, conclude, out_of_epochs
from theano_wrapper.estimators.rows import RowReader
from theano_wrapper.estimators.streaming import MLPTask
from theano_wrapper.training import lbfgs, loop
from theano_wrapper.training.inputs import all_or_nothing, check_validation
from theano_wrapper.training.loop import Outcome
from theano_wrapper.training.memmaps import Blocks, is_large, validation_blocks
from theano_wrapper.training.objective import Objective
from theano_wrapper.training.session import Session, State
from theano_wrapper.training.settings import Recipe
from theano_wrapper.training.sources import InMemory, Source
from theano_wrapper.training.streams import streams


class Plan(NamedTuple):
    """What to minimise, the values of its constants, and the parameters to start from."""

    objective: Objective
    constants: list[np.ndarray]
    params: list[np.ndarray]


def has_epochs(mlp: Any) -> bool:
    """Tell scikit-learn's ``available_if`` whether there is a ``partial_fit``."""
    if mlp.solver == "lbfgs":
        raise AttributeError('partial_fit needs a stochastic solver, which "lbfgs" is not.')
    return True


class TrainableMLP(RowReader):
    """Fitting, for any kind of target."""

    _losses: Collection[str]
    solver: str
    alpha: float
    l1: float
    max_iter: int
    max_fun: int
    tol: float
    shuffle: bool
    random_state: Any
    verbose: int
    warm_start: bool
    early_stopping: bool
    t_: int
    # The last fit's checkpoint, with the solver and the monitor that it belongs to. The defaults
    # serve a model whose public attributes were copied in from elsewhere.
    _state: Mapping[str, np.ndarray] = MappingProxyType({})
    _state_of: Sequence[str] = ("", "")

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
            recipe = self._recipe(X_val is not None, callback)
            random = sampling.random_state(self.random_state)
            resumed = self.warm_start and hasattr(self, "coefs_")
            train, weigh = self._training_rows(X, y, sample_weight, resumed)
            params, valid = self._start(train.arrays[0].dtype, resumed, random), None
            if X_val is not None:
                train, valid = self._given_validation(train, weigh, X_val, y_val, sample_weight_val)
            elif recipe.monitor != "train":
                train, valid = self._held_out_validation(
                    train, resumed and recipe.monitor == "loss", random
                )
            plan = self._plan(params, train, valid)
            history = History(self)
            history.begin(resumed, valid is not None)
            if self.solver == "lbfgs":
                problem = (plan.objective, params, plan.constants)
                gradient = lbfgs.FullBatch(*problem, train, self.backend)
                validate = valid and lbfgs.FullBatch(*problem, valid, self.backend, validate=True)
                outcome, unfinished = self._fit_lbfgs(
                    gradient, validate, params, gradient.backend, history, callback
                )
            else:
                shuffler = new_shuffler(random)
                session = self._session(plan, recipe, train, shuffler, self._carry(recipe, resumed))
                if resumed and valid is not None and recipe.monitor == "loss":
                    # The rows may be new, so the loss to beat is measured and not remembered.
                    session.arrays["best"][...] = np.divide(*session.measure(params, valid))
                source = self._source(train, valid)
                outcome = self._run(session, source, self.max_iter, history, callback)
                if not isinstance(self.random_state, Integral):
                    sampling.catch_up(random, shuffler, session.shuffler)
                unfinished = out_of_epochs(self.max_iter)
        conclude(outcome, unfinished)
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
            outcome = self._run(session, self._source(train, None), 1, history)
        conclude(outcome, None)
        return self

    def _recipe(self, has_validation_rows: bool, callback: Callback | None = None) -> Recipe:
        if callback is not None and not callable(callback):
            raise TypeError(f"callback must be a function of the estimator, got {callback!r}.")
        settings.check_settings(self, self._losses)
        return settings.recipe(self, has_validation_rows)

    def _start(self, dtype: np.dtype, resumed: bool, random: Any = None) -> list[np.ndarray]:
        """Return the parameters to train from."""
        sizes = [self.n_features_in_, *settings.hidden_sizes(self), self.n_outputs_]
        self.n_layers_ = len(sizes)
        if not resumed:
            self.__dict__.pop("_split_state", None)
            self._state, self._state_of = {}, ["", ""]
            return sampling.initial_params(sizes, self.activation, dtype, random)
        params, present = self._parameters()
        if present != sizes:
            raise ValueError(
                f"hidden_layer_sizes is {sizes[1:-1]}, but the network to carry on from has "
                f"{present[1:-1]}. Fit with warm_start=False to start again."
            )
        return params

    def _carry(self, recipe: Recipe, resumed: bool, incremental: bool = False) -> State:
        """Return what a fit takes over from the last: all of it only for ``partial_fit``."""
        if not resumed:
            return {}
        state, (solver, monitor) = self._state, self._state_of
        if state and incremental and solver == self.solver:
            carried = {**state, "seen": np.array(self.t_)}
            if recipe.solver.schedule == "constant":
                del carried["factor"]
        else:
            carried = {"seen": np.array(self.t_)}
            carried.update({name: state[name] for name in ("best", "counter") if name in state})
        if monitor != recipe.monitor or monitor == "loss":
            carried = {k: v for k, v in carried.items() if k not in ("best", "counter")}
        return carried

    def _plan(
        self, params: list[np.ndarray], train: Rows, valid: Rows | None, penalised: bool = True
    ) -> Plan:
        dtype = params[0].dtype
        activation = networks.freeze(self.activation, 1, dtype)
        self.__dict__.pop("_traced", None)
        if isinstance(activation, networks.Traced):
            self._traced = activation
        problem = networks.Problem(
            networks.Network(len(params) // 2, activation, self.out_activation_, dtype),
            networks.freeze(self.loss, 2, dtype),
            averaged=self.loss == "squared_error" and self.n_outputs_ > 1,
            weighted=len(train.arrays) == 3,
            scored=valid is not None,
            l1=self.l1 > 0,
            dropout=self.dropout > 0,
        )
        numbers: dict[str, Any] = {
            "half_alpha": penalised * self.alpha / 2,
            "l1": penalised * self.l1,
            "dropout": self.dropout,
            "n_outputs": self.n_outputs_,
        }
        template = networks.training_template(problem)
        if valid is not None and "r2_scale" in template.names.values():
            numbers.update(networks.r2_numbers(*[a[valid.order] for a in valid.arrays[1:]]))
        return Plan(template.objective, template.constants(numbers), params)

    def _session(
        self, plan: Plan, recipe: Recipe, train: Rows, shuffler: np.ndarray, state: State
    ) -> Session:
        # A warm start with the same seed must not draw the last fit's dropout masks again.
        state = {"seed": np.array((int(shuffler[0]) + self.t_) % 2**32), **state}
        layouts = [Layout.of_rows(array) for array in train.arrays]
        return Session(
            plan.objective, recipe, plan.params, layouts, shuffler, state, plan.constants
        )

    def _source(self, train: Rows, valid: Rows | None) -> InMemory:
        return InMemory(train, valid, settings.batch_size(self, len(train.order)), self.shuffle)

    def _run(
        self,
        session: Session,
        source: Source,
        epochs: int,
        history: History,
        callback: Callback | None = None,
    ) -> Outcome:
        """Run the fit loop and store its outcome."""
        self.backend_ = session.backend
        outcome = loop.fit(session, source, epochs, history.watcher(callback, session))
        history.record(outcome, session)
        self.best_loss_ = session["best"] if session.recipe.monitor == "train" else None
        self._state, self._state_of = outcome.state, [self.solver, session.recipe.monitor]
        return outcome

    def _fit_lbfgs(
        self,
        gradient: lbfgs.Gradient,
        validate: Callable[..., Any] | None,
        params: list[np.ndarray],
        backend: str,
        history: History,
        callback: Callback | None,
    ) -> tuple[Outcome, str]:
        """Run L-BFGS and store its outcome. Also return what to warn of if it did not converge."""
        self.backend_, self._state = backend, {}
        limits = (self.max_iter, self.max_fun, self.tol)
        outcome, loss, reason = lbfgs.fit(
            gradient, params, *limits, history.watcher(callback, None), validate
        )
        history.record(outcome, None)
        self.loss_ = self.best_loss_ = loss
        return outcome, (
            f"lbfgs failed to converge after {outcome.epochs} iterations ({reason}). "
            "Raise max_iter or max_fun, or scale the data."
        )
