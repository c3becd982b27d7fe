"""Penalised costs."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pytensor

from theano_wrapper.checks import check_number
from theano_wrapper.graph.penalties import l1, l2
from theano_wrapper.graph.structure import Tensor


@dataclass(frozen=True)
class L1L2:
    """The function from a model to its penalised cost, as ``l1_l2_reg`` returns it.

    Examples
    --------
    >>> from theano_wrapper.trainers import l1_l2_reg
    >>> l1_l2_reg(l2_reg=0.01)
    L1L2(l1_reg=0.0, l2_reg=0.01)
    """

    l1_reg: float = 0.0
    l2_reg: float = 0.0001

    def __post_init__(self) -> None:
        check_number("l1_reg", self.l1_reg)
        check_number("l2_reg", self.l2_reg)

    def __call__(self, clf: Any) -> Tensor:
        if not isinstance(getattr(clf, "cost", None), Tensor) or not hasattr(clf, "params"):
            raise TypeError(
                f"l1_l2_reg needs a model with a symbolic cost and params, got {clf!r}."
            )
        # A model whose weights are vectors has only scalars for biases.
        rank = min(2, max([1, *(p.ndim for p in clf.params)]))
        weights = getattr(clf, "weights", None) or [p for p in clf.params if p.ndim >= rank]
        if not weights:
            raise ValueError(
                f"{type(clf).__name__} has only scalars among its params. "
                "List the parameters to penalise in an attribute named weights."
            )
        # Shared, not constant, so that a search over the strengths compiles once.
        strengths = [pytensor.shared(np.array(v, clf.cost.dtype), k) for k, v in vars(self).items()]
        cost = clf.cost + strengths[0] * l1(weights) + strengths[1] * l2(weights)
        cost.name, cost.tag.regularizer = repr(self), self
        return cost


def l1_l2_reg(clf: Any = None, l1_reg: float | None = None, l2_reg: float | None = None) -> Any:
    """Return ``clf.cost + l1_reg * sum(abs(W)) + l2_reg * sum(W**2)`` over the weight matrices.

    Parameters
    ----------
    clf : model, optional
        Without it, the result is a picklable function from a model to that expression, and the
        strengths may come first: ``l1_l2_reg(0.001, 0.01)``.
    l1_reg : float, default=0.0
    l2_reg : float, default=0.0001

    Returns
    -------
    cost : symbolic scalar or L1L2
        Trainers take either as ``reg``, and layers take the function as ``regularizer_fn``.

    Examples
    --------
    >>> from theano_wrapper.layers import LogisticRegression
    >>> from theano_wrapper.trainers import EpochTrainer, l1_l2_reg
    >>> clf = LogisticRegression(4, 3)
    >>> trainer = EpochTrainer(clf, reg=l1_l2_reg(clf, 0.0001, 0.001))
    """
    if isinstance(clf, Real):
        if l1_reg is not None and l2_reg is not None:
            raise TypeError(f"l1_l2_reg takes a model and two strengths, got {clf!r} as the model.")
        clf, l1_reg, l2_reg = None, float(clf), l1_reg if l2_reg is None else l2_reg
    penalty = L1L2(0.0 if l1_reg is None else l1_reg, 0.0001 if l2_reg is None else l2_reg)
    return penalty if clf is None else penalty(clf)


def as_regularizer(reg: Any) -> Any:
    """Return the function behind an expression from ``l1_l2_reg``, and anything else as it is."""
    return getattr(reg.tag, "regularizer", reg) if isinstance(reg, Tensor) else reg
