"""Data and habits that trip up other small neural-network libraries."""

import pickle
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import load_iris
from sklearn.exceptions import NotFittedError
from sklearn.metrics import log_loss
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.utils.class_weight import compute_sample_weight

from tests.trainers import oracle
from tests.trainers.oracle import assert_same, values
from theano_wrapper import DivergenceError
from theano_wrapper.layers import (
    LinearRegression,
    LogisticRegression,
    MultiLayerPerceptron,
    MultiLayerRegression,
)
from theano_wrapper.trainers import EpochTrainer, SGDTrainer


def trainer_of(model=None, **options):
    model = MultiLayerPerceptron(4, 6, 3, random=0) if model is None else model
    return SGDTrainer(
        model, **{"batch_size": 16, "alpha": 0.1, "max_iter": 4, "random": 0, **options}
    )


@pytest.mark.parametrize(
    "names",
    [
        np.array(["ant", "bee", "cat"]),
        np.array(["ant", "bee", "cat"], object),
        np.array([3, 7, 100]),
        np.array([3, 7, 100], object),
        np.array([-1.0, 0.0, 1.0]),
    ],
)
@pytest.mark.parametrize("hold", [np.asarray, list, pd.Series, pd.Categorical])
def test_any_labels_give_the_same_fit_and_come_back(blobs, names, hold):
    X, y = blobs
    plain = trainer_of().fit(X, y, X_val=X, y_val=y).partial_fit(X, y)
    labels = hold(names[y])
    named = trainer_of().fit(X, labels, X_val=X, y_val=labels).partial_fit(X, labels)
    assert_same(named.clf, plain.clf)
    assert named.classes_.tolist() == names.tolist()
    assert named.predict(X).tolist() == names[plain.predict(X)].tolist()
    assert named.score(X, labels) == plain.score(X, y)


def test_boolean_labels_with_an_output_to_spare(blobs):
    X, y = blobs[0], blobs[1] == 1
    trainer = trainer_of(max_iter=10).fit(X, y)
    assert trainer.predict(X).dtype == bool
    assert trainer.score(X, y) > 0.9
    np.testing.assert_allclose(trainer.predict_proba(X) @ np.ones(2), 1)


def test_class_numbers_may_be_absent(blobs):
    X, y = (array[blobs[1] != 1] for array in blobs)
    trainer = trainer_of().fit(X, y)
    assert trainer.classes_.tolist() == [0, 1, 2]
    assert set(trainer.predict(X)) == {0, 2}


def read_only(X):
    X = X.copy()
    X.flags.writeable = False
    return X


@pytest.mark.parametrize(
    "hold",
    [
        *(lambda X, t=dtype: X.astype(t) for dtype in ("int64", "bool", "float32", ">f8")),
        np.asfortranarray,
        lambda X: np.repeat(X, 2, axis=1)[:, ::2],
        read_only,
        np.ndarray.tolist,
        pd.DataFrame,
        sparse.csr_array,
        sparse.coo_matrix,
    ],
)
def test_any_container_gives_the_same_fit_and_is_not_changed(blobs, hold):
    X, y = (blobs[0] > 0.7).astype(float), blobs[1]
    clean, held = trainer_of().fit(X, y), hold(X)
    trainer = trainer_of().fit(held, y)
    assert_same(trainer.clf, clean.clf, 1e-12)
    np.testing.assert_allclose(trainer.predict_proba(held), clean.predict_proba(X), atol=1e-12)
    np.testing.assert_array_equal(held.toarray() if sparse.issparse(held) else held, X)


@pytest.mark.parametrize("kind", [LinearRegression, LogisticRegression])
def test_a_column_y_gives_the_same_fit_and_column_predictions(blobs, kind):
    X, y = blobs
    flat, column = trainer_of(kind()).fit(X, y), trainer_of(kind()).fit(X, y[:, None])
    assert_same(flat.clf, column.clf)
    assert (flat.predict(X).shape, column.predict(X).shape) == ((120,), (120, 1))
    assert flat.score(X, y) == column.score(X, y[:, None]) == column.score(X, y)


def test_a_class_of_one_row_is_always_trained_on(blobs):
    X, y = blobs[0][:101], np.repeat([0, 1, 2], [50, 50, 1])
    X[:, 3] = y == 2
    for seed in range(15):
        trainer = trainer_of(LogisticRegression(4, 3), random=seed, max_iter=1).fit(X, y)
        assert trainer.clf.W.get_value()[3, 2] > 0
        assert trainer.predict_proba(X).shape == (101, 3)


def test_weights_reach_the_training_and_validation_loss():
    y = np.repeat([0, 1], [950, 50])
    X = np.random.default_rng(0).normal(size=(1000, 4)) + y[:, None]
    weights = compute_sample_weight("balanced", y)
    trainer = EpochTrainer(LogisticRegression(4, 3), 0.1, 10, random=0).fit(X, y, weights)
    train, valid = np.split(np.random.RandomState(0).permutation(1000), [800])
    expected = oracle.descend(X[train], y[train], 0.1, 10, weights=weights[train])
    assert_same(trainer.clf, expected, 1e-10)
    loss = oracle.log_loss(expected, X[valid], y[valid], weights[valid])
    assert trainer.best_loss_ == pytest.approx(loss)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_rows_of_weight_zero_have_no_effect(blobs, method):
    X, y = blobs
    kept = np.arange(120) % 4 > 0
    X[~kept], y[~kept] = 1e9, -7
    both = [trainer_of(LogisticRegression(4, 3), preprocessor=StandardScaler()) for _ in range(2)]
    getattr(both[0], method)(X, y, sample_weight=kept)
    getattr(both[1], method)(X[kept], y[kept])
    assert_same(both[0].clf, both[1].clf, 1e-12)
    with pytest.raises(ValueError, match="all zero"):
        getattr(both[0], method)(X, y, sample_weight=np.zeros(120))


def test_with_x_val_all_of_x_is_trained_on_and_no_scaler_sees_x_val(blobs):
    (X, X_val), (y, y_val) = (np.split(array, [96]) for array in blobs)
    scaler = StandardScaler()
    trainer = EpochTrainer(LogisticRegression(4, 3), 0.1, 10, preprocessor=scaler)
    trainer.fit(X, y, X_val=X_val, y_val=y_val)
    expected = oracle.descend((X - X.mean(0)) / X.std(0), y, 0.1, 10)
    assert_same(trainer.clf, expected, 1e-10)
    assert trainer.best_loss_ == pytest.approx(log_loss(y_val, trainer.predict_proba(X_val)))
    assert not hasattr(scaler, "mean_")


def test_an_overfitted_net_returns_to_its_best_epoch(blobs):
    X, y = blobs[0], np.where(np.arange(120) % 4, blobs[1], np.arange(120) // 12 % 3)
    model = MultiLayerPerceptron(4, 100, 3, random=0, activation="relu")
    trainer = EpochTrainer(model, 0.5, 300).fit(X[:60], y[:60], X_val=X[60:], y_val=y[60:])
    losses = trainer.history_["val_loss"]
    assert min(losses) == trainer.best_loss_ < 0.95 * losses[-1]
    assert log_loss(y[60:], trainer.predict_proba(X[60:])) == pytest.approx(min(losses))


@pytest.mark.parametrize("kind", [EpochTrainer, SGDTrainer])
@pytest.mark.parametrize(
    "make",
    [
        lambda: LinearRegression(4, 1),
        lambda: LogisticRegression(4, 3),
        lambda: MultiLayerRegression(4, 6, 1, random=0),
    ],
)
def test_divergence_is_reported_at_once_and_spares_the_model(blobs, kind, make):
    X, y = blobs[0], np.where(np.arange(120) % 4, blobs[1], 0)
    trainer = kind(make(), alpha=10, random=0)
    with pytest.raises(DivergenceError, match=r"diverged in epoch [12]\b.*learning rate") as error:
        trainer.fit(X * 1e6, y)
    assert "NaN" not in str(error.value)
    assert_same(trainer.clf, make())


@pytest.mark.parametrize("kind", [EpochTrainer, SGDTrainer])
def test_a_blow_up_that_tanh_keeps_finite_is_divergence(kind):
    X, y = load_iris(return_X_y=True)
    trainer = kind(MultiLayerPerceptron(4, 6, 3, random=0), alpha=10, max_iter=50, random=0)
    with pytest.raises(DivergenceError, match="learning rate"):
        trainer.fit(X * 1e6, y)
    assert_same(trainer.clf, MultiLayerPerceptron(4, 6, 3, random=0))


def test_an_unseeded_second_fit_holds_out_the_same_rows(blobs):
    trainer = trainer_of().set_params(random=None, preprocessor=StandardScaler())
    first = trainer.fit(*blobs).preprocessor_.mean_
    np.testing.assert_array_equal(trainer.fit(*blobs).preprocessor_.mean_, first)


def test_labels_of_variable_width_text(blobs):
    X, y = blobs[0], np.array(["a", "bb", "ccc"])[blobs[1]]
    expected = trainer_of().fit(X, y).predict(X).tolist()
    assert trainer_of().fit(X, y.astype("T")).predict(X).tolist() == expected


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda X, y: (np.where(X > 3, np.nan, X), y), "X contains NaN"),
        (lambda X, y: (np.where(X > 3, np.inf, X), y), "X contains infinity"),
        (lambda X, y: (X, np.where(y, y, np.nan)), "y contains NaN"),
        (lambda X, y: (X[:0], y[:0]), "0 sample"),
        (lambda X, y: (X[:1], y[:1]), "n_samples=1"),
        (lambda X, y: (X, 0 * y), "120 labels are of one class"),
        (lambda X, y: (X, y[:-1]), "120 rows, but y has 119"),
        (lambda X, y: (X[:, :3], y), "3 features, but the model has n_in=4"),
        (lambda X, y: (X, np.arange(120) % 5), "5 classes, but the model has n_out=3"),
        (lambda X, y: (X, X[:, 0]), "continuous"),
        (lambda X, y: (X, np.eye(3)[y]), "one label for each row"),
        (lambda X, y: (X, np.array(["a", 1, None], object)[y]), "text or numbers"),
        (lambda X, y: (X, None), "requires y"),
    ],
)
def test_bad_data_is_named_before_anything_is_compiled(blobs, compiled, spoil, message):
    trainer = trainer_of()
    with pytest.raises(ValueError, match=message):
        trainer.fit(*spoil(*blobs))
    assert not compiled
    assert not hasattr(trainer, "n_features_in_")


@pytest.mark.parametrize("method", ["predict", "predict_proba"])
def test_predicting_too_early_or_from_bad_rows(blobs, method):
    X, y = blobs
    with pytest.raises(NotFittedError):
        getattr(trainer_of(), method)(X)
    predict = getattr(trainer_of().fit(X, y), method)
    with pytest.raises(ValueError, match=r"3 features.*expecting 4"):
        predict(X[:, :3])
    with pytest.raises(ValueError, match="NaN"):
        predict(np.where(X > 3, np.nan, X))


def test_partial_fit_keeps_its_declared_classes(blobs):
    X, names = blobs[0][:2], ["ant", "bee", "cat"]
    trainer = trainer_of(LogisticRegression())
    with pytest.raises(ValueError, match="classes must be passed"):
        trainer.partial_fit(X, ["cat", "ant"])
    trainer.partial_fit(X, ["cat", "ant"], classes=names).partial_fit(X, ["bee", "bee"])
    with pytest.raises(ValueError, match="'dog'"):
        trainer.partial_fit(X, ["dog", "ant"])
    assert trainer.classes_.tolist() == names
    assert trainer.predict_proba(X).shape == (2, 3)


def test_a_new_process_carries_on_as_if_nothing_was_pickled(blobs):
    model = MultiLayerPerceptron(4, 6, 3, random=0, dropout=0.5)
    trainer = trainer_of(model, solver="adam").fit(*blobs)
    program = (
        "import pickle, sys; trainer, data = pickle.load(sys.stdin.buffer); "
        "pickle.dump(trainer.partial_fit(*data), sys.stdout.buffer)"
    )
    child = subprocess.run(
        [sys.executable, "-c", program],
        input=pickle.dumps((trainer, blobs)),
        stdout=subprocess.PIPE,
        cwd=Path(__file__).parents[2],
        check=True,
    )
    before = values(model)
    assert_same(pickle.loads(child.stdout).clf, trainer.partial_fit(*blobs).clf)
    assert not np.array_equal(before[0], values(model)[0])


def test_dropout_acts_in_training_only(blobs):
    model = MultiLayerPerceptron(4, 6, 3, random=0, dropout=0.5)
    trainer = trainer_of(model, solver="adam").fit(*blobs)
    W0, b0, W1, b1 = values(model)
    expected = oracle.softmax(np.tanh(blobs[0] @ W0 + b0) @ W1 + b1, axis=1)
    for _ in range(2):
        np.testing.assert_allclose(trainer.predict_proba(blobs[0]), expected)
    trainer.set_params(alpha=0).fit(*blobs, X_val=blobs[0], y_val=blobs[1])
    assert trainer.history_["val_loss"] == pytest.approx([log_loss(blobs[1], expected)] * 4)
    assert min(trainer.history_["train_loss"]) > 1.2 * trainer.best_loss_


@pytest.mark.parametrize("preprocessor", [None, StandardScaler(), FunctionTransformer(np.asarray)])
def test_reordered_columns_are_refused(blobs, preprocessor):
    frame = pd.DataFrame(blobs[0], columns=list("abcd"))
    trainer = trainer_of(preprocessor=preprocessor).fit(frame, blobs[1])
    assert trainer.score(frame, blobs[1]) > 0.7
    with pytest.raises(ValueError, match="same order"):
        trainer.predict(frame[list("badc")])
    with pytest.raises(ValueError, match="same order"):
        trainer.fit(frame, blobs[1], X_val=frame[list("badc")], y_val=blobs[1])


def test_wide_sparse_input_is_never_made_dense():
    y = np.arange(20_000) % 2
    columns = np.sort(np.random.default_rng(0).integers(2, 100_000, (20_000, 10)))
    columns[:, 0] = y
    parts = (np.ones(200_000), columns.ravel(), np.arange(0, 200_001, 10))
    X = sparse.csr_array(parts, shape=(20_000, 100_000))
    trainer = trainer_of(LogisticRegression(), batch_size=2000, max_iter=1, backend="native")
    tracemalloc.start()
    try:
        assert trainer.fit(X, y).score(X, y) > 0.99
        assert tracemalloc.get_traced_memory()[1] < 100e6
    finally:
        tracemalloc.stop()
