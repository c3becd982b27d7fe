"""Models that users write themselves, in the manner of the Theano tutorials."""

import pickle
from types import SimpleNamespace

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.tensor.random.utils import RandomStream
from pytensor.tensor.special import log_softmax, softmax
from scipy.special import expit
from sklearn.base import clone, is_classifier, is_regressor

from tests.trainers import oracle
from tests.trainers.oracle import assert_same, values
from theano_wrapper.errors import FallbackWarning, UnsupportedGraphError
from theano_wrapper.trainers import EpochTrainer, SGDTrainer, l1_l2_reg

LIKELIHOODS = {
    "log, then pick": lambda z, y: pt.log(softmax(z, axis=1))[pt.arange(y.shape[0]), y],
    "pick, then log": lambda z, y: pt.log(softmax(z, axis=1)[pt.arange(y.shape[0]), y]),
    "log_softmax": lambda z, y: log_softmax(z, axis=1)[pt.arange(y.shape[0]), y],
    "logsumexp": lambda z, y: z[pt.arange(z.shape[0]), y] - pt.logsumexp(z, axis=1),
}


class Softmax:
    def __init__(self, style="log, then pick", l1=0.0, l2=0.0, features=lambda X: X):
        self.X, self.y = pt.matrix("x"), pt.ivector("y")
        self.W, self.b = pytensor.shared(np.zeros((4, 3)), "W"), pytensor.shared(np.zeros(3), "b")
        self.params = [self.W, self.b]
        z = pt.dot(features(self.X), self.W) + self.b
        self.predict = pt.argmax(softmax(z, axis=1), axis=1)
        self.cost = -pt.mean(LIKELIHOODS[style](z, self.y))
        if l1 or l2:
            self.cost += l1 * abs(self.W).sum() + l2 * (self.W**2).sum()


def vector_model():
    """Return the parts of a model with a vector of weights and a scalar bias, and its logits."""
    w, b = pytensor.shared(np.zeros(4), "w"), pytensor.shared(0.0, "b")
    model = SimpleNamespace(X=pt.dmatrix("x"), y=pt.dvector("y"), params=[w, b])
    return model, pt.dot(model.X, w) + b


def full_fit(model, X, y, steps=15, backend="native", **options):
    trainer = EpochTrainer(model, 0.1, steps, backend=backend, **options)
    return trainer.fit(X, y, X_val=X, y_val=y)


@pytest.mark.parametrize("style", LIKELIHOODS)
def test_softmax_with_a_hand_made_penalty(blobs, style):
    X, y = blobs
    trainer = full_fit(Softmax(style, 0.001, 0.01), X, y)
    W, b = oracle.descend(X, y, 0.1, 15, 0.001, 0.01)
    assert_same(trainer.clf, [W, b], 1e-10)
    assert is_classifier(trainer)
    np.testing.assert_array_equal(trainer.predict(X), (X @ W + b).argmax(axis=1))
    np.testing.assert_allclose(trainer.predict_proba(X), oracle.softmax(X @ W + b, axis=1))


@pytest.mark.parametrize("style", LIKELIHOODS)
def test_saturated_probabilities_still_give_finite_gradients(blobs, style):
    model, start = Softmax(style, 0.001, 0.01), -900 * np.eye(4, 3)
    model.W.set_value(start)
    full_fit(model, *blobs, steps=1)
    dW, db = oracle.log_loss_gradients([start, np.zeros(3)], *blobs)
    dW += 0.001 * np.sign(start) + 0.02 * start
    assert_same(model, [start - 0.1 * dW, -0.1 * db], 1e-9)


def test_a_hidden_layer_with_text_labels_cloned_and_pickled(blobs):
    V = pytensor.shared(np.random.default_rng(0).normal(size=(4, 4)) / 2, "V")
    model = Softmax(features=lambda X: pt.tanh(X @ V))
    model.params.append(V)
    X, y = blobs[0], np.array(["b", "c", "a"])[blobs[1]]
    trainer = SGDTrainer(model, 10, 0.2, 15, random=0, backend="native").fit(X, y)
    assert trainer.score(X, y) > 0.9
    assert_same(clone(trainer).fit(X, y).clf, model)
    assert (pickle.loads(pickle.dumps(trainer)).predict(X) == trainer.predict(X)).all()


@pytest.mark.parametrize("sigmoid", [pt.sigmoid, lambda z: 1 / (1 + pt.exp(-z))])
def test_binary_logistic_with_a_float_y(blobs, sigmoid):
    model, z = vector_model()
    model.probas = p = sigmoid(z)
    model.cost = (-model.y * pt.log(p) - (1 - model.y) * pt.log(1 - p)).mean()
    model.predict = (p > 0.5).astype("int64")
    X, positive = blobs[0], blobs[1] == 1
    trainer = full_fit(model, X, np.where(positive, 7, 3))
    w, b = np.zeros(4), 0.0
    for _ in range(15):
        error = (expit(X @ w + b) - positive) / len(X)
        w, b = w - 0.1 * X.T @ error, b - 0.1 * error.sum()
    assert_same(model, [w, b], 1e-10)
    np.testing.assert_array_equal(trainer.predict(X), np.where(X @ w + b > 0, 7, 3))
    np.testing.assert_allclose(trainer.predict_proba(X)[:, 1], expit(X @ w + b))


def test_vector_weights_give_ridge_regression(line):
    model, z = vector_model()
    model.output, model.cost = z, ((z - model.y) ** 2).mean()
    X, y = line
    trainer = SGDTrainer(model, 120, 0.3, reg=l1_l2_reg(model, 0, 0.1), backend="native")
    for _ in range(60):
        trainer.partial_fit(X, y[:, None])
    ones = np.column_stack([X, np.ones(120)])
    ridge = np.linalg.solve(ones.T @ ones / 120 + np.diag([0.1] * 4 + [0]), ones.T @ y / 120)
    assert is_regressor(trainer)
    np.testing.assert_allclose(trainer.predict(X), (ones @ ridge)[:, None], atol=1e-8)


def test_a_model_without_predict_trains_and_keeps_its_class_numbers(blobs):
    model, (X, y) = Softmax(), (blobs[0], blobs[1] // 2 * 2)
    del model.predict
    trainer = full_fit(model, X, y)
    assert_same(model, oracle.descend(X, y, 0.1, 15), 1e-10)
    with pytest.raises(TypeError, match="symbolic predict"):
        trainer.predict(X)


def test_predictions_that_are_not_class_numbers_are_refused(blobs):
    model, z = vector_model()
    model.cost, model.predict = ((z + 1) ** 2).mean(), pt.switch(z > 0, 1, -1)
    trainer = full_fit(model, blobs[0], np.where(blobs[1], 1, -1), 1, "pytensor")
    with pytest.raises(ValueError, match="class numbers"):
        trainer.predict(blobs[0])


@pytest.mark.filterwarnings("ignore:.*(RandomStream|RandomVariable|default_update)")
def test_random_stream_noise_is_drawn_anew_each_step(blobs):
    model = Softmax(features=lambda X: X + RandomStream(0).normal(0, 0.3, size=X.shape))
    model.predict = pt.argmax(model.X @ model.W + model.b, axis=1)
    with pytest.warns(FallbackWarning) as caught:
        trainer = full_fit(model, *blobs, backend="auto")
    assert [warning.category for warning in caught].count(FallbackWarning) == 1
    assert trainer.score(*blobs) > 0.9
    trainer.set_params(alpha=0).fit(*blobs)
    assert np.diff(trainer.history_["train_loss"]).all()


@pytest.mark.parametrize(("name", "op"), [("Sort", "sort"), ("ArgSort", "argsort")])
def test_an_op_that_cannot_be_lowered(blobs, compiled, name, op):
    model, (X, y) = Softmax(features=lambda X: getattr(pt, op)(X, axis=1)), blobs
    with pytest.raises(UnsupportedGraphError, match=name):
        full_fit(model, X, y)
    assert not any(value.any() for value in values(model))
    with pytest.warns(FallbackWarning, match=name) as caught:
        trainer = full_fit(model, X, y, backend="auto")
        predicted = trainer.predict(X)
    assert (len(caught), trainer.backend_) == (1, "pytensor")
    features = getattr(np, op)(X, axis=1)
    W, b = oracle.descend(features, y, 0.1, 15)
    assert_same(model, [W, b], 1e-10)
    np.testing.assert_array_equal(predicted, (features @ W + b).argmax(axis=1))


def test_weights_need_losses(blobs):
    with pytest.raises(ValueError, match="losses"):
        EpochTrainer(Softmax()).fit(*blobs, sample_weight=np.ones(120))


def test_sizes_are_checked_against_the_graph(blobs):
    X, y = blobs
    with pytest.raises(ValueError, match=r"3 features.*\(4, 3\)"):
        EpochTrainer(Softmax()).fit(X[:, :3], y)
    with pytest.raises(ValueError, match=r"4 classes.*n_out=3"):
        EpochTrainer(Softmax()).fit(X, np.arange(120) % 4)
    model, z = vector_model()
    model.cost = ((z - model.y) ** 2).mean()
    with pytest.raises(ValueError, match=r"(?s)3.*4|4.*3"):
        EpochTrainer(model).fit(X[:, :3], y)


@pytest.mark.parametrize("missing", ["X", "cost", "params", "y"])
def test_a_missing_part_is_named(blobs, missing):
    model = Softmax()
    delattr(model, missing)
    with pytest.raises((TypeError, ValueError), match=rf"\b{missing}\b"):
        EpochTrainer(model).fit(*blobs)


def test_a_deep_graph_clones_and_pickles(blobs):
    def deep(X):
        for _ in range(500):
            X = pt.tanh(X)
        return X

    trainer = EpochTrainer(Softmax(features=deep))
    for twin in (clone(trainer), pickle.loads(pickle.dumps(trainer))):
        assert twin.clf.W is not trainer.clf.W
        assert twin.clf.W in pytensor.graph.traversal.ancestors([twin.clf.cost])
