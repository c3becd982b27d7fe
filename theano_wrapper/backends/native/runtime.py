"""Native code that every graph shares: the argument check, and the calls that Python makes."""

import ctypes
from functools import cache
from typing import Any

import numpy as np

from theano_wrapper.backends.native.assembler import Module
from theano_wrapper.backends.native.epochs import EpochWriter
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
from theano_wrapper.backends.native.values import Value

# In the units of ``stage.work``: when to release the GIL, and when threads may be worth starting.
_RELEASE_WORK, BIG_WORK = 2**22, 2**25


class _Runtime(EpochWriter):
    def __init__(self, target: Target) -> None:
        super().__init__(Module(optimise=False, library=shuffle_module()), target)
        for write in (self._bind, self._apply, self.write_training, self._call, self._loop):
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
def machine(target: Target) -> Machine:
    """Return the runtime's code, which lives as long as the process."""
    return Machine(runtime_module(target), target)


def entry(target: Target, name: str, *argtypes: Any) -> Any:
    """Return a runtime function that is called with the GIL, and raises what signals raise."""
    return ctypes.PYFUNCTYPE(ctypes.c_int64, *argtypes)(machine(target).address(name))
