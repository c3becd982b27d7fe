"""Turning what a user passes to an MLP estimator into the rows that its objective reads."""

from collections.abc import Callable
from typing import Any

import numpy as np

from theano_wrapper.backends import Rows
from theano_wrapper.backends.shuffling import new_shuffler
from theano_wrapper.estimators import sampling
from theano_wrapper.estimators.base import FLOATS, BaseMLP, float_type
from theano_wrapper.training.inputs import (
    check_features,
    check_weights,
    match_storage,
    weighted_rows,
)
from theano_wrapper.training.settings import Recipe


def _rows(X: Any, targets: np.ndarray, weights: np.ndarray | None) -> Rows:
    return weighted_rows(
        [X, targets], None if weights is None else check_weights(X, weights, X.dtype)
    )


class RowReader(BaseMLP):
    """Checking, weighing and splitting rows. Subclasses say what their targets are."""

    validation_fraction: float

    def _learn_targets(self, X: Any, y: Any, resumed: bool) -> np.ndarray:
        """Set ``n_outputs_`` and ``out_activation_`` unless resumed, and return ``_targets``."""
        raise NotImplementedError

    def _targets(self, X: Any, y: Any, name: str) -> np.ndarray:
        """Return y as the objective reads it."""
        raise NotImplementedError

    def _weigher(self, targets: np.ndarray, weights: np.ndarray | None) -> Callable[..., Any]:
        """Return the function from any rows' targets and sample weights to their full weights."""
        return lambda targets, weights: weights

    def _split(self, rows: Rows, random: np.random.RandomState) -> tuple[np.ndarray, np.ndarray]:
        return sampling.split_rows(rows.order, self.validation_fraction, random)

    def _training_rows(
        self, X: Any, y: Any, sample_weight: Any, resumed: bool, **target_options: Any
    ) -> tuple[Rows, Callable[..., Any]]:
        """Learn or check the columns and targets, and return the rows with their ``_weigher``."""
        dtype = float_type(self.coefs_[0]) if resumed else FLOATS
        X = check_features(self, X, dtype, reset=not resumed)
        targets = self._learn_targets(X, y, resumed, **target_options)
        weights = check_weights(X, sample_weight, np.float64)
        weigh = self._weigher(targets, weights)
        return _rows(X, targets, weigh(targets, weights)), weigh

    def _given_validation(
        self, train: Rows, weigh: Callable[..., Any], X: Any, y: Any, sample_weight: Any
    ) -> tuple[Rows, Rows]:
        X = check_features(self, X, train.arrays[0].dtype, reset=False)
        targets = self._targets(X, y, "y_val")
        weights = weigh(targets, check_weights(X, sample_weight, np.float64))
        # One program reads both sets of rows, so both have weights or neither does.
        if weights is None and len(train.arrays) == 3:
            weights = np.ones(X.shape[0], X.dtype)
        elif weights is not None and len(train.arrays) == 2:
            train = weighted_rows(train.arrays, np.ones(len(train.order), X.dtype))
        return train, match_storage(_rows(X, targets, weights), train)

    def _split_random(
        self, recipe: Recipe, resumed: bool, random: np.random.RandomState
    ) -> np.random.RandomState:
        if resumed and recipe.monitor == "loss" and hasattr(self, "_split_state"):
            # A new split would validate on rows that the last fit trained on.
            return sampling.move_to(np.random.RandomState(0), self._split_state)
        self._split_state: np.ndarray = new_shuffler(random)
        return random
