"""Small problems and comparisons that the MLP tests share. Equal shapes share compiled code."""

import numpy as np
import pytest
from sklearn import neural_network

import theano_wrapper

unconverged = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

SMALL = {"hidden_layer_sizes": (6,), "max_iter": 5, "random_state": 0}
KINDS = ("binary", "multiclass", "multilabel", "single", "multioutput")


def problem(kind, rows=70, seed=0):
    random = np.random.RandomState(seed)
    X = random.randn(rows, 4)
    signal = X[:, :3] + 0.5 * random.randn(rows, 3)
    targets = {
        "binary": (signal[:, 0] > 0).astype(int),
        "multiclass": signal.argmax(axis=1),
        "multilabel": (signal > 0).astype(int),
        "single": signal[:, 0],
        "multioutput": signal,
        "counts": random.poisson(np.exp(signal[:, 0] / 2)),
    }
    return X, targets[kind]


def mlp(kind, library=theano_wrapper, **options):
    name = "MLPClassifier" if kind in KINDS[:3] else "MLPRegressor"
    return getattr(library, name)(**{**SMALL, **options})


def theirs(kind, **options):
    return mlp(kind, neural_network, **options)


def flat(model):
    return np.concatenate([*model.coefs_, *model.intercepts_], axis=None)


def assert_same_weights(model, other, atol=0.0):
    np.testing.assert_allclose(flat(model), flat(other), rtol=0, atol=atol)
