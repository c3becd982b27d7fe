"""Lending scratch memory and cores to native calls."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

from theano_wrapper.backends.memory import aligned_bytes
from theano_wrapper.backends.native.team import MAX_THREADS

# Larger scratch memory goes back to the system after each call.
_KEPT_BYTES = 2**24

Workspace = tuple[int, int, np.ndarray]

_spare: list[Workspace] = []
# The number of native threads that each Python thread is running. A forked child has none.
_busy: dict[int, int] = {}
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_busy.clear)


def borrow(size: int) -> Workspace:
    """Return the size and address of at least ``size`` bytes, and their owner."""
    try:
        workspace = _spare.pop()
        if workspace[0] >= size:
            return workspace
    except IndexError:
        pass
    memory = aligned_bytes(size)
    return size, memory.ctypes.data, memory


def give_back(workspace: Workspace) -> None:
    if workspace[0] <= _KEPT_BYTES:
        _spare.append(workspace)


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def thread_limit() -> int:
    """Return the most threads allowed by affinity, ``OMP_NUM_THREADS`` and threadpoolctl."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    asked = os.environ.get("OMP_NUM_THREADS", "").split(",")[0]
    limits = [MAX_THREADS, cores, int(asked) if asked.isdigit() else None]
    limits += [pool.num_threads for pool in _thread_pools().lib_controllers]
    return min(limit for limit in limits if limit)


@contextmanager
def team(wanted: int) -> Iterator[int]:
    """Yield up to ``wanted`` threads, leaving room for calls that other threads are making."""
    caller = threading.get_ident()
    size = 1 if wanted < 2 else max(1, min(wanted, thread_limit() - sum(list(_busy.values()))))
    _busy[caller] = size
    try:
        yield size
    finally:
        _busy.pop(caller, None)
