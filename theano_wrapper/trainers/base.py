"""The estimator side of a trainer: predicting, scoring, cloning and the symbolic step."""

import copy
from collections.abc import Callable
from typing import Any, Self

import numpy as np
import pytensor
import pytensor.tensor as pt
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import accuracy_score, mean_squared_error, r2_score
from sklearn.utils import ClassifierTags, RegressorTags, Tags, TransformerTags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_array

from theano_wrapper.checks import Random, check_number
from theano_wrapper.graph.structure import Tensor
from theano_wrapper.trainers.protocol import ModelView, model_kind
from theano_wrapper.training.inputs import check_features
from theano_wrapper.training.objective import descend
from theano_wrapper.training.settings import Solver

# These hold compiled code or graphs that can be rebuilt, so they are never pickled.
_CACHES = ("_view_cache", "_symbolic_cache")


def _is(kind: str) -> Callable[[Any], bool]:
    return lambda trainer: model_kind(trainer.clf) == kind


def _has_probas(trainer: Any) -> bool:
    return _is("classifier")(trainer) and trainer._view.probas is not None


def _encodes(trainer: Any) -> bool:
    return _is("transformer")(trainer) or hasattr(trainer.clf, "encode")


class BaseTrainer(BaseEstimator):
    """What ``EpochTrainer`` and ``SGDTrainer`` share, apart from fitting."""

    clf: Any
    reg: Any
    preprocessor: Any
    solver: str | Solver
    backend: str
    random: Random
    preprocessor_: Any
    classes_: np.ndarray
    _target_ndim: int

    @property
    def alpha(self) -> float:
        """The learning rate. Assigning it also reaches functions compiled from ``updates``."""
        return vars(self)["alpha"]

    @alpha.setter
    def alpha(self, value: float) -> None:
        if "_rate" in vars(self):
            self._rate.set_value(np.float64(check_number("alpha", value)))
        vars(self)["alpha"] = value

    @property
    def _view(self) -> ModelView:
        view = vars(self).get("_view_cache")
        if view is None or view.model is not self.clf or view.backend != self.backend:
            view = self._view_cache = ModelView(self.clf, self.backend)
        return view

    def _solver(self) -> Solver:
        return self.solver if isinstance(self.solver, Solver) else Solver(self.solver or "gd")

    @property
    def gradients(self) -> list[Tensor]:
        """The symbolic gradient of the cost, or of ``reg``, for each of the model's ``params``."""
        return list(self._symbolic_step()[0])

    @property
    def updates(self) -> list[tuple[Tensor, Tensor]]:
        """One step of the solver at the rate ``alpha``, as ``pytensor.function`` takes it."""
        return list(self._symbolic_step()[1])

    def _symbolic_step(self) -> tuple[list[Tensor], list[tuple[Tensor, Tensor]]]:
        sources = (self.clf, self.reg, self.solver)
        cache = vars(self).get("_symbolic_cache")
        if cache and all(old is new for old, new in zip(cache[0], sources, strict=True)):
            return cache[1]
        objective, solver = self._view.objective(self.reg, weighted=False), self._solver()
        if "_rate" not in vars(self):
            self._rate = pytensor.shared(np.float64(check_number("alpha", self.alpha)), "alpha")
        step = pytensor.shared(np.float64(0), "step")
        _, gradients = objective.differentiate(step.zeros_like(), step)
        fills = [self.alpha if start == "rate" else start for start in solver.rule.starts]
        states = [
            tuple(pytensor.shared(np.full_like(p.get_value(), fill)) for fill in fills)
            for p in objective.params
        ]
        settings = {name: pt.constant(np.float64(v)) for name, v in solver.numbers().items()}
        settings.update(rate=self._rate, step=step + 1)
        moved = descend(solver, objective.params, gradients, states, settings)
        updates = [(p, new) for p, (new, _) in zip(objective.params, moved, strict=True)]
        for state, (_, new_state) in zip(states, moved, strict=True):
            updates.extend(zip(state, new_state, strict=True))
        if fills or objective.dropout:
            updates.append((step, step + 1))
        self._symbolic_cache = (sources, (gradients, updates))
        return gradients, updates

    def _features(self, X: Any, finite: bool) -> Any:
        """Return rows as the model reads them, for a trainer that knows its input."""
        dtype = self._view.X.dtype
        if self.preprocessor_ is None:
            return check_features(self, X, dtype, reset=False, finite=finite)
        X = self.preprocessor_.transform(X)
        return check_array(X, accept_sparse="csr", dtype=dtype, order="C", input_name="X")

    def _evaluate(self, name: str, X: Any) -> np.ndarray:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self._view.evaluate(name, self._features(X, finite=False))

    def predict(self, X: Any) -> np.ndarray:
        """Predict labels, targets or reconstructions.

        Parameters
        ----------
        X : array, sparse matrix or frame of shape (rows, n_features)

        Returns
        -------
        array of shape (rows,) or (rows, n_out), as ``y`` was when fitting
        """
        view = self._view
        if view.kind != "classifier":
            values = self._evaluate("predict", X)
            return values.reshape(-1) if self._target_ndim == 1 else values.reshape(len(values), -1)
        if view.scores is not None and (
            getattr(self, "_spare_outputs", False) or view.expression("predict").ndim == 2
        ):
            # Outputs beyond the classes that were seen have no label, so they cannot win.
            numbers = self._evaluate("scores", X)[:, : len(self.classes_)].argmax(axis=1)
        else:
            numbers = self._evaluate("predict", X).astype(np.intp, copy=False)
        return self.classes_[numbers]

    @available_if(_has_probas)
    def predict_proba(self, X: Any) -> np.ndarray:
        """Return probabilities of shape (rows, classes), in the order of ``classes_``."""
        probas = self._evaluate("probas", X)
        if probas.ndim == 1:
            return np.column_stack([1 - probas, probas])
        if probas.shape[1] > len(self.classes_):
            probas = probas[:, : len(self.classes_)] + np.finfo(probas.dtype).tiny
            probas /= probas.sum(axis=1, keepdims=True)
        return probas

    @available_if(_encodes)
    def transform(self, X: Any) -> np.ndarray:
        """Return the model's ``encode`` for X, of shape (rows, n_hidden)."""
        return self._evaluate("encode", X)

    @available_if(_encodes)
    def fit_transform(self, X: Any, y: Any = None, **fit_params: Any) -> np.ndarray:
        """Fit, then ``transform`` the same rows."""
        return self.fit(X, y, **fit_params).transform(X)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return accuracy, R², or the negated mean squared error of reconstruction."""
        predicted = self.predict(X)
        if self._view.kind == "transformer":
            rows = self._features(X, finite=True)
            rows = rows.toarray() if hasattr(rows, "toarray") else rows
            return -mean_squared_error(rows, predicted, sample_weight=sample_weight)
        metric = accuracy_score if self._view.kind == "classifier" else r2_score
        return metric(y, predicted, sample_weight=sample_weight)

    def __sklearn_is_fitted__(self) -> bool:
        return "n_iter_" in vars(self)

    def __sklearn_tags__(self) -> Tags:
        tags, kind = super().__sklearn_tags__(), model_kind(self.clf)
        tags.input_tags.sparse = True
        if kind == "transformer":
            tags.transformer_tags = TransformerTags(preserves_dtype=[])
            return tags
        tags.estimator_type, tags.target_tags.required = kind, True
        if kind == "classifier":
            tags.classifier_tags = ClassifierTags()
        else:
            tags.regressor_tags, tags.target_tags.multi_output = RegressorTags(), True
        return tags

    def __sklearn_clone__(self) -> Self:
        settings = self.get_params(deep=False)
        # Copied together, so that an expression given as reg reads the new model's parameters.
        clf, reg = copy.deepcopy((settings.pop("clf"), settings.pop("reg")))
        for param in getattr(clf, "params", ()):
            if hasattr(param.tag, "before_fit"):
                param.set_value(vars(param.tag).pop("before_fit"), borrow=True)
        twin = type(self)(clf, reg=reg, **{k: clone(v, safe=False) for k, v in settings.items()})
        if "_metadata_request" in vars(self):
            twin._metadata_request = copy.deepcopy(self._metadata_request)
        return twin

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in super().__getstate__().items() if k not in _CACHES}
