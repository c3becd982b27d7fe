"""Timing contenders side by side on a noisy machine."""

import statistics
import time
from collections.abc import Callable, Iterable, Mapping

# Thread pools spin for a while after a call, and would slow whoever runs next.
SETTLE_SECONDS = 0.15


def race(
    contenders: Mapping[str, Callable[[], object]], rounds: int = 5, calls: int = 1
) -> dict[str, float]:
    """Return each contender's median seconds per call, taking turns after one warm-up call."""
    for run in contenders.values():
        run()
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, run in contenders.items():
            time.sleep(SETTLE_SECONDS)
            start = time.perf_counter()
            for _ in range(calls):
                run()
            times[name].append((time.perf_counter() - start) / calls)
    return {name: statistics.median(values) for name, values in times.items()}


def row(cells: Iterable[object]) -> None:
    """Print a row of a Markdown table."""
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*titles: str) -> None:
    """Print the head of a Markdown table."""
    print()
    row(titles)
    row(["---"] * len(titles))
