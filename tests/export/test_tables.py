"""Exported models of raw tables."""

import numpy as np
import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from tests.export.runtime import assert_close, assert_predicts_alike, session, signature
from theano_wrapper import TableEncoder, TabularClassifier, TabularRegressor, to_onnx
from theano_wrapper.export import onnx_inputs
from theano_wrapper.layers import LogisticRegression
from theano_wrapper.trainers import SGDTrainer

SMALL = {"hidden_layer_sizes": 8, "n_members": 2, "max_iter": 5, "random_state": 0}


def table(rows, seed, towns):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "home town": random.choice(towns, rows),
            "income": random.lognormal(12, 3, rows),
            "serial": 1e12 + random.normal(size=rows),
            "joined": pd.to_datetime(random.integers(-(10**9), 2 * 10**9, rows), unit="s"),
            "label": random.random(rows) < 0.5,
            "empty": np.nan,
        }
    )
    for name in ("home town", "income", "joined"):
        frame[name] = frame[name].mask(random.random(rows) < 0.15)
    return frame


TRAIN = table(150, 0, ["Ayr", "Ely", "São Paulo"])
TEST = table(200, 1, ["Ayr", " ELY", "são  paulo", "Oslo", "N/A"])


def feed(frame):
    """Build the inputs with pandas alone, as a server without this package would."""
    columns = frame.assign(joined=(frame["joined"] - pd.Timestamp(0)).dt.total_seconds())
    arrays = {name: columns[[name]].to_numpy(float) for name in list(frame)[1:]}
    return {"home town": frame[["home town"]].fillna("").to_numpy(object), **arrays}


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (TabularClassifier(**SMALL), TRAIN["home town"].fillna("none")),
        (TabularClassifier(**SMALL), TRAIN["label"]),
        (TabularRegressor(**SMALL), TRAIN["income"].fillna(0)),
        (TabularRegressor(loss="poisson", **SMALL), TRAIN[["income", "label"]].fillna(1) * 1.0),
        (SGDTrainer(LogisticRegression(), max_iter=3, preprocessor=TableEncoder()), TRAIN["label"]),
    ],
)
def test_text_gaps_unseen_levels_dates_and_booleans(model, y):
    runtime = session(to_onnx(model.fit(TRAIN, y)))
    for rows in (TEST, TEST[:1], TRAIN):
        assert_predicts_alike(runtime.run(None, feed(rows)), model, rows)
    assert all(len(output) == 0 for output in runtime.run(None, feed(TEST[:0])))
    assert_predicts_alike(runtime.run(None, onnx_inputs(model, TEST.iloc[:, ::-1])), model, TEST)


def test_inputs_keep_the_columns_names():
    runtime = session(to_onnx(TabularClassifier(**SMALL).fit(TRAIN, TRAIN["label"])))
    types = ["tensor(string)", *["tensor(double)"] * 5]
    expected = [(name, kind, [None, 1]) for name, kind in zip(TRAIN, types, strict=True)]
    assert signature(runtime.get_inputs()) == expected
    assert signature(runtime.get_outputs()) == [
        ("label1", "tensor(bool)", [None]),
        ("probabilities", "tensor(double)", [None, 2]),
    ]


@pytest.mark.parametrize(
    ("seen", "new"),
    [
        (
            ["New York", "Straße", "Café", "a.b (c)", "it's", "x\\E+", "北京"],
            [" NEW\tyork\xa0", "STRASSE", "STRAßE", "cafe\u0301", "A.B (C)", "axb (c)"],
        ),
        (["it's", "x\\E+", "北京", "a-b"], ["IT\u2019S", "X\\e+", "\ufeff北京 ", "a\u2013b", "北"]),
        (["ab", "abcd", "ab cd", "abxy", "b-1x"], ["AB ", "ABCD", "AB  CD", "abc", "ABXY", "B-1X"]),
        (["yes", "no"], ["True", "FALSE ", "1", "0.0", "maybe", " ", "NaN", "Null", "None"]),
        ([3, 10, -2, 2.5], ["3", "3.00", "+03", "1", "10.", "100", "-2", "2.50", "25", "nan"]),
        (["AA", "Aa", "aa", "b"], [" AA", "Aa ", "aA", " aa", "B"]),
        (
            ["2020-01-31", "2021-05-01"],
            ["2020-01-31 00:00:00", "2021-05-01T00:00:00", "2020-01-30"],
        ),
        ([f"level {i} " * 30 for i in range(128)], [f"LEVEL {i} " * 30 for i in range(130)]),
    ],
)
def test_new_spellings_find_their_level(seen, new):
    encoder = TableEncoder(max_levels=128, categorical=[0]).fit([[item] for item in seen] * 10)
    cells = np.array([*map(str, seen), *new, ""], object)[:, None]
    (features,) = session(to_onnx(encoder)).run(None, {"x0": cells})
    assert_close(features, encoder.transform(cells))


def test_identifiers_keep_their_effects():
    random = np.random.default_rng(0)
    users, shops = random.integers(0, 300, (2, 4000))
    y = random.normal(size=300)[users] + random.normal(size=300)[shops]
    frame = pd.DataFrame({"user": users, "shop": [f"Shop {shop}" for shop in shops]})
    model = TabularRegressor(**SMALL).fit(frame, y)
    assert len(model.encoder_.effects_) == 2
    odd = {"user": [7.5, np.nan, -1, 1e30, 0], "shop": ["SHOP  299", "", "Shop 300", "x", "shop 1"]}
    new = pd.concat([frame[:500], pd.DataFrame(odd)])
    inputs = {"user": new[["user"]].to_numpy(float), "shop": new[["shop"]].to_numpy(object)}
    assert_predicts_alike(session(to_onnx(model)).run(None, inputs), model, new)


def test_onnx_inputs_reads_numbers_and_dates_written_as_text():
    rows = [[f"${i},250.50", f"2024-03-{i:02}", i % 3] for i in range(1, 29)]
    encoder = TableEncoder(categorical=[2]).fit(rows)
    new = [["$7,000", "2025-01-01", 2], ["?", None, None]]
    inputs = onnx_inputs(encoder, new, dtype="float32")
    assert [x[0, 0] for x in inputs.values()] == [7000, 1735689600, "2.0"]
    (features,) = session(to_onnx(encoder, dtype="float32")).run(None, inputs)
    assert_close(features, encoder.transform(new))


def test_a_table_with_nothing_to_tell():
    frame = pd.DataFrame({"": ["same"] * 5, "x0": np.nan})
    encoder = TableEncoder().fit(frame)
    (features,) = session(to_onnx(encoder)).run(None, onnx_inputs(encoder, frame))
    np.testing.assert_array_equal(features, np.zeros((5, 1)))


def test_an_encoder_must_come_first():
    pipeline = make_pipeline(StandardScaler(), TableEncoder()).fit(np.eye(3))
    with pytest.raises(TypeError, match="TableEncoder only as the first step"):
        to_onnx(pipeline)
