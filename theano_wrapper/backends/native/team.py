"""Native code for a team of threads: starting it, its barrier, and stopping on a signal.

Threads are started and joined inside each call, so none outlives it and ``fork`` is safe.
"""

import ctypes
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from theano_wrapper.backends.native.assembler import Code, Module
from theano_wrapper.backends.native.jit import Target
from theano_wrapper.backends.native.records import INTERRUPTED, Job, Member, Record, Team
from theano_wrapper.backends.native.values import Value

MAX_THREADS = 64 if os.name == "posix" else 1

# The clock is read after this much work, in the units of ``stage.work``. Signals are looked for
# once in each period, since that means waiting for the GIL.
_CLOCK_WORK, _POLL_NANOSECONDS = 2**25, 25_000_000
_SPINS_BEFORE_YIELD = 200

_MEMBER_BYTES, _TEAM_BYTES = 256, 192


def _c_function(library: Any, name: str) -> int:
    return ctypes.cast(getattr(library, name), ctypes.c_void_p).value or 0


class TeamWriter:
    """Writes the functions ``barrier``, ``tick`` and ``launch`` into a module."""

    def __init__(self, module: Module, target: Target) -> None:
        self.module, self.target = module, target
        for write in (self._barrier, self._tick, self._launch):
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

    def _clock(self, scratch: Value) -> Value:
        """Return the time in nanoseconds, or 0 where there is no clock. ``scratch`` is 16 bytes."""
        now, clock = Record(scratch), getattr(time, "CLOCK_MONOTONIC", 0)
        now[0] = now[1] = 0
        self._libc("clock_gettime", [self.code.const(clock, "int32"), scratch])
        return now[0] * 10**9 + now[1]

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
            code, member = self.code, Record(address)
            team, goal = Record(member.pointer(Member.TEAM)), member[Member.ARRIVALS]
            member[Member.ARRIVALS] = goal = goal + member[Member.SIZE]
            code.emit(f"atomicrmw add {team.at(Team.COUNTER)}, i64 1 acq_rel", "int64")
            with self._spinning() as again:
                code.leave_if(team.watch(Team.COUNTER) >= goal, 0)
                again(team.watch(Team.ABORT).eq(0))
            code.leave_if(code.const(1, "bool"))

    def _tick(self) -> None:
        """Count work done, now and then run Python's signal handlers, and return 1 to stop."""
        with self._function("tick", "ptr", "int64") as (address, work):
            code, member = self.code, Record(address)
            team, job = Record(member.pointer(Member.TEAM)), Record(member.pointer(Member.JOB))
            state, scratch = member.pointer(Member.PYTHON_STATE), code.stack(16)
            # Only the calling thread has a Python state, and only it decides to stop.
            code.leave_if(state.eq(0), team.watch(Team.ABORT))
            member[Member.SPENT] = spent = member[Member.SPENT] + work
            with code.when(job[Job.CANCEL].ne(0)):
                team.publish(Team.ABORT, Record(job.pointer(Job.CANCEL)).watch(0))
            with code.when((spent > _CLOCK_WORK) & job[Job.MAIN_THREAD].ne(0)):
                period = self._clock(scratch) // _POLL_NANOSECONDS
                with code.when(period.eq(0) | period.ne(member[Member.PERIOD])):
                    self._python("PyEval_RestoreThread", [state])
                    raised = self._python("PyErr_CheckSignals", [], "int32")
                    self._python("PyEval_SaveThread", [], "ptr")
                    with code.when(raised.ne(0)):
                        team.publish(Team.ABORT, 1)
                member[Member.SPENT], member[Member.PERIOD] = 0, period
            code.leave_if(team.watch(Team.ABORT).ne(0))

    def _join_team(self, member: Record) -> Record:
        """Wait until it is known how many threads could be started, and return the job."""
        team = Record(member.pointer(Member.TEAM))
        with self.code.when(team.watch(Team.SIZE).eq(0)), self._spinning() as again:
            again(team.watch(Team.SIZE).eq(0))
        member[Member.SIZE] = team[Team.SIZE]
        return Record(member.pointer(Member.JOB))

    def _launch(self) -> None:
        """Run ``main`` on a team of threads, and return the fault or INTERRUPTED or 0."""
        kinds = ["ptr", "ptr", "ptr", "ptr", "int64", "int64"]
        with self._function("launch", *kinds) as (main, job, workspace, frame, rows, release):
            code = self.code
            team = Record(code.stack(_TEAM_BYTES))
            members = code.stack(MAX_THREADS * _MEMBER_BYTES)
            for word in Team:
                team[word] = 0
            size, null = code.cell(0), code.const(0, "ptr")
            fields = {
                Member.WORKSPACE: workspace,
                Member.FAULT: team.at(Team.FAULT),
                Member.JOB: job,
            }
            fields |= {Member.TEAM: team.address, Member.FRAME: frame, Member.ROWS: rows}
            with code.loop(0, Record(job)[Job.THREADS].at_least(1).at_most(MAX_THREADS)):
                member = Record(members.at(size.value * _MEMBER_BYTES, "uint8"))
                for field in Member:
                    member[field] = size.value if field is Member.NUMBER else fields.get(field, 0)
                failed = code.cell(code.const(0, "int32"))
                with code.when(size.value > 0):
                    args = [member.at(Member.HANDLE), null, main, member.address]
                    failed.value = self._libc("pthread_create", args)
                size.value += failed.value.eq(0).to("int64")
            team.publish(Team.SIZE, size.value)
            first = Record(members)
            with code.when(release.ne(0)):
                first[Member.PYTHON_STATE] = self._python("PyEval_SaveThread", [], "ptr")
            code.call(main, [members], "int64")
            with code.loop(1, size.value) as i:
                handle = Record(members.at(i * _MEMBER_BYTES, "uint8"))[Member.HANDLE]
                self._libc("pthread_join", [handle, null])
            with code.when(release.ne(0)):
                self._python("PyEval_RestoreThread", [first.pointer(Member.PYTHON_STATE)])
            code.leave_if(
                code.const(1, "bool"), team[Team.ABORT].ne(0).where(INTERRUPTED, team[Team.FAULT])
            )
