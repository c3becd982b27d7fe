"""Dropout masks as a hash of seed, step and position, so that every back end draws the same."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt

from theano_wrapper.graph.structure import Tensor, like, substitute

_GOLDEN = 0x9E3779B9


class Dropout(NamedTuple):
    """How training thins a matrix: the share zeroed, and whether the rest grows to make up."""

    rate: float | Tensor
    rescale: bool = True


def _scramble(bits: Tensor) -> Tensor:
    """MurmurHash3's finaliser, less its last shift, which changes only low bits."""
    bits = (bits ^ (bits // np.uint32(2**16))) * np.uint32(0x85EBCA6B)
    return (bits ^ (bits // np.uint32(2**13))) * np.uint32(0xC2B2AE35)


def drop(x: Tensor, dropout: Dropout, key: Tensor) -> Tensor:
    """Zero entries of the matrix ``x`` at random. ``key`` is a uint32 scalar."""
    rows = _scramble(pt.arange(x.shape[0]).astype("uint32") + key)
    columns = pt.arange(x.shape[1]).astype("uint32") * np.uint32(_GOLDEN)
    draws = _scramble(rows[:, None] + columns[None, :])
    rate = pt.cast(dropout.rate, "float64")
    kept = draws >= (rate * 2.0**32).astype("uint32")
    if dropout.rescale:
        x = x * (1 / (1 - rate)).astype(x.dtype)
    return pt.switch(kept, x, like(x, 0))


def with_dropout(
    outputs: list[Tensor], sites: Mapping[Tensor, Dropout], seed: Tensor, step: Tensor
) -> list[Tensor]:
    """Return ``outputs`` as training sees them, with each of ``sites`` thinned anew every step."""
    if not sites:
        return outputs
    seed, step = (x.astype("int64").astype("uint32") for x in (seed, step))
    key = _scramble(_scramble(step) + seed)
    edits = {
        site: partial(drop, dropout=dropout, key=_scramble(key + np.uint32(i)))
        for i, (site, dropout) in enumerate(sites.items())
    }
    return substitute(outputs, edits)
