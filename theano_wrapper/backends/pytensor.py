"""The back end that runs any graph, through PyTensor's default mode."""

import os
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.tensor.random.op import RandomVariable
from scipy import sparse

from theano_wrapper.backends.base import Function, Graph, Loop, LoopGraph, Rows, check_arguments
from theano_wrapper.backends.cancellation import raise_if_cancelled
from theano_wrapper.backends.shuffling import shuffle
from theano_wrapper.graph.structure import replace, walk

# Validation rows are gathered, and made dense, in slices of about this many values.
_SLICE_VALUES = 2**22


def _next_generators(outputs: Sequence[Any]) -> dict[Any, Any]:
    """Map each shared random generator to its state after the draws in ``outputs``."""
    origins: dict[Any, Any] = {}
    for node in dict.fromkeys(variable.owner for variable in walk(outputs)):
        if node is not None and isinstance(node.op, RandomVariable):
            origins[node.outputs[0]] = origins.get(node.inputs[0], node.inputs[0])
    return {rng: state for state, rng in origins.items() if isinstance(rng, SharedVariable)}


class PyTensorFunction(Function):
    """A graph compiled by ``pytensor.function``."""

    backend = "pytensor"

    def __init__(self, graph: Graph) -> None:
        stand_ins = {variable: variable.type(variable.name) for variable in graph.inputs}
        results = replace([*graph.outputs, *graph.updates.values()], stand_ins)
        self._function = pytensor.function(
            list(stand_ins.values()),
            results,
            updates=_next_generators(results),
            on_unused_input="ignore",
            allow_input_downcast=True,
        )
        self._layouts = [(variable.name, layout) for variable, layout in graph.inputs.items()]
        self._updated = [list(graph.inputs).index(variable) for variable in graph.updates]
        self._n_outputs, self._finite = len(graph.outputs), graph.finite
        # A PyTensor function keeps its arguments in itself. A forked child needs a fresh lock.
        self._locks: dict[int, threading.Lock] = {}

    def __call__(self, *arrays: Any) -> list[np.ndarray]:
        dense = [array.toarray() if sparse.issparse(array) else array for array in arrays]
        check_arguments(self._layouts, dense, self._finite)
        with self._locks.setdefault(os.getpid(), threading.Lock()), np.errstate(all="ignore"):
            results = [np.asarray(result) for result in self._function(*dense)]
        for position, value in zip(self._updated, results[self._n_outputs :], strict=True):
            arrays[position][...] = value
        return results[: self._n_outputs]


class PyTensorLoop(Loop):
    """Epochs driven from Python, one call for each batch."""

    backend = "pytensor"

    def __init__(self, graph: LoopGraph) -> None:
        step, validate, finish = graph.stages()
        self._step, self._finish = PyTensorFunction(step), PyTensorFunction(finish)
        self._validate = PyTensorFunction(validate) if validate.updates else None

    def run(
        self,
        state: Sequence[np.ndarray],
        train: Rows | None,
        valid: Rows | None,
        batch_size: int,
        shuffler: np.ndarray | None,
        records: np.ndarray | None,
    ) -> None:
        def sweep(function: Function, rows: Rows, size: int) -> None:
            for start in range(0, len(rows.order), size):
                raise_if_cancelled()
                chosen = rows.order[start : start + size]
                function(*state, *[array[chosen] for array in rows.arrays])

        for epoch in range(1 if records is None else len(records)):
            if train is not None:
                if shuffler is not None:
                    shuffle(train.order, shuffler)
                sweep(self._step, train, batch_size)
            if valid is not None and self._validate is not None:
                sweep(self._validate, valid, max(1, _SLICE_VALUES // valid.arrays[0].shape[1]))
            if records is not None:
                records[epoch] = self._finish(*state)
                if records[epoch, 0]:
                    break
