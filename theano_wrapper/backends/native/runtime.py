"""Native code that every graph shares: argument checks, threads, interrupts and the epoch loop.

Threads are started and joined inside each call, so none outlives it and ``fork`` is safe.
"""

import ctypes
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum, auto
from functools import cache
from typing import Any

import numpy as np

from theano_wrapper.backends.native.assembler import Code, Module, Value
from theano_wrapper.backends.native.jit import Machine, Target
from theano_wrapper.backends.native.shuffle import shuffle_module

MAX_THREADS = 64 if os.name == "posix" else 1

# What a call returns, besides 0 for success and the faults of ``ir``.
MISMATCH, TOO_BIG, INTERRUPTED = -1, -2, -3

# In the units of ``stage.work``: when to release the GIL, when threads may be worth starting,
# and how often to read the clock.
_RELEASE_WORK, BIG_WORK, _CLOCK_WORK = 2**22, 2**25, 2**25
# Signals are looked for once in each period, since that means waiting for the GIL.
_POLL_NANOSECONDS = 25_000_000
_SPINS_BEFORE_YIELD = 200

# In an argument's description: a length that must be the row count, and one that may be anything.
SAME_ROWS, ANY_LENGTH = -1, -2


class _Fields(IntEnum):
    """Positions in a record of 64-bit words."""

    @staticmethod
    def _generate_next_value_(name: str, start: int, count: int, last_values: list[int]) -> int:
        return count


class Job(_Fields):
    """What a team of threads is to do. The first fields describe a plain call."""

    STEP = auto()
    SIGNATURE = auto()
    FIXED_WORK = auto()
    ROW_WORK = auto()
    # The bytes between threads' workspaces if each takes its own rows, and otherwise 0.
    STRIDE = auto()
    # 0 asks a plain call to come back with TOO_BIG if threads could pay.
    THREADS = auto()
    MAIN_THREAD = auto()
    CANCEL = auto()
    VALIDATE = auto()
    FINISH = auto()
    FRAME = auto()
    ORDER = auto()
    ROWS = auto()
    BATCH = auto()
    SHUFFLER = auto()
    VALID_FRAME = auto()
    VALID_ORDER = auto()
    VALID_ROWS = auto()
    EPOCHS = auto()
    RECORD = auto()
    RECORDS = auto()
    RECORD_WIDTH = auto()


class Member(_Fields):
    """One thread's own record."""

    NUMBER = auto()
    SIZE = auto()
    WORKSPACE = auto()
    FAULT = auto()
    # The last position of the index that may be read.
    LAST = auto()
    TEAM = auto()
    JOB = auto()
    FRAME = auto()
    ROWS = auto()
    ARRIVALS = auto()
    SPENT = auto()
    PERIOD = auto()
    PYTHON_STATE = auto()
    HANDLE = auto()


_MEMBER_BYTES = 128
# The team's shared words. The barrier's counter has a cache line to itself.
_COUNTER, _ABORT, _FAULT, _SIZE, _TEAM_BYTES = 0, 16, 17, 18, 192


class _Record:
    """Reads and writes the words at an address."""

    def __init__(self, address: Value) -> None:
        self.address = address

    def at(self, field: Any) -> Value:
        return self.address.at(field if isinstance(field, Value) else int(field), "int64")

    def __getitem__(self, field: Any) -> Value:
        return self.at(field).load("int64")

    def __setitem__(self, field: Any, value: Any) -> None:
        self.at(field).store(value)

    def pointer(self, field: Any) -> Value:
        return self.at(field).load("ptr")

    def watch(self, field: int) -> Value:
        """Read a word that another thread writes."""
        return self.address.code.emit(
            f"load atomic i64, {self.at(field)} acquire, align 8", "int64"
        )

    def publish(self, field: int, value: Any) -> None:
        code = self.address.code
        code.lines.append(f"store atomic {code.number(value)}, {self.at(field)} release, align 8")


def _c_function(library: Any, name: str) -> int:
    return ctypes.cast(getattr(library, name), ctypes.c_void_p).value or 0


class _Runtime:
    def __init__(self, target: Target) -> None:
        self.target, self.module = target, Module(optimise=False, library=shuffle_module())
        for write in (self._bind, self._barrier, self._tick):
            write()
        for write in (self._apply, self._train, self._launch, self._call, self._loop):
            write()

    @contextmanager
    def _function(self, name: str, *kinds: str) -> Iterator[list[Value]]:
        self.code = Code(self.module)
        yield [self.code.parameter(kind) for kind in kinds]
        self.module.add(self.code, name)

    def _python(self, name: str, args: list[Value], dtype: str = "void") -> Value:
        return self.code.call(_c_function(ctypes.pythonapi, name), args, dtype)

    def _libc(self, name: str, args: list[Value]) -> Value:
        if os.name != "posix":
            return self.code.const(1, "int32")
        return self.code.call(_c_function(ctypes.CDLL(None), name), args, "int32")

    def _own(self, name: str, *args: Any) -> Value:
        return self.code.call(f"@{name}", args, "int64")

    def _bind(self) -> None:
        """Put a tuple's data addresses in a frame and return the row count, or return MISMATCH.

        A signature is the number of arrays, then each one's type character, required flags, rank
        and two lengths. The offsets are those of NumPy's PyArrayObject and PyArray_Descr.
        """
        with self._function("bind", "ptr", "ptr", "ptr") as (signature, arrays, frame):
            code, head = self.code, object.__basicsize__
            count, rows = _Record(signature)[0], code.cell(-1)
            code.leave_if(self._python("PyTuple_Size", [arrays], "int64").ne(count), MISMATCH)
            with code.loop(0, count) as i:
                wanted = _Record(signature.at(i * 5 + 1, "int64"))
                item = self._python("PyTuple_GetItem", [arrays, i], "ptr")
                code.leave_if(item.at(head - 8, "uint8").load("int64").ne(id(np.ndarray)), MISMATCH)
                array = _Record(item.at(head, "uint8"))
                rank, flags = (array.at(field).load("int32").to("int64") for field in (1, 6))
                letters = array.pointer(5).at(head + 9, "uint8")
                letter, byte_order = (letters.at(j, "uint8").load("uint8") for j in (0, 1))
                wrong = letter.to("int64").ne(wanted[0]) | byte_order.eq(ord(">"))
                wrong |= (flags & wanted[1]).ne(wanted[1]) | rank.ne(wanted[2])
                code.leave_if(wrong, MISMATCH)
                with code.loop(0, rank) as axis:
                    length, rule = _Record(array.pointer(2))[axis], wanted[axis + 3]
                    rows.value = (rule.eq(SAME_ROWS) & (rows.value < 0)).where(length, rows.value)
                    expected = rule.eq(SAME_ROWS).where(rows.value, rule)
                    code.leave_if(rule.ne(ANY_LENGTH) & length.ne(expected), MISMATCH)
                frame.at(i, "ptr").store(array.pointer(0))
            code.leave_if(code.const(1, "bool"), rows.value.at_least(0))

    @contextmanager
    def _spinning(self) -> Iterator[Any]:
        """Repeat the block politely, since the thread waited for may need this core."""
        code = self.code
        spins = code.cell(0)
        with code.repeat() as again:
            yield again
            spins.value += 1
            if self.target.is_x86:
                code.call("llvm.x86.sse2.pause", [])
            with code.when(spins.value > _SPINS_BEFORE_YIELD):
                self._libc("sched_yield", [])

    def _barrier(self) -> None:
        """Wait for the whole team. Return 1 if the job was abandoned meanwhile."""
        with self._function("barrier", "ptr") as (address,):
            code, member = self.code, _Record(address)
            team, goal = _Record(member.pointer(Member.TEAM)), member[Member.ARRIVALS]
            member[Member.ARRIVALS] = goal = goal + member[Member.SIZE]
            code.emit(f"atomicrmw add {team.at(_COUNTER)}, i64 1 acq_rel", "int64")
            with self._spinning() as again:
                code.leave_if(team.watch(_COUNTER) >= goal, 0)
                again(team.watch(_ABORT).eq(0))
            code.leave_if(code.const(1, "bool"))

    def _tick(self) -> None:
        """Count work done, now and then run Python's signal handlers, and return 1 to stop."""
        with self._function("tick", "ptr", "int64") as (address, work):
            code, member = self.code, _Record(address)
            team, job = _Record(member.pointer(Member.TEAM)), _Record(member.pointer(Member.JOB))
            state, now = member.pointer(Member.PYTHON_STATE), _Record(code.stack(16))
            now[0] = now[1] = 0
            # Only the calling thread has a Python state, and only it decides to stop.
            code.leave_if(state.eq(0), team.watch(_ABORT))
            member[Member.SPENT] = spent = member[Member.SPENT] + work
            with code.when(job[Job.CANCEL].ne(0)):
                team.publish(_ABORT, _Record(job.pointer(Job.CANCEL)).watch(0))
            with code.when((spent > _CLOCK_WORK) & job[Job.MAIN_THREAD].ne(0)):
                clock = code.const(getattr(time, "CLOCK_MONOTONIC", 0), "int32")
                no_clock = self._libc("clock_gettime", [clock, now.address]).ne(0)
                period = (now[0] * 10**9 + now[1]) // _POLL_NANOSECONDS
                with code.when(no_clock | period.ne(member[Member.PERIOD])):
                    self._python("PyEval_RestoreThread", [state])
                    raised = self._python("PyErr_CheckSignals", [], "int32")
                    self._python("PyEval_SaveThread", [], "ptr")
                    with code.when(raised.ne(0)):
                        team.publish(_ABORT, 1)
                member[Member.SPENT], member[Member.PERIOD] = 0, period
            code.leave_if(team.watch(_ABORT).ne(0))

    def _join_team(self, member: _Record) -> _Record:
        """Wait until it is known how many threads could be started, and return the job."""
        team = _Record(member.pointer(Member.TEAM))
        with self.code.when(team.watch(_SIZE).eq(0)), self._spinning() as again:
            again(team.watch(_SIZE).eq(0))
        member[Member.SIZE] = team[_SIZE]
        return _Record(member.pointer(Member.JOB))

    def _apply(self) -> None:
        """One thread's part in a plain call."""
        with self._function("apply", "ptr") as (address,):
            code, member = self.code, _Record(address)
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
            code, member, job = self.code, _Record(address), _Record(job_address)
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
                record, width = _Record(job.pointer(Job.RECORD)), job[Job.RECORD_WIDTH]
                done = record.at(0).load("float64").ne(0) | member.pointer(Member.FAULT).load(
                    "int64"
                ).ne(0)
                with code.when(leader), code.loop(0, width) as i:
                    _Record(job.pointer(Job.RECORDS))[epoch * width + i] = record[i]
                # No thread may run ahead and change what decides whether the others go on.
                with code.when(shared):
                    code.leave_if(self._own("barrier", address).ne(0))
                code.leave_if(done, 0)

        with self._function("train", "ptr") as (address,):
            scratch = self.code.stack(8)
            job = self._join_team(_Record(address))
            mode = self._float_mode(scratch)
            self._own("epochs", address, job.address)
            self._float_mode(scratch, mode)

    def _launch(self) -> None:
        """Run ``main`` on a team of threads, and return the fault or INTERRUPTED or 0."""
        kinds = ["ptr", "ptr", "ptr", "ptr", "int64", "int64"]
        with self._function("launch", *kinds) as (main, job, workspace, frame, rows, release):
            code = self.code
            team, members = (
                _Record(code.stack(_TEAM_BYTES)),
                code.stack(MAX_THREADS * _MEMBER_BYTES),
            )
            for field in (_COUNTER, _ABORT, _FAULT, _SIZE):
                team[field] = 0
            size, null = code.cell(0), code.const(0, "ptr")
            fields = {Member.WORKSPACE: workspace, Member.FAULT: team.at(_FAULT), Member.JOB: job}
            fields |= {Member.TEAM: team.address, Member.FRAME: frame, Member.ROWS: rows}
            with code.loop(0, _Record(job)[Job.THREADS].at_least(1).at_most(MAX_THREADS)):
                member = _Record(members.at(size.value * _MEMBER_BYTES, "uint8"))
                for field in Member:
                    member[field] = size.value if field is Member.NUMBER else fields.get(field, 0)
                failed = code.cell(code.const(0, "int32"))
                with code.when(size.value > 0):
                    args = [member.at(Member.HANDLE), null, main, member.address]
                    failed.value = self._libc("pthread_create", args)
                size.value += failed.value.eq(0).to("int64")
            team.publish(_SIZE, size.value)
            first = _Record(members)
            with code.when(release.ne(0)):
                first[Member.PYTHON_STATE] = self._python("PyEval_SaveThread", [], "ptr")
            code.call(main, [members], "int64")
            with code.loop(1, size.value) as i:
                handle = _Record(members.at(i * _MEMBER_BYTES, "uint8"))[Member.HANDLE]
                self._libc("pthread_join", [handle, null])
            with code.when(release.ne(0)):
                self._python("PyEval_RestoreThread", [first.pointer(Member.PYTHON_STATE)])
            code.leave_if(
                code.const(1, "bool"), team[_ABORT].ne(0).where(INTERRUPTED, team[_FAULT])
            )

    def _call(self) -> None:
        with self._function("call", "ptr", "ptr", "ptr") as (address, arrays, workspace):
            code, job = self.code, _Record(address)
            signature = job.pointer(Job.SIGNATURE)
            frame = code.emit(f"alloca ptr, {_Record(signature)[0]}", "ptr")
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
