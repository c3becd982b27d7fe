"""Scores with a value for each row, whose mean over the rows is accuracy or R²."""

import numpy as np
import pytensor.tensor as pt

from theano_wrapper.graph.structure import Tensor, like


def hits(predicted: Tensor, target: Tensor) -> Tensor:
    """Whether each row's class number, or every 0 or 1 in a row of a matrix, is right."""
    if target.ndim == 1:
        return pt.eq(predicted, target)
    misses = pt.abs(predicted.astype(target.dtype) - target).sum(axis=1)
    return pt.eq(misses, like(misses, 0))


def r2_terms(prediction: Tensor, target: Tensor, share: Tensor, scale: Tensor) -> Tensor:
    """Each row's part in R², averaged over outputs, given the vectors from ``r2_constants``."""
    return (share - pt.sqr(prediction - target) * scale).sum(axis=1)


def r2_constants(
    targets: np.ndarray, weights: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return each output's share of R², and that over its variance. A constant one scores 0."""
    targets = targets.astype(np.float64, copy=False)
    variance = np.average((targets - np.average(targets, 0, weights)) ** 2, 0, weights)
    share = (np.ptp(targets, axis=0) > 0) / targets.shape[1]
    return share, share / np.where(share > 0, variance, 1)
