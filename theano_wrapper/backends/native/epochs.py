"""Native code for a loop of epochs, in which a team of threads works only while that pays.

What threads gain on a small step depends on how close their cores are and on what else runs, and
that changes from moment to moment. No result depends on the team's size, so the leader times
short stints of steps, and goes on alone for a while whenever that was quicker.
"""

from typing import Any

from theano_wrapper.backends.native.records import Job, Member, Record, Team
from theano_wrapper.backends.native.team import TeamWriter
from theano_wrapper.backends.native.values import Value

# The most stints that the leader does alone before it tries the team again.
_LONGEST_ALONE = 32
# The pace alone is remembered as 1/2**this better after each stint, so it is soon measured afresh.
_DOUBT = 7


class EpochWriter(TeamWriter):
    """Writes ``train``, one thread's part in a loop of epochs."""

    def write_training(self) -> None:
        for write in (self._steps, self._alone, self._epoch, self._epochs, self._train):
            write()

    def _stage(self, member: Record, stage: Job, frame: Job, order: Value, rows: Any) -> None:
        job = Record(member.pointer(Member.JOB))
        args = [job.pointer(frame), member.address, order, 0, rows, rows]
        self.code.leave_if(self.code.call(job.pointer(stage), args, "int64").ne(0))

    def _meet(self, member: Record) -> None:
        with self.code.when(member[Member.SIZE] > 1):
            self.code.leave_if(self._own("barrier", member.address).ne(0))

    def _steps(self) -> None:
        """Step through the positions from ``begin`` to ``end``, and note the time for each."""
        with self._function("steps", "ptr", "int64", "int64") as (address, begin, end):
            code, member, scratch = self.code, Record(address), self.code.stack(16)
            job = Record(member.pointer(Member.JOB))
            batch, started = job[Job.BATCH], code.cell(0)
            # The first step pays for moving the data between cores, so it is left out.
            timed = (begin + batch < end).where(begin + batch, begin)
            with code.loop(begin, end, batch) as start:
                with code.when(start.eq(timed)):
                    started.value = self._clock(scratch)
                member[Member.LAST] = job[Job.ROWS] - start - 1
                order = job.pointer(Job.ORDER).at(start, "int64")
                self._stage(member, Job.STEP, Job.FRAME, order, (end - start).at_most(batch))
            member[Member.PACE] = ((self._clock(scratch) - started.value) << 8) // (end - timed)

    def _alone(self) -> None:
        """Take the steps that the leader owes from ``begin`` on, and announce where they end."""
        with self._function("alone", "ptr", "int64") as (address, begin):
            code, member = self.code, Record(address)
            job, size = Record(member.pointer(Member.JOB)), member[Member.SIZE]
            owed = member[Member.OWED]
            end = (begin + owed * job[Job.STINT]).at_most(job[Job.ROWS])
            with code.when(end > begin):
                member[Member.SIZE] = 1
                code.leave_if(self._own("steps", address, begin, end).ne(0))
                member[Member.SIZE], member[Member.PACE_ALONE] = size, member[Member.PACE]
                member[Member.OWED] = owed - (end - begin + job[Job.STINT] - 1) // job[Job.STINT]
            Record(member.pointer(Member.TEAM)).publish(Team.POSITION, end)

    def _epoch(self) -> None:
        """Take all the steps of an epoch."""
        with self._function("epoch", "ptr") as (address,):
            code, member = self.code, Record(address)
            job, team = (Record(member.pointer(field)) for field in (Member.JOB, Member.TEAM))
            rows, stint, leader = job[Job.ROWS], job[Job.STINT], member[Member.NUMBER].eq(0)
            code.leave_if(rows.eq(0), 0)
            with code.when(leader & job[Job.SHUFFLER].ne(0)):
                args = [job.pointer(Job.ORDER), rows, job.pointer(Job.SHUFFLER)]
                code.call("shuffle", args, "int64")
            with code.when(stint.eq(0) | member[Member.SIZE].eq(1)):
                self._meet(member)
                code.leave_if(code.const(1, "bool"), self._own("steps", address, 0, rows))
            position = code.cell(0)
            with code.repeat() as again:
                with code.when(leader):
                    code.leave_if(self._own("alone", address, position.value).ne(0))
                self._meet(member)
                begin = team.watch(Team.POSITION)
                # The leader must not announce the next position before all have read this one.
                self._meet(member)
                position.value = (begin + stint).at_most(rows)
                with code.when(begin < rows):
                    code.leave_if(self._own("steps", address, begin, position.value).ne(0))
                    alone = member[Member.PACE_ALONE]
                    slower = member[Member.PACE] > alone
                    longer = (member[Member.SPELL] * 4).at_least(1).at_most(_LONGEST_ALONE)
                    member[Member.OWED] = member[Member.SPELL] = slower.where(longer, 0)
                    member[Member.PACE_ALONE] = alone - (alone >> _DOUBT)
                again(position.value < rows)

    def _epochs(self) -> None:
        with self._function("epochs", "ptr") as (address,):
            code, member = self.code, Record(address)
            job = Record(member.pointer(Member.JOB))
            with code.loop(0, job[Job.EPOCHS]) as epoch:
                code.leave_if(self._own("epoch", address).ne(0))
                with code.when((rows := job[Job.VALID_ROWS]) > 0):
                    member[Member.LAST], order = rows - 1, job.pointer(Job.VALID_ORDER)
                    self._stage(member, Job.VALIDATE, Job.VALID_FRAME, order, rows)
                code.leave_if(job[Job.RECORDS].eq(0), 0)
                self._stage(member, Job.FINISH, Job.FRAME, job.pointer(Job.ORDER), 0)
                record, width = Record(job.pointer(Job.RECORD)), job[Job.RECORD_WIDTH]
                fault = member.pointer(Member.FAULT).load("int64")
                done = record.at(0).load("float64").ne(0) | fault.ne(0)
                with code.when(member[Member.NUMBER].eq(0)), code.loop(0, width) as i:
                    Record(job.pointer(Job.RECORDS))[epoch * width + i] = record[i]
                # No thread may run ahead and change what decides whether the others go on.
                self._meet(member)
                code.leave_if(done, 0)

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
        with self._function("train", "ptr") as (address,):
            scratch = self.code.stack(8)
            self._join_team(Record(address))
            mode = self._float_mode(scratch)
            self._own("epochs", address)
            self._float_mode(scratch, mode)
