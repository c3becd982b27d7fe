"""How a graph runs. Nothing here knows about networks."""

import sys
import traceback
import warnings
from collections.abc import Hashable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from importlib import import_module
from typing import Any

from theano_wrapper.backends.base import Function, Graph, Layout, Loop, LoopGraph, Rows, Updates
from theano_wrapper.backends.cache import cached
from theano_wrapper.backends.native import NativeFunction, NativeLoop
from theano_wrapper.backends.native.compiler import compiling_shared_code
from theano_wrapper.backends.pytensor import PyTensorFunction, PyTensorLoop
from theano_wrapper.checks import check_choice
from theano_wrapper.errors import FallbackWarning, UnsupportedGraphError
from theano_wrapper.graph.structure import Tensor, fingerprint

__all__ = [
    "BACKENDS",
    "Function",
    "Layout",
    "Loop",
    "LoopGraph",
    "Rows",
    "function",
    "loop",
    "preparing",
]

BACKENDS = ("auto", "native", "pytensor", "jax")


def function(
    inputs: Mapping[Tensor, Layout],
    outputs: Sequence[Tensor],
    updates: Updates | None = None,
    *,
    backend: str = "auto",
    finite: bool = False,
) -> Function:
    """Compile a graph, or find one of the same structure that is already compiled.

    Parameters
    ----------
    inputs : mapping from tensor to Layout
        Every input and shared array that the graph reads, in calling order.
    outputs : sequence of tensors
    updates : mapping from input to tensor, optional
        New values, which each call writes into the arrays that it is given.
    backend : {"auto", "native", "pytensor", "jax"}
    finite : bool
        Whether NaN or infinity in an input with rows raises ``NonFiniteError``.

    Examples
    --------
    >>> import numpy as np, pytensor.tensor as pt
    >>> x = pt.dmatrix("x")
    >>> row_sums = function({x: Layout((None, 3))}, [x.sum(axis=1)])
    >>> row_sums(np.ones((2, 3)))
    [array([3., 3.])]
    """
    graph = Graph(inputs, outputs, updates or {}, finite)
    structure = fingerprint([*outputs, *graph.updates, *graph.updates.values()], list(inputs))
    key: Hashable = (structure, len(outputs), *inputs.values(), backend, finite)
    return cached(key, lambda: _compile(graph, backend))


def loop(graph: LoopGraph, backend: str = "auto") -> Loop:
    """Compile a loop. Callers cache it, under a key that spares them building the graph."""
    return _compile(graph, backend)


def preparing(backend: str, dtype: str) -> AbstractContextManager[None]:
    """Let a back end get ready for graphs in ``dtype``, while the block builds one."""
    native = backend in ("auto", "native") and dtype in ("float32", "float64")
    return compiling_shared_code(dtype) if native else nullcontext()


def _frames_in_package() -> int:
    """Return the ``stacklevel`` of the nearest caller outside this package."""
    names = [
        frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe())
    ]
    return next(i for i, name in enumerate([*names, ""]) if not name.startswith("theano_wrapper."))


def _compile(graph: Any, backend: str) -> Any:
    is_loop = isinstance(graph, LoopGraph)
    if check_choice("backend", backend, BACKENDS) == "jax":
        jax = import_module("theano_wrapper.backends.jax")
        return jax.JaxLoop(graph) if is_loop else jax.JaxFunction(graph)
    if backend != "pytensor":
        try:
            return NativeLoop(graph) if is_loop else NativeFunction(graph)
        except UnsupportedGraphError as error:
            if backend == "native":
                raise
            message = f"{error} Running through PyTensor instead, which is slower."
            warnings.warn(message, FallbackWarning, stacklevel=_frames_in_package())
    return PyTensorLoop(graph) if is_loop else PyTensorFunction(graph)
