"""Learning-rate schedules. Each gives the factor on the initial rate for the next epoch.

``progress`` maps names to float64 scalars: the ``epoch`` just ended (from 1), ``max_epochs``,
the rows ``seen`` so far, ``power_t``, the present ``factor``, and whether training has ``stalled``.
"""

import math
from collections.abc import Callable, Mapping

import pytensor.tensor as pt

from theano_wrapper.graph.structure import Tensor

Progress = Mapping[str, Tensor]

# The adaptive schedule lets a stalled fit go on while its rate is above this.
SMALLEST_RATE = 1e-6


def constant(progress: Progress) -> Tensor:
    """No change."""
    return progress["factor"]


def invscaling(progress: Progress) -> Tensor:
    """``1 / (seen + 1)**power_t``."""
    return 1 / (progress["seen"] + 1) ** progress["power_t"]


def adaptive(progress: Progress) -> Tensor:
    """A fifth of the rate, each time that training stalls."""
    return pt.switch(progress["stalled"], progress["factor"] / 5, progress["factor"])


def cosine(progress: Progress) -> Tensor:
    """Half a cosine wave, from 1 to 0 over ``max_epochs``. Further epochs start it again."""
    turns = progress["epoch"] / progress["max_epochs"]
    return (1 + pt.cos(math.pi * (turns - pt.floor(turns)))) / 2


SCHEDULES: dict[str, Callable[[Progress], Tensor]] = {
    "constant": constant,
    "invscaling": invscaling,
    "adaptive": adaptive,
    "cosine": cosine,
}
