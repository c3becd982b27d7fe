"""Stopping rules, applied after each epoch to a watched loss and the best one before it.

A rule keeps one float64 ``counter``, which starts at 0. It returns whether training has stalled,
the new counter, and the counter to go on with if a schedule grants a stalled fit more time.
"""

from collections.abc import Callable, Mapping

import pytensor.tensor as pt

from theano_wrapper.graph.structure import Tensor

Verdict = tuple[Tensor, Tensor, Tensor]


def patience(loss: Tensor, best: Tensor, counter: Tensor, now: Mapping[str, Tensor]) -> Verdict:
    """Wait ``patience`` updates, or ``p_inc`` times those up to the last marked improvement."""
    step = now["step"]
    marked = pt.isinf(best) | (loss < best - (1 - now["imp_thresh"]) * pt.abs(best))
    extended = pt.maximum(counter, step * now["p_inc"])
    counter = pt.switch(marked, extended, counter)
    return step >= pt.maximum(counter, now["patience"]), counter, step + now["patience"]


def plateau(loss: Tensor, best: Tensor, counter: Tensor, now: Mapping[str, Tensor]) -> Verdict:
    """Stall after more than ``n_iter_no_change`` epochs in a row that gain less than ``tol``."""
    counter = pt.switch(loss <= best - now["tol"], 0, counter + 1)
    return counter > now["n_iter_no_change"], counter, pt.zeros_like(counter)


STOPPING: dict[str, Callable[[Tensor, Tensor, Tensor, Mapping[str, Tensor]], Verdict]] = {
    "patience": patience,
    "plateau": plateau,
}
