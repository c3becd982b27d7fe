"""The forward pass of fully connected layers."""

from collections.abc import Sequence

import pytensor.tensor as pt

from theano_wrapper.graph.activations import Activation, activate
from theano_wrapper.graph.structure import Tensor


def normalise(X: Tensor, subtract: Tensor, divide: Tensor) -> Tensor:
    """``(X - subtract) / divide``, column by column."""
    return (X - subtract) / divide


def affine(X: Tensor, W: Tensor, b: Tensor) -> Tensor:
    """``X @ W + b``, for shapes (rows, n_in), (n_in, n_out) and (n_out,)."""
    return pt.dot(X, W) + b


def dense_stack(
    X: Tensor, weights: Sequence[Tensor], biases: Sequence[Tensor], activation: Activation
) -> tuple[list[Tensor], list[Tensor]]:
    """Return every layer's logits, and the outputs of the hidden layers."""
    logits, hidden = [affine(X, weights[0], biases[0])], []
    for W, b in zip(weights[1:], biases[1:], strict=True):
        hidden.append(activate(activation, logits[-1]))
        logits.append(affine(hidden[-1], W, b))
    return logits, hidden
