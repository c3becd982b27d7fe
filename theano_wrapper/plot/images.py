"""The first layer's weights as images."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from theano_wrapper.checks import check_count, import_extra
from theano_wrapper.estimators.tabular.ensemble import TabularEnsemble
from theano_wrapper.plot.drawing import COLOURS, largest, new_axes, shorten
from theano_wrapper.plot.reading import last_step, read_network

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def _mosaic(W: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Lay each column of ``W`` out as an image, with NaN between the images."""
    (height, width), count = shape, W.shape[1]
    across = min(count, math.ceil(math.sqrt(1.5 * count * height / width)))
    down = math.ceil(count / across)
    tiles = np.full((down * across, height + 1, width + 1), np.nan)
    tiles[:count, :height, :width] = W.T.reshape(count, height, width)
    rows = tiles.reshape(down, across, height + 1, width + 1).swapaxes(1, 2)
    return rows.reshape(down * (height + 1), -1)[:-1, :-1]


def weights(
    model: Any,
    shape: tuple[int, int] | None = None,
    *,
    max_units: int = 64,
    member: int = 0,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw the first layer's weights as an image for each unit, on one colour scale.

    Parameters
    ----------
    model : fitted trainer or estimator, layer, or bob Machine
    shape : (height, width), optional
        Of a row seen as an image. By default 25 or more features make a square if they can.
        Otherwise, and for raw tables, the picture is one heat map of features by units.
    max_units : int, default=64
        The most units to show, from the first.
    member : int, default=0
        Which network of a tabular estimator to draw.
    ax : matplotlib Axes, optional
        Where to draw. By default, in a new figure.

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from theano_wrapper import layers, plot
    >>> plot.weights(layers.AutoEncoder(64, 100), (8, 8), ax=Figure().subplots()).get_title()
    'First-layer weights: 64 of 100 units'
    """
    matplotlib, net = import_extra("matplotlib", "plot"), read_network(model, member)
    n_in, n_units = net.matrices[0].shape
    W, side = net.matrices[0][:, : check_count("max_units", max_units)], math.isqrt(n_in)
    if shape is not None:
        sides = shape.tolist() if isinstance(shape, np.ndarray) else shape
        paired = isinstance(sides, list | tuple) and len(sides) == 2
        if not paired or math.prod(check_count("Each side in shape", n) for n in sides) != n_in:
            raise ValueError(f"shape must be (height, width) with {n_in} pixels, got {shape!r}.")
    elif side >= 5 and side**2 == n_in and not isinstance(last_step(model), TabularEnsemble):
        shape = side, side
    ax, limit = new_axes(ax, height=4.4), largest(W) or 1.0
    colours = matplotlib.colormaps[COLOURS].with_extremes(bad="0.35")
    style: dict[str, Any] = {"cmap": colours, "vmin": -limit, "vmax": limit}
    if shape is not None:
        image = ax.imshow(_mosaic(W, shape), interpolation="nearest", **style)
        ax.set(xticks=[], yticks=[])
    else:
        image = ax.imshow(W, aspect="auto", interpolation="nearest", **style)
        ax.set(xlabel="Unit", ylabel="Feature")
        ax.locator_params(integer=True, min_n_ticks=1)
        if net.features is not None and len(net.features) == n_in:
            rows = range(0, n_in, math.ceil(n_in / 30))
            ax.set_yticks(rows, [shorten(net.features[i]) for i in rows], size=8, parse_math=False)
    share = f"{W.shape[1]} of " if W.shape[1] < n_units else ""
    ax.set_title(f"First-layer weights: {share}{n_units:,} unit{'s' * (n_units > 1)}")
    ax.figure.colorbar(image, cax=ax.inset_axes((1.03, 0, 0.03, 1)))
    return ax
