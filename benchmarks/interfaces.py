"""Everything around the engine: first fits, prediction, trainers, searches, memory and scaling."""

import statistics
import subprocess
import sys
import tracemalloc
import warnings
from functools import partial
from typing import Any

import numpy as np
import pytensor.tensor as pt
from sklearn import datasets, neural_network
from sklearn.model_selection import GridSearchCV

from benchmarks import peers
from benchmarks.timing import header, race, row
from benchmarks.workloads import CORE, Workload
from theano_wrapper import MLPClassifier
from theano_wrapper.layers import LogisticRegression, MultiLayerPerceptron
from theano_wrapper.trainers import EpochTrainer, SGDTrainer

_FRESH = """
import time
from sklearn.datasets import load_digits
from theano_wrapper.layers import MultiLayerPerceptron
from theano_wrapper.trainers import SGDTrainer
from {} import MLPClassifier
X, y = load_digits(return_X_y=True)
start = time.perf_counter()
{}.fit(X, y)
print(time.perf_counter() - start)
"""


def _in_fresh_process(module: str, model: str = "MLPClassifier(random_state=0)") -> float:
    command = [sys.executable, "-c", _FRESH.format(module, model)]
    return float(subprocess.run(command, capture_output=True, check=True).stdout)


def first_fit() -> None:
    modules = ["theano_wrapper", "sklearn.neural_network"]
    rounds = [[_in_fresh_process(module) for module in modules] for _ in range(7)]
    ours, theirs = np.median(rounds, axis=0)
    row(
        [
            "First `MLPClassifier().fit` on digits",
            f"{ours:.2f} s",
            f"{theirs / ours:.2f}x scikit-learn",
        ]
    )
    trainer = "SGDTrainer(MultiLayerPerceptron(64, 100, 10), max_iter=1)"
    wait = statistics.median(_in_fresh_process(modules[0], trainer) for _ in range(5))
    row(["First epoch of a 64-100-10 `SGDTrainer`, with compiling", f"{wait:.2f} s", ""])


def prediction() -> None:
    import onnxruntime
    import skl2onnx

    for dtype in ("float32", "float64"):
        X, y = Workload((64, 100, 10), 200, 100_000, 1, dtype=dtype).data()
        kinds = {"ours": MLPClassifier, "scikit-learn": neural_network.MLPClassifier}
        models = {name: kind(max_iter=1, random_state=0).fit(X, y) for name, kind in kinds.items()}
        graph = skl2onnx.to_onnx(models["scikit-learn"], X[:1], options={"zipmap": False})
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 2
        session = onnxruntime.InferenceSession(graph.SerializeToString(), options)
        for title, method, output, rows, calls in [
            ("`predict` on one row", "predict", "label", X[:1], 2000),
            ("`predict_proba` on 100,000 rows", "predict_proba", "probabilities", X, 5),
        ]:
            runs = {name: partial(getattr(model, method), rows) for name, model in models.items()}
            runs["ONNX Runtime"] = partial(session.run, [output], {"X": rows})
            times = race(runs, calls=calls)
            ours = times.pop("ours")
            ratios = ", ".join(f"{t / ours:.1f}x {name}" for name, t in times.items())
            row([f"{title}, {dtype}", f"{ours * 1e6:,.1f} us", ratios])


def _sgd_trainer(w: Workload, X: Any, y: Any, model: Any = None) -> SGDTrainer:
    sizes = (w.sizes[0], w.sizes[1:-1], w.sizes[-1])
    model = model or MultiLayerPerceptron(*sizes, 0, activation=w.activation, dtype=w.dtype)
    trainer = SGDTrainer(model, w.batch, max_iter=w.epochs, patience=np.inf, random=0)
    # With its own validation rows, the trainer trains on all of X, as scikit-learn does.
    return trainer.fit(X, y, X_val=X[: len(X) // 10], y_val=y[: len(X) // 10])


def sgd_trainer() -> None:
    ratios = []
    for w in CORE:
        X, y = w.data()
        plain = {"solver": "sgd", "momentum": 0, "nesterovs_momentum": False}
        theirs = peers.scikit_learn(w, X, y, learning_rate_init=0.01, **plain)
        times = race({"ours": partial(_sgd_trainer, w, X, y), "theirs": theirs})
        ratios.append(times["theirs"] / times["ours"])
    each = ", ".join(f"{ratio:.1f}" for ratio in ratios)
    mean = statistics.geometric_mean(ratios)
    row(["`SGDTrainer`, first five workloads", "", f"{mean:.1f}x scikit-learn's SGD ({each})"])


def _numpy_softmax_regression(X: np.ndarray, y: np.ndarray, epochs: int) -> float:
    order = np.random.RandomState(0).permutation(len(X))
    (X, onehot), (X_val, onehot_val) = ((X[i], np.eye(3)[y[i]]) for i in np.split(order, [120]))
    W, b, best = np.zeros((4, 3)), np.zeros(3), np.inf

    def forward(X: np.ndarray, onehot: np.ndarray) -> tuple[np.ndarray, float]:
        z = X @ W + b
        odds = np.exp(z - z.max(axis=1, keepdims=True))
        p = odds / odds.sum(axis=1, keepdims=True)
        return p, -np.log((p * onehot).sum(axis=1)).mean()

    for _ in range(epochs):
        delta = (forward(X, onehot)[0] - onehot) * (0.01 / len(X))
        W, b = W - X.T @ delta, b - delta.sum(axis=0)
        best = min(best, forward(X_val, onehot_val)[1])
    return best


def tiny_epochs() -> None:
    X, y = datasets.load_iris(return_X_y=True)

    def fit() -> EpochTrainer:
        return EpochTrainer(LogisticRegression(4, 3), random=0).fit(X, y)

    plain = partial(_numpy_softmax_regression, X, y, fit().n_iter_)
    np.testing.assert_allclose(plain(), fit().best_loss_)
    times = race({"ours": fit, "numpy": plain})
    title = f"`EpochTrainer` on iris, {fit().n_iter_:,} epochs"
    row([title, f"{times['ours'] * 1e3:.1f} ms", f"{times['numpy'] / times['ours']:.1f}x NumPy"])


class TutorialModel:
    """A one-hidden-layer classifier, written by hand in the style of the Theano tutorials."""

    def __init__(self, w: Workload) -> None:
        from pytensor import shared

        self.X, self.y = pt.fmatrix(), pt.ivector()
        self.params = W1, b1, W2, b2 = [shared(value) for value in w.start()]
        p = pt.special.softmax(pt.tanh(self.X @ W1 + b1) @ W2 + b2, axis=1)
        self.cost = -pt.mean(pt.log(p)[pt.arange(self.y.shape[0]), self.y])
        self.predict = pt.argmax(p, axis=1)


def users_graphs() -> None:
    w = Workload((54, 100, 1), 200, 20_000, 50)
    X, y = w.data()
    own = peers.ours(w, X, y, loss=lambda prediction, target: 0.5 * (prediction - target) ** 2)
    times = race({"own": own, "built in": peers.ours(w, X, y)}, rounds=9)
    row(["A user's own loss", "", f"{times['own'] / times['built in']:.2f} of the built-in time"])
    w = CORE[2]._replace(epochs=50)
    X, y = w.data()
    fits = {"own": lambda: _sgd_trainer(w, X, y, TutorialModel(w))}
    times = race({**fits, "built in": partial(_sgd_trainer, w, X, y)}, rounds=9)
    row(["A user's own model", "", f"{times['own'] / times['built in']:.2f} of the built-in time"])


def searches() -> None:
    grid = {"learning_rate_init": [3e-4, 1e-3, 3e-3, 1e-2]}
    for title, w in [
        ("small", CORE[0]._replace(epochs=500)),
        ("large", CORE[3]._replace(epochs=10)),
    ]:
        X, y = w.data()
        model = MLPClassifier(w.sizes[1:-1], batch_size=w.batch, max_iter=w.epochs)
        model.set_params(n_iter_no_change=w.epochs)
        search = partial(GridSearchCV, model, grid, cv=3, refit=False)
        times = race({str(n): partial(search(n_jobs=n).fit, X, y) for n in (1, 2)}, rounds=3)
        ratio = f"{times['1'] / times['2']:.2f}x `n_jobs=1`"
        row([f"`GridSearchCV(n_jobs=2)`, {title} net", f"{times['2']:.2f} s", ratio])


def growth() -> None:
    sizes = [CORE[1]._replace(rows=rows, epochs=5) for rows in (100_000, 1_000_000)]
    data = [w.data() for w in sizes]
    times = race({str(w.rows): peers.ours(w, *xy) for w, xy in zip(sizes, data, strict=True)})
    row(["1,000,000 rows", "", f"{times['1000000'] / times['100000']:.1f} times 100,000 rows"])
    tracemalloc.start()
    peers.ours(sizes[1], *data[1], early_stopping=True)()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    row(
        [
            "Peak memory added by that fit",
            f"{peak / 1e6:.0f} MB",
            f"{peak / data[1][0].nbytes:.0%} of X",
        ]
    )


def jax_backend() -> None:
    ratios = []
    for w in CORE:
        X, y = w.data()
        times = race({"ours": peers.ours(w, X, y, backend="jax"), "jax": peers.jax_scan(w, X, y)})
        ratios.append(f"{times['ours'] / times['jax']:.2f}")
    row(['`backend="jax"`, first five workloads', "", f"{', '.join(ratios)} of hand-written time"])


PARTS = [
    first_fit,
    prediction,
    sgd_trainer,
    tiny_epochs,
    users_graphs,
    searches,
    growth,
    jax_backend,
]


def main(names: list[str] | None = None) -> None:
    warnings.filterwarnings("ignore", ".*(converge|max_iter)")
    header("Work", "Ours", "Ratio")
    for part in PARTS:
        if not names or part.__name__ in names:
            part()


if __name__ == "__main__":
    main(sys.argv[1:])
