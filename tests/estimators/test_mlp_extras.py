"""What scikit-learn's MLP lacks, against a NumPy network with hand-written derivatives."""

import copy
import pickle

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from scipy.stats import norm
from sklearn.metrics import log_loss, r2_score

from tests.estimators.cases import assert_same_weights, flat, mlp, problem, unconverged
from theano_wrapper.estimators import Huber, Quantile

pytestmark = unconverged

ACTIVATIONS = {
    "relu": (lambda z: np.maximum(z, 0), lambda z: z > 0),
    "leaky_relu": (lambda z: np.maximum(z, z / 100), lambda z: np.where(z > 0, 1, 0.01)),
    "elu": (lambda z: np.where(z > 0, z, np.expm1(z)), lambda z: np.where(z > 0, 1, np.exp(z))),
    "gelu": (lambda z: z * norm.cdf(z), lambda z: norm.cdf(z) + z * norm.pdf(z)),
    "silu": (lambda z: z * expit(z), lambda z: expit(z) * (1 + z * expit(-z))),
    pt.softplus: (lambda z: np.logaddexp(0, z), expit),
}


def log_cosh(prediction, target):
    return pt.log(pt.cosh(prediction - target))


def huber(delta):
    def value(e):
        return np.where(abs(e) <= delta, e**2 / 2, delta * (abs(e) - delta / 2))

    return value, lambda e: np.clip(e, -delta, delta)


def pinball(q):
    return lambda e: np.maximum(-q * e, (1 - q) * e), lambda e: (e > 0) - q


# Each loss and its slope, as functions of prediction - target.
LOSSES = {
    "squared_error": (lambda e: e**2 / 2, lambda e: e),
    "absolute_error": (np.abs, np.sign),
    "huber": huber(1),
    Huber(0.3): huber(0.3),
    "quantile": pinball(0.5),
    Quantile(0.9): pinball(0.9),
    log_cosh: (lambda e: np.log(np.cosh(e)), np.tanh),
}


def oracle(model, X, y):
    """Train a regressor of one hidden layer on full batches. Return its weights and losses."""
    random = np.random.RandomState(0)
    shapes = {(4, 6): 10, (6,): 10, (6, 1): 7, (1,): 7}
    params = [random.uniform(-((6 / n) ** 0.5), (6 / n) ** 0.5, s) for s, n in shapes.items()]
    (f, slope), (loss, loss_slope) = ACTIVATIONS[model.activation], LOSSES[model.loss]
    first, second, curve = [0.0] * 4, [0.0] * 4, []
    steps = [model.learning_rate_init] * 4
    for t in range(1, model.max_iter + 1):
        W, b, V, c = params
        z = X @ W + b
        error = f(z) @ V + c - y[:, None]
        penalty = sum((model.alpha / 2 * M**2 + model.l1 * abs(M)).sum() for M in (W, V))
        curve.append((loss(error).sum() + penalty) / len(X))
        top = loss_slope(error)
        low = top @ V.T * slope(z)
        grads = [X.T @ low, low.sum(0), f(z).T @ top, top.sum(0)]
        for i in (0, 2):
            grads[i] += model.alpha * params[i] + model.l1 * np.sign(params[i])
        grads = [g / len(X) for g in grads]
        if model.clip_norm:
            length = np.linalg.norm(np.concatenate(grads, axis=None))
            assert length > model.clip_norm
            grads = [g * model.clip_norm / length for g in grads]
        rate = model.learning_rate_init
        if model.learning_rate == "cosine":
            rate *= np.cos(np.pi / 2 * (t - 1) / model.max_iter) ** 2
        for i, g in enumerate(grads):
            if model.solver == "rprop":
                turn = g * first[i]
                steps[i] = steps[i] * np.select([turn > 0, turn < 0], [1.2, 0.5], 1)
                first[i] = np.where(turn < 0, 0, g)
                params[i] = params[i] - steps[i] * np.sign(first[i])
            elif model.solver == "sgd":
                first[i] = 0.9 * first[i] - rate * g
                params[i] = params[i] + 0.9 * first[i] - rate * g
            else:
                first[i], second[i] = 0.9 * first[i] + 0.1 * g, 0.999 * second[i] + 0.001 * g**2
                decay = model.weight_decay * (model.solver == "adamw" and g.ndim == 2)
                move = first[i] / (1 - 0.9**t) * (1 - 0.999**t) ** 0.5 / (second[i] ** 0.5 + 1e-8)
                params[i] = params[i] - rate * (move + decay * params[i])
    return np.concatenate([*params[::2], *params[1::2]], axis=None), curve


@pytest.mark.parametrize(
    "options",
    [
        {"solver": "adamw", "weight_decay": 0.5},
        {"solver": "rprop"},
        {"solver": "sgd", "learning_rate": "cosine", "clip_norm": 0.05},
        {"solver": "adamw", "learning_rate": "cosine"},
        {"l1": 0.7},
        *({"activation": activation} for activation in ACTIVATIONS),
        *({"loss": loss} for loss in LOSSES),
    ],
    ids=lambda options: "-".join(getattr(v, "__name__", str(v)) for v in options.values()),
)
def test_against_numpy(options):
    X, y = problem("single")
    model = mlp("single", max_iter=10, learning_rate_init=0.03, alpha=0.2, backend="native")
    weights, curve = oracle(model.set_params(**options).fit(X, y), X, y)
    assert model.backend_ == "native"
    assert_allclose(flat(model), weights, atol=1e-9)
    assert_allclose(model.loss_curve_, curve, atol=1e-9)
    hidden = ACTIVATIONS[model.activation][0](X @ model.coefs_[0] + model.intercepts_[0])
    assert_allclose(model.hidden_features(X), hidden, atol=1e-12)


@pytest.mark.parametrize("kind", ["binary", "multiclass"])
def test_a_classifier_takes_a_symbolic_loss(kind):
    def entropy(p, t):
        return -t * pt.log(p) - (1 - t) * pt.log(1 - p) if kind == "binary" else -t * pt.log(p)

    X, y = problem(kind)
    assert_same_weights(mlp(kind, loss=entropy).fit(X, y), mlp(kind).fit(X, y), 1e-9)


def test_a_function_is_read_afresh_at_each_fit():
    X, y = problem("single")
    slope, shared = [0.0], pytensor.shared(0.0)

    def closure(z):
        return pt.switch(z > 0, z, slope[0] * z)

    for activation in (closure, lambda z: pt.switch(z > 0, z, shared * z)):
        for slope[0], name in ((0.0, "relu"), (0.01, "leaky_relu")):
            shared.set_value(slope[0])
            got, expected = (mlp("single", activation=a).fit(X, y) for a in (activation, name))
            assert_allclose(got.predict(X), expected.predict(X), atol=1e-12)


def test_symbolic_functions_pickle():
    X, y = problem("single")
    model = mlp("single", loss=log_cosh).set_params(activation=pt.tanh).fit(X, y)
    assert model.model_.sizes == (4, 6, 1)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))


def test_dropout_is_seeded_and_only_in_training():
    X, y = problem("single")
    model, twin, plain = (mlp("single", dropout=p).fit(X, y) for p in (0.5, 0.5, 0))
    assert_same_weights(model, twin)
    assert not np.allclose(flat(model), flat(plain))
    plain.coefs_, plain.intercepts_ = model.coefs_, model.intercepts_
    assert_array_equal(model.predict(X), plain.predict(X))


def test_dropout_has_its_rate_and_new_masks_after_a_warm_start():
    X, y = np.ones((4000, 4)), np.zeros(4000)
    options = {"max_iter": 1, "alpha": 0, "learning_rate_init": 1e-12, "warm_start": True}
    model = mlp("single", dropout=0.2, **options).fit(X, y)
    model.coefs_ = [np.full((4, 6), 0.25), np.ones((6, 1))]
    model.intercepts_ = [np.zeros(6), np.array([-6.0])]
    _, first, second = model.fit(X, y).fit(X, y).loss_curve_
    variance = 6 * 0.2 / 0.8
    assert [first, second] == pytest.approx([variance / 2] * 2, rel=0.1)
    assert abs(first - second) > 1e-6


@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
def test_validation_rows_alone_are_only_watched(solver):
    (X, y), (X_val, y_val) = problem("multioutput"), problem("multioutput", 20, 1)
    weights = np.arange(20.0)
    model = mlp("multioutput", solver=solver)
    model.fit(X, y, X_val=X_val, y_val=y_val, sample_weight_val=weights)
    assert_same_weights(model, mlp("multioutput", solver=solver).fit(X, y), 1e-10)
    prediction = model.predict(X_val)
    loss = np.average((prediction - y_val) ** 2, 0, weights).mean() / 2
    assert len(model.validation_loss_curve_) == model.n_iter_ == 5
    assert model.validation_loss_curve_[-1] == pytest.approx(loss)
    score = r2_score(y_val, prediction, sample_weight=weights)
    assert model.validation_scores_[-1] == pytest.approx(score)


def test_early_stopping_returns_the_lowest_validation_loss():
    (X, y), (X_val, y_val) = problem("multiclass", 60), problem("multiclass", 40, 1)
    options = {"hidden_layer_sizes": 64, "max_iter": 300, "learning_rate_init": 0.02}
    model = mlp("multiclass", early_stopping=True, n_iter_no_change=40, **options)
    curve = model.fit(X, y, X_val=X_val, y_val=y_val).validation_loss_curve_
    assert min(curve) < curve[-1] and len(curve) < 300
    assert log_loss(y_val, model.predict_proba(X_val)) == pytest.approx(min(curve))
    assert model.t_ == 60 * len(curve)


def test_a_warm_start_judges_by_the_new_validation_rows():
    X, y = problem("single")
    model = mlp("single", early_stopping=True, warm_start=True).fit(X, y)
    before = flat(model)
    model.fit(X, y + 50)
    assert not np.allclose(flat(model), before)


def test_a_warm_start_holds_out_the_same_rows():
    options = {"early_stopping": True, "learning_rate_init": 1e-12, "random_state": None}
    X, y = problem("single")
    curve = mlp("single", warm_start=True, **options).fit(X, y).fit(X, y).validation_loss_curve_
    assert len(curve) == 10 and np.ptp(curve) < 1e-9


@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
def test_callback_sees_each_epoch_and_stops_the_fit(solver, recwarn):
    X, y = problem("single")
    seen = []

    def callback(model):
        seen.append((model.n_iter_, len(model.loss_curve_), model.coefs_[0], model.score(X, y)))
        return model.n_iter_ == 3

    model = mlp("single", solver=solver).fit(X, y, callback=callback)
    assert not recwarn.list
    assert [entry[:2] for entry in seen] == [(1, 1), (2, 2), (3, 3)]
    shorter = mlp("single", solver=solver, max_iter=2).fit(X, y)
    assert_array_equal(seen[1][2], shorter.coefs_[0])
    assert seen[2][3] == model.score(X, y)


@pytest.mark.parametrize("kind", ["single", "binary", "multiclass"])
def test_input_gradients_match_differences(kind):
    X, y = problem(kind)
    model = mlp(kind, activation="tanh").fit(X, y)
    f = getattr(model, "predict_proba", model.predict)
    expected = np.stack([(f(X + h) - f(X - h)) / 2e-6 for h in 1e-6 * np.eye(4)], axis=-1)
    expected = expected[:, 1] if kind == "binary" else expected
    assert_allclose(model.input_gradients(X), expected, atol=1e-8, strict=True)
    if kind == "multiclass":
        assert_allclose(model.input_gradients(X, output=2), expected[:, 2], atol=1e-8)


def test_hidden_features_of_each_layer():
    X, y = problem("single")
    model = mlp("single", hidden_layer_sizes=(6, 2)).fit(X, y)
    first = np.maximum(X @ model.coefs_[0] + model.intercepts_[0], 0)
    assert_allclose(model.hidden_features(X, 0), first, atol=1e-12)
    assert model.hidden_features(X).shape == (70, 2)
    with pytest.raises(ValueError, match="2 hidden layers"):
        model.hidden_features(X, 2)


def test_model_is_symbolic_and_shares_the_weights():
    X, y = problem("multiclass")
    model = mlp("multiclass").fit(X, y)
    probas = pytensor.function([model.model_.X], model.model_.probas)
    model.coefs_[0][0, 0] = 2
    assert_allclose(probas(X), model.predict_proba(X), atol=1e-12)
    old = model.model_
    kept = copy.deepcopy(model.coefs_)
    model.set_params(random_state=1).fit(X, y)
    assert_array_equal(old.params[0].get_value(), kept[0])
    assert_array_equal(model.model_.params[0].get_value(), model.coefs_[0])
