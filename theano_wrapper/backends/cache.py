"""The process-wide cache of compiled code."""

import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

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


def cached(key: Hashable, build: Callable[[], T]) -> T:
    """Return what ``build`` gave for ``key``, forgetting the least recently used when full."""
    with compile_lock:
        value = _entries.pop(key) if key in _entries else build()
        _entries[key] = value
        if len(_entries) > CAPACITY:
            _entries.popitem(last=False)
        return value
