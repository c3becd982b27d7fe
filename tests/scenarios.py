"""Checks that need a process of their own. Run one as ``python -m tests.scenarios NAME``."""

import multiprocessing
import os
import signal
import sys
import threading
import time
import warnings
from functools import partial

import numpy as np
from joblib import Parallel, delayed

from theano_wrapper import MLPClassifier, TabularClassifier
from theano_wrapper.layers import MultiLayerPerceptron
from theano_wrapper.trainers import EpochTrainer, SGDTrainer

X = np.random.default_rng(0).normal(size=(3000, 60)).astype("float32")
y = (X[:, :3] * X[:, 3:6]).argmax(axis=1)


def threaded_fit(seed):
    """Fit a network whose steps are large enough to be shared between threads."""
    model = MultiLayerPerceptron(60, [130, 70], 3, seed, dropout=0.1, dtype="float32")
    trainer = SGDTrainer(model, 300, max_iter=3, random=seed, solver="adam", backend="native")
    return trainer.fit(X, y).predict_proba(X)


def child_processes():
    """Every kind of worker gives the parent's results, after the parent has used threads."""
    expected = [threaded_fit(seed) for seed in range(2)]
    # Python counts OpenBLAS's idle threads when it warns about forking.
    warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)
    for method in ("fork", "spawn"):
        with multiprocessing.get_context(method).Pool(1) as pool:
            np.testing.assert_array_equal(pool.map(threaded_fit, range(2)), expected)
    for backend in ("loky", "threading"):
        results = Parallel(2, backend=backend)(delayed(threaded_fit)(seed) for seed in range(2))
        np.testing.assert_array_equal(results, expected)


def one_cpu():
    """Print a digest of a fit, made on one CPU."""
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    print(threaded_fit(0).tobytes().hex()[:2000])


def interrupts():
    """Ctrl-C ends fits that would run for hours, and leaves a usable model and no thread."""
    many_X, many_y = np.tile(X, (100, 1)), np.tile(y, 100)
    wide = partial(MultiLayerPerceptron, 60, [900, 900], 3, 0)
    endless = {"max_iter": 10**9, "patience": np.inf}
    fits = [
        (SGDTrainer(MultiLayerPerceptron(60, 5, 3, 0), 1, **endless), X, y),
        # A single step of each of the next two takes many seconds.
        (EpochTrainer(wide(), **endless), many_X, many_y),
        (MLPClassifier((900, 900), solver="lbfgs"), many_X, many_y),
        (MLPClassifier((300,), max_iter=10**9, n_iter_no_change=10**9), X, y),
        (TabularClassifier(), many_X, many_y),
    ]
    for model, rows, labels in fits:
        before = set(threading.enumerate())
        sent = []
        timer = threading.Thread(target=_interrupt_once_training, args=(sent,))
        timer.start()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                model.fit(rows, labels)
                assert any("interrupted" in str(warning.message) for warning in caught)
            except KeyboardInterrupt:
                pass
        delay = time.monotonic() - sent[0]
        timer.join()
        print(f"{type(model).__name__} stopped after {delay:.3f} s")
        assert set(threading.enumerate()) == before
        assert np.isfinite(model.predict_proba(X)).all()


def _interrupt_once_training(sent):
    from theano_wrapper.backends.native import resources

    while not resources._busy:
        time.sleep(0.01)
    time.sleep(0.4)
    sent.append(time.monotonic())
    os.kill(os.getpid(), signal.SIGINT)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
