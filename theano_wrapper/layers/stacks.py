"""Models with hidden layers."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from theano_wrapper.checks import Random, check_count, check_number, check_random
from theano_wrapper.errors import ShapeError
from theano_wrapper.graph.activations import Activation
from theano_wrapper.graph.dense import normalise
from theano_wrapper.graph.dropout import Dropout
from theano_wrapper.graph.losses import Loss
from theano_wrapper.graph.structure import Tensor
from theano_wrapper.layers.base import Layer, Model, Regularizer
from theano_wrapper.layers.single import HiddenLayer, LinearRegression, LogisticRegression


class DenseStack(Model):
    """Any stack of fully connected layers. Hidden weights start random, and the rest at zero.

    Parameters
    ----------
    sizes : sequence of int
        The widths of the input, each hidden layer, and the output.
    activation : str or function, default="tanh"
        Of the hidden layers; see ``HiddenLayer``.
    output_activation : str or function, default="identity"
        Also "exp", or "softmax", which makes a classifier.
    loss : str or function, default="mean_squared_error"
        "squared_error" (halved, and summed over outputs), "absolute_error", "huber", "quantile",
        "log_loss" (with softmax or logistic outputs), "poisson" (with exp outputs), or a function
        ``loss(prediction, target)`` of two matrices that gives a value for each row or output.
    dropout : float, default=0.0
        The share of each hidden layer's outputs that training zeroes.
    input_subtract, input_divide : array of shape (n_in,), optional
        A fixed normalisation, ``(X - input_subtract) / input_divide``.
    regularizer_fn : function, optional
        From this model to its penalised cost.
    random : int, RandomState, Generator or None
    X : symbolic matrix, optional
    dtype : {"float32", "float64"}, optional

    Attributes
    ----------
    layers : list
        The ``HiddenLayer`` objects, then the output layer. See ``Model`` for the rest.
    input_subtract, input_divide : shared variables of shape (n_in,), or None

    Examples
    --------
    >>> from theano_wrapper.layers import DenseStack
    >>> DenseStack((5, 16, 1), "gelu", "exp", "poisson", random=0)
    <DenseStack 5-16-1, gelu, float64, 113 parameters>
    """

    def __init__(
        self,
        sizes: Sequence[int],
        activation: Activation = "tanh",
        output_activation: Activation = "identity",
        loss: Loss = "mean_squared_error",
        *,
        dropout: float = 0.0,
        input_subtract: ArrayLike | None = None,
        input_divide: ArrayLike | None = None,
        regularizer_fn: Regularizer | None = None,
        random: Random = None,
        X: Tensor | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__(X, dtype, regularizer_fn)
        sizes = [check_count("Each layer's size", size) for size in sizes]
        if len(sizes) < 2:
            raise ValueError(f"sizes needs at least an input and an output width, got {sizes}.")
        self.activation, self.output_activation, self.loss = activation, output_activation, loss
        self.dropout_rate = check_number("dropout", dropout, 0, 1)

        flow = self.X
        self.input_subtract = self.input_divide = None
        if input_subtract is not None or input_divide is not None:
            self.input_subtract = self._column_values(input_subtract, 0, sizes[0], "input_subtract")
            self.input_divide = self._column_values(input_divide, 1, sizes[0], "input_divide")
            flow = normalise(flow, self.input_subtract, self.input_divide)

        random = check_random(random)
        self.layers: list[Layer] = []
        for n_in, n_out in pairwise(sizes[:-1]):
            hidden = HiddenLayer(n_in, n_out, activation, random, flow, dtype=self.dtype)
            self.layers.append(hidden)
            flow = hidden.output
            if dropout:
                self.dropout[flow] = Dropout(self._shared(np.array(dropout), "dropout"))
        kind = LogisticRegression if output_activation == "softmax" else LinearRegression
        last = kind(shape=sizes[-2:], X=flow, dtype=self.dtype)
        last.output_activation, last.loss, last.y = output_activation, loss, self.y
        self.layers.append(last)

        self.logits = last.logits
        self.params = [param for layer in self.layers for param in layer.params]
        for i, param in enumerate(self.params):
            param.name += str(i // 2)

    def _column_values(self, values: Any, default: int, n: int, name: str) -> Tensor:
        if np.shape(values) not in ((), (n,)):
            raise ShapeError(f"{name} must have shape {(n,)}, got {np.shape(values)}.")
        column = np.full(n, default if values is None else values, self.dtype)
        if not np.isfinite(column).all() or (name == "input_divide" and not column.all()):
            raise ValueError(f"{name} must be finite, and a divisor not 0, got {values!r}.")
        return self._shared(column, name)

    @property
    def sizes(self) -> tuple[int, ...]:
        return (self.layers[0].sizes[0], *[layer.sizes[1] for layer in self.layers])

    def _shapes(self) -> dict[Tensor, tuple[int, ...]]:
        shapes: dict[Tensor, tuple[int, ...]] = {}
        for layer, shape in zip(self.layers, pairwise(self.sizes), strict=True):
            shapes.update({layer.W: shape, layer.b: shape[1:]})
        if self.input_subtract is not None:
            shapes.update(dict.fromkeys((self.input_subtract, self.input_divide), self.sizes[:1]))
        return shapes


def _sizes(n_in: int, n_hidden: int | Sequence[int], n_out: int) -> list[int]:
    return [n_in, *np.atleast_1d(np.asarray(n_hidden, object)), n_out]


class MultiLayerRegression(DenseStack):
    """A network with real outputs, and mean squared error as its cost.

    Parameters
    ----------
    n_in : int
    n_hidden : int or list of int
        The width of one hidden layer, or of each of several.
    n_out : int
    random : int, RandomState, Generator or None
    activation : str or function, default="relu"
    dropout, regularizer_fn, X, dtype
        See ``DenseStack``, also for the attributes.

    Examples
    --------
    >>> from theano_wrapper.layers import MultiLayerRegression
    >>> MultiLayerRegression(10, [32, 16], 1, random=0)
    <MultiLayerRegression 10-32-16-1, relu, float64, 897 parameters>
    """

    def __init__(
        self,
        n_in: int,
        n_hidden: int | Sequence[int],
        n_out: int,
        random: Random = None,
        *,
        activation: Activation = "relu",
        dropout: float = 0.0,
        regularizer_fn: Regularizer | None = None,
        X: Tensor | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        options: dict[str, Any] = {
            "regularizer_fn": regularizer_fn,
            "random": random,
            "X": X,
            "dtype": dtype,
        }
        super().__init__(_sizes(n_in, n_hidden, n_out), activation, dropout=dropout, **options)


class MultiLayerPerceptron(DenseStack):
    """A network that classifies, with mean negative log-likelihood as its cost.

    Parameters
    ----------
    n_in : int
    n_hidden : int or list of int
        The width of one hidden layer, or of each of several.
    n_out : int
        The number of classes.
    random : int, RandomState, Generator or None
    activation : str or function, default="tanh"
    dropout, regularizer_fn, X, dtype
        See ``DenseStack``, also for the attributes.

    Examples
    --------
    >>> from theano_wrapper.layers import MultiLayerPerceptron
    >>> MultiLayerPerceptron(64, 100, 10, random=0)
    <MultiLayerPerceptron 64-100-10, tanh, float64, 7510 parameters>
    """

    def __init__(
        self,
        n_in: int,
        n_hidden: int | Sequence[int],
        n_out: int,
        random: Random = None,
        *,
        activation: Activation = "tanh",
        dropout: float = 0.0,
        regularizer_fn: Regularizer | None = None,
        X: Tensor | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        options: dict[str, Any] = {
            "regularizer_fn": regularizer_fn,
            "random": random,
            "X": X,
            "dtype": dtype,
        }
        sizes = _sizes(n_in, n_hidden, n_out)
        super().__init__(sizes, activation, "softmax", "log_loss", dropout=dropout, **options)
