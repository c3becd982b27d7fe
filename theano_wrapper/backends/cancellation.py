"""Stopping compiled loops that run in other threads, which Ctrl-C does not reach."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

_local = threading.local()


class Flag:
    """A switch that native code can read."""

    def __init__(self) -> None:
        self.word = np.zeros(1, np.int64)

    def set(self) -> None:
        """Raise ``KeyboardInterrupt`` in every loop that runs under ``cancel_on(self)``."""
        self.word[0] = 1

    def is_set(self) -> bool:
        return bool(self.word[0])


_NEVER = Flag()


@contextmanager
def cancel_on(flag: Flag) -> Iterator[None]:
    """Let ``flag`` interrupt the loops that this thread runs inside the block."""
    outer, _local.flag = current_flag(), flag
    try:
        yield
    finally:
        _local.flag = outer


def current_flag() -> Flag:
    """Return the flag that this thread obeys."""
    return getattr(_local, "flag", _NEVER)


def raise_if_cancelled() -> None:
    """Raise ``KeyboardInterrupt`` if this thread's flag is set."""
    if current_flag().is_set():
        raise KeyboardInterrupt
