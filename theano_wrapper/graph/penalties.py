"""Penalties on weight matrices."""

from collections.abc import Sequence

import pytensor.tensor as pt

from theano_wrapper.graph.structure import Tensor


def l1(weights: Sequence[Tensor]) -> Tensor:
    """The sum of absolute values."""
    return pt.add(*[pt.abs(W).sum() for W in weights])


def l2(weights: Sequence[Tensor]) -> Tensor:
    """The sum of squares."""
    return pt.add(*[pt.sqr(W).sum() for W in weights])
