"""The loops for each primitive, apart from the dense product."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from theano_wrapper.backends.base import NOT_FINITE
from theano_wrapper.backends.memory import CACHE_LINE
from theano_wrapper.backends.native.fusion import Task
from theano_wrapper.backends.native.ir import ROWS, Node
from theano_wrapper.backends.native.loops import Expression, Kernel, Position
from theano_wrapper.backends.native.mathematics import FUNCTIONS
from theano_wrapper.backends.native.plan import View, argument_view
from theano_wrapper.backends.native.values import Value

# How far ahead, in bytes and at most in rows, the gathering of shuffled rows asks for memory.
_PREFETCH_BYTES, _PREFETCH_ROWS = 4096, 16


def write_kernel(k: Kernel, task: Task) -> None:
    """Write the body of the function for ``task``."""
    outputs = k.plan.targets(task)
    if not task.slots and task.node.op in _WRITERS:
        _WRITERS[task.node.op](k, task.node, outputs[0])
        return
    expression = Expression(k, task.nodes, outputs, fresh=None if task.slots else task.node)
    expression.flatten()
    _map(expression, task.nodes, split=int(expression.shape[0] == 1))


def _map(e: Expression, roots: list[Node], split: int) -> None:
    k, constants = e.kernel, e.evaluate({}, [None, None])
    with k.code.loop(*k.span(e.shape, 1 - e.axis, split)) as across:
        line = e.evaluate(constants, e.place(None, across))
        for along, mask in e.vectors(*k.span(e.shape, e.axis, split)):
            position = e.place(along, across)
            values = e.evaluate(line, position, mask)
            for root, view in zip(roots, e.outputs, strict=True):
                k.address(view, position).store(values[root].splat(e.lanes), mask)


def _join(k: Kernel, node: Node, output: View) -> None:
    for part in node.args:
        _map(Expression(k, [part], [output]), [part], split=0)
        output = output.shifted(part.shape[1])


def _identity(name: str, dtype: str) -> float:
    if name in ("add", "mul"):
        return int(name == "mul")
    if "f" in dtype:
        return -math.inf if name == "max" else math.inf
    return np.iinfo(dtype).min if name == "max" else np.iinfo(dtype).max


def _reduce(k: Kernel, node: Node, output: View) -> None:
    (name, axis), (x,), code = node.attr, node.args, k.code
    e, combine, identity = Expression(k, [x]), FUNCTIONS[name], _identity(name, node.dtype)
    constants = e.evaluate({}, [None, None])
    kept, folded = (k.span(x.shape, a, 1 - axis) for a in (1 - axis, axis))

    def finish(total: Value, position: Position, mask: Value | None) -> None:
        address, result = k.address(output, position), code.cell(total)
        if x.shape[axis] == ROWS:
            with code.when(k.need("start") > 0):
                result.value = combine(address.load(node.dtype, total.lanes, mask), total)
        address.store(result.value, mask)

    if axis != e.axis:
        for along, mask in e.vectors(*kept):
            line = e.evaluate(constants, e.place(along, None), mask)
            total = code.cell(code.const(identity, node.dtype, e.lanes))
            with code.loop(*folded) as across:
                value = e.evaluate(line, e.place(along, across), mask)[x].splat(e.lanes)
                total.value = combine(total.value, value)
            finish(total.value, e.place(along, 0), mask)
        return
    with code.loop(*kept) as across:
        line = e.evaluate(constants, e.place(None, across))
        total = code.cell(code.const(identity, node.dtype, e.lanes))
        for along, mask in e.vectors(*folded):
            value = e.evaluate(line, e.place(along, across), mask)[x].splat(e.lanes)
            value = value if mask is None else mask.where(value, identity)
            total.value = combine(total.value, value)
        result = total.value
        while (half := result.lanes // 2) > 1:
            result = combine(*(result.shuffle(result, range(s, s + half)) for s in (0, half)))
        result = combine(result.lane(0), result.lane(1)) if result.lanes > 1 else result
        finish(result, e.place(0, across), None)


def _running(k: Kernel, node: Node, output: View) -> None:
    source = k.plan.view(node.args[0])
    with k.code.loop(*k.span(node.shape, 0, 0)) as row:
        total = k.code.cell(k.code.const(_identity(node.attr, node.dtype), node.dtype))
        with k.code.loop(0, node.shape[1]) as column:
            value = k.address(source, [row, column]).load(node.dtype)
            total.value = FUNCTIONS[node.attr](total.value, value)
            k.address(output, [row, column]).store(total.value)


def _check_finite(k: Kernel, value: Value) -> None:
    if k.plan.finite and "f" in value.dtype:
        k.report(~(value.intrinsic("fabs") < math.inf), NOT_FINITE)


def _input(k: Kernel, node: Node, output: View) -> None:
    """Gather a block of the caller's rows."""
    width, dtype, source = node.shape[1], node.dtype, argument_view(node.attr, node)
    lanes, size = k.lanes(node.shape, 1, [output], [dtype]), np.dtype(dtype).itemsize
    ahead = max(1, min(_PREFETCH_ROWS, _PREFETCH_BYTES // (width * size)))
    with k.code.loop(*k.span(node.shape, 0, 0)) as row:
        later = (
            (row + ahead).at_most(k.need("last") - k.need("start")) if k.indexed else row + ahead
        )
        start, coming = (k.address(source, [place, 0]) for place in (row, later))
        for offset in {width - 1, *range(0, width if lanes == 1 else 0, CACHE_LINE // size)}:
            coming.at(offset, dtype).prefetch()
        for column, mask in k.vectors(0, width, lanes):
            if lanes > 1:
                coming.at(column, dtype).prefetch()
            value = start.at(column, dtype).load(dtype, lanes, mask)
            _check_finite(k, value)
            k.address(output, [row, column]).store(value, mask)


def _take(k: Kernel, node: Node, output: View) -> None:
    source, positions = (k.plan.view(x) for x in node.args)
    rows, columns = (k.span(node.shape, axis, int(node.shape[0] == 1)) for axis in (0, 1))
    with k.code.loop(*rows) as row, k.code.loop(*columns) as column:
        picked = k.address(positions, [0, column]).load("int32").to("int64")
        k.address(output, [row, column]).store(k.address(source, [row, picked]).load(node.dtype))


def _scatter(k: Kernel, node: Node, output: View) -> None:
    source, positions = (k.plan.view(x) for x in node.args)
    with k.code.loop(*k.span(node.shape, 0, 0)) as row:
        _clear(k, node, output, row)
        with k.code.loop(0, node.args[1].shape[1]) as column:
            picked = k.address(positions, [0, column]).load("int32").to("int64")
            address = k.address(output, [row, picked])
            value = k.address(source, [row, column]).load(node.dtype)
            address.store(address.load(node.dtype) + value)


@contextmanager
def _entries(k: Kernel, matrix: Node, row: Any) -> Iterator[tuple[Value, Value]]:
    """Run the block with the column and value of each stored entry in a row of ``matrix``."""
    if matrix.op == "one_hot":
        column = k.address(k.plan.view(matrix.args[0]), [row, 0]).load("int32")
        yield column.to("int64"), k.code.const(1, matrix.dtype)
        return
    data, columns, starts = (k.need(("rows", matrix.attr + i), "ptr") for i in range(3))
    bounds = starts.at(k.data_row(row), "int64")
    with k.code.loop(bounds.load("int64"), bounds.at(1, "int64").load("int64")) as entry:
        value = data.at(entry, matrix.dtype).load(matrix.dtype)
        _check_finite(k, value)
        yield columns.at(entry, "int32").load("int32").to("int64"), value


def _clear(k: Kernel, node: Node, output: View, row: Any) -> None:
    lanes = k.lanes(node.shape, 1, [output], [node.dtype])
    for column, mask in k.vectors(0, node.shape[1], lanes):
        k.address(output, [row, column]).store(k.code.const(0, node.dtype, lanes), mask)


def _dense(k: Kernel, node: Node, output: View) -> None:
    with k.code.loop(*k.span(node.shape, 0, 0)) as row:
        _clear(k, node, output, row)
        with _entries(k, node.args[0], row) as (column, value):
            address = k.address(output, [row, column])
            address.store(address.load(node.dtype) + value)


def _sparse_dot(k: Kernel, node: Node, output: View) -> None:
    matrix, dense, code, dtype = node.args[0], k.plan.view(node.args[1]), k.code, node.dtype
    lanes = k.lanes(node.shape, 1, [output, dense], [dtype])

    def add_row(target_row: Any, factor: Value, source_row: Any) -> None:
        factor = factor.splat(lanes)
        for column, mask in k.vectors(0, node.shape[1], lanes):
            term = k.address(dense, [source_row, column]).load(dtype, lanes, mask)
            address = k.address(output, [target_row, column])
            address.store(address.load(dtype, lanes, mask) + factor * term, mask)

    low, high = (code.number(end) for end in k.span(node.shape, 0, 0))
    if matrix.op != "transpose":
        with code.loop(low, high) as row:
            _clear(k, node, output, row)
            with _entries(k, matrix, row) as (column, value):
                add_row(row, value, column)
        return
    with code.when(k.need("start").eq(0)), code.loop(low, high) as row:
        _clear(k, node, output, row)
    with (
        code.loop(0, k.need("block_rows")) as row,
        _entries(k, matrix.args[0], row) as (column, value),
        code.when((column >= low) & (column < high)),
    ):
        add_row(column, value, row)


_WRITERS = {
    "join": _join,
    "reduce": _reduce,
    "running": _running,
    "input": _input,
    "take": _take,
    "scatter": _scatter,
    "dense": _dense,
    "sparse_dot": _sparse_dot,
}
