"""What a machine consists of, and its forward pass."""

from collections.abc import Sequence
from functools import cached_property
from itertools import islice, pairwise
from typing import Any, NamedTuple

import numpy as np

from theano_wrapper.backends.cache import cached
from theano_wrapper.bob.activations import Activation
from theano_wrapper.bob.arrays import Arrays, Shape, check_size, is_sequence
from theano_wrapper.bob.compiling import Into, compile_into, placeholder
from theano_wrapper.checks import check_count
from theano_wrapper.errors import ShapeError
from theano_wrapper.graph import activations
from theano_wrapper.graph.dense import dense_stack, normalise
from theano_wrapper.graph.structure import Tensor

# bob's files count hidden layers in one byte.
MAX_HIDDEN_LAYERS = 255


def check_shape(shape: Any) -> Shape:
    """Return the widths of a machine's layers as a tuple, if they are valid and within limits."""
    if not is_sequence(shape):
        raise TypeError(f"A shape must be a sequence of layer widths, got {shape!r}.")
    most = MAX_HIDDEN_LAYERS + 2
    sizes = tuple(check_count("Each width in a shape", size) for size in islice(shape, most + 1))
    if not 2 <= len(sizes) <= most:
        raise ShapeError(
            f"A shape has an input width, up to {MAX_HIDDEN_LAYERS} hidden ones and an output "
            f"width; got {'more' if len(sizes) > most else len(sizes)} in all."
        )
    check_size("The machine", [*weight_shapes(sizes), *bias_shapes(sizes)])
    return sizes


def weight_shapes(shape: Shape) -> list[Shape]:
    """List the shape of each layer's weights."""
    return list(pairwise(shape))


def bias_shapes(shape: Shape) -> list[Shape]:
    """List the shape of each layer's biases."""
    return [(size,) for size in shape[1:]]


def placeholders(name: str, shapes: Sequence[tuple[int | None, ...]]) -> list[Tensor]:
    """Return an input for each layer."""
    return [placeholder(f"{name}[{i}]", shape) for i, shape in enumerate(shapes)]


class Architecture(NamedTuple):
    """All that a machine's compiled code depends on."""

    shape: Shape
    hidden: activations.Activation
    output: activations.Activation

    def layers(
        self, X: Tensor, weights: Sequence[Tensor], biases: Sequence[Tensor]
    ) -> tuple[list[Tensor], list[Tensor]]:
        """Return each layer before and after its activation, for normalised rows."""
        logits, hidden = dense_stack(X, weights, biases, self.hidden)
        return logits, [*hidden, activations.activate(self.output, logits[-1])]

    def predict(self, X: Tensor, subtract: Tensor, divide: Tensor, *params: Tensor) -> Tensor:
        """Return the output for raw rows. ``params`` are all the weights, then all the biases."""
        depth = len(self.shape) - 1
        return self.layers(normalise(X, subtract, divide), params[:depth], params[depth:])[1][-1]

    def compile_forward(self, one_row: bool) -> Into:
        """Compile ``predict`` for a matrix, or for a vector, which is vectorised differently."""
        inputs = [
            placeholder("input", self.shape[:1] if one_row else (None, self.shape[0])),
            placeholder("input_subtract", self.shape[:1]),
            placeholder("input_divide", self.shape[:1]),
            *placeholders("weights", weight_shapes(self.shape)),
            *placeholders("biases", bias_shapes(self.shape)),
        ]
        return compile_into(inputs, [self.predict(*inputs)])


class Parts(NamedTuple):
    """The arrays and activations of a machine."""

    subtract: np.ndarray
    divide: np.ndarray
    weights: Arrays
    biases: Arrays
    hidden: Activation
    output: Activation

    @property
    def shape(self) -> Shape:
        return (len(self.subtract), *map(len, self.biases))

    @property
    def arrays(self) -> Arrays:
        return (self.subtract, self.divide, *self.weights, *self.biases)

    def checked(self) -> "Parts":
        """Return these parts if their arrays fit together."""
        found = [array.shape for array in self.arrays]
        if all(array.ndim == 1 for array in (self.subtract, *self.biases)):
            shape = check_shape(self.shape)
            if found == [shape[:1], shape[:1], *weight_shapes(shape), *bias_shapes(shape)]:
                return self
        raise ShapeError(
            f"The input's subtraction and division, the weights and the biases have shapes {found}"
            ", which do not fit together."
        )


class Network:
    """Parts made ready for calls. Values change in place; any other change makes a new network."""

    def __init__(self, parts: Parts) -> None:
        self.parts, self.arrays, self.shape = parts, parts.arrays, parts.shape
        self.hidden, self.output = parts.hidden, parts.output
        self.hidden_function, self.output_function = parts.hidden.function, parts.output.function
        self.architecture = Architecture(self.shape, self.hidden_function, self.output_function)
        self.n_in, self.n_out = self.shape[0], self.shape[-1]

    @cached_property
    def forward(self) -> Into:
        return cached((self.architecture, 2), lambda: self.architecture.compile_forward(False))

    @cached_property
    def forward_row(self) -> Into:
        return cached((self.architecture, 1), lambda: self.architecture.compile_forward(True))
