"""Turning ``class_weight`` into a weight for each row."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from theano_wrapper.checks import check_number

_FLAGS = np.array([0, 1])


def class_factors(
    class_weight: Any, classes: np.ndarray, numbers: np.ndarray, weights: np.ndarray | None
) -> np.ndarray | None:
    """Return the weight of each class, or None if ``class_weight`` is None.

    Parameters
    ----------
    class_weight : "balanced", mapping from label to weight, or None
        For multilabel targets, "balanced" or a list with a mapping from 0 and 1 for each label.
    classes : array of shape (n_classes,)
    numbers : array of shape (rows,) or (rows, n_labels)
        Each row's position in ``classes``, or its 0 or 1 for each label.
    weights : array of shape (rows,), optional
        Sample weights, which "balanced" counts in.

    Returns
    -------
    array of shape (n_classes,) or (n_labels, 2), or None
    """
    if class_weight is None:
        return None
    balanced = isinstance(class_weight, str) and class_weight == "balanced"
    if numbers.ndim == 2:
        each = [class_weight] * len(classes) if balanced else class_weight
        if isinstance(each, str) or not isinstance(each, Sequence) or len(each) != len(classes):
            raise ValueError(
                'For multilabel y, class_weight must be "balanced" or a list of one '
                f"{{0: weight, 1: weight}} for each of {len(classes)} labels, got {class_weight!r}."
            )
        columns = zip(each, numbers.T.astype(np.int64), strict=True)
        return np.array([class_factors(one or {}, _FLAGS, y, weights) for one, y in columns])
    if balanced:
        totals = np.bincount(numbers, weights, len(classes))
        share = totals.sum() / max(1, np.count_nonzero(totals))
        return share / np.where(totals > 0, totals, np.inf)
    if not isinstance(class_weight, Mapping):
        raise ValueError(
            'class_weight must be "balanced", a dict from label to weight, or None, '
            f"got {class_weight!r}."
        )
    labels = classes.tolist()
    if classes.dtype.kind in "mM":
        # Equal times of different types or units need not hash alike.
        class_weight = {np.array(k, classes.dtype).item(): w for k, w in class_weight.items()}
    # A fold may lack a class, so a spare key is a mistake only if some class goes without.
    spare = set(class_weight) - set(labels)
    if spare and set(labels) - set(class_weight):
        raise ValueError(f"class_weight names {list(spare)}, but the classes are {labels}.")
    return np.array([check_number(f"class_weight[{c!r}]", class_weight.get(c, 1)) for c in labels])


def weigh_classes(
    factors: np.ndarray | None, numbers: np.ndarray, weights: np.ndarray | None
) -> np.ndarray | None:
    """Return ``weights`` times the factor of each row's class, or of each of its labels."""
    if factors is None:
        return weights
    if numbers.ndim == 2:
        by_class = np.where(numbers, factors[:, 1], factors[:, 0]).prod(axis=1)
    else:
        by_class = factors[numbers]
    return by_class if weights is None else by_class * weights
