"""Layers as plain PyTensor graphs."""

import contextlib
import copy
import pickle

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.metrics import mean_squared_error

from theano_wrapper.graph.structure import free_inputs, shared_tensors
from theano_wrapper.layers import (
    AutoEncoder,
    DenseStack,
    HiddenLayer,
    LinearRegression,
    LogisticRegression,
    MultiLayerPerceptron,
    MultiLayerRegression,
    TiedAutoEncoder,
)
from theano_wrapper.trainers import l1_l2_reg

X = np.random.default_rng(0).random((7, 4))


def randomise(model):
    random = np.random.default_rng(1)
    for param in model.params:
        param.set_value(random.normal(size=param.get_value().shape))
    return [param.get_value() for param in model.params]


@pytest.mark.parametrize("kind", [LinearRegression, LogisticRegression])
def test_every_calling_form(kind):
    forms = [kind(4, 1), kind(4, n_out=1), kind(n_in=4, n_out=1), kind(None, (4, 1))]
    for model in [*forms, kind(shape=[4, 1]), kind(np.int64(4), np.int32(1))]:
        assert [p.get_value().shape for p in (model.W, model.b)] == [(4, 1), (1,)]
        assert model.params == [model.W, model.b]
        assert model.output is model.predict
    assert (kind().n_in, kind().n_out) == (None, None)
    with pytest.raises(TypeError, match="not both"):
        kind(shape=(4, 1), n_in=4, n_out=1)


def test_dtype_comes_from_the_argument_the_input_or_floatx():
    models = [LinearRegression(4, 1, dtype=np.float32), LinearRegression(4, 1, pt.fmatrix())]
    with pytensor.config.change_flags(floatX="float32"):
        models += [MultiLayerPerceptron(4, 3, 2), AutoEncoder(4, 2, cost="cross_entropy")]
    for model in models:
        tensors = [model.X, model.cost, l1_l2_reg(model), model.losses, *model.params]
        assert {tensor.dtype for tensor in tensors} == {"float32"}
    assert LinearRegression(4, 1).cost.dtype == "float64"


def test_regression_cost_is_the_mean_squared_error_plus_the_penalty():
    model = MultiLayerRegression(4, 5, 2, regularizer_fn=l1_l2_reg(0.1, 0.2))
    W0, b0, W1, b1 = randomise(model)
    data, expected = {model.X: X, model.y: X[:, :2]}, np.maximum(X @ W0 + b0, 0) @ W1 + b1
    np.testing.assert_allclose(model.predict.eval({model.X: X}), expected)
    penalty = sum(0.1 * abs(W).sum() + 0.2 * (W**2).sum() for W in (W0, W1))
    assert model.cost.eval(data) == pytest.approx(mean_squared_error(X[:, :2], expected) + penalty)
    np.testing.assert_allclose(model.losses.eval(data), ((expected - X[:, :2]) ** 2).mean(axis=1))
    assert not hasattr(model, "probas")


def test_classification_is_stable_in_a_users_own_gradient():
    model = LogisticRegression(1, 2)
    model.W.set_value(np.array([[1000.0, -1000.0]]))
    outputs = [model.cost, pytensor.grad(model.cost, model.b)]
    cost, gradient = pytensor.function([model.X, model.y], outputs)([[1.0]], [1])
    assert (cost, gradient.tolist()) == (2000, [1, -1])


def test_layers_are_the_hidden_ones_then_the_output():
    model = MultiLayerPerceptron(4, [5, 6], 3, activation=pt.sin)
    assert [type(layer) for layer in model.layers] == [HiddenLayer, HiddenLayer, LogisticRegression]
    assert model.params == [p for layer in model.layers for p in (layer.W, layer.b)]
    assert (model.X, model.y) == (model.layers[0].X, model.layers[-1].y)
    assert model.sizes == (4, 5, 6, 3)
    W0, b0, W1, b1, _, _ = randomise(model)
    expected = np.sin(np.sin(X @ W0 + b0) @ W1 + b1)
    np.testing.assert_allclose(model.layers[1].output.eval({model.X: X}), expected)


def test_layers_stack_on_any_expression():
    raw = pt.matrix()
    hidden = HiddenLayer(4, 5, "sigmoid", X=raw**2)
    top = LinearRegression(shape=(5, 2), X=hidden.output)
    (W0, b0), (W1, b1) = randomise(hidden), randomise(top)
    np.testing.assert_allclose(top.predict.eval({raw: X}), expit(X**2 @ W0 + b0) @ W1 + b1)


def test_a_dense_stack_normalises_its_input():
    model = DenseStack((4, 2), "tanh", "exp", input_subtract=X.mean(axis=0), input_divide=2)
    W, b = randomise(model)
    expected = np.exp((X - X.mean(axis=0)) / 2 @ W + b)
    np.testing.assert_allclose(model.predict.eval({model.X: X}), expected)
    with pytest.raises(ValueError, match=r"input_divide must have shape \(4,\)"):
        DenseStack((4, 2), input_divide=[1, 2])


@pytest.mark.parametrize("cost", [None, "cross_entropy"])
def test_autoencoder_expressions_are_free_of_corruption(cost):
    model = AutoEncoder(4, 2, cost=cost, corrupt=0.5)
    W, b, W_prime, b_prime = randomise(model)
    code = expit(X @ W + b)
    out = expit(code @ W_prime + b_prime)
    entropy = -(X * np.log(out) + (1 - X) * np.log(1 - out)).sum(axis=1).mean()
    expected = [code, out, entropy if cost else mean_squared_error(X, out)]
    results = pytensor.function([model.X], [model.encode, model.predict, model.cost])(X)
    for result, value in zip(results, expected, strict=True):
        np.testing.assert_allclose(result, value)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_deep_model_copies_with_its_own_parameters(duplicate):
    model = MultiLayerPerceptron(4, [2] * 80, 3, random=0, regularizer_fn=l1_l2_reg())
    originals = set(shared_tensors([model.cost]))
    twin = duplicate(model)
    assert set(free_inputs([twin.cost])) == {twin.X, twin.y}
    assert set(twin.params) <= set(shared_tensors([twin.cost])) - originals
    for ours, theirs in zip(model.params, twin.params, strict=True):
        np.testing.assert_array_equal(ours.get_value(), theirs.get_value())


@pytest.mark.parametrize(
    ("model", "text"),
    [
        (LinearRegression(), "<LinearRegression unsized, float64, 0 parameters>"),
        (HiddenLayer(2, 3, "relu"), "<HiddenLayer 2-3, relu, float64, 9 parameters>"),
        (TiedAutoEncoder(4, 2), "<TiedAutoEncoder 4-2-4, sigmoid, float64, 14 parameters>"),
    ],
)
def test_reprs(model, text):
    assert repr(model) == text
    assert f"&lt;{text[1:-1]}&gt;" in model._repr_html_()
    assert f"<td>W</td><td>{model.W.get_value().shape}</td>" in model._repr_html_()


ARGUMENTS = [
    (LinearRegression, {"regularizer_fn": None, "shape": (4, 2)}),
    (LogisticRegression, {"n_in": 4, "n_out": 2}),
    (HiddenLayer, {"n_in": 4, "n_out": 2, "activation": "relu", "random": 0}),
    (MultiLayerPerceptron, {"n_in": 4, "n_hidden": 3, "n_out": 2, "random": 0, "dropout": 0.1}),
    (MultiLayerRegression, {"n_in": 4, "n_hidden": [3], "n_out": 2, "activation": "elu"}),
    (DenseStack, {"sizes": (4, 2), "output_activation": "exp", "loss": "huber", "input_divide": 2}),
    (AutoEncoder, {"n_in": 4, "n_hidden": 2, "activation": None, "cost": None, "corrupt": 0.1}),
]
ODD = [None, -1, 0, 1, 2.5, np.nan, True, "text", [], [3], [1, -2], {}, object(), X, pt.vector()]


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(ARGUMENTS), st.sampled_from(ODD), st.data())
def test_any_argument_gives_a_sound_layer_or_a_plain_error(case, value, data):
    kind, arguments = case
    name = data.draw(st.sampled_from([*arguments, "X", "dtype"]))
    with contextlib.suppress(ValueError, TypeError):
        layer = kind(**{**arguments, name: value})
        assert layer.n_in is None or min(layer.sizes) > 0
        assert all(np.isfinite(param.get_value()).all() for param in layer.params)
        assert free_inputs([layer.output]) == [layer.X]
