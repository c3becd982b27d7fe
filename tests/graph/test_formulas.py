"""Activations, losses, penalties and dropout against NumPy."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import special, stats

from theano_wrapper import backends
from theano_wrapper.backends import Layout
from theano_wrapper.graph.activations import ACTIVATIONS, Scaled, ScaledTanh, activate
from theano_wrapper.graph.dropout import Dropout, with_dropout
from theano_wrapper.graph.losses import Huber, Quantile, row_losses
from theano_wrapper.graph.penalties import l1, l2

RANDOM = np.random.default_rng(0)
Z, SHARES = 2 * RANDOM.normal(size=(9, 3)), RANDOM.random((9, 3))
COUNTS, LABELS = RANDOM.poisson(1.0, (9, 3)).astype(float), np.arange(9) % 3


def natively(outputs, data):
    inputs = {variable: Layout.of_rows(array) for variable, array in data.items()}
    return backends.function(inputs, outputs, backend="native")(*data.values())


def slope(function, z):
    """The gradient of a scalar function, by central differences."""
    steps = 1e-6 * np.eye(z.size).reshape(-1, *z.shape)
    return np.reshape([(function(z + h) - function(z - h)) / 2e-6 for h in steps], z.shape)


NUMPY = {
    "identity": lambda z: z,
    "logistic": special.expit,
    "sigmoid": special.expit,
    "tanh": np.tanh,
    "relu": lambda z: np.maximum(z, 0),
    "leaky_relu": lambda z: np.maximum(z, z / 100),
    "elu": lambda z: np.maximum(z, 0) + np.expm1(np.minimum(z, 0)),
    "gelu": lambda z: z * stats.norm.cdf(z),
    "silu": lambda z: z * special.expit(z),
    "exp": np.exp,
    "softmax": lambda z: special.softmax(z, axis=1),
    Scaled(1.7): lambda z: 1.7 * z,
    ScaledTanh(1.7, 0.6): lambda z: 1.7 * np.tanh(0.6 * z),
}


@pytest.mark.parametrize("name", [*ACTIVATIONS, Scaled(1.7), ScaledTanh(1.7, 0.6)], ids=str)
def test_activation_and_its_gradient(name):
    z, weights = pt.dmatrices("z", "weights")
    out = activate(name, z)
    outputs = [out, pytensor.grad((out * weights).sum(), z)]
    value, gradient = natively(outputs, {z: Z, weights: SHARES})
    np.testing.assert_allclose(value, NUMPY[name](Z), atol=1e-14)
    expected = slope(lambda at: (NUMPY[name](at) * SHARES).sum(), Z)
    np.testing.assert_allclose(gradient, expected, atol=1e-7)
    assert ACTIVATIONS.get(name, name)(pt.fmatrix()).dtype == "float32"

    extremes = np.array([[-1e4, 0, 700 if name == "exp" else 1e4], [np.nan] * 3])
    value, gradient = natively(outputs, {z: extremes, weights: SHARES[:2]})
    assert np.isfinite([value[0], gradient[0]]).all()
    assert np.isnan(value[1]).all()


def pinball(error, share):
    return np.maximum(share * error, (share - 1) * error)


LOSSES = [
    ("squared_error", "identity", SHARES, lambda p, t: (p - t) ** 2 / 2),
    ("mean_squared_error", "tanh", SHARES, lambda p, t: (p - t) ** 2 / 3),
    ("absolute_error", "identity", SHARES, lambda p, t: abs(p - t)),
    ("huber", "identity", SHARES, lambda p, t: special.huber(1.0, p - t)),
    (Huber(0.4), "identity", SHARES, lambda p, t: special.huber(0.4, p - t)),
    ("quantile", "identity", SHARES, lambda p, t: pinball(t - p, 0.5)),
    (Quantile(0.9), "identity", SHARES, lambda p, t: pinball(t - p, 0.9)),
    ("poisson", "exp", COUNTS, lambda p, t: special.kl_div(t, p)),
    ("log_loss", "logistic", SHARES, lambda p, t: -t * np.log(p) - (1 - t) * np.log1p(-p)),
    ("log_loss", "softmax", LABELS, lambda p, t: -np.eye(3)[t] * np.log(p)),
    (lambda p, t: (p - t) ** 2, "softmax", LABELS, lambda p, t: (p - np.eye(3)[t]) ** 2),
]


@pytest.mark.parametrize(("loss", "activation", "target", "oracle"), LOSSES)
def test_loss_and_its_gradient(loss, activation, target, oracle):
    def expected(at):
        return oracle(NUMPY[activation](at), target).sum(axis=1)

    z, t = pt.dmatrix(), pt.lvector() if target.ndim == 1 else pt.dmatrix()
    losses = row_losses(loss, activation, z, t)
    value, gradient = natively([losses, pytensor.grad(losses.sum(), z)], {z: Z, t: target})
    np.testing.assert_allclose(value, expected(Z), atol=1e-12)
    np.testing.assert_allclose(gradient, slope(lambda at: expected(at).sum(), Z), atol=1e-7)


def test_logistic_cross_entropy_at_saturation():
    z, t = pt.dmatrices("z", "t")
    losses = row_losses("log_loss", "logistic", z, t)
    data = {z: np.array([[-900.0, 900.0, 900.0]]), t: np.array([[1.0, 0.0, 1.0]])}
    value, gradient = natively([losses, pytensor.grad(losses.sum(), z)], data)
    assert (value.tolist(), gradient.tolist()) == ([1800], [[-1, 1, 0]])


def test_functions_that_return_no_tensor_are_refused():
    z = pt.dmatrix()
    with pytest.raises(TypeError, match="activation must return"):
        activate(lambda z: z.sum(), z)
    with pytest.raises(TypeError, match="loss must return"):
        row_losses(lambda p, t: 0.0, "identity", z, z)


def test_penalties():
    weights, both = [pytensor.shared(Z), pytensor.shared(SHARES)], np.append(Z, SHARES)
    assert l1(weights).eval() == pytest.approx(np.linalg.norm(both, 1))
    assert l2(weights).eval() == pytest.approx(both @ both)


@pytest.mark.parametrize("rescale", [True, False])
def test_dropout_masks_are_fair_independent_and_the_same_on_each_back_end(rescale):
    a, b, seed, step = pt.dmatrix(), pt.dmatrix(), pt.dscalar(), pt.dscalar()
    sites = dict.fromkeys([a, b], Dropout(0.3, rescale))
    inputs = {a: Layout((None, 50)), b: Layout((None, 50)), seed: Layout(()), step: Layout(())}
    outputs, ones = with_dropout([a, b], sites, seed, step), np.ones((400, 50))

    def draw(seed, step, backend="native"):
        function = backends.function(inputs, outputs, backend=backend)
        return function(ones, ones, np.array(seed, float), np.array(step, float))

    big = 2**32 - 1
    np.testing.assert_array_equal(draw(big, 5), draw(big, 5, "pytensor"))
    masks = np.array([*draw(big, 5), *draw(big, 6), *draw(1, 5)])
    np.testing.assert_allclose(np.unique(masks), [0, 1 / 0.7 if rescale else 1])
    np.testing.assert_allclose((masks == 0).mean(axis=(1, 2)), 0.3, atol=0.015)
    shifted = [np.roll(masks[0], 1, axis) for axis in (0, 1)]
    correlations = np.corrcoef(np.reshape([*masks, *shifted], (8, -1)))
    np.testing.assert_allclose(correlations, np.eye(8), atol=0.03)
