"""Machines in bob's HDF5 layouts: today's, and that of 2011."""

from collections.abc import Callable

import numpy as np

from theano_wrapper import hdf5
from theano_wrapper.bob.activations import (
    Activation,
    HyperbolicTangent,
    Identity,
    Logistic,
    read_activation,
)
from theano_wrapper.bob.network import MAX_HIDDEN_LAYERS, Parts

_ACTIVATION_GROUPS = ("hidden_activation", "output_activation")
_LEGACY_ACTIVATIONS: dict[int, Callable[[], Activation]] = {
    0: Identity,
    1: HyperbolicTangent,
    2: Logistic,
}


def _floats(group: hdf5.Reader, name: str, ndim: int) -> np.ndarray:
    array = group.array(name)
    # Old files hold each array as a list of one.
    return array[0] if array.ndim == ndim + 1 and len(array) == 1 else array


def read_machine(source: hdf5.Location) -> Parts:
    """Return the machine at a path, or in an open file or group. Other datasets are ignored."""
    with hdf5.reading(source, "a bob MLP machine") as group:
        if "nhidden" not in group and "description" in group and "arrays" in group:
            raise ValueError("For files from theano_wrapper.save, use theano_wrapper.load.")
        legacy = _ACTIVATION_GROUPS[0] not in group and group.attribute("version") is None
        activations = ["activation"] if legacy else _ACTIVATION_GROUPS
        group.require("nhidden", "input_sub", "input_div", "weight_0", "bias_0", *activations)
        n_hidden = group.item("nhidden", "iu")
        if not 0 <= n_hidden <= MAX_HIDDEN_LAYERS:
            raise ValueError(f"nhidden is {n_hidden}, outside 0 to {MAX_HIDDEN_LAYERS}.")
        if legacy:
            code = group.item("activation", "iu")
            if code not in _LEGACY_ACTIVATIONS:
                raise ValueError(f"The activation number {code} is unknown.")
            hidden, output = _LEGACY_ACTIVATIONS[code](), _LEGACY_ACTIVATIONS[code]()
        else:
            hidden, output = (read_activation(group.group(name)) for name in activations)
        return Parts(
            _floats(group, "input_sub", 1),
            _floats(group, "input_div", 1),
            tuple(_floats(group, f"weight_{i}", 2) for i in range(n_hidden + 1)),
            tuple(_floats(group, f"bias_{i}", 1) for i in range(n_hidden + 1)),
            hidden,
            output,
        ).checked()


def write_machine(target: hdf5.Location, parts: Parts) -> None:
    """Write a machine with the types and shapes that bob needs, keeping a group's other members."""
    depth = len(parts.checked().weights)
    floats = {"input_sub": parts.subtract, "input_div": parts.divide}
    for i in range(depth):
        floats.update({f"weight_{i}": parts.weights[i], f"bias_{i}": parts.biases[i]})
    with hdf5.writing(target, libver=("earliest", "v108")) as group:
        stale = {*floats, "nhidden", *_ACTIVATION_GROUPS}
        # The further layers of a deeper machine that was saved here before.
        i = depth
        while "nhidden" in group and f"weight_{i}" in group and f"bias_{i}" in group:
            stale.update([f"weight_{i}", f"bias_{i}"])
            i += 1
        for name in stale.intersection(group):
            del group[name]
        group.attrs["version"] = np.array([1], "<i4")
        group["nhidden"] = np.array([depth - 1], "u1")
        for name, array in floats.items():
            group.create_dataset(name, data=array, dtype="<f8")
        parts.hidden.save(group.create_group(_ACTIVATION_GROUPS[0]))
        parts.output.save(group.create_group(_ACTIVATION_GROUPS[1]))
