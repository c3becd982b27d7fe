"""Describing arguments to the runtime, and bringing arrays into the form that it accepts."""

from collections.abc import Container, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from theano_wrapper.backends.base import Layout, check_arguments
from theano_wrapper.backends.native.records import ANY_LENGTH, SAME_ROWS
from theano_wrapper.graph.structure import Tensor

_C_CONTIGUOUS, _ALIGNED, _WRITEABLE = 0x1, 0x100, 0x400


class Argument(NamedTuple):
    """An array that compiled code reads, and perhaps writes."""

    name: str | None
    dtype: str
    layout: Layout
    written: bool


def describe_inputs(inputs: Mapping[Tensor, Layout], written: Container[Tensor]) -> list[Argument]:
    return [Argument(x.name, x.dtype, layout, x in written) for x, layout in inputs.items()]


def count_slots(arguments: Sequence[Argument]) -> int:
    """Return the number of arrays that stand for ``arguments``. A CSR matrix is three."""
    return sum(3 if argument.layout.csr else 1 for argument in arguments)


def signature(arguments: Sequence[Argument]) -> np.ndarray:
    """Return the table that the runtime checks arrays against."""
    words = [count_slots(arguments)]
    for _, dtype, layout, written in arguments:
        flags = _C_CONTIGUOUS | _ALIGNED | _WRITEABLE * written
        if layout.csr:
            # A CSR matrix is passed without the end of its row starts, so their number is the rows.
            parts = [(dtype, [ANY_LENGTH]), ("int32", [ANY_LENGTH]), ("int64", [SAME_ROWS])]
        else:
            parts = [(dtype, [SAME_ROWS if size is None else size for size in layout.shape])]
        for kind, shape in parts:
            words += [ord(np.dtype(kind).char), flags, len(shape), *[*shape, 0, 0][:2]]
    return np.array(words, np.int64)


def _plain(array: Any, dtype: str) -> np.ndarray:
    return np.require(array, dtype, ["C", "A", "E"]).view(dtype)


def _csr_parts(matrix: Any, dtype: str) -> list[np.ndarray]:
    matrix = matrix.tocsr() if sparse.issparse(matrix) else sparse.csr_array(_plain(matrix, dtype))
    data, columns, starts = matrix.data, matrix.indices, _plain(matrix.indptr, "int64")
    if not (
        data.ndim == columns.ndim == 1
        and starts.shape == (matrix.shape[0] + 1,)
        and 0 <= starts[0] <= starts[-1] <= min(len(data), len(columns))
        and (starts[:-1] <= starts[1:]).all()
        and (not len(columns) or 0 <= columns.min() <= columns.max() < min(matrix.shape[1], 2**31))
    ):
        raise ValueError("The sparse matrix is damaged: its indices point outside it.")
    return [_plain(data, dtype), _plain(columns, "int32"), starts[:-1]]


def conform(
    arguments: Sequence[Argument], arrays: Sequence[Any]
) -> tuple[tuple[np.ndarray, ...], list[tuple[np.ndarray, np.ndarray]]]:
    """Return arrays that the runtime accepts, and each written one paired with its stand-in."""
    check_arguments([(argument.name, argument.layout) for argument in arguments], arrays)
    plain, stand_ins = [], []
    for (name, dtype, layout, written), array in zip(arguments, arrays, strict=True):
        if written and not (isinstance(array, np.ndarray) and array.flags.writeable):
            raise ValueError(f"{name} must be an array that can be written to.")
        if layout.csr:
            plain += _csr_parts(array, dtype)
            continue
        plain.append(_plain(array.toarray() if sparse.issparse(array) else array, dtype))
        if written and not np.may_share_memory(array, plain[-1]):
            stand_ins.append((array, plain[-1]))
    return tuple(plain), stand_ins
