"""Losses. The elementwise ones take ``(prediction, target)``, both of shape (rows, outputs)."""

from collections.abc import Callable
from dataclasses import dataclass

import pytensor.tensor as pt

from theano_wrapper.checks import check_choice, check_number
from theano_wrapper.graph.activations import Activation, activate, shift_logits
from theano_wrapper.graph.structure import Tensor, like, row_count

Loss = str | Callable[[Tensor, Tensor], Tensor]


def squared_error(prediction: Tensor, target: Tensor) -> Tensor:
    """``(prediction - target)**2 / 2``."""
    return like(prediction, 0.5) * pt.sqr(prediction - target)


def mean_squared_error(prediction: Tensor, target: Tensor) -> Tensor:
    """The mean of ``(prediction - target)**2`` in each row."""
    return pt.sqr(prediction - target).mean(axis=1)


def absolute_error(prediction: Tensor, target: Tensor) -> Tensor:
    """``|prediction - target|``."""
    return pt.abs(prediction - target)


@dataclass(frozen=True)
class Huber:
    """Half the squared error up to ``delta``, and linear beyond it.

    Parameters
    ----------
    delta : float, default=1.0
        The error at which the loss turns linear.

    Examples
    --------
    >>> from theano_wrapper.graph.losses import Huber
    >>> Huber(delta=2.0)
    Huber(delta=2.0)
    """

    delta: float = 1.0

    def __post_init__(self) -> None:
        check_number("delta", self.delta, ends="()")

    def __call__(self, prediction: Tensor, target: Tensor) -> Tensor:
        error, delta = absolute_error(prediction, target), like(prediction, self.delta)
        linear = delta * (error - like(error, self.delta / 2))
        return pt.switch(error <= delta, squared_error(prediction, target), linear)


@dataclass(frozen=True)
class Quantile:
    """The pinball loss, which is lowest at a quantile of the target.

    Parameters
    ----------
    quantile : float, default=0.5
        The share of targets that should lie below the prediction.

    Examples
    --------
    >>> from theano_wrapper.graph.losses import Quantile
    >>> Quantile(0.9)
    Quantile(quantile=0.9)
    """

    quantile: float = 0.5

    def __post_init__(self) -> None:
        check_number("quantile", self.quantile, 0, 1, "()")

    def __call__(self, prediction: Tensor, target: Tensor) -> Tensor:
        error = target - prediction
        over, under = like(error, self.quantile - 1), like(error, self.quantile)
        return error * pt.switch(error < 0, over, under)


def logistic_cross_entropy(z: Tensor, target: Tensor) -> Tensor:
    """Cross-entropy of ``sigmoid(z)``. Its gradient, ``sigmoid(z) - target``, never vanishes."""
    return pt.softplus(z) - target * z


def softmax_cross_entropy(z: Tensor, labels: Tensor) -> Tensor:
    """Each row's negative log-likelihood under ``softmax(z)``, for class numbers ``labels``."""
    shifted, odds = shift_logits(z)
    return pt.log(odds.sum(axis=1)) - shifted[pt.arange(z.shape[0]), labels]


def poisson_deviance(z: Tensor, target: Tensor) -> Tensor:
    """Half the Poisson deviance of the mean ``exp(z)``."""
    log_target = pt.log(pt.switch(target > 0, target, like(target, 1)))
    return target * (log_target - z) - target + pt.exp(z)


LOSSES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "squared_error": squared_error,
    "mean_squared_error": mean_squared_error,
    "absolute_error": absolute_error,
    "huber": Huber(),
    "quantile": Quantile(),
}

# These are stable only when computed from the logits, so each goes with one output activation.
LOGIT_LOSSES: dict[tuple[str, Activation], Callable[[Tensor, Tensor], Tensor]] = {
    ("log_loss", "softmax"): softmax_cross_entropy,
    ("log_loss", "logistic"): logistic_cross_entropy,
    ("log_loss", "sigmoid"): logistic_cross_entropy,
    ("poisson", "exp"): poisson_deviance,
}


def row_losses(loss: Loss, activation: Activation, z: Tensor, target: Tensor) -> Tensor:
    """Return each row's loss, shape (rows,), for the prediction ``activation(z)``.

    ``target`` is shaped like ``z``, or is a vector of class numbers, which a function sees one-hot.
    A loss that gives one value per output is summed over the outputs.
    """
    if isinstance(loss, str) and isinstance(activation, str) and (loss, activation) in LOGIT_LOSSES:
        values = LOGIT_LOSSES[loss, activation](z, target)
    else:
        function = loss if callable(loss) else LOSSES[check_choice("loss", loss, LOSSES)]
        if target.ndim == 1:
            target = pt.eq(target[:, None], pt.arange(z.shape[1])[None, :]).astype(z.dtype)
        values = function(activate(activation, z), target)
    if not isinstance(values, Tensor) or values.ndim > 2:
        raise TypeError(
            "A loss must return a PyTensor tensor with a value for each row or each output, "
            f"got {values!r}."
        )
    values = values.astype(z.dtype)
    if values.ndim == 0:
        return pt.alloc(values, z.shape[0])
    return values.sum(axis=1) if values.ndim == 2 else values


def mean_loss(losses: Tensor) -> Tensor:
    """The mean of the row losses."""
    return losses.sum() / row_count(losses)
