"""Values in LLVM IR, whose Python operators write instructions."""

import struct
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from theano_wrapper.backends.native.assembler import Code

_BITS = {f"{u}int{n}": n for u in ("", "u") for n in (8, 16, 32, 64)}
_BITS.update(bool=1, float32=32, float64=64)
_TYPES = {name: f"i{bits}" for name, bits in _BITS.items()}
_TYPES.update(float32="float", float64="double", ptr="ptr", void="void")


def type_of(dtype: str, lanes: int = 1) -> str:
    """Return LLVM's name for a scalar or vector type."""
    return _TYPES[dtype] if lanes == 1 else f"<{lanes} x {_TYPES[dtype]}>"


def _suffix(dtype: str, lanes: int) -> str:
    return f"{f'v{lanes}' if lanes > 1 else ''}{'f' if 'f' in dtype else 'i'}{_BITS[dtype]}"


def literal(value: Any, dtype: str) -> str:
    if dtype == "ptr":
        return f"inttoptr (i64 {value} to ptr)" if value else "null"
    if "f" in dtype:
        return "0x" + struct.pack(">d", np.dtype(dtype).type(value)).hex()
    return str(int(value))


def _operator(signed: str, unsigned: str = "", real: str = "", swap: bool = False) -> Any:
    def apply(x: "Value", other: Any) -> "Value":
        y = x.like(other)
        name = {"f": real, "i": signed}.get(x.dtype[0], unsigned or signed)
        a, b = (y, x) if swap else (x, y)
        dtype = "bool" if "cmp" in name else x.dtype
        return x.code.emit(f"{name} {a} , {b.ref}", dtype, x.lanes)

    return apply


class Value:
    """A scalar, or a vector of ``lanes`` elements, in the function that ``code`` writes."""

    __slots__ = ("code", "dtype", "lanes", "ref")

    def __init__(self, code: "Code", ref: str, dtype: str, lanes: int = 1) -> None:
        self.code, self.ref, self.dtype, self.lanes = code, ref, dtype, lanes

    @property
    def type(self) -> str:
        return type_of(self.dtype, self.lanes)

    def __str__(self) -> str:
        return f"{type_of(self.dtype, self.lanes)} {self.ref}"

    def like(self, other: Any) -> "Value":
        """Return ``other``, as a constant of this type if it is a plain number."""
        return other if isinstance(other, Value) else self.code.const(other, self.dtype, self.lanes)

    __add__ = __radd__ = _operator("add", real="fadd")
    __sub__, __rsub__ = _operator("sub", real="fsub"), _operator("sub", real="fsub", swap=True)
    __mul__ = __rmul__ = _operator("mul", real="fmul")
    __truediv__ = __floordiv__ = _operator("sdiv", "udiv", "fdiv")
    __rtruediv__ = __rfloordiv__ = _operator("sdiv", "udiv", "fdiv", swap=True)
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lshift__, __rshift__ = _operator("shl"), _operator("ashr", "lshr")
    __lt__ = _operator("icmp slt", "icmp ult", "fcmp olt")
    __le__ = _operator("icmp sle", "icmp ule", "fcmp ole")
    __gt__ = _operator("icmp sgt", "icmp ugt", "fcmp ogt")
    __ge__ = _operator("icmp sge", "icmp uge", "fcmp oge")
    eq, ne = _operator("icmp eq", real="fcmp oeq"), _operator("icmp ne", real="fcmp une")

    def __neg__(self) -> "Value":
        real = "f" in self.dtype
        return self.code.emit(f"fneg {self}", self.dtype, self.lanes) if real else 0 - self

    def __invert__(self) -> "Value":
        return self ^ -1

    def where(self, chosen: Any, otherwise: Any) -> "Value":
        """Return ``chosen`` where this is true, and ``otherwise`` elsewhere."""
        values = [x for x in (chosen, otherwise) if isinstance(x, Value)]
        model = values[0] if values else self.code.const(0)
        text = f"select {self}, {model.like(chosen)}, {model.like(otherwise)}"
        return self.code.emit(text, model.dtype, model.lanes)

    def at_most(self, limit: Any) -> "Value":
        """Return the smaller of the two. A NaN in self stays."""
        return (self > limit).where(limit, self)

    def at_least(self, limit: Any) -> "Value":
        """Return the larger of the two. A NaN in self stays."""
        return (self < limit).where(limit, self)

    def to(self, dtype: str) -> "Value":
        """Convert as NumPy's ``astype`` does."""
        if dtype == self.dtype:
            return self
        if dtype == "bool":
            return self.ne(0)
        source, target = self.dtype[0], dtype[0]
        growth = _BITS[dtype] - _BITS[self.dtype]
        if source == target == "f":
            name = "fpext" if growth > 0 else "fptrunc"
        elif source == "f":
            # Out of range the result is poison, which freezing turns into some plain number.
            whole = self._convert("fptoui" if dtype == "uint64" else "fptosi", "int64")
            return self.code.emit(f"freeze {whole}", "int64", self.lanes).to(dtype)
        elif target == "f":
            name = "sitofp" if source == "i" else "uitofp"
        elif growth == 0:
            return Value(self.code, self.ref, dtype, self.lanes)
        else:
            name = "trunc" if growth < 0 else "sext" if source == "i" else "zext"
        return self._convert(name, dtype)

    def bits_as(self, dtype: str) -> "Value":
        return self._convert("bitcast", dtype)

    def _convert(self, name: str, dtype: str) -> "Value":
        return self.code.emit(f"{name} {self} to {type_of(dtype, self.lanes)}", dtype, self.lanes)

    def intrinsic(self, name: str, *others: Any) -> "Value":
        """Apply one of LLVM's elementwise intrinsics."""
        args = [self, *map(self.like, others)]
        full = f"llvm.{name}.{_suffix(self.dtype, self.lanes)}"
        return self.code.call(full, args, self.dtype, self.lanes)

    def times_plus(self, factor: Any, term: Any) -> "Value":
        """``self * factor + term``, fused where the processor can."""
        return self.intrinsic("fmuladd", factor, term)

    def splat(self, lanes: int) -> "Value":
        """Repeat a scalar in every lane. A vector stays as it is."""
        if lanes == self.lanes:
            return self
        vector = type_of(self.dtype, lanes)
        first = self.code.emit(f"insertelement {vector} poison, {self}, i32 0", self.dtype, lanes)
        text = f"shufflevector {first}, {first}, <{lanes} x i32> zeroinitializer"
        return self.code.emit(text, self.dtype, lanes)

    def shuffle(self, other: "Value", order: Sequence[int]) -> "Value":
        """Pick lanes from self followed by ``other``."""
        text = f"shufflevector {self}, {other}, {self.code.vector(order, 'int32')}"
        return self.code.emit(text, self.dtype, len(order))

    def lane(self, i: int) -> "Value":
        if self.lanes == 1:
            return self
        return self.code.emit(f"extractelement {self}, i32 {i}", self.dtype)

    def any(self) -> "Value":
        if self.lanes == 1:
            return self
        return self.code.call(f"llvm.vector.reduce.or.v{self.lanes}i1", [self], "bool")

    def at(self, index: Any, dtype: str) -> "Value":
        """Return the address ``index`` elements of ``dtype`` past this one."""
        if isinstance(index, int) and not index:
            return self
        unit = "i8" if dtype == "bool" else _TYPES[dtype]
        return self.code.emit(f"getelementptr {unit}, {self}, {self.code.number(index)}", "ptr")

    def load(self, dtype: str, lanes: int = 1, mask: "Value | None" = None) -> "Value":
        """Read from this address. Lanes that ``mask`` excludes are not touched, and give zero."""
        if dtype == "bool":
            return self.load("uint8", lanes, mask).ne(0)
        if mask is None:
            return self.code.emit(f"load {type_of(dtype, lanes)}, {self}, align 1", dtype, lanes)
        args = [self, self.code.const(1, "int32"), mask, self.code.const(0, dtype, lanes)]
        return self.code.call(f"llvm.masked.load.{_suffix(dtype, lanes)}.p0", args, dtype, lanes)

    def store(self, value: Any, mask: "Value | None" = None) -> None:
        value = self.code.number(value)
        value = value.to("uint8") if value.dtype == "bool" else value
        if mask is None:
            self.code.lines.append(f"store {value}, {self}, align 1")
        else:
            name = f"llvm.masked.store.{_suffix(value.dtype, value.lanes)}.p0"
            self.code.call(name, [value, self, self.code.const(1, "int32"), mask])

    def prefetch(self) -> None:
        hints = [self.code.const(hint, "int32") for hint in (0, 3, 1)]
        self.code.call("llvm.prefetch.p0", [self, *hints])
