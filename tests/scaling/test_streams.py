"""``fit_stream`` against ``fit``, and on readers that go wrong."""

import signal
import threading

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.decomposition import PCA
from sklearn.preprocessing import StandardScaler

from tests.scaling import cases
from tests.scaling.cases import LABELS, TARGETS, WEIGHTS, X, assert_same, classifier, trainer
from theano_wrapper.trainers import SGDTrainer

pytestmark = pytest.mark.filterwarnings(cases.QUIET)
CUTS = [slice(0, 7), slice(7, 7), slice(7, 20), slice(20, 411), slice(411, 600)]


def chunked(*arrays):
    return lambda: (tuple(array[cut] for array in arrays) for cut in CUTS)


@pytest.mark.parametrize("name", cases.FULL_BATCH)
def test_full_batch_steps_are_exact(name):
    make, y = cases.FULL_BATCH[name]
    valid = {"X_val": X[:50], "y_val": y[:50]}
    assert_same(
        make().fit_stream(chunked(X, y, WEIGHTS), **valid), make().fit(X, y, WEIGHTS, **valid)
    )


@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame, sparse.csr_array])
@pytest.mark.parametrize("y", [LABELS, LABELS == "a", TARGETS > 0])
def test_batches_run_on_across_chunks(form, y):
    settings = {"shuffle": False, "batch_size": 32}
    assert_same(
        classifier(**settings).fit_stream(chunked(form(X), y)), classifier(**settings).fit(X, y)
    )


def test_arrow_batches():
    pa = pytest.importorskip("pyarrow")
    frame = pd.DataFrame(X, columns=list("vwxyz"))
    model = classifier(shuffle=False).fit_stream(
        chunked(pa.Table.from_pandas(frame), pa.array(LABELS))
    )
    assert_same(model, classifier(shuffle=False).fit(frame, LABELS))
    batches = pa.Table.from_pandas(frame).to_batches(100)
    model.fit_stream(lambda: zip(batches, np.split(LABELS, 6), strict=True))
    assert model.feature_names_in_.tolist() == list("vwxyz")


def test_small_chunks_hold_out_their_share():
    model = cases.regressor(early_stopping=True).set_params(max_iter=1)
    model.fit_stream(lambda: zip(np.split(X, 200), np.split(TARGETS, 200), strict=True))
    assert model.t_ == pytest.approx(540, abs=20)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_reader_may_reorder_its_chunks_but_not_leak_validation_rows(form):
    random, parts = np.random.default_rng(0), np.split(np.arange(600), 3)
    model = classifier(early_stopping=True)

    def reader(draw):
        return lambda: ((form(X[rows]), LABELS[rows]) for rows in draw())

    model.fit_stream(reader(lambda: random.permutation(parts)))
    for draw in (
        lambda: random.permuted(parts, axis=1),
        lambda: np.split(random.permutation(600), 3),
    ):
        with pytest.raises(ValueError, match="validation rows would be trained on"):
            model.fit_stream(reader(draw))


def test_a_reader_may_reuse_its_buffer():
    def chunks():
        buffer = np.empty((100, 5))
        for start in range(0, 600, 100):
            buffer[:] = X[start : start + 100]
            yield buffer, LABELS[start : start + 100]

    assert_same(
        classifier(shuffle=False).fit_stream(chunks), classifier(shuffle=False).fit(X, LABELS)
    )


def test_early_stopping_holds_out_a_share_or_reads_other_chunks():
    settings = {"early_stopping": True, "max_iter": 500, "tol": 0.01, "learning_rate_init": 0.05}
    held = classifier(**settings).fit_stream(chunked(X, LABELS))
    assert held.n_iter_ < 500 and held.score(X, LABELS) > 0.9
    assert held.t_ / held.n_iter_ == pytest.approx(540, abs=6)
    given = classifier(**settings).fit_stream(chunked(X, LABELS), val_chunks=chunked(X, LABELS))
    truth = given.predict_proba(X)[np.arange(600), given.classes_.searchsorted(LABELS)]
    assert_allclose(min(given.validation_loss_curve_), -np.log(truth).mean())


def test_a_preprocessor_learns_from_every_chunk():
    fitted = trainer(SGDTrainer, preprocessor=StandardScaler())
    fitted.fit_stream(chunked(X + 9, LABELS), X_val=X[:50] + 9, y_val=LABELS[:50])
    assert_allclose(fitted.preprocessor_.mean_, X.mean(axis=0) + 9)
    assert fitted.n_updates_ == 800 and fitted.score(X + 9, LABELS) > 0.85
    with pytest.raises(TypeError, match="no partial_fit"):
        trainer(preprocessor=PCA()).fit_stream(chunked(X, LABELS))


def test_a_cost_that_is_no_mean_is_refused():
    summed = trainer().set_params(reg=lambda model: model.losses.sum())
    with pytest.raises(ValueError, match="mean over the rows"):
        summed.fit_stream(chunked(X, LABELS))


def broken():
    yield X, LABELS
    raise OSError("disk gone")


@pytest.mark.parametrize("make", [classifier, trainer])
def test_a_bad_stream_changes_nothing(make):
    once, threads = iter([(X, LABELS)]), set(threading.enumerate())
    model = make().fit(X, LABELS)
    for chunks, message in [
        (lambda: once, "fresh iterable"),
        ([(X, LABELS)], "must be a function"),
        (list, "no rows"),
        (lambda: [(X, LABELS), (X[:, :4], LABELS)], "4 features"),
        (lambda: [(X, LABELS), (X * np.nan, LABELS)], "NaN"),
        (lambda: [(X, LABELS[1:])], "inconsistent"),
        (broken, "disk gone"),
    ]:
        with pytest.raises((ValueError, TypeError, OSError), match=message):
            model.fit_stream(chunks, classes=["a", "b", "c"])
    assert_same(model, make().fit(X, LABELS))
    assert set(threading.enumerate()) <= threads


def test_ctrl_c_keeps_finished_epochs_and_leaves_no_thread():
    threads, passes = set(threading.enumerate()), iter(range(9))

    def chunks():
        yield X, LABELS
        if next(passes) == 2:
            signal.raise_signal(signal.SIGINT)

    with pytest.warns(UserWarning, match="interrupted"):
        model = classifier(shuffle=False).fit_stream(chunks, classes=["a", "b", "c"])
    assert_same(model, classifier(shuffle=False, max_iter=2).fit(X, LABELS))
    assert set(threading.enumerate()) <= threads
