"""The public calls."""

import copy
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np
from distributed import Client, get_client
from sklearn.utils.validation import check_is_fitted

from theano_wrapper.checks import check_choice, check_count
from theano_wrapper.distributed.partitions import Partitions, by_rows, load
from theano_wrapper.training.chunks import dense, take
from theano_wrapper.training.inputs import check_validation

METHODS = ("predict", "predict_proba", "predict_log_proba", "transform")


def fit(
    model: Any,
    X: Any,
    y: Any = None,
    client: Any = None,
    *,
    sample_weight: Any = None,
    X_val: Any = None,
    y_val: Any = None,
    interval: int = 32,
) -> Any:
    """Fit a trainer or an MLP estimator on data that stays on the workers of a Dask cluster.

    Full-batch solvers sum exact gradients. Others split each batch among the workers, which
    take ``interval`` steps apart and then average their parameters and solver state.

    Parameters
    ----------
    model : EpochTrainer, SGDTrainer, MLPClassifier or MLPRegressor
    X : Dask array or frame of shape (rows, n_features)
    y : Dask or NumPy array, series or frame of shape (rows,) or (rows, n_outputs), optional
        An autoencoder needs none.
    client : distributed.Client, optional
        By default, the current one.
    sample_weight : Dask or NumPy array or series of shape (rows,), optional
    X_val, y_val : optional
        Rows to validate on, in Dask collections or in memory.
    interval : int, default=32
        The most steps between two averagings. It is quartered if the workers hold unlike rows.

    Returns
    -------
    model, fitted in place

    Examples
    --------
    >>> import dask.array as da
    >>> from distributed import Client
    >>> from theano_wrapper import MLPRegressor, distributed
    >>> X = da.arange(4, chunks=2)[:, None]
    >>> model = MLPRegressor(hidden_layer_sizes=(), solver="lbfgs", random_state=0)
    >>> local = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    >>> with Client(processes=False, n_workers=1, **local) as client:
    ...     distributed.fit(model, X, 2 * X[:, 0] + 1, client).predict([[4]]).round(1)
    array([9.])
    """
    if not hasattr(type(model), "_task"):
        raise TypeError(
            f"distributed.fit takes a trainer or an MLP estimator, got {type(model).__name__}. "
            'Run searches and tabular models under joblib.parallel_config("dask").'
        )
    check_count("interval", interval)
    check_validation(X_val, y_val)
    _check_collection(X)
    client = get_client() if client is None else client
    if not isinstance(client, Client):
        raise TypeError(f"client must be a distributed.Client, got {type(client).__name__}.")
    data = Partitions(client, load(client, X, y, sample_weight), interval)
    valid = None if X_val is None else Partitions(client, load(client, X_val, y_val), interval)
    return model._task().fit(data, valid)


def predict(model: Any, X: Any, method: str = "predict") -> Any:
    """Return a fitted model's predictions for each partition of X, as a lazy Dask array.

    Parameters
    ----------
    model : fitted estimator or trainer
        It is copied, so that later changes to it do not reach the result.
    X : Dask array or frame of shape (rows, n_features)
    method : {"predict", "predict_proba", "predict_log_proba", "transform"}, default="predict"

    Returns
    -------
    Dask array of shape (rows,) or (rows, outputs)

    Examples
    --------
    >>> import dask.array as da
    >>> from theano_wrapper import MLPRegressor, distributed
    >>> model = MLPRegressor(hidden_layer_sizes=(), solver="lbfgs").fit([[0], [1]], [1, 3])
    >>> distributed.predict(model, da.arange(4, chunks=2)[:, None]).compute().round(1)
    array([1., 3., 5., 7.])
    """
    check_is_fitted(model)
    getattr(model, check_choice("method", method, METHODS))
    _check_collection(X)
    X = by_rows(X)
    parts = np.ravel(X.to_delayed())
    held = dask.delayed(partial(_Held, copy.deepcopy(model)))()
    like = _outline(held, parts, method)
    lengths = X.chunks[0] if isinstance(X, da.Array) else [np.nan] * len(parts)
    results = [
        da.from_delayed(
            dask.delayed(_apply)(held, part, method, like), (n, *like.shape[1:]), meta=like
        )
        for part, n in zip(parts, lengths, strict=True)
    ]
    return da.concatenate(results, allow_unknown_chunksizes=True)


class _Held:
    """A model in a task graph, which Dask must not look into."""

    def __init__(self, model: Any) -> None:
        self.model = model


def _outline(held: Any, parts: Any, method: str) -> np.ndarray:
    """Return an array of no rows like the results, from the first partition that has rows."""
    for part in parts:
        like = dask.delayed(_no_results)(held, part, method).compute()
        if like is not None:
            return like
    raise ValueError("X has no rows.")


def _no_results(held: _Held, X: Any, method: str) -> np.ndarray | None:
    return _apply(held, take(X, slice(0, 1)), method, None)[:0] if X.shape[0] else None


def _apply(held: _Held, X: Any, method: str, empty: Any) -> np.ndarray:
    if not X.shape[0]:
        return empty
    return dense(getattr(held.model, method)(X))


def _check_collection(X: Any) -> None:
    if not dask.is_dask_collection(X) or getattr(X, "ndim", 0) != 2:
        shape = f" with {X.ndim} axes" if hasattr(X, "ndim") else ""
        raise TypeError(
            f"X must be a Dask array or frame with 2 axes, got {type(X).__name__}{shape}. For data "
            "in memory, call the model's own method."
        )
