"""The function that runs a plan's kernels in order, on one thread of a team."""

import math
from typing import Any, NamedTuple

import numpy as np

from theano_wrapper.backends.native import runtime
from theano_wrapper.backends.native.assembler import Code, Module
from theano_wrapper.backends.native.fusion import Task, reach
from theano_wrapper.backends.native.gemm import gemm_machine
from theano_wrapper.backends.native.ir import ROWS, SCALAR, Node
from theano_wrapper.backends.native.jit import Target
from theano_wrapper.backends.native.kernels import write_kernel
from theano_wrapper.backends.native.loops import Kernel
from theano_wrapper.backends.native.mathematics import COSTLY, LIBM
from theano_wrapper.backends.native.plan import Plan, View
from theano_wrapper.backends.native.records import Member
from theano_wrapper.backends.native.schedule import Pass
from theano_wrapper.backends.native.values import Value

# Work is counted in the time of one floating-point operation inside a matrix product.
_MOVE, _CHEAP_OP, _COSTLY_OP, _LIBM_OP, _CALL = 6, 1, 40, 2000, 2000
_ENTRIES_PER_SPARSE_ROW = 64
# Less work than this is not worth sharing out.
_SOLO_WORK = 20_000


def work(plan: Plan, task: Task) -> tuple[int, bool]:
    """Estimate the work of a task, and tell whether that is for each row."""
    node, op = task.node, "copy" if task.slots else task.node.op
    if op == "dot":
        each, sizes = 2, [*node.shape, node.args[0].shape[1]]
    elif op == "sparse_dot":
        each, sizes = 3 * _MOVE * _ENTRIES_PER_SPARSE_ROW, [ROWS, node.shape[1]]
    else:
        steps = [x for x in reach(task.operands, plan.stored) if x.shape != SCALAR]
        names = [x.attr[0] for x in (*task.writes, *set(steps) - plan.stored) if x.op == "map"]
        each = _MOVE * (len(plan.stored.intersection(steps)) + len(task.nodes)) + sum(
            _LIBM_OP if name in LIBM else _COSTLY_OP if name in COSTLY else _CHEAP_OP
            for name in names
        )
        sizes = list(node.args[0].shape if op == "reduce" else node.shape)
    return each * abs(math.prod(sizes)), ROWS in sizes


class Stage(NamedTuple):
    """What a caller needs to know of a stage function.

    In a ``separable`` stage, each thread can take its own rows from start to end.
    """

    name: str
    fixed_work: int
    row_work: int
    block: int
    separable: bool
    # The constants that the code points to.
    tables: list[np.ndarray]

    def step_work(self, rows: int) -> int:
        """Return the work that the threads share between meetings, for a batch of ``rows``."""
        return self.fixed_work // max(1, rows // self.block) + self.row_work * min(rows, self.block)


class StageWriter:
    """Writes ``stage(frame, member, index, begin, end, count)``, which returns 1 if interrupted.

    ``frame`` holds the arguments' addresses. The stage works on positions ``begin`` to ``end`` of a
    batch of ``count`` rows. If ``indexed``, ``index`` gives the row of the data at each position.
    """

    def __init__(self, module: Module, plan: Plan, target: Target, indexed: bool) -> None:
        self.module, self.plan, self.target, self.indexed = module, plan, target, indexed
        self.code = code = Code(module)
        self.frame, self.member, index = (code.parameter("ptr") for _ in range(3))
        self.begin, self.end, count = (code.parameter("int64") for _ in range(3))
        self.thread, self.threads = (self._field(f) for f in (Member.NUMBER, Member.SIZE))
        self.workspace = self._field(Member.WORKSPACE, "ptr")
        self.values: dict[Any, Any] = {"index": index, "count": count}
        self.values.update(fault=self._field(Member.FAULT, "ptr"), last=self._field(Member.LAST))
        self._unsettled: list[tuple[Task, bool]] = []

        alone = [item for item in plan.order if isinstance(item, Task)]
        self.fixed_work = sum(work(plan, task)[0] for task in alone)
        self.row_work = sum(work(plan, t)[0] for p in plan.passes for t in (*p.rows, *p.sums))
        self.overhead = _CALL * (len(plan.makers) + 1)
        separable = not any(p.sums for p in plan.passes) and not any(t.slots for t in alone)

        for item in plan.order:
            if isinstance(item, Pass):
                self._pass(item)
            else:
                self._settle(item, work(plan, item)[0] < _SOLO_WORK)
                self._run(item)
        if self._unsettled:
            self._barrier()
        name, tables = module.add(code), plan.tables
        self.stage = Stage(name, self.fixed_work, self.row_work, plan.block, separable, tables)

    def _field(self, field: int, dtype: str = "int64") -> Value:
        return self.member.at(int(field), "int64").load(dtype)

    def _call_runtime(self, name: str, *args: Value) -> None:
        target = self.target
        self.module.imports[name] = lambda: runtime.machine(target).address(name)
        self.code.leave_if(self.code.call(name, [self.member, *args], "int64").ne(0))

    def _barrier(self) -> None:
        with self.code.when(self.threads > 1):
            self._call_runtime("barrier")
        self._unsettled.clear()

    def _settle(self, task: Task, solo: bool) -> None:
        """Wait for the team if ``task`` touches what another thread may still be working on."""
        touched = {*task.reads, *task.writes}
        if any(
            not (solo and other_solo)
            and (touched.intersection(other.writes) or set(task.writes).intersection(other.reads))
            for other, other_solo in self._unsettled
        ):
            self._barrier()
        self._unsettled.append((task, solo))

    def _pass(self, step: Pass) -> None:
        code, block = self.code, self.plan.block
        reads = [node for task in (*step.rows, *step.sums) for node in task.reads]
        self._settle(Task([], reads=reads), solo=False)
        # One block runs even without rows, so that sums start from zero.
        with code.loop(self.begin, self.end.at_least(self.begin + 1), block) as start:
            rows = (self.end - start).at_most(block)
            self._call_runtime("tick", rows * self.row_work + (self.fixed_work + self.overhead))
            self.values.update(start=start, block_rows=rows)
            self.own_rows = self._share(rows, 16)
            for task in step.rows:
                # With a single block, what an earlier pass computed is still there.
                with code.when(self.end - self.begin > block if task in step.repeats else True):
                    self._run(task)
            if step.sums:
                self._barrier()
            for task in step.sums:
                self._run(task)
            self._barrier()

    def _share(self, extent: Any, grain: int) -> tuple[Any, Any]:
        """Return this thread's part of ``range(extent)``, cut at multiples of ``grain``."""
        code = self.code
        low, high = code.cell(0), code.cell(extent)
        with code.when(self.threads > 1):

            def cut(thread: Value) -> Value:
                place = (thread * extent // self.threads + (grain // 2 - 1)) & -grain
                return thread.eq(self.threads).where(extent, place.at_most(extent))

            low.value, high.value = cut(self.thread), cut(self.thread + 1)
        return code.release(low), code.release(high)

    def _pointer(self, home: str, place: int) -> Value:
        if home == "work":
            return self.workspace.at(place, "uint8")
        if home == "table":
            return self.code.const(self.plan.tables[place].ctypes.data, "ptr")
        return self.frame.at(place, "ptr").load("ptr")

    def _run(self, task: Task) -> None:
        amount, per_row = work(self.plan, task)
        solo = not per_row and amount < _SOLO_WORK
        if task.node.op == "dot" and not task.slots:
            with self.code.when(self.thread.eq(0) if solo else True):
                self._multiply(task.node, self.plan.view(task.node), solo)
            return
        # A kernel without a loop is not worth optimising, so it stays beside this function.
        looped = any(x.shape != SCALAR for x in (task.node, *task.operands))
        home = self.module.library if looped and self.module.library else self.module
        kernel = Kernel(Code(home), self.plan, self.target, self.indexed)
        write_kernel(kernel, task)
        name = "@" * (home is self.module) + home.add(kernel.code)
        solo = solo or kernel.extent == 1
        # Small sums go to the last thread, since the first has the other odd jobs.
        owner = self.threads - 1 if task.sums_rows else 0
        with self.code.when(self.thread.eq(owner) if solo else True):
            low, high = self._part(kernel.extent, solo)
            values = {**self.values, "low": low, "high": high}
            args = [self._pointer(*x) if isinstance(x, tuple) else values[x] for x in kernel.needs]
            self.code.call(name, args, "int64")

    def _part(self, extent: int, solo: bool, grain: int = 16) -> tuple[Any, Any]:
        if extent == ROWS:
            return self.own_rows
        return (0, extent) if solo else self._share(extent, grain)

    def _multiply(self, node: Node, c: View, solo: bool) -> None:
        a, b = (self.plan.view(x) for x in node.args)
        (m, n), k = node.shape, node.args[0].shape[1]
        if c.strides[1] != 1:
            # A result stored by column is the transposed product, stored by row.
            a, b, c = b.transposed(), a.transposed(), c.transposed()
            m, n = n, m
        # Each thread reads all of one operand, so that should be the smaller one.
        by_rows = m == ROWS or (n != ROWS and m >= n)
        low, high = self._part(m if by_rows else n, solo, 2 if by_rows else 16)
        top, left = (low, 0) if by_rows else (0, low)
        m, n = (high - low, n) if by_rows else (m, high - low)

        def corner(view: View, row: Any, column: Any) -> Value:
            offset = view.offset + row * view.strides[0] + column * view.strides[1]
            return self._pointer(view.home, view.place).at(offset, view.dtype)

        inner = [self.values["block_rows"], self.values["start"]] if k == ROWS else [k, 0]
        operands = [corner(a, top, 0), *a.strides, corner(b, 0, left), *b.strides]
        gemm, target = f"gemm_{node.dtype}", self.target
        self.module.imports[gemm] = lambda: gemm_machine(target, node.dtype).address("gemm")
        self.code.call(gemm, [corner(c, top, left), c.strides[0], *operands, m, n, *inner], "int64")
