"""Making users' graphs numerically stable before they are differentiated."""

import threading
from collections.abc import Sequence

import pytensor
import pytensor.sparse  # pytensor.grad imports this on first use, in the middle of a fit
import pytensor.tensor as pt
from pytensor.compile.mode import optdb
from pytensor.compile.ops import ViewOp
from pytensor.gradient import disconnected_grad
from pytensor.graph.basic import Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.db import RewriteDatabaseQuery
from pytensor.tensor.elemwise import Elemwise

from theano_wrapper.graph.structure import (
    Tensor,
    free_inputs,
    replace,
    shared_tensors,
    substitute,
    walk,
)

_SATURATING = {"Exp", "Sigmoid", "Softmax", "Erfc"}
_REWRITES = RewriteDatabaseQuery(
    include=["canonicalize", "stabilize", "specialize"],
    exclude=["ShapeOpt", "inplace", "fusion", "BlasOpt"],
)
_flags_lock = threading.RLock()


def op_name(variable: Variable) -> str:
    """Name the operation that made ``variable``, looking inside an elementwise one."""
    op = variable.owner.op
    return type(op.scalar_op if isinstance(op, Elemwise) else op).__name__


def mark_stable(x: Tensor) -> Tensor:
    """Declare that ``x`` is an exponential which is safe to sum and take the logarithm of."""
    x.tag.stable = True
    return x


def _at_risk(outputs: Sequence[Tensor]) -> bool:
    """Tell whether a logarithm or a divisor is fed by something that overflows or saturates."""
    saturated: set[Variable] = set()
    for variable in walk(outputs):
        if variable.owner is None or getattr(variable.tag, "stable", False):
            continue
        name, fed = op_name(variable), [x in saturated for x in variable.owner.inputs]
        if name in ("Log", "Log1p", "Log2", "Log10", "TrueDiv", "Reciprocal") and fed[-1]:
            return True
        if name in _SATURATING or (any(fed) and name not in ("Shape", "Dot", "Blockwise")):
            saturated.add(variable)
    return False


def _shift_log_sums(outputs: Sequence[Tensor]) -> list[Tensor]:
    """Rewrite ``log(sum(exp(z)))``. The form that PyTensor 3.0 gives it has NaN gradients."""

    def is_chain(variable: Variable) -> bool:
        for name in ("Log", "Sum", "Exp"):
            if not variable.owner or op_name(variable) != name or hasattr(variable.tag, "stable"):
                return False
            variable = variable.owner.inputs[0]
        return True

    def shifted(log: Tensor) -> Tensor:
        total = log.owner.inputs[0].owner
        z, axis = total.inputs[0].owner.inputs[0], total.op.axis
        top = disconnected_grad(z.max(axis=axis, keepdims=True))
        return pt.log(mark_stable(pt.exp(z - top)).sum(axis=axis)) + top.squeeze(axis)

    return substitute(outputs, {v: shifted for v in walk(outputs) if is_chain(v)})


def differentiate(cost: Tensor, params: Sequence[Tensor]) -> list[Tensor]:
    """Differentiate ``cost``. PyTensor alone sends float64 zeros back through comparisons."""
    tests = [v for v in walk([cost]) if v.owner and getattr(v.type, "dtype", None) == "bool"]
    (cost,) = substitute([cost], dict.fromkeys(tests, disconnected_grad))
    return pytensor.grad(cost, list(params), disconnected_inputs="ignore")


def stabilise(outputs: Sequence[Tensor]) -> list[Tensor]:
    """Return ``outputs`` with forms such as ``log(softmax(z))`` replaced by stable ones.

    PyTensor's rewrites are slow, so graphs with nothing at risk come back as they are.
    """
    outputs = _shift_log_sums(outputs)
    if not _at_risk(outputs):
        return list(outputs)
    # The rewrites would drop disconnected_grad and its kin, so those are set aside as leaves.
    guards = [v for v in walk(outputs) if v.owner and isinstance(v.owner.op, ViewOp)]
    leaves = [*guards, *free_inputs(outputs), *shared_tensors(outputs)]
    stand_ins = {leaf: leaf.type() for leaf in leaves}
    # Constant folding would start the C compiler.
    with _flags_lock, pytensor.config.change_flags(cxx=""):
        graph = FunctionGraph(outputs=replace(outputs, stand_ins), clone=True, copy_inputs=False)
        optdb.query(_REWRITES).rewrite(graph)
    originals = {new: old for old, new in stand_ins.items()}
    originals.update({stand_ins[v]: v.owner.op(*stabilise(v.owner.inputs)) for v in guards})
    return replace(graph.outputs, originals)
