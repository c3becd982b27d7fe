"""Trainers: their arrays, their settings, and programs built on them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from threadpoolctl import threadpool_limits

from tests.bob.oracle import assert_layers, batch, forward, random_machine, square_error_step
from tests.bob.test_machine import COPIES
from theano_wrapper import DivergenceError, bob


def trainer_for(kind, machine, rows=6):
    return kind(rows, bob.SquareError(machine.output_activation), machine)


@pytest.mark.parametrize(
    ("shape", "rows", "hidden"),
    [
        ((1, 1), 1, bob.Identity()),
        ((3, 1, 17, 2), 700, bob.MultipliedHyperbolicTangent(1.5, 0.5)),
        ((4, 5, 3), 6, bob.Linear(2.5)),
    ],
)
def test_arrays_after_steps_and_after_train(shape, rows, hidden):
    machine = random_machine(shape)
    machine.hidden_activation, machine.input_subtract = hidden, 100
    X, target = batch(machine, rows)
    expected = square_error_step(machine, X, target)
    stepper, trainer = (trainer_for(kind, machine, rows) for kind in (bob.Trainer, bob.BackProp))
    stepper.forward_step(machine, X)
    stepper.backward_step(machine, X, target)
    trainer.train(machine, X, target)
    for name, arrays in expected.items():
        assert_layers(getattr(stepper, name), arrays)
        assert_layers(getattr(trainer, name), arrays)
    assert trainer.hidden_layers() == len(shape) - 2


def test_backward_step_and_cost_read_the_stored_outputs():
    machine = random_machine()
    machine.output_activation = bob.Logistic()
    trainer = bob.Trainer(6, bob.CrossEntropyLoss(bob.Logistic()), trainer=machine)
    X, target = batch(machine)
    trainer.forward_step(machine, X)
    trainer.output[0][:, 2] = 0
    trainer.set_output(np.full((6, 3), 0.5), 1)
    trainer.backward_step(machine, X, target)
    assert_allclose(trainer.derivatives[1], trainer.output[0].T @ (0.5 - target) / 6, atol=1e-15)
    assert trainer.cost(target=target) == pytest.approx(3 * np.log(2))
    machine.weights, machine.biases = 0, 1000
    assert trainer.cost(machine, X, np.zeros((6, 3))) == trainer.cost(np.zeros((6, 3))) == 3000


class Descent(bob.Trainer):
    def __init__(self, batch_size, cost, machine):
        super().__init__(batch_size, cost, machine)
        self.previous = 0

    def train(self, machine, input, target):
        self.forward_step(machine, input)
        self.backward_step(machine, input, target)
        step = 0.2 * bob.unroll(self.derivatives, self.bias_derivatives)
        bob.roll(machine, bob.unroll(machine) - 0.7 * step - 0.3 * self.previous)
        self.previous = step


def test_python_subclass_reproduces_backprop():
    ours, theirs = random_machine(), random_machine()
    subclass, builtin = trainer_for(Descent, ours), trainer_for(bob.BackProp, theirs)
    builtin.learning_rate, builtin.momentum = 0.2, 0.3
    for seed in range(50):
        subclass.train(ours, *batch(ours, seed=seed))
        builtin.train(theirs, *batch(ours, seed=seed))
    assert ours.is_similar_to(theirs, 0, 1e-12) and not ours.is_similar_to(random_machine())


def test_scipy_trains_through_roll_and_unroll():
    machine = random_machine()
    X, _ = batch(machine, 40)
    target, trainer = forward(random_machine(seed=3), X), trainer_for(bob.Trainer, machine, 40)

    def objective(parameters):
        bob.roll(machine, parameters)
        cost = trainer.cost(machine, X, target)
        trainer.backward_step(machine, X, target)
        return cost, bob.unroll(trainer.derivatives, trainer.bias_derivatives)

    with threadpool_limits(1):
        result = minimize(objective, bob.unroll(machine), jac=True, method="L-BFGS-B")
    bob.roll(machine, result.x)
    assert np.var(machine(X) - target) < np.var(target) / 100


def test_rolling_forms():
    machine, vector = bob.Machine((2, 2, 1)), np.arange(9.0)
    assert bob.roll(parameters=vector, machine=machine) is vector
    assert [W.tolist() for W in machine.weights] == [[[2, 3], [4, 5]], [[7], [8]]]
    assert bob.number_of_parameters(machine.weights, biases=machine.biases) == 9
    assert bob.unroll(machine, vector[::-1]).base is vector and vector[0] == 8
    views = [vector[:6].reshape(2, 3)], [vector[6:]]
    bob.roll(*views, vector)
    assert vector.tolist() == [5, 4, 3, 2, 1, 0, 8, 7, 6]
    bob.unroll(*views, vector)
    assert vector.tolist() == [8, 7, 6, 5, 4, 3, 2, 1, 0]


def test_rprop_settings_and_state_take_effect():
    machine = bob.Machine((4, 1))
    trainer = trainer_for(bob.RProp, machine, 1)
    names = ("eta_minus", "eta_plus", "delta_zero", "delta_min", "delta_max")
    assert [getattr(trainer, name) for name in names] == [0.5, 1.2, 0.1, 1e-6, 50]
    trainer.eta_minus, trainer.eta_plus, trainer.delta_min, trainer.delta_max = 0.25, 2, 0.5, 5
    trainer.set_delta([[1], [4], [1], [4]], 0)
    trainer.set_previous_derivative([[-1], [-1], [1], [1]], 0)
    trainer.bias_deltas, trainer.previous_bias_derivatives = 0.75, [[0]]
    trainer.train(machine, np.ones((1, 4)), [1])
    assert trainer.deltas[0].ravel().tolist() == [2, 5, 0.5, 1]
    assert bob.unroll(machine).tolist() == [0.75, 2, 5, 0, 0]
    trainer.delta_zero = 0.3
    trainer.reset()
    assert_array_equal(bob.unroll(trainer.deltas, trainer.bias_deltas), [0.3] * 5)
    assert not bob.unroll(trainer.previous_derivatives, trainer.previous_bias_derivatives).any()


def test_train_follows_every_change():
    machine = random_machine()
    trainer = bob.BackProp(6, bob.SquareError(machine.output_activation))

    def check(machine):
        X, target = batch(machine, trainer.batch_size)
        step, before = square_error_step(machine, X, target), bob.unroll(machine)
        for_biases = [b * trainer.train_biases for b in step["bias_derivatives"]]
        trainer.train(machine, X, target)
        change = trainer.learning_rate * bob.unroll(step["derivatives"], for_biases)
        assert_allclose(bob.unroll(machine), before - change, atol=1e-12)

    assert not trainer.is_compatible(machine) and trainer.hidden_layers() == 0
    with pytest.raises(RuntimeError, match="initialize"):
        trainer.train(machine, *batch(machine))
    trainer.initialize(machine)
    for owner, name, value in [
        (trainer, "learning_rate", 0.3),
        (trainer, "batch_size", 11),
        (machine, "weights", 0.1),
        (machine, "shape", (4, 5, 3)),
        (trainer, "train_biases", False),
        (machine, "hidden_activation", bob.Logistic()),
    ]:
        setattr(owner, name, value)
        check(machine)
    check(random_machine(seed=9))
    machine.output_activation = bob.Identity()
    with pytest.raises(RuntimeError, match=r"HyperbolicTangent.*Identity"):
        check(machine)
    trainer.cost_object = bob.SquareError(bob.Identity())
    check(machine)
    machine.shape = (4, 3)
    with pytest.raises(ValueError, match=r"\(4, 3\).*\(4, 5, 3\)"):
        check(machine)


@pytest.mark.parametrize("duplicate", COPIES)
@pytest.mark.parametrize("kind", [bob.BackProp, bob.RProp])
def test_copies_carry_on_alike(kind, duplicate):
    machine = random_machine()
    trainer, (X, target) = trainer_for(kind, machine), batch(machine)
    setattr(trainer, "momentum" if kind is bob.BackProp else "eta_minus", 0.3)
    trainer.train(machine, X, target)
    twin, twin_machine = duplicate(trainer), duplicate(machine)
    assert twin.cost(target) == trainer.cost(target)
    for _ in range(10):
        trainer.train(machine, X, target)
    for _ in range(10):
        twin.train(twin_machine, X, target)
    assert twin_machine == machine


def test_settings_and_batch_sizes_share_one_compile(compiled):
    for rows in (1, 6, 50):
        machine = random_machine()
        trainer = trainer_for(bob.BackProp, machine, rows)
        trainer.learning_rate = 1 / rows
        trainer.train(machine, *batch(machine, rows))
    assert len(compiled) == 2  # The step, and the check of its batch.


def test_divergence_is_reported_and_spares_the_machine():
    machine = random_machine((4, 3))
    machine.output_activation = bob.Identity()
    trainer, (X, target) = trainer_for(bob.BackProp, machine), batch(machine)
    trainer.learning_rate = 10
    with pytest.raises(DivergenceError, match="diverged"):
        for _ in range(100):
            before = bob.Machine(machine)
            trainer.train(machine, X * 1e6, target)
    assert machine == before and np.isfinite(bob.unroll(machine)).all()


@pytest.mark.parametrize("which", [0, 1])
def test_nan_at_the_end_of_a_long_batch_updates_nothing(which):
    machine = random_machine()
    trainer, data = trainer_for(bob.RProp, machine, 5000), batch(machine, 5000)
    data[which][-1, -1] = np.nan
    with pytest.raises(ValueError, match=r"(input|target) has NaN.*\(4999, "):
        trainer.train(machine, *data)
    assert machine == random_machine()
    assert not any(array.any() for array in trainer.previous_derivatives)


def test_a_cost_sees_the_present_values_of_names_outside_it():
    class Scaled(bob.Cost):
        def expression(self, output, target):
            return factor * (output - target) ** 2

    for factor in (1.0, 3.0):
        machine = bob.Machine((1, 1))
        cost = Scaled(machine.output_activation)
        trainer = bob.BackProp(1, cost, machine)
        trainer.train(machine, [[0.0]], [[1.0]])
        assert cost(0.0, 1.0) == trainer.cost([[1.0]]) == factor
        assert trainer.bias_derivatives[0] == -2 * factor
