"""Lowering indexing, and the increments that are its gradients.

A vector is a matrix of one row here, so its only axis is axis 1.
"""

from typing import Any

import numpy as np

from theano_wrapper.backends.native.builder import Builder
from theano_wrapper.backends.native.ir import ROWS, Node, Shape, unsupported

Index = slice | Node


def known(x: Node | None) -> Any:
    """Return the integer that ``x`` holds before any data is seen. The row count is ``ROWS``."""
    if x is None:
        return None
    while x.op == "map" and x.attr[0] == "cast":
        x = x.args[0]
    if x.op not in ("const", "count"):
        raise unsupported("a size or position that depends on the data")
    return ROWS if x.op == "count" else int(x.attr)


def known_size(x: Node) -> int:
    """Return the length that ``x`` holds, where a negative number must not pass for ``ROWS``."""
    if x.op == "const" and x.attr < 0:
        raise unsupported(f"a length of {x.attr}")
    return known(x)


def along(b: Builder, x: Node, axis: int) -> Node:
    """Turn ``x`` so that ``axis`` is its columns. Doing it again turns it back."""
    return x if axis == 1 else b.transpose(x)


def _columns(x: Node, index: Index) -> range:
    """Return the run of columns that a slice or a fixed position selects."""
    bounds = [index.start, index.stop, index.step] if isinstance(index, slice) else [index]
    if x.shape[1] == ROWS or any(bound is not None and bound.op == "count" for bound in bounds):
        raise unsupported("slicing along the rows of the data")
    if not isinstance(index, slice):
        start = range(x.shape[1])[known(index)]
        return range(start, start + 1)
    return range(x.shape[1])[slice(*map(known, bounds))]


def _pick(b: Builder, x: Node, run: range) -> Node:
    if run.step == 1 or len(run) == 1:
        return b.window(x, run.start, len(run))
    return b.take(x, b.table(np.array([run], np.int32)))


def _put(b: Builder, x: Node, run: range, part: Node) -> Node:
    """Return ``x`` with the columns ``run`` replaced by ``part``."""
    if run.step == 1 or len(run) == 1:
        stop = run.start + len(run)
        before = [b.window(x, 0, run.start)] if run.start else []
        after = [b.window(x, stop, x.shape[1] - stop)] if stop < x.shape[1] else []
        return b.join([*before, part, *after])
    positions = np.arange(x.shape[1], dtype=np.int32)
    positions[run] = x.shape[1] + np.arange(len(run))
    return b.take(b.join([x, part]), b.table(positions[None]))


def _selecting(indices: list[Index]) -> list[tuple[int, Index]]:
    return [(axis, index) for axis, index in enumerate(indices) if index != slice(None)]


def _is_run(index: Index) -> bool:
    return isinstance(index, slice) or index.op == "const"


def _one_per_row(b: Builder, x: Node, rows: Index, columns: Any) -> Node:
    """Return the mask of ``x[arange(len(x)), columns]``."""
    every_row = b.iota(x.shape[0], 1, "int64")
    fits = not isinstance(columns, slice) and columns.shape[1] in (1, x.shape[0])
    if not fits or rows is not every_row or x.shape[1] == ROWS:
        raise unsupported("indexing with two arrays, other than x[arange(len(x)), columns]")
    chosen = b.checked_index(b.transpose(columns), x.shape[1])
    return b.fill(b.map("eq", b.iota(x.shape[1], 1, "int32"), chosen), x.shape)


def _positions(b: Builder, index: Index, size: int) -> Node:
    if isinstance(index, slice) or size == ROWS:
        raise unsupported("picking rows of the data by an array")
    return b.checked_index(index, size)


def _one_hot(b: Builder, positions: Node, size: int, dtype: str) -> Node:
    """Return the sparse matrix of ``positions``, which has one for each row of the data."""
    return b.node("one_hot", [b.transpose(positions)], (ROWS, size), dtype)


def _scatter(b: Builder, value: Node, positions: Node, shape: Shape) -> Node:
    """Return zeros of ``shape``, with the columns of ``value`` added at ``positions``."""
    value = b.stretch(value, (shape[0], positions.shape[1]))
    if positions.has_rows:
        return b.dot(value, _one_hot(b, positions, shape[1], value.dtype))
    return b.node("scatter", [b.dense(value), positions], shape, value.dtype)


def select(b: Builder, x: Node, indices: list[Index]) -> Node:
    """Return ``x[indices]``, where a scalar index leaves an axis of length 1."""
    chosen = _selecting(indices)
    if len(chosen) == 2 and not all(_is_run(index) for index in indices):
        mask = _one_per_row(b, x, *indices)
        return b.reduce("add", b.map("select", mask, x, 0), 1)
    for axis, index in chosen:
        x = along(b, x, axis)
        if _is_run(index):
            x = _pick(b, x, _columns(x, index))
        elif (positions := _positions(b, index, x.shape[1])).has_rows:
            x = b.transpose(b.dot(_one_hot(b, positions, x.shape[1], x.dtype), b.transpose(x)))
        else:
            x = b.take(x, positions)
        x = along(b, x, axis)
    return x


def assign(b: Builder, x: Node, indices: list[Index], value: Node, overwrite: bool) -> Node:
    """Return ``x`` with ``value``, shaped as ``select`` gives it, added or set at ``indices``."""
    chosen = _selecting(indices)
    if len(chosen) == 2 and not all(_is_run(index) for index in indices):
        mask, value = _one_per_row(b, x, *indices), b.stretch(value, (x.shape[0], 1))
        return b.map("select", mask, value if overwrite else b.map("add", x, value), x)
    if not chosen:
        value = b.stretch(value, x.shape)
        return value if overwrite else b.map("add", x, value)

    (axis, index), rest = chosen[0], chosen[1:]
    x = along(b, x, axis)
    if not _is_run(index):
        if overwrite:
            raise unsupported("set_subtensor with an array of positions")
        spread = _scatter(b, along(b, value, axis), _positions(b, index, x.shape[1]), x.shape)
        return along(b, b.map("add", x, spread), axis)
    run = _columns(x, index)
    inner = [slice(None), rest[0][1] if rest else slice(None)]
    part = assign(b, along(b, _pick(b, x, run), axis), inner, value, overwrite)
    return along(b, _put(b, x, run, along(b, part, axis)), axis)
