"""The mean target of each value, for identifiers and other columns with too many to flag."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

# Flags and bins tell this many values apart well enough.
FEW_VALUES = 32
# The most levels of a category that get an effect of their own.
MOST_LEVELS = 20_000
# The most targets or classes that get an effect.
MOST_TARGETS = 8
# One training row in this many has its effect hidden.
POSING_STRIDE = 32

_FOLDS = 10
# The numbers of imagined rows without effect that may be added to each value's own.
_PRIORS = (1, 3, 10, 30)
# Out of fold, an effect must match the target by this many standard errors. Weak ones do harm.
_EVIDENCE = 8


class Effect(NamedTuple):
    """An effect for each of the sorted ``keys``, and one for each row that was found without it."""

    keys: np.ndarray
    values: np.ndarray
    out_of_fold: np.ndarray


def look_up(keys: np.ndarray, effects: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the effect of each of ``values``, or 0 if it is not among the ``keys``."""
    places = np.minimum(np.searchsorted(keys, values), len(keys) - 1)
    return np.where(keys[places] == values, effects[places], 0).astype(np.float64)


def find_effects(
    values: np.ndarray, ordered: bool, targets: np.ndarray, weights: np.ndarray
) -> Iterator[Effect]:
    """Yield an effect for each column of ``targets`` that the whole numbers ``values`` foretell.

    The rows must be in random order. Of ``ordered`` values, only what bins would miss counts.
    """
    known = np.isfinite(values)
    # The first rows settle it for most columns of measurements.
    for part in (values[:100][known[:100]], values[known]):
        if (part != np.floor(part)).any() or (np.abs(part) > 2**53).any():
            return
    keys, groups, sizes = np.unique(values[known], return_inverse=True, return_counts=True)
    if not FEW_VALUES < len(keys) < 0.8 * len(groups):
        return
    bins = (np.cumsum(sizes) - sizes) * FEW_VALUES // len(groups) if ordered else 0 * sizes
    bins, weights = bins[groups], weights[known] / weights[known].mean()
    cells = groups * _FOLDS + np.arange(len(groups)) % _FOLDS

    def totals(amounts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Sum by value, and for each row over the other folds' rows of its value."""
        table = np.bincount(cells, amounts, len(keys) * _FOLDS).reshape(-1, _FOLDS)
        return table.sum(axis=1), (table.sum(axis=1, keepdims=True) - table).ravel()[cells]

    mass, other_mass = totals(weights)
    for target in targets[known].T:
        trend = np.bincount(bins, weights * target) / np.maximum(np.bincount(bins, weights), 1e-30)
        residual = target - trend[bins]
        total, other_total = totals(weights * residual)
        errors = [
            (weights * (residual - other_total / (other_mass + n)) ** 2).sum() for n in _PRIORS
        ]
        prior = _PRIORS[int(np.argmin(errors))]
        guesses = np.zeros(len(values))
        guesses[known] = other_total / (other_mass + prior)
        agreement = weights * guesses[known] * residual
        if agreement.sum() > _EVIDENCE * np.sqrt(np.square(agreement).sum()):
            effects = (total / (mass + prior)).astype(np.float32)
            yield Effect(keys.astype(np.int64), effects, guesses)
