"""What cannot be saved is refused by name, and no failure harms the old file."""

import os
import signal
import subprocess
import sys
from fractions import Fraction

import numpy as np
import pytensor.tensor as pt
import pytest
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline

from tests.storage.cases import contents, machine, make
from theano_wrapper import layers, load, save
from theano_wrapper.estimators import MLPClassifier, MLPRegressor
from theano_wrapper.storage import files
from theano_wrapper.trainers import EpochTrainer, l1_l2_reg


def my_function(*arguments):
    return arguments[0]


class MyLayer(layers.LinearRegression):
    pass


def linear(**options):
    return layers.LinearRegression(3, 1, **options)


def changed(model, name, change):
    setattr(model, name, change(model))
    return model


def trainer(reg):
    clf = linear()
    return EpochTrainer(clf, reg=reg(clf))


def with_changed_strength(clf):
    cost = l1_l2_reg(clf)
    cost.owner.inputs[1].owner.inputs[0].set_value(5.0)
    return cost


REFUSED = {
    "MLPRegressor.activation is my_function": lambda: MLPRegressor(activation=my_function),
    "MLPRegressor.loss is .*<lambda>": lambda: MLPRegressor(loss=lambda p, t: p - t),
    "HiddenLayer.activation is .*Softplus": lambda: layers.HiddenLayer(2, 2, pt.softplus),
    "clf.regularizer_fn is my_f": lambda: EpochTrainer(layers.LinearRegression(my_function)),
    "EpochTrainer.clf is .*MyLayer": lambda: EpochTrainer(MyLayer(3, 1)),
    "preprocessor is .*PCA": lambda: EpochTrainer(linear(), preprocessor=PCA()),
    "reg is my_function": lambda: EpochTrainer(linear(), reg=my_function),
    "reg is the PyTensor expression Mul": lambda: trainer(lambda clf: l1_l2_reg(clf) * 2),
    "reg is the PyTensor expression L1L2": lambda: trainer(with_changed_strength),
    "LinearRegression whose X is an expression": lambda: linear(X=layers.HiddenLayer(2, 3).output),
    "attribute 'X'": lambda: linear(X=pt.imatrix()),
    "attribute 'cost'": lambda: changed(linear(), "cost", lambda clf: clf.cost * 2),
    "attribute 'loss'": lambda: changed(linear(), "loss", lambda clf: "absolute_error"),
    "attribute 'extra'": lambda: changed(linear(), "extra", lambda clf: clf.W.sum()),
    "attribute 'layers'": lambda: changed(make("perceptron"), "activation", lambda clf: "relu"),
    "params from elsewhere": lambda: changed(linear(), "params", lambda clf: linear().params),
    "attribute 'new_'": lambda: changed(make("mlp_classifier"), "new_", lambda model: 1),
    "attribute 'note'": lambda: changed(machine(), "note", lambda model: 1),
    "class_weight is .*Fraction": lambda: MLPClassifier(class_weight={0: Fraction(1, 2)}),
    "it is .*Pipeline": lambda: make_pipeline(MLPRegressor()),
    "it is .*list": lambda: [linear()],
}


@pytest.fixture
def old_file(path):
    """A file that must be the folder's only one, and unchanged, after the test."""
    path.write_bytes(b"old")
    yield path
    assert path.read_bytes() == b"old"
    assert os.listdir(path.parent) == [path.name]


@pytest.mark.parametrize("message", REFUSED)
def test_code_and_unknown_parts_are_refused_by_name(message, old_file):
    with pytest.raises(TypeError, match=f"{message}.*joblib"):
        save(REFUSED[message](), old_file)


def test_what_would_not_load_is_not_saved(old_file, monkeypatch):
    layer, mlp, loop = linear(), make("mlp_classifier"), []
    layer.b.set_value(np.zeros(5))
    mlp.coefs_[0] = mlp.coefs_[0].T
    loop.append(loop)
    for model, message in [
        (layer, "do not fit together"),
        (mlp, "coefs_ and intercepts_"),
        (MLPClassifier(class_weight=loop), "nested"),
    ]:
        with pytest.raises(ValueError, match=f"Cannot save.*{message}"):
            save(model, old_file)
    monkeypatch.setattr(files, "MAX_ARRAYS", 1)
    with pytest.raises(ValueError, match="2 arrays, past the limit"):
        save(linear(), old_file)


def test_swapped_arguments_and_bad_paths(old_file):
    with pytest.raises(TypeError, match="model first"):
        save(old_file, linear())
    with pytest.raises(FileNotFoundError, match="absent"):
        save(linear(), old_file.parent / "absent" / "model.h5")
    with pytest.raises(FileNotFoundError, match="absent"):
        load(old_file.parent / "absent")


def test_saving_changes_nothing(path):
    model, random = make("sgd_trainer"), np.random.get_state(legacy=False)
    before = contents([model, random])
    save(model, path)
    load(path)
    assert contents([model, np.random.get_state(legacy=False)]) == before


@pytest.mark.skipif(sys.platform == "win32", reason="needs resource limits")
def test_a_kill_halfway_through_the_file_leaves_the_old_one(path):
    save(machine(), path)
    program = """
import resource, signal, sys
from theano_wrapper import bob, save
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (40_000, 40_000))
save(bob.Machine((100, 100)), sys.argv[1])
"""
    assert subprocess.call([sys.executable, "-B", "-c", program, path]) == -signal.SIGXFSZ
    assert [part.stat().st_size for part in path.parent.glob(".*.tmp")] == [40_000]
    assert load(path) == machine()
