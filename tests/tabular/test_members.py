"""Members train side by side: the same bits however they run, and a clean end on Ctrl-C."""

import math
import signal
import threading

import joblib
import numpy as np
import pytest
from joblib.externals.loky import get_reusable_executor
from numpy.testing import assert_array_equal

from theano_wrapper import TabularRegressor
from theano_wrapper.estimators.tabular import folds
from theano_wrapper.training import loop
from theano_wrapper.training.sources import InMemory

X = np.random.default_rng(0).normal(size=(600, 3))
Y = X[:, 0] * X[:, 1]


def predictions(**settings):
    return TabularRegressor(16, max_iter=20, random_state=0, **settings).fit(X, Y).predict(X)


def test_threads_give_the_serial_bits_and_end():
    threads, state = set(threading.enumerate()), np.random.get_state()[1].copy()
    serial = predictions(n_jobs=1)
    for n_jobs in (None, 3, -1):
        assert_array_equal(predictions(n_jobs=n_jobs), serial)
    assert set(threading.enumerate()) <= threads
    assert_array_equal(np.random.get_state()[1], state)


def test_processes_give_the_serial_bits():
    try:
        with joblib.parallel_config("loky", n_jobs=2):
            assert_array_equal(predictions(), predictions(n_jobs=1))
    finally:
        get_reusable_executor().shutdown()


def test_dask_gives_the_serial_bits():
    distributed = pytest.importorskip("distributed")
    options = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "processes": False,
        "n_workers": 1,
    }
    serial = predictions(n_jobs=1)
    with distributed.Client(protocol="tcp", **options), joblib.parallel_config("dask"):
        assert_array_equal(predictions(), serial)


def test_ctrl_c_keeps_the_best_parameters_so_far(monkeypatch):
    advance, once = InMemory.advance, threading.Lock()

    def interrupting(source, session, records):
        if session["epoch"] and once.acquire(blocking=False):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        advance(source, session, records)

    monkeypatch.setattr(InMemory, "advance", interrupting)
    threads, model = (
        set(threading.enumerate()),
        TabularRegressor(n_members=200, n_jobs=2, random_state=0),
    )
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, X[:, 0])
    assert set(threading.enumerate()) <= threads
    assert 0 < len(model.members_) < 200
    assert model.score(X, X[:, 0]) > 0


def test_a_member_finishes_on_all_the_rows_and_keeps_what_it_learns_there(monkeypatch):
    fit, runs = loop.fit, []

    def watched(session, source, epochs):
        outcome = fit(session, source, epochs)
        runs.append((len(source.train.order), outcome, session))
        return outcome

    monkeypatch.setattr(loop, "fit", watched)
    model = TabularRegressor(16, n_members=1, max_iter=20, random_state=0).fit(X, Y)
    (rows, first, _), (all_rows, last, session) = runs
    assert (rows, all_rows) == (480, 600)
    assert last.epochs == math.ceil(0.3 * (1 + np.argmin(first.valid_loss)))
    assert_array_equal(model.members_[0][-2], session.params[-2])


def test_each_row_validates_one_member_and_every_class_is_trained_on():
    labels = np.repeat([0, 1, 2], [50, 10, 1])
    order, n_folds = folds.folds(np.arange(61), labels, 5)
    splits = [folds.split(order, n_folds, member, labels) for member in range(5)]
    assert sorted(np.concatenate([valid for _, valid in splits])) == list(range(60))
    for train, valid in splits:
        assert np.bincount(labels[train]).tolist() == [40, 8, 1]
        assert not set(train) & set(valid)
