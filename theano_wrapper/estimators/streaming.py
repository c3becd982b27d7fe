"""An MLP estimator's fit on data that is reached a part at a time."""

from functools import cached_property, partial
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils.validation import check_array, validate_data

from theano_wrapper.backends import Rows
from theano_wrapper.backends.shuffling import new_shuffler
from theano_wrapper.estimators import sampling, settings
from theano_wrapper.estimators.base import FLOATS, float_type
from theano_wrapper.estimators.history import Callback, History
from theano_wrapper.estimators.solving import Plan
from theano_wrapper.training import summing
from theano_wrapper.training.chunks import Chunk, condense, outline
from theano_wrapper.training.inputs import (
    all_or_nothing,
    check_classes,
    check_features,
    check_weights,
    number_labels,
)
from theano_wrapper.training.objective import Objective
from theano_wrapper.training.parts import Feed, Parts, Task, no_rows
from theano_wrapper.training.weights import class_factors, weigh_classes


class MLPTask(Task):
    """The ``Task`` of an ``MLPClassifier`` or an ``MLPRegressor``."""

    _factors: np.ndarray | None = None
    # Rows with the mean and variance of the validation targets, if there are any.
    _scored: Rows | None = None

    def fit(
        self,
        data: Parts,
        valid: Parts | None,
        classes: Any = None,
        callback: Callback | None = None,
    ) -> Any:
        mlp = self.model
        with all_or_nothing(mlp):
            self.recipe = mlp._recipe(valid is not None)
            random = sampling.random_state(mlp.random_state)
            resumed, self.share = mlp.warm_start and hasattr(mlp, "coefs_"), mlp.validation_fraction
            self._learn(data, valid, classes, resumed)
            self.start = mlp._start(self._dtype, resumed, random)
            if valid is None and self.recipe.monitor != "train":
                data, valid = data.split(self, mlp._split_random(self.recipe, resumed, random))
            if valid is not None:
                self._scored = self.blank if is_classifier(mlp) else self._condensed(valid)
            history = History(mlp, callback).begin(resumed, valid is not None)
            self.shuffler = new_shuffler(random)
            self.state = mlp._with_seed(mlp._carry(self.recipe, resumed), self.shuffler)

            train, checks = data.feed(self, "y"), valid.feed(self, "y_val") if valid else None
            if mlp.solver == "lbfgs":
                self._run_lbfgs(train, checks, history)
            else:
                batch_size = self._batch_size(data)
                session, source = summing.begin(self, train, checks, batch_size, mlp.shuffle)
                mlp._run(session, source, history, resumed)
        history.conclude(stacklevel=4)
        return mlp

    def _learn(self, data: Parts, valid: Parts | None, classes: Any, resumed: bool) -> None:
        """Learn or check the columns, the targets and the weights."""
        mlp, shape = self.model, data.first(outline)
        self._dtype = float_type(mlp.coefs_[0]) if resumed else data.first(_float_type)
        validate_data(mlp, shape.columns, reset=not resumed, skip_check_array=True)
        self.note_weights(data, valid)
        # One row in the shape of y stands in for it.
        X, y, options = np.zeros((1, 1), self._dtype), np.zeros((1, *shape.y_shape[1:])), {}
        if is_classifier(mlp) and y.size == 1:
            classes = data.census(self).labels if classes is None else check_classes(classes)
            y, options = classes[:1], {"classes": classes}
        elif classes is not None and not is_classifier(mlp):
            raise ValueError(f"classes was given, but {type(mlp).__name__} is no classifier.")
        mlp._learn_targets(X, y.reshape(1) if y.size == 1 else y, resumed, **options)
        if shape.y_sparse and not resumed:
            mlp._sparse_targets = True
        if getattr(mlp, "class_weight", None) is not None:
            self.weighted, self._factors = True, self._class_factors(data, multilabel=y.size > 1)
        self.note_layout(data)

    def _class_factors(self, data: Parts, multilabel: bool) -> np.ndarray | None:
        wanted, classes = self.model.class_weight, self.model.classes_
        if not isinstance(wanted, str):
            numbers = np.zeros((1, len(classes)) if multilabel else 1, np.int64)
            return class_factors(wanted, classes, numbers, None)
        census = data.census(self)
        if multilabel:
            flags, pairs = np.arange(2), np.c_[census.weight - census.totals, census.totals]
            return np.array([class_factors(wanted, flags, flags, pair) for pair in pairs])
        numbers = number_labels(census.labels, classes)
        return class_factors(wanted, classes, numbers, census.totals)

    def _condensed(self, valid: Parts) -> Rows:
        pairs = valid.total(self._condense)
        if not pairs:
            raise no_rows("y_val")
        targets, weights = map(np.concatenate, zip(*pairs, strict=True))
        return Rows.all(targets, targets, weights)

    def _condense(self, chunk: Chunk) -> list[tuple[np.ndarray, np.ndarray]]:
        weights = chunk.counts()
        targets = self.model._targets(np.empty((chunk.size, 0), self._dtype), chunk.y, "y_val")
        return [condense(targets, weights)] if weights.any() else []

    def _batch_size(self, data: Parts) -> int | None:
        mlp = self.model
        if mlp.batch_size == "auto" and mlp.solver == "rprop":
            return None
        size = settings.batch_size(mlp, data.size or np.iinfo(np.int64).max)
        return None if size == data.size else size

    def _run_lbfgs(self, train: Feed, valid: Feed | None, history: History) -> None:
        batch = self.full_batch(self.start, self.blank)
        validate = None if valid is None else partial(summing.measure, valid)
        gradient = partial(summing.gradient, train)
        self.model._run_lbfgs(gradient, validate, self.start, batch.backend, history)

    def labels(self, chunk: Chunk) -> np.ndarray | None:
        return self.model._labels(chunk.X, chunk.y, "y") if is_classifier(self.model) else None

    def features(self, X: Any) -> Any:
        return check_features(self.model, X, self._dtype, reset=False)

    def arrays(self, X: Any, y: Any, weights: np.ndarray | None, name: str) -> list[Any]:
        targets = self.model._targets(X, y, name)
        if self._factors is not None:
            weights = weigh_classes(self._factors, self.model._class_numbers(targets), weights)
        return [targets] if weights is None else [targets, check_weights(X, weights, X.dtype)]

    def permutation(self, n_rows: int, random: Any) -> tuple[np.ndarray, int]:
        train, valid = sampling.split_rows(np.arange(n_rows), self.share, random)
        return np.append(train, valid), len(train)

    @cached_property
    def _plan(self) -> Plan:
        return self.model._plan(self.start, self.blank, self._scored)

    @property
    def objective(self) -> Objective:
        return self._plan.objective

    def constants(self, share: float = 1.0) -> list[np.ndarray]:
        return self._plan.constants(share)

    def mass(self, rows: Rows) -> float:
        return rows.arrays[2][rows.order].sum(dtype=float) if self.weighted else len(rows.order)


def _float_type(chunk: Chunk) -> np.dtype:
    return check_array(chunk.X, accept_sparse="csr", dtype=FLOATS, input_name="X").dtype
