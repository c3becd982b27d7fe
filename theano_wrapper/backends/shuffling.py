"""A shuffler is a Mersenne Twister as a plain array: 624 words of state, then the position.

Every back end turns it into the permutations that ``numpy.random.RandomState.shuffle`` gives.
"""

import threading
from typing import Any

import numpy as np

WORDS = 624


class _Local(threading.local):
    """A generator for each thread to reuse, since seeding one takes longer than most shuffles."""

    def __init__(self) -> None:
        self.random = np.random.RandomState(0)


_local = _Local()


def new_shuffler(random: np.random.RandomState | np.random.Generator) -> np.ndarray:
    """Return a shuffler that carries on from a ``RandomState``, or is seeded by a ``Generator``."""
    state: Any = random.get_state(legacy=False) if hasattr(random, "get_state") else {}
    if state.get("bit_generator") != "MT19937":
        return new_shuffler(np.random.RandomState(int.from_bytes(random.bytes(4), "little")))
    return np.append(state["state"]["key"], state["state"]["pos"]).astype(np.uint32)


def shuffle(order: np.ndarray, shuffler: np.ndarray) -> None:
    """Shuffle ``order`` in place, and advance ``shuffler``."""
    random = _local.random
    random.set_state(("MT19937", shuffler[:WORDS], int(shuffler[WORDS]), 0, 0.0))
    random.shuffle(order)
    shuffler[:] = new_shuffler(random)
