"""Update rules: ``(parameter, gradient, state, settings) -> (parameter, state)``.

``state`` is a tuple of tensors shaped like the parameter. ``settings`` maps names to float64
scalars; ``step`` counts updates from 1, and ``rate`` is the learning rate in force.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import pytensor.tensor as pt

from theano_wrapper.graph.penalties import l2
from theano_wrapper.graph.structure import Tensor, like

State = tuple[Tensor, ...]
Settings = Mapping[str, Tensor]
Update = tuple[Tensor, State]


def gradient_descent(p: Tensor, g: Tensor, state: State, settings: Settings) -> Update:
    """``p - rate * g``."""
    return p - settings["rate"].astype(p.dtype) * g, ()


def momentum(p: Tensor, g: Tensor, state: State, settings: Settings) -> Update:
    """``v = momentum * v - rate * g``, then ``p + v``."""
    mu, rate = (settings[name].astype(p.dtype) for name in ("momentum", "rate"))
    velocity = mu * state[0] - rate * g
    return p + velocity, (velocity,)


def nesterov(p: Tensor, g: Tensor, state: State, settings: Settings) -> Update:
    """Momentum that moves by the velocity of one step ahead."""
    _, state = momentum(p, g, state, settings)
    return momentum(p, g, state, settings)[0], state


def blended_descent(p: Tensor, g: Tensor, state: State, settings: Settings) -> Update:
    """bob's momentum: ``d = rate * g``, then ``p - ((1 - momentum) * d + momentum * last d)``."""
    mu, rate = (settings[name].astype(p.dtype) for name in ("momentum", "rate"))
    delta = rate * g
    return p - ((1 - mu) * delta + mu * state[0]), (delta,)


def moving_average(average: Tensor, value: Tensor, decay: Tensor) -> Tensor:
    """``decay * average + (1 - decay) * value``."""
    return decay.astype(value.dtype) * average + (1 - decay).astype(value.dtype) * value


def adam(p: Tensor, g: Tensor, state: State, settings: Settings) -> Update:
    """Adam, with the bias correction folded into the rate as scikit-learn does."""
    beta_1, beta_2, step = settings["beta_1"], settings["beta_2"], settings["step"]
    mean = moving_average(state[0], g, beta_1)
    square = moving_average(state[1], pt.sqr(g), beta_2)
    rate = settings["rate"] * pt.sqrt(1 - beta_2**step) / (1 - beta_1**step)
    spread = pt.sqrt(square) + settings["epsilon"].astype(p.dtype)
    return p - rate.astype(p.dtype) * mean / spread, (mean, square)


def adamw(p: Tensor, g: Tensor, state: State, settings: Settings) -> Update:
    """Adam, after shrinking matrices (not biases) by ``rate * weight_decay``."""
    if p.ndim > 1:
        p = p * (1 - settings["rate"] * settings["weight_decay"]).astype(p.dtype)
    return adam(p, g, state, settings)


RPROP_DEFAULTS = {"eta_minus": 0.5, "eta_plus": 1.2, "delta_min": 1e-6, "delta_max": 50.0}


def rprop(p: Tensor, g: Tensor, state: State, settings: Settings) -> Update:
    """iRprop-. The state is each entry's step size and its previous gradient."""
    shrink, grow, least, most = (settings[name].astype(p.dtype) for name in RPROP_DEFAULTS)
    delta, previous = state
    # bob multiplies the gradients. In float32 that would underflow while they still matter.
    agreement = (g if g.dtype == "float64" else pt.sign(g)) * previous
    delta = pt.switch(
        agreement > 0,
        pt.minimum(delta * grow, most),
        pt.switch(agreement < 0, pt.maximum(delta * shrink, least), delta),
    )
    g = pt.switch(agreement < 0, like(g, 0), g)
    return p - pt.sign(g) * delta, (delta, g)


def clip_by_norm(gradients: Sequence[Tensor], limit: Tensor) -> list[Tensor]:
    """Scale all gradients together so that their joint Euclidean norm is at most ``limit``."""
    # In float64, since the gradients that need clipping can overflow float32 when squared.
    norm = pt.sqrt(l2([g.astype("float64") for g in gradients]))
    scale = limit / pt.maximum(norm, limit)
    return [g * scale.astype(g.dtype) for g in gradients]


class Rule(NamedTuple):
    """An update function, and where each of its state tensors starts: 0, or a setting's name."""

    update: Callable[[Tensor, Tensor, State, Settings], Update]
    starts: tuple[str | int, ...]


RULES = {
    "gd": Rule(gradient_descent, ()),
    "sgd": Rule(momentum, (0,)),
    "nesterov": Rule(nesterov, (0,)),
    "adam": Rule(adam, (0, 0)),
    "adamw": Rule(adamw, (0, 0)),
    "rprop": Rule(rprop, ("rate", 0)),
}
