"""The diagram of a network."""

from typing import TYPE_CHECKING, Any

import numpy as np

from theano_wrapper.checks import check_count, import_extra
from theano_wrapper.plot.drawing import COLOURS, largest, new_axes, shorten
from theano_wrapper.plot.reading import read_network

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# A deeper network is drawn without its middle layers.
_MOST_LAYERS = 12


def _ends(count: int, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Return which of ``count`` things to draw, and their places, with a gap for the others."""
    if count <= most:
        return np.arange(count), np.arange(count)
    places = np.delete(np.arange(most + 1), most // 2)
    return np.where(places < most // 2, places, places + count - most - 1), places


def network(
    model: Any, *, max_units: int = 12, member: int = 0, ax: "Axes | None" = None
) -> "Axes":
    """Draw the layers as columns of units, joined by red positive and blue negative weights.

    Parameters
    ----------
    model : fitted trainer or estimator, layer, or bob Machine
    max_units : int, default=12
        A wider layer shows only its first and last units. Its caption gives the full width.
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
    >>> model = layers.MultiLayerPerceptron(64, 100, 10, random=0)
    >>> plot.network(model, ax=Figure().subplots()).get_title()
    '64-100-10'
    """
    matplotlib = import_extra("matplotlib", "plot")
    net, max_units = read_network(model, member), check_count("max_units", max_units, 2)
    if not net.chained:
        raise ValueError("The diagram needs a chain of dense layers, and this model has branches.")
    sizes = [len(net.matrices[0]), *[W.shape[1] for W in net.matrices]]
    shown = dict(zip(*_ends(len(sizes), _MOST_LAYERS), strict=True))
    units = {i: _ends(sizes[i], max_units) for i in shown}
    heights = {i: places[-1] / 2 - places for i, (_, places) in units.items()}
    span, last = max(y[0] for y in heights.values()), len(sizes) - 1
    ax = new_axes(ax, max(6.4, 0.85 * len(shown)), max(4.0, 0.6 * span))
    text: dict[str, Any] = {"va": "center", "fontsize": 8, "parse_math": False}

    for i, x in shown.items():
        ax.scatter([x] * len(heights[i]), heights[i], 90, "white", edgecolors="0.2", zorder=3)
        if sizes[i] > max_units:
            gap = max_units / 2 - max_units // 2
            ax.scatter([x] * 3, gap + np.array([-0.25, 0, 0.25]), 3, "0.2", zorder=3)
        if i + 1 in shown:
            W = net.matrices[i][np.ix_(units[i][0], units[i + 1][0])].ravel()
            W = np.nan_to_num(W / (largest(W) or 1))
            lines = np.array([[(x, a), (x + 1, b)] for a in heights[i] for b in heights[i + 1]])
            order = np.argsort(abs(W))
            colours = matplotlib.colormaps[COLOURS](0.5 + 0.4 * W[order] + 0.08 * np.sign(W[order]))
            colours[W[order] == 0] = 0.8, 0.8, 0.8, 1
            collection = import_extra("matplotlib.collections", "plot").LineCollection
            ax.add_collection(collection(lines[order], colors=colours, lw=0.4 + abs(W[order])))
        elif i < last:
            ax.text(x + 1, 0, f"{len(sizes) - len(shown)}\nmore\nlayers", ha="center", **text)

    for i, names, side in ((0, net.features, -1), (last, net.classes, 1)):
        if names is not None and len(names) == sizes[i]:
            for unit, y in zip(units[i][0], heights[i], strict=True):
                place: dict[str, Any] = {"xytext": (9 * side, 0), "textcoords": "offset points"}
                align = "left" if side > 0 else "right"
                ax.annotate(shorten(names[unit]), (shown[i], y), ha=align, **place, **text)
    captions = [f"{sizes[i]:,}\n{shorten(net.activations[i - 1]) if i else 'input'}" for i in shown]
    ax.set_xticks(list(shown.values()), captions, fontsize=9, parse_math=False)
    ax.set(xlim=(-0.15, shown[last] + 0.15), ylim=(-span - 0.6, span + 0.6), yticks=[])
    ax.set_title("-".join(map(str, sizes)) if len(sizes) < 8 else f"{last} layers")
    ax.tick_params(length=0)
    ax.set_frame_on(False)
    return ax
