"""Records of symbolic layers and bob machines. No graph is stored: constructors rebuild them."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.tensor import TensorVariable

from theano_wrapper import bob, layers
from theano_wrapper.bob.network import Parts
from theano_wrapper.graph.structure import Tensor, fingerprint, free_inputs, shared_tensors
from theano_wrapper.layers.single import LinearModel
from theano_wrapper.storage.records import (
    Kind,
    Record,
    Unstorable,
    check_names,
    refuse_extras,
    require,
)

MAX_LAYERS = 1024

# The arguments that each class is rebuilt from. Its sizes are those of its parameters.
_MODEL = ("dtype", "regularizer_fn")
_STACK = (*_MODEL, "activation", "dropout")
_AUTOENCODER = (*_MODEL, "activation", "cost", "corrupt")
_ARGUMENTS: dict[type, tuple[str, ...]] = {
    layers.HiddenLayer: ("dtype", "activation"),
    layers.LinearRegression: _MODEL,
    layers.LogisticRegression: _MODEL,
    layers.DenseStack: (*_STACK, "output_activation", "loss", "input_subtract", "input_divide"),
    layers.MultiLayerPerceptron: _STACK,
    layers.MultiLayerRegression: _STACK,
    layers.AutoEncoder: _AUTOENCODER,
    layers.TiedAutoEncoder: _AUTOENCODER,
}
_MACHINE = (
    "input_subtract",
    "input_divide",
    "weights",
    "biases",
    "hidden_activation",
    "output_activation",
)


def chain_sizes(arrays: Sequence[np.ndarray]) -> list[int]:
    """Return the widths of a network with these weights and biases, if they fit together."""
    require(0 < len(arrays) <= 2 * MAX_LAYERS, f"A network has from 1 to {MAX_LAYERS} layers.")
    shapes = [array.shape for array in arrays]
    sizes = [shapes[0][0], *[shape[-1] for shape in shapes[::2]]]
    expected = [shape for pair in pairwise(sizes) for shape in (pair, pair[1:])]
    require(shapes == expected, f"Parameters of shapes {shapes[:12]} do not fit together.")
    return sizes


def same_graphs(ours: list[Tensor], theirs: list[Tensor]) -> bool:
    """Tell whether two lists of expressions compute the same, from stored arrays of equal value."""

    def essence(outputs: list[Tensor]) -> tuple[Any, list[np.ndarray]]:
        shared = shared_tensors(outputs)
        key = fingerprint(outputs, [*free_inputs(outputs), *shared])
        return key, [variable.get_value(borrow=True) for variable in shared]

    (key, values), (other_key, others) = essence(ours), essence(theirs)
    return key == other_key and all(
        a is b or np.array_equal(a, b, equal_nan=True) for a, b in zip(values, others, strict=True)
    )


def _own_params(layer: Any) -> list[Tensor]:
    """List all of a layer's parameters, also those that the user took out of ``params``."""
    normalisers = [getattr(layer, name, None) for name in ("input_subtract", "input_divide")]
    return [array for array in layer._shapes() if array not in normalisers]


def _argument(layer: Any, name: str) -> Any:
    if name == "cost":
        return "cross_entropy" if layer.loss == "log_loss" else "squared"
    if name == "activation" and isinstance(layer, layers.AutoEncoder):
        return layer.activation, layer.output_activation
    value = getattr(layer, "dropout_rate" if name == "dropout" else name)
    return value.get_value() if isinstance(value, SharedVariable) else value


def _describe_layer(layer: Any) -> Record:
    if free_inputs([layer.X]) != [layer.X]:
        raise Unstorable(f"is a {type(layer).__name__} whose X is an expression of your own")
    own = _own_params(layer)
    if foreign := [param for param in layer.params if param not in own]:
        raise Unstorable(f"has params from elsewhere, {foreign}")
    return {
        **{name: _argument(layer, name) for name in _ARGUMENTS[type(layer)]},
        "parameters": [param.get_value(borrow=True) for param in own],
        "before_fit": [getattr(param.tag, "before_fit", None) for param in own],
        "trained": [own.index(param) for param in layer.params],
    }


def _construct(cls: Any, arrays: list[np.ndarray], arguments: Record) -> Any:
    # Shapes come first, so that a constructor allocates no more than the file holds.
    sizes = chain_sizes(arrays[:2] if issubclass(cls, layers.AutoEncoder) else arrays)
    if issubclass(cls, LinearModel):
        return cls(shape=sizes if any(sizes) else None, **arguments)
    if cls is layers.DenseStack:
        return cls(sizes, random=0, **arguments)
    if issubclass(cls, layers.DenseStack):
        return cls(sizes[0], sizes[1:-1], sizes[-1], random=0, **arguments)
    n_in, n_out = sizes
    return cls(n_in, n_out, random=0, **arguments)


def _build_layer(cls: Any, record: Record) -> Any:
    check_names(record, [*_ARGUMENTS[cls], "parameters", "before_fit", "trained"])
    layer = _construct(cls, record["parameters"], {name: record[name] for name in _ARGUMENTS[cls]})
    own = _own_params(layer)
    for param, value, start in zip(own, record["parameters"], record["before_fit"], strict=True):
        param.set_value(value, borrow=True)
        if start is not None:
            param.tag.before_fit = param.type.filter(start)
    layer.check_shapes()
    layer.params = [own[position] for position in record["trained"]]
    return layer


def _expressions(layer: Any, name: str) -> list[Tensor] | None:
    """Return the graphs that an attribute holds, or None if it is a plain value."""
    value: Any = getattr(layer, name, None)
    if name == "dropout":
        return [
            x
            for site, how in value.items()
            for x in (site, how.rate)
            if isinstance(x, TensorVariable)
        ]
    if name in ("params", "layers"):
        return [getattr(part, "output", part) for part in value]
    return [value] if isinstance(value, TensorVariable) else None


def check_rebuilt(layer: Any, twin: Any) -> None:
    """Raise if ``layer`` was changed in a way that ``twin``, built from its record, lacks."""
    own, twins = _own_params(layer), _own_params(twin)
    for name, value in list(vars(layer).items()):
        ours, theirs = _expressions(layer, name), _expressions(twin, name)
        if ours is None or theirs is None:
            same = ours is theirs and hasattr(twin, name) and getattr(twin, name) == value
        else:
            same = same_graphs([*own, *ours], [*twins, *theirs])
        if not same:
            raise Unstorable(f"has an attribute {name!r} that its constructor does not rebuild")


def _describe_machine(machine: bob.Machine) -> Record:
    refuse_extras(machine, ["_network"])
    return {name: getattr(machine, name) for name in _MACHINE}


def _build_machine(cls: Any, record: Record) -> bob.Machine:
    check_names(record, _MACHINE)
    machine = cls(Parts(*[record[name] for name in _MACHINE]).checked().shape)
    for name in _MACHINE:
        setattr(machine, name, record[name])
    return machine


KINDS = {
    **{cls.__name__: Kind(cls, _describe_layer, _build_layer) for cls in _ARGUMENTS},
    "bob.Machine": Kind(bob.Machine, _describe_machine, _build_machine),
}
