"""Deciding which nodes get memory, where it lies, and in what order the kernels run.

Rows go through in blocks. In a *pass*, each thread takes its share of a block's rows through
every row kernel; then the threads share out the sums over those rows, by output element. So no
value depends on the number of threads, and memory does not grow with the rows. A sum that feeds
back into the rows, as in batch normalisation, takes a further pass.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from theano_wrapper.backends.memory import CACHE_LINE
from theano_wrapper.backends.native.ir import ROWS, SCALAR, Node, Shape
from theano_wrapper.backends.native.mathematics import LIBM

# Matrices with fewer columns than this are stored by column, and vectorised along the rows.
NARROW = 16
BLOCK_ROWS = 256
_BLOCK_BYTES = 2**25
# Bytes left unused around each buffer. The fuzzer raises this, and checks that they stay so.
GAP = 0

_COMPUTED = ("map", "const", "count", "iota")
_VIEWS = ("transpose", "reshape")
COSTLY = {"exp", "expm1", "log", "log1p", "tanh", "erf", "sigmoid", "softplus", "checked", *LIBM}


class View(NamedTuple):
    """Where a matrix lies. ``home`` is "work", "table", "argument", or "rows" for one with rows."""

    home: str
    place: int
    strides: tuple[int, int]
    dtype: str
    offset: int = 0

    def shifted(self, columns: int) -> "View":
        return self._replace(offset=self.offset + columns * self.strides[1])


@dataclass(eq=False)
class Task:
    """One kernel: nodes of one shape to compute, and where to put each.

    A ``copy`` evaluates its nodes as its operands would, instead of producing them afresh.
    """

    nodes: list[Node]
    targets: list[View] = field(default_factory=list)
    copy: bool = False
    reads: list[Node] = field(default_factory=list)
    writes: list[Node] = field(default_factory=list)

    @property
    def node(self) -> Node:
        return self.nodes[0]

    @property
    def sums_rows(self) -> bool:
        return not self.node.has_rows and any(x.has_rows for x in self.node.args) and not self.copy


@dataclass
class Pass:
    """The kernels for each block of rows. Those in ``repeats`` already ran in an earlier pass."""

    rows: list[Task]
    sums: list[Task]
    repeats: set[Task]


def ancestors(roots: Iterable[Node]) -> list[Node]:
    """List ``roots`` and all that they depend on, operands first."""
    found, stack = set(roots), list(roots)
    while stack:
        fresh = set(stack.pop().args) - found
        found |= fresh
        stack += fresh
    return sorted(found, key=lambda node: node.number)


def dense_strides(shape: Shape) -> tuple[int, int]:
    """Return the strides of a C-ordered array. An axis of length 1 has none."""
    return (shape[1] if shape[0] != 1 else 0, int(shape[1] != 1))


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
        results = [Task([node], [self._argument(slot, node)], copy=True) for slot, node in outputs]
        self.nodes = ancestors([*(node for _, node in outputs), *updates.values()])
        self.updated = set(updates)
        commits = self._group(updates)
        self.stored: set[Node] = set()
        self._choose_stored([*results, *commits])

        self.tasks = {
            node: Task([node], writes=[node])
            for node in self.nodes
            if node in self.stored and not self._is_given(node)
        }
        for task in [*self.tasks.values(), *results, *commits]:
            task.reads = self._reads(task)
        self.order: list[Task | Pass] = [*self._schedule(results), *commits]

        row_bytes = sum(_bytes(x.dtype, x.shape[1]) for x in self.tasks if x.has_rows)
        self.block = min(BLOCK_ROWS, max(NARROW, _BLOCK_BYTES // max(row_bytes, 1)))
        self.views: dict[Node, View] = {}
        self.tables: list[np.ndarray] = []
        self.extents: list[tuple[int, int]] = []
        self.workspace = GAP
        self._place_buffers()

    @staticmethod
    def _argument(slot: int, node: Node) -> View:
        home = "rows" if node.has_rows else "argument"
        return View(home, slot, dense_strides(node.shape), node.dtype)

    @staticmethod
    def _is_given(node: Node) -> bool:
        return node.op in ("table", "csr") or (node.op == "input" and not node.has_rows)

    def _group(self, updates: Mapping[Node, Node]) -> list[Task]:
        """Fuse updates that read each other's inputs, so that none sees a half-written one."""
        groups: list[tuple[set[Node], list[Node]]] = []
        for old, new in updates.items():
            linked, stack = {old}, [new]
            while stack:
                node = stack.pop()
                if node.shape == old.shape and node not in linked:
                    linked.add(node)
                    stack += node.args if node.op == "map" else ()
            linked &= self.updated
            touching = [g for g in groups if g[0] & linked or g[1][0].shape == old.shape == SCALAR]
            groups = [group for group in groups if group not in touching]
            members = [*(member for group in touching for member in group[1]), old]
            groups.append((linked.union(*(group[0] for group in touching)), members))
        tasks = [
            Task(
                [updates[x] for x in olds],
                [self._argument(x.attr, x) for x in olds],
                True,
                [],
                olds,
            )
            for _, olds in groups
        ]
        # What can be broadcast is overwritten only after everything that it could reach.
        return sorted(tasks, key=lambda task: task.node.shape.count(1))

    def _choose_stored(self, sinks: list[Task]) -> None:
        """Give memory to what must have it, and to what would be costly to compute repeatedly."""
        users: dict[Node, set[tuple[object, Shape]]] = defaultdict(set)
        addressed: set[Node] = set()
        reshaped: set[Node] = set()
        for sink in sinks:
            for node in sink.nodes:
                users[node].add((sink, node.shape))
            # An output that lies across the vectors is copied out in a loop of its own.
            if sink.node.has_rows and 1 < sink.node.shape[1] < NARROW:
                addressed.add(sink.node)
        for node in reversed(self.nodes):
            if node.op in _VIEWS:
                crosswise = node.op == "transpose" and 1 not in node.shape
                keep = bool(users[node]) and (crosswise or node.args[0].op in _VIEWS)
                keep |= bool(users[node]) and node.args[0] in self.updated
                # A reshape needs its argument in C order.
                keep |= node in reshaped
                reshaped.update(node.args if node.op == "reshape" else ())
            elif node.op in _COMPUTED:
                keep = node in addressed or self._worth_storing(node, users[node])
            else:
                keep = node.op != "one_hot"
            if keep:
                self.stored.add(node)
            if node.op == "map":
                for x in node.args:
                    users[x] |= {(node, node.shape)} if keep else users[node]
            elif node.op in ("reduce", "join"):
                for x in node.args:
                    users[x].add((node, x.shape))
            else:
                addressed.update(node.args)

    @staticmethod
    def _worth_storing(node: Node, users: set[tuple[object, Shape]]) -> bool:
        if node.op != "map":
            return False
        if node.shape == SCALAR:
            return node.attr[0] in LIBM and len(users) > 1
        costly = node.attr[0] in COSTLY or (node.attr[0] in ("div", "sqrt") and "f" in node.dtype)
        return costly and (len(users) > 1 or any(shape != node.shape for _, shape in users))

    def inlined(self, roots: Iterable[Node]) -> tuple[list[Node], list[Node]]:
        """Return the nodes that a kernel works out for ``roots``, and the stored ones it reads."""
        found, stack = set(roots), list(roots)
        while stack:
            node = stack.pop()
            fresh = set() if node in self.stored else set(node.args) - found
            found |= fresh
            stack += fresh
        ordered = sorted(found, key=lambda node: node.number)
        return [x for x in ordered if x not in self.stored], [
            x for x in ordered if x in self.stored
        ]

    def _reads(self, task: Task) -> list[Node]:
        return self.inlined(task.nodes if task.copy else task.node.args)[1]

    def _schedule(self, results: list[Task]) -> list[Task | Pass]:
        """Order the kernels. Each sum over rows joins the latest pass that it can."""
        tasks = [*self.tasks.values(), *results]
        later: dict[Task, int] = defaultdict(int)
        for task in reversed(tasks):
            ends_pass = task.sums_rows or (task.copy and task.node.has_rows)
            for source in self._sources(task):
                crossing = not source.node.has_rows and (ends_pass or task.node.has_rows)
                later[source] = max(later[source], later[task] + crossing)
        ends = [t for t in tasks if t.sums_rows or (t.copy and t.node.has_rows)]

        order: list[Task | Pass] = []
        done: set[Task] = set()
        for remaining in [*sorted({later[task] for task in ends}, reverse=True), None]:
            wave: dict[Task, int] = {}
            for task in tasks:
                sources = self._sources(task)
                free = not task.node.has_rows and not task.sums_rows and task not in done
                if free and all(x in done or x in wave for x in sources):
                    wave[task] = 1 + max((wave.get(x, 0) for x in sources), default=0)
            order += sorted(wave, key=wave.__getitem__)
            done.update(wave)
            if remaining is None:
                break
            needed = {task for task in ends if later[task] == remaining}
            for task in reversed(tasks):
                if task in needed:
                    needed.update(x for x in self._sources(task) if x.node.has_rows)
            rows = [task for task in tasks if task in needed and not task.sums_rows]
            sums = [task for task in tasks if task in needed and task.sums_rows]
            order.append(Pass(rows, sums, needed & done))
            done |= needed
        return order

    def _sources(self, task: Task) -> list[Task]:
        return [self.tasks[node] for node in task.reads if node in self.tasks]

    def _place_buffers(self) -> None:
        for node in self.nodes:
            if node.op == "table":
                self.views[node] = View(
                    "table", len(self.tables), dense_strides(node.shape), node.dtype
                )
                self.tables.append(node.attr)
            elif node.op == "input" and not node.has_rows:
                self.views[node] = self._argument(node.attr, node)
        passes = [item for item in self.order if isinstance(item, Pass)]
        repeated = {x for p in passes for task in p.repeats for x in task.writes}
        for step in passes:
            last_use = {x: task for task in [*step.rows, *step.sums] for x in task.reads}
            spare: dict[tuple[Shape, str], list[View]] = defaultdict(list)
            for task in step.rows:
                dying = [x for x in task.reads if last_use[x] is task and x in self.tasks]
                dying = [x for x in dying if x.has_rows and x not in repeated]
                # A map reads each element before writing it, so it may take its operand's place.
                early = dying if task.node.op == "map" else []
                for x in early:
                    spare[x.shape, x.dtype].append(self.views[x])
                for x in task.writes:
                    pool = [] if x in repeated else spare[x.shape, x.dtype]
                    if x not in self.views:
                        self.views[x] = pool.pop() if pool else self._allocate(x)
                for x in [] if early else dying:
                    spare[x.shape, x.dtype].append(self.views[x])
        for node, task in self.tasks.items():
            if node not in self.views:
                self.views[node] = self._allocate(node)
            task.targets = [self.views[node]]

    def _allocate(self, node: Node) -> View:
        height, width = node.shape
        if height != ROWS:
            strides, count = dense_strides(node.shape), height * width
        elif width < NARROW:
            pitch = _pitch(self.block, node.dtype)
            strides, count = (1, pitch if width > 1 else 0), pitch * width
        else:
            pitch = _pitch(width, node.dtype)
            strides, count = (pitch, 1), pitch * self.block
        view, size = View("work", self.workspace, strides, node.dtype), _bytes(node.dtype, count)
        self.extents.append((self.workspace, self.workspace + size))
        self.workspace += math.ceil(size / CACHE_LINE) * CACHE_LINE + GAP
        return view

    def view(self, node: Node) -> View:
        """Return where a stored node, or a view of one, can be read."""
        if node in self.stored:
            return self.views[node]
        return self.view_through(node)

    def view_through(self, node: Node) -> View:
        """Return the memory of a transpose's, reshape's or window's argument, seen as that node."""
        source = self.view(node.args[0])
        if node.op == "window":
            shifted = source.shifted(node.attr)
            return shifted._replace(
                strides=(source.strides[0], source.strides[1] * (node.shape[1] > 1))
            )
        flipped = (source.strides[1], source.strides[0])
        return source._replace(
            strides=flipped if node.op == "transpose" else dense_strides(node.shape)
        )


def _bytes(dtype: str, count: int) -> int:
    return np.dtype(dtype).itemsize * count


def _pitch(count: int, dtype: str) -> int:
    """Round up to an odd number of cache lines, so that rows spread over all the cache's sets."""
    return (math.ceil(_bytes(dtype, count) / CACHE_LINE) | 1) * CACHE_LINE // _bytes(dtype, 1)
