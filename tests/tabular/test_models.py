import json
import pickle
import re

import numpy as np
import pandas as pd
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pytensor.compile.mode import Mode
from sklearn.base import clone
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.utils.estimator_checks import parametrize_with_checks

from theano_wrapper import DivergenceError, TabularClassifier, TabularRegressor
from theano_wrapper.estimators import Quantile

QUICK = {"hidden_layer_sizes": 16, "n_members": 2, "random_state": 0}


@parametrize_with_checks([TabularClassifier(**QUICK), TabularRegressor(**QUICK)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def houses(rows, seed=0):
    """A raw table, and the signal in it."""
    random = np.random.default_rng(seed)
    area, town = random.lognormal(5, 1, rows), random.choice(["Ayr", "Ely", "Rye"], rows)
    age = np.where(random.random(rows) < 0.2, np.nan, random.uniform(0, 100, rows))
    signal = np.log(area) - 5 + (town == "Ely") * np.where(np.isnan(age), -1, age / 50)
    return pd.DataFrame({"area": area, "town": town, "age": age}), signal


X, SIGNAL = houses(1000)
X_NEW, SIGNAL_NEW = houses(1000, seed=1)
NOISE = np.random.default_rng(2).normal(size=1000)
Y = SIGNAL + 0.3 * NOISE


@pytest.fixture(scope="module")
def regressor():
    return TabularRegressor(random_state=0).fit(X, Y)


def test_regression_finds_the_signal(regressor):
    assert root_mean_squared_error(SIGNAL_NEW, regressor.predict(X_NEW)) < 0.15


def test_probabilities_are_near_the_true_ones():
    truth, truth_new = (1 / (1 + np.exp(-2 * signal)) for signal in (SIGNAL, SIGNAL_NEW))
    y, y_new = np.random.default_rng(3).random((2, 1000)) < [truth, truth_new]
    probabilities = TabularClassifier(random_state=0).fit(X, y).predict_proba(X_NEW)
    assert log_loss(y_new, probabilities) < 1.05 * log_loss(y_new, truth_new)


def test_predictions_are_the_members_mean_and_spread(regressor):
    votes = []
    for member in regressor.members_:
        flow = regressor.encoder_.transform(X_NEW).astype(float)
        for W, b in zip(member[:-2:2], member[1:-2:2], strict=True):
            flow = np.maximum(flow @ W + b, 0)
        votes.append((flow @ member[-2] + member[-1])[:, 0] * Y.std() + Y.mean())
    mean, spread = regressor.predict(X_NEW, return_std=True)
    assert_allclose(mean, np.mean(votes, axis=0), atol=1e-5)
    assert_allclose(spread, np.std(votes, axis=0), atol=1e-5)


def test_the_prediction_graph_stands_alone(regressor):
    codes, *outputs = regressor.prediction_graph()
    function = pytensor.function([codes], outputs, mode=Mode("py", None))
    results = np.squeeze(function(regressor.encoder_.codes(X_NEW)))
    assert_allclose(results, regressor.predict(X_NEW, return_std=True), atol=1e-5)


def test_the_fitted_state_is_plain_and_pickles(regressor):
    state = {k: v for k, v in vars(regressor).items() if k != "encoder_"}
    assert "members_" in json.dumps(state, default=np.ndarray.tolist)
    assert_array_equal(pickle.loads(pickle.dumps(regressor)).predict(X), regressor.predict(X))


def test_outliers_new_levels_and_new_gaps_give_sane_predictions(regressor):
    odd = pd.DataFrame({"area": [1e300, -1e300, None], "town": ["Oban", None, 3], "age": 1e30})
    assert (np.abs(regressor.predict(odd)) < 2 * np.abs(Y).max()).all()


@pytest.mark.parametrize("spell", [int, "customer {}".format])
def test_identifiers_are_learned_without_leaking_the_target(spell):
    random = np.random.default_rng(0)
    tastes, who = random.normal(size=500), random.integers(0, 500, 4000)
    frame = pd.DataFrame({"who": map(spell, who), "noise": map(spell, random.permutation(who))})
    model = TabularRegressor(**QUICK).fit(frame, tastes[who] + random.normal(size=4000))
    columns = [model.encoder_.coding_["column"][e["code"]] for e in model.encoder_.effects_]
    assert columns == [0]
    everyone = pd.DataFrame({"who": [*map(spell, range(501)), None], "noise": spell(0)})
    predictions = model.predict(everyone)
    # The best guess from 8 noisy rows errs by a third, and explains 8/9 of the variance.
    assert root_mean_squared_error(tastes, predictions[:500]) < 0.42
    assert min(model.validation_loss_curves_[0]) > 0.25
    assert np.abs(predictions[500:]).max() < 0.5


@pytest.mark.parametrize("spell", [int, "customer {}".format])
def test_a_new_identifier_falls_back_on_the_other_columns(spell):
    random = np.random.default_rng(0)
    (seen, hidden), who = random.normal(size=(2, 400)), random.integers(0, 200, 3000)
    frame = pd.DataFrame({"who": map(spell, who), "v": seen[who] + random.normal(0, 0.1, 3000)})
    model = TabularRegressor(**QUICK).fit(frame, seen[who] + hidden[who] / 2)
    assert model.encoder_.effects_
    strangers = pd.DataFrame({"who": map(spell, range(200, 400)), "v": seen[200:]})
    assert np.polyfit(seen[200:], model.predict(strangers), 1)[0] > 0.6


def test_several_targets_at_any_scale():
    def targets(signal):
        return np.c_[1e12 + 1e3 * signal, -1e-200 * signal, np.full(len(signal), 7)]

    predictions = TabularRegressor(**QUICK).fit(X, targets(SIGNAL)).predict(X_NEW)
    errors = np.abs(predictions - targets(SIGNAL_NEW)).mean(axis=0)
    assert (errors < [200, 2e-201, 1e-3]).all()


def test_a_column_of_targets_gives_the_same_fit():
    flat, upright = (TabularRegressor(**QUICK).fit(X, y).predict(X) for y in (Y, Y[:, None]))
    assert_array_equal(flat[:, None], upright)


def test_losses():
    def fitted(loss, y):
        return TabularRegressor(loss=loss, **QUICK).fit(X, y).predict(X)

    assert np.mean(fitted(Quantile(0.9), Y) > Y) == pytest.approx(0.9, abs=0.04)
    spoilt = Y + 30 * (np.arange(1000) % 10 == 0)
    assert np.abs(fitted("absolute_error", spoilt) - SIGNAL).mean() < 0.3
    # A function sees the target's own units.
    shifted = fitted(lambda prediction, y: pt.sqr(prediction - y - 500), 100 * Y)
    assert np.mean(shifted - 100 * Y) == pytest.approx(500, abs=20)
    counts = np.random.default_rng(0).poisson(np.exp(SIGNAL / 2))
    assert np.abs(np.log(fitted("poisson", counts)) - SIGNAL / 2).mean() < 0.2
    with pytest.raises(ValueError, match="poisson"):
        fitted("poisson", Y)


def test_a_classifiers_own_loss():
    model = TabularClassifier(loss=lambda p, target: pt.sqr(p - target), **QUICK)
    assert model.fit(X, SIGNAL > 0).score(X_NEW, SIGNAL_NEW > 0) > 0.9


@pytest.mark.parametrize("labels", [["b", "a", "c"], [3, 7, 100], [True, False, True]])
def test_labels_come_back_and_a_class_may_have_one_row(labels):
    y = np.array(labels)[np.r_[2, SIGNAL[1:] > 0]]
    model = TabularClassifier(**QUICK).fit(X, y)
    assert model.predict_proba(X).shape == (1000, len(set(labels)))
    assert np.mean(model.predict(X) == y) > 0.9


@pytest.mark.parametrize("slip", [" yes", "yes\N{NO-BREAK SPACE}", "Yes", "", " ", "?", "nan"])
def test_a_slip_in_the_labels_is_named(slip):
    with pytest.raises(ValueError, match=re.escape(repr(slip))):
        TabularClassifier().fit(X, [slip, *np.where(Y > 0, "yes", "no")[1:]])


def test_common_short_labels_may_differ_in_case():
    model = TabularClassifier(**QUICK).fit(X, np.where(Y > 0, "a", "A"), np.full(1000, 1e308))
    assert model.classes_.tolist() == ["A", "a"]


def test_an_op_as_the_loss_can_be_cloned():
    assert clone(TabularRegressor(loss=pt.sub)).get_params(deep=True)["loss"] is pt.sub


def test_weights_move_the_prediction():
    y = np.arange(1000) % 20 == 0
    for weights, class_weight, share in [
        (None, None, 0.05),
        (None, "balanced", 0.5),
        (None, {True: 19}, 0.5),
        (np.where(y, 19, 1), None, 0.5),
    ]:
        model = TabularClassifier(class_weight=class_weight, **QUICK).fit(X, y, weights)
        assert model.predict_proba(X)[:, 1].mean() == pytest.approx(share, rel=0.2)


def test_weightless_rows_copies_and_row_order_have_no_effect():
    expected = TabularRegressor(**QUICK).fit(X, Y).predict(X_NEW)
    junk = X.assign(town="Oban", age="1,234")
    table, y = pd.concat([junk, X[::-1], X]), np.r_[Y * 1e9, Y[::-1], Y]
    model = TabularRegressor(**QUICK).fit(table, y, np.repeat([0, 1, 1], 1000))
    assert_array_equal(model.predict(X_NEW), expected)


def test_repeats_in_a_table_of_few_possible_rows_are_evidence():
    cells = [["a", "a"], ["a", "b"], ["b", "a"], ["b", "b"]]
    model = TabularClassifier(random_state=0).fit(cells * 10, [0, 1, 1, 0] * 10)
    assert_allclose(model.predict_proba(cells)[:, 1], [0, 1, 1, 0], atol=0.05)


def test_given_validation_rows_judge_every_member_and_teach_nothing():
    model = TabularRegressor(**{**QUICK, "n_members": 1})
    model.fit(X, Y, X_val=X_NEW.assign(town="Oban").iloc[:, ::-1], y_val=SIGNAL_NEW)
    errors = (model.predict(X_NEW.assign(town="Oban")) - SIGNAL_NEW) / Y.std()
    assert min(model.validation_loss_curves_[0]) == pytest.approx(np.mean(errors**2) / 2, rel=1e-4)
    assert "Oban" not in model.encoder_.columns_[1]["levels"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((X, Y[:5]), "1000 rows, but y has 5"),
        ((X[:1], Y[:1]), "n_samples=1"),
        ((X[:0], Y[:0]), "at least one row"),
        ((X, np.r_[np.nan, Y[1:]]), "y contains NaN"),
        ((X, Y, np.zeros(1000)), "all zero"),
    ],
)
def test_bad_data_is_named_and_changes_nothing(regressor, arguments, message):
    before = regressor.predict(X)
    with pytest.raises(ValueError, match=message):
        regressor.fit(*arguments)
    assert_array_equal(regressor.predict(X), before)


@pytest.mark.parametrize(
    "name",
    ["hidden_layer_sizes", "n_members", "dropout", "max_iter", "loss", "n_jobs", "class_weight"],
)
def test_bad_settings_are_named(name):
    with pytest.raises(ValueError, match=name):
        TabularClassifier(**{name: -1.5}).fit(X, Y > 0)


def test_divergence_is_reported_and_leaves_a_usable_model():
    model = TabularRegressor(learning_rate_init=1e9, **QUICK)
    with pytest.raises(DivergenceError, match="learning rate"):
        model.fit(X, Y)
    assert np.isfinite(model.predict(X)).all()
