"""Data as people hold it, mistakes that they make, and what they do with a fitted model."""

import pickle
import tracemalloc

import joblib
import numpy as np
import pandas as pd
import pytest
from joblib.externals.loky import get_reusable_executor
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import DataConversionWarning, NotFittedError
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.class_weight import compute_sample_weight

from tests.estimators.cases import assert_same_weights, flat, mlp, problem, unconverged
from theano_wrapper import DivergenceError, backends

pytestmark = unconverged


@pytest.mark.parametrize(
    "names",
    [["ant", "bee", "cat"], [3, 7, 100], [False, True], np.array(["1", "2"], object), [-1.0, 1.0]],
    ids=str,
)
def test_any_labels_with_every_option(names):
    names = np.asarray(names)
    kind = "binary" if len(names) == 2 else "multiclass"
    X, y = problem(kind)
    models = [
        mlp(kind, early_stopping=True, class_weight={labels[1]: 3}).fit(X, labels[y])
        for labels in (names, np.arange(3))
    ]
    assert_same_weights(*models)
    assert_array_equal(models[0].predict(X), names[models[1].predict(X)], strict=True)
    models[0].fit(X, names[y], X_val=X, y_val=names[y])
    mlp(kind).partial_fit(X, names[y], classes=names[::-1])


@pytest.mark.parametrize(("held", "kind"), [("Int64", "i"), ("boolean", "b"), (object, "i")])
def test_labels_in_a_series_keep_their_type(held, kind):
    X, y = problem("binary")
    model = mlp("binary").fit(X, pd.Series(y).astype(held))
    assert model.predict(X).dtype.kind == kind
    assert_same_weights(model, mlp("binary").fit(X, y))


def read_only(X):
    X = X.copy()
    X.flags.writeable = False
    return X


@pytest.mark.parametrize(
    "hold",
    [
        lambda X: X.astype(np.int64),
        lambda X: X.astype(bool),
        lambda X: X.astype(np.float32),
        lambda X: X.astype(">f8"),
        lambda X: np.repeat(X, 2, axis=1)[:, ::2],
        lambda X: np.frombuffer(b"?" + X.tobytes(), offset=1).reshape(X.shape),
        np.asfortranarray,
        np.ndarray.tolist,
        read_only,
        pd.DataFrame,
        sparse.coo_array,
    ],
)
def test_any_container(hold):
    X, y = problem("single")
    X = (X > 0).astype(float)
    held, targets = hold(X), read_only(y)
    before = pickle.dumps(held)
    model, clean = mlp("single").fit(held, targets), mlp("single").fit(X, y)
    atol = 1e-6 if model.coefs_[0].dtype == np.float32 else 1e-12
    assert_same_weights(model, clean, atol)
    assert_allclose(model.predict(held), clean.predict(X), atol=atol)
    assert pickle.dumps(held) == before


@pytest.mark.parametrize("kind", ["single", "multiclass"])
def test_a_column_of_targets(kind):
    X, y = problem(kind)
    with pytest.warns(DataConversionWarning):
        model = mlp(kind).fit(X, y[:, None])
    assert_same_weights(model, mlp(kind).fit(X, y))
    assert model.predict(X).shape == (70,)


@pytest.mark.parametrize("counts", [(50, 50, 1), (100, 1)])
def test_a_class_of_one_row(counts):
    X, y = problem("single", 101)[0], np.repeat(range(len(counts)), counts)
    for seed in range(6):
        model = mlp("binary", early_stopping=True, validation_fraction=0.5, random_state=seed)
        assert model.fit(X, y).predict_proba(X).shape == (101, len(counts))


def test_balanced_weights_reach_training_and_validation():
    X, y = problem("single", 1000)[0], np.repeat([0, 1], [950, 50])
    X_val, y_val, weights = X[900:], y[900:], compute_sample_weight("balanced", y)
    model = mlp("binary", class_weight="balanced", early_stopping=True)
    model.fit(X, y, X_val=X_val, y_val=y_val)
    twin = mlp("binary", early_stopping=True)
    twin.fit(X, y, weights, X_val=X_val, y_val=y_val, sample_weight_val=weights[900:])
    assert_same_weights(model, twin, 1e-12)
    loss = log_loss(y_val, model.predict_proba(X_val), sample_weight=weights[900:])
    assert min(model.validation_loss_curve_) == pytest.approx(loss)


@pytest.mark.parametrize("class_weight", ["balanced", [{0: 1, 1: 2}, {0: 3, 1: 1}, {0: 1, 1: 5}]])
def test_multilabel_class_weights(class_weight):
    X, y = problem("multilabel")
    twin = mlp("multilabel").fit(X, y, compute_sample_weight(class_weight, y))
    assert_same_weights(mlp("multilabel", class_weight=class_weight).fit(X, y), twin, 1e-12)


@pytest.mark.parametrize("options", [{}, {"early_stopping": True}, {"solver": "lbfgs"}], ids=str)
def test_rows_of_weight_zero_have_no_effect(options):
    X, y = problem("multiclass")
    kept = np.arange(70) % 3 > 0
    X[~kept] = 1e300
    model, twin = (mlp("multiclass", class_weight="balanced", **options) for _ in range(2))
    assert_same_weights(model.fit(X, y, kept), twin.fit(X[kept], y[kept]), 1e-12)


def test_all_of_X_is_trained_on_and_no_scaler_sees_the_validation_rows():
    X, y = problem("single", 100)
    pipeline = make_pipeline(StandardScaler(), mlp("single", early_stopping=True))
    pipeline.fit(X[:80], y[:80], mlpregressor__X_val=X[80:], mlpregressor__y_val=y[80:])
    assert pipeline[0].n_samples_seen_ == 80
    assert pipeline[1].t_ == 80 * pipeline[1].n_iter_


@pytest.mark.parametrize("early_stopping", [False, True])
def test_divergence(early_stopping):
    X, y = problem("single")
    model = mlp("single", solver="sgd", learning_rate_init=10, early_stopping=early_stopping)
    with pytest.raises(DivergenceError, match=r"diverged.*learning rate") as caught:
        model.fit(X * 1e6, y)
    assert "NaN" not in str(caught.value) and model.n_iter_ <= 2
    assert np.isfinite(model.predict(X)).all() and np.abs(flat(model)).max() < 1


def test_class_weights_by_date():
    X, y = problem("binary")
    days = np.datetime64("2020-01-01") + y
    expected = mlp("binary", class_weight={1: 3}).fit(X, y)
    for unit in ("D", "ns"):
        model = mlp("binary", class_weight={np.datetime64("2020-01-02"): 3})
        assert_same_weights(model.fit(X, days.astype(f"M8[{unit}]")), expected)


def test_a_classifier_with_adam_diverges_too():
    X, y = problem("multiclass", 300)
    with pytest.raises(DivergenceError):
        mlp("multiclass", hidden_layer_sizes=100, learning_rate_init=10).fit(X * 1e6, y)


def test_lbfgs_divergence():
    X, y = problem("single")
    with pytest.raises(DivergenceError, match="Scale"):
        mlp("single", solver="lbfgs").fit(X * 1e200, y)


X, Y = problem("multiclass")
GAPS = np.where(X > 2, np.nan, X)


@pytest.mark.parametrize(
    ("settings", "arguments", "message"),
    [
        ({}, {"X": GAPS}, "X contains NaN"),
        ({}, {"X": np.where(X > 2, np.inf, X)}, "X contains infinity"),
        ({}, {"y": np.where(Y, Y, np.nan)}, "y contains NaN"),
        ({}, {"X": X[:0], "y": Y[:0]}, "0 sample"),
        ({}, {"X": X[:1], "y": Y[:1]}, "one class"),
        ({}, {"y": Y * 0}, "70 labels are of one class"),
        ({}, {"y": Y[:9]}, "70 rows, but y has 9"),
        ({}, {"y": X[:, 0]}, "continuous"),
        ({}, {"y": np.array(["a", None] * 35)}, "missing"),
        ({}, {"y": pd.Series(["a", None] * 35, dtype="string")}, "missing"),
        ({}, {"y": np.c_[Y, Y]}, "0 and 1"),
        ({}, {"sample_weight": Y * 0}, "all zero"),
        ({}, {"sample_weight": Y - 1.0}, "Negative"),
        ({}, {"X_val": X}, "y_val"),
        ({}, {"y_val": Y}, "without X_val"),
        ({}, {"X_val": GAPS, "y_val": Y}, "NaN"),
        ({}, {"X_val": X[:, :2], "y_val": Y}, "2 features"),
        ({}, {"X_val": X, "y_val": Y + 1}, "y_val has labels"),
        ({"early_stopping": True}, {"X": X[:9], "y": Y[:9]}, "validation set is too small"),
        ({"warm_start": True}, {"y": Y + 1}, "same classes"),
        ({"warm_start": True, "hidden_layer_sizes": 7}, {}, "hidden_layer_sizes"),
        ({"class_weight": {"0": 2}}, {}, "class_weight names"),
        ({"class_weight": {0: -1}}, {}, "class_weight"),
        ({"solver": "lbfgs", "dropout": 0.5}, {}, "dropout"),
        *(
            ({name: value}, {}, name)
            for name in mlp("binary").get_params()
            for value in ("wrong", -1)
            if name not in ("random_state", "nesterovs_momentum")
        ),
    ],
)
def test_a_refused_fit_names_the_cause_and_changes_nothing(settings, arguments, message):
    model = mlp("multiclass").fit(X, Y).set_params(**settings)
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match=message):
        model.fit(**{"X": X, "y": Y, **arguments})
    assert pickle.dumps(model) == before


def test_poisson_refuses_negative_targets():
    with pytest.raises(ValueError, match=">= 0"):
        mlp("single", loss="poisson").fit(*problem("single"))


@pytest.mark.parametrize(
    "method", ["predict", "predict_proba", "hidden_features", "input_gradients"]
)
def test_bad_calls_to_predict(method):
    model = mlp("multiclass")
    with pytest.raises(NotFittedError):
        getattr(model, method)(X)
    model.fit(X, Y)
    for rows, message in ((X[:, :3], "3 features.*4"), (GAPS, "NaN"), (X[0], "2D"), (X[:0], "0 s")):
        with pytest.raises(ValueError, match=message):
            getattr(model, method)(rows)


def test_columns_in_another_order_are_refused():
    frame = pd.DataFrame(X, columns=list("abcd"))
    model = mlp("multiclass").fit(frame, Y)
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame[list("badc")])
    assert not hasattr(model.fit(X, Y), "feature_names_in_")


def test_edited_and_assigned_weights_take_effect():
    model = mlp("single").fit(*problem("single"))
    before = model.predict(X)
    model.intercepts_[1][0] += 2
    assert_allclose(model.predict(X), before + 2)
    model.coefs_ = [np.ones((6, 4), int).T, [[1.0]] * 6]
    model.intercepts_ = (np.zeros(6, np.float32), np.zeros(1))
    assert_allclose(model.predict(X), 6 * np.maximum(X.sum(axis=1), 0))
    for wrong in (np.ones((5, 1)), np.ones(6), np.ones((6, 2))):
        model.coefs_[1] = wrong
        for call in (model.predict, lambda X: model.partial_fit(X, Y)):
            with pytest.raises(ValueError, match="coefs_ and intercepts_ have the shapes"):
                call(X)


def test_partial_fit_on_rows_that_lack_a_class():
    model = mlp("multiclass")
    with pytest.raises(ValueError, match="classes must be passed"):
        model.partial_fit(X, Y)
    model.partial_fit(X[:2], ["b", "b"], classes=["c", "a", "b"]).partial_fit(X[:2], ["a", "b"])
    assert model.classes_.tolist() == ["a", "b", "c"]
    assert model.predict_proba(X).shape == (70, 3)
    with pytest.raises(ValueError, match="'d'"):
        model.partial_fit(X[:2], ["a", "d"])
    assert len(model.loss_curve_) == 2


@pytest.fixture(scope="module")
def workers():
    """Let tests share loky's processes, and end those afterwards."""
    yield
    get_reusable_executor(reuse=True).shutdown()


@pytest.mark.usefixtures("workers")
def test_a_pickle_carries_on_exactly_in_a_new_process():
    model = mlp("multiclass", random_state=None, dropout=0.3, batch_size=16).fit(X, Y)
    (travelled,) = joblib.Parallel(2, "loky")([joblib.delayed(model.partial_fit)(X, Y)])
    assert len(model.loss_curve_) == 5
    assert_same_weights(travelled, model.partial_fit(X, Y))


@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
def test_ctrl_c_leaves_a_usable_model(solver):
    def interrupt(model):
        if model.n_iter_ == 3:
            raise KeyboardInterrupt

    with pytest.warns(UserWarning, match="interrupted"):
        model = mlp("multiclass", solver=solver).fit(X, Y, callback=interrupt)
    assert_same_weights(model, mlp("multiclass", solver=solver, max_iter=3).fit(X, Y))
    assert len(model.set_params(solver="adam").partial_fit(X, Y).loss_curve_) == 4


def test_a_failing_callback_changes_nothing():
    model = mlp("multiclass", warm_start=True).fit(X, Y)
    before = pickle.dumps(model)
    with pytest.raises(ZeroDivisionError):
        model.fit(X, Y, callback=lambda _: 1 / 0)
    assert pickle.dumps(model) == before


def test_a_seed_leaves_the_global_generator_alone():
    before = pickle.dumps(np.random.get_state())
    model = mlp("binary", early_stopping=True, dropout=0.1).fit(*problem("binary"))
    assert model.model_.n_out == 1
    assert pickle.dumps(np.random.get_state()) == before


def peak_bytes(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_wide_sparse_input_stays_sparse():
    random = np.random.default_rng(0)
    parts = (random.random(200_000), random.integers(100_000, size=200_000), range(0, 200_001, 10))
    X, y = sparse.csr_array(parts, (20_000, 100_000)), random.integers(2, size=20_000)
    model = mlp("binary", hidden_layer_sizes=2, max_iter=1, early_stopping=True)
    assert peak_bytes(lambda: model.fit(X, y).predict(X)) < 60e6


def test_early_stopping_does_not_copy_X():
    X, y = np.ones((20_000, 200)), np.arange(20_000) % 2
    model = mlp("binary", max_iter=1, early_stopping=True).fit(X[:100], y[:100])
    assert peak_bytes(lambda: model.fit(X, y)) < X.nbytes / 4


@pytest.mark.usefixtures("workers")
def test_a_grid_compiles_once_and_runs_in_parallel(monkeypatch):
    compiled, compile_loop = [], backends.loop
    monkeypatch.setattr(backends, "loop", lambda *a: compiled.append(a) or compile_loop(*a))
    grid = {"learning_rate_init": np.logspace(-3, -1, 5), "alpha": [0, 0.1]}
    model = mlp("multiclass", hidden_layer_sizes=13)

    def scores(backend):
        with joblib.parallel_config(backend, n_jobs=2):
            search = GridSearchCV(model, grid, cv=2, scoring="neg_log_loss", refit=False)
            return search.fit(X, Y).cv_results_["mean_test_score"]

    model.set_params(tol=10, n_iter_no_change=2)
    threaded = scores("threading")
    assert_array_equal(threaded, scores("sequential"))
    assert len(compiled) == 1
    assert_array_equal(threaded, scores("loky"))
