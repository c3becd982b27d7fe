"""Every number that the real bob.learn.mlp gave."""

import json
from contextlib import nullcontext

import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.bob.oracle import ACTIVATIONS, REFERENCE, assert_layers, layer_outputs, layers
from theano_wrapper import bob

TRAJECTORIES = json.loads((REFERENCE / "trajectories.json").read_text())
MACHINES = [*ACTIVATIONS, "mixed"]


def reference(name):
    with np.load(REFERENCE / name) as data:
        return dict(data)


def build(data, prefix="", hidden="HyperbolicTangent", output="HyperbolicTangent"):
    machine = bob.Machine(data["shape"])
    machine.weights = layers(data, f"{prefix}weights")
    machine.biases = layers(data, f"{prefix}biases")
    machine.hidden_activation = ACTIVATIONS[hidden]()
    machine.output_activation = ACTIVATIONS[output]()
    return machine


def saved_machine(name):
    data = reference(f"machine_{name}.npz")
    names = [str(data[f"{layer}_activation"]).split(".")[-1] for layer in ("hidden", "output")]
    machine = build(data, "", *names)
    machine.input_subtract, machine.input_divide = data["input_subtract"], data["input_divide"]
    return machine, data


@pytest.mark.parametrize("name", MACHINES)
def test_forward(name):
    machine, data = saved_machine(name)
    lost_M = name == "MultipliedHyperbolicTangent"
    with pytest.warns(UserWarning, match="M is lost") if lost_M else nullcontext():
        loaded = bob.Machine(REFERENCE / f"machine_{name}.hdf5")
    found = [machine(data["input"]), machine(data["input"][0]), loaded(data["input"])]
    assert_layers(found, [data["output"], data["output_row0"], data["output_reloaded"]])
    assert (loaded == machine) != lost_M


@pytest.mark.parametrize("name", MACHINES)
def test_saved_file_is_bobs_but_for_the_true_M(name, tmp_path):
    machine, _ = saved_machine(name)
    machine.save(tmp_path / "ours.hdf5")
    assert bob.Machine(tmp_path / "ours.hdf5") == machine
    with (
        h5py.File(tmp_path / "ours.hdf5") as ours,
        h5py.File(REFERENCE / f"machine_{name}.hdf5") as theirs,
    ):
        our_names, their_names = [], []
        ours.visit(our_names.append)
        theirs.visit(their_names.append)
        assert our_names == their_names
        assert_array_equal(ours.attrs["version"], theirs.attrs["version"], strict=True)
        for path in their_names:
            if isinstance(theirs[path], h5py.Dataset):
                assert ours[path].id.get_type() == theirs[path].id.get_type()
                expected = np.array([2 / 3]) if path.endswith("/M") else theirs[path][()]
                assert_array_equal(ours[path][()], expected, strict=True)


@pytest.mark.parametrize("name", TRAJECTORIES)
def test_trajectory(name):
    data, recipe = reference(name), TRAJECTORIES[name]
    machine = build(data, "start_", recipe["hidden"], recipe["output"])
    cost = getattr(bob, recipe["cost"])(machine.output_activation)
    trainer = getattr(bob, recipe["trainer"])(30, cost, machine, recipe["train_biases"])
    held = ["derivatives", "bias_derivatives", "previous_derivatives", "previous_bias_derivatives"]
    if recipe["trainer"] == "BackProp":
        trainer.learning_rate, trainer.momentum = recipe["learning_rate"], recipe["momentum"]
    else:
        held += ["deltas", "bias_deltas"]
    X, target = data["input"], data["target"]

    def check_cost(ours, theirs, cached=False):
        # bob's cost is not finite once an output saturates, so the true one stands in.
        expected = theirs if np.isfinite(theirs) else true_costs[-1 - cached]
        assert ours == pytest.approx(expected, abs=1e-9, rel=0)

    def true_cross_entropy():
        z = layer_outputs(machine, X)[0][0] @ machine.weights[1] + machine.biases[1]
        return (np.logaddexp(0, z) - target * z).sum(axis=1).mean()

    true_costs = []
    check_cost(trainer.cost(machine, X, target), data["start_cost"])
    for step in range(1, 51):
        trainer.train(machine, X, target)
        true_costs.append(true_cross_entropy())
        if step in (1, 2, 10, 50):
            check_cost(trainer.cost(target), data[f"step{step}_cost_cached"], cached=True)
            check_cost(trainer.cost(machine, X, target), data[f"step{step}_cost"])
            for owner, keys in ((machine, ["weights", "biases"]), (trainer, held)):
                for key in keys:
                    assert_layers(getattr(owner, key), layers(data, f"step{step}_{key}"), 1e-9)
        check_cost(trainer.cost(machine, X, target), data["costs"][step - 1])


def test_unroll():
    data = reference("unroll.npz")
    assert_array_equal(bob.unroll(build(data)), data["unrolled"])
    machine = bob.Machine(data["shape"])
    bob.roll(machine, data["unrolled"])
    assert machine == build(data)


def test_randomize():
    data = reference("randomize.npz")
    machine, rng = bob.Machine(data["shape"]), bob.mt19937(int(data["seed"]))
    machine.randomize(rng=rng)
    assert machine == build(data, "default_")
    machine.randomize(-0.5, 2.0, rng)
    assert machine == build(data, "second_")


def test_shuffler():
    data = reference("shuffler.npz")
    classes = [[data[f"{kind}_{i}"] for i in range(3)] for kind in ("data", "target")]
    shuffler, rng = bob.DataShuffler(*classes), bob.mt19937(int(data["seed"]))
    assert_array_equal(shuffler.stdnorm(), [data["mean"], data["stddev"]])
    assert_allclose(shuffler.stdnorm()[1], np.vstack(classes[0]).std(axis=0, ddof=1))
    for name, n in (("draw1", 10), ("draw2", 25), ("draw3_stdnorm", 7)):
        shuffler.auto_stdnorm = name.endswith("stdnorm")
        rows, targets = shuffler.draw(n, rng=rng)
        assert_array_equal(rows, data[f"{name}_data"], strict=True)
        assert_array_equal(targets, data[f"{name}_target"], strict=True)
