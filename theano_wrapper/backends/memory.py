"""Arrays that start on a cache line, so that vector loads do not straddle two."""

import math
from typing import Any

import numpy as np

from theano_wrapper.errors import ShapeError

CACHE_LINE = 64


def aligned_bytes(size: int) -> np.ndarray:
    """Return ``size`` uninitialised bytes."""
    raw = np.empty(size + CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % CACHE_LINE
    return raw[start : start + size]


def aligned_copy(value: Any, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Return a C-ordered array of ``shape`` that holds ``value``, an array or a scalar to fill."""
    if np.ndim(value) and np.shape(value) != shape:
        raise ShapeError(f"Expected an array of shape {shape}, got {np.shape(value)}.")
    array = np.ndarray(shape, dtype, aligned_bytes(math.prod(shape) * dtype.itemsize))
    array[...] = value
    return array
