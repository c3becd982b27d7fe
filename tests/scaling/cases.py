"""Data and models that the tests of scaling share."""

import numpy as np
from numpy.testing import assert_allclose

from theano_wrapper import MLPClassifier, MLPRegressor
from theano_wrapper.layers import MultiLayerPerceptron
from theano_wrapper.trainers import EpochTrainer, l1_l2_reg

_random = np.random.default_rng(0)
X = _random.normal(size=(600, 5))
LABELS = np.array(["a", "b", "c"])[(X @ _random.normal(size=(5, 3))).argmax(axis=1)]
TARGETS = np.tanh(X @ _random.normal(size=(5, 2)))
WEIGHTS = _random.integers(0, 4, 600).astype(float)
QUIET = "ignore::sklearn.exceptions.ConvergenceWarning"


def classifier(**settings):
    return MLPClassifier(8, **{"max_iter": 6, "alpha": 0.5, "random_state": 0, **settings})


def regressor(**settings):
    return MLPRegressor(hidden_layer_sizes=8, max_iter=6, alpha=0.5, random_state=0, **settings)


def trainer(kind=EpochTrainer, **settings):
    model = MultiLayerPerceptron(5, 8, 3, random=0)
    return kind(
        model, alpha=0.3, max_iter=8, random=0, reg=l1_l2_reg(model, 0.01, 0.01), **settings
    )


FULL_BATCH = {
    "lbfgs": (lambda: classifier(solver="lbfgs", l1=0.1, class_weight="balanced"), LABELS),
    "rprop": (lambda: regressor(solver="rprop", early_stopping=True), TARGETS),
    "gd": (trainer, LABELS),
}


def assert_same(model, expected):
    def results(m):
        if hasattr(m, "clf"):
            return [*(p.get_value() for p in m.clf.params), *m.history_.values()]
        return [*m.coefs_, *m.intercepts_, m.loss_curve_, m.validation_scores_ or [], m.t_]

    for ours, theirs in zip(results(model), results(expected), strict=True):
        assert_allclose(ours, theirs, rtol=0, atol=1e-8)
