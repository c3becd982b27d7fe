"""Catching slips in a classifier's labels, which would otherwise become classes of their own."""

from collections import Counter

import numpy as np

from theano_wrapper.estimators.tabular.columns import COMMON_CODE, SHORT_CODE
from theano_wrapper.estimators.tabular.spelling import fold, tidy

# Fewer than for a cell, since a class may well be called "NA" or "null".
_BLANKS = {"", "?", "nan", "<na>", "#n/a"}


def check_spelling(labels: np.ndarray) -> None:
    """Raise if a text label is blank, or differs from another only in spacing or case.

    Merging them instead would make every score against the same labels wrong.
    """
    if labels.dtype.kind not in "OU":
        return
    counts = Counter(label for label in labels.tolist() if isinstance(label, str))
    seen: dict[str, list[str]] = {}
    for label in sorted(counts):
        if (key := fold(label)) in _BLANKS:
            raise ValueError(
                f"y has the label {label!r}, which looks like a missing value. Drop those rows, "
                "or give the class another name."
            )
        for other in seen.setdefault(key, []):
            codes = len(key) <= SHORT_CODE and min(counts[label], counts[other]) >= COMMON_CODE
            if not codes or tidy(label) == tidy(other):
                raise ValueError(
                    f"y has the labels {other!r} and {label!r}, which differ only in spacing or "
                    "case. Spell each class one way, as y.str.strip().str.lower() does, or number "
                    "the classes if they really differ."
                )
        seen[key].append(label)
