"""Models that learn to reproduce their input."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from theano_wrapper.checks import Random, check_choice, check_count, check_number, check_random
from theano_wrapper.graph.activations import Activation, activate
from theano_wrapper.graph.dense import dense_stack
from theano_wrapper.graph.dropout import Dropout
from theano_wrapper.graph.structure import Tensor
from theano_wrapper.layers.base import Model, Regularizer
from theano_wrapper.layers.single import glorot_uniform

_LOSSES = {"squared": "mean_squared_error", "cross_entropy": "log_loss"}


class AutoEncoder(Model):
    """Encodes rows as ``activation(X @ W + b)``, and decodes them with ``W_prime``, ``b_prime``.

    Parameters
    ----------
    n_in, n_hidden : int
    activation : str, function, or a pair of them, default="sigmoid"
        Of both layers, or of the encoder and the decoder. A sigmoid decoder needs inputs from
        0 to 1; for others try ``("relu", "identity")``.
    cost : {"squared", "cross_entropy"}, default="squared"
        Mean squared error, or cross-entropy summed over columns, with a sigmoid decoder.
    corrupt : float, optional
        The share of inputs that training zeroes. The target stays whole.
    random : int, RandomState, Generator or None
    regularizer_fn, X, dtype
        See ``DenseStack``.

    Attributes
    ----------
    encode : matrix of shape (rows, n_hidden)
    predict, output : matrix of shape (rows, n_in)
        The reconstruction. ``y`` is None; see ``Model`` for the rest.

    Examples
    --------
    >>> import numpy as np
    >>> from theano_wrapper.layers import AutoEncoder
    >>> from theano_wrapper.trainers import SGDTrainer
    >>> X = np.random.default_rng(0).random((50, 8))
    >>> SGDTrainer(AutoEncoder(8, 3, corrupt=0.2), max_iter=5).fit(X).transform(X).shape
    (50, 3)
    """

    tied = False
    y = None

    def __init__(
        self,
        n_in: int,
        n_hidden: int,
        activation: Activation | tuple[Activation, Activation] | None = None,
        cost: str | None = None,
        corrupt: float | None = None,
        random: Random = None,
        *,
        regularizer_fn: Regularizer | None = None,
        X: Tensor | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__(X, dtype, regularizer_fn)
        self.loss = _LOSSES[check_choice("cost", "squared" if cost is None else cost, _LOSSES)]
        self.corrupt = check_number("corrupt", 0.0 if corrupt is None else corrupt, 0, 1)
        if not isinstance(activation, tuple | list):
            activation = activation or "sigmoid"
            activation = (activation, "sigmoid" if cost == "cross_entropy" else activation)
        if len(activation) != 2:
            raise ValueError(f"activation must be one activation or a pair, got {activation!r}.")
        self.activation, self.output_activation = activation
        if cost == "cross_entropy" and self.output_activation not in ("sigmoid", "logistic"):
            raise ValueError(f"Cross-entropy needs a sigmoid decoder, got {activation[1]!r}.")

        random, n_hidden = check_random(random), check_count("n_hidden", n_hidden)
        self.W = self._shared(glorot_uniform(n_in, n_hidden, random), "W")
        self.b = self._shared(np.zeros(n_hidden), "b")
        self.b_prime = self._shared(np.zeros(n_in), "b_prime")
        if self.tied:
            self.W_prime = self.W.T
            self.params = [self.W, self.b, self.b_prime]
        else:
            self.W_prime = self._shared(glorot_uniform(n_hidden, n_in, random), "W_prime")
            self.params = [self.W, self.b, self.W_prime, self.b_prime]

        # The encoder reads its own copy of X, so that corrupting it spares the target.
        seen = self.X.copy()
        if self.corrupt:
            self.dropout[seen] = Dropout(self._shared(np.array(corrupt), "corrupt"), rescale=False)
        weights, biases = [self.W, self.W_prime], [self.b, self.b_prime]
        (_, self.logits), (self.encode,) = dense_stack(seen, weights, biases, self.activation)
        self.activated = activate(self.output_activation, self.logits)

    @property
    def _target(self) -> Tensor:
        return self.X

    @property
    def sizes(self) -> tuple[int, ...]:
        n_in, n_hidden = super().sizes
        return (n_in, n_hidden, n_in)

    def _shapes(self) -> dict[Tensor, tuple[int, ...]]:
        decoder = {} if self.tied else {self.W_prime: self.sizes[1:]}
        return {**super()._shapes(), **decoder, self.b_prime: self.sizes[2:]}


class TiedAutoEncoder(AutoEncoder):
    """An ``AutoEncoder`` whose decoder uses the transpose of the encoder's weights.

    Parameters
    ----------
    n_in, n_hidden : int
    activation : str, function, or a pair of them, default="sigmoid"
    random : int, RandomState, Generator or None
    cost, corrupt, regularizer_fn, X, dtype
        See ``AutoEncoder``.

    Examples
    --------
    >>> from theano_wrapper.layers import TiedAutoEncoder
    >>> [param.name for param in TiedAutoEncoder(8, 3).params]
    ['W', 'b', 'b_prime']
    """

    tied = True

    def __init__(
        self,
        n_in: int,
        n_hidden: int,
        activation: Activation | tuple[Activation, Activation] | None = None,
        random: Random = None,
        *,
        cost: str | None = None,
        corrupt: float | None = None,
        regularizer_fn: Regularizer | None = None,
        X: Tensor | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        options: dict[str, Any] = {"regularizer_fn": regularizer_fn, "X": X, "dtype": dtype}
        super().__init__(n_in, n_hidden, activation, cost, corrupt, random, **options)
