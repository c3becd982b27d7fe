"""The graphs behind the MLP estimators. They hold no fitted values, so they are shared."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pytensor
import pytensor.tensor as pt

from theano_wrapper.graph import penalties
from theano_wrapper.graph.activations import Activation, log_softmax
from theano_wrapper.graph.losses import Huber, Loss, Quantile
from theano_wrapper.graph.scores import hits, r2_terms
from theano_wrapper.graph.stability import differentiate
from theano_wrapper.graph.structure import Tensor, fingerprint, replace, row_count
from theano_wrapper.layers import DenseStack
from theano_wrapper.training.objective import Objective


class Traced:
    """A user's function of matrices, frozen as the graph that it gives now.

    Two are equal when their graphs are. The function itself is no key for a cache, since what it
    closes over can change.
    """

    def __init__(self, function: Callable[..., Tensor], n_arguments: int, dtype: np.dtype) -> None:
        self.function, self.dtype = function, dtype
        self._arguments = [pt.matrix(dtype=dtype.name) for _ in range(n_arguments)]
        self._result = function(*self._arguments)
        if not isinstance(self._result, Tensor):
            raise TypeError(f"{function!r} must return a PyTensor tensor, got {self._result!r}.")
        # As a frozenset, the key remembers its hash.
        self._key = frozenset([fingerprint([self._result], self._arguments)])

    def __call__(self, *arguments: Tensor) -> Tensor:
        return replace([self._result], dict(zip(self._arguments, arguments, strict=True)))[0]

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Traced) and self._key == other._key

    def __reduce__(self) -> tuple[Any, ...]:
        return Traced, (self.function, len(self._arguments), self.dtype)


def freeze(function: Any, n_arguments: int, dtype: np.dtype) -> Any:
    """Return a named or symbolic activation or loss as a value that can key a cache."""
    if isinstance(function, str) or type(function) in (Huber, Quantile):
        return function
    return Traced(function, n_arguments, dtype)


class Network(NamedTuple):
    """What decides the graph of a forward pass. Widths do not: they are given when compiling."""

    n_matrices: int
    activation: Activation
    out_activation: str
    dtype: np.dtype

    def template(self, loss: Loss = "squared_error", dropout: bool = False) -> DenseStack:
        """Return a model with this graph, whose own parameter values are never read."""
        return DenseStack(
            [1] * (self.n_matrices + 1),
            self.activation,
            self.out_activation,
            loss,
            dropout=0.5 * dropout,
            random=np.random.default_rng(0),
            dtype=self.dtype,
        )


class Problem(NamedTuple):
    """What decides the graph of a fit. ``averaged`` reports the loss as a mean over outputs."""

    network: Network
    loss: Loss
    averaged: bool
    weighted: bool
    scored: bool
    l1: bool
    dropout: bool


class Template(NamedTuple):
    """An objective, and the name of each of its constants that a fit supplies."""

    objective: Objective
    names: Mapping[Tensor, str]

    def constants(self, numbers: Mapping[str, Any]) -> list[np.ndarray]:
        """Return values for the objective's constants. Those of a user's function are its own."""
        return [
            np.asarray(numbers[self.names[c]], c.dtype) if c in self.names else c.get_value()
            for c in self.objective.constants
        ]


@lru_cache(maxsize=64)
def training_template(problem: Problem) -> Template:
    """Return the weighted mean loss of a batch, plus penalties divided by the batch's weight."""
    model = problem.network.template(problem.loss, problem.dropout)
    names = {dropout.rate: "dropout" for dropout in model.dropout.values()}

    def constant(name: str, ndim: int = 0) -> Tensor:
        variable = pytensor.shared(np.zeros((1,) * ndim, model.dtype), name)
        names[variable] = name
        return variable

    losses, data, weights = model.losses, [model.X, model.y], None
    if problem.weighted:
        weights = pt.vector("sample_weight", dtype=model.dtype)
        data.append(weights)
        total, mass = (losses * weights).sum(), weights.sum()
    else:
        total, mass = losses.sum(), row_count(model.X)
    penalty = constant("half_alpha") * penalties.l2(model.weights)
    if problem.l1:
        penalty += constant("l1") * penalties.l1(model.weights)

    report = scores = None
    if problem.averaged:
        n_outputs = constant("n_outputs")
        report, losses = (total / n_outputs + penalty) / mass, losses / n_outputs
    if problem.scored and model.output_activation in ("softmax", "logistic"):
        predicted = model.predict if model.y.ndim == 1 else model.logits > 0
        scores = hits(predicted, model.y).astype(model.dtype)
    elif problem.scored:
        share, scale = constant("r2_share", 1), constant("r2_scale", 1)
        scores = r2_terms(model.activated, model.y, share, scale)
    cost = (total + penalty) / mass
    objective = Objective(data, model.params, cost, losses, weights, scores, report, model.dropout)
    return Template(objective, names)


def class_numbers(model: DenseStack, n_outputs: int) -> Tensor:
    """Each row's class, or its 0 or 1 for each label."""
    if model.output_activation == "softmax":
        return model.predict
    return ((model.logits[:, 0] if n_outputs == 1 else model.logits) > 0).astype("int64")


def _both_sides(logits: Tensor, n_outputs: int) -> Tensor:
    return pt.concatenate([-logits, logits], axis=1) if n_outputs == 1 else logits


def probabilities(model: DenseStack, n_outputs: int) -> Tensor:
    """A column for each class or label."""
    if model.output_activation == "softmax":
        return model.activated
    return pt.sigmoid(_both_sides(model.logits, n_outputs))


def log_probabilities(model: DenseStack, n_outputs: int) -> Tensor:
    """The logarithm of ``probabilities``, finite also where they round to 0."""
    if model.output_activation == "softmax":
        return log_softmax(model.logits)
    return -pt.softplus(-_both_sides(model.logits, n_outputs))


def targets(model: DenseStack, n_outputs: int) -> Tensor:
    """A regressor's prediction: a vector if there is one output."""
    return model.activated[:, 0] if n_outputs == 1 else model.activated


class HiddenOutput(NamedTuple):
    """The outputs of one hidden layer."""

    layer: int

    def __call__(self, model: DenseStack, n_outputs: int) -> Tensor:
        hidden: Any = model.layers[self.layer]
        return hidden.output


def input_gradient(model: DenseStack, direction: Tensor) -> Tensor:
    """The gradient, for each row of X, of its outputs weighted by the vector ``direction``."""
    return differentiate((model.activated * direction).sum(), [model.X])[0]
