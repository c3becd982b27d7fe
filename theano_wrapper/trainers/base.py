"""The estimator side of a trainer: predicting, scoring, cloning and the symbolic step."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np
import pytensor
import pytensor.tensor as pt
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import accuracy_score, mean_squared_error, r2_score
from sklearn.utils import ClassifierTags, RegressorTags, Tags, TransformerTags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_array, validate_data

from theano_wrapper.checks import Random, check_choice, check_number
from theano_wrapper.errors import ShapeError
from theano_wrapper.graph.structure import Tensor, walk
from theano_wrapper.trainers.protocol import ModelView, model_kind
from theano_wrapper.trainers.regularizers import L1L2
from theano_wrapper.training.chunks import dense
from theano_wrapper.training.inputs import check_features, check_unmasked
from theano_wrapper.training.memmaps import in_blocks, scored_in_blocks
from theano_wrapper.training.objective import Objective, descend
from theano_wrapper.training.settings import SOLVERS, Solver

# These hold compiled code or graphs that can be rebuilt, so they are never pickled.
_CACHES = ("_view_cache", "_symbolic_cache")
_NAMED_SOLVERS = {name: Solver(name) for name in SOLVERS}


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
    backend_: str
    _target_ndim: int
    _spare_outputs = False
    _shapes: list[tuple[int, ...]] | None = None

    @property
    def alpha(self) -> float:
        """The learning rate. Assigning it also reaches functions compiled from ``updates``."""
        return vars(self)["alpha"]

    @alpha.setter
    def alpha(self, value: float) -> None:
        if "_rate" in vars(self):
            self._rate.set_value(np.float64(check_number("alpha", value)))
        self.__dict__["alpha"] = value

    @property
    def _view(self) -> ModelView:
        view = vars(self).get("_view_cache")
        if view is None or view.model is not self.clf or view.backend != self.backend:
            view = self._view_cache = ModelView(self.clf, self.backend)
        return view

    def _solver(self) -> Solver:
        if isinstance(self.solver, Solver):
            return self.solver
        return _NAMED_SOLVERS[check_choice("solver", self.solver, SOLVERS)]

    @property
    def gradients(self) -> list[Tensor]:
        """The symbolic gradient of the cost, or of ``reg``, for each of the model's ``params``."""
        return list(self._symbolic_step()[0])

    @property
    def updates(self) -> list[tuple[Tensor, Tensor]]:
        """One step of the solver at the rate ``alpha``, as ``pytensor.function`` takes it.

        Schedules and averaging belong to ``fit``, and play no part here.
        """
        return list(self._symbolic_step()[1])

    def _remembered(self, slot: str, details: object, build: Callable[[], Any]) -> Any:
        """Return what ``build`` last gave, unless the model, ``reg`` or ``details`` changed."""
        sources = (self.clf.cost, *self._view.params, self._view.dropout, self.reg, details)
        cache = self.__dict__.setdefault("_symbolic_cache", {})
        if slot not in cache or cache[slot][0] != sources:
            cache[slot] = (sources, build())
        return cache[slot][1]

    def _objective(self, weighted: bool) -> Objective:
        if callable(self.reg) and not isinstance(self.reg, L1L2):
            # A user's function may read settings that have changed since its last call.
            return self._view.objective(self.reg, weighted)
        build = partial(self._view.objective, self.reg, weighted)
        return self._remembered("objective", weighted, build)

    def _symbolic_step(self) -> tuple[list[Tensor], list[tuple[Tensor, Tensor]]]:
        return self._remembered("step", (self.solver, self._view.shapes()), self._build_step)

    def _build_step(self) -> tuple[list[Tensor], list[tuple[Tensor, Tensor]]]:
        objective, solver = self._objective(weighted=False), self._solver()
        if "_rate" not in vars(self):
            self._rate = pytensor.shared(np.float64(check_number("alpha", self.alpha)), "alpha")
        step = pytensor.shared(np.float64(0), "step")
        _, _, *gradients = objective.differentiate(step.zeros_like(), step)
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
        return gradients, updates

    def _features(self, X: Any, finite: bool) -> Any:
        """Return rows as the model reads them, for a trainer that knows its input."""
        dtype = self._view.X.dtype
        if self.preprocessor_ is None:
            return check_features(self, X, dtype, reset=False, finite=finite)
        check_unmasked(X, "X")
        # Not every transformer notices columns that have changed places.
        validate_data(self, X, reset=False, skip_check_array=True)
        X = self.preprocessor_.transform(X)
        return check_array(X, accept_sparse="csr", dtype=dtype, order="C", input_name="X")

    def _evaluate(self, name: str, X: Any) -> np.ndarray:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        view = self._fitted_view()
        warned = self.backend == "auto" and self.backend_ == "pytensor"
        return view.evaluate(name, self._features(X, finite=False), warned)

    def _fitted_view(self) -> ModelView:
        """Return the view of a model whose parameters still have the shapes of the last fit."""
        view = self._view
        if self._shapes is not None and view.shapes() != self._shapes:
            raise ShapeError(
                f"The model's parameters had shapes {self._shapes} when fitted, but now have "
                f"{view.shapes()}. Put back arrays of the old shapes, or call fit again."
            )
        return view

    @in_blocks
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
        values = (
            self._labels(view, X) if view.kind == "classifier" else self._evaluate("predict", X)
        )
        if view.y is None or values.ndim == self._target_ndim:
            return values
        if values.ndim == 1:
            return values[:, None] if view.y.ndim == 1 or values.dtype.kind == "f" else values
        return values[:, 0] if values.shape[1] == 1 else values

    def _labels(self, view: ModelView, X: Any) -> np.ndarray:
        numbered = view.prediction is not None and view.prediction.ndim == 1
        if view.scores is not None and (self._spare_outputs or not numbered):
            # Outputs beyond the classes that were seen have no label, so they cannot win.
            numbers = self._evaluate("scores", X)[:, : len(self.classes_)].argmax(axis=1)
            return self.classes_[numbers]
        numbers = self._evaluate("predict", X).astype(np.intp, copy=False)
        if view.scores is None and not 0 <= numbers.min() <= numbers.max() < len(self.classes_):
            raise ValueError(
                f"{view.name} must read and predict class numbers in range({len(self.classes_)}), "
                f"but predicted {np.unique(numbers).tolist()}."
            )
        return self.classes_[numbers]

    @available_if(_has_probas)
    @in_blocks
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
    @in_blocks
    def transform(self, X: Any) -> np.ndarray:
        """Return the model's ``encode`` for X, of shape (rows, n_hidden)."""
        return self._evaluate("encode", X)

    @available_if(_encodes)
    def fit_transform(self, X: Any, y: Any = None, **fit_params: Any) -> np.ndarray:
        """Fit, then ``transform`` the same rows."""
        return self.fit(X, y, **fit_params).transform(X)

    @scored_in_blocks
    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return accuracy, R², or the negated mean squared error of reconstruction."""
        predicted = self.predict(X)
        if self._view.kind == "transformer":
            rows = self._features(X, finite=True)
            if self.clf.X is not self._view.X:
                rows = self._view.evaluate("X", rows)
            return -mean_squared_error(dense(rows), predicted, sample_weight=sample_weight)
        if self._view.kind == "regressor":
            return r2_score(y, predicted, sample_weight=sample_weight)
        return accuracy_score(y, predicted, sample_weight=sample_weight)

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
        _, clf, reg = copy.deepcopy((self._graph(), settings.pop("clf"), settings.pop("reg")))
        for param in getattr(clf, "params", ()):
            if hasattr(param.tag, "before_fit"):
                param.set_value(vars(param.tag).pop("before_fit"), borrow=True)
        twin = type(self)(clf, reg=reg, **{k: clone(v, safe=False) for k, v in settings.items()})
        if "_metadata_request" in vars(self):
            twin._metadata_request = copy.deepcopy(self._metadata_request)
        return twin

    def __getstate__(self) -> dict[str, Any]:
        kept = {k: v for k, v in super().__getstate__().items() if k not in _CACHES}
        return {"_operands": self._graph(), **kept}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({k: v for k, v in state.items() if k != "_operands"})

    def _graph(self) -> list[Tensor]:
        """List the model's variables operands first, so that copying them never recurses deeply."""
        roots = [*getattr(self.clf, "__dict__", {}).values(), self.reg]
        return walk(root for root in roots if isinstance(root, Tensor))
