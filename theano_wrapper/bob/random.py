"""Random numbers, drawn as bob draws them through Boost."""

from collections.abc import Callable
from numbers import Integral
from typing import Any

import numpy as np

from theano_wrapper.checks import Random, check_random

WORD = 2**32
# A rejected draw shifts all later ones, so indices are worked out this many at a time.
_BLOCK = 2**14

Words = Callable[[int], np.ndarray]


class mt19937:
    """The Mersenne Twister, seeded as bob's is, so that a seed gives bob's draws bit for bit.

    Parameters
    ----------
    seed : int, default=5489
        From 0 to ``2**32 - 1``.

    Examples
    --------
    >>> from theano_wrapper.bob import Machine, mt19937
    >>> a, b = Machine((2, 1)), Machine((2, 1))
    >>> a.randomize(rng=mt19937(7))
    >>> b.randomize(rng=mt19937(7))
    >>> a == b
    True
    """

    _bits: Any

    def __init__(self, seed: int = 5489) -> None:
        self.seed(seed)

    def seed(self, seed: int) -> None:
        """Start the stream of ``seed`` from its beginning."""
        if not isinstance(seed, Integral) or not 0 <= int(seed) < WORD:
            raise ValueError(f"seed must be an integer from 0 to 2**32 - 1, got {seed!r}.")
        # Only RandomState seeds the generator in the standard way.
        self._bits = np.random.MT19937(0)
        np.random.RandomState(self._bits).seed(seed)

    def words(self, count: int) -> np.ndarray:
        """Return the next ``count`` 32-bit numbers, as int64."""
        return self._bits.random_raw(count).view(np.int64)

    def __getstate__(self) -> dict:
        return dict(self._bits.state)

    def __setstate__(self, state: dict) -> None:
        self._bits = np.random.MT19937(0)
        self._bits.state = state

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, mt19937):
            return NotImplemented
        ours, theirs = self._bits.state["state"], other._bits.state["state"]
        return ours["pos"] == theirs["pos"] and np.array_equal(ours["key"], theirs["key"])


def word_source(rng: mt19937 | Random) -> Words:
    """Return a function that draws 32-bit numbers. An int stands for ``mt19937(int)``."""
    if isinstance(rng, mt19937):
        return rng.words
    if isinstance(rng, Integral):
        return mt19937(int(rng)).words
    if not (rng is None or isinstance(rng, np.random.RandomState | np.random.Generator)):
        raise TypeError(f"rng must be an mt19937, an int or a NumPy generator, got {rng!r}.")
    random = check_random(rng)
    draw = random.integers if isinstance(random, np.random.Generator) else random.randint
    return lambda count: draw(0, WORD, count, np.uint32).astype(np.int64)


def uniform_reals(words: Words, count: int, low: float, high: float) -> np.ndarray:
    """Draw ``count`` numbers from ``low`` up to ``high``."""
    return words(count) / WORD * (high - low) + low


def uniform_indices(words: Words, sizes: np.ndarray, buckets: np.ndarray) -> np.ndarray:
    """Draw an index below each of ``sizes``, in order. ``buckets`` is ``WORD // sizes``."""
    if len(sizes) > _BLOCK:
        blocks = [slice(start, start + _BLOCK) for start in range(0, len(sizes), _BLOCK)]
        return np.concatenate([uniform_indices(words, sizes[b], buckets[b]) for b in blocks])
    drawn = words(len(sizes))
    while True:
        indices = drawn // buckets
        rejected = (indices >= sizes).nonzero()[0]
        if not len(rejected):
            return indices
        drawn = np.concatenate([np.delete(drawn, rejected[0]), words(1)])
