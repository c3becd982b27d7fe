"""Activation functions. Each maps a tensor to one of the same shape and dtype."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import pytensor.tensor as pt
from pytensor.gradient import disconnected_grad

from theano_wrapper.checks import check_choice
from theano_wrapper.graph.stability import mark_stable
from theano_wrapper.graph.structure import Tensor, like

Activation = str | Callable[[Tensor], Tensor]


def identity(z: Tensor) -> Tensor:
    """``z``."""
    return z


def relu(z: Tensor) -> Tensor:
    """``max(z, 0)``, with slope 0 at 0. NaN stays NaN."""
    return pt.switch(z <= 0, like(z, 0), z)


def leaky_relu(z: Tensor) -> Tensor:
    """``z`` above 0, and ``z / 100`` elsewhere."""
    return pt.switch(z <= 0, like(z, 0.01) * z, z)


def elu(z: Tensor) -> Tensor:
    """``z`` above 0, and ``exp(z) - 1`` elsewhere."""
    positive = z > 0
    # The inner switch keeps the unused branch from overflowing into the gradient.
    return pt.switch(positive, z, pt.expm1(pt.switch(positive, like(z, 0), z)))


def gelu(z: Tensor) -> Tensor:
    """``z`` times the standard normal distribution function of ``z``."""
    return z * (like(z, 0.5) + like(z, 0.5) * pt.erf(z * like(z, math.sqrt(0.5))))


def silu(z: Tensor) -> Tensor:
    """``z * sigmoid(z)``."""
    return z * pt.sigmoid(z)


def shift_logits(z: Tensor) -> tuple[Tensor, Tensor]:
    """Return ``z`` less each row's maximum, and the exponential of that, which cannot overflow."""
    shifted = z - disconnected_grad(z.max(axis=1, keepdims=True))
    return shifted, mark_stable(pt.exp(shifted))


def softmax(z: Tensor) -> Tensor:
    """``exp(z)``, with each row of the matrix scaled to sum to 1."""
    _, odds = shift_logits(z)
    return odds / odds.sum(axis=1, keepdims=True)


def log_softmax(z: Tensor) -> Tensor:
    """The logarithm of ``softmax(z)``, finite also where that rounds to 0."""
    shifted, odds = shift_logits(z)
    return shifted - pt.log(odds.sum(axis=1, keepdims=True))


@dataclass(frozen=True)
class Scaled:
    """``C * z``."""

    C: float

    def __call__(self, z: Tensor) -> Tensor:
        return like(z, self.C) * z


@dataclass(frozen=True)
class ScaledTanh:
    """``C * tanh(M * z)``."""

    C: float
    M: float

    def __call__(self, z: Tensor) -> Tensor:
        return like(z, self.C) * pt.tanh(like(z, self.M) * z)


ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "identity": identity,
    "logistic": pt.sigmoid,
    "sigmoid": pt.sigmoid,
    "tanh": pt.tanh,
    "relu": relu,
    "leaky_relu": leaky_relu,
    "elu": elu,
    "gelu": gelu,
    "silu": silu,
    "exp": pt.exp,
    "softmax": softmax,
}


def activate(activation: Activation, z: Tensor) -> Tensor:
    """Apply a named or symbolic activation to ``z``, keeping its dtype."""
    if not callable(activation):
        activation = ACTIVATIONS[check_choice("activation", activation, ACTIVATIONS)]
    result = activation(z)
    if not isinstance(result, Tensor) or result.ndim != z.ndim:
        raise TypeError(
            f"An activation must return a PyTensor tensor shaped like its input, got {result!r}."
        )
    return result.astype(z.dtype)
