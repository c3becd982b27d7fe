"""Which rows each member trains and validates on."""

import numpy as np

from theano_wrapper.errors import too_few_rows
from theano_wrapper.training.inputs import hold_out

# A member holds out no more than one row in this many.
LEAST_FOLDS = 5
# More repeats of one row than this are a feature of the data, such as a row of zeros.
_MOST_COPIES = 16
_BLOCK_VALUES = 2**18


def row_keys(codes: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return a number for each row that only equal rows share, and that rounding barely moves."""
    targets = targets.reshape(len(codes), -1)
    width = codes.shape[1] + targets.shape[1]
    direction, size = np.random.default_rng(0).uniform(1, 2, width), 1 + _BLOCK_VALUES // width
    keys = np.empty(len(codes))
    for start in range(0, len(codes), size):
        rows = slice(start, start + size)
        block = np.concatenate([codes[rows], targets[rows]], axis=1, dtype=np.float64)
        # fmin also replaces NaN. A matrix product might round equal rows differently.
        keys[rows] = (np.maximum(np.fmin(block, 1e4), -2e4) * direction).sum(axis=1)
    return keys


def merge_copies(codes: np.ndarray, keys: np.ndarray, weights: np.ndarray) -> np.ndarray | None:
    """Return weights that put all the copies of a row into the first, or None to change nothing.

    A copy that lands among the validation rows would reward learning by heart. In a table with
    few possible rows, though, repeats come by chance and each is evidence, so they are kept.
    """
    rows = np.flatnonzero(weights)
    _, first, group, counts = np.unique(keys[rows], True, True, True)
    if not 1 < counts.max() <= _MOST_COPIES:
        return None
    sample = codes[rows[first[:1000]]]
    possible = sum(np.log(len(np.unique(column))) for column in sample.T)
    if possible <= 2 * np.log(len(first)):
        return None
    merged = np.zeros_like(weights)
    merged[rows[first]] = np.bincount(group, weights[rows])
    return merged


def folds(rows: np.ndarray, strata: np.ndarray, n_members: int) -> tuple[np.ndarray, int]:
    """Sort shuffled ``rows`` so that every nth makes a fold across ``strata``. Also return n."""
    if len(rows) < 2:
        raise too_few_rows(len(rows))
    rows = rows[np.argsort(strata[rows], kind="stable")]
    return rows, min(len(rows), max(n_members, LEAST_FOLDS))


def split(
    rows: np.ndarray, n_folds: int, member: int, labels: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return one member's training and validation rows, from what ``folds`` gave."""
    fold = slice(member % n_folds, None, n_folds)
    others = np.delete(rows, fold)
    train, valid = hold_out(np.append(others, rows[fold]), len(others), labels)
    return train, valid if len(valid) else train.copy()
