import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.utils.estimator_checks import parametrize_with_checks

from theano_wrapper import TableEncoder
from theano_wrapper.layers import LogisticRegression
from theano_wrapper.trainers import SGDTrainer


@parametrize_with_checks([TableEncoder()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def named(encoder, frame):
    return pd.DataFrame(encoder.transform(frame), columns=encoder.get_feature_names_out())


def plain(encoder, frame):
    """The features before each is shifted and scaled."""
    return named(encoder, frame) / encoder.encoding_["gain"] + encoder.encoding_["shift"]


def test_a_number_becomes_a_smooth_clip_and_ramps():
    values = np.random.default_rng(0).lognormal(size=401)
    encoder = TableEncoder(n_bins=4).fit(pd.DataFrame({"v": values}))
    new = np.array([-1e300, 0.1, 0.9, 1.7, 30, 1e300])
    features = plain(encoder, pd.DataFrame({"v": new}))
    edges = np.quantile(values, [0, 0.25, 0.5, 0.75, 1])
    z = (new - edges[2]) / (edges[3] - edges[1])
    assert_allclose(features["v"], 3 * np.sin(np.arctan(z / 3)), atol=1e-5)
    for i in range(4):
        assert_allclose(features[f"v_bin{i}"], np.interp(new, edges[i : i + 2], [0, 1]), atol=1e-5)


def test_levels_and_gaps_become_flags_and_new_ones_raise_none():
    encoder = TableEncoder().fit(pd.DataFrame({"c": ["a", "b", "b", None], "v": [1, 2, 3, 4]}))
    features = plain(encoder, pd.DataFrame({"c": ["b", "a", None, "new"], "v": [3, None, 1, 1]}))
    assert_allclose(features[["c_b", "c_a", "c_missing"]], np.eye(4, 3), atol=1e-6)
    assert_array_equal(features.filter(like="v").loc[1], features.filter(like="v").loc[0])


def test_a_date_gives_its_weekday_and_hour():
    times = pd.Series(pd.date_range("2020-01-01", periods=500, freq="31h"))
    encoder = TableEncoder().fit(times.to_frame("t"))
    features = named(encoder, times.to_frame("t"))
    for name, part in {"t_weekday": times.dt.day_of_week, "t_hour": times.dt.hour}.items():
        assert features[name].nunique() == part.nunique()
        assert (features[name].groupby(part).nunique() == 1).all()


def test_width_is_bounded_and_useless_columns_take_none():
    rows = np.arange(20_000)
    frame = pd.DataFrame({"shop": [f"s{i % 5000}" for i in rows], "id": [f"r{i}" for i in rows]})
    frame = frame.assign(constant=7, word="same", empty=np.nan, blank=None)
    names = TableEncoder(max_levels=50).fit(frame).get_feature_names_out()
    assert len(names) == 50
    assert all(name.startswith("shop_") for name in names)
    assert_array_equal(TableEncoder().fit_transform(frame[["constant", "blank"]]), 0)


@pytest.mark.parametrize(("scale", "offset"), [(1e-300, 0), (1e305, 0), (1, 1e12)])
def test_scale_and_offset_do_not_matter(scale, offset):
    X = np.random.default_rng(0).integers(-1000, 1000, (200, 2)).astype(float)
    expected = TableEncoder().fit_transform(X)
    assert_allclose(TableEncoder().fit_transform(X * scale + offset), expected, atol=1e-4)


def test_the_fitted_state_is_plain():
    frame = pd.DataFrame({"c": ["a", "b"], "v": ["1", "?"], "d": ["2020-01-01", "2021-03-04"]})
    state = {k: v for k, v in vars(TableEncoder().fit(frame)).items() if k.endswith("_")}
    assert "columns_" in json.dumps(state, default=np.ndarray.tolist)


def test_pandas_output():
    frame = pd.DataFrame({"c": ["a", "b", "b"]}, index=[7, 8, 9])
    features = TableEncoder().set_output(transform="pandas").fit_transform(frame)
    assert (list(features.columns), list(features.index)) == (["c_b", "c_a"], [7, 8, 9])


def test_a_failed_fit_keeps_the_last_one():
    encoder = TableEncoder().fit([[1.0], [2.0]])
    before = encoder.transform([[1.5]])
    with pytest.raises(ValueError, match="infinity"):
        encoder.fit([[1.0, np.inf], [2.0, 0.0]])
    assert_array_equal(encoder.transform([[1.5]]), before)


@pytest.mark.parametrize(
    "setting", [{"n_bins": 0}, {"max_levels": 1.5}, {"categorical": "x0"}, {"categorical": [5]}]
)
def test_bad_settings_are_named(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        TableEncoder(**setting).fit([[1.0], [2.0]])


def test_as_a_trainers_preprocessor():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"c": random.choice(["a", "b", None], 300), "v": random.random(300) * 1e6})
    y = frame.c == "a"
    trainer = SGDTrainer(LogisticRegression(), alpha=0.5, preprocessor=TableEncoder(), random=0)
    assert_array_equal(trainer.fit(frame, y).predict(frame), y)
