"""The graphs behind a trainer's steps. Their arguments are named after the trainer's arrays."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pytensor
import pytensor.tensor as pt

from theano_wrapper.bob.activations import Activation
from theano_wrapper.bob.arrays import Shape
from theano_wrapper.bob.compiling import Into, compile_into, gradient, placeholder
from theano_wrapper.bob.costs import Cost
from theano_wrapper.bob.network import Architecture, bias_shapes, placeholders, weight_shapes
from theano_wrapper.graph.activations import activate
from theano_wrapper.graph.dense import affine
from theano_wrapper.graph.losses import mean_loss
from theano_wrapper.graph.penalties import l2
from theano_wrapper.graph.stability import stabilise
from theano_wrapper.graph.structure import Tensor, replace, row_count
from theano_wrapper.graph.updates import Settings, State, Update

Named = dict[str, list[Tensor]]


class Rule(NamedTuple):
    """An update function, and the names of its settings and its states for weights and biases."""

    update: Callable[[Tensor, Tensor, State, Settings], Update]
    settings: tuple[str, ...]
    weight_states: tuple[str, ...]
    bias_states: tuple[str, ...]


class Step(NamedTuple):
    """A function of a batch and then of named groups of arrays, the last of which it fills."""

    into: Into
    names: tuple[str, ...]
    n_outputs: int


def _compile(
    batch: Sequence[Tensor],
    reads: Named,
    fills: Named,
    updates: Mapping[Tensor, Tensor] | None = None,
) -> Step:
    inputs = [*batch, *[variable for group in reads.values() for variable in group]]
    outputs = [variable for group in fills.values() for variable in group]
    return Step(compile_into(inputs, outputs, updates), (*reads, *fills), len(outputs))


def _inputs(shape: Shape) -> tuple[Tensor, Tensor, Named]:
    params = {
        "weights": placeholders("weights", weight_shapes(shape)),
        "biases": placeholders("biases", bias_shapes(shape)),
    }
    return placeholder("input", (None, shape[0])), placeholder("target", (None, shape[-1])), params


def _derivatives(X: Tensor, errors: list[Tensor], sums: Sequence[Tensor]) -> Named:
    """Name each row's errors, and the batch means of the weights' and the biases' derivatives."""
    means, depth = [total / row_count(X) for total in sums], len(errors)
    return {"error": errors, "derivatives": means[:depth], "bias_derivatives": means[depth:]}


def finite_check(widths: Shape) -> Into:
    """Raise ``NonFiniteError`` for matrices of these widths, given with a scalar to overwrite.

    A step writes as it reads, so it would find a bad row too late to leave the trainer unchanged.
    """
    matrices = placeholders("rows", [(None, width) for width in widths])
    return compile_into(matrices, [pt.add(*[x[:, 0] for x in matrices]).sum()], finite=True)


def forward_step(architecture: Architecture) -> Step:
    """Compute every layer's output."""
    X, _, params = _inputs(architecture.shape)
    logits, outputs = architecture.layers(X, params["weights"], params["biases"])
    return _compile([X], params, {"output": outputs, "logits": logits[-1:]})


def backward_step(shape: Shape, hidden: Activation, cost: Cost) -> Step:
    """Compute errors and derivatives from stored outputs, which a subclass may have edited."""
    X, target, params = _inputs(shape)
    outputs = placeholders("output", [(None, size) for size in shape[1:]])
    errors, for_weights, for_biases = [cost.error_of_outputs(outputs[-1], target)], [], []
    layers = zip([X, *outputs[:-1]], params["weights"], params["biases"], strict=True)
    for below, W, b in reversed(list(layers)):
        known = {affine(below, W, b): errors[-1]}
        for_below, for_W, for_b = pytensor.grad(None, [below, W, b], known_grads=known)
        for_weights.append(for_W)
        for_biases.append(for_b)
        if below is not X:
            errors.append(for_below * hidden.slope(below))
    fills = _derivatives(X, errors[::-1], [*for_weights[::-1], *for_biases[::-1]])
    return _compile([X, target], {**params, "output": outputs}, fills)


def cost_step(n_out: int, cost: Cost) -> Step:
    """Compute the mean cost of the stored outputs."""
    target, output, z = (placeholder(name, (None, n_out)) for name in ("target", "output", "z"))
    # A saturated output has lost what its logit still knows, but an edited one has no logit.
    drift = pt.abs(activate(cost.activation.function, z) - output)
    unedited = drift <= np.float64(1e-15) * pt.abs(output)
    (exact,) = stabilise([cost.of_logits(z, target)])
    values = pt.switch(unedited, exact, cost.of_outputs(output, target))
    reads = {"last_output": [output], "logits": [z]}
    return _compile([target], reads, {"total": [mean_loss(values.sum(axis=1))]})


def train_step(architecture: Architecture, cost: Cost, rule: Rule, train_biases: bool) -> Step:
    """Go forward and backward, and update. ``total`` is not finite if nothing could be updated."""
    X, target, params = _inputs(architecture.shape)
    logits, outputs = architecture.layers(X, params["weights"], params["biases"])
    z = logits[-1].type()
    (losses,) = stabilise([cost.of_logits(z, target)])
    (error,) = replace([gradient(losses, z)], {z: logits[-1]})
    wanted = [*logits, *params["weights"], *params["biases"]]
    # The cost is differentiated above. The layers hold no comparisons that need the same care.
    found = pytensor.grad(None, wanted, known_grads={logits[-1]: error})
    fills = _derivatives(X, found[: len(logits)], found[len(logits) :])
    total = l2([*fills["derivatives"], *fills["bias_derivatives"]])
    sound = total < np.inf

    settings = {name: placeholder(name, ()) for name in rule.settings}
    reads, updates = {**params, **{name: [value] for name, value in settings.items()}}, {}
    groups = [(params["weights"], fills["derivatives"], rule.weight_states)]
    if train_biases:
        groups.append((params["biases"], fills["bias_derivatives"], rule.bias_states))
    for values, derivatives, names in groups:
        shapes = [value.tag.layout.shape for value in values]
        reads.update({name: placeholders(name, shapes) for name in names})
        for p, g, *state in zip(values, derivatives, *map(reads.__getitem__, names), strict=True):
            new_p, new_state = rule.update(p, g, tuple(state), settings)
            for old, new in zip([p, *state], [new_p, *new_state], strict=True):
                updates[old] = pt.switch(sound, new, old)
    fills.update(output=outputs, logits=logits[-1:], total=[total])
    return _compile([X, target], reads, fills, updates)
