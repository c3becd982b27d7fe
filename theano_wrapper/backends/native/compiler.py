"""The stages of the compiler in order: lower, plan, write IR, and generate code."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from theano_wrapper.backends.base import Graph, Layout
from theano_wrapper.backends.native import jit, resources, runtime
from theano_wrapper.backends.native.arguments import Argument
from theano_wrapper.backends.native.assembler import Module
from theano_wrapper.backends.native.builder import Builder
from theano_wrapper.backends.native.gemm import gemm_machine
from theano_wrapper.backends.native.ir import ROWS, Node, describe, unsupported
from theano_wrapper.backends.native.lower import lower
from theano_wrapper.backends.native.plan import Plan
from theano_wrapper.backends.native.registry import as_matrix, shape_of
from theano_wrapper.backends.native.stage import Stage, StageWriter
from theano_wrapper.errors import ShapeError
from theano_wrapper.graph.structure import Tensor


def _input_nodes(b: Builder, inputs: Mapping[Tensor, Layout]) -> dict[Tensor, Node]:
    nodes, slot = {}, 0
    for variable, layout in inputs.items():
        if len(layout.shape) != variable.ndim:
            raise ShapeError(f"{variable} has {variable.ndim} axes, not shape {layout.shape}.")
        shape = as_matrix([ROWS if size is None else size for size in layout.shape])
        upright = (ROWS, 1) if shape == (1, ROWS) else shape
        node = b.node("csr" if layout.csr else "input", (), upright, variable.dtype, slot)
        nodes[variable] = node if upright == shape else b.transpose(node)
        slot += 3 if layout.csr else 1
    return nodes


def plan_graph(graph: Graph, first_output: int) -> tuple[Plan, list[Argument]]:
    """Return the plan for a graph whose outputs take the slots from ``first_output``, and those."""
    b = Builder()
    inputs = _input_nodes(b, graph.inputs)
    nodes = [b.dense(x) for x in lower(b, [*graph.outputs, *graph.updates.values()], inputs)]
    outputs, described = [], []
    for slot, (variable, node) in enumerate(zip(graph.outputs, nodes, strict=False), first_output):
        shape = shape_of(node, variable)
        if shape[1:] == (ROWS,):
            raise unsupported("an output with a column for each row of data")
        outputs.append((slot, b.transpose(node) if node.shape[1] == ROWS else node))
        layout = Layout(tuple(None if size == ROWS else size for size in shape))
        described.append(Argument("The output", variable.dtype, layout, written=True))
    updates = {}
    for variable, new in zip(graph.updates, nodes[len(graph.outputs) :], strict=True):
        old = inputs[variable]
        if old.has_rows or new.shape != old.shape:
            raise unsupported(f"updating shape {describe(old.shape)} with {describe(new.shape)}")
        if new is not old:
            updates[old] = b.cast(new, old.dtype)
    return Plan(outputs, updates, graph.finite), described


def write_stages(
    plans: list[Plan], target: jit.Target, indexed: bool
) -> tuple[Module, list[Stage]]:
    """Return one module with a stage function for each plan."""
    module = Module(optimise=False, library=Module())
    return module, [StageWriter(module, plan, target, indexed).stage for plan in plans]


@contextmanager
def compiling_shared_code(dtype: str) -> Iterator[None]:
    """Compile what all graphs of a float ``dtype`` share, on another core, during the block."""
    with jit.generating(runtime.machine(jit.host()), gemm_machine(jit.host(), dtype)):
        # The first call searches the process for thread pools, which can also happen meanwhile.
        resources.thread_limit()
        yield
