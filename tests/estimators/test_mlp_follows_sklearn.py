"""With the same seed, a fit is scikit-learn's own."""

import copy
import inspect

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import neural_network
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import parametrize_with_checks

from tests.estimators.cases import KINDS, assert_same_weights, mlp, problem, theirs, unconverged
from theano_wrapper import MLPClassifier, MLPRegressor

pytestmark = unconverged


def assert_same_fit(ours, reference, X):
    assert_same_weights(ours, reference, 1e-8)
    for name in vars(reference):
        if name.endswith("_") and name not in ("coefs_", "intercepts_"):
            value = getattr(reference, name)
            if value is None or isinstance(value, str):
                assert getattr(ours, name) == value, name
            else:
                assert_allclose(getattr(ours, name), value, atol=1e-8, err_msg=name)
    for method in ("predict", "predict_proba", "predict_log_proba"):
        if hasattr(reference, method):
            got, expected = getattr(ours, method)(X), getattr(reference, method)(X)
            assert_allclose(got, expected, atol=1e-8, strict=True)


def fit_both(kind, weights=None, **options):
    X, y = problem(kind)
    options = {"max_iter": 10, "batch_size": 32, "alpha": 0.1, **options}
    monitor = {"monitor": "score"} if options.get("early_stopping") else {}
    ours = mlp(kind, **options, **monitor).fit(X, y, weights)
    assert_same_fit(ours, theirs(kind, **options).fit(X, y, weights), X)
    return ours


@parametrize_with_checks([MLPClassifier(max_iter=100), MLPRegressor(max_iter=100)])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("ours", [MLPClassifier, MLPRegressor])
def test_parameters_have_the_same_order_kind_and_defaults(ours):
    reference = getattr(neural_network, ours.__name__)
    for method in ("__init__", "fit", "partial_fit"):
        got, expected = (
            [(p.name, p.kind, p.default) for p in inspect.signature(f).parameters.values()]
            for f in (getattr(ours, method), getattr(reference, method))
        )
        assert got[: len(expected)] == expected


@pytest.mark.parametrize("solver", ["adam", "sgd"])
@pytest.mark.parametrize("kind", KINDS)
def test_ten_epochs(kind, solver):
    fit_both(kind, solver=solver, shuffle=False)
    fit_both(kind, solver=solver, shuffle=True)


@pytest.mark.parametrize(
    "options",
    [
        {"activation": "logistic", "hidden_layer_sizes": [5, 1, 3]},
        {"activation": "tanh", "solver": "sgd", "nesterovs_momentum": False},
        {"activation": "identity", "hidden_layer_sizes": 6, "beta_1": 0.5, "epsilon": 1e-3},
        {"hidden_layer_sizes": ()},
        {"solver": "sgd", "learning_rate": "invscaling", "power_t": 0.2},
        {"learning_rate": "invscaling"},
    ],
    ids=str,
)
def test_options(options):
    fit_both("multiclass", **options)


def test_poisson():
    fit_both("counts", loss="poisson")


@pytest.mark.parametrize("kind", ["multiclass", "multioutput"])
def test_sample_weights(kind):
    weights = np.random.RandomState(0).uniform(0.1, 3, 70)
    fit_both(kind, weights)
    fit_both(kind, weights, early_stopping=True, validation_fraction=0.3)


@pytest.mark.parametrize("kind", KINDS)
def test_early_stopping_on_score(kind):
    options = {"n_iter_no_change": 2, "learning_rate_init": 0.05, "validation_fraction": 0.25}
    assert fit_both(kind, early_stopping=True, max_iter=100, **options).n_iter_ < 100


@pytest.mark.parametrize("schedule", ["constant", "adaptive"])
def test_stopping_and_verbose_lines(schedule, capsys):
    options = {"solver": "sgd", "learning_rate": schedule, "tol": 0.01, "n_iter_no_change": 2}
    assert fit_both("single", max_iter=100, verbose=True, **options).n_iter_ < 100
    lines = capsys.readouterr().out.splitlines()
    assert lines[: len(lines) // 2] == lines[len(lines) // 2 :]


@pytest.mark.parametrize("kind", ["binary", "multiclass", "single"])
def test_lbfgs(kind):
    fit_both(kind, solver="lbfgs")


def test_lbfgs_reports_the_mean_over_outputs():
    X, y = problem("multioutput")
    model = mlp("multioutput", solver="lbfgs", alpha=0).fit(X, y)
    assert model.loss_ == pytest.approx(np.mean((model.predict(X) - y) ** 2) / 2)


@pytest.mark.parametrize("seed", [lambda: 3, lambda: np.random.RandomState(3), lambda: None])
@pytest.mark.parametrize("options", [{}, {"solver": "sgd", "learning_rate": "invscaling"}])
def test_warm_start_then_partial_fit(options, seed):
    X, y = problem("multiclass")
    models = []
    for make in (mlp, theirs):
        np.random.seed(1)
        model = make("multiclass", warm_start=True, random_state=seed(), batch_size=32, **options)
        models.append(model.fit(X, y).fit(X, y).partial_fit(X, y).partial_fit(X[:40], y[:40]))
    assert_same_fit(*models, X)


@pytest.mark.parametrize("kind", KINDS)
def test_partial_fit_from_the_start(kind):
    X, y = problem(kind)
    classes = {"classes": range(2 if kind == "binary" else 3)} if kind in KINDS[:3] else {}
    models = [mlp(kind, batch_size=8), theirs(kind, batch_size=8)]
    for model in models:
        for start in range(0, 70, 14):
            model.partial_fit(X[start : start + 14], y[start : start + 14], **classes)
    assert_same_fit(*models, X)


def test_a_model_fitted_by_sklearn_can_be_copied_in():
    X, y = problem("multiclass")
    ours, reference = mlp("multiclass", warm_start=True), theirs("multiclass", warm_start=True)
    fitted = copy.deepcopy(vars(reference.fit(X, y)))
    vars(ours).update({name: value for name, value in fitted.items() if name.endswith("_")})
    assert_same_fit(ours.fit(X, y), reference.fit(X, y), X)


def test_sparse_input_and_sparse_labels():
    X, y = problem("multilabel")
    X, y = sparse.csc_matrix(X * (X > 0)), sparse.csr_matrix(y)
    ours, reference = mlp("multilabel").fit(X, y), theirs("multilabel").fit(X, y.toarray())
    assert_same_weights(ours, reference, 1e-8)
    assert_array_equal(ours.predict(X).toarray(), reference.predict(X))


@pytest.mark.parametrize("fitted", [np.float32, np.float64])
@pytest.mark.parametrize("given", [np.float32, np.float64, np.int64])
def test_dtypes(fitted, given):
    X, y = problem("single")
    ours, reference = (make("single").fit(X.astype(fitted), y) for make in (mlp, theirs))
    assert {p.dtype for p in (*ours.coefs_, *ours.intercepts_)} == {np.dtype(fitted)}
    X = X.astype(given)
    assert_allclose(ours.predict(X), reference.predict(X), atol=1e-5, strict=True)


@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
def test_warns_at_max_iter(solver):
    with pytest.warns(ConvergenceWarning, match="max_iter") as caught:
        mlp("single", solver=solver).fit(*problem("single"))
    assert caught[0].filename == __file__


def test_warns_of_a_clipped_batch():
    with pytest.warns(UserWarning, match="clipped"):
        mlp("single", batch_size=71).partial_fit(*problem("single"))


def test_lbfgs_has_no_partial_fit():
    assert not hasattr(MLPClassifier(solver="lbfgs"), "partial_fit")
