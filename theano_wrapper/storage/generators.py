"""Records of NumPy's random generators."""

from typing import Any

import numpy as np

from theano_wrapper.backends.shuffling import WORDS
from theano_wrapper.storage.records import Kind, Record, Unstorable, require

_BIT_GENERATORS = {
    "MT19937": np.random.MT19937,
    "PCG64": np.random.PCG64,
    "PCG64DXSM": np.random.PCG64DXSM,
    "Philox": np.random.Philox,
    "SFC64": np.random.SFC64,
}
_PHILOX_BUFFER = 4


def check_shuffler(shuffler: np.ndarray) -> None:
    """Raise unless this is a Mersenne Twister's state. NumPy reads at the position unchecked."""
    whole = shuffler.shape == (WORDS + 1,) and shuffler.dtype.kind in "iu"
    require(
        whole and 0 <= shuffler[WORDS] <= WORDS and shuffler[1:WORDS].any(),
        "A random generator's state is invalid.",
    )


def _describe(random: Any) -> Record:
    legacy = isinstance(random, np.random.RandomState)
    state = random.get_state(legacy=False) if legacy else random.bit_generator.state
    if state["bit_generator"] not in _BIT_GENERATORS:
        raise Unstorable(f"draws from {state['bit_generator']}, which is not one of NumPy's")
    return state


def _build(cls: Any, state: Record) -> Any:
    random = cls(_BIT_GENERATORS[state["bit_generator"]](0))
    if state["bit_generator"] == "MT19937":
        check_shuffler(np.append(state["state"]["key"], state["state"]["pos"]))
    require(0 <= state.get("buffer_pos", 0) <= _PHILOX_BUFFER, "buffer_pos is out of range.")
    if cls is np.random.RandomState:
        random.set_state(state)
    else:
        random.bit_generator.state = state
    return random


KINDS = {
    "RandomState": Kind(np.random.RandomState, _describe, _build),
    "Generator": Kind(np.random.Generator, _describe, _build),
}
