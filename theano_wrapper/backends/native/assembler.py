"""Writing LLVM IR as text, with Python's operators and ``with`` blocks."""

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

_BITS = {f"{u}int{n}": n for u in ("", "u") for n in (8, 16, 32, 64)}
_BITS.update(bool=1, float32=32, float64=64)
_TYPES = {name: f"i{bits}" for name, bits in _BITS.items()}
_TYPES.update(float32="float", float64="double", ptr="ptr", void="void")


def type_of(dtype: str, lanes: int = 1) -> str:
    """Return LLVM's name for a scalar or vector type."""
    return _TYPES[dtype] if lanes == 1 else f"<{lanes} x {_TYPES[dtype]}>"


def _suffix(dtype: str, lanes: int) -> str:
    return f"{f'v{lanes}' if lanes > 1 else ''}{'f' if 'f' in dtype else 'i'}{_BITS[dtype]}"


def _literal(value: Any, dtype: str) -> str:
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


class Cell:
    """A variable. Assign to ``value``; the blocks of ``Code`` join its versions with phi nodes."""

    def __init__(self, value: Value) -> None:
        self.value = value


class Module:
    """Functions to compile together. They may call those of a ``library``, and any ``imports``.

    Without ``optimise``, LLVM is four times as quick. That suits code with no inner loops.
    """

    def __init__(self, optimise: bool = True, library: "Module | None" = None) -> None:
        self.optimise, self.library = optimise, library
        self._prefix = "kernel" if optimise else "glue"
        self.declarations: dict[str, str] = {}
        # What finds the address of each function that is compiled elsewhere.
        self.imports: dict[str, Callable[[], int]] = {}
        self._names: dict[str, str] = {}

    def add(self, code: "Code", name: str = "") -> str:
        """Add a finished function, unless an identical one is here, and return its name."""
        signature = ", ".join(map(str, code.parameters))
        text = f"({signature}) #0 {{\nb0:\n" + "\n".join(code.lines) + "\nret i64 0\n}"
        return self._names.setdefault(text, name or f"{self._prefix}{len(self._names)}")

    def __iter__(self) -> Iterator[str]:
        return iter(self._names.values())

    def __str__(self) -> str:
        functions = [f"define i64 @{name}{text}" for text, name in self._names.items()]
        attributes = 'attributes #0 = { nounwind "min-legal-vector-width"="512" }'
        return "\n".join([*functions, *self.declarations.values(), attributes])


class Code:
    """A function being written. It returns an int64, which is 0 unless it leaves early."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self.parameters: list[Value] = []
        self.lines: list[str] = []
        self._cells: list[Cell] = []
        self._block, self._count = "b0", 0

    def _name(self, prefix: str) -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def parameter(self, dtype: str) -> Value:
        self.parameters.append(Value(self, f"%p{len(self.parameters)}", dtype))
        return self.parameters[-1]

    def const(self, value: Any, dtype: str = "int64", lanes: int = 1) -> Value:
        text = _literal(value, dtype)
        return Value(self, text if lanes == 1 else f"splat ({_TYPES[dtype]} {text})", dtype, lanes)

    def number(self, x: Any) -> Value:
        """Return ``x``, as an int64 constant if it is a plain number."""
        return x if isinstance(x, Value) else self.const(x)

    def vector(self, values: Sequence[int], dtype: str) -> Value:
        if len(values) == 1:
            return self.const(values[0], dtype)
        text = ", ".join(f"{_TYPES[dtype]} {value}" for value in values)
        return Value(self, f"<{text}>", dtype, len(values))

    def first_lanes(self, count: Value | int, lanes: int) -> Value:
        """Return the mask of the first ``count`` lanes."""
        if isinstance(count, int):
            return self.vector([int(i < count) for i in range(lanes)], "bool")
        return self.vector(range(lanes), "int32") < count.at_most(lanes).to("int32").splat(lanes)

    def emit(self, text: str, dtype: str, lanes: int = 1) -> Value:
        self._count += 1
        self.lines.append(f"%v{self._count} = {text}")
        return Value(self, f"%v{self._count}", dtype, lanes)

    def stack(self, size: int) -> Value:
        """Reserve aligned bytes until the function returns. Call this outside all blocks."""
        return self.emit(f"alloca [{size} x i8], align 64", "ptr")

    def call(
        self, callee: str | int | Value, args: Sequence[Any], dtype: str = "void", lanes: int = 1
    ) -> Value:
        """Call an intrinsic or C function by name, "@name" in this module, or an address."""
        values, result = [self.number(x) for x in args], type_of(dtype, lanes)
        if not isinstance(callee, str):
            callee = callee.ref if isinstance(callee, Value) else _literal(callee, "ptr")
        elif not callee.startswith("@"):
            types = ", ".join(value.type for value in values)
            self.module.declarations[callee] = f"declare {result} @{callee}({types})"
            callee = f"@{callee}"
        text = f"call {result} {callee}({', '.join(map(str, values))})"
        if dtype != "void":
            return self.emit(text, dtype, lanes)
        self.lines.append(text)
        return self.const(0)

    def cell(self, value: Value | int) -> Cell:
        self._cells.append(Cell(self.number(value)))
        return self._cells[-1]

    def release(self, cell: Cell) -> Value:
        """Return a cell's final value, and stop carrying it through blocks."""
        self._cells.remove(cell)
        return cell.value

    def _start(self, block: str) -> None:
        self.lines.append(f"{block}:")
        self._block = block

    def leave_if(self, condition: Value, result: Value | int = 1) -> None:
        with self.when(condition):
            self.lines.append(f"ret {self.number(result)}")
            self._start(self._name("b"))

    @contextmanager
    def when(self, condition: Value | bool) -> Iterator[None]:
        """Run the block only if ``condition`` holds. True needs no test."""
        if condition is True:
            yield
            return
        before, origin = [cell.value for cell in self._cells], self._block
        inside, after = self._name("b"), self._name("b")
        test = condition if isinstance(condition, Value) else self.const(0, "bool")
        self.lines.append(f"br {test}, label %{inside}, label %{after}")
        self._start(inside)
        yield
        del self._cells[len(before) :]
        end = self._block
        self.lines.append(f"br label %{after}")
        self._start(after)
        for cell, old in zip(self._cells, before, strict=True):
            if cell.value is not old:
                text = f"phi {old.type} [{old.ref}, %{origin}], [{cell.value.ref}, %{end}]"
                cell.value = self.emit(text, old.dtype, old.lanes)

    @contextmanager
    def repeat(self) -> Iterator[Callable[[Value], None]]:
        """Run the block, and again while the condition last given to the yielded function holds."""
        before, origin = [cell.value for cell in self._cells], self._block
        head, after = self._name("b"), self._name("b")
        self.lines.append(f"br label %{head}")
        self._start(head)
        position = len(self.lines)
        phis = [Value(self, self._name("%v"), old.dtype, old.lanes) for old in before]
        for cell, phi in zip(self._cells, phis, strict=True):
            cell.value = phi
        conditions: list[Value] = []
        yield conditions.append
        del self._cells[len(before) :]
        self.lines[position:position] = [
            f"{phi.ref} = phi {old.type} [{old.ref}, %{origin}], [{cell.value.ref}, %{self._block}]"
            for cell, phi, old in zip(self._cells, phis, before, strict=True)
        ]
        self.lines.append(f"br {conditions[-1]}, label %{head}, label %{after}")
        self._start(after)

    @contextmanager
    def loop(self, start: Any, stop: Any, step: Any = 1) -> Iterator[Any]:
        """Run the block for each value of ``range(start, stop, step)``."""
        if all(isinstance(x, int) for x in (start, stop, step)) and 0 < stop - start <= step:
            yield start
            return
        with self.when(start < stop):
            counter = self.cell(start)
            with self.repeat() as again:
                position = counter.value
                yield position
                counter.value = position + step
                again(counter.value < stop)
            self.release(counter)
