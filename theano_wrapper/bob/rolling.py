"""Parameters as one vector, for general optimisers: layer by layer, biases and then weights."""

from typing import Any

import numpy as np

from theano_wrapper.bob.arrays import as_floats, as_shaped, check_output, deliver, is_sequence
from theano_wrapper.bob.machine import Machine, check_machine
from theano_wrapper.errors import ShapeError


def _arguments(args: tuple[Any, ...], kwargs: dict[str, Any], *last: str) -> tuple[list[Any], Any]:
    """Read either calling form. Return the arrays in the vector's order, and the vector."""
    by_machine = "machine" in kwargs or (len(args) > 0 and isinstance(args[0], Machine))
    first = ("machine",) if by_machine else ("weights", "biases")
    given = dict(zip((*first, *last), args, strict=False), **kwargs)
    if len(given) != len(args) + len(kwargs) or given.keys() - set(last) != set(first):
        forms = [", ".join([start, *last]) for start in ("machine", "weights, biases")]
        raise TypeError(f"The arguments must be ({forms[0]}) or ({forms[1]}).")
    if by_machine:
        machine = check_machine(given["machine"])
        weights, biases = machine.weights, machine.biases
    elif all(is_sequence(given[name]) for name in first):
        weights, biases = tuple(given["weights"]), tuple(given["biases"])
    else:
        raise TypeError("weights and biases must be sequences of arrays.")
    if len(weights) != len(biases):
        raise ShapeError(f"There are {len(weights)} weight arrays but {len(biases)} bias arrays.")
    arrays = [array for layer in zip(biases, weights, strict=True) for array in layer]
    return arrays, given.get("parameters")


def _as_layers(values: list[Any]) -> list[np.ndarray]:
    arrays = [as_floats("Each of weights and biases", value) for value in values]
    if [array.ndim for array in arrays] != [1, 2] * (len(arrays) // 2):
        weights, biases = ([array.shape for array in arrays[start::2]] for start in (1, 0))
        raise ShapeError(f"Weights are matrices and biases vectors, got {weights} and {biases}.")
    return arrays


def number_of_parameters(*args: Any, **kwargs: Any) -> int:
    """Count the values in ``(machine)``, or in ``(weights, biases)``.

    Examples
    --------
    >>> from theano_wrapper.bob import Machine, number_of_parameters
    >>> number_of_parameters(Machine((4, 5, 3)))
    43
    """
    return sum(array.size for array in _as_layers(_arguments(args, kwargs)[0]))


def unroll(*args: Any, **kwargs: Any) -> np.ndarray:
    """Return the values in ``(machine)``, or in ``(weights, biases)``, as one vector.

    Each layer gives its biases, then its weights row by row. A further argument, ``parameters``,
    is a float64 vector to put them in.

    Examples
    --------
    >>> from theano_wrapper.bob import unroll
    >>> unroll([[[1, 2], [3, 4]]], [[8, 9]])
    array([8., 9., 1., 2., 3., 4.])
    """
    arrays, parameters = _arguments(args, kwargs, "parameters")
    vector = np.concatenate(_as_layers(arrays) or [np.empty(0)], axis=None)
    return vector if parameters is None else deliver("parameters", vector, parameters)


def roll(*args: Any, **kwargs: Any) -> np.ndarray:
    """Undo ``unroll``: call it as ``(machine, parameters)`` or ``(weights, biases, parameters)``.

    The vector is copied into the machine, or into the float64 arrays given, and is returned.

    Examples
    --------
    >>> from theano_wrapper.bob import Machine, roll
    >>> machine = Machine((2, 1))
    >>> _ = roll(machine, [7.0, 1.0, 2.0])
    >>> machine.biases
    (array([7.]),)
    """
    arrays, parameters = _arguments(args, kwargs, "parameters")
    layers = _as_layers(arrays)
    for array, layer in zip(arrays, layers, strict=True):
        check_output("Each of weights and biases", array, layer.shape)
    vector = as_shaped("parameters", parameters, (sum([layer.size for layer in layers]),))
    # A copy, since the arrays may be views of the vector.
    values, start = vector.copy(), 0
    for layer in layers:
        layer[...] = values[start : start + layer.size].reshape(layer.shape)
        start += layer.size
    return vector
