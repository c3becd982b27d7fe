"""The JAX back end, on the CPU, against the native one."""

import subprocess
import sys

import numpy as np
import pytensor.tensor as pt
import pytest
from pytensor.raise_op import Assert
from scipy import sparse
from sklearn.datasets import load_wine
from sklearn.preprocessing import scale

from theano_wrapper import MLPClassifier, MLPRegressor, backends
from theano_wrapper.errors import UnsupportedGraphError
from theano_wrapper.layers import AutoEncoder, MultiLayerPerceptron
from theano_wrapper.trainers import EpochTrainer, SGDTrainer, Solver

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X, y = load_wine(return_X_y=True)
X = scale(X)


@pytest.mark.parametrize(
    ("solver", "dtype"),
    [
        ("gd", "float64"),
        ("sgd", "float32"),
        ("adam", "float64"),
        (Solver("adamw", schedule="cosine", clip_norm=0.5, average=0.9), "float32"),
        ("rprop", "float64"),
    ],
)
def test_trainers_match_native(solver, dtype):
    def fit(backend):
        model = MultiLayerPerceptron(13, 9, 3, 0, dropout=0.2, dtype=dtype)
        trainer = SGDTrainer(model, 32, max_iter=4, random=0, solver=solver, backend=backend)
        return trainer.fit(X, y, sample_weight=1 + y)

    on_jax, native = fit("jax"), fit("native")
    tolerance = 1e-10 if dtype == "float64" else 1e-5
    assert on_jax.backend_ == "jax"
    assert on_jax.predict_proba(X).dtype == dtype
    np.testing.assert_allclose(on_jax.predict_proba(X), native.predict_proba(X), atol=tolerance)
    for name, history in native.history_.items():
        np.testing.assert_allclose(on_jax.history_[name], history, atol=tolerance)


@pytest.mark.parametrize("kind", [MLPClassifier, MLPRegressor])
@pytest.mark.parametrize("options", [{"early_stopping": True}, {"solver": "lbfgs"}])
def test_estimators_match_native(kind, options):
    settings = {"hidden_layer_sizes": 6, "activation": "gelu", "max_iter": 5, "random_state": 0}
    on_jax, native = (kind(**settings, **options, backend=b).fit(X, y) for b in ("jax", "native"))
    np.testing.assert_allclose(on_jax.coefs_[0], native.coefs_[0], atol=1e-8)
    np.testing.assert_allclose(on_jax.predict(X), native.predict(X), atol=1e-8)


def test_sparse_data_is_refused():
    with pytest.raises(UnsupportedGraphError, match="dense data only"):
        EpochTrainer(AutoEncoder(13, 2), backend="jax").fit(sparse.csr_array(X % 1))


def test_bad_indices_and_failed_assertions_raise():
    ids, total = pt.lvector("ids"), pt.dscalar("total")
    data, looked_up = {ids: backends.Layout((None,))}, pt.constant(np.arange(10.0))[ids]
    positive = Assert("positive")(looked_up, (ids > 0).all())
    function = backends.function(data, [positive], backend="jax")
    assert function(np.array([9]))[0] == 9
    with pytest.raises(AssertionError):
        function(np.array([0]))
    with pytest.raises(IndexError):
        function(np.array([10]))
    step = {total: total + looked_up.sum()}
    graph = backends.LoopGraph({total: backends.Layout(())}, data, step, {}, {}, [total])
    rows = backends.Rows.all(np.arange(11))
    with pytest.raises(IndexError):
        backends.loop(graph, "jax").run([np.zeros(())], rows, None, 4, None, None)


def test_global_settings_are_left_alone():
    script = """
import jax, numpy as np
from theano_wrapper.layers import LinearRegression
from theano_wrapper.trainers import EpochTrainer
before = dict(jax.config.values)
trainer = EpochTrainer(LinearRegression(), max_iter=2, backend="jax").fit(np.eye(5), np.ones(5))
assert trainer.predict(np.eye(5)).dtype == "float64"
assert all(jax.config.values[name] == value for name, value in before.items())
assert jax.numpy.ones(1).dtype == "float32"
"""
    subprocess.run([sys.executable, "-c", script], check=True)
