"""The multi-layer perceptron."""

import copy
import math
import os
from typing import Any, NamedTuple, Self

import h5py
import numpy as np
import pytensor
import pytensor.tensor as pt
from numpy import empty, ndarray
from numpy.typing import ArrayLike

from theano_wrapper import hdf5
from theano_wrapper.bob.activations import Activation, HyperbolicTangent, check_activation
from theano_wrapper.bob.arrays import (
    FLOAT64,
    Arrays,
    Shape,
    as_floats,
    assign,
    assign_layers,
    copies,
    deliver,
    filled,
)
from theano_wrapper.bob.files import read_machine, write_machine
from theano_wrapper.bob.models import model_to_parts, parts_to_model
from theano_wrapper.bob.network import Network, Parts, bias_shapes, check_shape, weight_shapes
from theano_wrapper.bob.random import mt19937, uniform_reals, word_source
from theano_wrapper.checks import Random, check_number
from theano_wrapper.errors import ShapeError
from theano_wrapper.graph.losses import Loss
from theano_wrapper.graph.structure import Tensor
from theano_wrapper.layers import DenseStack
from theano_wrapper.layers.base import parameter_table


class MachineGraph(NamedTuple):
    """A machine's input matrix, its output, and each layer's weights and biases, in turn."""

    X: Tensor
    output: Tensor
    params: list[Tensor]


class Machine:
    """A fully connected network in float64. It starts at zero, with tanh on every layer.

    Parameters
    ----------
    shape : sequence of int, path, open HDF5 file or group, or Machine
        The widths of the input, each hidden layer and the output; or a file to load (also as
        ``config=``); or a machine to copy (also as ``other=``).

    Attributes
    ----------
    weights, biases : tuples of arrays of shapes (n_in, n_out) and (n_out,), one for each layer
    input_subtract, input_divide : arrays of shape (shape[0],)
        All four are live: an edit changes the machine. Assigning copies arrays or a scalar in.
    hidden_activation, output_activation : Activation

    Examples
    --------
    >>> from theano_wrapper.bob import Identity, Machine
    >>> machine = Machine((2, 1))
    >>> machine.weights, machine.output_activation = 1.5, Identity()
    >>> machine([1.0, 2.0])
    array([4.5])
    """

    def __init__(self, shape: Any = None, *, config: Any = None, other: Any = None) -> None:
        given = [value for value in (shape, config, other) if value is not None]
        if len(given) != 1:
            raise TypeError("Machine takes one of: a shape, a file to load, a machine to copy.")
        (source,) = given
        if isinstance(source, Machine):
            self._adopt(source._network.parts)
        elif isinstance(source, str | bytes | os.PathLike | h5py.Group):
            self._adopt(read_machine(source))
        else:
            self._start(source, HyperbolicTangent(), HyperbolicTangent())

    def _start(self, shape: Any, hidden: Activation, output: Activation) -> None:
        shape = check_shape(shape)
        (subtract,), (divide,) = filled([shape[:1]]), filled([shape[:1]], 1.0)
        weights, biases = filled(weight_shapes(shape)), filled(bias_shapes(shape))
        self._network = Network(Parts(subtract, divide, weights, biases, hidden, output))

    def _adopt(self, parts: Parts) -> None:
        subtract, divide = copies([parts.subtract, parts.divide])
        layers = copies(parts.weights), copies(parts.biases)
        activations = copy.copy(parts.hidden), copy.copy(parts.output)
        self._network = Network(Parts(subtract, divide, *layers, *activations))

    def _current(self) -> Network:
        """Return the network, renewed if ``load`` has changed an activation's constants."""
        network = self._network
        if (
            network.hidden.function is not network.hidden_function
            or network.output.function is not network.output_function
        ):
            network = self._network = Network(network.parts)
        return network

    @property
    def shape(self) -> Shape:
        """The width of every layer. Assigning it starts afresh, keeping only the activations."""
        return self._network.shape

    @shape.setter
    def shape(self, shape: Any) -> None:
        self._start(shape, self.hidden_activation, self.output_activation)

    @property
    def weights(self) -> Arrays:
        """Each layer's live matrix, of shape (n_in, n_out)."""
        return self._network.parts.weights

    @weights.setter
    def weights(self, values: Any) -> None:
        assign_layers("weights", self.weights, values)

    @property
    def biases(self) -> Arrays:
        """Each layer's live vector, of shape (n_out,)."""
        return self._network.parts.biases

    @biases.setter
    def biases(self, values: Any) -> None:
        assign_layers("biases", self.biases, values)

    @property
    def input_subtract(self) -> np.ndarray:
        """What ``forward`` first subtracts from each row, at first 0."""
        return self._network.parts.subtract

    @input_subtract.setter
    def input_subtract(self, value: ArrayLike) -> None:
        assign("input_subtract", self.input_subtract, value)

    @property
    def input_divide(self) -> np.ndarray:
        """What ``forward`` then divides each row by, at first 1."""
        return self._network.parts.divide

    @input_divide.setter
    def input_divide(self, value: ArrayLike) -> None:
        assign("input_divide", self.input_divide, value)

    @property
    def hidden_activation(self) -> Activation:
        """The activation of every layer but the last."""
        return self._network.hidden

    @hidden_activation.setter
    def hidden_activation(self, value: Activation) -> None:
        hidden = check_activation("hidden_activation", value)
        self._network = Network(self._network.parts._replace(hidden=hidden))

    @property
    def output_activation(self) -> Activation:
        """The activation of the last layer."""
        return self._network.output

    @output_activation.setter
    def output_activation(self, value: Activation) -> None:
        output = check_activation("output_activation", value)
        self._network = Network(self._network.parts._replace(output=output))

    def forward(self, input: ArrayLike, output: np.ndarray | None = None) -> np.ndarray:
        """Map one row, of shape (n_in,), or many, of shape (rows, n_in), to as many output rows.

        The input is normalised first. The result goes into ``output``, a float64 array, if given.
        """
        network = self._current()
        # Even a call to as_floats shows in the time for one row.
        plain = type(input) is ndarray and input.dtype is FLOAT64
        rows: Any = input if plain else as_floats("input", input)
        if rows.ndim == 1 and len(rows) == network.n_in:
            result = empty(network.n_out)
            network.forward_row((rows, *network.arrays, result), 1)
        elif rows.ndim == 2 and rows.shape[1] == network.n_in:
            result = empty((len(rows), network.n_out))
            network.forward((rows, *network.arrays, result), 1)
        else:
            n = network.n_in
            raise ShapeError(f"input must have shape ({n},) or (rows, {n}), got {rows.shape}.")
        return result if output is None else deliver("output", result, output)

    __call__ = forward

    def randomize(
        self, lower_bound: float = -0.1, upper_bound: float = 0.1, rng: mt19937 | Random = None
    ) -> None:
        """Draw every weight and bias uniformly, from ``lower_bound`` up to ``upper_bound``."""
        low = check_number("lower_bound", lower_bound, -math.inf, math.inf, "()")
        high = check_number("upper_bound", upper_bound, low)
        check_number("upper_bound - lower_bound", high - low)
        words = word_source(rng)
        for _, array in self._named_parameters():
            array[...] = uniform_reals(words, array.size, low, high).reshape(array.shape)

    def load(self, f: hdf5.Location) -> None:
        """Become the machine at a path, or in an open file or group. A failure changes nothing."""
        self._adopt(read_machine(f))

    def save(self, f: hdf5.Location) -> None:
        """Write into an open file or group, or atomically replace the file at a path."""
        write_machine(f, self._network.parts)

    def graph(self) -> MachineGraph:
        """Return ``forward`` as a PyTensor graph, whose shared variables view the live arrays."""
        network, X = self._current(), pt.dmatrix("X")
        named = [("input_subtract", self.input_subtract), ("input_divide", self.input_divide)]
        subtract, divide, *params = [
            pytensor.shared(array, name, borrow=True)
            for name, array in [*named, *self._named_parameters()]
        ]
        output = network.architecture.predict(X, subtract, divide, *params[::2], *params[1::2])
        return MachineGraph(X, output, params)

    def to_model(self, loss: Loss = "mean_squared_error") -> DenseStack:
        """Return a copy as a ``DenseStack``, with the same normalisation and activations."""
        return parts_to_model(self._network.parts, loss)

    @classmethod
    def from_model(cls, model: Any) -> Self:
        """Return a copy of a symbolic model, which must be dense layers with bob's activations."""
        machine = cls.__new__(cls)
        machine._adopt(model_to_parts(model))
        return machine

    def is_similar_to(
        self, other: "Machine", r_epsilon: float = 1e-5, a_epsilon: float = 1e-8
    ) -> bool:
        """Tell whether shapes and kinds of activation agree, and all values nearly do."""
        relative = check_number("r_epsilon", r_epsilon)
        absolute = check_number("a_epsilon", a_epsilon)
        if self._outline() != check_machine(other)._outline():
            return False
        ours, theirs = self._values(), other._values()
        with np.errstate(invalid="ignore", over="ignore"):
            allowed = absolute + relative * np.minimum(abs(ours), abs(theirs))
            return bool(np.all((ours == theirs) | (abs(ours - theirs) < allowed)))

    def __eq__(self, other: object) -> bool:
        return self.is_similar_to(other, 0, 0) if isinstance(other, Machine) else NotImplemented

    def _outline(self) -> tuple[Any, ...]:
        return self.shape, self.hidden_activation._name, self.output_activation._name

    def _values(self) -> np.ndarray:
        activations = (self.hidden_activation, self.output_activation)
        constants = [list(activation._values().values()) for activation in activations]
        return np.concatenate([*self._network.arrays, *constants], axis=None)

    def _named_parameters(self) -> list[tuple[str, np.ndarray]]:
        layers = enumerate(zip(self.weights, self.biases, strict=True))
        return [pair for i, (W, b) in layers for pair in ((f"W{i}", W), (f"b{i}", b))]

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_network": self._network.parts}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._adopt(state["_network"])

    def __repr__(self) -> str:
        count = sum(array.size for _, array in self._named_parameters())
        hidden = f"hidden {self.hidden_activation!r}, " if len(self.shape) > 2 else ""
        return (
            f"<{type(self).__name__} {'-'.join(map(str, self.shape))}, {hidden}"
            f"output {self.output_activation!r}, {count} parameters>"
        )

    def _repr_html_(self) -> str:
        return parameter_table(repr(self), self._named_parameters())


def check_machine(value: Any) -> Machine:
    """Return ``value`` if it is a machine."""
    if not isinstance(value, Machine):
        raise TypeError(f"Expected a Machine, got {type(value).__name__}.")
    return value
