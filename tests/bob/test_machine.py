"""The machine's state, its copies, and its symbolic forms."""

import copy
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.bob.oracle import ACTIVATIONS, batch, forward, random_machine
from theano_wrapper import bob, layers
from theano_wrapper.trainers import EpochTrainer

COPIES = [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x)), lambda x: type(x)(x)]


def test_starts_at_zero_and_restarts_when_reshaped():
    machine = bob.Machine([4, np.int64(5), 3])
    assert machine.hidden_activation == machine.output_activation == bob.HyperbolicTangent()
    assert_array_equal(bob.unroll(machine), np.zeros(43))
    machine.input_divide, machine.weights, machine.output_activation = 2, 1, bob.Logistic()
    machine.shape = (2, 1)
    assert machine.shape == (2, 1) and machine.input_divide.tolist() == [1, 1]
    assert machine([3, 4]).tolist() == [0.5]


def test_forward_follows_every_change(tmp_path):
    machine = random_machine()
    X, _ = batch(machine)
    bob.Linear(2.5).save(tmp_path / "linear.hdf5")
    random_machine(seed=5).save(tmp_path / "machine.hdf5")
    for change in [
        lambda: machine.weights[0].__setitem__((0, 0), 2),
        lambda: machine.input_subtract.__iadd__(1),
        lambda: setattr(machine, "input_divide", [1, 2, 3, 4]),
        lambda: setattr(machine, "biases", [0.25, [1, 2, 3]]),
        lambda: setattr(machine, "hidden_activation", bob.Linear()),
        lambda: machine.hidden_activation.load(tmp_path / "linear.hdf5"),
        lambda: bob.roll(machine, np.linspace(-0.1, 0.1, 43)),
        lambda: machine.load(tmp_path / "machine.hdf5"),
    ]:
        before = machine(X)
        change()
        assert not np.allclose(machine(X), before)
        assert_allclose(machine(X), forward(machine, X), atol=1e-12)


def test_setters_copy_and_may_swap_layers():
    machine = random_machine((3, 3, 3))
    first, second = (W.copy() for W in machine.weights)
    machine.weights = machine.weights[::-1]
    assert_array_equal(machine.weights, [second, first])
    machine.weights = [first, second]
    first[:] = 0
    assert machine.weights[0].all()


def test_input_in_any_form():
    machine, X = random_machine(), np.arange(24.0).reshape(6, 4) % 2
    frozen = X.copy()
    frozen.flags.writeable = False
    frame = pd.DataFrame(X).astype({0: bool, 1: "Int64"})
    forms = [X.astype(kind) for kind in (int, bool, "float32", ">f8", object)]
    for form in [*forms, np.asfortranarray(X), np.repeat(X, 2, 1)[:, ::2], frozen, frame]:
        assert_array_equal(machine(form), machine(X), strict=True)
    assert_allclose(machine(X.tolist()[0]), machine(X)[0], atol=1e-15, strict=True)
    assert machine(X[:0]).shape == (0, 3)
    assert np.isnan(machine([np.nan, 0, 0, 0])).all()


def test_one_row_of_a_wide_machine():
    machine = random_machine((200, 100, 1))
    X, _ = batch(machine)
    assert_allclose(
        machine(np.asfortranarray(X)[2]), forward(machine, X[2]), atol=1e-12, strict=True
    )


def test_output_may_overlap_input_or_parameters():
    machine = random_machine((3, 3, 3))
    X, _ = batch(machine, 1000)
    expected = machine(X)
    assert machine.forward(X, X[::-1]).base is X
    assert_array_equal(X[::-1], expected)
    expected = machine(X[:3])
    assert_array_equal(machine(input=X[:3], output=machine.weights[1]), expected)


@pytest.mark.parametrize("duplicate", COPIES)
def test_copies_are_equal_and_independent(duplicate):
    machine = random_machine()
    X, _ = batch(machine)
    machine.input_subtract, machine.hidden_activation = 0.5, bob.Linear(2.5)
    before, twin = machine(X), duplicate(machine)
    assert twin == machine and twin.hidden_activation is not machine.hidden_activation
    twin.weights[0][0, 0] += 1
    assert twin != machine
    assert_allclose(twin(X), forward(twin, X), atol=1e-12)
    assert_array_equal(machine(X), before)


def test_is_similar_to():
    machine, near = random_machine(), random_machine()
    near.biases[1][0] += 1e-9
    assert machine.is_similar_to(near) and machine != near
    assert not machine.is_similar_to(near, r_epsilon=1e-12, a_epsilon=1e-12)
    machine.output_activation, near.output_activation = bob.Linear(1), bob.Linear(1 + 1e-7)
    assert machine.is_similar_to(near)
    near.output_activation = bob.Identity()
    assert not machine.is_similar_to(near)
    assert not machine.is_similar_to(random_machine((4, 3))) and machine != "machine"


def test_randomize_takes_any_generator():
    def draw(rng):
        machine = bob.Machine((4, 5, 3))
        machine.randomize(rng=rng)
        assert 0.05 < abs(bob.unroll(machine)).max() <= 0.1
        return machine

    assert draw(3) == draw(bob.mt19937(3)) == draw(np.random.RandomState(3))
    assert draw(np.random.default_rng(3)) == draw(np.random.default_rng(3)) != draw(3)
    assert draw(None) != draw(None)
    # The C++ standard fixes the 10,000th number from the default seed.
    rng = bob.mt19937()
    twin = copy.copy(rng)
    assert rng == twin and rng.words(10_000)[-1] == 4123659995 and rng != twin


def test_threads_share_a_machine():
    machine = random_machine()
    inputs = [batch(machine, rows)[0] for rows in range(1, 400, 10)] * 20
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(machine, inputs))
    for X, result in zip(inputs, results, strict=True):
        assert_array_equal(result, machine(X))


def test_summaries():
    machine = bob.Machine((4, 5, 3))
    machine.output_activation = bob.Linear(2)
    expected = "<Machine 4-5-3, hidden HyperbolicTangent(), output Linear(C=2.0), 43 parameters>"
    assert repr(machine) == expected
    assert "<td>(5, 3)</td><td>15</td>" in machine._repr_html_()


@pytest.mark.parametrize("shape", [(4, 1), (4, 5, 2, 3)])
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_symbolic_forms(name, shape):
    machine = random_machine(shape)
    machine.hidden_activation, machine.output_activation = ACTIVATIONS[name](), ACTIVATIONS[name]()
    machine.input_subtract, machine.input_divide = [1, 2, 3, 4], 3
    (X, _), model, graph = batch(machine), machine.to_model(), machine.graph()
    assert bob.Machine.from_model(model) == machine
    assert_array_equal(bob.unroll(bob.Machine.from_model(graph)), bob.unroll(machine))
    expected = forward(machine, X)
    machine.weights[0][0] += 1
    assert_allclose(model.output.eval({model.X: X}), expected, atol=1e-12)
    assert_allclose(graph.output.eval({graph.X: X}), forward(machine, X), atol=1e-12)


def test_epoch_trainer_trains_a_machine():
    machine = random_machine()
    X, _ = batch(machine, 100)
    target, model = forward(random_machine(seed=7), X), machine.to_model()
    trainer = EpochTrainer(model, alpha=0.5, max_iter=300, random=0).fit(X, target)
    trained = bob.Machine.from_model(model)
    assert_allclose(trained(X), trainer.predict(X), atol=1e-12)
    assert np.var(trained(X) - target) < np.var(machine(X) - target) / 10


def stacked(first, second):
    lower = layers.HiddenLayer(4, 5, first, random=0)
    upper = layers.HiddenLayer(5, 5, second, random=1, X=lower.output)
    top = layers.HiddenLayer(5, 3, "identity", random=2, X=upper.output)
    top.X = lower.X
    return top


@pytest.mark.parametrize(
    "make",
    [
        lambda: stacked(pt.tanh, "tanh"),
        lambda: stacked(*[lambda z: pt.tanh(z * 2)] * 2),
        lambda: layers.TiedAutoEncoder(4, 2, random=0),
        lambda: layers.HiddenLayer(4, 2, "sigmoid", random=0, dtype="float32"),
    ],
)
def test_from_other_models(make):
    model, X = make(), np.random.default_rng(0).random((6, 4), "float32")
    assert_allclose(bob.Machine.from_model(model)(X), model.output.eval({model.X: X}), atol=1e-6)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: layers.MultiLayerPerceptron(4, 5, 3, 0), "softmax"),
        (lambda: layers.MultiLayerRegression(4, 5, 3, 0), "ReLU"),
        (lambda: layers.MultiLayerRegression(4, 5, 3, 0, activation="silu"), "activations are"),
        (lambda: stacked("tanh", "logistic"), "different activations"),
        (lambda: stacked(*[lambda z: pt.tanh(z) + 1] * 2), "cannot represent"),
        (lambda: layers.LinearRegression(shape=(4, 1), X=pt.exp(pt.dmatrix())), "cannot represent"),
        (layers.LinearRegression, "no size"),
    ],
)
def test_from_model_refuses(make, message):
    with pytest.raises(ValueError, match=message):
        bob.Machine.from_model(make())


def test_scikit_learn_stays_unloaded(tmp_path):
    program = """
import sys
from theano_wrapper import bob
machine = bob.Machine((2, 1))
trainer = bob.RProp(1, bob.SquareError(machine.output_activation), machine)
trainer.train(machine, *bob.DataShuffler([[[1, 2]]], [[1]]).draw(1))
bob.Machine.from_model(machine.to_model()).save(sys.argv[1])
bob.get_config()
print(bob.Machine(sys.argv[1]) == machine, "sklearn" in sys.modules)
"""
    command = [sys.executable, "-c", program, tmp_path / "machine.hdf5"]
    assert subprocess.check_output(command, text=True).split() == ["True", "False"]
