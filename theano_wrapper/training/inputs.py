"""Checking and converting data. The checks are scikit-learn's."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import check_array, column_or_1d, validate_data

from theano_wrapper.backends import Rows

ALL_ZERO = "Sample weights are all zero: at least one must be a non-zero number."


def _is_ready(array: Any, dtype: Any, finite: bool = True) -> bool:
    """Tell whether scikit-learn's checks, which outlast a small job, would change nothing."""
    if type(array) is not np.ndarray or not array.size or not array.flags.c_contiguous:
        return False
    if dtype is None:
        if array.dtype.kind != "f":
            return array.dtype.kind in "iubU"
    elif not (array.dtype in dtype if type(dtype) is list else array.dtype == dtype):
        return False
    if not finite:
        return True
    with np.errstate(all="ignore"):
        return math.isfinite(array.sum())


def check_unmasked(values: Any, name: str) -> None:
    """Refuse masked entries, which NumPy and scikit-learn would read as if they were there."""
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        raise ValueError(f"{name} has masked entries. Fill them, or drop their rows.")


def _check_numbers(values: Any, name: str) -> None:
    """Refuse what scikit-learn would turn into numbers that mean something else."""
    check_unmasked(values, name)
    if any(getattr(dtype, "kind", "") in ("m", "M") for dtype in _dtypes(values)):
        raise ValueError(f"{name} holds dates or durations. Convert them to numbers, such as days.")


def _dtypes(values: Any) -> list[Any]:
    if isinstance(values, list | tuple):
        return [getattr(value, "dtype", None) for value in values[:1]]
    return [values.dtype] if hasattr(values, "dtype") else list(getattr(values, "dtypes", ()))


def check_features(estimator: Any, X: Any, dtype: Any, *, reset: bool, finite: bool = True) -> Any:
    """Return X as a C-ordered or CSR matrix of ``dtype``, or of one of a list of dtypes.

    With ``reset`` the estimator records X's width and column names; otherwise they must match.
    Pass ``finite=False`` when an ``Evaluator`` will read X, since that looks for NaN as it goes.
    """
    if _is_ready(X, dtype, finite) and X.ndim == 2 and not hasattr(estimator, "feature_names_in_"):
        if reset:
            estimator.n_features_in_ = X.shape[1]
        if X.shape[1] == estimator.n_features_in_:
            return X
    _check_numbers(X, "X")
    X = validate_data(
        estimator,
        X,
        reset=reset,
        accept_sparse="csr",
        dtype=dtype,
        order="C",
        ensure_all_finite=finite,
    )
    if sparse.issparse(X):
        # A shallow copy, since the check may prune or recast what it is given.
        sparse.csr_array((X.data, X.indices, X.indptr), shape=X.shape).check_format()
    return X


def check_length(n_rows: int, length: int, name: str) -> None:
    """Raise unless the array ``name`` has an entry for each row of X."""
    if length != n_rows:
        raise ValueError(
            "Found input variables with inconsistent numbers of samples: "
            f"X has {n_rows} rows, but {name} has {length}."
        )


def _plain_labels(y: Any, name: str) -> Any:
    """Keep nullable or boxed integers and booleans, which scikit-learn makes floats or refuses."""
    check_unmasked(y, name)
    labels = np.asarray(y)
    if labels.dtype.kind in "mM" and np.isnat(labels).any():
        raise ValueError(f"{name} has missing labels: it contains NaT.")
    if labels.dtype.kind == "T":
        y = labels = labels.astype(object)
    # NumPy makes text of the numbers and gaps in a list that also holds text.
    if labels.dtype == object or (labels.dtype.kind == "U" and isinstance(y, list | tuple)):
        types = set(map(type, np.asarray(y, object).flat))
        numbers = all(issubclass(kind, Real | np.bool_) for kind in types)
        if not numbers and not all(issubclass(kind, str) for kind in types):
            names = sorted(kind.__name__ for kind in types)
            raise ValueError(
                f"{name} must hold text or numbers, not both, and none missing, got {names}."
            )
        if numbers:
            y = labels = np.array(labels.tolist())
    return labels if labels.dtype.kind in "iub" else y


def check_targets(X: Any, y: Any, dtype: Any, name: str = "y") -> np.ndarray:
    """Return ``y`` as a finite array of one or two axes. A ``dtype`` of None keeps labels as is."""
    if y is None:
        raise ValueError(f"This model requires {name} to be passed, but the target y is None.")
    if dtype is None and not sparse.issparse(y):
        y = _plain_labels(y, name)
    if not _is_ready(y, dtype) or y.ndim not in (1, 2):
        if dtype is not None:
            _check_numbers(y, name)
        y = check_array(y, ensure_2d=False, dtype=dtype, order="C", input_name=name)
    check_length(X.shape[0], y.shape[0], name)
    return y


def check_classes(classes: Any) -> np.ndarray:
    """Return the labels that a caller declares, as a vector."""
    classes = np.ravel(classes)
    return check_targets(classes, classes, None, "classes")


def flatten_column(y: np.ndarray) -> np.ndarray:
    """Return a ``y`` of one column as a vector, with the warning that scikit-learn asks for."""
    return column_or_1d(y, warn=True) if y.shape[1:] == (1,) else y


def check_weights(X: Any, sample_weight: Any, dtype: Any) -> np.ndarray | None:
    """Return one finite, non-negative weight for each row of X, or None."""
    if sample_weight is None:
        return None
    if np.isscalar(sample_weight):
        sample_weight = np.full(X.shape[0], sample_weight)
    weights = sample_weight
    if not _is_ready(weights, dtype) or weights.min() < 0:
        _check_numbers(weights, "sample_weight")
        weights = check_array(
            weights,
            ensure_2d=False,
            dtype=dtype,
            order="C",
            ensure_non_negative=True,
            input_name="sample_weight",
        )
    if weights.ndim != 1:
        raise ValueError(f"Sample weights must be 1D array or scalar, got shape {weights.shape}.")
    check_length(X.shape[0], len(weights), "sample_weight")
    return weights


def check_validation(X_val: Any, y_val: Any, sample_weight_val: Any = None) -> None:
    """Raise if there are validation targets or weights, but no rows for them."""
    for name, value in (("y_val", y_val), ("sample_weight_val", sample_weight_val)):
        if X_val is None and value is not None:
            raise ValueError(f"{name} was given without X_val.")


def weighted_rows(arrays: Sequence[Any], weights: np.ndarray | None) -> Rows:
    """Return ``arrays`` and any ``weights`` as ``Rows`` that leave out those of weight zero."""
    if weights is None:
        return Rows.all(*arrays)
    order = np.flatnonzero(weights)
    if not len(order):
        raise ValueError(ALL_ZERO)
    return Rows((*arrays, weights), order)


def match_storage(rows: Rows, model: Rows) -> Rows:
    """Return ``rows`` with X dense or CSR as it is in ``model``, since one program reads both."""
    X, *rest = rows.arrays
    if sparse.issparse(X) == sparse.issparse(model.arrays[0]):
        return rows
    return Rows([X.toarray() if sparse.issparse(X) else sparse.csr_array(X), *rest], rows.order)


def distinct(labels: np.ndarray) -> np.ndarray:
    """Return the sorted distinct values in a vector of labels."""
    try:
        return np.unique(labels)
    except TypeError as error:
        kinds = sorted({type(label).__name__ for label in labels})
        raise ValueError(f"Labels must be of one type, with none missing, got {kinds}.") from error


def sorted_classes(labels: np.ndarray) -> np.ndarray:
    """Return the distinct values in a vector of labels, which must number two or more."""
    classes = distinct(labels)
    if classes.dtype.kind not in "iubU":
        kind = type_of_target(labels, "y")
        if kind not in ("binary", "multiclass"):
            raise ValueError(
                f"Unknown label type: {kind}. Classes must be text, booleans or whole numbers."
            )
    if len(classes) < 2:
        raise ValueError(
            f"A classifier needs 2 or more classes, but all {len(labels)} labels are of one class, "
            f"{classes.tolist()[0]!r}."
        )
    return classes


def number_labels(labels: np.ndarray, classes: np.ndarray, name: str = "y") -> np.ndarray:
    """Return the int64 position of each label in the sorted ``classes``."""
    try:
        numbers = classes.searchsorted(labels)
        known = classes.take(numbers, mode="clip") == labels
    except TypeError:  # Some label cannot be ordered against the classes, so it is none of them.
        known = np.isin(labels, classes)
    if not known.all():
        raise ValueError(
            f"{name} has labels that are not among the classes {classes.tolist()}, "
            f"such as {labels[~known][:1].tolist()[0]!r}."
        )
    return numbers.astype(np.int64, copy=False)


def hold_out(
    shuffled: np.ndarray, n_train: int, labels: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Cut ``shuffled`` row numbers in two, moving a row to the first part for a class it lacks."""
    train, valid = shuffled[:n_train], shuffled[n_train:]
    if labels is not None:
        classes, first = np.unique(labels[valid], return_index=True)
        moved = first[~np.isin(classes, labels[train])]
        train, valid = np.append(train, valid[moved]), np.delete(valid, moved)
    return train, valid


@contextmanager
def all_or_nothing(estimator: Any) -> Iterator[None]:
    """Put back the estimator's attributes if the block raises."""
    before = dict(vars(estimator))
    try:
        yield
    except BaseException:
        vars(estimator).clear()
        vars(estimator).update(before)
        raise
