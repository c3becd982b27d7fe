"""One epoch over a large memmap: the anonymous memory that it adds, and its rate. Linux only."""

import argparse
import re
import tempfile
import threading
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from benchmarks.timing import race
from theano_wrapper import MLPClassifier

WIDTH, CLASSES, PIECE = 256, 10, 2**16


def anonymous_mb() -> float:
    return int(re.findall(r"RssAnon:\s+(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def added_mb(run: Callable[[], object]) -> float:
    """Return the most anonymous memory that ``run`` adds, sampled every 5 ms."""
    samples, done = [anonymous_mb()], threading.Event()

    def watch() -> None:
        while not done.wait(0.005):
            samples.append(anonymous_mb())

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        run()
    finally:
        done.set()
        watcher.join()
    return max(samples) - samples[0]


def write(folder: Path, pieces: int) -> list[np.ndarray]:
    """Write X and y, sorted by class, and map them."""
    random = np.random.default_rng(0)
    noise, centres = (random.standard_normal((n, WIDTH), np.float32) for n in (PIECE, CLASSES))
    with open(folder / "X", "wb") as rows, open(folder / "y", "wb") as labels:
        for piece in range(pieces):
            label = piece * CLASSES // pieces
            (noise + centres[label] / 4).tofile(rows)
            np.full(PIECE, label, np.int64).tofile(labels)
    X = np.memmap(folder / "X", np.float32, "r").reshape(-1, WIDTH)
    return [X, np.memmap(folder / "y", np.int64, "r")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gb", type=float, default=4)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    model = MLPClassifier(max_iter=1, early_stopping=True, random_state=0)
    with tempfile.TemporaryDirectory() as folder:
        X, y = write(Path(folder), round(options.gb * 2**30 / (4 * WIDTH * PIECE)))
        added = added_mb(lambda: model.fit(X, y))
        print(f"One epoch over {X.nbytes / 2**30:.1f} GB adds {added:.0f} MB")
        print(f"Validation accuracy: {model.validation_scores_[0]:.3f}", flush=True)
        rows, labels = np.array(X), np.array(y)
        fits = {"file": lambda: model.fit(X, y), "memory": lambda: model.fit(rows, labels)}
        times = race(fits, options.rounds)
        print(f"It runs at {times['memory'] / times['file']:.0%} of the rate in memory")


if __name__ == "__main__":
    main()
