"""Whatever save, load, the export and the plots are given, they work or say why not."""

import os
from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from matplotlib import pyplot
from matplotlib.figure import Figure
from scipy import sparse
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from tests.storage.cases import CASES, X, contents, make
from theano_wrapper import MLPClassifier, bob, layers, load, plot, save, to_onnx
from theano_wrapper.export import onnx_inputs
from theano_wrapper.trainers import SGDTrainer

pyplot.switch_backend("agg")
fitted = cache(make)

CALLS = {
    save: {"path": "model.h5"},
    to_onnx: {"dtype": None, "method": "predict"},
    onnx_inputs: {"X": X, "dtype": None},
    plot.learning_curves: {"ax": None},
    plot.network: {"max_units": 2, "member": 0, "ax": None},
    plot.weights: {"shape": None, "max_units": 2, "member": 0, "ax": None},
}
ODDITIES = [
    *[None, -1, 0, 2.5, 10**30, np.nan, True, "", "text", b"text", object(), {}, [], [[1, 2], [3]]],
    *[(1, 3), (3, -1), np.array(3), np.float16, int, sparse.eye_array(3), pd.DataFrame(X)],
    *[Figure(), MLPClassifier, MLPClassifier(), layers.LinearRegression, Pipeline([]), bob.Machine],
    *[StandardScaler(), SGDTrainer(None), layers.LinearRegression(), bob.Logistic()],
]
VALUES = st.sampled_from(ODDITIES) | arrays.arrays(
    st.sampled_from(["f8", "i8", "c16", "U1"]), st.lists(st.integers(0, 3), max_size=3).map(tuple)
)


@pytest.fixture(scope="module", autouse=True)
def in_a_folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("calls"))
        yield


def check(function, arguments):
    files = os.listdir()
    try:
        function(**arguments)
    except (TypeError, ValueError, FileNotFoundError, IsADirectoryError) as error:
        # Our messages and scikit-learn's hold sentences. Python's and NumPy's do not.
        assert isinstance(error, OSError) or "." in str(error) or "X" in arguments, arguments
        assert os.listdir() == files and not pyplot.get_fignums()
    pyplot.close("all")


@pytest.mark.parametrize("function", CALLS)
def test_what_is_not_a_model(function):
    for value in ODDITIES:
        check(function, {"model": value, **CALLS[function]})


def test_what_is_not_a_path():
    for value in ODDITIES:
        check(load, {"path": value})
        check(save, {"model": fitted("machine"), "path": value})


@settings(max_examples=120, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(list(CALLS)), st.sampled_from(list(CASES)), st.integers(0, 11), VALUES)
def test_any_argument_with_any_model(function, name, position, value):
    model, arguments = fitted(name), dict(CALLS[function])
    arguments[list(arguments)[position % len(arguments)]] = value
    before = contents(model)
    check(function, {"model": model, **arguments})
    assert contents(model) == before
