"""Compiled functions and loops, as Python calls them."""

import threading
from collections.abc import Sequence
from ctypes import c_void_p, py_object
from typing import Any

import numpy as np

from theano_wrapper.backends.base import Function, Graph, Loop, LoopGraph, Rows, fault_error
from theano_wrapper.backends.cancellation import current_flag
from theano_wrapper.backends.native import jit, resources, runtime
from theano_wrapper.backends.native.arguments import (
    conform,
    count_slots,
    describe_inputs,
    signature,
)
from theano_wrapper.backends.native.compiler import plan_graph, write_stages
from theano_wrapper.backends.native.records import INTERRUPTED, MISMATCH, TOO_BIG, Job
from theano_wrapper.backends.native.resources import borrow, give_back
from theano_wrapper.backends.shuffling import WORDS

# The least work, in the units of ``stage.work``, that a thread should have between barriers.
STEP_WORK_PER_THREAD = 2**20
# The work in a stint (see ``epochs``), and its fewest steps. Larger steps are always shared.
_STINT_WORK, _STINT_STEPS = 2**27, 3


def _failure(status: int) -> BaseException:
    if status == MISMATCH:
        return TypeError("The arrays do not have the types that the code was compiled for.")
    return KeyboardInterrupt() if status == INTERRUPTED else fault_error(status)


def _address(array: np.ndarray | None) -> int:
    return 0 if array is None else array.__array_interface__["data"][0]


def _job(fields: dict[Job, int]) -> np.ndarray:
    return np.array([fields.get(field, 0) for field in Job], np.int64)


def _supervision(threads: int) -> dict[Job, int]:
    return {
        Job.THREADS: threads,
        Job.MAIN_THREAD: threading.current_thread() is threading.main_thread(),
        Job.CANCEL: _address(current_flag().word),
    }


class NativeFunction(Function):
    """A graph compiled to machine code."""

    backend = "native"

    def __init__(self, graph: Graph) -> None:
        self._inputs = describe_inputs(graph.inputs, graph.updates)
        plan, outputs = plan_graph(graph, count_slots(self._inputs))
        target = jit.host()
        module, (self._stage,) = write_stages([plan], target, indexed=False)
        self._machine, self._size = jit.Machine(module, target), plan.workspace
        self._arguments = [*self._inputs, *outputs]
        self._signature = signature(self._arguments)
        self._outputs: list[Any] = [
            (o.layout.has_rows, o.layout.shape, np.dtype(o.dtype)) for o in outputs
        ]
        rows = [i for i, argument in enumerate(self._inputs) if argument.layout.has_rows]
        self._rows_from = rows[0] if rows else None
        self._fields = {
            Job.STEP: self._machine.address(self._stage.name),
            Job.SIGNATURE: _address(self._signature),
            Job.FIXED_WORK: self._stage.fixed_work,
            Job.ROW_WORK: self._stage.row_work,
            Job.STRIDE: max(self._size, 1) * self._stage.separable,
        }
        self._job = _job(self._fields)
        self._job_address = c_void_p(_address(self._job))
        self._call = runtime.entry(target, "call", c_void_p, py_object, c_void_p)

    def _count_rows(self, arrays: Sequence[Any]) -> int:
        if self._rows_from is None:
            return 0
        try:
            return arrays[self._rows_from].shape[0]
        except (AttributeError, IndexError):
            return (*np.shape(arrays[self._rows_from]), 0)[0]

    def __call__(self, *arrays: Any) -> list[np.ndarray]:
        rows = self._count_rows(arrays)
        outputs = [
            np.empty((rows, *shape[1:]) if has_rows else shape, dtype)
            for has_rows, shape, dtype in self._outputs
        ]
        self.into((*arrays, *outputs), 0)
        return outputs

    def into(self, arrays: tuple[Any, ...], n_outputs: int) -> None:
        workspace = borrow(self._size)
        status = self._call(self._job_address, arrays, workspace[1])
        give_back(workspace)
        if status in (MISMATCH, TOO_BIG):
            status = self._call_with_care(arrays, convert=status == MISMATCH)
        if status:
            raise _failure(status)

    def _call_with_care(self, arrays: tuple[Any, ...], convert: bool) -> int:
        """Call on converted arrays if need be, with as many threads as pay."""
        plain, stand_ins = conform(self._arguments, arrays) if convert else (arrays, [])
        stage, rows = self._stage, self._count_rows(arrays)
        wanted = 2 * (stage.fixed_work + stage.row_work * rows) // runtime.BIG_WORK
        if not stage.separable:
            wanted = min(wanted, stage.step_work(rows) // STEP_WORK_PER_THREAD)
        with resources.team(wanted) as threads:
            job = _job({**self._fields, **_supervision(threads)})
            workspace = borrow(self._size * (threads if stage.separable else 1))
            status = self._call(_address(job), plain, workspace[1])
            give_back(workspace)
        for array, stand_in in [] if status else stand_ins:
            array[...] = stand_in
        return status


class NativeLoop(Loop):
    """Epochs that run in machine code, from the shuffle to the stopping rule."""

    backend = "native"

    def __init__(self, graph: LoopGraph) -> None:
        self._state = describe_inputs(graph.state, {*graph.step, *graph.validate, *graph.finish})
        self._data = describe_inputs(graph.data, ())
        self._slots, self._width = count_slots([*self._state, *self._data]), len(graph.record)
        plans = [plan_graph(stage, self._slots)[0] for stage in graph.stages()]
        target = jit.host()
        module, stages = write_stages(plans, target, indexed=True)
        self._machine, self._size = jit.Machine(module, target), max(p.workspace for p in plans)
        self._stages = stages
        addresses = [self._machine.address(stage.name) for stage in stages]
        self._fields = dict(zip((Job.STEP, Job.VALIDATE, Job.FINISH), addresses, strict=True))
        self._signatures = signature(self._state), signature(self._data)
        self._bind = runtime.entry(target, "bind", c_void_p, py_object, c_void_p)
        self._loop = runtime.entry(target, "loop", c_void_p, c_void_p)

    def _bind_rows(self, rows: Rows | None, frame: np.ndarray) -> Sequence[np.ndarray]:
        """Put the data's addresses in ``frame``, and return the arrays that must stay alive."""
        if rows is None:
            return ()
        arrays, order = tuple(rows.arrays), rows.order
        table, place = _address(self._signatures[1]), _address(frame) + 8 * len(self._state)
        count = self._bind(table, arrays, place)
        if count < 0:
            arrays = conform(self._data, arrays)[0]
            count = self._bind(table, arrays, place)
        if count < 0 or order.dtype != np.int64 or order.ndim != 1 or not order.flags.carray:
            raise _failure(MISMATCH)
        if len(order) and order.view(np.uint64).max() >= count:
            raise IndexError(f"A row number is outside the {count} rows of the data.")
        return arrays

    def run(
        self,
        state: Sequence[np.ndarray],
        train: Rows | None,
        valid: Rows | None,
        batch_size: int,
        shuffler: np.ndarray | None,
        records: np.ndarray | None,
    ) -> None:
        frames, record = np.zeros((2, self._slots + self._width), np.int64), np.zeros(self._width)
        if self._bind(_address(self._signatures[0]), tuple(state), _address(frames)) < 0:
            conform(self._state, state)
            raise _failure(MISMATCH)
        for array, dtype, last in ((shuffler, np.uint32, WORDS + 1), (records, float, self._width)):
            fits = array is None or (array.dtype == dtype and array.shape[-1] == last)
            if not fits or not (array is None or array.flags.carray) or batch_size < 1:
                raise _failure(MISMATCH)
        frames[0, self._slots :] = range(_address(record), _address(record) + record.nbytes, 8)
        frames[1] = frames[0]
        _alive = self._bind_rows(train, frames[0]), self._bind_rows(valid, frames[1])

        fields = {**self._fields, Job.FRAME: _address(frames), Job.RECORD: _address(record)}
        fields |= {Job.EPOCHS: 1 if records is None else len(records), Job.BATCH: 1}
        fields |= {Job.RECORDS: _address(records), Job.RECORD_WIDTH: self._width}
        work = 0
        if valid is not None:
            fields |= {Job.VALID_FRAME: _address(frames[1]), Job.VALID_ROWS: len(valid.order)}
            fields[Job.VALID_ORDER] = _address(valid.order)
            work = self._stages[1].step_work(len(valid.order))
        if train is not None:
            batch_size = min(batch_size, max(len(train.order), 1))
            fields |= {Job.ORDER: _address(train.order), Job.ROWS: len(train.order)}
            fields |= {Job.BATCH: batch_size, Job.SHUFFLER: _address(shuffler)}
            work = self._stages[0].step_work(batch_size)
            steps = _STINT_WORK // max(work, 1)
            fields[Job.STINT] = batch_size * steps if steps >= _STINT_STEPS else 0
        rows = fields.get(Job.ROWS, 0) + fields.get(Job.VALID_ROWS, 0)
        total = work * fields[Job.EPOCHS] * max(1, rows // min(batch_size, self._stages[0].block))
        wanted = min(work // STEP_WORK_PER_THREAD, 2 * total // runtime.BIG_WORK)
        with resources.team(wanted) as threads:
            job, workspace = _job({**fields, **_supervision(threads)}), borrow(self._size)
            status = self._loop(_address(job), workspace[1])
            give_back(workspace)
        if status:
            raise _failure(status)
