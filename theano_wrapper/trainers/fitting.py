"""How a trainer sets up the fit loop, and what it keeps of the result."""

from collections.abc import Callable, Iterable
from typing import Any, Self

import numpy as np

from theano_wrapper.backends import BACKENDS, Layout, Rows
from theano_wrapper.backends.shuffling import new_shuffler
from theano_wrapper.checks import check_choice, check_count, check_number, check_random
from theano_wrapper.layers.single import LinearModel
from theano_wrapper.trainers.data import (
    hide_weightless_labels,
)
from theano_wrapper.trainers.rows import RowReader
from theano_wrapper.trainers.streaming import TrainerTask
from theano_wrapper.training import loop
from theano_wrapper.training.inputs import (
    all_or_nothing,
    check_validation,
    check_weights,
    match_storage,
    weighted_rows,
)
from theano_wrapper.training.memmaps import Blocks, is_large, validation_blocks
from theano_wrapper.training.progress import fit_with_progress
from theano_wrapper.training.session import Session, State
from theano_wrapper.training.settings import Patience, Plateau, Recipe
from theano_wrapper.training.sources import InMemory, Source
from theano_wrapper.training.streams import streams


class Trainer(RowReader):
    """Fitting, for any batch size."""

    max_iter: int
    patience: float
    p_inc: float
    imp_thresh: float
    verbose: int | None
    _state: State
    _state_of: str | None = None

    def _batch_size(self, n_samples: int) -> int | None:
        """Return the rows in a batch, or None for all of them."""
        return None

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
    ) -> Self:
        """Train from the model's present parameters, and leave the best ones in the model.

        Parameters
        ----------
        X : array, sparse matrix or frame of shape (rows, n_features)
            A large ``numpy.memmap`` is read in blocks.
        y : array of shape (rows,) or (rows, n_out), optional
            Labels or targets. An autoencoder needs none.
        sample_weight : array of shape (rows,), optional
            A row of weight 0 has no effect.
        X_val, y_val : optional
            Rows to validate on. By default a random fifth of X is held out.

        Returns
        -------
        self

        Raises
        ------
        DivergenceError
            If the loss blows up.
        """
        if is_large(X) or is_large(X_val):
            return self._task().fit(Blocks.of(X, y, sample_weight), validation_blocks(X_val, y_val))
        check_validation(X_val, y_val)
        with all_or_nothing(self):
            recipe, random = self._recipe(validated=True), self._generator()
            X = self._start(X)
            weights = check_weights(X, sample_weight, np.float64)
            y = hide_weightless_labels(self._view, X, y, weights)
            order, valid_order = weighted_rows([X], weights).order, None
            n_samples = len(order)
            if X_val is None:
                order, valid_order = self._split(X, y, order, random)
            X = self._learn_inputs(X, y, order, None)
            train = self._rows(X, y, weights, order)
            if valid_order is not None:
                valid = Rows(train.arrays, valid_order)
            else:
                X_val = self._features(X_val, finite=True)
                ones = None if weights is None else np.ones(X_val.shape[0])
                valid = self._rows(X_val, y_val, ones, None, "y_val")
            session = self._session(recipe, train, weights is not None, random, {})
            outcome = self._run(session, self._source(train, valid, n_samples), self.max_iter)
        return self._keep(session, outcome, resumed=False)

    def fit_stream(
        self,
        chunks: Callable[[], Iterable[Any]],
        *,
        classes: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        val_chunks: Callable[[], Iterable[Any]] | None = None,
    ) -> Self:
        """Do what ``fit`` does on data that comes in chunks, reading one while training on another.

        Parameters
        ----------
        chunks : function
            Returns a fresh iterable of ``(X, y)`` or ``(X, y, sample_weight)`` for each pass, or
            of X alone for an autoencoder.
        classes : array, optional
            Every label. By default a first pass finds them.
        X_val, y_val : optional
        val_chunks : function, optional
            Rows to validate on, whole or in chunks. By default a fifth of each chunk is held out.

        Returns
        -------
        self

        Examples
        --------
        >>> from theano_wrapper.layers import LinearRegression
        >>> from theano_wrapper.trainers import EpochTrainer
        >>> X = np.linspace(-1, 1, 100)[:, None]
        >>> def chunks():
        ...     return ((part, 3 * part[:, 0]) for part in np.split(X, 4))
        >>> trainer = EpochTrainer(LinearRegression(1, 1), alpha=0.5, max_iter=50, random=0)
        >>> trainer.fit_stream(chunks).predict([[2.0]]).round(2)
        array([6.])
        """
        with streams(chunks, val_chunks, validation_blocks(X_val, y_val)) as (data, valid):
            return self._task().fit(data, valid, classes)

    def _task(self) -> TrainerTask:
        return TrainerTask(self)

    def _generator(self) -> Any:
        """Return a fit's generator. Without a ``random``, later fits reuse the first one's seed."""
        if self.random is not None:
            return check_random(self.random)
        # A new split would validate on rows that the model has already been trained on.
        self._state = self._seed_state() or {"split_seed": np.array(np.random.randint(2**31))}
        return check_random(int(self._state["split_seed"]))

    def _seed_state(self) -> State:
        state = vars(self).get("_state", {})
        return {"split_seed": state["split_seed"]} if "split_seed" in state else {}

    def _recipe(self, validated: bool) -> Recipe:
        if self.verbose:
            check_count("verbose", int(self.verbose) if self.verbose is True else self.verbose)
        return Recipe(
            self._solver(),
            check_number("alpha", self.alpha),
            check_count("max_iter", self.max_iter),
            Patience(self.patience, self.p_inc, self.imp_thresh) if validated else Plateau(),
            "loss" if validated else "train",
            check_choice("backend", self.backend, BACKENDS),
        )

    def _params(self, train: Rows) -> list[np.ndarray]:
        """Return the values to start from, sizing a linear model that has no sizes yet."""
        view = self._view
        params = [param.get_value(borrow=True) for param in view.params]
        if isinstance(view.model, LinearModel) and view.model.n_in is None:
            X, y = train.arrays[:2]
            n_in = X.shape[1] if view.model.X is view.X else view.width(view.model.X, X.shape[1])
            zeros = view.model.zeros(n_in, y.shape[1] if y.ndim == 2 else len(self.classes_))
            sized = dict(zip((view.model.W, view.model.b), zeros, strict=True))
            params = [sized.get(p, value) for p, value in zip(view.params, params, strict=True)]
        return params

    def _session(
        self, recipe: Recipe, train: Rows, weighted: bool, random: Any, state: State
    ) -> Session:
        layouts = [Layout.of_rows(array) for array in train.arrays]
        params, objective = self._params(train), self._objective(weighted)
        shuffler = state["shuffler"] if "shuffler" in state else new_shuffler(random)
        return Session(objective, recipe, params, layouts, shuffler, state)

    def _source(self, train: Rows, valid: Rows | None, n_samples: int) -> Source:
        if valid is not None:
            valid = match_storage(valid, train)
        size = self._batch_size(n_samples)
        return InMemory(train, valid, size or len(train.order), shuffle=size is not None)

    def _run(self, session: Session, source: Source, epochs: int) -> loop.Outcome:
        if self.verbose and session.recipe.monitor != "train":
            return fit_with_progress(session, source, epochs, int(self.verbose))
        return loop.fit(session, source, epochs)

    def _state_kind(self) -> str:
        """Name what gives a solver's state its meaning. Another solver must not inherit it."""
        solver = self._solver()
        return f"{solver.name} {solver.schedule} {solver.average is not None}"

    def _keep(self, session: Session, outcome: loop.Outcome, resumed: bool) -> Self:
        """Store a fit's results in the model and in self, then raise whatever cut it short."""
        for param, value in zip(self._view.params, outcome.params, strict=True):
            if not hasattr(param.tag, "before_fit"):
                param.tag.before_fit = param.get_value()
            param.set_value(value, borrow=True)
        if not resumed:
            self.history_: dict[str, list[float]] = {"train_loss": [], "val_loss": []}
            self.n_updates_, self.best_loss_ = 0, np.inf
        self.history_["train_loss"] += outcome.train_loss
        self.history_["val_loss"] += outcome.valid_loss or [np.nan] * outcome.epochs
        self.n_iter_ = len(self.history_["train_loss"])
        self.n_updates_ += int(session["step"] - session.first_step)
        if outcome.valid_loss or np.isnan(self.history_["val_loss"][:1]).all():
            self.best_loss_ = session["best"]
        self.backend_, self._state = session.backend, outcome.state | self._seed_state()
        self._shapes, self._state_of = self._view.shapes(), self._state_kind()
        if outcome.error is not None:
            raise outcome.error
        return self
