"""A graph's kernels in order, and where each stored node lies in memory."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from theano_wrapper.backends.memory import CACHE_LINE
from theano_wrapper.backends.native.fusion import Task, choose_stored, fuse_updates, reach
from theano_wrapper.backends.native.ir import NARROW, Node, Shape
from theano_wrapper.backends.native.schedule import Pass, schedule

# Rows in a block, unless their buffers would exceed the bytes.
BLOCK_ROWS, _BLOCK_BYTES = 256, 2**25
# Bytes left unused around each buffer. The fuzzer raises this, and checks that they stay so.
GAP = 0


class View(NamedTuple):
    """Where a matrix lies. ``home`` is "work", "table", "argument", or "rows" for one with rows."""

    home: str
    place: int
    strides: tuple[int, int]
    dtype: str
    offset: int = 0

    def shifted(self, columns: int) -> "View":
        return self._replace(offset=self.offset + columns * self.strides[1])

    def transposed(self) -> "View":
        return self._replace(strides=(self.strides[1], self.strides[0]))


def dense_strides(shape: Shape) -> tuple[int, int]:
    """Return the strides of a C-ordered array. An axis of length 1 has none."""
    return (shape[1] if shape[0] != 1 else 0, int(shape[1] != 1))


def argument_view(slot: int, node: Node) -> View:
    """Return the view of a caller's array that is shaped like ``node``."""
    home = "rows" if node.has_rows else "argument"
    return View(home, slot, dense_strides(node.shape), node.dtype)


class Plan:
    """The kernels and buffers for some outputs and updates.

    Parameters
    ----------
    outputs : pairs of an argument's slot and the node to write there
    updates : mapping from an input node to its new value
    finite : bool
        Whether reading a row with NaN or infinity is a fault.
    """

    def __init__(
        self, outputs: Sequence[tuple[int, Node]], updates: Mapping[Node, Node], finite: bool
    ) -> None:
        self.finite = finite
        self.tables: list[np.ndarray] = []
        self.extents: list[tuple[int, int]] = []
        self.workspace = GAP
        self._views: dict[Node, View] = {}

        results, commits = [Task([node], [slot]) for slot, node in outputs], fuse_updates(updates)
        nodes = reach(node for task in (*results, *commits) for node in task.nodes)
        self.stored = choose_stored(nodes, [*results, *commits])
        self.makers: dict[Node, Task] = {}
        for node in nodes:
            if node.op == "table":
                strides = dense_strides(node.shape)
                self._views[node] = View("table", len(self.tables), strides, node.dtype)
                self.tables.append(node.attr)
            elif node.op == "input" and not node.has_rows:
                self._views[node] = argument_view(node.attr, node)
            elif node in self.stored and node.op != "csr":
                self.makers[node] = Task([node], writes=[node])

        tasks = [*self.makers.values(), *results]
        for task in (*tasks, *commits):
            task.reads = [x for x in reach(task.operands, self.stored) if x in self.stored]
        sources = {task: [self.makers[x] for x in task.reads if x in self.makers] for task in tasks}
        self.order = [*schedule(sources), *commits]
        self.passes = [item for item in self.order if isinstance(item, Pass)]

        row_bytes = sum(_bytes(x.dtype, x.shape[1]) for x in self.makers if x.has_rows)
        self.block = min(BLOCK_ROWS, max(NARROW, _BLOCK_BYTES // max(row_bytes, 1)))
        # What a later pass may use again keeps its own buffer.
        lasting = {task.node for step in self.passes for task in step.repeats}
        for step in self.passes:
            self._share_buffers(step, {task.node for task in step.rows if task.writes} - lasting)
        self._views.update({x: self._allocate(x) for x in self.makers if x not in self._views})

    def _share_buffers(self, step: Pass, passing: set[Node]) -> None:
        """Give each of ``passing`` a free buffer of its shape, so that more fits in cache."""
        last_use = {x: task for task in (*step.rows, *step.sums) for x in task.reads}
        spare: dict[tuple[Shape, str], list[View]] = defaultdict(list)

        def release(task: Task) -> None:
            for x in task.reads:
                if x in passing and last_use[x] is task:
                    spare[x.shape, x.dtype].append(self._views[x])

        for task in step.rows:
            # A map reads each element before writing it, so it may take its operand's place.
            in_place = task.node.op == "map"
            if in_place:
                release(task)
            for x in passing.intersection(task.writes):
                pool = spare[x.shape, x.dtype]
                self._views[x] = pool.pop() if pool else self._allocate(x)
            if not in_place:
                release(task)

    def _allocate(self, node: Node) -> View:
        height, width = node.shape
        if not node.has_rows:
            strides, count = dense_strides(node.shape), height * width
        elif node.by_column:
            pitch = _pitch(self.block, node.dtype)
            strides, count = (1, pitch if width > 1 else 0), pitch * width
        else:
            pitch = _pitch(width, node.dtype)
            strides, count = (pitch, 1), pitch * self.block
        view, size = View("work", self.workspace, strides, node.dtype), _bytes(node.dtype, count)
        self.extents.append((self.workspace, self.workspace + size))
        self.workspace += math.ceil(size / CACHE_LINE) * CACHE_LINE + GAP
        return view

    def targets(self, task: Task) -> list[View]:
        """Return where a task puts each of its nodes."""
        if task.slots:
            return list(map(argument_view, task.slots, task.nodes))
        return [self._views[task.node]]

    def view(self, node: Node) -> View:
        """Return where a stored node, or a view of one, can be read."""
        return self._views[node] if node in self.stored else self.view_through(node)

    def view_through(self, node: Node) -> View:
        """Return the memory of a transpose's, reshape's or window's argument, seen as that node."""
        source = self.view(node.args[0])
        if node.op == "transpose":
            return source.transposed()
        if node.op == "reshape":
            return source._replace(strides=dense_strides(node.shape))
        down, across = source.strides
        return source.shifted(node.attr)._replace(strides=(down, across * (node.shape[1] > 1)))


def _bytes(dtype: str, count: int) -> int:
    return np.dtype(dtype).itemsize * count


def _pitch(count: int, dtype: str) -> int:
    """Round up to an odd number of cache lines, so that rows spread over all the cache's sets."""
    return (math.ceil(_bytes(dtype, count) / CACHE_LINE) | 1) * CACHE_LINE // _bytes(dtype, 1)
