"""Threads, processes, signals and global state."""

import gc
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from threadpoolctl import threadpool_limits

from tests import soak
from tests.scenarios import X, threaded_fit, y
from theano_wrapper import MLPClassifier, MLPRegressor, TabularRegressor, backends, bob
from theano_wrapper.backends import cache
from theano_wrapper.backends.native import resources

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
linux = pytest.mark.skipif(sys.platform != "linux", reason="uses fork, signals and affinity")

ROOT = Path(__file__).parents[1]


def scenario(name, cwd=ROOT, **variables):
    environment = {**os.environ, "PYTHONPATH": str(ROOT), **variables}
    command = [sys.executable, "-B", "-m", "tests.scenarios", name]
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, timeout=200)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode()


@linux
def test_child_processes_give_the_parents_results():
    scenario("child_processes")


@linux
def test_ctrl_c_ends_every_kind_of_fit():
    assert scenario("interrupts").count("stopped") == 5


@linux
def test_one_cpu_and_no_compiler_give_the_same_bits_and_write_nothing(tmp_path):
    places = dict.fromkeys(["HOME", "TMPDIR", "PATH"], str(tmp_path))
    digest = scenario("one_cpu", cwd=tmp_path, **places)
    assert digest.strip() == threaded_fit(0).tobytes().hex()[:2000]
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []


@pytest.mark.parametrize(
    "options",
    [
        {"early_stopping": True, "dropout": 0.2, "class_weight": "balanced"},
        {"batch_size": 700, "solver": "sgd", "activation": "gelu", "clip_norm": 0.1, "l1": 0.01},
        {"solver": "lbfgs"},
    ],
)
def test_the_thread_count_changes_no_bit(options, monkeypatch):
    results = []
    for threads in (1, 2, 3):
        monkeypatch.setattr(resources, "team", lambda _, n=threads: nullcontext(n))
        model = MLPClassifier((90, 33), max_iter=3, random_state=0, **options).fit(X, y)
        results.append((model.predict_proba(X), model.loss_))
    for probas, loss in results[1:]:
        np.testing.assert_array_equal(probas, results[0][0])
        assert loss == results[0][1]


def test_thread_limits_are_obeyed(monkeypatch):
    with threadpool_limits(1):
        assert resources.thread_limit() == 1
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert resources.thread_limit() == 1


def test_eight_threads_give_the_serial_results():
    model = MLPClassifier(max_iter=2, random_state=0).fit(X, y)
    parts = [X[: 1 + 47 * i] for i in range(64)]
    with ThreadPoolExecutor(8) as pool:
        fits, predictions = pool.map(threaded_fit, range(8)), pool.map(model.predict_proba, parts)
    np.testing.assert_array_equal(list(fits), [threaded_fit(seed) for seed in range(8)])
    for part, predicted in zip(parts, predictions, strict=True):
        np.testing.assert_array_equal(predicted, model.predict_proba(X)[: len(part)])


def global_state():
    settings = {name: getattr(pytensor.config, name) for name in ("cxx", "floatX", "mode")}
    subnormal = np.float64(sys.float_info.min) / 4
    generator = np.random.get_state()
    return (
        settings,
        pytensor.config.traceback__limit,
        gc.isenabled(),
        subnormal.tobytes(),
        generator[1].tobytes(),
        generator[2],
    )


def test_global_state_is_left_alone():
    def unstable(prediction, target):
        return -target * pt.log(pt.sigmoid(prediction))

    before = global_state()
    threaded_fit(0)
    MLPRegressor(loss=unstable, max_iter=1, random_state=0).fit(X, y).predict(X)
    TabularRegressor(random_state=0).fit(X[:50, :3], y[:50]).predict(X[:5, :3])
    machine = bob.Machine((60, 4, 1))
    machine.randomize(rng=0)
    machine(X)
    assert global_state() == before


@linux
def test_memory_stays_flat(monkeypatch):
    monkeypatch.setattr(cache, "CAPACITY", 4)
    monkeypatch.setattr(cache, "_entries", type(cache._entries)())
    model, x = soak.fit(1), pt.matrix()

    def compile_another(i):
        backends.function({x: backends.Layout((None, i + 1))}, [x.sum(axis=1)])

    assert soak.growth(soak.fit, 200) < soak.ALLOWED_MB
    assert soak.growth(compile_another, 120) < soak.ALLOWED_MB
    assert soak.growth(lambda _: model.predict(soak.X[:1]), 100_000) < soak.ALLOWED_MB
