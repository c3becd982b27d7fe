"""Fitting autoencoders. The original library neither tied nor corrupted them."""

import numpy as np
import pytensor
import pytest
from scipy import sparse
from scipy.special import expit
from sklearn.preprocessing import MinMaxScaler

from tests.trainers.oracle import assert_same, values
from theano_wrapper.layers import AutoEncoder, TiedAutoEncoder
from theano_wrapper.trainers import EpochTrainer, SGDTrainer


@pytest.fixture
def X(blobs):
    return MinMaxScaler().fit_transform(blobs[0])


@pytest.mark.parametrize("hold", [np.asarray, sparse.csr_array])
def test_tied_weights_get_the_gradients_of_both_layers(X, hold):
    model = TiedAutoEncoder(4, 2, random=0)
    W, b, c = values(model)
    trainer = EpochTrainer(model, 0.5, 5, backend="native").fit(hold(X), X_val=X)
    for _ in range(5):
        code = expit(X @ W + b)
        out = expit(code @ W.T + c)
        outer = 2 * (out - X) * out * (1 - out) / X.size
        inner = outer @ W * code * (1 - code)
        W = W - 0.5 * (X.T @ inner + outer.T @ code)
        b, c = b - 0.5 * inner.sum(0), c - 0.5 * outer.sum(0)
    assert_same(model, [W, b, c], 1e-12)
    np.testing.assert_array_equal(model.W_prime.eval(), model.W.get_value().T)
    code = expit(X @ W + b)
    np.testing.assert_allclose(trainer.transform(hold(X)), code)
    np.testing.assert_allclose(trainer.predict(hold(X)), expit(code @ W.T + c))
    assert trainer.score(hold(X)) == pytest.approx(-trainer.best_loss_)


@pytest.mark.parametrize("share", [0.0, 0.25, 0.6])
def test_corruption_zeroes_that_share_of_inputs_in_training_only(share):
    # This model copies its input, so on ones its squared error is the share zeroed.
    model, X = AutoEncoder(4, 4, "identity", corrupt=share), np.ones((5000, 4))
    model.W.set_value(np.eye(4))
    model.W_prime.set_value(np.eye(4))
    trainer = EpochTrainer(model, alpha=0, max_iter=3, random=0).fit(X)
    losses = trainer.history_["train_loss"]
    assert losses == pytest.approx([share] * 3, abs=0.015)
    assert len(set(losses)) == (3 if share else 1)
    assert trainer.history_["val_loss"] == [0, 0, 0]
    np.testing.assert_array_equal(trainer.transform(X), X)
    np.testing.assert_array_equal(trainer.predict(X), X)
    bias_gradient = pytensor.function([model.X], trainer.gradients[-1])(X)
    assert bias_gradient.sum() == pytest.approx(-2 * share, abs=0.03)


def test_cross_entropy_learns_and_refuses_values_it_cannot_reach(X):
    trainer = SGDTrainer(AutoEncoder(4, 3, cost="cross_entropy", random=0), 16, 0.5, 40, random=0)
    for outside in (2 * X, X - 0.5):
        with pytest.raises(ValueError, match="X to lie between 0 and 1"):
            trainer.fit(outside)
    assert trainer.fit_transform(X).shape == (120, 3)
    assert -trainer.score(X) < X.var(axis=0).mean() / 2


def test_a_second_autoencoder_learns_the_code_of_the_first(X):
    first = AutoEncoder(4, 3, random=0)
    start = values(first)
    second = EpochTrainer(AutoEncoder(3, 2, random=0, X=first.encode), 1.0, 5).fit(X, X_val=X)
    assert_same(first, start)
    assert (second.transform(X).shape, second.predict(X).shape) == ((120, 2), (120, 3))
    assert second.score(X) == pytest.approx(-second.best_loss_)


@pytest.mark.parametrize("cost", ["squared", "cross_entropy"])
def test_a_sigmoid_decoder_refuses_unscaled_rows_but_takes_a_scaler(X, cost):
    trainer = SGDTrainer(AutoEncoder(4, 3, cost=cost, random=0), 16, max_iter=2, random=0)
    for fit in (trainer.fit, trainer.partial_fit, lambda rows: trainer.fit_stream(lambda: [rows])):
        with pytest.raises(ValueError, match=r"holds 255.*MinMaxScaler"):
            fit(np.ceil(X - 0.1) * 255)
    trainer.set_params(preprocessor=MinMaxScaler()).fit(255 * X, X_val=300 * X)


def test_squared_error_takes_standardised_rows(X):
    rows = (X - X.mean(axis=0)) / X.std(axis=0)
    losses = SGDTrainer(AutoEncoder(4, 3, random=0), 16, 0.5, 20, random=0).fit(rows).history_
    assert losses["val_loss"][-1] < losses["val_loss"][0]
