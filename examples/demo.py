"""Train on scikit-learn's digits and diabetes data, beside scikit-learn's own MLP.

Both sides get the same network, update rule, batches, training rows and number of epochs.
"""

import time
import warnings
from collections.abc import Callable
from typing import Any

from sklearn.datasets import load_diabetes, load_digits
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.preprocessing import scale

from theano_wrapper.layers import MultiLayerPerceptron, MultiLayerRegression
from theano_wrapper.trainers import SGDTrainer

BATCH, EPOCHS = 32, 200


def compare(
    title: str, X: Any, y: Any, model: Callable[[], Any], rate: float, peer: Any, metric: str
) -> None:
    """Fit ``model()`` and ``peer``, and print their scores on rows that neither has seen."""
    X, X_test, y, y_test = train_test_split(X, y, test_size=0.2, random_state=0)
    X, X_val, y, y_val = train_test_split(X, y, test_size=0.15, random_state=0)
    print(f"\n{title}: {len(X)} rows to train on, {len(X_test)} held out, {EPOCHS} epochs")
    print(f"  {'':38}{metric:>10}{'fit, s':>10}")

    def report(name: str, estimator: Any, **validation: Any) -> None:
        started = time.perf_counter()
        estimator.fit(X, y, **validation)
        seconds = time.perf_counter() - started
        print(f"  {name:38}{estimator.score(X_test, y_test):10.3f}{seconds:10.3f}")

    for name in ("theano_wrapper, compiling to native", "theano_wrapper, already compiled"):
        trainer = SGDTrainer(
            model(), BATCH, rate, EPOCHS, float("inf"), random=0, solver="sgd", backend="native"
        )
        report(name, trainer, X_val=X_val, y_val=y_val)
    peer.set_params(solver="sgd", batch_size=BATCH, alpha=0, random_state=0)
    report("scikit-learn", peer.set_params(max_iter=EPOCHS, n_iter_no_change=EPOCHS))


def main() -> None:
    # Both sides are meant to use all their epochs.
    warnings.simplefilter("ignore", ConvergenceWarning)

    X, y = load_digits(return_X_y=True)
    peer = MLPClassifier((100,), "tanh", learning_rate_init=0.05)
    compare(
        "Digits, 64-100-10",
        X / 16,
        y,
        lambda: MultiLayerPerceptron(64, 100, 10, random=0),
        0.05,
        peer,
        "accuracy",
    )

    X, y = load_diabetes(return_X_y=True)
    # scikit-learn halves the squared error, so twice the rate takes the same steps.
    peer = MLPRegressor(hidden_layer_sizes=(16,), learning_rate_init=0.001)
    compare(
        "Diabetes, 10-16-1",
        scale(X),
        scale(y),
        lambda: MultiLayerRegression(10, 16, 1, random=0),
        0.0005,
        peer,
        "R2",
    )


if __name__ == "__main__":
    main()
