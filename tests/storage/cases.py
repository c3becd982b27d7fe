"""A small model of each kind, and ways to compare two models that owe nothing to ``save``."""

import warnings

import numpy as np
import pandas as pd
import pytensor
from pytensor.compile.mode import Mode
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from theano_wrapper import bob, layers
from theano_wrapper.estimators import (
    Huber,
    MLPClassifier,
    MLPRegressor,
    Quantile,
    TableEncoder,
    TabularClassifier,
    TabularRegressor,
)
from theano_wrapper.graph.structure import Tensor
from theano_wrapper.trainers import EpochTrainer, SGDTrainer, Solver, l1_l2_reg

# The stored fixtures were fitted on these rows, so they must never change.
X = np.random.RandomState(0).rand(40, 3)
TARGETS = X @ [1.0, -2.0, 0.5]
NUMBERS = np.arange(40) % 3
LABELS = np.array(["", "naïve", "猫"])[NUMBERS]
NAMES = np.array(["plain", "naïve", "猫"])[NUMBERS]
TABLE = pd.DataFrame(
    {
        "größe": np.where(NUMBERS == 1, np.nan, X[:, 0]),
        "colour": np.array(["red", "Blue ", None, "青"], object)[np.arange(40) % 4],
        "day": np.datetime64("2020-01-01") + np.arange(40) * np.timedelta64(31, "h"),
        "price": [f"{value:.2f}" for value in X[:, 1]],
    }
)


def randomised(layer):
    random = np.random.RandomState(1)
    for param in layer.params:
        param.set_value(random.randn(*param.get_value().shape).astype(param.dtype))
    return layer


def machine():
    machine = bob.Machine((3, 4, 2))
    machine.randomize(rng=0)
    machine.input_subtract, machine.input_divide = [1.0, 2.0, 3.0], [2.0, 4.0, 0.5]
    machine.hidden_activation = bob.MultipliedHyperbolicTangent(1.7, 0.6)
    machine.output_activation = bob.Linear(2.5)
    return machine


def sgd_trainer():
    clf = layers.MultiLayerPerceptron(3, 4, 3, random=0, dropout=0.2)
    solver = Solver("adam", average=0.9, clip_norm=2.0)
    options = {"reg": l1_l2_reg(clf, 0.001, 0.01), "preprocessor": StandardScaler()}
    return SGDTrainer(clf, 8, max_iter=3, random=np.random.RandomState(0), solver=solver, **options)


def epoch_trainer():
    options = {"reg": l1_l2_reg(0.001, 0.01), "preprocessor": MinMaxScaler((-1, 1))}
    random = np.random.default_rng(0)
    return EpochTrainer(layers.LinearRegression(), max_iter=3, random=random, **options)


SMALL = {"hidden_layer_sizes": (4,), "max_iter": 3, "random_state": 0}
WEIGHTS = {"": 2, "naïve": 0.5, "猫": 1.0}

# Each name has a function that makes the model, and the data that it is fitted on.
CASES = {
    "hidden": (lambda: layers.HiddenLayer(3, 4, "gelu", 0, dtype="float32"), None),
    "linear": (lambda: randomised(layers.LinearRegression(l1_l2_reg(0.1, 0.2), (3, 2))), None),
    "logistic": (lambda: randomised(layers.LogisticRegression(3, 3)), None),
    "unsized": (layers.LogisticRegression, None),
    "stack": (lambda: machine().to_model(Huber(0.5)), None),
    "perceptron": (lambda: randomised(layers.MultiLayerPerceptron(3, [4, 2], 3)), None),
    "regression": (lambda: randomised(layers.MultiLayerRegression(3, 4, 1, dropout=0.3)), None),
    "autoencoder": (lambda: layers.AutoEncoder(3, 2, ("relu", "identity"), None, 0.2, 0), None),
    "tied": (lambda: layers.TiedAutoEncoder(3, 2, random=0, cost="cross_entropy"), None),
    "machine": (machine, None),
    "epoch_trainer": (epoch_trainer, (X, TARGETS)),
    "sgd_trainer": (sgd_trainer, (X, LABELS)),
    "mlp_classifier": (
        lambda: MLPClassifier(dropout=0.1, class_weight=WEIGHTS, batch_size=8, **SMALL),
        (X, LABELS),
    ),
    "mlp_regressor": (
        lambda: MLPRegressor(solver="sgd", loss=Quantile(0.8), batch_size=8, **SMALL),
        (X.astype(np.float32), TARGETS),
    ),
    "encoder": (lambda: TableEncoder(n_bins=3), (TABLE,)),
    "tabular_classifier": (lambda: TabularClassifier(n_members=2, **SMALL), (TABLE, NAMES)),
    "tabular_regressor": (lambda: TabularRegressor(n_members=2, **SMALL), (TABLE, TARGETS)),
}


def fit(model, *data, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        return model.fit(*data, **options)


def make(name):
    new, data = CASES[name]
    return new() if data is None else fit(new(), *data)


def _evaluate(layer):
    if layer.n_in is None:
        return {}
    given, outputs = {layer.X: X.astype(layer.dtype)}, {"output": layer.output}
    if isinstance(layer, layers.Model):
        outputs.update(activated=layer.activated, cost=layer.cost)
        if layer.y is not None:
            targets = NUMBERS if layer.y.ndim == 1 else X[:, : layer.n_out]
            given[layer.y] = targets.astype(layer.y.dtype)
    function = pytensor.function(list(given), list(outputs.values()), mode=Mode("py", None))
    return dict(zip(outputs, function(*given.values()), strict=True))


def behaviour(name, model):
    """Return what the model of a case predicts, also after training it further if it can."""
    if isinstance(model, layers.Layer):
        return _evaluate(model)
    if isinstance(model, bob.Machine):
        return {"forward": model(X)}
    data = CASES[name][1]
    methods = [m for m in ("predict", "predict_proba", "transform") if hasattr(model, m)]
    results = {method: getattr(model, method)(data[0]) for method in methods}
    if hasattr(model, "partial_fit"):
        model.partial_fit(*data).partial_fit(*data)
        results.update({f"resumed_{m}": getattr(model, m)(data[0]) for m in methods})
    return results


CACHES = ("_view_cache", "_symbolic_cache", "_rate", "_traced")


def contents(value):
    """Return every attribute of a model, with its types and bits, as nested plain values."""
    if isinstance(value, np.generic):
        return type(value), value.dtype, repr(value)
    if isinstance(value, np.ndarray):
        return (type(value), value.dtype, value.shape, contents(value.tolist()))
    if isinstance(value, list | tuple):
        return type(value), [contents(item) for item in value]
    if isinstance(value, dict):
        return dict, [(contents(key), contents(item)) for key, item in value.items()]
    if isinstance(value, np.random.RandomState):
        return type(value), contents(value.get_state(legacy=False))
    if isinstance(value, np.random.Generator):
        return type(value), contents(value.bit_generator.state)
    if isinstance(value, Tensor):
        if not hasattr(value, "get_value"):
            return Tensor, value.name, value.type
        return value.name, contents([value.get_value(), getattr(value.tag, "before_fit", None)])
    if isinstance(value, layers.Layer):
        # Other expressions appear on first use.
        held = {k: v for k, v in vars(value).items() if not isinstance(v, Tensor)}
        return type(value), contents(dict(sorted(held.items())))
    if isinstance(value, bob.Machine):
        return type(value), contents(tuple(value._network.parts))
    if hasattr(value, "get_params"):
        held = {k: v for k, v in vars(value).items() if k not in CACHES}
        return type(value), contents(dict(sorted(held.items())))
    return type(value), repr(value)
