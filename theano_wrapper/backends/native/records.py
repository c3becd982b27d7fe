"""The records of 64-bit words through which Python, the runtime and the stages talk."""

from enum import IntEnum, auto
from typing import Any

from theano_wrapper.backends.native.values import Value

# What a call returns, besides 0 for success and the faults of ``base``.
MISMATCH, TOO_BIG, INTERRUPTED = -1, -2, -3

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
    # The rows between comparisons of the team with its leader alone, or 0 for none.
    STINT = auto()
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
    # Time for each row in the last steps, and in the last that the leader took alone.
    PACE = auto()
    PACE_ALONE = auto()
    # Stints still to do alone, and how many there were.
    OWED = auto()
    SPELL = auto()


class Team(IntEnum):
    """The words that threads share. The barrier's counter has its cache lines to itself."""

    COUNTER = 0
    ABORT = 16
    FAULT = 17
    SIZE = 18
    POSITION = 19


class Record:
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
