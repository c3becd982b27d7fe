"""Any input works or raises a plain error, and an error leaves the estimator as it was."""

import copy
import datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from theano_wrapper import TableEncoder, TabularClassifier, TabularRegressor

pytestmark = pytest.mark.filterwarnings("ignore:X does not have valid|A column-vector y")
SEEDED = settings(max_examples=80, derandomize=True, database=None, deadline=None)

X = pd.DataFrame({"c": list("abc") * 4, "v": np.arange(12.0)})
Y = np.arange(12) % 2
CELLS = [None, np.nan, np.inf, -1, 0, 2.5, 1e308, 10**30, True, 1j, "", "a", "1,234", b"\xff"]
CELLS += [[1], {}, (), datetime.date(1, 1, 1), pd.NaT, pd.NA]


def with_cell(data, cell):
    data = data.astype(object)
    (data.iat if isinstance(data, pd.DataFrame) else data)[(-1,) * data.ndim] = cell
    return data


def spoilt(data):
    array = np.asarray(data)
    shapes = [data[:0], data[:1], data[1:], data.T, array[None], array[..., None], array.ravel()]
    cells = st.sampled_from(CELLS)
    return st.sampled_from(shapes) | cells | cells.map(lambda cell: with_cell(data, cell))


@pytest.fixture(scope="module", params=[TableEncoder, TabularClassifier, TabularRegressor])
def fitted(request):
    model = request.param()
    if request.param is not TableEncoder:
        model.set_params(hidden_layer_sizes=16, n_members=2, max_iter=2, random_state=0)
    return model.fit(X, Y)


def use(model, table):
    return model.transform(table) if isinstance(model, TableEncoder) else model.predict(table)


def attempt(model, call):
    """Return the error that ``call`` raises, having checked that it changed nothing."""
    before = dict(vars(model))
    try:
        call()
    except (ValueError, TypeError) as error:
        assert vars(model).keys() == before.keys()
        assert all(value is before[name] for name, value in vars(model).items())
        return error
    return None


@SEEDED
@given(data=st.data())
def test_spoilt_data(fitted, data):
    model, arguments = copy.copy(fitted), {"X": X, "y": Y}
    if not isinstance(model, TableEncoder):
        arguments |= {"sample_weight": np.ones(12), "X_val": X, "y_val": Y}
    name = data.draw(st.sampled_from(list(arguments)))
    arguments[name] = data.draw(spoilt(arguments[name]))
    if attempt(model, lambda: model.fit(**arguments)) is None:
        assert len(use(model, arguments["X"])) == len(arguments["X"])
    else:
        assert np.array_equal(use(model, X), use(fitted, X))


@SEEDED
@given(table=spoilt(X))
def test_spoilt_new_rows(fitted, table):
    if attempt(fitted, lambda: use(fitted, table)) is None:
        assert np.isfinite(use(fitted, table)).all()


@SEEDED
@given(data=st.data())
def test_a_bad_setting_is_named(fitted, data):
    name = data.draw(st.sampled_from(sorted(fitted.get_params())))
    value = data.draw(st.sampled_from([-1.5, np.nan, np.inf, "?", 1j, [-1], [None], object()]))
    model = copy.copy(fitted).set_params(**{name: value})
    assert name.removesuffix("_state") in str(attempt(model, lambda: model.fit(X, Y)))
