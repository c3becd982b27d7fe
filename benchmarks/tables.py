"""The tabular estimators against scikit-learn's HistGradientBoosting, both untuned.

python -m benchmarks.tables [--splits N] [TABLE ...]
python -m benchmarks.tables --scaling
"""

import argparse
import time
import tracemalloc
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import gmean
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import log_loss, root_mean_squared_error

import theano_wrapper
from benchmarks.table_tasks import HELD_OUT, TASKS, TUNING, split

# HistGradientBoosting refuses a category with more levels.
MOST_LEVELS = 255


def with_categories(train: pd.DataFrame, test: pd.DataFrame) -> list[pd.DataFrame]:
    """Turn text into categories of the commonest training levels, as boosting needs."""
    frames = [train.copy(), test.copy()]
    for name in train.select_dtypes(exclude=["number", "bool"]):
        levels = train[name].value_counts().index[:MOST_LEVELS]
        for frame in frames:
            frame[name] = pd.Categorical(frame[name].where(frame[name].isin(levels)), levels)
    return frames


def measure(model: Any, X: Any, y: Any, X_test: Any, y_test: Any) -> tuple[float, float]:
    """Return the test error (log loss or RMSE) and the seconds that fitting took."""
    started = time.perf_counter()
    model.fit(X, y)
    seconds = time.perf_counter() - started
    if hasattr(model, "classes_"):
        return log_loss(y_test, model.predict_proba(X_test), labels=model.classes_), seconds
    return root_mean_squared_error(y_test, model.predict(X_test)), seconds


def boosting(classify: bool, seed: int, X: Any, y: Any, X_test: Any, y_test: Any) -> Any:
    kind = HistGradientBoostingClassifier if classify else HistGradientBoostingRegressor
    X, X_test = with_categories(X, X_test)
    model = kind(early_stopping=True, max_iter=1000, random_state=seed)
    return measure(model, X, y, X_test, y_test)


def ours(classify: bool, seed: int, *data: Any) -> Any:
    kind = theano_wrapper.TabularClassifier if classify else theano_wrapper.TabularRegressor
    return measure(kind(random_state=seed), *data)


def compare(names: list[str], splits: int) -> None:
    """Print each table's errors and times. A first split includes our compiling."""
    print(
        f"{'table':14}{'error':>11}{'boosting':>11}{'ratio':>7}"
        f"{'seconds':>9}{'boosting':>9}{'ratio':>7}{'first':>7}"
    )
    errors, times, first_times = {}, {}, {}
    for name in names:
        task, runs = TASKS[name], []
        for seed in range(splits):
            data = split(task, seed)
            runs.append([fit(task.classify, seed, *data) for fit in (ours, boosting)])
        (error, seconds), (their_error, their_seconds) = np.mean(runs, axis=0)
        errors[name], times[name] = error / their_error, seconds / their_seconds
        first_times[name] = runs[0][0][1] / runs[0][1][1]
        print(
            f"{name:14}{error:11.4g}{their_error:11.4g}{errors[name]:7.3f}"
            f"{seconds:9.2f}{their_seconds:9.2f}{times[name]:7.1f}{first_times[name]:7.1f}",
            flush=True,
        )
    for title, group in {"tuning": TUNING, "held out": HELD_OUT, "all": TASKS}.items():
        if chosen := [name for name in names if name in group]:
            error, seconds, first = ([r[n] for n in chosen] for r in (errors, times, first_times))
            print(
                f"{title}: error ratio {gmean(error):.3f} (worst {max(error):.3f}), median time "
                f"ratio {np.median(seconds):.1f} ({np.median(first):.1f} on first splits)"
            )


def synthetic(rows: int, seed: int) -> tuple[pd.DataFrame, np.ndarray]:
    """Friedman's first function of 5 columns, beside 45 of noise."""
    random = np.random.default_rng(seed)
    x = random.random((rows, 50), np.float32)
    y = 10 * np.sin(np.pi * x[:, 0] * x[:, 1]) + 20 * (x[:, 2] - 0.5) ** 2 + x[:, 3:5] @ [10, 5]
    return pd.DataFrame(x).add_prefix("x"), y + random.normal(size=rows)


def scaling() -> None:
    """Print error, time and peak memory as the rows grow."""
    test = synthetic(20_000, 1)
    for rows in (100, 10_000, 100_000, 1_000_000):
        train = synthetic(rows, 0)
        their_error, their_seconds = boosting(False, 0, *train, *test)
        error, seconds = ours(False, 0, *train, *test)
        # Tracing slows Python, so memory gets a fit of its own.
        tracemalloc.start()
        ours(False, 0, *train, *test)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print(
            f"{rows:9,} rows: error ratio {error / their_error:.3f}, {seconds:.1f} s against "
            f"{their_seconds:.1f} s, peak {peak / 1e6:.0f} MB for {rows * 200 / 1e6:g} MB of data",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(TASKS))
    parser.add_argument("--splits", type=int, default=3)
    parser.add_argument("--scaling", action="store_true")
    arguments = parser.parse_args()
    scaling() if arguments.scaling else compare(arguments.tables, arguments.splits)
