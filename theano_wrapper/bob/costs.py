"""Costs of each output, given its target."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import pytensor.tensor as pt
from numpy.typing import ArrayLike

from theano_wrapper.bob.activations import Activation, Logistic, check_activation
from theano_wrapper.bob.compiling import gradient, map_values, placeholder
from theano_wrapper.graph.activations import activate
from theano_wrapper.graph.losses import logistic_cross_entropy, squared_error
from theano_wrapper.graph.structure import Tensor, fingerprint

_TINY = np.finfo("float64").tiny


def _frozen(value: Any) -> Hashable:
    if isinstance(value, Activation):
        return value.function
    if isinstance(value, np.ndarray):
        return (value.shape, value.dtype, value.tobytes())
    if isinstance(value, list | tuple | dict):
        return tuple(map(_frozen, value.items() if isinstance(value, dict) else value))
    return value if isinstance(value, Hashable) else repr(value)


class Cost(ABC):
    """The base of all costs. A subclass gives ``expression``, and PyTensor does the rest.

    ``f``, ``f_prime`` and ``error`` take two scalars, or two arrays of one shape with an optional
    float64 array of that shape to put the result in. Calling a cost is calling its ``f``.

    Parameters
    ----------
    actfun : Activation
        The output activation of the machines to train. It is kept as ``activation``.

    Examples
    --------
    >>> from theano_wrapper.bob import Cost, Identity
    >>> class Quartic(Cost):
    ...     def expression(self, output, target):
    ...         return (output - target) ** 4
    >>> cost = Quartic(Identity())
    >>> cost(3.0, 1.0), cost.f_prime(3.0, 1.0)
    (16.0, 32.0)
    """

    def __init__(self, actfun: Activation) -> None:
        self.activation = check_activation("actfun", actfun)

    @abstractmethod
    def expression(self, output: Tensor, target: Tensor) -> Tensor:
        """Return the symbolic cost of each entry of two matrices of shape (rows, n_out)."""

    def f(self, output: ArrayLike, target: ArrayLike, result: np.ndarray | None = None) -> Any:
        """Return the cost of each output."""
        return self._map(self.of_outputs, output, target, result)

    def __call__(
        self, output: ArrayLike, target: ArrayLike, result: np.ndarray | None = None
    ) -> Any:
        return self.f(output, target, result)

    def f_prime(
        self, output: ArrayLike, target: ArrayLike, result: np.ndarray | None = None
    ) -> Any:
        """Return the derivative of the cost with respect to each output."""
        return self._map(self._derivative, output, target, result)

    def error(self, output: ArrayLike, target: ArrayLike, result: np.ndarray | None = None) -> Any:
        """Return the derivative of the cost with respect to each output before its activation."""
        return self._map(self.error_of_outputs, output, target, result)

    def of_outputs(self, output: Tensor, target: Tensor) -> Tensor:
        """Return ``expression``, checked."""
        values = self.expression(output, target)
        if not isinstance(values, Tensor) or values.ndim != output.ndim:
            raise TypeError(
                f"{type(self).__name__}.expression must return a PyTensor tensor with one value "
                f"for each output, got {values!r}."
            )
        return values.astype("float64")

    def of_logits(self, z: Tensor, target: Tensor) -> Tensor:
        """Return the symbolic cost of outputs before their activation."""
        return self.of_outputs(activate(self.activation.function, z), target)

    def error_of_outputs(self, output: Tensor, target: Tensor) -> Tensor:
        """Return the symbolic ``error``."""
        return self.activation.slope(output) * self._derivative(output, target)

    def _derivative(self, output: Tensor, target: Tensor) -> Tensor:
        return gradient(self.of_outputs(output, target), output)

    def _map(self, formula: Callable[..., Tensor], output: Any, target: Any, result: Any) -> Any:
        # Our formulas treat all columns alike, so one compiled form serves every shape.
        key, operands = (self.graph_key(), formula.__name__), {"output": output, "target": target}
        return map_values(key, formula, operands, result, keep_columns=not self._is_ours())

    def _is_ours(self) -> bool:
        return type(self).expression in (SquareError.expression, CrossEntropyLoss.expression)

    def graph_key(self) -> Hashable:
        """Return ``key``, and for a subclass its graph, which may also depend on globals."""
        if self._is_ours():
            return self.key()
        inputs = [placeholder(name, (None, None)) for name in ("output", "target")]
        return self.key(), fingerprint([self.of_outputs(*inputs)], inputs)

    def key(self) -> Hashable:
        """Return what the expression depends on: the class, and the attributes as they are now."""
        attributes = self.__dict__
        if "activation" not in attributes:
            raise TypeError(f"{type(self).__name__}.__init__ must call Cost.__init__(actfun).")
        if len(attributes) == 1:
            return (type(self), self.activation.function)
        return (type(self), _frozen(attributes))

    def __eq__(self, other: object) -> bool:
        return self.key() == other.key() if isinstance(other, Cost) else NotImplemented

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.activation!r})"


class SquareError(Cost):
    """``(output - target)**2 / 2``. See ``Cost`` for the argument and the methods.

    Examples
    --------
    >>> from theano_wrapper.bob import Identity, SquareError
    >>> SquareError(Identity())([3.0, 1.0], [1.0, 1.0])
    array([2., 0.])
    """

    def expression(self, output: Tensor, target: Tensor) -> Tensor:
        return squared_error(output, target)


class CrossEntropyLoss(Cost):
    """``-target * log(output) - (1 - target) * log(1 - output)``, finite at outputs of 0 and 1.

    See ``Cost`` for the argument and the methods.

    Examples
    --------
    >>> from theano_wrapper.bob import CrossEntropyLoss, Logistic
    >>> cost = CrossEntropyLoss(Logistic())
    >>> cost.logistic_activation, cost.error(0.75, 1.0)
    (True, -0.25)
    """

    @property
    def logistic_activation(self) -> bool:
        """Whether the activation is ``Logistic``, which makes ``error`` ``output - target``."""
        return isinstance(self.activation, Logistic)

    @property
    def _simplifies(self) -> bool:
        return self.logistic_activation and type(self).expression is CrossEntropyLoss.expression

    def expression(self, output: Tensor, target: Tensor) -> Tensor:
        # The smallest float is lost in rounding, except beside a probability of zero.
        return -target * pt.log(output + _TINY) - (1 - target) * pt.log((1 - output) + _TINY)

    def of_logits(self, z: Tensor, target: Tensor) -> Tensor:
        if self._simplifies:
            return logistic_cross_entropy(z, target)
        return super().of_logits(z, target)

    def error_of_outputs(self, output: Tensor, target: Tensor) -> Tensor:
        return output - target if self._simplifies else super().error_of_outputs(output, target)


def check_cost(value: Any) -> Cost:
    """Return ``value`` if it is a cost that a trainer can follow."""
    if not isinstance(value, Cost):
        raise TypeError(f"cost must be a Cost, such as SquareError(actfun), got {value!r}.")
    value.key()  # Refuses a subclass that was never given its activation.
    for name in ("f", "f_prime", "error"):
        if getattr(type(value), name) is not getattr(Cost, name):
            raise TypeError(
                f"{type(value).__name__} overrides {name}, which training never calls. "
                "Override only expression, from which the rest follows."
            )
    return value
