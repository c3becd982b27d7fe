"""What a fitted MLP estimator can compute."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pytensor.tensor as pt
from sklearn.utils.validation import check_is_fitted

from theano_wrapper.checks import check_count
from theano_wrapper.errors import ShapeError
from theano_wrapper.estimators import networks
from theano_wrapper.estimators.cloning import SymbolicEstimator
from theano_wrapper.estimators.networks import Network, Traced
from theano_wrapper.graph.activations import Activation
from theano_wrapper.graph.losses import Loss
from theano_wrapper.layers import DenseStack
from theano_wrapper.training.inference import Evaluator
from theano_wrapper.training.inputs import check_features
from theano_wrapper.training.memmaps import in_blocks

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
# Input of any other type becomes the first of these.
FLOATS = [FLOAT64, FLOAT32]

# Each estimator's symbolic model lives here, so that the estimator holds only plain values.
_MODELS: WeakKeyDictionary[Any, tuple[Any, list[Any], DenseStack]] = WeakKeyDictionary()


def float_type(weights: Any) -> np.dtype:
    """Return the dtype that a network with this first matrix trains in."""
    return FLOAT32 if np.asarray(weights).dtype == FLOAT32 else FLOAT64


def interleave(coefs: Sequence[Any], intercepts: Sequence[Any]) -> list[Any]:
    """Return each layer's weights and then its biases, which is the order of a model's params."""
    return [param for layer in zip(coefs, intercepts, strict=True) for param in layer]


def layer_shapes(sizes: Sequence[int]) -> list[tuple[int, ...]]:
    """Return the shapes of all weights, then of all biases."""
    return [*pairwise(sizes), *[(size,) for size in sizes[1:]]]


def _check_shapes(shapes: Sequence[tuple[int, ...]], n_in: int, n_out: int) -> list[int]:
    """Return the widths of the layers, if ``coefs_`` and ``intercepts_`` have fitting shapes."""
    sizes = [n_in, *[shape[-1] for shape in shapes if len(shape) > 1][:-1], n_out]
    if list(shapes) != layer_shapes(sizes):
        raise ShapeError(
            f"coefs_ and intercepts_ have the shapes {list(shapes)}, which do not lead from "
            f"{n_in} features to {n_out} outputs, as {layer_shapes(sizes)} would."
        )
    return sizes


@lru_cache(maxsize=64)
def _evaluator(
    expression: Callable[..., Any],
    activation: Activation,
    out_activation: str,
    dtype: np.dtype,
    backend: str,
    n_in: int,
    n_out: int,
    *shapes: tuple[int, ...],
) -> Evaluator:
    """Return ``expression`` of a network, as a function of X, all weights and all biases."""
    sizes = _check_shapes(shapes, n_in, n_out)
    model = Network(len(sizes) - 1, activation, out_activation, dtype).template()
    params = [*model.params[::2], *model.params[1::2]]
    if expression is networks.input_gradient:
        direction = pt.vector("direction", dtype=model.dtype)
        return Evaluator(model.X, [expression(model, direction)], [*params, direction], backend)
    return Evaluator(model.X, [expression(model, n_out)], params, backend)


class BaseMLP(SymbolicEstimator):
    """An MLP held as ``coefs_`` and ``intercepts_``, which every call reads afresh."""

    activation: Activation
    loss: Loss
    dropout: float
    backend: str
    coefs_: list[np.ndarray]
    intercepts_: list[np.ndarray]
    n_features_in_: int
    n_outputs_: int
    out_activation_: str
    # Only an estimator with a symbolic activation has its own.
    _traced: Traced | None = None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coefs_")

    def _parameters(self) -> tuple[list[np.ndarray], list[int]]:
        """Return the parameters in a model's order and one dtype, and the widths of the layers."""
        check_is_fitted(self)
        arrays = [np.asarray(param) for param in (*self.coefs_, *self.intercepts_)]
        sizes = _check_shapes([a.shape for a in arrays], self.n_features_in_, self.n_outputs_)
        dtype = float_type(arrays[0])
        arrays = [array.astype(dtype, copy=False) for array in arrays]
        return interleave(arrays[: len(sizes) - 1], arrays[len(sizes) - 1 :]), sizes

    def _prepare(self, expression: Any, X: Any) -> tuple[Evaluator, Any, list[np.ndarray]]:
        """Return the evaluator of ``expression``, with the X and the parameters to give it."""
        try:
            params = [*self.coefs_, *self.intercepts_]
            shapes = [param.shape for param in params]
            dtypes = FLOATS if params[0].dtype == FLOAT32 else FLOAT64
        except (AttributeError, IndexError):  # Not fitted, or not given arrays.
            params = self._parameters()[0]
            params, dtypes = [*params[::2], *params[1::2]], FLOAT64
            shapes = [param.shape for param in params]
        X = check_features(self, X, dtypes, reset=False, finite=False)
        activation = self.activation
        if type(activation) is not str:
            traced = self._traced
            fresh = traced is not None and traced.function is activation and traced.dtype == X.dtype
            activation = traced if traced and fresh else networks.freeze(activation, 1, X.dtype)
        evaluator = _evaluator(
            expression,
            activation,
            self.out_activation_,
            X.dtype,
            self.backend,
            self.n_features_in_,
            self.n_outputs_,
            *shapes,
        )
        return evaluator, X, params

    def _evaluate(self, expression: Any, X: Any) -> np.ndarray:
        evaluator, X, params = self._prepare(expression, X)
        return evaluator(X, params)[0]

    @in_blocks
    def hidden_features(self, X: Any, layer: int = -1) -> np.ndarray:
        """Return a hidden layer's outputs, after its activation and without dropout.

        Parameters
        ----------
        X : array, sparse matrix or frame of shape (rows, n_features)
        layer : int, default=-1
            The position among the hidden layers. The default is the last.

        Returns
        -------
        array of shape (rows, width of the layer)
        """
        check_is_fitted(self)
        layer = _check_position("layer", layer, len(self.coefs_) - 1, "hidden layers")
        return self._evaluate(networks.HiddenOutput(layer), X)

    @in_blocks
    def input_gradients(self, X: Any, output: int | None = None) -> np.ndarray:
        """Return the derivatives of each row's outputs with respect to its features.

        The outputs are a regressor's predictions, or a classifier's probabilities. A binary
        classifier has one output, the probability of ``classes_[1]``.

        Parameters
        ----------
        X : array, sparse matrix or frame of shape (rows, n_features)
        output : int, optional
            The position of one output to differentiate. By default, all of them.

        Returns
        -------
        array of shape (rows, n_features) for one output, else (rows, n_outputs_, n_features)
        """
        evaluator, X, params = self._prepare(networks.input_gradient, X)

        def gradient(position: int) -> np.ndarray:
            direction = np.eye(1, self.n_outputs_, position, X.dtype)[0]
            return evaluator(X, [*params, direction])[0]

        if output is not None or self.n_outputs_ == 1:
            output = 0 if output is None else output
            return gradient(_check_position("output", output, self.n_outputs_, "outputs"))
        gradients = np.empty((X.shape[0], self.n_outputs_, X.shape[1]), X.dtype)
        for position in range(self.n_outputs_):
            gradients[:, position] = gradient(position)
        return gradients

    @property
    def model_(self) -> DenseStack:
        """The fitted network as a symbolic model, whose parameters are the estimator's arrays."""
        params, sizes = self._parameters()
        settings = (sizes, self.activation, self.out_activation_, self.loss)
        sources = [*self.coefs_, *self.intercepts_]
        key = (settings, self.dropout, [id(source) for source in sources])
        if self not in _MODELS or _MODELS[self][0] != key:
            model = DenseStack(*settings, dropout=self.dropout, random=0, dtype=params[0].dtype)
            # Holding the arrays keeps their ids from being reused.
            _MODELS[self] = (key, sources, model)
        model = _MODELS[self][2]
        for param, value in zip(model.params, params, strict=True):
            param.set_value(value, borrow=True)
        return model


def _check_position(name: str, position: int, count: int, things: str) -> int:
    if check_count(name, position, -count) >= count:
        raise ValueError(f"{name}={position} is out of range: the network has {count} {things}.")
    return position % count
