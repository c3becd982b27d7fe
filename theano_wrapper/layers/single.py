"""Models and layers with one weight matrix."""

from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from theano_wrapper.checks import Random, check_count, check_random
from theano_wrapper.graph.activations import Activation, activate
from theano_wrapper.graph.dense import affine
from theano_wrapper.graph.structure import Tensor
from theano_wrapper.layers.base import Layer, Model, Regularizer


def glorot_uniform(n_in: int, n_out: int, random: Random) -> np.ndarray:
    """Draw an (n_in, n_out) matrix uniformly from within ``sqrt(6 / (n_in + n_out))`` of zero."""
    limit = np.sqrt(6 / (check_count("n_in", n_in) + check_count("n_out", n_out)))
    return check_random(random).uniform(-limit, limit, (n_in, n_out))


class HiddenLayer(Layer):
    """``activation(X @ W + b)``, with random weights and zero biases.

    Parameters
    ----------
    n_in, n_out : int
    activation : str or function, default="tanh"
        "identity", "logistic", "tanh", "relu", "leaky_relu", "elu", "gelu", "silu", or a function
        from a tensor to a tensor.
    random : int, RandomState, Generator or None
    X : symbolic matrix of shape (rows, n_in), optional
        The input, such as another layer's ``output``.
    dtype : {"float32", "float64"}, optional
        By default that of ``X``, or else PyTensor's ``floatX``.

    Attributes
    ----------
    W : shared variable of shape (n_in, n_out)
    b : shared variable of shape (n_out,)
    output, predict : matrix of shape (rows, n_out)

    Examples
    --------
    >>> from theano_wrapper.layers import HiddenLayer, LogisticRegression
    >>> hidden = HiddenLayer(4, 8, "relu", random=0)
    >>> top = LogisticRegression(shape=(8, 3), X=hidden.output)
    >>> hidden.W.get_value().shape
    (4, 8)
    """

    def __init__(
        self,
        n_in: int,
        n_out: int,
        activation: Activation = "tanh",
        random: Random = None,
        X: Tensor | None = None,
        *,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__(X, dtype)
        self.activation = activation
        self.W = self._shared(glorot_uniform(n_in, n_out, random), "W")
        self.b = self._shared(np.zeros(n_out), "b")
        self.params = [self.W, self.b]
        self.output = self.predict = activate(activation, affine(self.X, self.W, self.b))


class LinearModel(Model):
    """A model whose logits are ``X @ W + b``, starting at zero. Either calling form sizes it."""

    def __init__(
        self,
        regularizer_fn: Regularizer | int | None = None,
        shape: Any = None,
        X: Tensor | None = None,
        *,
        n_in: int | None = None,
        n_out: int | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        if isinstance(regularizer_fn, Real):
            regularizer_fn, n_in = None, check_count("n_in", regularizer_fn)
            if n_out is None:
                n_out, shape = shape, None
        if n_in is not None or n_out is not None:
            if shape is not None:
                raise TypeError("Give the size either as n_in and n_out or as shape, not both.")
            shape = (n_in, n_out)
        if shape is not None and np.asarray(shape, object).shape != (2,):
            raise ValueError(f"shape must be (n_in, n_out), got {shape!r}.")
        super().__init__(X, dtype, regularizer_fn)  # type: ignore[arg-type]
        W, b = (np.zeros((0, 0)), np.zeros(0)) if shape is None else self.zeros(*shape)
        self.W, self.b = self._shared(W, "W"), self._shared(b, "b")
        self.params = [self.W, self.b]

    def zeros(self, n_in: int, n_out: int) -> list[np.ndarray]:
        """Return the starting values of ``W`` and ``b`` for this size."""
        shape = (check_count("n_in", n_in), check_count("n_out", n_out))
        return [np.zeros(shape, self.dtype), np.zeros(n_out, self.dtype)]

    @cached_property
    def logits(self) -> Tensor:
        return affine(self.X, self.W, self.b)


class LinearRegression(LinearModel):
    """``X @ W + b``, with mean squared error as its cost.

    Call it as ``LinearRegression(n_in, n_out)``, or with the arguments below.

    Parameters
    ----------
    regularizer_fn : function, optional
        From this model to its penalised cost, such as ``l1_l2_reg(l2_reg=0.01)``.
    shape : (n_in, n_out), optional
        By default the first fit sets the size.
    X : symbolic matrix of shape (rows, n_in), optional
        The input, such as another layer's ``output``.
    dtype : {"float32", "float64"}, optional
        By default that of ``X``, or else PyTensor's ``floatX``.

    Attributes
    ----------
    W : shared variable of shape (n_in, n_out)
    b : shared variable of shape (n_out,)
    y, predict : matrices of shape (rows, n_out)
        See ``Model`` for the rest.

    Examples
    --------
    >>> from theano_wrapper.layers import LinearRegression
    >>> LinearRegression(3, 1)
    <LinearRegression 3-1, float64, 4 parameters>
    """


class LogisticRegression(LinearModel):
    """``softmax(X @ W + b)``, with mean negative log-likelihood as its cost.

    It takes the arguments of ``LinearRegression``; ``n_out`` is the number of classes.

    Attributes
    ----------
    W : shared variable of shape (n_in, n_out)
    b : shared variable of shape (n_out,)
    y, predict : int64 vectors of class numbers, of shape (rows,)
    probas : matrix of shape (rows, n_out)
        See ``Model`` for the rest.

    Examples
    --------
    >>> from theano_wrapper.layers import LogisticRegression
    >>> LogisticRegression(shape=(4, 3))
    <LogisticRegression 4-3, float64, 15 parameters>
    """

    output_activation = "softmax"
    loss = "log_loss"
