"""Whatever a call is given, it works or raises a clear error and changes nothing."""

import contextlib

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from tests.trainers.oracle import assert_same, values
from theano_wrapper import DivergenceError, MLPClassifier, MLPRegressor
from theano_wrapper.layers import (
    AutoEncoder,
    DenseStack,
    HiddenLayer,
    LinearRegression,
    LogisticRegression,
    MultiLayerPerceptron,
)
from theano_wrapper.trainers import SGDTrainer, Solver, l1_l2_reg

X = np.random.default_rng(0).random((12, 4))
Y = np.arange(12) % 3
MODELS = [
    lambda: MultiLayerPerceptron(4, 6, 3, random=0),
    lambda: LinearRegression(4, 1),
    lambda: AutoEncoder(4, 2, random=0),
]
SCALARS = [None, -1, 0, 2.5, np.nan, np.inf, True, "text", [], [1, 2], {}, object(), 1j]
ARRAYS = [
    *SCALARS,
    *(X, X[:0], X[:1], X[:, :0], X[:, :3], X.T, X[None], X * np.nan, X * np.inf, X + 1j),
    *(X.astype(object), np.full((12, 4), "text"), [[1, 2], [3]], sparse.csr_array(X[:, :3])),
    *(Y, Y[:5], -Y, Y + 0.5, Y * 10**12, Y.astype(str), Y * np.nan, 0 * Y, [None] * 12),
    *(X[::-1, ::-1], np.asfortranarray(X), X.astype(">f4"), np.broadcast_to(X[0], X.shape)),
    *(
        sparse.coo_array(X),
        np.ma.masked_less(X, 0.1),
        Y.astype("M8[D]"),
        Y.astype("T"),
        X[:, :2] > 0.5,
    ),
]
seeded = settings(max_examples=150, derandomize=True, deadline=None, database=None)


def call(model, method, arguments):
    """Call a method by name. ``fit_stream`` gets the rows as its one chunk."""
    if method == "fit_stream":
        arguments = dict(arguments)
        chunk = [arguments.pop(name, None) for name in ("X", "y", "sample_weight")]
        arguments.setdefault("chunks", lambda: [chunk])
    return getattr(model, method)(**arguments)


def fitted(make):
    return SGDTrainer(make(), 6, max_iter=1, random=0).fit(X, Y)


@contextlib.contextmanager
def works_or_changes_nothing(trainer):
    params, attributes = values(trainer.clf), dict(vars(trainer))
    try:
        yield
    except DivergenceError:
        pass
    except (ValueError, TypeError):
        assert_same(trainer.clf, params)
        assert all(vars(trainer)[name] is value for name, value in attributes.items())
    assert all(np.isfinite(value).all() for value in values(trainer.clf))


CALLS = {
    "fit": {"X": X, "y": Y, "sample_weight": None, "X_val": X, "y_val": Y},
    "fit_stream": {"X": X, "y": Y, "sample_weight": None, "classes": None, "val_chunks": None},
    "partial_fit": {"X": X, "y": Y, "classes": None, "sample_weight": None},
    "score": {"X": X, "y": Y, "sample_weight": None},
    **{name: {"X": X} for name in ("predict", "predict_proba", "transform")},
}


@seeded
@given(st.sampled_from(MODELS), st.sampled_from(ARRAYS), st.data())
def test_any_argument_of_any_method(make, value, data):
    trainer = fitted(make)
    method = data.draw(st.sampled_from([name for name in CALLS if hasattr(trainer, name)]))
    name = data.draw(st.sampled_from(list(CALLS[method])))
    with works_or_changes_nothing(trainer):
        call(trainer, method, {**CALLS[method], name: value})
    assert len(trainer.predict(X)) == 12


@pytest.mark.parametrize("name", SGDTrainer(None).get_params(deep=False))
def test_a_bad_setting_is_named(name):
    for value in ("text", -1.5, [1, 2], object()):
        trainer = fitted(MODELS[0])
        model, before = trainer.clf, values(trainer.clf)
        setattr(trainer, name, value)
        with pytest.raises((ValueError, TypeError), match="model" if name == "clf" else name):
            trainer.fit(X, Y)
        assert_same(model, before)


@seeded
@given(st.sampled_from(SCALARS), st.data())
def test_any_setting(value, data):
    trainer = fitted(MODELS[0])
    names = sorted(set(trainer.get_params(deep=False)) - {"clf"})
    setattr(trainer, data.draw(st.sampled_from(names)), value)
    with works_or_changes_nothing(trainer):
        call(
            trainer,
            data.draw(st.sampled_from(["fit", "fit_stream", "partial_fit"])),
            {"X": X, "y": Y},
        )


@pytest.mark.parametrize("make", MODELS)
@pytest.mark.parametrize("method", ["fit", "fit_stream", "partial_fit", "predict", "score"])
def test_a_parameter_replaced_by_another_shape(make, method):
    trainer = fitted(make)
    expected = trainer.predict(X)
    for param in trainer.clf.params:
        good = param.get_value()
        for axis in range(good.ndim):
            for length in {0, 1, good.shape[axis] + 1} - {good.shape[axis]}:
                param.set_value(np.ones((*good.shape[:axis], length, *good.shape[axis + 1 :])))
                before = values(trainer.clf)
                with pytest.raises(ValueError, match=r"shape|n_in"):
                    call(trainer, method, CALLS[method])
                assert_same(trainer.clf, before)
        param.set_value(good)
    np.testing.assert_array_equal(trainer.predict(X), expected)


def test_a_stack_whose_widths_do_not_meet():
    for n_in, columns in [(5, 4), (6, 3)]:
        top = LogisticRegression(n_in, 3, HiddenLayer(4, 6).output)
        with pytest.raises(ValueError, match=rf"{columns} features"):
            SGDTrainer(top).fit(X[:, :columns], Y)


def test_targets_that_a_loss_cannot_reach():
    with pytest.raises(ValueError, match="y to lie between 0 and inf"):
        SGDTrainer(DenseStack((4, 1), "tanh", "exp", "poisson")).fit(X, -Y)
    with pytest.raises(ValueError, match="y to lie between 0 and 1"):
        SGDTrainer(DenseStack((4, 1), "tanh", "sigmoid", "log_loss")).fit(X, Y)


def test_a_cost_from_another_model():
    with pytest.raises(ValueError, match="another model"):
        SGDTrainer(LinearRegression(4, 1), reg=2 * LinearRegression(4, 1).cost).fit(X, Y)


@pytest.mark.parametrize("value", [-1, np.nan, np.inf, "text", [1]])
def test_bad_penalties_and_solvers(value):
    for make, name in [(l1_l2_reg, "l1_reg"), (l1_l2_reg, "l2_reg"), (Solver, "momentum")]:
        with pytest.raises(ValueError, match=name):
            make(**{name: value})
    with pytest.raises((TypeError, ValueError), match=r"model|l1_reg"):
        l1_l2_reg(value)


def test_a_normalisation_that_cannot_work():
    for name, value in [("input_divide", 0), ("input_subtract", np.nan)]:
        with pytest.raises(ValueError, match=name):
            DenseStack((4, 1), **{name: value})
    model = DenseStack((4, 1), input_divide=2)
    model.input_divide.set_value(np.ones(1))
    with pytest.raises(ValueError, match="input_divide has shape"):
        SGDTrainer(model).fit(X, Y)


@pytest.mark.parametrize("method", ["fit", "fit_stream", "score"])
@pytest.mark.parametrize(
    ("classifies", "arguments", "message"),
    [
        (True, {"y": ["a", "b", np.nan] * 4}, "y must hold text or numbers.*missing"),
        (True, {"y": pd.Series(["a", "b", np.nan] * 4)}, "y must hold text or numbers.*missing"),
        (True, {"y": np.array([1, "a", 2.5] * 4, object)}, "not both"),
        (True, {"y": np.array([0, 1, "NaT"] * 4, "M8[D]")}, "NaT"),
        (True, {"y": np.ma.masked_equal(Y, 2)}, "y has masked"),
        (False, {"X": np.ma.masked_less(X, 0.1)}, "X has masked"),
        (False, {"sample_weight": np.ma.masked_equal(Y, 2)}, "sample_weight has masked"),
        (False, {"y": pd.Series(Y.astype("m8[s]"))}, "y holds dates or durations"),
        (False, {"X": X.astype("M8[D]")}, "X holds dates or durations"),
    ],
)
def test_data_that_numpy_would_misread(method, classifies, arguments, message):
    mlp, make = (MLPClassifier(), MODELS[0]) if classifies else (MLPRegressor(), MODELS[1])
    for model in (mlp.set_params(hidden_layer_sizes=6, tol=9).fit(X, Y), fitted(make)):
        with pytest.raises(ValueError, match=message):
            call(model, method, {"X": X, "y": Y, **arguments})
