"""The whitelist: every class and function that a file can name."""

from collections.abc import Callable
from typing import Any

from theano_wrapper import bob
from theano_wrapper.graph.activations import ACTIVATIONS, Scaled, ScaledTanh
from theano_wrapper.graph.losses import LOSSES, Huber, Quantile
from theano_wrapper.storage import estimators, generators, networks
from theano_wrapper.storage.records import Kind
from theano_wrapper.trainers import L1L2, Solver

_SETTINGS = (Solver, L1L2, Huber, Quantile, Scaled, ScaledTanh)
_BOB_ACTIVATIONS = (
    bob.Identity,
    bob.Linear,
    bob.Logistic,
    bob.HyperbolicTangent,
    bob.MultipliedHyperbolicTangent,
)


def _from_arguments(cls: type, arguments: Callable[[Any], dict[str, Any]]) -> Kind:
    return Kind(cls, arguments, lambda cls, record: cls(**record))


MODELS = {**networks.KINDS, **estimators.KINDS}
KINDS = {
    **MODELS,
    **generators.KINDS,
    **{cls.__name__: _from_arguments(cls, vars) for cls in _SETTINGS},
    **{f"bob.{cls.__name__}": _from_arguments(cls, cls._values) for cls in _BOB_ACTIVATIONS},
}
# Exact classes, since a subclass may bring code of its own.
NAMES = {kind.cls: name for name, kind in KINDS.items()}
FUNCTIONS: dict[str, Any] = {**ACTIVATIONS, **LOSSES}
