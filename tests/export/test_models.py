"""Exported trainers, MLP estimators, layers and machines predict as the originals do."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.tensor.special import softmax
from scipy import sparse
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from tests.export.runtime import assert_close, assert_predicts_alike, run, session, signature
from theano_wrapper import MLPClassifier, MLPRegressor, bob, layers, to_onnx
from theano_wrapper.export import onnx_inputs
from theano_wrapper.graph.activations import ACTIVATIONS
from theano_wrapper.trainers import SGDTrainer

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X = np.random.default_rng(0).normal(size=(60, 4))
NUMBERS = X[:, :3].argmax(axis=1)
SMALL = {"hidden_layer_sizes": 5, "max_iter": 10, "learning_rate_init": 0.05, "random_state": 0}


def train(model, X=X, y=NUMBERS, **options):
    return SGDTrainer(model, 20, 0.1, max_iter=5, random=0, **options).fit(X, y)


def check(model, X=X):
    runtime = session(to_onnx(model))
    tolerance = 1e-5 if runtime.get_outputs()[-1].type == "tensor(float)" else 1e-10
    for rows in (X, X[:1]):
        assert_predicts_alike(runtime.run(None, {"X": rows}), model, rows, tolerance)
    assert all(len(output) == 0 for output in runtime.run(None, {"X": X[:0]}))
    return runtime


@pytest.mark.parametrize(("dtype", "kind"), [("float32", "float"), ("float64", "double")])
@pytest.mark.parametrize(
    ("estimator", "y", "outputs"),
    [
        (MLPClassifier, NUMBERS, {"label": [None], "probabilities": [None, 3]}),
        (MLPClassifier, NUMBERS % 2, {"label": [None], "probabilities": [None, 2]}),
        (MLPClassifier, 1 * (X[:, :3] > 0), {"label": [None, 3], "probabilities": [None, 3]}),
        (MLPRegressor, X[:, 0], {"variable": [None, 1]}),
        (MLPRegressor, X[:, :3], {"variable": [None, 3]}),
    ],
)
def test_estimators_have_skl2onnx_signatures(estimator, y, outputs, dtype, kind):
    runtime = check(estimator(**SMALL).fit(X.astype(dtype), y), X.astype(dtype))
    assert signature(runtime.get_inputs()) == [("X", f"tensor({kind})", [None, 4])]
    assert signature(runtime.get_outputs()) == [
        (name, f"tensor({'int64' if name == 'label' else kind})", shape)
        for name, shape in outputs.items()
    ]


@pytest.mark.parametrize(
    ("labels", "kind"),
    [
        (np.array(["cat", "Ærø 犬", ""]), "O"),
        (np.array(["a", "b", "c"], object), "O"),
        (np.array([3, 7, 100], np.uint8), "i"),
        (np.array([-5, 2**60 + 1, 2**60 + 2]), "i"),
        (np.array([1, 5, 2**63 + 2**20], np.uint64), "u"),
        (np.array([-1.0, 2.0, 8.0]), "f"),
        (np.array([True, False, True]), "b"),
    ],
)
def test_labels_come_back(labels, kind):
    y = labels[NUMBERS]
    for model in (MLPClassifier(**SMALL).fit(X, y), train(layers.LogisticRegression(), X, y)):
        label = check(model).run(["label"], {"X": X})[0]
        assert label.dtype.kind == kind
        assert len(set(label)) > 1


def mish(z):
    return z * pt.tanh(pt.softplus(z))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("activation", [*ACTIVATIONS, mish])
def test_activations_on_layers(activation, dtype):
    layer = layers.HiddenLayer(4, 6, activation, random=0, dtype=dtype)
    rows = (4 * X).astype(dtype)
    expected = layer.output.eval({layer.X: rows})
    assert_close(run(layer, rows)[0], expected, 1e-6 if dtype == "float32" else 1e-13)


def test_own_activation_dropout_and_poisson_outputs():
    check(MLPRegressor(activation=mish, dropout=0.3, loss="poisson", **SMALL).fit(X, NUMBERS))


def test_export_copies_the_present_parameters_and_changes_nothing():
    model = MLPRegressor(**SMALL).fit(X, X[:, 0])
    model.coefs_[0] *= 2
    before, expected = pickle.dumps(model), model.predict(X)
    exported = to_onnx(model)
    assert pickle.dumps(model) == before
    assert to_onnx(model) == exported
    model.coefs_[0][:] = 0
    assert_close(session(exported).run(None, {"X": X})[0][:, 0], expected)


def test_dtype_sets_inputs_and_outputs():
    model, rows = MLPClassifier(**SMALL).fit(X, NUMBERS), X.astype("float32")
    outputs = run(model, rows, dtype=np.float32)
    assert outputs[1].dtype == np.float32
    assert_predicts_alike(outputs, model, rows)


@pytest.mark.parametrize(
    "scaler",
    [
        StandardScaler(),
        StandardScaler(with_mean=False),
        StandardScaler(with_std=False),
        MinMaxScaler((-1, 1), clip=True),
        make_pipeline(StandardScaler(), "passthrough", MinMaxScaler()),
    ],
)
def test_preprocessors(scaler):
    model = layers.MultiLayerPerceptron(4, 5, 3, random=0)
    check(train(model, X + 5, preprocessor=scaler), 2 * X + 5)


def test_scaling_precedes_the_rounding_to_float32():
    model = layers.MultiLayerRegression(4, 5, 1, random=0, dtype="float32")
    check(train(model, X + 1e9, X[:, 0], preprocessor=StandardScaler()), X + 1e9)


def test_outputs_without_a_class_never_win():
    trainer = train(layers.LogisticRegression(4, 5), y=np.array(list("abc"))[NUMBERS])
    trainer.clf.b.set_value(np.array([0, 0, 0, 0, 9.0]))
    assert check(trainer).get_outputs()[1].shape == [None, 3]


def test_stacked_layers_with_input_normalisation():
    below = layers.HiddenLayer(4, 6, "elu", random=0)
    top = layers.DenseStack((6, 3, 2), input_subtract=1, input_divide=3, X=below.output, random=0)
    trainer = train(top, y=X[:, :2])
    check(trainer)
    assert_close(run(top, X)[0], trainer.predict(X))


@pytest.mark.parametrize("kind", [layers.AutoEncoder, layers.TiedAutoEncoder])
def test_autoencoders(kind):
    trainer = train(kind(4, 2, corrupt=0.3, random=0), y=None, preprocessor=MinMaxScaler())
    check(trainer)
    assert_close(run(trainer, X, method="transform")[0], trainer.transform(X))
    check(make_pipeline(trainer, MLPClassifier(**SMALL).fit(trainer.transform(X), NUMBERS)))


class Own:
    def __init__(self, head):
        self.X, self.y = pt.matrix("X"), pt.ivector("y")
        self.params = [pytensor.shared(np.zeros((4, 2)))]
        z = self.X @ self.params[0]
        self.cost = -pt.log(softmax(z, axis=1))[pt.arange(self.y.shape[0]), self.y].mean()
        vars(self).update(head(z))


@pytest.mark.parametrize(
    "head",
    [
        lambda z: {"predict": softmax(z, axis=1).argmax(axis=1)},
        lambda z: {"predict": z[:, 1] > z[:, 0]},
        lambda z: {"predict": z[:, 1] > 0, "probas": pt.sigmoid(z[:, 1])},
        lambda z: {"output": z},
        lambda z: {"predict": pt.logsumexp(z * 1e4, axis=1)},
    ],
)
def test_users_own_models(head):
    model = Own(head)
    check(train(model, y=NUMBERS % 2))


@pytest.mark.parametrize(
    "hidden", [bob.Logistic(), bob.Linear(0.3), bob.MultipliedHyperbolicTangent(1.7, 0.6)]
)
def test_machines(hidden):
    machine = bob.Machine((4, 5, 3, 2))
    machine.randomize(-1, 1, 0)
    machine.hidden_activation, machine.input_subtract, machine.input_divide = hidden, X[0], X[1]
    assert_close(run(machine, X)[0], machine(X), 1e-12)


def test_onnx_inputs_checks_the_columns():
    frame = pd.DataFrame(X, columns=list("abcd"))
    model = MLPRegressor(**SMALL).fit(frame.astype("float32"), X[:, 0])
    np.testing.assert_array_equal(onnx_inputs(model, frame)["X"], X.astype("float32"), strict=True)
    with pytest.raises(ValueError, match="feature names"):
        onnx_inputs(model, frame[list("dcba")])


def test_refusals_name_the_cause():
    with pytest.raises(TypeError, match="cannot export PCA"):
        to_onnx(train(layers.LogisticRegression(), preprocessor=PCA()))
    with pytest.raises(TypeError, match="cannot export str"):
        to_onnx("model.h5")
    with pytest.raises(NotImplementedError, match="GammaLn"):
        to_onnx(layers.HiddenLayer(4, 2, pt.gammaln))
    with pytest.raises(TypeError, match="Machine has no transform"):
        to_onnx(bob.Machine((2, 1)), method="transform")
    with pytest.raises(ValueError, match="no size yet"):
        to_onnx(layers.LinearRegression())
    with pytest.raises(ValueError, match="dtype must be"):
        to_onnx(bob.Machine((2, 1)), dtype=int)
    for unfitted in (MLPClassifier(), SGDTrainer(layers.LinearRegression(2, 1))):
        with pytest.raises(NotFittedError):
            to_onnx(unfitted)


WITHOUT_EXTRAS = """
import sys
sys.modules.update(dict.fromkeys(["onnx", "onnxruntime", "matplotlib", "dask", "distributed"]))
sys.modules["jax"] = None
import theano_wrapper
from theano_wrapper import *
machine = theano_wrapper.bob.Machine((2, 1))
for call in (to_onnx, theano_wrapper.plot.network):
    try:
        call(machine)
    except ImportError as error:
        print(error)
"""


def test_a_missing_extra_is_named():
    result = subprocess.run([sys.executable, "-c", WITHOUT_EXTRAS], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    first, second = result.stdout.splitlines()
    assert "'onnx' extra" in first
    assert "'plot' extra" in second


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_the_runtime_refuses_what_predict_refuses(value):
    rows = X.copy()
    rows[-1, -1] = value
    mlp = MLPClassifier(activation="tanh", **SMALL).fit(X, NUMBERS)
    for model in (mlp, train(layers.LogisticRegression(), X, NUMBERS)):
        with pytest.raises(Exception, match="X contains NaN or infinity"):
            run(model, rows)
        assert len(run(model, X[:0])[0]) == 0
        assert len(run(model, X * 1e300)[0]) == len(X)


def test_onnx_inputs_takes_sparse_rows_and_checks_a_machines_width():
    machine = bob.Machine((X.shape[1], 1))
    assert np.array_equal(onnx_inputs(machine, sparse.csr_array(X))["X"], X)
    with pytest.raises(ValueError, match="X must have shape"):
        onnx_inputs(machine, X[:, 1:])
