"""Memory over long runs. ``python -m tests.soak`` runs them in full, and the tests run a sample."""

import gc
import os
import sys
import warnings
from pathlib import Path

import numpy as np

from theano_wrapper import MLPClassifier
from theano_wrapper.layers import MultiLayerPerceptron
from theano_wrapper.trainers import SGDTrainer

X = np.random.default_rng(0).normal(size=(60, 8))
y = np.arange(60) % 3
ALLOWED_MB = 8


def resident_mb():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def growth(step, count):
    """Return the megabytes gained after the first quarter of the steps, which fills the caches."""
    for i in range(count):
        if i == count // 4:
            start = resident_mb()
        step(i)
    return resident_mb() - start


def fit(i, hidden=20):
    if i % 2:
        model = MLPClassifier(hidden, max_iter=2, tol=1, n_iter_no_change=1, random_state=i)
    else:
        model = SGDTrainer(MultiLayerPerceptron(8, hidden, 3, i), 20, max_iter=2, random=i)
    with warnings.catch_warnings(action="ignore"):
        model.fit(X, y).predict(X)
    return model


def fit_new_architecture(i):
    fit(i, (2 + i % 40, 2 + i // 40))


def main():
    model = fit(1)
    runs = [
        ("fits of one architecture", fit, 5_000),
        ("architectures", fit_new_architecture, 1_000),
        ("predictions", lambda _: model.predict(X[:1]), 1_000_000),
    ]
    gains = []
    for title, step, count in runs:
        gains.append(growth(step, count))
        print(f"{count:,} {title}: {gains[-1]:+.1f} MB", flush=True)
    return max(gains) > ALLOWED_MB


if __name__ == "__main__":
    sys.exit(main())
