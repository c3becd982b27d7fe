"""Native code that every graph shares: the argument check, a plain call, and the epoch loop."""

import ctypes
from functools import cache
from typing import Any

import numpy as np

from theano_wrapper.backends.native.assembler import Module, Value
from theano_wrapper.backends.native.jit import Machine, Target
from theano_wrapper.backends.native.records import (
    ANY_LENGTH,
    MISMATCH,
    SAME_ROWS,
    TOO_BIG,
    Job,
    Member,
    Record,
)
from theano_wrapper.backends.native.shuffle import shuffle_module
from theano_wrapper.backends.native.team import TeamWriter

# In the units of ``stage.work``: when to release the GIL, and when threads may be worth starting.
_RELEASE_WORK, BIG_WORK = 2**22, 2**25


class _Runtime(TeamWriter):
    def __init__(self, target: Target) -> None:
        super().__init__(Module(optimise=False, library=shuffle_module()), target)
        for write in (self._bind, self._apply, self._train, self._call, self._loop):
            write()

    def _bind(self) -> None:
        """Put a tuple's data addresses in a frame and return the row count, or return MISMATCH.

        A signature is the number of arrays, then each one's type character, required flags, rank
        and two lengths. The offsets are those of NumPy's PyArrayObject and PyArray_Descr.
        """
        with self._function("bind", "ptr", "ptr", "ptr") as (signature, arrays, frame):
            code, head = self.code, object.__basicsize__
            count, rows = Record(signature)[0], code.cell(-1)
            code.leave_if(self._python("PyTuple_Size", [arrays], "int64").ne(count), MISMATCH)
            with code.loop(0, count) as i:
                wanted = Record(signature.at(i * 5 + 1, "int64"))
                item = self._python("PyTuple_GetItem", [arrays, i], "ptr")
                code.leave_if(item.at(head - 8, "uint8").load("int64").ne(id(np.ndarray)), MISMATCH)
                array = Record(item.at(head, "uint8"))
                rank, flags = (array.at(field).load("int32").to("int64") for field in (1, 6))
                letters = array.pointer(5).at(head + 9, "uint8")
                letter, byte_order = (letters.at(j, "uint8").load("uint8") for j in (0, 1))
                wrong = letter.to("int64").ne(wanted[0]) | byte_order.eq(ord(">"))
                wrong |= (flags & wanted[1]).ne(wanted[1]) | rank.ne(wanted[2])
                code.leave_if(wrong, MISMATCH)
                with code.loop(0, rank) as axis:
                    length, rule = Record(array.pointer(2))[axis], wanted[axis + 3]
                    rows.value = (rule.eq(SAME_ROWS) & (rows.value < 0)).where(length, rows.value)
                    expected = rule.eq(SAME_ROWS).where(rows.value, rule)
                    code.leave_if(rule.ne(ANY_LENGTH) & length.ne(expected), MISMATCH)
                frame.at(i, "ptr").store(array.pointer(0))
            code.leave_if(code.const(1, "bool"), rows.value.at_least(0))

    def _apply(self) -> None:
        """One thread's part in a plain call."""
        with self._function("apply", "ptr") as (address,):
            code, member = self.code, Record(address)
            job = self._join_team(member)
            rows, number, size = member[Member.ROWS], member[Member.NUMBER], member[Member.SIZE]
            begin, end = code.cell(0), code.cell(rows)
            with code.when(job[Job.STRIDE].ne(0) & (size > 1)):
                begin.value, end.value = rows * number // size, rows * (number + 1) // size
                member[Member.WORKSPACE] += job[Job.STRIDE] * number
                member[Member.NUMBER], member[Member.SIZE] = 0, 1
            args = [member.pointer(Member.FRAME), address, address, begin.value, end.value, rows]
            code.call(job.pointer(Job.STEP), args, "int64")

    def _float_mode(self, scratch: Value, mode: Value | None = None) -> Value:
        """Return the floating-point mode, and set ``mode`` or else flushing of subnormals."""
        code = self.code
        if self.target.is_x86:
            code.call("llvm.x86.sse.stmxcsr", [scratch])
            old = scratch.load("int32")
            scratch.store(old | 0x8040 if mode is None else mode)
            code.call("llvm.x86.sse.ldmxcsr", [scratch])
            return old
        return code.const(0, "int32")

    def _train(self) -> None:
        """One thread's part in a loop of epochs."""
        with self._function("epochs", "ptr", "ptr") as (address, job_address):
            code, member, job = self.code, Record(address), Record(job_address)
            leader, shared = member[Member.NUMBER].eq(0), member[Member.SIZE] > 1

            def run(stage: Job, frame: Job, order: Value, rows: Any) -> None:
                args = [job.pointer(frame), address, order, 0, rows, rows]
                code.leave_if(code.call(job.pointer(stage), args, "int64").ne(0))

            with code.loop(0, job[Job.EPOCHS]) as epoch:
                order, rows, batch = job.pointer(Job.ORDER), job[Job.ROWS], job[Job.BATCH]
                with code.when(job[Job.SHUFFLER].ne(0)):
                    with code.when(leader):
                        code.call("shuffle", [order, rows, job.pointer(Job.SHUFFLER)], "int64")
                    with code.when(shared):
                        code.leave_if(self._own("barrier", address).ne(0))
                with code.loop(0, rows, batch) as start:
                    member[Member.LAST] = rows - start - 1
                    run(
                        Job.STEP, Job.FRAME, order.at(start, "int64"), (rows - start).at_most(batch)
                    )
                with code.when((rows := job[Job.VALID_ROWS]) > 0):
                    member[Member.LAST] = rows - 1
                    run(Job.VALIDATE, Job.VALID_FRAME, job.pointer(Job.VALID_ORDER), rows)
                code.leave_if(job[Job.RECORDS].eq(0), 0)
                run(Job.FINISH, Job.FRAME, order, 0)
                record, width = Record(job.pointer(Job.RECORD)), job[Job.RECORD_WIDTH]
                done = record.at(0).load("float64").ne(0) | member.pointer(Member.FAULT).load(
                    "int64"
                ).ne(0)
                with code.when(leader), code.loop(0, width) as i:
                    Record(job.pointer(Job.RECORDS))[epoch * width + i] = record[i]
                # No thread may run ahead and change what decides whether the others go on.
                with code.when(shared):
                    code.leave_if(self._own("barrier", address).ne(0))
                code.leave_if(done, 0)

        with self._function("train", "ptr") as (address,):
            scratch = self.code.stack(8)
            job = self._join_team(Record(address))
            mode = self._float_mode(scratch)
            self._own("epochs", address, job.address)
            self._float_mode(scratch, mode)

    def _call(self) -> None:
        with self._function("call", "ptr", "ptr", "ptr") as (address, arrays, workspace):
            code, job = self.code, Record(address)
            signature = job.pointer(Job.SIGNATURE)
            frame = code.emit(f"alloca ptr, {Record(signature)[0]}", "ptr")
            rows = self._own("bind", signature, arrays, frame)
            code.leave_if(rows < 0, MISMATCH)
            work = job[Job.FIXED_WORK] + job[Job.ROW_WORK] * rows
            code.leave_if(job[Job.THREADS].eq(0) & (work >= BIG_WORK), TOO_BIG)
            main, release = Value(code, "@apply", "ptr"), (work > _RELEASE_WORK).to("int64")
            status = self._own("launch", main, address, workspace, frame, rows, release)
            code.leave_if(status.ne(0), status)

    def _loop(self) -> None:
        with self._function("loop", "ptr", "ptr") as (job, workspace):
            status = self._own(
                "launch", Value(self.code, "@train", "ptr"), job, workspace, job, 0, 1
            )
            self.code.leave_if(status.ne(0), status)


def runtime_module(target: Target) -> Module:
    """Return the IR of the runtime."""
    return _Runtime(target).module


@cache
def _machine(target: Target) -> Machine:
    return Machine(runtime_module(target), target)


@cache
def address(target: Target, name: str) -> int:
    """Return the address of a runtime function, which stays valid for the life of the process."""
    return _machine(target).address(name)


def entry(target: Target, name: str, *argtypes: Any) -> Any:
    """Return a runtime function that is called with the GIL, and raises what signals raise."""
    return ctypes.PYFUNCTYPE(ctypes.c_int64, *argtypes)(address(target, name))
