"""bob's five activation functions."""

import math
import warnings
from abc import ABC, abstractmethod
from typing import Any, ClassVar

import h5py
import numpy as np
import pytensor.tensor as pt
from numpy.typing import ArrayLike

from theano_wrapper import hdf5
from theano_wrapper.bob.compiling import gradient, map_values
from theano_wrapper.checks import check_number
from theano_wrapper.graph import activations
from theano_wrapper.graph.activations import Scaled, ScaledTanh, activate
from theano_wrapper.graph.structure import Tensor

_PREFIXES = ("bob.learn.activation.Activation.", "bob.machine.Activation.")
# bob writes C in place of M. This further dataset marks our own files in which the two are equal.
_M_IS_TRUE = "M_is_true"


class Activation(ABC):
    """The base of the five activations. Calling one is calling its ``f``.

    ``f``, ``f_prime`` and ``f_prime_from_f`` take a scalar, or an array of any shape with an
    optional float64 array of that shape to put the result in.

    Attributes
    ----------
    function : str or function
        The same activation, as symbolic layers take it.

    Examples
    --------
    >>> from theano_wrapper.bob import Logistic
    >>> Logistic()(0.0), Logistic().f_prime([0.0]), Logistic().f_prime_from_f(0.5)
    (0.5, array([0.25]), 0.25)
    """

    function: activations.Activation
    _name: ClassVar[str]
    _formula: ClassVar[str]
    _constants: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def slope(self, a: Tensor) -> Tensor:
        """Return the symbolic derivative at the point where the activation's value is ``a``."""

    def f(self, z: ArrayLike, res: np.ndarray | None = None) -> Any:
        """Return the activation of ``z``."""
        return map_values((self.function, "f"), self._value, {"z": z}, res)

    def __call__(self, z: ArrayLike, res: np.ndarray | None = None) -> Any:
        return self.f(z, res)

    def f_prime(self, z: ArrayLike, res: np.ndarray | None = None) -> Any:
        """Return the derivative at ``z``."""
        return map_values((self.function, "f_prime"), self._derivative, {"z": z}, res)

    def f_prime_from_f(self, a: ArrayLike, res: np.ndarray | None = None) -> Any:
        """Return the derivative at the ``z`` for which ``f(z)`` is ``a``."""
        return map_values((self.function, "slope"), self.slope, {"a": a}, res)

    def _value(self, z: Tensor) -> Tensor:
        return activate(self.function, z)

    def _derivative(self, z: Tensor) -> Tensor:
        return gradient(self._value(z), z)

    def unique_identifier(self) -> str:
        """Return the name that stands for this kind of activation in files."""
        return _PREFIXES[0] + self._name

    def save(self, f: hdf5.Location) -> None:
        """Write the identifier and the constants to a path, or into an open file or group."""
        name = self.unique_identifier().encode()
        with hdf5.writing(f) as group:
            for key in ("id", *self._constants, _M_IS_TRUE):
                if key in group:
                    del group[key]
            # bob's string type is a C string with no room for its terminator, which h5py only
            # writes whole when the type in memory is the same.
            text = h5py.h5t.C_S1.copy()
            text.set_size(len(name))
            dataset = h5py.h5d.create(group.id, b"id", text, h5py.h5s.create_simple((1,)))
            dataset.write(h5py.h5s.ALL, h5py.h5s.ALL, np.array([name]), text)
            for key, value in self._values().items():
                group[key] = np.array([value], "<f8")
            if _could_have_lost_M(self):
                group[_M_IS_TRUE] = np.array([1], "u1")

    def load(self, f: hdf5.Location) -> None:
        """Read the constants of an activation of this kind from a path, open file or group."""
        with hdf5.reading(f, f"a {self._name} activation") as group:
            stored = read_activation(group)
            if stored._name != self._name:
                raise ValueError(f"It holds {stored!r}.")
        self.function = stored.function

    def _values(self) -> dict[str, float]:
        return {name: getattr(self.function, name) for name in self._constants}

    def __eq__(self, other: object) -> bool:
        return self.function == other.function if isinstance(other, Activation) else NotImplemented

    def __str__(self) -> str:
        return "f(z) = " + self._formula.format(**self._values())

    def __repr__(self) -> str:
        return f"{self._name}({', '.join(f'{k}={v!r}' for k, v in self._values().items())})"


def _constant(name: str, value: Any) -> float:
    return check_number(name, value, -math.inf, math.inf, "()")


class Identity(Activation):
    """``f(z) = z``.

    Examples
    --------
    >>> from theano_wrapper.bob import Identity
    >>> Identity()(3.0)
    3.0
    """

    function, _name, _formula = "identity", "Identity", "z"

    def slope(self, a: Tensor) -> Tensor:
        return self._derivative(a)


class Linear(Activation):
    """``f(z) = C * z``.

    Examples
    --------
    >>> from theano_wrapper.bob import Linear
    >>> Linear(C=2.5)([1, 2])
    array([2.5, 5. ])
    """

    function: Scaled
    _name, _formula, _constants = "Linear", "{C:g} * z", ("C",)

    def __init__(self, C: float = 1.0) -> None:
        self.function = Scaled(_constant("C", C))

    @property
    def C(self) -> float:
        """The factor."""
        return self.function.C

    def slope(self, a: Tensor) -> Tensor:
        return self._derivative(a)


class Logistic(Activation):
    """``f(z) = 1 / (1 + exp(-z))``.

    Examples
    --------
    >>> from theano_wrapper.bob import Logistic
    >>> Logistic()(0.0)
    0.5
    """

    function, _name, _formula = "logistic", "Logistic", "1 / (1 + exp(-z))"

    def slope(self, a: Tensor) -> Tensor:
        return a * (1 - a)


class HyperbolicTangent(Activation):
    """``f(z) = tanh(z)``.

    Examples
    --------
    >>> from theano_wrapper.bob import HyperbolicTangent
    >>> HyperbolicTangent().f_prime(0.0)
    1.0
    """

    function, _name, _formula = "tanh", "HyperbolicTangent", "tanh(z)"

    def slope(self, a: Tensor) -> Tensor:
        return 1 - pt.sqr(a)


class MultipliedHyperbolicTangent(Activation):
    """``f(z) = C * tanh(M * z)``.

    Examples
    --------
    >>> from theano_wrapper.bob import MultipliedHyperbolicTangent
    >>> print(MultipliedHyperbolicTangent(1.7159, 0.5))
    f(z) = 1.7159 * tanh(0.5 * z)
    """

    function: ScaledTanh
    _name, _formula = "MultipliedHyperbolicTangent", "{C:g} * tanh({M:g} * z)"
    _constants = ("C", "M")

    def __init__(self, C: float = 1.0, M: float = 1.0) -> None:
        self.function = ScaledTanh(_constant("C", C), _constant("M", M))

    @property
    def C(self) -> float:
        """The outer factor."""
        return self.function.C

    @property
    def M(self) -> float:
        """The inner factor."""
        return self.function.M

    def slope(self, a: Tensor) -> Tensor:
        return np.float64(self.C * self.M) * (1 - pt.sqr(a / np.float64(self.C or 1)))


_KINDS: list[Any] = [Identity, Linear, Logistic, HyperbolicTangent, MultipliedHyperbolicTangent]
_BY_IDENTIFIER = {prefix + kind._name: kind for kind in _KINDS for prefix in _PREFIXES}


def _could_have_lost_M(activation: Activation) -> bool:
    return isinstance(activation, MultipliedHyperbolicTangent) and activation.C == activation.M


def read_activation(group: hdf5.Reader) -> Activation:
    """Return the activation that a group holds."""
    identifier = group.item("id", "S")
    if identifier not in _BY_IDENTIFIER:
        raise ValueError(f"The activation {identifier[:100]!r} is unknown.")
    kind = _BY_IDENTIFIER[identifier]
    activation = kind(*map(group.item, kind._constants))
    if _could_have_lost_M(activation) and _M_IS_TRUE not in group:
        warnings.warn(
            f"The file holds {activation!r}, but bob saved C in place of M, so the true M is lost. "
            "Assign the activation that the machine was trained with, and save it again.",
            stacklevel=2,
        )
    return activation


def check_activation(name: str, value: Any) -> Activation:
    """Return ``value`` if it is one of the five. Training and files would ignore a subclass."""
    if type(value) not in _KINDS:
        found = type(value).__name__ if isinstance(value, Activation) else repr(value)
        raise TypeError(
            f"{name} must be one of bob's five activations, such as Logistic(), got {found}."
        )
    return value
