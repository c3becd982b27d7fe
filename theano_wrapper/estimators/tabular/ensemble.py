"""What the tabular classifier and regressor have in common."""

import math
from collections.abc import Sequence
from numbers import Integral
from typing import Any, Self

import numpy as np
import pytensor.tensor as pt
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from theano_wrapper.backends import BACKENDS, Rows
from theano_wrapper.checks import Random, check_choice, check_count, check_number, check_random
from theano_wrapper.estimators.cloning import SymbolicEstimator
from theano_wrapper.estimators.networks import freeze
from theano_wrapper.estimators.settings import hidden_sizes
from theano_wrapper.estimators.tabular import folds, graphs
from theano_wrapper.estimators.tabular.effects import MOST_TARGETS
from theano_wrapper.estimators.tabular.encoder import TableEncoder
from theano_wrapper.estimators.tabular.frames import Table, read_table
from theano_wrapper.estimators.tabular.members import Plan, fit_members, layers
from theano_wrapper.graph.encoding import FIELDS
from theano_wrapper.graph.losses import Loss
from theano_wrapper.graph.structure import Tensor, replace
from theano_wrapper.training.inputs import all_or_nothing, check_weights, weighted_rows
from theano_wrapper.training.settings import Patience, Recipe, Solver

_WIDTH_STEP = 32
# The strength of the penalty on the features' gates, times the root of the number of rows.
_SPARSITY = 0.5


class TabularEnsemble(SymbolicEstimator):
    """Networks that share one encoder, each stopped early on its own fold of the rows."""

    _losses: tuple[str, ...]
    hidden_layer_sizes: int | Sequence[int]
    n_members: int
    dropout: float
    learning_rate_init: float
    max_iter: int
    loss: Loss
    categorical: Sequence[str | int] | None
    n_jobs: int | None
    random_state: Random
    backend: str
    out_activation_: str
    n_outputs_: int

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, X_val: Any = None, y_val: Any = None
    ) -> Self:
        """Learn the encoding and train the members.

        Parameters
        ----------
        X : frame, array or list of rows, of shape (rows, columns)
        y : array of shape (rows,), or (rows, n_outputs) for a regressor
        sample_weight : array of shape (rows,), optional
            A row of weight 0 has no effect.
        X_val, y_val : optional
            Rows on which all members validate. They then train on all of X.

        Returns
        -------
        self
        """
        with all_or_nothing(self):
            self._check_settings()
            if (X_val is None) != (y_val is None):
                raise ValueError("X_val and y_val must be given together.")
            plan = self._plan(read_table(X), y, sample_weight, X_val, y_val)
            outcomes, error = fit_members(plan, self.n_jobs)
            width = len(self.encoder_.suffixes_)
            self.members_ = [layers(outcome.params, width) for outcome in outcomes]
            self.loss_curves_ = [outcome.train_loss for outcome in outcomes]
            self.validation_loss_curves_ = [outcome.valid_loss for outcome in outcomes]
            self.n_iter_ = max(outcome.epochs for outcome in outcomes)
        if error is not None:
            raise error
        return self

    def _check_settings(self) -> None:
        check_count("n_members", self.n_members)
        check_count("max_iter", self.max_iter)
        check_number("dropout", self.dropout, 0, 1)
        check_number("learning_rate_init", self.learning_rate_init, ends="()")
        check_choice("backend", self.backend, BACKENDS)
        if not callable(self.loss):
            check_choice("loss", self.loss, self._losses)
        if self.n_jobs is not None and (not isinstance(self.n_jobs, Integral) or not self.n_jobs):
            raise ValueError(
                f"n_jobs must be None or an integer other than 0, got {self.n_jobs!r}."
            )

    def _plan(self, table: Table, y: Any, sample_weight: Any, X_val: Any, y_val: Any) -> Plan:
        hidden, random = hidden_sizes(self), check_random(self.random_state)
        weights = check_weights(table, sample_weight, np.float64)
        weights = np.ones(table.shape[0]) if weights is None else weights
        y = self._check_targets(table, y, "y")

        # Rows of weight 0 go first, and then copies, so that neither leaves any trace.
        table, y, weights = _weighty(table, y, weights)
        codes, targets = self._learn(table, y)
        keys = folds.row_keys(codes, targets)
        if (merged := folds.merge_copies(codes, keys, weights)) is not None:
            table, y, weights = _weighty(table, y, merged)
            del codes
            codes, targets = self._learn(table, y)
            keys = folds.row_keys(codes, targets)

        # From this order on, the result does not depend on that of the table's rows.
        order = np.argsort(keys, kind="stable")[random.permutation(len(keys))]
        summary = _summary(targets[order])
        codes = self.encoder_._fit_effects(table, codes, order, summary, weights[order])

        valid, n_folds = None, 1
        if X_val is not None:
            table = self.encoder_._read(X_val, type(self).__name__)
            held = self._targets(self._check_targets(table, y_val, "y_val"), "y_val")
            ones = self._weigh(targets, weights, held, np.ones(len(held)))
            valid = _rows(self.encoder_._codes(table), held, ones)
        weights = self._weigh(targets, weights, targets, weights)
        arrays, order = _rows(codes, targets, weights).arrays, order[weights[order] > 0]
        if valid is None:
            strata = targets if targets.ndim == 1 else targets[:, 0]
            order, n_folds = folds.folds(order, strata, self.n_members)

        # Features that are always 0 round the width up, so that like tables share compiled code.
        spare = -len(self.encoder_.suffixes_) % _WIDTH_STEP
        fields = {
            name: np.pad(array, (0, spare)) for name, array in self.encoder_.encoding_.items()
        }
        numbers = {"dropout": self.dropout, "sparsity": _SPARSITY / math.sqrt(len(order))}
        recipe, batch_size = self._recipe(len(order) - (valid is None) * len(order) // n_folds)
        return Plan(
            sizes=[len(fields["source"]), *hidden, self.n_outputs_],
            output=self.out_activation_,
            loss=freeze(self.loss, 2, np.dtype(np.float32)),
            numbers={**fields, **self._units(), **numbers},
            bias=self._bias(targets, weights),
            recipe=recipe,
            batch_size=batch_size,
            train=Rows(arrays, order),
            valid=valid,
            n_folds=n_folds,
            seeds=np.frombuffer(random.bytes(4 * self.n_members), "<u4").tolist(),
        )

    def _learn(self, table: Table, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Fit the encoding of both sides, and return the codes and the targets."""
        self._learn_targets(y)
        self.encoder_ = TableEncoder(categorical=self.categorical)._fit(table)
        self.n_features_in_ = self.encoder_.n_features_in_
        self.__dict__.pop("feature_names_in_", None)
        if table.named:
            self.feature_names_in_ = self.encoder_.feature_names_in_
        return self.encoder_._codes(table), self._targets(y, "y")

    def _recipe(self, rows: int) -> tuple[Recipe, int]:
        """Return how to train on this many rows, and the rows in a batch."""
        steps = math.ceil(rows / np.clip(rows // 100, 128, 1024))
        solver = Solver("adamw", beta_2=0.95, epsilon=1e-12, weight_decay=0.02, average=0.99)
        # A member that has been gaining for long gets long to gain again.
        stopping = Patience(max(6 * steps, 150), p_inc=1.4, imp_thresh=0.998)
        recipe = Recipe(
            solver, self.learning_rate_init, self.max_iter, stopping, "loss", self.backend
        )
        return recipe, math.ceil(rows / steps)

    def _check_targets(self, table: Table, y: Any, name: str) -> np.ndarray:
        """Return ``y`` as an array with a row for each of the table's."""
        raise NotImplementedError

    def _learn_targets(self, y: np.ndarray) -> None:
        """Set ``n_outputs_``, ``out_activation_``, and what ``_targets`` needs."""
        raise NotImplementedError

    def _targets(self, y: np.ndarray, name: str) -> np.ndarray:
        """Return ``y`` as the members learn it."""
        raise NotImplementedError

    def _bias(self, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return the logits that the members start from."""
        return np.zeros(self.n_outputs_)

    def _weigh(
        self, trained: np.ndarray, trained_weights: np.ndarray, targets: np.ndarray, weights: Any
    ) -> np.ndarray:
        """Return ``weights`` for ``targets``, times any weights of the training classes."""
        return weights

    def _units(self) -> dict[str, np.ndarray]:
        """Return the "centre" and "scale" of the targets, if they are numbers."""
        return {}

    def _graph(self) -> tuple[graphs.Graph, list[np.ndarray]]:
        check_is_fitted(self, "members_")
        graph = graphs.prediction(
            len(self.members_), len(self.members_[0]) // 2, self.out_activation_
        )
        fields = [self.encoder_.encoding_[name] for name in FIELDS]
        params = [param for member in self.members_ for param in member]
        return graph, [*fields, *params, *self._units().values()]

    def _evaluate(self, X: Any) -> list[np.ndarray]:
        """Return the members' mean and spread, each of shape (rows, n_outputs_)."""
        graph, values = self._graph()
        codes = self.encoder_._codes(self.encoder_._read(X, type(self).__name__))
        return graph(codes, values, self.backend)

    def prediction_graph(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return the whole fitted ensemble as PyTensor expressions, with its arrays as constants.

        Returns
        -------
        codes : float32 matrix of shape (rows, n_codes)
            The input, which stands for ``encoder_.codes(X)``.
        mean, spread : float64 matrices of shape (rows, n_outputs_)
            The mean and standard deviation of the members' probabilities or predictions.
        """
        graph, values = self._graph()
        # Static shapes would make a width of 1 broadcast, which the graph was not built for.
        constants = {
            variable: pt.TensorConstant(variable.type, value.copy(), variable.name)
            for variable, value in zip(graph.inputs, values, strict=True)
        }
        mean, spread = replace(graph.outputs, constants)
        return graph.codes, mean, spread


def _summary(targets: np.ndarray) -> np.ndarray:
    """Return a few columns that stand for the targets: clipped numbers, or flags of classes."""
    if targets.ndim == 2:
        return np.clip(targets[:, :MOST_TARGETS], -8, 8)
    commonest = np.argsort(-np.bincount(targets), kind="stable")
    return targets[:, None] == commonest[: 1 if len(commonest) == 2 else MOST_TARGETS]


def _weighty(table: Table, y: np.ndarray, weights: np.ndarray) -> tuple[Table, Any, Any]:
    rows = weighted_rows([], weights).order
    # Scaled, so that no sum of them overflows.
    return table.take(rows), y[rows], weights[rows] / weights.max()


def _rows(codes: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> Rows:
    order = weighted_rows([], weights).order
    weights = weights / weights.max()
    return Rows([codes, targets, (weights / weights[order].mean()).astype(np.float32)], order)
