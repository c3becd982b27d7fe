"""Activations and costs."""

import copy
import pickle

import h5py
import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.bob.oracle import ACTIVATIONS, batch, random_machine, value_and_slope
from theano_wrapper import bob
from theano_wrapper.graph.activations import activate

Z = np.random.default_rng(0).normal(size=(2, 3, 4))


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activation_values(name):
    activation = ACTIVATIONS[name]()
    value, slope = value_and_slope(activation, Z)
    for method, argument, expected in [
        (activation, Z, value),
        (activation.f_prime, Z, slope),
        (activation.f_prime_from_f, value, slope),
    ]:
        assert_allclose(method(argument), expected, atol=1e-14, strict=True)
        assert_array_equal(method(argument.T), method(argument).T)
        scalar = method(argument[0, 0, 0])
        assert type(scalar) is float and scalar == pytest.approx(expected[0, 0, 0], abs=1e-14)
        shared = argument.copy()
        assert method(shared[::-1], shared) is shared
        assert_allclose(shared, expected[::-1], atol=1e-14)
    assert activation(np.empty((0, 3))).shape == (0, 3)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activation_identity(name, tmp_path):
    activation = ACTIVATIONS[name]()
    assert activation.unique_identifier() == f"bob.learn.activation.Activation.{name}"
    assert [other for other, make in ACTIVATIONS.items() if make() == activation] == [name]
    assert pickle.loads(pickle.dumps(activation)) == activation == eval(repr(activation), vars(bob))
    assert str(activation).startswith("f(z) = ")
    with h5py.File(tmp_path / "a.hdf5", "w") as file:
        type(activation)().save(file)
        activation.save(file)
    loaded = type(activation)()
    loaded.load(tmp_path / "a.hdf5")
    assert loaded == activation
    with pytest.raises(RuntimeError, match=f"It holds {name}"):
        (bob.Logistic if name == "Linear" else bob.Linear)().load(tmp_path / "a.hdf5")


@pytest.mark.parametrize("name", ["Identity", "Logistic", "MultipliedHyperbolicTangent"])
@pytest.mark.parametrize("kind", [bob.SquareError, bob.CrossEntropyLoss])
def test_cost_values_and_error_is_the_gradient_at_the_logits(kind, name):
    activation = ACTIVATIONS[name]()
    cost, (z, t) = kind(activation), np.random.default_rng(0).uniform(0.1, 0.6, (2, 5, 3))
    a = activation(z)
    if kind is bob.SquareError:
        value, slope = (a - t) ** 2 / 2, a - t
    else:
        value, slope = -t * np.log(a) - (1 - t) * np.log(1 - a), (a - t) / (a * (1 - a))
    assert_allclose(cost(a, t), value, atol=1e-14)
    assert_allclose(cost.f_prime(a, t), slope, atol=1e-13)
    logits = pt.dmatrix()
    total = cost.expression(activate(activation.function, logits), pt.constant(t)).sum()
    assert_allclose(cost.error(a, t), pytensor.grad(total, logits).eval({logits: z}), atol=1e-13)
    assert cost.f(a[0, 0], t[0, 0]) == pytest.approx(value[0, 0])
    assert cost.f(a, t, t) is t
    assert_allclose(t, value, atol=1e-14)


def test_cross_entropy_is_finite_at_saturation():
    cost, a, t = bob.CrossEntropyLoss(bob.Logistic()), [0, 1, 0, 1], [0, 1, 1, 0]
    assert_allclose(cost(a, t), [0, 0, 708.396, 708.396], rtol=1e-5)
    assert_array_equal(cost.error(a, t), [0, 0, -1, 1])
    assert np.isfinite(cost.f_prime(a, t)).all()
    assert_array_equal(np.sign(cost.f_prime(a, t)), [1, -1, -1, 1])


def test_cost_equality():
    cost = bob.SquareError(bob.Logistic())
    assert cost == bob.SquareError(bob.Logistic()) == copy.deepcopy(cost)
    assert cost != bob.SquareError(bob.Identity())
    assert cost != bob.CrossEntropyLoss(bob.Logistic())
    assert not bob.CrossEntropyLoss(bob.Identity()).logistic_activation
    with pytest.raises(TypeError, match="expression"):
        bob.Cost(bob.Logistic())


class Weighted(bob.Cost):
    def __init__(self, actfun, factors):
        super().__init__(actfun)
        self.factors = factors

    def expression(self, output, target):
        return self.factors * (output - target) ** 2 / 2


@pytest.mark.parametrize("shared", [False, True])
def test_users_cost_follows_its_attributes(shared):
    machine, factors = random_machine(), np.ones(3)
    X, target = batch(machine)
    held = pytensor.shared(factors, borrow=True) if shared else factors
    ours = bob.BackProp(6, Weighted(machine.output_activation, held), machine)
    plain = bob.BackProp(6, bob.SquareError(machine.output_activation), machine)
    plain.train(bob.Machine(machine), X, target)
    for values in ([1, 1, 1], [0, 2, 3]):
        factors[:] = values
        ours.train(bob.Machine(machine), X, target)
        assert_allclose(ours.derivatives[1], plain.derivatives[1] * values, atol=1e-14)
    assert_allclose(ours.cost_object.error(plain.output[1], target), ours.error[1], atol=1e-14)


def test_users_cost_must_be_elementwise():
    class Summed(bob.Cost):
        def expression(self, output, target):
            return (output - target).sum()

    with pytest.raises(TypeError, match="one value for each output"):
        Summed(bob.Identity())(1.0, 2.0)
