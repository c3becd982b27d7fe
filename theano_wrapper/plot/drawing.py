"""What the pictures have in common."""

from typing import TYPE_CHECKING, Any

import numpy as np

from theano_wrapper.checks import import_extra

if TYPE_CHECKING:
    from matplotlib.axes import Axes

COLOURS = "RdBu_r"


def new_axes(ax: "Axes | None", width: float = 6.4, height: float = 4.0) -> "Axes":
    """Return ``ax``, or the axes of a new figure of this size in inches."""
    if ax is None:
        pyplot = import_extra("matplotlib.pyplot", "plot")
        return pyplot.subplots(figsize=(width, height), layout="constrained")[1]
    if not isinstance(ax, import_extra("matplotlib.axes", "plot").Axes):
        raise TypeError(f"ax must be one matplotlib Axes, got {type(ax).__name__}.")
    return ax


def shorten(name: Any) -> str:
    """Return a name on one line, without its middle if it is long."""
    # Control characters have no glyph, and make an SVG file invalid.
    text = "".join(c if c.isprintable() else "\ufffd" for c in " ".join(str(name).split()))
    return text if len(text) <= 24 else f"{text[:12]}…{text[-11:]}"


def largest(values: np.ndarray) -> float:
    """Return the largest finite magnitude."""
    return float(np.abs(values[np.isfinite(values)]).max(initial=0))
