"""Small neural networks as PyTensor graphs, compiled to fast native code.

Submodules load on first use, so ``theano_wrapper.bob`` never pays for scikit-learn.
"""

from importlib import import_module
from typing import Any

from theano_wrapper.errors import DivergenceError

__version__ = "0.1.0"

_HOMES = {
    "MLPClassifier": "estimators",
    "MLPRegressor": "estimators",
    "TabularClassifier": "estimators",
    "TabularRegressor": "estimators",
    "TableEncoder": "estimators",
    "save": "storage",
    "load": "storage",
    "to_onnx": "export",
}
_SUBMODULES = ("bob", "distributed", "estimators", "layers", "plot", "trainers")

__all__ = [
    "DivergenceError",
    "MLPClassifier",
    "MLPRegressor",
    "TableEncoder",
    "TabularClassifier",
    "TabularRegressor",
    "load",
    "save",
    "to_onnx",
]


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_SUBMODULES]
