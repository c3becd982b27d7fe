"""Writing LLVM IR as text: modules, functions, and control flow as ``with`` blocks."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from theano_wrapper.backends.native.values import Value, literal, type_of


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
        text = literal(value, dtype)
        return Value(self, text if lanes == 1 else f"splat ({type_of(dtype)} {text})", dtype, lanes)

    def number(self, x: Any) -> Value:
        """Return ``x``, as an int64 constant if it is a plain number."""
        return x if isinstance(x, Value) else self.const(x)

    def vector(self, values: Sequence[int], dtype: str) -> Value:
        if len(values) == 1:
            return self.const(values[0], dtype)
        text = ", ".join(f"{type_of(dtype)} {value}" for value in values)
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
            callee = callee.ref if isinstance(callee, Value) else literal(callee, "ptr")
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
