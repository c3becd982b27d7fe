"""Whole fits of MLPClassifier and MLPRegressor beside every peer. It also draws the chart."""

import math
import warnings
from pathlib import Path
from statistics import geometric_mean

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from benchmarks import peers
from benchmarks.timing import header, race, row
from benchmarks.workloads import CORE, FLOAT64, VARIED, Workload

CHART = Path(__file__).parents[1] / "docs" / "training-speed.png"


def check_learning(w: Workload, losses: dict[str, float]) -> None:
    """Raise unless every side beats a blind guess, and ours learns about as much as the rest."""
    blind = 0.5 if w.regression else math.log(w.sizes[-1])
    gains = {name: blind - loss for name, loss in losses.items()}
    if not min(gains.values()) > 0.7 * np.median(list(gains.values())) > 0:
        raise AssertionError(f"On {w}, some side did not learn: {losses}, from {blind:.3f}.")


def run(w: Workload) -> dict[str, float]:
    """Return the seconds that each side takes for the whole fit."""
    X, y = w.data()
    made = {name: make(w, X, y) for name, make in {"ours": peers.ours, **peers.PEERS}.items()}
    fits = {name: fit for name, fit in made.items() if fit}
    check_learning(w, {name: fit() for name, fit in fits.items()})
    if w.sizes[1] >= 256 and w.batch >= 100:
        square = np.ones((2048, 2048), w.dtype)
        fits["gemm"] = lambda: square @ square  # type: ignore[assignment]
    return race(fits)


def draw(ratios: dict[Workload, float]) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 6.5), layout="constrained")
    ax = figure.subplots()
    ax.bar_label(ax.barh(list(map(str, ratios)), list(ratios.values())), fmt="%.1fx", padding=3)
    ax.axvline(1, color="black", linewidth=1)
    ax.invert_yaxis()
    ax.margins(x=0.1, y=0.02)
    ax.set_xlabel("Training speed over that of the fastest peer")
    figure.savefig(CHART, dpi=100)


def main() -> None:
    warnings.simplefilter("ignore", ConvergenceWarning)
    header("Workload", "Our epoch, ms", *peers.PEERS)
    fastest, against_sklearn, shares = {}, {}, {}
    for w in [*CORE, *VARIED, *FLOAT64]:
        times = run(w)
        ratios = {name: times[name] / times["ours"] for name in peers.PEERS if name in times}
        cells = [f"{ratios[name]:.1f}x" if name in ratios else "" for name in peers.PEERS]
        row([w, f"{times['ours'] / w.epochs * 1e3:.2f}", *cells])
        fastest[w] = min(ratios.values())
        if "scikit-learn" in ratios:
            against_sklearn[w] = ratios["scikit-learn"]
        if "gemm" in times:
            shares[w] = (w.flops / times["ours"], 2 * 2048**3 / times["gemm"])

    mean, least = geometric_mean(fastest.values()), min(fastest.values())
    print(f"\nAgainst the fastest peer: geometric mean {mean:.2f}x, least {least:.2f}x")
    for dtype in ("float32", "float64"):
        mean = geometric_mean(r for w, r in against_sklearn.items() if w.dtype == dtype)
        print(f"Against scikit-learn in {dtype}: geometric mean {mean:.1f}x")
    for w, (rate, peak) in shares.items():
        print(f"{w}: {rate / 1e9:.0f} GFLOP/s, {rate / peak:.0%} of a large BLAS product")
    draw(fastest)


if __name__ == "__main__":
    main()
