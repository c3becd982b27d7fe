"""Checks of settings and optional dependencies, shared by every front end."""

import math
from collections.abc import Collection
from importlib import import_module
from numbers import Integral, Real
from types import ModuleType
from typing import Any

import numpy as np

Random = int | np.random.RandomState | np.random.Generator | None


def check_count(name: str, value: Any, minimum: int = 1) -> int:
    """Return ``value`` if it is an integer of at least ``minimum``."""
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < minimum:
        raise ValueError(f"{name} must be an integer of at least {minimum}, got {value!r}.")
    return int(value)


def check_number(
    name: str, value: Any, low: float = 0.0, high: float = math.inf, ends: str = "[)"
) -> float:
    """Return ``value`` if it lies between ``low`` and ``high``, with ``ends`` such as ``"(]"``."""
    if isinstance(value, Real):
        number = float(value)
        above = number >= low if ends[0] == "[" else number > low
        below = number <= high if ends[1] == "]" else number < high
        if above and below:
            return number
    raise ValueError(
        f"{name} must be a number in {ends[0]}{low:g}, {high:g}{ends[1]}, got {value!r}."
    )


def check_choice(name: str, value: Any, choices: Collection[str]) -> str:
    """Return ``value`` if it is one of ``choices``."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}.")
    return value


def check_random(random: Random) -> np.random.RandomState | np.random.Generator:
    """Return a generator: a new one for a seed, or one seeded from NumPy's global one for None."""
    if isinstance(random, np.random.RandomState | np.random.Generator):
        return random
    if random is None:
        return np.random.RandomState(np.random.randint(2**31))
    if not isinstance(random, Integral):
        raise TypeError(
            f"random must be an int, a RandomState, a Generator or None, got {random!r}."
        )
    return np.random.RandomState(random)


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra provides it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"This needs {module}, from the {extra!r} extra. "
            f'In a checkout of theano_wrapper, run: pip install ".[{extra}]"',
            name=error.name,
        ) from error
