"""Whatever a public call is given, it works, or raises a clear error and changes nothing."""

import pickle
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from scipy import sparse

from tests.bob.oracle import batch, random_machine
from theano_wrapper import DivergenceError, bob


class OwnActivation(bob.Logistic):
    function = "relu"


class OwnError(bob.SquareError):
    def error(self, output, target):
        return np.sign(output - target)


def world():
    machine = random_machine()
    cost, (X, target) = bob.SquareError(machine.output_activation), batch(machine)
    return SimpleNamespace(
        machine=machine,
        activation=bob.Logistic(),
        cost=cost,
        backprop=bob.BackProp(6, cost, machine),
        rprop=bob.RProp(6, cost, machine),
        shuffler=bob.DataShuffler([X[:2], X[2:]], target[:2]),
        rng=bob.mt19937(),
        X=X,
        target=target,
        vector=np.zeros(43),
    )


def setter(owner, name):
    return lambda w: (lambda value: setattr(getattr(w, owner), name, value), None)


def public_calls():
    """Map names to functions that give a callable and then valid arguments for it."""
    calls = {
        "Machine": lambda w: (bob.Machine, (2, 1)),
        "forward": lambda w: (w.machine.forward, w.X, w.target),
        "randomize": lambda w: (w.machine.randomize, -1, 1, w.rng),
        "is_similar_to": lambda w: (w.machine.is_similar_to, w.machine, 0.1, 0.1),
        "load": lambda w: (w.machine.load, None),
        "save": lambda w: (w.machine.save, None),
        "from_model": lambda w: (bob.Machine.from_model, None),
        "constants": lambda w: (bob.MultipliedHyperbolicTangent, 1, 1),
        "activation": lambda w: (w.activation.f, w.X, w.X),
        "SquareError": lambda w: (bob.SquareError, w.activation),
        "cost.error": lambda w: (w.cost.error, w.X, w.X, w.X),
        "RProp": lambda w: (bob.RProp, 6, w.cost, w.machine, True),
        "initialize": lambda w: (w.rprop.initialize, w.machine),
        "is_compatible": lambda w: (w.rprop.is_compatible, w.machine),
        "forward_step": lambda w: (w.rprop.forward_step, w.machine, w.X),
        "backward_step": lambda w: (w.rprop.backward_step, w.machine, w.X, w.target),
        "cost": lambda w: (w.rprop.cost, w.machine, w.X, w.target),
        "cached cost": lambda w: (w.rprop.cost, w.target),
        "RProp.train": lambda w: (w.rprop.train, w.machine, w.X, w.target),
        "BackProp.train": lambda w: (w.backprop.train, w.machine, w.X, w.target),
        "set_error": lambda w: (w.rprop.set_error, w.target, 1),
        "DataShuffler": lambda w: (bob.DataShuffler, [w.X], [[1]]),
        "draw": lambda w: (w.shuffler.draw, 6, w.X, w.target, w.rng),
        "draw into": lambda w: (w.shuffler.draw, None, w.X),
        "seed": lambda w: (w.rng.seed, 1),
        "roll": lambda w: (bob.roll, w.machine, w.vector),
        "roll arrays": lambda w: (bob.roll, w.machine.weights, w.machine.biases, w.vector),
        "unroll": lambda w: (bob.unroll, w.machine, w.vector),
        "count": lambda w: (bob.number_of_parameters, w.machine.weights, w.machine.biases),
    }
    for owner, instance in vars(world()).items():
        for name in dir(instance) if owner in ("machine", "backprop", "rprop", "shuffler") else ():
            member = getattr(type(instance), name, None)
            if name[0] != "_" and getattr(member, "fset", hasattr(member, "__set__")):
                calls[f"{owner}.{name}"] = setter(owner, name)
    return calls


CALLS = public_calls()
ODDITIES = [
    *[None, -1, 0, 2.5, 10**30, np.nan, np.inf, 1j, True, object(), bob.Logistic, {}, []],
    *[[None] * 4, ["1"] * 4, [[1, 2], [3]], [10**400] * 4, [1, 0], (10**6, 10**6), {1, 2}],
    *[np.zeros((6, 4), "M8[s]"), np.ma.masked_equal(np.eye(6, 4), 1), sparse.eye_array(6, 4)],
    *[np.full((6, n), value) for n in (3, 4) for value in (np.nan, np.inf)],
    *[np.broadcast_to(1.0, (6, n)) for n in (3, 4)],
    *[[np.ones((4, 5)), np.ones((5, 4))], pd.DataFrame([[pd.NA] * 4]), np.array(1.0)],
    bob.Machine((4, 3)),
]
ARRAYS = arrays.arrays(
    st.sampled_from(["f8", "f4", "i8", "?", "c16", "U1"]),
    st.lists(st.sampled_from([0, 1, 3, 4, 6]), max_size=3).map(tuple),
)


def check(name, position, value):
    w = world()
    function, *arguments = CALLS[name](w)
    arguments[position % len(arguments)] = value
    before = pickle.dumps(w)
    try:
        function(*arguments)
    except DivergenceError:
        assert w.machine == random_machine()
    except (TypeError, ValueError) as error:
        # Our messages are sentences. NumPy's and Python's are not.
        assert str(error).endswith("."), (position, value)
        assert pickle.dumps(w) == before, (position, value)


@pytest.mark.parametrize("name", CALLS)
def test_oddities(name):
    for position in range(len(CALLS[name](world())) - 1):
        for value in ODDITIES:
            check(name, position, value)


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(list(CALLS)), st.integers(0, 3), ARRAYS | st.lists(ARRAYS, max_size=2))
def test_arrays(name, position, value):
    check(name, position, value)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda w: w.machine(w.target), RuntimeError, r"\(rows, 4\), got \(6, 3\)"),
        (lambda w: w.machine(w.X, w.X), RuntimeError, r"\(6, 3\), got \(6, 4\)"),
        (lambda w: w.machine(w.X, w.target.astype("f4")), TypeError, "float64 array, got float32"),
        (lambda w: w.machine([None] * 4), TypeError, "NoneType"),
        (lambda w: w.machine(w.X * 1j), TypeError, "complex"),
        (lambda w: w.rprop.train(w.machine, w.X[:5], w.target[:5]), RuntimeError, r"6, 4.*5, 4"),
        (lambda w: w.rprop.train(w.machine, w.X, w.target * np.nan), ValueError, "target.*NaN"),
        (lambda w: w.rprop.train(w.machine, w.X * np.inf, w.target), ValueError, "input.*NaN"),
        (lambda w: w.rprop.set_delta(0.5, 2), RuntimeError, "no layer 2"),
        (lambda w: w.cost(w.X, w.target), RuntimeError, r"\(6, 4\) and \(6, 3\)"),
        (lambda w: w.cost(1.0, 1.0, w.X), TypeError, "scalars"),
        (lambda w: bob.Machine((10**6, 10**6)), ValueError, "past the limit"),
        (lambda w: bob.Machine(range(1, 10**12)), RuntimeError, "up to 255 hidden"),
        (lambda w: bob.SquareError(OwnActivation()), TypeError, "five .* got OwnActivation"),
        (lambda w: bob.RProp(6, OwnError(w.activation)), TypeError, "OwnError overrides error"),
        (lambda w: bob.Machine([1] * 258), RuntimeError, "up to 255 hidden"),
        (lambda w: bob.roll(w.machine, w.vector[1:]), RuntimeError, r"\(43,\), got \(42,\)"),
        (lambda w: bob.DataShuffler([w.X, w.X], [[1]]), RuntimeError, "2 classes"),
        (lambda w: w.shuffler.draw(), TypeError, "needs n"),
    ],
)
def test_errors_name_the_cause(call, error, message):
    with pytest.raises(error, match=message):
        call(world())


def test_a_live_array_reshaped_in_place_is_caught():
    w = world()
    w.machine.weights[0].resize((5, 4))
    for call in (lambda: w.machine(w.X), lambda: w.rprop.train(w.machine, w.X, w.target)):
        with pytest.raises(RuntimeError, match=r"weights\[0\] must have shape \(4, 5\)"):
            call()


@pytest.mark.parametrize("rows", [6, 700])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_batch_that_is_bad_in_its_last_entry_changes_nothing(rows, value):
    machine = random_machine()
    trainer = bob.RProp(rows, bob.SquareError(machine.output_activation), machine)
    trainer.train(machine, *batch(machine, rows))
    for method, count, bad in [
        ("forward_step", 1, 0),
        *[(method, 2, bad) for method in ("train", "backward_step") for bad in (0, 1)],
        ("backward_step", 2, 2),
    ]:
        arrays = [*batch(machine, rows, seed=2), trainer.output[0]]
        arrays[bad][-1, -1] = value
        before = pickle.dumps((machine, trainer))
        with pytest.raises(ValueError, match=("input", "target", "output")[bad] + " has NaN"):
            getattr(trainer, method)(machine, *arrays[:count])
        assert pickle.dumps((machine, trainer)) == before
