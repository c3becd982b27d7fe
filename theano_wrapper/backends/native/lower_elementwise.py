"""Lowering PyTensor's scalar operations to maps."""

from collections.abc import Callable
from functools import partial, reduce

import numpy as np
from pytensor.scalar import ScalarOp
from scipy.special import bernoulli

from theano_wrapper.backends.native.builder import Builder
from theano_wrapper.backends.native.ir import Node, unsupported
from theano_wrapper.backends.native.mathematics import LIBM

# These take operands of the result's dtype, and fold over any number of them.
_DIRECT = {
    **{name: name.lower() for name in ("Add", "Sub", "Mul", "Neg", "Abs", "Sqrt", "Floor")},
    **{name: name.lower() for name in ("Exp", "Expm1", "Log", "Log1p", "Tanh", "Erf")},
    **{name: name.lower() for name in ("Sigmoid", "Softplus", "Ceil", "Trunc")},
    **{name: name.lower() for name in ("AND", "OR", "XOR")},
    **{"TrueDiv": "div", "Maximum": "max", "Minimum": "min", "Invert": "not"},
    **{"RoundHalfToEven": "rint", "RoundHalfAwayFromZero": "round"},
    **{name: function for function, name in LIBM.items()},
}
_ROUNDING = ("floor", "ceil", "trunc", "rint", "round")
_COMPARISONS = {"EQ": "eq", "NEQ": "ne", "LT": "lt", "LE": "le", "GT": "lt", "GE": "le"}


def _sign(b: Builder, x: Node) -> Node:
    negative = b.map("select", b.map("lt", x, 0), -1, x) if x.dtype[0] in "fi" else x
    return b.map("select", b.map("lt", 0, x), 1, negative)


def _clip(b: Builder, x: Node, low: Node, high: Node) -> Node:
    below_high = b.map("select", b.map("lt", high, x), high, x)
    return b.map("select", b.map("lt", x, low), low, below_high)


def _power(b: Builder, x: Node, exponent: Node) -> Node:
    if exponent.op == "const" and exponent.attr in range(-4, 5):
        n = int(exponent.attr)
        product = reduce(lambda p, _: b.map("mul", p, x), range(abs(n)), b.const(1, x.dtype))
        if n >= 0 or x.dtype.startswith("float"):
            return b.fill(product if n >= 0 else b.map("div", 1, product), x.shape)
    if not x.dtype.startswith("float"):
        raise unsupported("Pow of integers")
    return b.map("sqrt", x) if exponent.equals(0.5) else b.map("pow", x, exponent)


def _floor_divide(b: Builder, x: Node, divisor: Node) -> Node:
    # The processor traps on division by zero, so the divisor must be known.
    if x.dtype[0] not in "iu" or divisor.op != "const" or divisor.attr <= 0:
        raise unsupported("IntDiv or Mod, except of integers by a positive constant")
    if x.op == "const":
        return b.const(x.attr // divisor.attr, x.dtype)
    quotient = b.map("div", x, divisor)
    if x.dtype[0] == "u":
        return quotient
    return b.map("sub", quotient, b.cast(b.map("lt", x, b.map("mul", quotient, divisor)), x.dtype))


def _log1mexp(b: Builder, x: Node) -> Node:
    far = b.map("log1p", b.map("neg", b.map("exp", x)))
    near = b.map("log", b.map("neg", b.map("expm1", x)))
    return b.map("select", b.map("lt", x, -np.log(2)), far, near)


def _digamma(b: Builder, x: Node) -> Node:
    """Reflect to the right of 0, step up by 10, and use the asymptotic series there."""
    dtype, x = x.dtype, b.cast(x, "float64")
    negative = b.map("lt", x, 0)
    start = b.map("select", negative, b.map("sub", 1, x), x)
    z = b.map("add", start, 10)
    series, inverse_square = b.const(0, x.dtype), b.map("div", 1, b.map("mul", z, z))
    for n in range(14, 0, -2):
        series = b.map("mul", b.map("add", series, bernoulli(n)[-1] / n), inverse_square)
    angle = b.map("mul", b.map("sub", x, b.map("rint", x)), np.pi)
    cotangent = b.map("div", np.pi, b.map("tan", angle))
    cotangent = b.map("select", b.map("eq", angle, 0), np.nan, cotangent)
    terms = [series, b.map("div", 0.5, z), b.map("select", negative, cotangent, 0)]
    terms += [b.map("div", 1, b.map("add", start, i)) for i in reversed(range(10))]
    return b.cast(b.map("sub", b.map("log", z), reduce(partial(b.map, "add"), terms)), dtype)


_COMPOUND: dict[str, Callable[..., Node]] = {
    "Identity": lambda b, x: x,
    "Cast": lambda b, x: x,
    "Conj": lambda b, x: x,
    "Real": lambda b, x: x,
    "Sqr": lambda b, x: b.map("mul", x, x),
    "Reciprocal": lambda b, x: b.map("div", 1, x),
    "Log2": lambda b, x: b.map("mul", b.map("log", x), 1 / np.log(2)),
    "Log10": lambda b, x: b.map("mul", b.map("log", x), 1 / np.log(10)),
    "Deg2Rad": lambda b, x: b.map("mul", x, np.pi / 180),
    "Rad2Deg": lambda b, x: b.map("mul", x, 180 / np.pi),
    "Log1mexp": _log1mexp,
    "Psi": _digamma,
    "Sign": _sign,
    "Clip": _clip,
    "Pow": _power,
    "IntDiv": _floor_divide,
    "Mod": lambda b, x, y: b.map("sub", x, b.map("mul", _floor_divide(b, x, y), y)),
}


def _common_dtype(args: list[Node]) -> str:
    """Return the dtype to compare in: the narrower one, if a constant fits it exactly."""
    for x, constant in (args, args[::-1]):
        if constant.op == "const" and x.dtype != "bool":
            with np.errstate(all="ignore"):
                if constant.attr.astype(x.dtype).item() == constant.attr.item():
                    return x.dtype
    return np.result_type(*[x.dtype for x in args]).name


def lower_scalar_op(b: Builder, op: ScalarOp, args: list[Node], dtype: str) -> Node:
    """Return the node for ``op`` applied to each element of ``args``."""
    name = type(op).__name__
    if name == "Second":
        return b.fill(b.cast(args[1], dtype), args[0].shape)
    if name == "Switch":
        return b.map("select", b.cast(args[0], "bool"), *[b.cast(x, dtype) for x in args[1:]])
    if name in _COMPARISONS:
        common = _common_dtype(args)
        ordered = args[::-1] if name in ("GT", "GE") else args
        return b.map(_COMPARISONS[name], *[b.cast(x, common) for x in ordered])
    if name in ("IsNan", "IsInf"):
        x = args[0] if args[0].dtype.startswith("float") else b.cast(args[0], "float64")
        return b.map("ne", x, x) if name == "IsNan" else b.map("eq", b.map("abs", x), np.inf)

    args = [b.cast(x, dtype) for x in args]
    if name in _COMPOUND:
        return _COMPOUND[name](b, *args)
    if name not in _DIRECT:
        raise unsupported(f"the elementwise operation {name}")
    function = _DIRECT[name]
    if function in _ROUNDING and not dtype.startswith("float"):
        return args[0]
    if dtype == "bool":
        function = {"add": "or", "max": "or", "mul": "and", "min": "and"}.get(function, function)
    if len(args) == 1 and function not in ("add", "mul", "and", "or"):
        return b.map(function, args[0])
    return reduce(lambda x, y: b.map(function, x, y), args)
