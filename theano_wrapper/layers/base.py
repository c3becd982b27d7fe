"""What all symbolic models have in common."""

from collections.abc import Callable
from functools import cached_property
from html import escape
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from numpy.typing import DTypeLike

from theano_wrapper.checks import check_choice
from theano_wrapper.errors import ShapeError
from theano_wrapper.graph.activations import Activation, activate
from theano_wrapper.graph.dropout import Dropout
from theano_wrapper.graph.losses import Loss, mean_loss, row_losses
from theano_wrapper.graph.structure import Tensor, walk

Regularizer = Callable[[Any], Tensor]


class Layer:
    """An expression of a symbolic input and some parameters.

    Attributes
    ----------
    X : matrix of shape (rows, n_in)
    params : list of shared variables
        What a trainer changes. Add those of the layers below to train a stack as a whole.
    weights : list of shared variables
        The matrices among ``params``, which are what penalties apply to.
    dtype : {"float32", "float64"}

    Examples
    --------
    >>> from theano_wrapper.layers import HiddenLayer, Layer
    >>> isinstance(HiddenLayer(4, 8), Layer)
    True
    """

    params: list[Tensor]
    W: Tensor
    b: Tensor

    def __init__(self, X: Tensor | None, dtype: DTypeLike | None) -> None:
        if X is not None and (not isinstance(X, Tensor) or X.ndim != 2):
            raise TypeError(f"X must be a symbolic matrix, such as pt.matrix(), got {X!r}.")
        if dtype is None:
            floating = X is not None and X.dtype in ("float32", "float64")
            dtype = X.dtype if X is not None and floating else pytensor.config.floatX
        self.dtype = check_choice("dtype", np.dtype(dtype).name, ("float32", "float64"))
        self.X = pt.matrix("X", dtype=self.dtype) if X is None else X

    def _shared(self, value: np.ndarray, name: str) -> Tensor:
        return pytensor.shared(np.asarray(value, self.dtype), name, borrow=True)

    @property
    def weights(self) -> list[Tensor]:
        return [param for param in self.params if param.ndim == 2]

    @property
    def sizes(self) -> tuple[int, ...]:
        """The width of the input and of each layer. They are 0 until an unsized model is fitted."""
        return self.W.get_value(borrow=True).shape

    def _shapes(self) -> dict[Tensor, tuple[int, ...]]:
        """Return the shape that ``sizes`` implies for each of the layer's own parameters."""
        return {self.W: self.sizes[:2], self.b: self.sizes[1:2]}

    def check_shapes(self) -> None:
        """Raise a ``ShapeError`` if a parameter was given a value that does not fit the others."""
        for param, expected in self._shapes().items():
            shape = param.get_value(borrow=True).shape
            if shape != expected or (0 in shape and any(self.sizes)):
                raise ShapeError(
                    f"{param.name} has shape {shape}, which does not fit a model whose weight "
                    f"matrices give it the layer sizes {self.sizes}."
                )

    @property
    def n_in(self) -> int | None:
        """The number of input columns, or None until an unsized model is fitted."""
        return self.sizes[0] or None

    @property
    def n_out(self) -> int | None:
        """The number of outputs or classes, or None until an unsized model is fitted."""
        return self.sizes[-1] or None

    def __repr__(self) -> str:
        count = sum(p.get_value(borrow=True).size for p in self.params)
        sizes = "-".join(map(str, self.sizes)) if self.n_in else "unsized"
        activation = getattr(self, "activation", None)
        parts = [sizes, getattr(activation, "__name__", activation), self.dtype]
        return (
            f"<{type(self).__name__} {', '.join(str(p) for p in parts if p)}, {count} parameters>"
        )

    def _repr_html_(self) -> str:
        return parameter_table(
            repr(self), [(p.name, p.get_value(borrow=True)) for p in self.params]
        )

    def __getstate__(self) -> tuple[list[Tensor], dict[str, Any]]:
        # With operands ahead of their users, pickle never recurses through a deep graph.
        roots = [*self.params, *(v for v in vars(self).values() if isinstance(v, Tensor))]
        inner = [getattr(layer, "output", self.X) for layer in getattr(self, "layers", ())]
        return walk([*inner, *roots]), vars(self)

    def __setstate__(self, state: tuple[list[Tensor], dict[str, Any]]) -> None:
        vars(self).update(state[1])


def parameter_table(title: str, arrays: list[tuple[str, np.ndarray]]) -> str:
    """Return a notebook summary of the names, shapes and sizes of ``arrays``."""
    rows = "".join(
        f"<tr><td>{escape(str(name))}</td><td>{array.shape}</td><td>{array.size:,}</td></tr>"
        for name, array in arrays
    )
    head = "<tr><th>Parameter</th><th>Shape</th><th>Count</th></tr>"
    return f"<table><caption>{escape(title)}</caption>{head}{rows}</table>"


class Model(Layer):
    """A layer with a loss, which a trainer can fit. Its expressions are built on first use.

    Attributes
    ----------
    y : int64 vector of class numbers, or matrix of shape (rows, n_out)
    logits : matrix of shape (rows, n_out)
        The last layer before its activation.
    predict, output : tensor
        Class numbers of shape (rows,) for a softmax model, else a matrix of shape (rows, n_out).
    probas : matrix of shape (rows, n_out)
        Class probabilities, for a softmax model.
    losses : vector of shape (rows,)
        Each row's loss, without any penalty.
    cost : scalar
        The mean of ``losses``, with the penalty of ``regularizer_fn``.
    dropout : dict
        The matrices that training thins at random. The expressions above are free of that noise.

    Examples
    --------
    >>> from theano_wrapper.layers import LinearRegression
    >>> model = LinearRegression(2, 1)
    >>> model.losses.ndim, model.cost.ndim
    (1, 0)
    """

    logits: Tensor
    output_activation: Activation = "identity"
    loss: Loss = "mean_squared_error"

    def __init__(
        self, X: Tensor | None, dtype: DTypeLike | None, regularizer_fn: Regularizer | None
    ) -> None:
        super().__init__(X, dtype)
        if regularizer_fn is not None and not callable(regularizer_fn):
            raise TypeError(
                "regularizer_fn must be a function from a model to a cost, such as "
                f"l1_l2_reg(l2_reg=0.01), got {regularizer_fn!r}."
            )
        self.regularizer_fn = regularizer_fn
        self.dropout: dict[Tensor, Dropout] = {}

    @cached_property
    def y(self) -> Tensor:
        classifies = self.output_activation == "softmax"
        return pt.lvector("y") if classifies else pt.matrix("y", dtype=self.dtype)

    @property
    def _target(self) -> Tensor:
        return self.y

    @cached_property
    def activated(self) -> Tensor:
        """The last layer after its activation, of shape (rows, n_out)."""
        return activate(self.output_activation, self.logits)

    @property
    def probas(self) -> Tensor:
        if self.output_activation != "softmax":
            raise AttributeError(f"{type(self).__name__} is not a classifier: it has no probas.")
        return self.activated

    @cached_property
    def predict(self) -> Tensor:
        if self.output_activation == "softmax":
            return pt.argmax(self.logits, axis=1)
        return self.activated

    @property
    def output(self) -> Tensor:
        return self.predict

    @cached_property
    def losses(self) -> Tensor:
        return row_losses(self.loss, self.output_activation, self.logits, self._target)

    @cached_property
    def cost(self) -> Tensor:
        # The regulariser reads `cost`, and must find the unpenalised one there.
        self.cost = mean_loss(self.losses)
        try:
            return self.cost if self.regularizer_fn is None else self.regularizer_fn(self)
        finally:
            del self.cost
