"""Drawing balanced batches."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.bob.test_machine import COPIES
from theano_wrapper import bob
from theano_wrapper.bob.random import uniform_indices


def numbered(*sizes):
    data = [np.column_stack([np.full(n, i), np.arange(n)]) for i, n in enumerate(sizes)]
    return bob.DataShuffler(data, np.arange(len(sizes))[:, None])


def boost_indices(seed, sizes):
    random = np.random.RandomState(seed)
    for size in sizes:
        index = 0 if size == 1 else size
        while index >= size:
            index = int(random.randint(0, 2**32, dtype=np.uint32)) // (2**32 // size)
        yield index


def test_a_class_of_one_row_uses_no_random_number():
    data, target = numbered(7, 1, 4).draw(30, rng=5)
    assert data[:, 0].tolist() == target[:, 0].tolist() == [0, 1, 2] * 10
    assert data[:, 1].tolist() == list(boost_indices(5, [7, 1, 4] * 10))
    assert numbered(1).draw(2)[0].tolist() == [[0, 0]] * 2


def test_rejected_numbers_are_drawn_again():
    sizes = np.tile([5, 2**26 + 1], 9000)
    found = uniform_indices(bob.mt19937(1).words, sizes, 2**32 // sizes)
    assert found.tolist() == list(boost_indices(1, sizes.tolist()))


def test_small_draws_carry_on_in_turn():
    shuffler = numbered(2, 2, 2)
    found = [shuffler(n)[1].ravel().tolist() for n in (1, 1, 2, 4, 1)]
    assert found == [[0], [1], [2, 0], [0, 1, 2, 0], [1]]


def test_draws_into_given_arrays():
    shuffler, table = numbered(5, 6), np.zeros((8, 3))
    data, target = table[:, :2], table[:, 2:]
    results = shuffler.draw(data=data, target=target, rng=0)
    assert results[0] is data and results[1] is target
    assert_array_equal(table, np.hstack(shuffler.draw(8, rng=0)))
    assert shuffler(target=target)[0].shape == (8, shuffler.data_width)
    with pytest.raises(ValueError, match="overlap"):
        shuffler.draw(data=data, target=table[:, :1])


def test_stdnorm_is_accurate_for_any_column():
    noise = np.random.default_rng(0).normal(size=(300, 1))
    scales = np.array([1, 1, 1e200, 1e-200])
    rows = np.hstack([noise * scales + [0, 1e9, 0, 0], np.full((300, 1), 0.1)])
    original = rows.copy()
    shuffler = bob.DataShuffler([rows[:100], rows[100:]], [[0], [1]])
    mean, deviation = shuffler.stdnorm()
    assert_allclose(deviation, [*noise.std(ddof=1) * scales, 1], rtol=1e-7)
    assert_allclose(mean, rows.mean(axis=0), rtol=1e-12)
    raw = shuffler.draw(50, rng=0)[0]
    shuffler.auto_stdnorm = True
    assert_array_equal(shuffler.draw(50, rng=0)[0], (raw - mean) / deviation)
    assert not shuffler.draw(50)[0][:, -1].any()
    shuffler.auto_stdnorm = False
    assert_array_equal(rows, original)
    rows[:] = 0
    assert_array_equal(shuffler.draw(50, rng=0)[0], raw)
    assert_array_equal(bob.DataShuffler([[[3.0]]], [[1]]).stdnorm(), [[3], [1]])


@pytest.mark.parametrize("duplicate", COPIES[:3])
def test_copies_carry_on_alike(duplicate):
    shuffler = numbered(50, 60, 70)
    shuffler.auto_stdnorm = True
    shuffler.draw(1)
    twin = duplicate(shuffler)
    for n in (2, 9):
        assert_array_equal(twin.draw(n)[0], shuffler.draw(n)[0])
