"""Fits on a real cluster of two worker processes, against fits in this process."""

import os
import signal

import joblib
import numpy as np
import pandas as pd
import pytensor.tensor as pt
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV

from tests.scaling import cases
from tests.scaling.cases import LABELS, WEIGHTS, X, assert_same, classifier, trainer
from tests.trainers.test_bad_input import ARRAYS, seeded
from theano_wrapper import MLPClassifier
from theano_wrapper.layers import MultiLayerPerceptron
from theano_wrapper.trainers import SGDTrainer
from theano_wrapper.training.summing import InParts

dask = pytest.importorskip("distributed")
da, dd = pytest.importorskip("dask.array"), pytest.importorskip("dask.dataframe")
distributed = pytest.importorskip("theano_wrapper.distributed")
pytestmark = pytest.mark.filterwarnings(cases.QUIET)
UNEVEN = da.from_array(X, ((3, 0, 400, 97, 100), (2, 3)))


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    quiet = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        dask.LocalCluster(n_workers=2, scheduler_kwargs=quiet, **options) as cluster,
        dask.Client(cluster) as client,
    ):
        yield client


@pytest.mark.parametrize("name", cases.FULL_BATCH)
def test_full_batch_matches_one_process(client, name):
    make, y = cases.FULL_BATCH[name]
    model = distributed.fit(make(), UNEVEN, da.from_array(y, 250), sample_weight=WEIGHTS)
    assert_same(model, make().fit(X, y, WEIGHTS))


def test_frames_that_are_already_on_the_workers(client):
    frame = pd.DataFrame(X, columns=list("vwxyz"))
    table = dd.from_pandas(frame.assign(label=LABELS), npartitions=3).persist()
    model = distributed.fit(trainer(), table[list("vwxyz")], table["label"], client)
    assert_same(model, trainer().fit(frame, LABELS))
    assert_array_equal(
        distributed.predict(model, table[list("vwxyz")]).compute(), model.predict(frame)
    )


def test_frames_with_empty_partitions_and_labels_cut_elsewhere(client):
    table = dd.from_pandas(pd.DataFrame(X).assign(label=LABELS == "a"), npartitions=3)
    rows = table.drop(columns="label").repartition(divisions=[0, 0.5, 0.7, 599])
    model = distributed.fit(trainer(), rows, table["label"])
    assert_same(model, trainer().fit(X, LABELS == "a"))


@settings(seeded, max_examples=25)
@given(
    st.sampled_from(ARRAYS),
    st.sampled_from(["model", "X", "y", "client", "sample_weight", "X_val", "y_val", "interval"]),
)
def test_any_argument_of_fit(client, value, name):
    model, rows, y = classifier(max_iter=1), X[:12, :4], np.arange(12) % 3
    good = {"model": model, "X": da.from_array(rows, (6, 4)), "y": y, "X_val": rows, "y_val": y}
    try:
        distributed.fit(**{**good, name: value})
    except (ValueError, TypeError):
        assert vars(model) == model.get_params()


@pytest.mark.parametrize("name", ["model", "X", "method"])
def test_any_argument_of_predict(name):
    good = {"model": classifier().fit(X, LABELS), "X": UNEVEN}
    for value in ARRAYS:
        with pytest.raises((ValueError, TypeError)):
            distributed.predict(**{**good, name: value})


def test_predictions_are_lazy_and_in_order(client):
    model = classifier().fit(X, LABELS)
    probas = distributed.predict(model, UNEVEN, "predict_proba")
    assert probas.shape == (600, 3)
    assert_allclose(probas.compute(), model.predict_proba(X))


def adam():
    return MLPClassifier(32, batch_size=64, learning_rate_init=0.006, max_iter=6, random_state=0)


def descent():
    model = MultiLayerPerceptron(64, 32, 10, random=0)
    return SGDTrainer(model, batch_size=50, alpha=0.2, max_iter=6, random=0)


@pytest.mark.parametrize(
    ("make", "sizes", "by_class"),
    [(adam, (1797, 1797), True), (descent, (3250, 344), True), (adam, (45, 2500, 1049), False)],
)
def test_minibatches_come_within_a_point(client, make, sizes, by_class):
    rows, y = load_digits(return_X_y=True)
    order = y.argsort().repeat(2) if by_class else np.tile(np.arange(len(y)), 2)
    rows, y = rows[order] / 16, y[order]
    model = distributed.fit(make(), da.from_array(rows, (sizes, -1)), y)
    assert model.score(rows, y) > make().fit(rows, y).score(rows, y) - 0.01


def test_rounds_compile_nothing(client):
    def compiled():
        from theano_wrapper.backends import cache

        return {id(entry) for entry in cache._entries.values()}

    distributed.fit(classifier(max_iter=1), UNEVEN, LABELS)
    before = set().union(*client.run(compiled).values())
    distributed.fit(classifier(), UNEVEN, LABELS, interval=1)
    # Dask may move a task to a worker that has yet to compile it. There are 18 rounds.
    assert len(set().union(*client.run(compiled).values()) - before) <= 2


def test_bad_input_is_named(client):
    model = classifier()
    with pytest.raises(ValueError, match="NaN"):
        distributed.fit(model, da.where(UNEVEN > 3, np.nan, UNEVEN), LABELS)
    with pytest.raises(ValueError, match="600 rows, but y has 599"):
        distributed.fit(model, UNEVEN, LABELS[1:])
    with pytest.raises(TypeError, match="Dask array"):
        distributed.fit(model, X, LABELS)
    assert not hasattr(model, "n_features_in_")


def test_a_search_runs_under_joblib(client):
    search = GridSearchCV(
        classifier(activation=pt.tanh), {"alpha": [0.1, 10]}, cv=2, scoring="neg_log_loss"
    )
    serial = search.fit(X, LABELS).cv_results_["mean_test_score"]
    with joblib.parallel_config("dask"):
        search.set_params(n_jobs=2).fit(X, LABELS)
    assert_array_equal(search.cv_results_["mean_test_score"], serial)


def test_killing_a_worker_changes_nothing(client, monkeypatch):
    victims, advance = [min(client.run(os.getpid).values())], InParts.advance

    def killing(source, session, records):
        if session["epoch"] == 3:
            os.kill(victims.pop(), signal.SIGKILL)
        advance(source, session, records)

    monkeypatch.setattr(InParts, "advance", killing)
    assert_same(distributed.fit(trainer(), UNEVEN, LABELS), trainer().fit(X, LABELS))
    assert not victims
