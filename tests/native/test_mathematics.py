"""Elementwise functions against NumPy and SciPy, over the whole range of each dtype."""

import numpy as np
import pytensor.tensor as pt
import pytest
from scipy import special

from tests.native.fuzz import targets
from theano_wrapper.backends import Layout
from theano_wrapper.backends.base import Graph
from theano_wrapper.backends.native import NativeFunction, jit

FUNCTIONS = {
    "exp": (pt.exp, np.exp),
    "expm1": (pt.expm1, np.expm1),
    "log": (pt.log, np.log),
    "log1p": (pt.log1p, np.log1p),
    "tanh": (pt.tanh, np.tanh),
    "sigmoid": (pt.sigmoid, special.expit),
    "softplus": (pt.softplus, lambda x: np.logaddexp(0, x)),
    "erf": (pt.erf, lambda x: special.erf(x.astype(float))),
    "sqrt": (pt.sqrt, np.sqrt),
    "cos": (pt.cos, np.cos),
    "arctan": (pt.arctan, np.arctan),
    "maximum": (lambda x: pt.maximum(x, 1), lambda x: np.maximum(x, 1)),
    "minimum": (lambda x: pt.minimum(1, x), lambda x: np.minimum(1, x)),
    "sign": (pt.sign, np.sign),
    "floor": (pt.floor, np.floor),
    "round": (lambda x: pt.round(x, "half_to_even"), np.rint),
}


def samples(dtype):
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    every_size = 2.0 ** rng.uniform(np.log2(info.smallest_subnormal), info.maxexp - 1, 10_000)
    ranges = [rng.uniform(0, top, 10_000) for top in (1.1, 7, 110, 760)]
    edges = [0, 1, 1e-7, info.max, info.tiny, info.smallest_subnormal, np.inf, np.nan]
    positive = np.concatenate([every_size, *ranges, edges]).astype(dtype)
    return np.concatenate([positive, -positive])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("target", targets())
def test_within_four_ulp(target, dtype, monkeypatch):
    chosen = targets()[target]
    monkeypatch.setattr(jit, "host", lambda: chosen)
    x, values = pt.vector(dtype=dtype), samples(dtype)
    outputs = [symbolic(x) for symbolic, _ in FUNCTIONS.values()]
    results = NativeFunction(Graph({x: Layout((None,))}, outputs, {}))(values)
    for (name, (_, oracle)), result in zip(FUNCTIONS.items(), results, strict=True):
        with np.errstate(all="ignore"):
            expected = oracle(values.astype(np.longdouble)).astype(dtype)
            if name == "sigmoid":
                # As in SciPy, it is zero wherever exp(-x) overflows.
                expected[np.isinf(np.exp(-values))] = 0
            finite = np.isfinite(expected)
            ulps = np.abs(result - expected)[finite] / np.abs(np.spacing(expected[finite]))
        np.testing.assert_array_equal(result[~finite], expected[~finite], name)
        assert ulps.max() <= 4, (name, values[finite][ulps.argmax()], ulps.max())


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_composed_functions(dtype):
    x, values = pt.vector(dtype=dtype), samples(dtype)
    values = values[(values == 0) | ~(abs(values) < 2 * np.finfo(dtype).tiny)]
    outputs = [pt.psi(x), pt.log1mexp(x), pt.deg2rad(x)]
    digamma, log1mexp, radians = NativeFunction(Graph({x: Layout((None,))}, outputs, {}))(values)
    # SciPy itself loses digits beside the poles of the digamma function.
    close, wide = 1e-6 if dtype == "float32" else 1e-10, values.astype(np.longdouble)
    with np.errstate(all="ignore"):
        expected = [
            special.digamma(values.astype(float)),
            np.where(wide < -1, np.log1p(-np.exp(wide)), np.log(-np.expm1(wide))),
            np.deg2rad(wide),
        ]
        for result, wanted in zip((digamma, log1mexp, radians), expected, strict=True):
            np.testing.assert_allclose(result, wanted.astype(dtype), rtol=close, atol=close)
