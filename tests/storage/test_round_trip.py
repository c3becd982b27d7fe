"""What is saved comes back: attribute for attribute, and bit for bit."""

import copy
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytensor.tensor as pt
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.preprocessing import MinMaxScaler, StandardScaler

import theano_wrapper
from tests.storage.cases import (
    CACHES,
    CASES,
    LABELS,
    NUMBERS,
    SMALL,
    TABLE,
    TARGETS,
    X,
    behaviour,
    contents,
    fit,
    machine,
    make,
)
from tests.storage.write_fixtures import FIXTURES
from theano_wrapper import bob, layers, load, save
from theano_wrapper.estimators import MLPClassifier, MLPRegressor, TableEncoder, TabularRegressor
from theano_wrapper.graph.activations import Scaled
from theano_wrapper.storage.files import VERSION
from theano_wrapper.storage.kinds import MODELS
from theano_wrapper.trainers import SGDTrainer, Solver, l1_l2_reg

FRAME = pd.DataFrame(X, columns=["a", "é", ""])


@pytest.mark.parametrize("name", CASES)
def test_no_attribute_is_dropped(name, reloaded):
    """A new fitted attribute fails here until storage/estimators.py lists it."""
    unfitted, model = CASES[name][0](), make(name)
    assert contents(reloaded(unfitted)) == contents(unfitted)
    assert contents(reloaded(model)) == contents(model)
    behaviour(name, model)
    assert contents(reloaded(model)) == contents(model)


@pytest.mark.parametrize("name", CASES)
def test_a_model_that_came_out_of_a_pickle(name, reloaded):
    model = make(name)
    assert contents(reloaded(pickle.loads(pickle.dumps(model)))) == contents(model)


def test_every_kind_has_a_case():
    public = [*vars(layers).values(), *vars(theano_wrapper.estimators).values()]
    public += vars(theano_wrapper.trainers).values()
    models = {
        cls
        for cls in public
        if isinstance(cls, type) and (issubclass(cls, layers.Layer) or hasattr(cls, "fit"))
    } - {layers.Layer, layers.Model}
    stored = {kind.cls for kind in MODELS.values()} - {StandardScaler, MinMaxScaler}
    assert models | {bob.Machine} == stored == {type(new()) for new, _ in CASES.values()}


def test_a_new_process_predicts_and_resumes_bit_for_bit(tmp_path):
    expected = {}
    for name in CASES:
        model = make(name)
        save(model, tmp_path / name)
        expected[name] = contents(behaviour(name, model))
    program = """
import pickle, sys
from tests.storage.cases import CASES, behaviour
from theano_wrapper import load
found = {name: behaviour(name, load(f"{sys.argv[1]}/{name}")) for name in CASES}
sys.stdout.buffer.write(pickle.dumps(found))
"""
    output = subprocess.check_output(
        [sys.executable, "-c", program, tmp_path], cwd=Path(__file__).parents[2]
    )
    assert {name: contents(found) for name, found in pickle.loads(output).items()} == expected


def test_the_present_version_has_a_fixture_of_each_case():
    assert {file.stem for file in FIXTURES.glob(f"v{VERSION}/*.h5")} == set(CASES)


@pytest.mark.parametrize(
    "file", sorted(FIXTURES.glob("v*/*.h5")), ids=lambda file: f"{file.parent.name}-{file.stem}"
)
def test_files_of_every_version_open_whole_predict_and_resume(file):
    name, folder, model = file.stem, file.parent, load(file)
    if hasattr(model, "fit"):
        assert set(vars(make(name))) - set(vars(model)) <= set(CACHES)
    found = behaviour(name, model)
    with np.load(folder / "expected.npz") as stored:
        expected = {key.split(".")[1]: stored[key] for key in stored if key.startswith(f"{name}.")}
    assert expected or name == "unsized"
    for key, values in expected.items():
        assert found[key].dtype == values.dtype
        if values.dtype.kind == "f":
            # Other processors round in other places.
            assert_allclose(found[key], values, rtol=0, atol=1e-5 * abs(values).max())
        else:
            assert_array_equal(found[key], values)


RANDOMS = {
    "none": lambda: None,
    "seed": lambda: np.int64(3),
    "state": lambda: np.random.RandomState(3),
    "generator": lambda: np.random.default_rng(3),
}


@pytest.mark.parametrize("random", RANDOMS)
@pytest.mark.parametrize("kind", ["mlp", "trainer"])
def test_saving_between_epochs_changes_nothing(kind, random, reloaded):
    if kind == "mlp":
        options = {**SMALL, "random_state": RANDOMS[random]()}
        model = MLPClassifier(dropout=0.1, batch_size=8, **options)
    else:
        clf = layers.MultiLayerPerceptron(3, 4, 3, random=0, dropout=0.2)
        solver = Solver("adam", average=0.9, clip_norm=2.0)
        options = {"random": RANDOMS[random](), "reg": l1_l2_reg(clf, 0.1, 0.1), "solver": solver}
        model = SGDTrainer(clf, 8, max_iter=3, **options)
    twin = fit(model, FRAME, LABELS)
    for _ in range(3):
        twin = reloaded(twin).partial_fit(FRAME, LABELS)
        model.partial_fit(FRAME, LABELS)
        assert contents(twin) == contents(model)


@pytest.mark.parametrize("options", [{"early_stopping": True}, {"solver": "lbfgs"}])
def test_a_warm_start_carries_on_alike(options, reloaded):
    options = {**SMALL, **options, "random_state": np.random.RandomState(0), "warm_start": True}
    model = fit(MLPRegressor(**options), X, TARGETS)
    assert contents(fit(reloaded(model), X, TARGETS)) == contents(fit(model, X, TARGETS))


@pytest.mark.parametrize("name", ["epoch_trainer", "sgd_trainer"])
def test_a_clone_starts_from_the_parameters_before_the_fit(name, reloaded):
    (new, data), model = CASES[name], make(name)
    twin = clone(reloaded(model))
    assert contents(twin.clf) == contents(new().clf)
    assert contents(fit(twin, *data)) == contents(fit(clone(model), *data))


@pytest.mark.parametrize(
    "labels",
    [
        np.array(["", "a\0b", "1"], "U9"),
        np.array(["a", "a\0", "\ud83d\ude00"], object),
        np.array(["😀", '"\\\n', "nan"]),
        np.array([np.str_(""), np.str_("1"), "x"], object),
        np.array([-1, 0, 1], np.int8),
        np.array([0, 1, 2**64 - 1], np.uint64),
        np.array([5, 6, 7], ">i4"),
        np.array([-1, 0, 9], np.float16),
        np.array([True, False, True]),
        np.array(["2020", "2021", "2022"], "M8[D]"),
    ],
    ids=lambda labels: labels.dtype.str,
)
def test_labels_come_back_as_they_were(labels, reloaded):
    weights = None if labels.dtype.kind == "M" else dict.fromkeys(labels, 2)
    model = fit(MLPClassifier(class_weight=weights, **SMALL), X, labels[NUMBERS])
    twin = reloaded(model)
    assert contents(twin) == contents(model)
    assert contents(twin.predict(X)) == contents(model.predict(X))


@pytest.mark.parametrize(
    "value",
    [
        {1: 1, "1": 2.0, 1.5: np.float32(3), None: -0.0, (1, "a"): 10**30, False: np.bool_(True)},
        [{0: 1, 1: np.inf}, {"float": np.nan}, {}, [], (), {1, 2}, [1.0, np.nan], [1.0, 1]],
        np.array([1, "1", None, 1.0, True, (1, 2)], object),
        np.array([["", "é\0"]], np.dtypes.StringDType()),
        [
            np.array([b"", b"\0\xff"]),
            np.bytes_(b""),
            np.array(b"a", "S5"),
            np.array([], "U3"),
            np.zeros((0, 2)),
        ],
        [np.timedelta64(3, "h"), np.longdouble(1) / 3, np.array(2), np.eye(3, 4).T[::2]],
    ],
)
def test_settings_keep_their_types(value, reloaded):
    assert contents(reloaded(MLPClassifier(class_weight=value)).class_weight) == contents(value)


@pytest.mark.parametrize("bits", ["MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64"])
@pytest.mark.parametrize("cls", [np.random.RandomState, np.random.Generator])
def test_generators_carry_on(cls, bits, reloaded):
    random = cls(getattr(np.random, bits)(1))
    random.normal()
    twin = reloaded(MLPRegressor(random_state=random)).random_state
    assert type(twin) is cls
    assert_array_equal(twin.normal(size=5), random.normal(size=5))


def test_sparse_multilabel_targets_and_validation_curves(reloaded):
    y = sparse.csr_matrix(X > 0.5, dtype=int)
    model = fit(MLPClassifier(**SMALL), X, y, X_val=X, y_val=y)
    assert contents(reloaded(model)) == contents(model)
    assert sparse.issparse(reloaded(model).predict(X))


@pytest.mark.parametrize("activation", [pt.tanh, Scaled(0.5)])
def test_activations_that_are_ours_or_named(activation, reloaded):
    model = copy.deepcopy(MLPRegressor(activation=activation, **SMALL)).partial_fit(X, TARGETS)
    twin = reloaded(model)
    assert twin.activation == activation
    assert_array_equal(twin.predict(X), model.predict(X))


def test_a_trainer_of_a_raw_table_with_frozen_layers(reloaded):
    encoder = TableEncoder(n_bins=2).set_output(transform="default")
    clf = layers.LinearRegression(X=pt.dmatrix("rows"))
    clf.params = [clf.W, clf.b][::-1]
    model = SGDTrainer(clf, 8, max_iter=2, random=0, preprocessor=encoder).fit(TABLE, TARGETS)
    clf.params = [clf.b]
    twin = reloaded(model.fit(TABLE, TARGETS))
    assert twin.clf.params == [twin.clf.b]
    assert contents(twin.preprocessor_) == contents(model.preprocessor_)
    after = [each.partial_fit(TABLE, TARGETS).predict(TABLE) for each in (model, twin)]
    assert_array_equal(*after)


def test_a_penalty_made_for_a_copy_of_the_model(reloaded):
    clf = layers.LinearRegression(3, 1)
    model = SGDTrainer(clf, 8, random=0, reg=l1_l2_reg(copy.deepcopy(clf), 0.1, 0.1))
    after = [each.partial_fit(X, TARGETS).predict(X) for each in (reloaded(model), model)]
    assert_array_equal(*after)


def test_ranges_and_pandas_columns_come_back_as_lists(reloaded):
    twin = reloaded(TabularRegressor(range(4, 6), categorical=TABLE.columns[:2]))
    assert (twin.hidden_layer_sizes, twin.categorical) == ([4, 5], ["größe", "colour"])


def test_metadata_requests_are_kept(reloaded):
    with sklearn.config_context(enable_metadata_routing=True):
        model = (
            MLPRegressor().set_fit_request(sample_weight="w").set_score_request(sample_weight=False)
        )
        assert str(reloaded(model).get_metadata_routing()) == str(model.get_metadata_routing())


@pytest.mark.parametrize("kind", [bob.Identity, bob.Logistic, bob.HyperbolicTangent])
def test_machines_keep_their_activations_and_odd_values(kind, reloaded):
    model = machine()
    model.hidden_activation, model.biases[0][:3] = kind(), [np.nan, np.inf, -0.0]
    assert contents(reloaded(model)) == contents(model)
