"""Update rules, schedules and stopping rules against NumPy."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest

from theano_wrapper.graph.schedules import SCHEDULES
from theano_wrapper.graph.stopping import STOPPING
from theano_wrapper.graph.updates import RULES, Rule, blended_descent, clip_by_norm

SETTINGS = {
    **{"rate": 0.1, "momentum": 0.8, "beta_1": 0.7, "beta_2": 0.9, "epsilon": 1e-3},
    **{
        "weight_decay": 0.2,
        "eta_minus": 0.5,
        "eta_plus": 1.2,
        "delta_min": 0.03,
        "delta_max": 0.15,
    },
}
ALL_RULES = {**RULES, "blended": Rule(blended_descent, (0,))}


def constants(**numbers):
    return {name: pt.constant(np.float64(value)) for name, value in numbers.items()}


def follow(name, p, gradients):
    """Apply a rule in NumPy, with the numbers of ``SETTINGS``."""
    velocity = mean = square = last = 0 * p
    size = np.full_like(p, 0.1)
    for t, g in enumerate(gradients, 1):
        velocity = 0.8 * velocity - 0.1 * g
        mean, square = 0.7 * mean + 0.3 * g, 0.9 * square + 0.1 * g**2
        adam = -0.1 * np.sqrt(1 - 0.9**t) / (1 - 0.7**t) * mean / (np.sqrt(square) + 1e-3)
        if name == "rprop":
            size = np.clip(
                size * np.select([g * last > 0, g * last < 0], [1.2, 0.5], 1), 0.03, 0.15
            )
            g = np.where(g * last < 0, 0, g)
        moves = {
            "gd": -0.1 * g,
            "sgd": velocity,
            "nesterov": 0.8 * velocity - 0.1 * g,
            "blended": -0.1 * (0.2 * g + 0.8 * last),
            "adam": adam,
            "adamw": adam - 0.02 * p * (p.ndim == 2),
            "rprop": -np.sign(g) * size,
        }
        p, last = p + moves[name], g
    return p


@pytest.mark.parametrize("name", ALL_RULES)
@pytest.mark.parametrize(("shape", "dtype"), [((4, 3), "float64"), ((5,), "float32")])
def test_twenty_steps_of_each_rule(name, shape, dtype):
    start, *gradients = np.random.default_rng(0).normal(size=(21, *shape)).astype(dtype)
    rule, p, step = ALL_RULES[name], pytensor.shared(start), pt.dscalar()
    state = [pytensor.shared(np.full_like(start, SETTINGS.get(s, s))) for s in rule.starts]
    g = p.type()
    new_p, new_state = rule.update(p, g, tuple(state), {**constants(**SETTINGS), "step": step})
    updates = [(p, new_p), *zip(state, new_state, strict=True)]
    advance = pytensor.function([g, step], updates=updates, on_unused_input="ignore")
    for t, gradient in enumerate(gradients, 1):
        advance(gradient, t)
    tolerance = 100 * np.finfo(dtype).eps
    np.testing.assert_allclose(p.get_value(), follow(name, start, gradients), atol=tolerance)


@pytest.mark.parametrize(("scale", "norm"), [(0, 0), (0.1, 0.5), (1, 2), (1e30, 2)])
def test_clipping_keeps_the_direction_and_does_not_overflow(scale, norm):
    gradients = [pt.constant(np.float32([[3 * scale]])), pt.constant(np.float32([-4 * scale]))]
    clipped = [g.eval().item() for g in clip_by_norm(gradients, pt.constant(np.float64(2)))]
    assert clipped == pytest.approx([0.6 * norm, -0.8 * norm])


@pytest.mark.parametrize(
    ("name", "changes", "factor"),
    [
        ("constant", {}, 0.5),
        ("invscaling", {}, 0.1),
        ("adaptive", {}, 0.5),
        ("adaptive", {"stalled": 1}, 0.1),
        ("cosine", {}, 0.75),
        ("cosine", {"epoch": 8}, 0.75),
    ],
)
def test_schedules(name, changes, factor):
    progress = {
        "epoch": 2,
        "max_epochs": 6,
        "seen": 99,
        "power_t": 0.5,
        "factor": 0.5,
        "stalled": 0,
    }
    assert SCHEDULES[name](constants(**{**progress, **changes})).eval() == pytest.approx(factor)


@pytest.mark.parametrize(
    ("name", "loss", "best", "verdict"),
    [
        ("patience", 1.0, np.inf, (False, 20)),
        ("patience", 0.89, 1.0, (False, 20)),
        ("patience", 0.91, 1.0, (True, 3)),
        ("patience", -1.11, -1.0, (False, 20)),
        ("patience", -1.09, -1.0, (True, 3)),
        ("patience", np.nan, 1.0, (True, 3)),
        ("plateau", 0.89, 1.0, (False, 0)),
        ("plateau", 0.91, 1.0, (True, 4)),
    ],
)
def test_stopping_rules(name, loss, best, verdict):
    now = constants(step=10, patience=10, p_inc=2, imp_thresh=0.9, tol=0.1, n_iter_no_change=3)
    stalled, counter, _ = STOPPING[name](*constants(a=loss, b=best, counter=3).values(), now)
    assert (stalled.eval(), counter.eval()) == verdict
