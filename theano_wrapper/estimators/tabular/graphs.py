"""The graphs behind the tabular estimators. They hold no fitted values, so all fits share them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.gradient import disconnected_grad

from theano_wrapper import backends
from theano_wrapper.backends import Function, Layout
from theano_wrapper.estimators.networks import Template
from theano_wrapper.graph import penalties
from theano_wrapper.graph.encoding import FIELDS, encode, gate
from theano_wrapper.graph.losses import Loss, mean_loss, row_losses
from theano_wrapper.graph.structure import Tensor, replace
from theano_wrapper.layers import DenseStack
from theano_wrapper.training.objective import Objective


@dataclass(eq=False)
class Graph:
    """Outputs, as expressions of a matrix of codes and of other inputs."""

    codes: Tensor
    inputs: list[Tensor]
    outputs: list[Tensor]

    def __call__(self, codes: np.ndarray, values: Sequence[np.ndarray], backend: str) -> list:
        shapes = (codes.shape[1], *[value.shape for value in values])
        return _compile(self, shapes, backend)(codes, *values)


@lru_cache(maxsize=32)
def _compile(graph: Graph, shapes: tuple, backend: str) -> Function:
    layouts = [Layout((None, shapes[0])), *map(Layout, shapes[1:])]
    inputs = dict(zip([graph.codes, *graph.inputs], layouts, strict=True))
    return backends.function(inputs, graph.outputs, backend=backend)


def _placeholder(name: str, dtype: str = "float32") -> Tensor:
    return pytensor.shared(np.zeros(0, dtype), name)


def _encoding() -> Graph:
    """Return the features. The inputs are the vectors that ``FIELDS`` names."""
    codes = pt.fmatrix("codes")
    fields = {name: _placeholder(name, dtype) for name, dtype in FIELDS.items()}
    return Graph(codes, list(fields.values()), [encode(codes, fields)])


ENCODING = _encoding()


def _member(depth: int, output: str, dropout: bool = False) -> DenseStack:
    """Return a network on the features, whose own parameter values are never read."""
    features, sizes = ENCODING.outputs[0], [1] * (depth + 1)
    return DenseStack(sizes, "relu", output, dropout=0.5 * dropout, random=0, X=features)


def _in_units(x: Tensor, centre: Tensor, scale: Tensor) -> Tensor:
    return x.astype(centre.dtype) * scale + centre


@lru_cache(maxsize=32)
def training(depth: int, output: str, loss: Loss, dropout: bool) -> Template:
    """Return one member's objective. Its parameters are the features' ``gate``, then the layers'.

    The data are codes, targets and weights of mean 1. The constants are those of ``ENCODING``,
    "dropout", "sparsity", and the "centre" and "scale" of the target, for a user's loss.
    """
    model, weights = _member(depth, output, dropout), pt.fvector("sample_weight")
    centre, scale, opening = (_placeholder(name) for name in ("centre", "scale", "opening"))
    sparsity = pytensor.shared(np.zeros((), np.float32), "sparsity")

    def in_units(prediction: Tensor, target: Tensor) -> Tensor:
        assert callable(loss)
        values = loss(_in_units(prediction, centre, scale), _in_units(target, centre, scale))
        return values / scale.max()  # Or the squares of large gradients would overflow.

    converts = callable(loss) and output != "softmax"
    losses = row_losses(in_units if converts else loss, output, model.logits, model.y)
    # Scaling the first matrix's rows scales the features, and needs no gradient for them.
    first, gates = model.weights[0], gate(opening)
    losses, *sites = replace([losses, *model.dropout], {first: gates[:, None] * first})
    fit = mean_loss(losses * weights)
    # In proportion to the loss, the penalty suits any units, and fades where there is no noise.
    penalty = sparsity * disconnected_grad(pt.abs(fit)) * penalties.l1([gates])
    objective = Objective(
        [ENCODING.codes, model.y, weights],
        [opening, *model.params],
        fit + penalty,
        losses,
        weights,
        report=fit,
        dropout=dict(zip(sites, model.dropout.values(), strict=True)),
    )
    rates = [rate for rate, _ in model.dropout.values()]
    supplied: list[Tensor] = [*ENCODING.inputs, centre, scale, sparsity, *rates]
    return Template(objective, {variable: variable.name for variable in supplied})


@lru_cache(maxsize=32)
def prediction(n_members: int, depth: int, output: str) -> Graph:
    """Return the members' mean and standard deviation, in float64 and of shape (rows, n_outputs).

    The inputs are those of ``ENCODING``, then each member's parameters, and for a regressor the
    target's centre and scale.
    """
    members = [_member(depth, output) for _ in range(n_members)]
    inputs = [*ENCODING.inputs, *[param for member in members for param in member.params]]
    votes = [member.activated.astype("float64") for member in members]
    mean = sum(votes[1:], votes[0]) / n_members
    spread = pt.sqrt(sum(pt.sqr(vote - mean) for vote in votes) / n_members)
    if output == "softmax":
        # The rows then sum to 1 in float64, and not just in float32.
        outputs = [mean / mean.sum(axis=1, keepdims=True), spread]
        return Graph(ENCODING.codes, inputs, outputs)
    centre, scale = _placeholder("centre", "float64"), _placeholder("scale", "float64")
    outputs = [_in_units(mean, centre, scale), spread * scale]
    return Graph(ENCODING.codes, [*inputs, centre, scale], outputs)
