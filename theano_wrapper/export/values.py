"""ONNX expressions as plain Python objects, which need no onnx package until they are written."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from theano_wrapper.errors import UnsupportedGraphError

TEXT = "object"


@dataclass(eq=False, repr=False)
class Value:
    """An input, a constant with its ``data``, or the first result of an ONNX operator.

    The op "Positions" stands for the second result of a TopK. ``ndim`` is known for the values of
    PyTensor's variables, where ONNX cannot always infer it.
    """

    op: str
    dtype: str
    inputs: Sequence["Value"] = ()
    attributes: dict[str, Any] = field(default_factory=dict)
    data: Any = None
    ndim: int | None = None

    # NumPy arrays on the left of an operator must defer to the methods below.
    __array_ufunc__ = None

    @property
    def floating(self) -> bool:
        return self.dtype.startswith("float")

    def cast(self, dtype: str) -> "Value":
        """Convert to ``dtype``. Integers of every width are then held as int64."""
        if dtype == self.dtype:
            return self
        if np.dtype(dtype).kind not in "biuf":
            raise unsupported(f"the type {dtype}")
        if self.op == "Constant":
            return constant(self.data.astype(dtype))
        result = Value("Cast", dtype, [self], ndim=self.ndim)
        return result.cast("int64") if np.dtype(dtype).kind in "iu" else result

    def __add__(self, other: Any) -> "Value":
        return apply("Add", self, other)

    def __radd__(self, other: Any) -> "Value":
        return apply("Add", other, self)

    def __sub__(self, other: Any) -> "Value":
        return apply("Sub", self, other)

    def __rsub__(self, other: Any) -> "Value":
        return apply("Sub", other, self)

    def __mul__(self, other: Any) -> "Value":
        return apply("Mul", self, other)

    def __truediv__(self, other: Any) -> "Value":
        return apply("Div", self, other)

    def __rtruediv__(self, other: Any) -> "Value":
        return apply("Div", other, self)

    def __neg__(self) -> "Value":
        return apply("Neg", self)

    def __abs__(self) -> "Value":
        return apply("Abs", self)

    def __lt__(self, other: Any) -> "Value":
        return apply("Less", self, other, dtype="bool")

    def __gt__(self, other: Any) -> "Value":
        return apply("Greater", self, other, dtype="bool")

    def equals(self, other: Any) -> "Value":
        return apply("Equal", self, other, dtype="bool")


def unsupported(what: str) -> UnsupportedGraphError:
    """Return the error for something that has no translation."""
    return UnsupportedGraphError(
        f"to_onnx cannot export {what}. Write the model without it, or keep it with joblib.dump."
    )


def placeholder(name: str, dtype: str, width: int | None, doc: str = "") -> Value:
    """Return an input of shape (rows, width)."""
    return Value("Input", dtype, attributes={"name": name, "width": width, "doc": doc})


def constant(data: Any, dtype: str | None = None) -> Value:
    """Return a stored array. ONNX Runtime has few kernels for narrow integers, so they widen."""
    data = np.asarray(data, dtype)
    if data.dtype.kind in "iu":
        data = data.astype(np.int64)
    return Value("Constant", data.dtype.name, data=data)


def integers(values: Any) -> Value:
    """Return axes, sizes or positions as a value."""
    return values if isinstance(values, Value) else constant(values, "int64")


def apply(op: str, *operands: Any, dtype: str | None = None, **attributes: Any) -> Value:
    """Apply an operator. Plain numbers, and by default the result, take the first value's type."""
    first = next(x.dtype for x in operands if isinstance(x, Value))
    inputs = [x if isinstance(x, Value) else constant(x, first) for x in operands]
    return Value(op, dtype or first, inputs, attributes)


def where(condition: Value, a: Any, b: Any) -> Value:
    """``a`` where the condition holds, and ``b`` elsewhere. One of the two may be a number."""
    dtype = (a if isinstance(a, Value) else b).dtype
    a, b = (x if isinstance(x, Value) else constant(x, dtype) for x in (a, b))
    if dtype == "bool":
        return where(condition, a.cast("int64"), b.cast("int64")).cast("bool")
    return Value("Where", dtype, [condition, a, b])


def shape(x: Value, start: int = 0, **end: int) -> Value:
    """The sizes of the axes from ``start``, up to ``end`` if that is given."""
    return apply("Shape", x, dtype="int64", start=start, **end)


def reshape(x: Value, sizes: Any) -> Value:
    """``x`` in a new shape, in which 0 is a size like any other."""
    return apply("Reshape", x, integers(sizes), allowzero=1)


def unsqueeze(x: Value, *axes: int) -> Value:
    """``x`` with new axes of length 1."""
    return apply("Unsqueeze", x, integers(axes)) if axes else x


def vector(scalars: Sequence[Value], dtype: str = "int64") -> Value:
    """The scalars in a row."""
    parts = [unsqueeze(x.cast(dtype), 0) for x in scalars]
    return apply("Concat", *parts, axis=0) if parts else constant([], dtype)


def take(x: Value, positions: Any, axis: int = 0) -> Value:
    """The entries of ``x`` at these positions along an axis."""
    return apply("Gather", x, integers(positions), axis=axis)


def window(x: Value, axis: int, start: Any, stop: Any, step: int = 1) -> Value:
    """A slice of ``x`` along an axis, between bounds that are numbers or scalar values."""
    bounds = [unsqueeze(v, 0) if isinstance(v, Value) else integers([v]) for v in (start, stop)]
    return apply("Slice", x, *bounds, integers([axis]), integers([step]))
