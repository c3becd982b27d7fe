"""An objective on all of some rows at once, outside the compiled loop."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import pytensor.tensor as pt

from theano_wrapper import backends
from theano_wrapper.backends import Function, Layout, Rows
from theano_wrapper.backends.cache import cached
from theano_wrapper.training.objective import Objective


class FullBatch:
    """A function from parameters to ``Objective.differentiate``, or to its ``validation_totals``.

    A call's ``seed`` and ``step`` decide any dropout.
    """

    def __init__(
        self,
        objective: Objective,
        params: Sequence[np.ndarray],
        constants: Sequence[np.ndarray],
        rows: Rows,
        backend: str,
        validate: bool = False,
    ) -> None:
        whole = len(rows.order) == rows.arrays[0].shape[0]
        data = [array if whole else array[rows.order] for array in rows.arrays]
        layouts = [*(Layout(a.shape) for a in (*params, *constants)), *map(Layout.of_rows, data)]

        def build() -> Function:
            noise = pt.dscalars("seed", "step")
            if validate:
                outputs = list(objective.validation_totals().values())
            else:
                outputs = objective.differentiate(*noise)
            inputs = [*objective.params, *objective.constants, *objective.data, *noise]
            layout_of = dict(zip(inputs, [*layouts, Layout(()), Layout(())], strict=True))
            return backends.function(layout_of, outputs, backend=backend)

        self._function = cached((FullBatch, objective.key, validate, backend, *layouts), build)
        self._fixed = [*constants, *data]
        self.backend = self._function.backend

    def __call__(
        self, params: Sequence[np.ndarray], seed: float = 0, step: float = 0
    ) -> list[np.ndarray]:
        return self._function(*params, *self._fixed, np.array(seed, float), np.array(step, float))


def pack(arrays: Sequence[Any]) -> np.ndarray:
    """Return all the values in one float64 vector."""
    return np.concatenate(arrays, axis=None, dtype=np.float64)


def unpack(vector: np.ndarray, like: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Cut ``vector`` into new arrays with the shapes and dtypes of ``like``."""
    ends = accumulate(p.size for p in like)
    return [
        vector[end - p.size : end].astype(p.dtype).reshape(p.shape)
        for p, end in zip(like, ends, strict=True)
    ]
