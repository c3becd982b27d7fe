"""Reference files, and bob's mathematics in plain NumPy."""

from pathlib import Path

import numpy as np
from scipy.special import expit

from theano_wrapper import bob

REFERENCE = Path(__file__).parents[1] / "reference" / "bob"

# With the constants of the reference files.
ACTIVATIONS = {
    "Identity": bob.Identity,
    "Linear": lambda: bob.Linear(2.5),
    "Logistic": bob.Logistic,
    "HyperbolicTangent": bob.HyperbolicTangent,
    "MultipliedHyperbolicTangent": lambda: bob.MultipliedHyperbolicTangent(1.7159, 2 / 3),
}


def value_and_slope(activation, z):
    if isinstance(activation, bob.Logistic):
        return expit(z), expit(z) * expit(-z)
    C, M = getattr(activation, "C", 1.0), getattr(activation, "M", 1.0)
    if isinstance(activation, bob.Identity | bob.Linear):
        return C * z, np.full_like(z, C)
    return C * np.tanh(M * z), 4 * C * M * expit(2 * M * z) * expit(-2 * M * z)


def layer_outputs(machine, X):
    activations = [machine.hidden_activation] * (len(machine.shape) - 2)
    activations.append(machine.output_activation)
    outputs, slopes = [X], []
    for W, b, activation in zip(machine.weights, machine.biases, activations, strict=True):
        output, slope = value_and_slope(activation, outputs[-1] @ W + b)
        outputs.append(output)
        slopes.append(slope)
    return outputs[1:], slopes


def forward(machine, X):
    return layer_outputs(machine, (X - machine.input_subtract) / machine.input_divide)[0][-1]


def square_error_step(machine, X, target):
    """Return the trainer's arrays after a forward and a backward step."""
    outputs, slopes = layer_outputs(machine, X)
    errors = [(outputs[-1] - target) * slopes[-1]]
    for W, slope in zip(machine.weights[:0:-1], slopes[-2::-1], strict=True):
        errors.insert(0, errors[0] @ W.T * slope)
    return {
        "output": outputs,
        "error": errors,
        "derivatives": [a.T @ e / len(X) for a, e in zip([X, *outputs], errors, strict=False)],
        "bias_derivatives": [e.mean(axis=0) for e in errors],
    }


def layers(data, prefix):
    return [data[f"{prefix}_{i}"] for i in range(len(data["shape"]) - 1)]


def random_machine(shape=(4, 5, 3), seed=0):
    machine = bob.Machine(shape)
    machine.randomize(-0.5, 0.5, seed)
    return machine


def batch(machine, rows=6, seed=1):
    random = np.random.default_rng(seed)
    return random.normal(size=(rows, machine.shape[0])), random.random((rows, machine.shape[-1]))


def assert_layers(found, expected, tolerance=1e-12):
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance, strict=True)
