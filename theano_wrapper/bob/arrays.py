"""Checking users' arrays, and making the float64 arrays that machines and trainers own."""

import math
from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse

from theano_wrapper.backends.memory import aligned_copy
from theano_wrapper.errors import NonFiniteError, ShapeError

Arrays = tuple[np.ndarray, ...]
Shape = tuple[int, ...]

FLOAT64 = np.dtype("float64")
MAX_VALUES = 2**28


def as_floats(name: str, value: Any) -> np.ndarray:
    """Return real numbers as a plain float64 array, which is ``value`` itself if it is one."""
    if type(value) is np.ndarray and value.dtype is FLOAT64:
        return value
    if np.ma.is_masked(value):
        raise ValueError(f"{name} has masked entries. Fill or drop them first.")
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ShapeError(f"{name} must be a rectangular array. {error}") from error
    if array.dtype.kind not in "biuf":
        # NumPy would read None as NaN, parse text, and drop imaginary parts.
        for kind in set(map(type, array.flat)) if array.dtype == object else [array.dtype.type]:
            if issubclass(kind, np.generic) and np.dtype(kind).kind in "biuf":
                continue
            if issubclass(kind, np.generic) or not hasattr(kind, "__float__"):
                raise TypeError(f"{name} must be a dense array of reals, got {kind.__name__}.")
    try:
        return array.astype(FLOAT64, copy=False)
    except (OverflowError, ValueError) as error:
        raise ValueError(f"{name} does not convert to float64: {error}.") from error


def as_shaped(name: str, value: Any, shape: Shape) -> np.ndarray:
    """Return ``value`` as float64 of exactly this shape. A vector may stand for one column."""
    plain = type(value) is np.ndarray and value.dtype is FLOAT64
    array = value if plain else as_floats(name, value)
    if array.shape == shape:
        return array
    if array.ndim == 1 and (len(array), 1) == shape:
        return array[:, None]
    raise ShapeError(f"{name} must have shape {shape}, got {array.shape}.")


def check_output(name: str, array: Any, shape: Shape) -> None:
    """Raise an error unless results of this shape can be written into ``array``."""
    if not isinstance(array, np.ndarray) or array.dtype != FLOAT64:
        found = array.dtype if isinstance(array, np.ndarray) else type(array).__name__
        raise TypeError(f"{name} must be a float64 array, got {found}.")
    if array.shape != shape:
        raise ShapeError(f"{name} must have shape {shape}, got {array.shape}.")
    if not array.flags.writeable:
        raise ValueError(f"{name} is read-only.")


def deliver(name: str, values: np.ndarray, array: Any) -> np.ndarray:
    """Copy finished ``values`` into a user's array, which may therefore overlap the inputs."""
    check_output(name, array, values.shape)
    array[...] = values
    return array


def check_finite(name: str, array: np.ndarray) -> None:
    """Raise an error that points to the first NaN or infinity, if there is one."""
    finite = np.isfinite(array)
    if not finite.all():
        index = tuple(map(int, np.unravel_index(finite.argmin(), array.shape)))
        raise NonFiniteError(f"{name} has NaN or infinity at index {index}.") from None


def check_flag(name: str, value: Any) -> bool:
    """Return a boolean or an integer as a bool."""
    if not isinstance(value, Integral | np.bool_):
        raise TypeError(f"{name} must be True or False, got {value!r}.")
    return bool(value)


def check_size(name: str, shapes: Iterable[Shape]) -> None:
    """Refuse arrays that together hold more than ``MAX_VALUES`` values."""
    size = sum(map(math.prod, shapes))
    if size > MAX_VALUES:
        raise ValueError(f"{name} would hold {size:,} values, past the limit of {MAX_VALUES:,}.")


def filled(shapes: Iterable[Shape], value: float = 0.0) -> Arrays:
    """Return a new array of each shape."""
    return tuple(aligned_copy(value, shape, FLOAT64) for shape in shapes)


def copies(arrays: Iterable[np.ndarray]) -> Arrays:
    """Return a new array for each one given."""
    return tuple(aligned_copy(array, array.shape, FLOAT64) for array in arrays)


def is_sequence(value: Any) -> bool:
    """Tell whether iterating over ``value`` gives numbers or arrays in a meaningful order."""
    return np.iterable(value) and not (
        isinstance(value, str | bytes | set | dict) or sparse.issparse(value)
    )


def assign(name: str, array: np.ndarray, value: Any) -> None:
    """Write an array of the same shape, or a scalar, into ``array``."""
    array[...] = as_shaped(name, value, array.shape if is_sequence(value) else ())


def assign_layers(name: str, arrays: Sequence[np.ndarray], values: Any) -> None:
    """Write a scalar, or one value for each layer, into ``arrays``: into all, or into none."""
    values = list(values) if is_sequence(values) else [values] * len(arrays)
    if len(values) != len(arrays):
        wanted = [array.shape for array in arrays]
        found = [as_floats(name, value).shape for value in values[:8]]
        raise ShapeError(
            f"{name} needs {len(arrays)} arrays, of shapes {wanted}; got {len(values)}: {found}."
        )
    # Staged, since the values may be these very arrays in another order.
    staged = [np.empty_like(array) for array in arrays]
    for i, (stage, value) in enumerate(zip(staged, values, strict=True)):
        assign(f"{name}[{i}]", stage, value)
    for array, stage in zip(arrays, staged, strict=True):
        array[...] = stage
