"""The random draws of a fit. They are scikit-learn's, so that a seed means the same in both."""

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np
from sklearn.model_selection import StratifiedShuffleSplit
from sklearn.utils import check_random_state

from theano_wrapper.backends.shuffling import WORDS, new_shuffler
from theano_wrapper.graph.activations import Activation
from theano_wrapper.training.inputs import hold_out


def random_state(seed: Any) -> np.random.RandomState:
    """Return the generator for ``random_state``. None gives NumPy's global one."""
    if isinstance(seed, np.random.Generator):
        seed = seed.integers(2**32)
    return check_random_state(seed)


@lru_cache(maxsize=16)
def seeded_shuffler(seed: int) -> np.ndarray:
    """Return the shuffler that ``seed`` starts with. Seeding costs more than a small step."""
    return new_shuffler(np.random.RandomState(seed))


def move_to(random: np.random.RandomState, shuffler: np.ndarray) -> np.random.RandomState:
    """Put a Mersenne Twister in the state ``shuffler``, and return it."""
    twister = {"key": shuffler[:WORDS].tolist(), "pos": int(shuffler[WORDS])}
    random.set_state({**random.get_state(legacy=False), "state": twister})
    return random


def catch_up(random: np.random.RandomState, before: np.ndarray, after: np.ndarray) -> None:
    """Advance ``random`` past the fit's shuffles, unless something else has drawn from it since."""
    is_twister = random.get_state(legacy=False)["bit_generator"] == "MT19937"
    if is_twister and np.array_equal(new_shuffler(random), before):
        move_to(random, after)


def initial_params(
    sizes: Sequence[int], activation: Activation, dtype: np.dtype, random: np.random.RandomState
) -> list[np.ndarray]:
    """Draw each layer's weights, then its biases, from Glorot's uniform distribution."""
    gain = 2 if activation in ("logistic", "sigmoid") else 6
    params = []
    for n_in, n_out in pairwise(sizes):
        bound = math.sqrt(gain / (n_in + n_out))
        for shape in ((n_in, n_out), (n_out,)):
            params.append(random.uniform(-bound, bound, shape).astype(dtype, copy=False))
    return params


def split_rows(
    rows: np.ndarray,
    fraction: float,
    random: np.random.RandomState,
    labels: np.ndarray | None = None,
    binary: bool = False,
) -> tuple[np.ndarray, np.ndarray]:
    """Return training and validation row numbers. Every class in ``labels`` keeps a training row.

    With ``binary``, the two classes are split in proportion where they can be.
    """
    n_valid = math.ceil(fraction * len(rows))
    n_train = len(rows) - n_valid
    train = valid = rows[:0]
    if n_valid >= 2 and n_train >= 1:
        if labels is not None and binary and min(n_train, *np.bincount(labels[rows] > 0)) >= 2:
            splitter = StratifiedShuffleSplit(1, test_size=n_valid, random_state=random)
            positions = np.concatenate(next(splitter.split(rows, labels[rows])))
        else:
            positions = np.roll(random.permutation(len(rows)), -n_valid)
        train, valid = hold_out(rows[positions], n_train, labels)
    if not len(valid):
        raise ValueError(
            f"The validation set is too small, or leaves nothing to train on: n_samples="
            f"{len(rows)} with validation_fraction={fraction}. Change the fraction, give more "
            "rows, or pass X_val and y_val."
        )
    return train, valid
