"""Elementwise functions as vector code. NaN and infinity behave as in NumPy, within 4 ulp."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev
from scipy import special

from theano_wrapper.backends.native.values import Value

# Rare functions go to the C library one element at a time. The values are PyTensor's op names.
LIBM = {
    **{name: name.title() for name in ("pow", "sin", "cos", "tan", "sinh", "cosh", "erfc", "exp2")},
    **{f"a{name}": f"Arc{name.title()}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{"atan2": "ArcTan2", "lgamma": "GammaLn", "tgamma": "Gamma"},
}
COSTLY = {"exp", "expm1", "log", "log1p", "tanh", "erf", "sigmoid", "softplus", "checked", *LIBM}


class _Format(NamedTuple):
    integer: str
    mantissa: int
    bias: int
    # Beyond these, exp is 0 and infinity.
    exp_range: tuple[float, float]
    # The number of terms that each series needs.
    exp_terms: int
    log_terms: int
    erf_terms: int
    erfc_terms: int


_FORMATS = {
    "float32": _Format("int32", 23, 127, (-104.0, 89.0), 6, 4, 10, 7),
    "float64": _Format("int64", 52, 1023, (-746.0, 710.0), 12, 10, 18, 24),
}
# The first part of log(2) has few bits, so its product with an exponent is exact.
_LN2_HIGH = 355 / 512
_LN2_LOW = -2.1219444005469057e-4


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.times_plus(x, coefficient)
    return total


def _power_of_two(exponent: Value, dtype: str) -> Value:
    form = _FORMATS[dtype]
    return ((exponent + form.bias) << form.mantissa).bits_as(dtype)


def _exp_parts(x: Value) -> tuple[Value, Value]:
    """Return an integer ``n`` and a small ``p`` such that ``exp(x) = 2**n * (1 + p)``."""
    form = _FORMATS[x.dtype]
    # Adding this rounds to a whole number, which then stands in the low bits.
    rounder = x.like(1.5 * 2**form.mantissa)
    shifted = x.times_plus(1 / math.log(2), rounder)
    whole = shifted - rounder
    r = whole.times_plus(-_LN2_LOW, whole.times_plus(-_LN2_HIGH, x))
    series = _polynomial(r, [1 / math.factorial(i + 2) for i in range(form.exp_terms)])
    return shifted.bits_as(form.integer) - rounder.bits_as(form.integer), (r * r).times_plus(
        series, r
    )


def exp(x: Value) -> Value:
    low, high = _FORMATS[x.dtype].exp_range
    n, p = _exp_parts(x.at_least(low).at_most(high))
    # In two factors, so that subnormal and infinite results come out right.
    half = n >> 1
    scale = _power_of_two(half, x.dtype)
    return p.times_plus(scale, scale) * _power_of_two(n - half, x.dtype)


def expm1(x: Value) -> Value:
    n, p = _exp_parts(x.at_least(-40).at_most(_FORMATS[x.dtype].exp_range[1]))
    half = _power_of_two(n - 1, x.dtype)
    return p.times_plus(half, half - 0.5) * 2


def tanh(x: Value) -> Value:
    size = x.intrinsic("fabs").at_most(20)
    n, p = _exp_parts(size + size)
    scale = _power_of_two(n, x.dtype)
    grown = p.times_plus(scale, scale - 1)
    return (grown / (grown + 2)).intrinsic("copysign", x)


def log(x: Value) -> Value:
    form = _FORMATS[x.dtype]
    subnormal = x < float(np.finfo(x.dtype).tiny)
    bits = subnormal.where(x * 2.0**form.mantissa, x).bits_as(form.integer)
    exponent = (bits - x.like(math.sqrt(0.5)).bits_as(form.integer)) >> form.mantissa
    f = (bits - (exponent << form.mantissa)).bits_as(x.dtype) - 1
    n = exponent.to("int32").to(x.dtype) - subnormal.where(x.like(form.mantissa), 0)
    # log(1 + f) = 2 atanh(s), and 2 s = f - s f.
    s = f / (f + 2)
    square = s * s
    series = _polynomial(square, [2 / (2 * i + 3) for i in range(form.log_terms)])
    small = s.times_plus(square.times_plus(series, -f), f)
    result = n.times_plus(_LN2_HIGH, n.times_plus(_LN2_LOW, small))
    edge = (x < 0).where(math.nan, x.eq(0).where(-math.inf, x))
    return ((x > 0) & (x < math.inf)).where(result, edge)


def log1p(x: Value) -> Value:
    rounded = x + 1
    lost = (x - (rounded - 1)) / rounded
    return log(rounded) + lost.eq(lost).where(lost, 0)


def sigmoid(x: Value) -> Value:
    # As in SciPy and bob, this is 0 once exp(-x) overflows.
    return x.like(1) / (exp(-x) + 1)


def softplus(x: Value) -> Value:
    return x.at_least(0) + log1p(exp(-x.intrinsic("fabs")))


@cache
def _log_erfcx_fit(dtype: str) -> tuple[float, list[float]]:
    """Return where erf reaches 1, and a polynomial in t from -1 to 1 for log(erfcx) up to there."""
    end = 4.0 if dtype == "float32" else 6.0

    def curve(t: np.ndarray) -> np.ndarray:
        return np.log(special.erfcx(1 + (t + 1) * (end - 1) / 2))

    t = chebyshev.chebpts1(200)
    fit = chebyshev.chebfit(t, curve(t), _FORMATS[dtype].erfc_terms)
    # Fitting the residual as well removes the solver's own rounding error.
    fit += chebyshev.chebfit(t, curve(t) - chebyshev.chebval(t, fit), len(fit) - 1)
    return end, chebyshev.cheb2poly(fit).tolist()


def erf(x: Value) -> Value:
    terms = range(_FORMATS[x.dtype].erf_terms)
    series = [(-1) ** i * 2 / math.sqrt(math.pi) / math.factorial(i) / (2 * i + 1) for i in terms]
    end, fit = _log_erfcx_fit(x.dtype)
    size = x.intrinsic("fabs").at_most(end)
    square = size * size
    t = size.times_plus(2 / (end - 1), -(end + 1) / (end - 1))
    n, p = _exp_parts(_polynomial(t, fit) - square)
    scale = _power_of_two(n, x.dtype)
    result = (size < 1).where(size * _polynomial(square, series), 1 - p.times_plus(scale, scale))
    return result.intrinsic("copysign", x)


def _libm(name: str, *args: Value) -> Value:
    code, dtype, lanes = args[0].code, args[0].dtype, args[0].lanes
    symbol = name + "f" * (dtype == "float32")
    results = [code.call(symbol, [x.lane(i) for x in args], dtype) for i in range(lanes)]
    vector = results[0].splat(lanes)
    for i in range(1, lanes):
        vector = code.emit(f"insertelement {vector}, {results[i]}, i32 {i}", dtype, lanes)
    return vector


def _extreme(pick: Callable[[Value, Value], Value], a: Value, b: Value) -> Value:
    return b.ne(b).where(b, pick(a, b)) if "f" in a.dtype else pick(a, b)


def _absolute(x: Value) -> Value:
    return x.intrinsic("fabs") if "f" in x.dtype else (x < 0).where(-x, x)


def _intrinsic(name: str) -> Callable[[Value], Value]:
    return lambda x: x.intrinsic(name)


FUNCTIONS: dict[str, Callable[..., Value]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "xor", "lt", "le")},
    **{"div": operator.truediv, "and": operator.and_, "or": operator.or_, "not": operator.invert},
    **{"eq": Value.eq, "ne": Value.ne, "select": Value.where, "abs": _absolute},
    **{"max": partial(_extreme, Value.at_least), "min": partial(_extreme, Value.at_most)},
    **{name: _intrinsic(name) for name in ("sqrt", "floor", "ceil", "trunc", "rint", "round")},
    **{f.__name__: f for f in (exp, expm1, tanh, log, log1p, sigmoid, softplus, erf)},
    **{name: partial(_libm, name) for name in LIBM},
    "fill": lambda x: x,
}
