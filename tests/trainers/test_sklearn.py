"""Trainers as scikit-learn estimators."""

import os
import pickle

import joblib
import numpy as np
import pytest
from joblib.externals.loky import get_reusable_executor
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from tests.trainers.oracle import assert_same, values
from theano_wrapper.layers import (
    AutoEncoder,
    LinearRegression,
    LogisticRegression,
    MultiLayerPerceptron,
)
from theano_wrapper.trainers import EpochTrainer, SGDTrainer, l1_l2_reg


def net():
    return MultiLayerPerceptron(4, 6, 3, random=0)


def test_the_model_decides_the_kind_of_estimator():
    models = (net(), LinearRegression(), AutoEncoder(4, 2))
    kinds = [
        (is_classifier(t), is_regressor(t), hasattr(t, "predict_proba"), hasattr(t, "transform"))
        for t in map(EpochTrainer, models)
    ]
    assert kinds == [(1, 0, 1, 0), (0, 1, 0, 0), (0, 0, 0, 1)]


@pytest.mark.parametrize(
    "reg",
    [
        lambda model: l1_l2_reg(model, 0.01, 0.1),
        lambda model: l1_l2_reg(0.01, 0.1),
        lambda model: model.cost + 0.1 * (model.params[0] ** 2).sum(),
    ],
)
def test_a_clone_starts_over_with_its_own_model_and_reg(blobs, reg):
    model = net()
    trainer = SGDTrainer(model, 16, 0.1, 3, random=0, reg=reg(model))
    first = values(trainer.fit(*blobs).clf)
    second = values(trainer.fit(*blobs).clf)
    for source in (trainer, pickle.loads(pickle.dumps(trainer))):
        twin = clone(source)
        assert not hasattr(twin, "n_iter_")
        assert_same(twin.clf, net())
        assert_same(twin.fit(*blobs).clf, first)
        assert_same(source.clf, second)


def test_a_clone_of_an_unsized_model_is_unsized(line):
    X, y = line
    trainer = EpochTrainer(LinearRegression(), 0.1, 50).fit(X, y)
    assert trainer.score(X, y) == r2_score(y, trainer.predict(X)) > 0.99
    assert (trainer.clf.n_in, clone(trainer).clf.n_in) == (4, None)


def test_cross_validation_of_a_pipeline_matches_separate_fits(blobs):
    X, y = blobs

    def pipeline():
        return make_pipeline(StandardScaler(), SGDTrainer(net(), 16, 0.02, 2, random=0))

    folds = StratifiedKFold(3).split(X, y)
    expected = [pipeline().fit(X[a], y[a]).score(X[b], y[b]) for a, b in folds]
    assert cross_val_score(pipeline().fit(X, y), X, y, cv=3).tolist() == expected


def test_an_autoencoder_is_a_pipeline_step(blobs):
    encoder = SGDTrainer(AutoEncoder(4, 3, random=0), 16, 0.05, 30, random=0, solver="adam")
    top = EpochTrainer(LogisticRegression(), 1.0, 100, random=0)
    assert make_pipeline(MinMaxScaler(), encoder, top).fit(*blobs).score(*blobs) > 0.85


def search(trainer, grid, X, y, **options):
    options = {"cv": 2, "scoring": "neg_log_loss", "error_score": "raise", **options}
    return GridSearchCV(trainer, grid, refit=False, **options).fit(X, y).cv_results_


def test_a_grid_over_alpha_and_reg_compiles_once(blobs, compiled):
    model = net()
    regs = [l1_l2_reg(0, 0), l1_l2_reg(0.01, 0.1), l1_l2_reg(model, 0.01, 0.1)]
    trainer = SGDTrainer(model, 16, max_iter=3, random=0)
    results = search(trainer, {"alpha": [0.05, 0.2], "reg": regs}, *blobs)
    free, function, expression = results["mean_test_score"].reshape(2, 3).T
    assert (free > function).all()
    np.testing.assert_array_equal(function, expression)
    assert [type(graph).__name__ for graph in compiled] == ["LoopGraph", "Graph"]
    assert_same(model, net())


def test_a_grid_in_threads_and_processes_matches_one_in_series(blobs, compiled):
    trainer = SGDTrainer(net(), 16, max_iter=3, random=0)
    grid = {"alpha": [0.01, 0.03, 0.1, 0.3, 1.0]}

    def scoring(fitted, X, y):
        from theano_wrapper.backends import cache

        loss = fitted.predict_proba(X)[np.arange(len(y)), y].mean()
        return {"loss": loss, "pid": os.getpid(), "cached": len(cache._entries)}

    with joblib.parallel_config("threading"):
        threads = search(trainer, grid, *blobs, scoring=scoring, n_jobs=2)
    series = search(trainer, grid, *blobs, scoring=scoring)
    assert len(compiled) == 2
    try:
        processes = search(trainer, grid, *blobs, scoring=scoring, n_jobs=2)
    finally:
        get_reusable_executor(reuse=True).shutdown()
    assert os.getpid() not in processes["split0_test_pid"]
    np.testing.assert_array_equal(processes["mean_test_cached"], series["mean_test_cached"])
    np.testing.assert_array_equal(threads["mean_test_loss"], series["mean_test_loss"])
    np.testing.assert_array_equal(processes["mean_test_loss"], series["mean_test_loss"])


def test_a_pickle_holds_no_compiled_code(blobs):
    trainer = SGDTrainer(net(), 16, max_iter=2).fit(*blobs)
    expected, data = trainer.predict_proba(blobs[0]), pickle.dumps(trainer)
    assert b"theano_wrapper.backends" not in data
    np.testing.assert_array_equal(pickle.loads(data).predict_proba(blobs[0]), expected)


def test_reprs_name_the_model_and_the_penalty(blobs):
    model = net()
    trainer = SGDTrainer(model, 16, max_iter=2, reg=l1_l2_reg(model, 0, 0.5))
    for text in (repr(trainer), trainer._repr_html_(), trainer.fit(*blobs)._repr_html_()):
        assert "MultiLayerPerceptron 4-6-3" in text
        assert "l2_reg=0.5" in text
