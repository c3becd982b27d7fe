"""Translating PyTensor's scalar operations.

ONNX lacks some of them, and ONNX Runtime has others in float32 alone, so those are spelt out.
"""

import math
from collections.abc import Callable
from functools import cache, partial, reduce
from typing import Any

import numpy as np
from scipy import special

from theano_wrapper.export.values import Value, apply, shape, unsupported, where

exp, log, sqrt, tanh, sign, floor, sin, cos = (
    partial(apply, name) for name in ("Exp", "Log", "Sqrt", "Tanh", "Sign", "Floor", "Sin", "Cos")
)


def _folded(op: str, logical: str) -> Callable[..., Value]:
    def fold(*operands: Value) -> Value:
        return reduce(partial(apply, logical if operands[0].dtype == "bool" else op), operands)

    return fold


def _single(op: str) -> Callable[[Value], Value]:
    return lambda x: apply(op, x.cast("float32")).cast(x.dtype)


def _rounding(function: Callable[[Value], Value]) -> Callable[[Value], Value]:
    return lambda x: function(x) if x.floating else x


def _expm1(x: Value) -> Value:
    return tanh(x * 0.5) * (exp(x) + 1)


def _log1p(x: Value) -> Value:
    # Near 0, the quotient undoes the rounding of 1 + x.
    u = 1 + x
    return where(u.equals(1), x, log(u) * where(x > 1, 1, x / (u - 1)))


def _softplus(x: Value) -> Value:
    return apply("Relu", x) + _log1p(exp(-abs(x)))


def _arcsinh(x: Value) -> Value:
    size = abs(x)
    near = _log1p(size + x * x / (1 + sqrt(1 + x * x)))
    return sign(x) * where(size > 1e8, log(size) + math.log(2), near)


def _arctan2(y: Value, x: Value) -> Value:
    angle = where(y.equals(0), 0, _single("Atan")(y / x))
    return where(x < 0, where(y < 0, angle - math.pi, angle + math.pi), angle)


@cache
def _erfcx_coefficients() -> np.ndarray:
    """Return ``(x + 3) * erfcx(x)`` for x >= 0, as a polynomial in ``(x - 3) / (x + 3)``."""

    def scaled(t: Any) -> Any:
        x = 3 * (1 + t) / (1 - t)
        return (x + 3) * special.erfcx(x)

    return np.polynomial.chebyshev.cheb2poly(np.polynomial.chebyshev.chebinterpolate(scaled, 20))


def _erfcx_of_size(x: Value) -> Value:
    divisor = abs(x) + 3
    t = 1 - 6 / divisor
    return reduce(lambda total, c: t * total + c, _erfcx_coefficients()[::-1]) / divisor


def _erfc_of_size(x: Value) -> Value:
    return _erfcx_of_size(x) * exp(-(x * x))


def _erfc(x: Value) -> Value:
    tail = _erfc_of_size(x)
    return where(x < 0, 2 - tail, tail)


def _erfcx(x: Value) -> Value:
    tail = _erfcx_of_size(x)
    return where(x < 0, exp(x * x) * 2 - tail, tail)


def _erf(x: Value) -> Value:
    return apply("Erf", x) if x.dtype == "float32" else sign(x) * (1 - _erfc_of_size(x))


def modulo(x: Value, y: Value) -> Value:
    """``x % y``, with the sign of ``y``."""
    if not x.floating:
        # The processor traps on division by zero, where NumPy gives 0.
        return apply("Mod", x, where(y.equals(0), 1, y))
    rest = apply("Mod", x, y, fmod=1)
    return where(sign(rest) * sign(y) < 0, rest + y, rest)


def _floor_divide(x: Value, y: Value) -> Value:
    if x.floating:
        return floor(x / y)
    return where(y.equals(0), 0, (x - modulo(x, y)) / where(y.equals(0), 1, y))


# These take operands of the result's type.
_FUNCTIONS: dict[str, Callable[..., Value]] = {
    **{name: partial(apply, name) for name in ("Sub", "Neg", "Abs", "Sqrt", "Reciprocal", "Pow")},
    **{name: partial(apply, name) for name in ("Exp", "Log", "Tanh", "Sin", "Cos", "Sign")},
    **dict.fromkeys(("Identity", "Cast", "Conj", "Real"), lambda x: x),
    "Add": _folded("Add", "Or"),
    "Mul": _folded("Mul", "And"),
    "Maximum": _folded("Max", "Or"),
    "Minimum": _folded("Min", "And"),
    "AND": _folded("BitwiseAnd", "And"),
    "OR": _folded("BitwiseOr", "Or"),
    "XOR": _folded("BitwiseXor", "Xor"),
    "Invert": lambda x: apply("Not" if x.dtype == "bool" else "BitwiseNot", x),
    "TrueDiv": partial(apply, "Div"),
    "IntDiv": _floor_divide,
    "Mod": modulo,
    "Sqr": lambda x: x * x,
    "Clip": lambda x, low, high: where(x < low, low, where(x > high, high, x)),
    "Floor": _rounding(floor),
    "Ceil": _rounding(partial(apply, "Ceil")),
    "Trunc": _rounding(lambda x: sign(x) * floor(abs(x))),
    "RoundHalfToEven": _rounding(partial(apply, "Round")),
    "RoundHalfAwayFromZero": _rounding(lambda x: sign(x) * floor(abs(x) + 0.5)),
    "Exp2": lambda x: exp(x * math.log(2)),
    "Expm1": _expm1,
    "Log2": lambda x: log(x) / math.log(2),
    "Log10": lambda x: log(x) / math.log(10),
    "Log1p": _log1p,
    "Log1mexp": lambda x: where(x < -math.log(2), _log1p(-exp(x)), log(-_expm1(x))),
    # ONNX Runtime rounds a small Sigmoid to 0, and fuses x * Sigmoid(x) into a float32 kernel.
    "Sigmoid": lambda x: apply("Reciprocal", 1 + exp(-x)),
    "Softplus": _softplus,
    "Sinh": lambda x: (_expm1(x) - _expm1(-x)) * 0.5,
    "Cosh": lambda x: (exp(x) + exp(-x)) * 0.5,
    "ArcSinh": _arcsinh,
    "ArcCosh": lambda x: log(x + sqrt(x - 1) * sqrt(x + 1)),
    "ArcTanh": lambda x: (_log1p(x) - _log1p(-x)) * 0.5,
    "Tan": lambda x: sin(x) / cos(x),
    "ArcTan": _single("Atan"),
    "ArcTan2": _arctan2,
    "ArcSin": lambda x: _arctan2(x, sqrt((1 - x) * (1 + x))),
    "ArcCos": lambda x: _arctan2(sqrt((1 - x) * (1 + x)), x),
    "Deg2Rad": lambda x: x * (math.pi / 180),
    "Rad2Deg": lambda x: x * (180 / math.pi),
    "Erf": _erf,
    "Erfc": _erfc,
    "Erfcx": _erfcx,
}
_COMPARISONS = {
    "EQ": "Equal",
    "NEQ": "Equal",
    "LT": "Less",
    "LE": "LessOrEqual",
    "GT": "Greater",
    "GE": "GreaterOrEqual",
}


def _is_zero(x: Value) -> bool:
    return x.op == "Constant" and x.data.size == 1 and x.data.item() == 0


def _switch(condition: Value, a: Value, b: Value) -> Value:
    # Runtimes merge a Relu into the product before it, which they cannot do with a Where.
    if condition.op == "LessOrEqual" and b.floating and _is_zero(a):
        left, right = condition.inputs
        if left is b and _is_zero(right):
            return apply("Relu", b)
    return where(condition, a, b)


def translate_scalar_op(op: Any, args: list[Value], dtype: str) -> Value:
    """Return ``op`` applied to each element of ``args``, which broadcast together."""
    name = type(op).__name__
    if not type(op).__module__.startswith("pytensor."):
        raise unsupported(f"the elementwise operation {name}")
    if name == "Second":
        return apply("Expand", args[1].cast(dtype), shape(args[0]))
    if name == "Switch":
        return _switch(args[0].cast("bool"), *[x.cast(dtype) for x in args[1:]])
    if name in _COMPARISONS:
        common = np.result_type(*[x.dtype for x in args]).name.replace("bool", "int64")
        result = apply(_COMPARISONS[name], *[x.cast(common) for x in args], dtype="bool")
        return apply("Not", result) if name == "NEQ" else result
    if name in ("IsNan", "IsInf"):
        x = args[0] if args[0].floating else args[0].cast("float64")
        return apply("IsNaN" if name == "IsNan" else name, x, dtype="bool")
    if name not in _FUNCTIONS:
        raise unsupported(f"the elementwise operation {name}")
    return _FUNCTIONS[name](*[x.cast(dtype) for x in args]).cast(dtype)
