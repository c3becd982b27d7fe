"""Choosing each column's codes, and the features that ``graph.encoding`` makes of them."""

from typing import NamedTuple

import numpy as np

from theano_wrapper.graph.encoding import EQUAL, GAP, RAMP, SMOOTH

DAY = 86400.0

# Numbers share about this many ramps, since time and memory grow with them.
_RAMPS = 400
_EFFECT_BINS = 8
# A network leans first on its larger inputs, so a trend comes before its details.
_SMOOTH_GAIN = 1.5


class Code(NamedTuple):
    """``(value - centre) / scale``, after ``floor(value / unit) % period`` if there is a period."""

    column: int
    part: str = ""
    unit: float = 1.0
    period: float = 0.0
    centre: float = 0.0
    scale: float = 1.0

    def cycle(self, values: np.ndarray) -> np.ndarray:
        return np.floor(values / self.unit) % self.period if self.period else values

    def __call__(self, values: np.ndarray) -> np.ndarray:
        # Beyond float32's range a code is infinite, which every feature clips.
        with np.errstate(over="ignore"):
            return ((self.cycle(values) - self.centre) / self.scale).astype(np.float32)


class Feature(NamedTuple):
    """One entry of each vector that ``graph.encoding.encode`` takes, and a name."""

    name: str
    shape: int
    origin: float = 0.0
    slope: float = 1.0
    shift: float = 0.0
    gain: float = 1.0


def count_bins(rows: int, n_numbers: int) -> int:
    """Return how many bins a table of this size gives each of its numbers."""
    return int(np.clip(min(rows**0.5 / 2.5, _RAMPS / max(1, n_numbers)), 4, 32))


def date_parts(column: int) -> list[Code]:
    """Return the cycles of a date, which are coded beside the date itself."""
    cycles = {"weekday": (DAY, 7.0), "season": (DAY, 365.2425), "hour": (3600.0, 24.0)}
    return [Code(column, part, unit, period) for part, (unit, period) in cycles.items()]


def gap_features(values: np.ndarray) -> list[Feature]:
    """Return a flag for the gaps, if there are some."""
    share = float(np.isnan(values).mean())
    return [Feature("missing", GAP, shift=share)] if 0 < share < 1 else []


def level_features(numbers: np.ndarray, labels: list[str]) -> list[Feature]:
    """Return a flag for each level. Other levels raise none."""
    shares = np.bincount(np.nan_to_num(numbers).astype(np.intp)) / len(numbers)
    return [
        Feature(label, EQUAL, number, shift=shares[number])
        for number, label in enumerate(labels, 1)
        if shares[number] < 1
    ]


def number_features(code: Code, values: np.ndarray, n_bins: int) -> tuple[Code, list[Feature]]:
    """Return ``code`` with a robust scaling, and a smooth feature with a ramp across each bin."""
    ordered = np.sort(code.cycle(values))
    ordered = ordered[: np.searchsorted(ordered, np.nan)]
    if not len(ordered) or ordered[0] == ordered[-1]:
        return code, []

    def quantiles(shares: np.ndarray) -> np.ndarray:
        return ordered[np.rint(shares * (len(ordered) - 1)).astype(np.intp)]

    # Halves, so that no difference overflows.
    least, low, median, high, most = quantiles(np.linspace(0, 1, 5)) / 2
    scale = 2 * (high - low) if high > low else most - least
    code = code._replace(centre=2 * float(median), scale=float(min(scale, np.finfo(float).max)))
    ordered = np.clip(code._replace(period=0.0)(ordered), -1e30, 1e30)
    distinct = ordered[np.append(True, ordered[1:] != ordered[:-1])]
    if len(distinct) == 2:
        share = np.mean(ordered == distinct[1])
        slope = 1 / float(distinct[1] - distinct[0])
        return code, [Feature("", RAMP, distinct[0], slope, share)]
    edges = distinct
    if len(distinct) > n_bins + 1:
        edges = np.unique(quantiles(np.linspace(0, 1, n_bins + 1)))
        if len(edges) <= n_bins:
            # Ties took up bins, so spend the spare ones on the other values.
            spare = np.linspace(0, len(distinct) - 1, n_bins + 3 - len(edges))
            edges = np.union1d(edges, distinct[np.rint(spare).astype(np.intp)])
    widths = np.maximum(np.diff(edges), 1e-30)
    above = 1 - np.searchsorted(ordered, edges[:-1] + widths / 2) / len(ordered)
    # However many ramps there are, together they vary about as much as eight do.
    gain = min(1, (8 / len(widths)) ** 0.5)
    ramps = [
        Feature(f"bin{i}", RAMP, edges[i], 1 / widths[i], above[i], gain)
        for i in range(len(widths))
    ]
    return code, [Feature("", SMOOTH, gain=_SMOOTH_GAIN), *ramps]


def effect_features(code: Code, effects: np.ndarray) -> tuple[Code, list[Feature]]:
    """Return what ``number_features`` does, and a flag for a new value, whose effect is 0."""
    code, features = number_features(code, effects, _EFFECT_BINS)
    origin, share = code(np.zeros(1)).item(), float(np.mean(effects == 0))
    return code, [*features, Feature("new", EQUAL, origin, shift=share)]
