"""The process-wide cache of compiled code."""

import gc
import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import pytensor

T = TypeVar("T")

CAPACITY = 128

# LLVM and PyTensor's rewriter both have global state, so one thread compiles at a time.
compile_lock = threading.RLock()
_entries: OrderedDict[Hashable, Any] = OrderedDict()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=compile_lock.acquire,
        after_in_parent=compile_lock.release,
        after_in_child=compile_lock._at_fork_reinit,  # type: ignore[attr-defined]
    )


@contextmanager
def _quickly() -> Iterator[None]:
    """Spare graph building a stack trace for each variable, and a collection of the whole heap."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        with pytensor.config.change_flags(traceback__limit=0):
            yield
    finally:
        if collecting:
            gc.enable()


def cached(key: Hashable, build: Callable[[], T]) -> T:
    """Return what ``build`` gave for ``key``, forgetting the least recently used when full."""
    with compile_lock:
        if key in _entries:
            value = _entries.pop(key)
        else:
            with _quickly():
                value = build()
        _entries[key] = value
        if len(_entries) > CAPACITY:
            _entries.popitem(last=False)
        return value
