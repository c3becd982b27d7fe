"""Memmaps, with the size limits lowered so that small files are read in blocks."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.scaling import cases
from tests.scaling.cases import LABELS, WEIGHTS, X, assert_same, classifier
from theano_wrapper.training import feeding, memmaps

pytestmark = pytest.mark.filterwarnings(cases.QUIET)


@pytest.fixture
def mapped(tmp_path):
    def save(array):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.npy"
        np.save(path, array)
        return np.load(path, mmap_mode="r")

    return save


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(memmaps, "IN_MEMORY_VALUES", 100)
    monkeypatch.setattr(memmaps, "BLOCK_VALUES", 1000)


def test_a_modest_memmap_is_an_array(mapped):
    assert_same(classifier().fit(mapped(X), mapped(LABELS)), classifier().fit(X, LABELS))


@pytest.mark.parametrize("name", cases.FULL_BATCH)
def test_full_batch_fits_predictions_and_scores_are_exact(name, mapped, small_blocks):
    (make, y), whole = cases.FULL_BATCH[name], np.asfortranarray((X * 2).astype(np.int16))
    on_disk = [mapped(array) for array in (whole, y, WEIGHTS)]
    model = make().fit(*on_disk, X_val=on_disk[0], y_val=on_disk[1])
    assert_same(model, make().fit(whole, y, WEIGHTS, X_val=whole, y_val=y))
    method = getattr(model, "predict_proba", model.predict)
    assert_allclose(method(on_disk[0]), method(whole))
    assert_allclose(model.score(*on_disk), model.score(whole, y, WEIGHTS))


def test_an_epoch_reads_each_row_once(small_blocks):
    blocks = memmaps.Blocks.of(np.arange(1237)[:, None], None, None)
    shuffler = memmaps.shuffling.new_shuffler(np.random.RandomState(0))
    rows = np.concatenate([chunk.X[:, 0] for chunk in blocks.chunks(shuffler)])
    assert sorted(rows) == list(range(1237)) != rows.tolist()


def test_a_large_sorted_file_trains_well_in_bounded_memory(mapped, monkeypatch):
    monkeypatch.setattr(memmaps, "IN_MEMORY_VALUES", 100)
    monkeypatch.setattr(memmaps, "BLOCK_VALUES", 2**14)
    monkeypatch.setattr(feeding, "KEPT_BYTES", 2**16)
    order = LABELS.argsort().repeat(500)
    rows, y = mapped(X[order]), mapped(LABELS[order])
    model = classifier(early_stopping=True, max_iter=1, alpha=0, learning_rate_init=0.01)
    model.fit(rows, y).score(rows, y)
    tracemalloc.start()
    score = model.fit(rows, y).score(rows, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert score > 0.97 and model.validation_scores_[0] == pytest.approx(score, abs=0.01)
    assert peak < 4 * len(rows)
