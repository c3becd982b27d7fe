"""Expanding a table of codes, one for each value, into the features that a network reads."""

from collections.abc import Mapping

import pytensor.tensor as pt

from theano_wrapper.graph.structure import Tensor, like

# The shapes that a feature can take.
SMOOTH, RAMP, EQUAL, GAP = range(4)

# The vectors that describe the features, with their dtypes. Each has one entry for each feature.
FIELDS = {
    "source": "int64",
    **dict.fromkeys(("shape", "origin", "slope", "shift", "gain"), "float32"),
}

SMOOTH_LIMIT = 3.0


def smooth_clip(x: Tensor) -> Tensor:
    """``x / sqrt(1 + (x / 3)**2)``, which is near ``x`` around 0 and stays between -3 and 3."""
    # The hard clip keeps the square from overflowing.
    x = _clip(x, -1e6, 1e6)
    return x / pt.sqrt(like(x, 1) + pt.sqr(x * like(x, 1 / SMOOTH_LIMIT)))


def _clip(x: Tensor, low: float, high: float) -> Tensor:
    return pt.minimum(pt.maximum(x, like(x, low)), like(x, high))


def encode(codes: Tensor, features: Mapping[str, Tensor]) -> Tensor:
    """Turn ``codes`` of shape (rows, n_codes) into a finite matrix of shape (rows, n_features).

    Each feature reads the column ``source``, where NaN is a gap and counts as 0. With
    ``u = (code - origin) * slope``, its ``shape`` picks the smooth clip of ``u``, ``u`` clipped to
    [0, 1], whether ``u`` is 0, or whether there is a gap. Then ``shift`` is subtracted, and
    the rest is multiplied by ``gain``.
    """
    code = codes[:, features["source"]]
    gap = pt.isnan(code)
    u = (pt.switch(gap, like(code, 0), code) - features["origin"]) * features["slope"]
    value = smooth_clip(u)
    for shape, other in ((RAMP, _clip(u, 0, 1)), (EQUAL, pt.eq(u, like(u, 0))), (GAP, gap)):
        value = pt.switch(pt.eq(features["shape"], like(u, shape)), other.astype(u.dtype), value)
    return (value - features["shift"]) * features["gain"]


def gate(opening: Tensor) -> Tensor:
    """``1 + 10 * opening``: a feature's scale. Adam moves it ten times as fast as a weight."""
    return 1 + 10 * opening
