"""Effects are shrunken means, and a row's own target never reaches the one that it trains on."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from theano_wrapper.estimators.tabular.effects import find_effects

ROWS = 2000
RANDOM = np.random.default_rng(0)
WHO = RANDOM.integers(0, 100, ROWS)
Y = RANDOM.normal(size=100)[WHO] + RANDOM.normal(0, 0.1, ROWS)


def effects(y, values=WHO, ordered=False):
    return list(find_effects(values.astype(float), ordered, y[:, None], np.ones(ROWS)))


def test_effects_are_shrunken_means_of_the_other_folds():
    (effect,) = effects(Y)
    residual = pd.Series(Y - Y.mean())
    whole, fold = residual.groupby(WHO), residual.groupby([WHO, np.arange(ROWS) % 10])
    total, count = (whole.transform(f) - fold.transform(f) for f in ("sum", "size"))
    assert_allclose(effect.values, whole.sum() / (whole.size() + 1), rtol=1e-6)
    assert_allclose(effect.out_of_fold, total / (count + 1), atol=1e-12)


@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize("n_values", [40, 300, 1500])
def test_noise_has_no_effect(ordered, n_values):
    random = np.random.default_rng(1)
    for y in (Y, random.lognormal(0, 2, ROWS), random.random(ROWS) < 0.01):
        assert not effects(y, random.integers(0, n_values, ROWS), ordered)


def test_a_trend_in_a_number_is_left_to_the_bins():
    y = WHO / 100 + np.random.default_rng(1).normal(0, 0.3, ROWS)
    assert effects(y)
    assert not effects(y, ordered=True)
