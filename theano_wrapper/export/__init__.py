"""Exporting fitted models to ONNX, by translating their prediction graphs."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse
from sklearn.utils.validation import check_array, validate_data

from theano_wrapper.checks import check_choice, import_extra
from theano_wrapper.errors import ShapeError
from theano_wrapper.export.models import encoder_of, inputs_of, outputs_of, steps_of
from theano_wrapper.export.proto import write_model
from theano_wrapper.export.tables import table_feed

if TYPE_CHECKING:
    from onnx import ModelProto

__all__ = ["onnx_inputs", "to_onnx"]


def to_onnx(model: Any, *, dtype: DTypeLike | None = None, method: str = "predict") -> "ModelProto":
    """Translate a fitted model into an ONNX model that holds a copy of its parameters.

    The input is "X", of shape (rows, n_features). A model of raw tables has instead an input of
    shape (rows, 1) for each column, under the column's name: text for a category, seconds since
    1970 for a date, and otherwise numbers. A gap is NaN or an empty string. Where ``predict``
    refuses NaN or infinity in X, the runtime raises an error too.

    A classifier's outputs are "label", of shape (rows,), and "probabilities", of shape
    (rows, n_classes). Any other model's is "variable", of shape (rows, n_outputs).

    Parameters
    ----------
    model : trainer, estimator, layer, bob Machine, or Pipeline
        Its preprocessors may be ``StandardScaler``, ``MinMaxScaler`` and ``TableEncoder``.
    dtype : {"float32", "float64"}, optional
        The type of the numbers that go in and come out. By default it is the model's own.
    method : {"predict", "transform"}, default="predict"
        "transform" exports an autoencoder's code in place of its reconstruction.

    Returns
    -------
    onnx.ModelProto

    Raises
    ------
    NotImplementedError
        If the graph holds an operation with no translation, which the message names.

    Examples
    --------
    >>> from theano_wrapper import to_onnx
    >>> from theano_wrapper.layers import MultiLayerPerceptron
    >>> exported = to_onnx(MultiLayerPerceptron(4, 8, 3, random=0))
    >>> [output.name for output in exported.graph.output]
    ['label', 'probabilities']
    """
    onnx, dtype = import_extra("onnx", "onnx"), _float_name(dtype)
    check_choice("method", method, ("predict", "transform"))
    steps = steps_of(model)
    inputs = inputs_of(steps[0], dtype)
    outputs = {
        name: x.cast(dtype) if dtype and x.floating and name != "label" else x
        for name, x in outputs_of(steps, inputs, method).items()
    }
    return write_model(onnx, type(model).__name__, inputs, outputs)


def onnx_inputs(model: Any, X: Any, *, dtype: DTypeLike | None = None) -> dict[str, np.ndarray]:
    """Convert rows, as the model's ``predict`` takes them, to the inputs of ``to_onnx(model)``.

    Parameters
    ----------
    model, dtype
        As for ``to_onnx``.
    X : array, sparse matrix, list of rows or frame, of shape (rows, columns)

    Returns
    -------
    dict from each input's name to its array

    Examples
    --------
    >>> from theano_wrapper import TableEncoder
    >>> from theano_wrapper.export import onnx_inputs
    >>> encoder = TableEncoder().fit([["red", "$1.50"], ["blue", "$4"]])
    >>> onnx_inputs(encoder, [["Red", "$2.50"]])
    {'x0': array([['Red']], dtype=object), 'x1': array([[2.5]])}
    """
    first, dtype = steps_of(model)[0], _float_name(dtype)
    if (encoder := encoder_of(first)) is not None:
        return table_feed(encoder, X, dtype or "float64")
    (x,) = inputs_of(first, dtype)
    if hasattr(first, "n_features_in_"):
        validate_data(first, X, reset=False, skip_check_array=True)
    X = X.toarray() if sparse.issparse(X) else X
    X, width = check_array(X, dtype=x.dtype, order="C", input_name="X"), x.attributes["width"]
    if width not in (None, X.shape[1]):
        raise ShapeError(f"X must have shape (rows, {width}), got {X.shape}.")
    return {"X": X}


def _float_name(dtype: DTypeLike | None) -> str | None:
    if dtype is None:
        return None
    # Anything else goes to the check as it is, since NumPy's errors would not name the argument.
    known = isinstance(dtype, type | np.dtype)
    return check_choice("dtype", np.dtype(dtype).name if known else dtype, ("float32", "float64"))
