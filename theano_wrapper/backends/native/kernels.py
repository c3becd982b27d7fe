"""Loops over the elements of a matrix: fused maps, reductions, copies and sparse products."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from theano_wrapper.backends.memory import CACHE_LINE
from theano_wrapper.backends.native.assembler import Code, Module, Value
from theano_wrapper.backends.native.ir import NOT_FINITE, ROWS, SCALAR, Node, Shape
from theano_wrapper.backends.native.jit import Target
from theano_wrapper.backends.native.mathematics import FUNCTIONS
from theano_wrapper.backends.native.plan import COSTLY, NARROW, Plan, Task, View, dense_strides

# How far ahead, in bytes and at most in rows, the gathering of shuffled rows asks for memory.
_PREFETCH_BYTES, _PREFETCH_ROWS = 4096, 16

Position = list[Any]


def _identity(name: str, dtype: str) -> float:
    if name in ("add", "mul"):
        return int(name == "mul")
    low, high = (
        (-math.inf, math.inf) if "f" in dtype else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    )
    return low if name == "max" else high


class Kernel:
    """Writes the function for one task.

    The function takes whatever it asks for through ``need``; ``needs`` then tells the caller what
    to pass. A thread does the positions ``low`` to ``high`` of an axis of length ``extent``.
    """

    def __init__(
        self, module: Module, plan: Plan, task: Task, target: Target, indexed: bool
    ) -> None:
        scalar = (
            all(x.shape == SCALAR for x in (task.node, *task.reads)) and task.node.op != "reduce"
        )
        home = module if scalar or module.library is None else module.library
        self.code, self.plan, self.task = Code(home), plan, task
        self.target, self.indexed = target, indexed
        self.needs: dict[Any, Value] = {}
        self.extent, self.lanes, self.long = 1, 1, False
        node = task.node
        if task.copy or node.op in ("map", "const", "count", "iota"):
            self._map(task.nodes, task.targets, fresh=None if task.copy else node)
        elif node.op in ("transpose", "reshape", "window"):
            self._map([node], task.targets, source=plan.view_through(node))
        else:
            getattr(self, f"_{node.op}")(node, task.targets[0])
        self.name = "@" * (home is module) + home.add(self.code)

    def need(self, what: Any, dtype: str = "int64") -> Value:
        if what not in self.needs:
            self.needs[what] = self.code.parameter(dtype)
        return self.needs[what]

    # Addresses

    def _address(self, view: View, position: Position) -> Value:
        offset: Any = view.offset
        for axis, (place, stride) in enumerate(zip(position, view.strides, strict=True)):
            if stride:
                place = self._data_row(place) if view.home == "rows" and axis == 0 else place
                term = place if stride == 1 else place * stride
                offset = term if isinstance(offset, int) and not offset else offset + term
        return self.need((view.home, view.place), "ptr").at(offset, view.dtype)

    def _data_row(self, row: Any) -> Value:
        """Return which row of the caller's arrays is this row of the block."""
        row = self.need("start") + row
        return self.need("index", "ptr").at(row, "int64").load("int64") if self.indexed else row

    # Ranges

    def _span(self, shape: Shape, axis: int, split: int) -> tuple[Any, Any]:
        if axis == split and shape[axis] != 1:
            self.extent = shape[axis]
            return self.need("low"), self.need("high")
        return 0, self.need("block_rows") if shape[axis] == ROWS else shape[axis]

    def _vectors(self, start: Any, stop: Any) -> Iterator[tuple[Any, Value | None]]:
        """Yield a position and a mask twice: inside the loop of whole vectors, and for the rest."""
        code, lanes = self.code, self.lanes
        if lanes > 1 and self.target.has("avx512f") and (self.long or isinstance(stop, Value)):
            # Masks cost next to nothing here, and one copy of the body compiles in half the time.
            with code.loop(start, stop, lanes) as position:
                yield position, code.first_lanes(stop - position, lanes)
            return
        whole = stop if lanes == 1 else stop - ((stop - start) & (lanes - 1))
        if (start < whole) is not False:
            with code.loop(start, whole, lanes) as position:
                yield position, None
        if lanes > 1 and (rest := whole < stop) is not False:
            with code.when(rest):
                yield whole, code.first_lanes(stop - whole, lanes)

    def _vectorise(self, axis: int, length: int, views: list[View], dtypes: list[str]) -> None:
        """Use vectors along ``axis``, unless some operand is not contiguous that way."""
        self.axis = axis
        sizes = [np.dtype(dtype).itemsize for dtype in dtypes if "f" in dtype]
        contiguous = length != 1 and all(view.strides[axis] <= 1 for view in views)
        self.lanes = self.target.vector_bytes // min(sizes, default=4) if contiguous else 1

    # Expressions

    def _prepare(
        self, roots: list[Node], outputs: list[View], fresh: Node | None, source: View | None
    ) -> Shape:
        """Note what to compute and what to load for ``roots``, and choose the vectors."""
        plan, shape = self.plan, roots[0].shape
        self.loads: dict[Node, View] = {} if source is None else {roots[0]: source}
        stack, seen = list(roots), set()
        while stack:
            node = stack.pop()
            if node not in seen:
                seen.add(node)
                computed = node.op in ("map", "const", "count", "iota")
                if computed and (node is fresh or node not in plan.stored):
                    stack += node.args
                elif node not in self.loads:
                    self.loads[node] = plan.view(node)
        self.steps = sorted(seen, key=lambda node: node.number)
        self.varies = {node: node.varies for node in self.steps}
        self.long = any(x.op == "map" and x.attr[0] in COSTLY for x in seen - set(self.loads))
        by_column = shape[1] == 1 or (shape[0] == ROWS and shape[1] < NARROW)
        axis, views = int(not by_column), [*self.loads.values(), *outputs]
        self._vectorise(axis, shape[axis], views, [node.dtype for node in self.steps])
        if self.lanes == 1:
            self.axis = int(shape[1] > 1)
        return shape

    def _evaluate(
        self, known: dict[Node, Value], position: Position, mask: Value | None = None
    ) -> dict[Node, Value]:
        """Return ``known`` and every further step that needs only the axes given in ``position``."""
        values, code, lanes = dict(known), self.code, self.lanes
        for node in self.steps:
            if node in values or any(
                v and p is None for v, p in zip(self.varies[node], position, strict=True)
            ):
                continue
            # What is the same in every lane is worked out once, and spread when it meets a vector.
            wide = lanes if self.varies[node][self.axis] else 1
            if node in self.loads:
                address = self._address(self.loads[node], [0 if p is None else p for p in position])
                value = address.load(node.dtype, wide, mask if wide > 1 else None)
            elif node.op == "const":
                value = code.const(node.attr, node.dtype)
            elif node.op == "count":
                value = self.need("count")
            elif node.op == "iota":
                place = code.number(position[node.attr])
                place = place + self.need("start") if node.has_rows else place
                value = place.to(node.dtype).splat(wide) + code.vector(range(wide), node.dtype)
            else:
                value = self._apply(node, [self._spread(values[x], wide) for x in node.args], mask)
            values[node] = value
        return values

    def _spread(self, value: Value, lanes: int) -> Value:
        return value if value.lanes == lanes else value.splat(lanes)

    def _apply(self, node: Node, args: list[Value], mask: Value | None) -> Value:
        name = node.attr[0]
        if name == "checked":
            failed = ~args[0] if mask is None or args[0].lanes == 1 else ~args[0] & mask
            self._report(failed, node.attr[1])
            return args[1]
        return args[0].to(node.dtype) if name == "cast" else FUNCTIONS[name](*args)

    def _report(self, failed: Value, fault: int) -> None:
        with self.code.when(failed.any()):
            self.need("fault", "ptr").store(fault)

    def _place(self, along: Any, across: Any) -> Position:
        return [across, along] if self.axis else [along, across]

    # Kernels, by the op of their node

    def _map(
        self,
        roots: list[Node],
        outputs: list[View],
        fresh: Node | None = None,
        source: View | None = None,
    ) -> None:
        shape = self._prepare(roots, outputs, fresh, source)
        flat = [dense_strides(shape), (0, 0)]
        views = [*self.loads.values(), *outputs]
        joining = self.task.node.op == "join" and not self.task.copy
        split = 0 if shape[0] != 1 or joining else 1
        if (
            ROWS not in shape
            and not joining
            and all(view.strides in flat for view in views)
            and all(node.op != "iota" for node in self.steps)
            and shape != SCALAR
        ):
            # Whole contiguous arrays are one long row, so updates of any shape share one kernel.
            shape, split, self.axis = (1, shape[0] * shape[1]), 1, 1
            self.loads = {
                x: v._replace(strides=(0, int(any(v.strides)))) for x, v in self.loads.items()
            }
            outputs = [view._replace(strides=(0, 1)) for view in outputs]
            self.varies = {x: (False, any(x.varies)) for x in self.steps}

        constants = self._evaluate({}, [None, None])
        with self.code.loop(*self._span(shape, 1 - self.axis, split)) as across:
            line = self._evaluate(constants, self._place(None, across))
            for along, mask in self._vectors(*self._span(shape, self.axis, split)):
                position = self._place(along, across)
                values = self._evaluate(line, position, mask)
                for root, view in zip(roots, outputs, strict=True):
                    self._address(view, position).store(
                        self._spread(values[root], self.lanes), mask
                    )

    def _join(self, node: Node, output: View) -> None:
        for part in node.args:
            self._map([part], [output])
            output = output.shifted(part.shape[1])

    def _reduce(self, node: Node, output: View) -> None:
        (name, axis), (x,), code = node.attr, node.args, self.code
        shape, combine = self._prepare([x], [], None, None), FUNCTIONS[name]
        identity = _identity(name, node.dtype)
        constants = self._evaluate({}, [None, None])
        kept, folded = (self._span(shape, a, 1 - axis) for a in (1 - axis, axis))

        def finish(total: Value, position: Position, mask: Value | None) -> None:
            address, result = self._address(output, position), code.cell(total)
            if shape[axis] == ROWS:
                with code.when(self.need("start") > 0):
                    result.value = combine(address.load(node.dtype, total.lanes, mask), total)
            address.store(result.value, mask)

        if axis != self.axis:
            for along, mask in self._vectors(*kept):
                line = self._evaluate(constants, self._place(along, None), mask)
                total = code.cell(code.const(identity, node.dtype, self.lanes))
                with code.loop(*folded) as across:
                    value = self._evaluate(line, self._place(along, across), mask)[x]
                    total.value = combine(total.value, self._spread(value, self.lanes))
                finish(total.value, self._place(along, 0), mask)
            return
        with code.loop(*kept) as across:
            line = self._evaluate(constants, self._place(None, across))
            total = code.cell(code.const(identity, node.dtype, self.lanes))
            for along, mask in self._vectors(*folded):
                value = self._spread(
                    self._evaluate(line, self._place(along, across), mask)[x], self.lanes
                )
                total.value = combine(
                    total.value, value if mask is None else mask.where(value, identity)
                )
            result = total.value
            while (half := result.lanes // 2) > 1:
                low, high = (result.shuffle(result, range(s, s + half)) for s in (0, half))
                result = combine(low, high)
            result = combine(result.lane(0), result.lane(1)) if result.lanes > 1 else result
            finish(result, self._place(0, across), None)

    def _input(self, node: Node, output: View) -> None:
        """Gather a block of the caller's rows."""
        code, width, dtype = self.code, node.shape[1], node.dtype
        source = View("rows", node.attr, dense_strides(node.shape), dtype)
        self._vectorise(1, width, [output], [dtype])
        size = np.dtype(dtype).itemsize
        ahead = max(1, min(_PREFETCH_ROWS, _PREFETCH_BYTES // (width * size)))
        with code.loop(*self._span(node.shape, 0, 0)) as row:
            start = self._address(source, [row, 0])
            later = row + ahead
            later = later.at_most(self.need("last") - self.need("start")) if self.indexed else later
            coming = self._address(source, [later, 0])
            coming.at(width - 1, dtype).prefetch()
            if self.lanes == 1:
                for offset in range(0, width - 1, CACHE_LINE // size):
                    coming.at(offset, dtype).prefetch()
            for column, mask in self._vectors(0, width):
                if self.lanes > 1:
                    coming.at(column, dtype).prefetch()
                value = start.at(column, dtype).load(dtype, self.lanes, mask)
                self._check_finite(value)
                self._address(output, [row, column]).store(value, mask)

    def _check_finite(self, value: Value) -> None:
        if self.plan.finite and "f" in value.dtype:
            self._report(~(value.intrinsic("fabs") < math.inf), NOT_FINITE)

    def _take(self, node: Node, output: View) -> None:
        source, positions = (self.plan.view(x) for x in node.args)
        split = 0 if node.shape[0] != 1 else 1
        with (
            self.code.loop(*self._span(node.shape, 0, split)) as row,
            self.code.loop(*self._span(node.shape, 1, split)) as column,
        ):
            picked = self._address(positions, [0, column]).load("int32").to("int64")
            value = self._address(source, [row, picked]).load(node.dtype)
            self._address(output, [row, column]).store(value)

    @contextmanager
    def _entries(self, matrix: Node, row: Any) -> Iterator[tuple[Value, Value]]:
        """Run the block with the column and value of each stored entry in a row of ``matrix``."""
        if matrix.op == "one_hot":
            column = self._address(self.plan.view(matrix.args[0]), [row, 0]).load("int32")
            yield column.to("int64"), self.code.const(1, matrix.dtype)
            return
        data, columns, starts = (self.need(("rows", matrix.attr + i), "ptr") for i in range(3))
        bounds = starts.at(self._data_row(row), "int64")
        with self.code.loop(bounds.load("int64"), bounds.at(1, "int64").load("int64")) as entry:
            value = data.at(entry, matrix.dtype).load(matrix.dtype)
            self._check_finite(value)
            yield columns.at(entry, "int32").load("int32").to("int64"), value

    def _clear(self, output: View, row: Any, width: int) -> None:
        for column, mask in self._vectors(0, width):
            zero = self.code.const(0, output.dtype, self.lanes)
            self._address(output, [row, column]).store(zero, mask)

    def _dense(self, node: Node, output: View) -> None:
        self._vectorise(1, node.shape[1], [output], [node.dtype])
        with self.code.loop(*self._span(node.shape, 0, 0)) as row:
            self._clear(output, row, node.shape[1])
            with self._entries(node.args[0], row) as (column, value):
                address = self._address(output, [row, column])
                address.store(address.load(node.dtype) + value)

    def _sparse_dot(self, node: Node, output: View) -> None:
        matrix, dense, code = node.args[0], self.plan.view(node.args[1]), self.code
        dtype, width = node.dtype, node.shape[1]
        self._vectorise(1, width, [output, dense], [dtype])

        def add_row(target_row: Any, factor: Value, source_row: Any) -> None:
            factor = factor.splat(self.lanes)
            for column, mask in self._vectors(0, width):
                term = self._address(dense, [source_row, column]).load(dtype, self.lanes, mask)
                address = self._address(output, [target_row, column])
                address.store(address.load(dtype, self.lanes, mask) + factor * term, mask)

        low, high = self._span(node.shape, 0, 0)
        if matrix.op != "transpose":
            with code.loop(low, high) as row:
                self._clear(output, row, width)
                with self._entries(matrix, row) as (column, value):
                    add_row(row, value, column)
            return
        with code.when(self.need("start").eq(0)), code.loop(low, high) as row:
            self._clear(output, row, width)
        with (
            code.loop(0, self.need("block_rows")) as row,
            self._entries(matrix.args[0], row) as (column, value),
            code.when((column >= low) & (column < high)),
        ):
            add_row(column, value, row)
