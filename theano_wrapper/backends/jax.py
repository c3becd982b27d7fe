"""The back end for accelerators: each op goes through PyTensor's JAX linker, under ``jax.jit``."""

import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial, reduce
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
from pytensor.graph.basic import Constant, Variable
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.shape import Shape
from pytensor.tensor.subtensor import indices_from_subtensor
from scipy import sparse

from theano_wrapper.backends.base import (
    BAD_INDEX,
    FAILED_ASSERTION,
    Function,
    Graph,
    Loop,
    LoopGraph,
    Rows,
    check_arguments,
    fault_error,
)
from theano_wrapper.backends.cancellation import raise_if_cancelled
from theano_wrapper.backends.shuffling import shuffle
from theano_wrapper.checks import import_extra
from theano_wrapper.errors import UnsupportedGraphError
from theano_wrapper.graph.structure import replace, walk

jax: Any = import_extra("jax", "jax")

# Importing the linker switches JAX to 64 bits for the whole process.
_x64 = jax.config.jax_enable_x64
_linker = import_module("pytensor.link.jax.dispatch")
jax.config.update("jax_enable_x64", _x64)

Values = dict[int, Any]
Packed = tuple[Any, Values]


@contextmanager
def _full_precision() -> Iterator[None]:
    """Allow float64, and keep a GPU from rounding float32 products, in this thread only."""
    with jax.enable_x64(True), jax.default_matmul_precision("highest"):
        yield


def _apply(node: Any, args: list[Any]) -> list[Any]:
    """Run an op. Sizes stay NumPy values, since JAX needs to know them while it traces."""
    if isinstance(node.op, Shape):
        return [np.array(np.shape(args[0]), np.int64)]
    if isinstance(node.op, CheckAndRaise):
        return args[:1]
    if not any(isinstance(x, jax.Array) for x in args):
        cells: list[list[Any]] = [[None] for _ in node.outputs]
        node.op.perform(node, args, cells)
        return [cell[0] for cell in cells]
    if "Subtensor" in type(node.op).__name__:
        # A NumPy constant cannot be indexed by a traced value.
        args = [jax.numpy.asarray(args[0]), *args[1:]]
    try:
        results = _linker.jax_funcify(node.op, node=node)(*args)
    except NotImplementedError as error:
        raise UnsupportedGraphError(f"The JAX back end cannot run {node.op}.") from error
    results = results if len(node.outputs) > 1 else [results]
    return [jax.numpy.asarray(x, out.dtype) for x, out in zip(results, node.outputs, strict=True)]


def _faults(node: Any, args: list[Any]) -> Iterator[Any]:
    """Yield a fault or 0 for each check of an op. JAX clamps indices and skips assertions."""
    name = type(node.op).__name__
    if isinstance(node.op, CheckAndRaise):
        yield from (jax.numpy.where(holds, 0, FAILED_ASSERTION) for holds in args[1:])
    elif "Subtensor" in name:
        given = args[2:] if "Inc" in name else args[1:]
        indices = indices_from_subtensor(given, getattr(node.op, "idx_list", (0,)))
        for index, size in zip(indices, np.shape(args[0]), strict=False):
            if not isinstance(index, slice) and np.result_type(index) != np.bool_:
                signed = jax.numpy.asarray(index, "int64")
                yield BAD_INDEX * ((signed < -size) | (signed >= size)).any()


def _translate(graph: Graph) -> Callable[..., tuple[list[Any], Values, Any]]:
    """Return a traceable function that gives the outputs, the updates by position, and a fault."""
    if any(layout.csr for layout in graph.inputs.values()):
        raise UnsupportedGraphError("The JAX back end takes dense data only, not sparse matrices.")
    inputs = [variable.type() for variable in graph.inputs]
    stand_ins = dict(zip(graph.inputs, inputs, strict=True))
    results = replace([*graph.outputs, *graph.updates.values()], stand_ins)
    positions = [list(graph.inputs).index(variable) for variable in graph.updates]
    n_outputs, order = len(graph.outputs), walk(results, inputs)

    def run(*arrays: Any) -> tuple[list[Any], Values, Any]:
        fault = jax.numpy.int64(0)
        known: dict[Variable, Any] = dict(zip(inputs, arrays, strict=True))
        for variable in order:
            if isinstance(variable, Constant):
                known[variable] = variable.data
            elif variable.owner is None:
                raise UnsupportedGraphError(f"The JAX back end cannot read {variable}.")
            elif variable not in known:
                node = variable.owner
                args = [known[x] for x in node.inputs]
                known.update(zip(node.outputs, _apply(node, args), strict=True))
                fault = reduce(jax.numpy.maximum, _faults(node, args), fault)
        values = [known[variable] for variable in results]
        changes = zip(positions, values[n_outputs:], strict=True)
        updates = {i: jax.numpy.asarray(x, inputs[i].dtype) for i, x in changes}
        return values[:n_outputs], updates, fault

    return run


def _dense(array: Any, dtype: str) -> np.ndarray:
    return np.asarray(array.toarray() if sparse.issparse(array) else array, dtype)


class JaxFunction(Function):
    """A graph compiled by JAX, once for each row count."""

    backend = "jax"

    def __init__(self, graph: Graph) -> None:
        self._run, self._finite = jax.jit(_translate(graph)), graph.finite
        self._layouts = [(variable.name, layout) for variable, layout in graph.inputs.items()]
        self._dtypes = [variable.dtype for variable in graph.inputs]

    def __call__(self, *arrays: Any) -> list[np.ndarray]:
        dense = [_dense(array, dtype) for array, dtype in zip(arrays, self._dtypes, strict=True)]
        check_arguments(self._layouts, dense, self._finite)
        with _full_precision():
            outputs, changes, fault = jax.device_get(self._run(*dense))
        if fault:
            raise fault_error(int(fault))
        for position, value in changes.items():
            arrays[position][...] = value
        return [np.array(output) for output in outputs]


class _Epoch(NamedTuple):
    """What an epoch will leave, once the device has finished it. A fault leads its ``record``."""

    packed: Packed
    record: Any
    order: Any
    shuffler: Any


def _one_ahead(epochs: Iterator[_Epoch]) -> Iterator[_Epoch]:
    """Start each epoch before the last says whether it is wanted, to keep the device busy."""
    waiting = next(epochs)
    for epoch in epochs:
        yield waiting
        waiting = epoch
    yield waiting


class JaxLoop(Loop):
    """An epoch as one jitted scan over data that stays on the device."""

    backend = "jax"

    def __init__(self, graph: LoopGraph) -> None:
        self._step, self._validate, self._finish = map(_translate, graph.stages())
        self._layouts = [(variable.name, layout) for variable, layout in graph.data.items()]
        self._dtypes = [variable.dtype for variable in graph.data]
        self._stepped = [i for i, variable in enumerate(graph.state) if variable in graph.step]
        written = {*graph.step, *graph.validate, *graph.finish}
        self._written = [i for i, variable in enumerate(graph.state) if variable in written]
        # Each transfer is slow, so the many float64 scalars travel as one vector.
        self._packed = [i for i, x in enumerate(graph.state) if (x.ndim, x.dtype) == (0, "float64")]
        self._epoch = jax.jit(self._trace_epoch, static_argnames=("batch_size", "finish"))
        self._resident: dict[int, list[Any]] = {}

    def _pack(self, state: Values, numpy: Any) -> Packed:
        others = {i: value for i, value in state.items() if i not in self._packed}
        return numpy.asarray([state[i] for i in self._packed], "float64"), others

    def _unpack(self, packed: Packed) -> Values:
        state = {**dict(zip(self._packed, packed[0], strict=True)), **packed[1]}
        return {i: state[i] for i in range(len(state))}

    def _trace_epoch(
        self, packed: Packed, train: Any, valid: Any, batch_size: int, finish: bool
    ) -> tuple[Packed, Any]:
        state = self._unpack(packed)

        def advance(stage: Any, data: list[Any], carry: Any, rows: Any) -> tuple[Any, None]:
            changed, fault = carry
            _, changes, new = stage(*{**state, **changed}.values(), *[x[rows] for x in data])
            return ({**changed, **changes}, jax.numpy.maximum(fault, new)), None

        carry = {i: state[i] for i in self._stepped}, jax.numpy.int64(0)
        record: list[Any] = []
        if train is not None:
            data, order = train
            whole, step = len(order) // batch_size * batch_size, partial(advance, self._step, data)
            if whole:
                carry, _ = jax.lax.scan(step, carry, order[:whole].reshape(-1, batch_size))
            if whole < len(order):
                carry, _ = step(carry, order[whole:])
        if valid is not None:
            carry, _ = advance(self._validate, valid[0], carry, valid[1])
        state.update(carry[0])
        if finish:
            record, changes, _ = self._finish(*state.values())
            state.update(changes)
        return self._pack(state, jax.numpy), jax.numpy.stack([carry[1], *record])

    def _on_device(self, rows: Rows | None, twin: Rows | None = None) -> Any:
        """Return the data, which is sent once and freed with ``rows.order``."""
        if rows is None:
            return None
        key = id(rows.order)
        if twin is not None and twin.arrays is rows.arrays:
            key = id(twin.order)
        if key not in self._resident:
            arrays = [_dense(a, dtype) for a, dtype in zip(rows.arrays, self._dtypes, strict=True)]
            check_arguments(self._layouts, arrays)
            self._resident[key] = jax.device_put(arrays)
            weakref.finalize(rows.order, self._resident.pop, key)
        return self._resident[key]

    def run(
        self,
        state: Sequence[np.ndarray],
        train: Rows | None,
        valid: Rows | None,
        batch_size: int,
        shuffler: np.ndarray | None,
        records: np.ndarray | None,
    ) -> None:
        def launch() -> Iterator[_Epoch]:
            """Start each epoch in turn, changing nothing that the caller holds."""
            packed, words = self._pack(dict(enumerate(state)), np), shuffler
            data, order = self._on_device(train), train.order if train else None
            held = valid and (self._on_device(valid, train), valid.order.astype(np.uint32))
            for _ in range(1 if records is None else len(records)):
                if order is not None and words is not None:
                    shuffle(order := order.copy(), words := words.copy())
                batches = None if order is None else (data, order.astype(np.uint32))
                packed, record = self._epoch(packed, batches, held, batch_size, records is not None)
                yield _Epoch(packed, record, order, words)

        done = None
        with _full_precision():
            try:
                for number, epoch in enumerate(_one_ahead(launch())):
                    raise_if_cancelled()
                    fault, *record = np.asarray(epoch.record)
                    if fault:
                        raise fault_error(int(fault))
                    done = epoch
                    if records is not None:
                        records[number] = record
                        if record[0]:
                            break
            finally:
                if done is not None:
                    values = self._unpack((np.asarray(done.packed[0]), done.packed[1]))
                    for position in self._written:
                        state[position][...] = values[position]
                    if train is not None and shuffler is not None:
                        train.order[:], shuffler[:] = done.order, done.shuffler
