"""The interface of bob.learn.mlp, as adapters over this package's graphs."""

import platform
from importlib.metadata import version

from h5py import File as HDF5File

from theano_wrapper import __version__
from theano_wrapper.bob.activations import (
    Activation,
    HyperbolicTangent,
    Identity,
    Linear,
    Logistic,
    MultipliedHyperbolicTangent,
)
from theano_wrapper.bob.costs import Cost, CrossEntropyLoss, SquareError
from theano_wrapper.bob.machine import Machine
from theano_wrapper.bob.random import mt19937
from theano_wrapper.bob.rolling import number_of_parameters, roll, unroll
from theano_wrapper.bob.rules import BackProp, RProp
from theano_wrapper.bob.shuffler import DataShuffler
from theano_wrapper.bob.trainer import Trainer

__all__ = [
    "Activation",
    "BackProp",
    "Cost",
    "CrossEntropyLoss",
    "DataShuffler",
    "HDF5File",
    "HyperbolicTangent",
    "Identity",
    "Linear",
    "Logistic",
    "Machine",
    "MultipliedHyperbolicTangent",
    "RProp",
    "SquareError",
    "Trainer",
    "get_config",
    "mt19937",
    "number_of_parameters",
    "roll",
    "unroll",
]


def get_config() -> str:
    """Return the versions of this package, of Python and of the libraries that a machine uses.

    Examples
    --------
    >>> from theano_wrapper.bob import get_config
    >>> "pytensor" in get_config()
    True
    """
    libraries = [f"{name}: {version(name)}" for name in ("pytensor", "numpy", "llvmlite", "h5py")]
    python = f"Python: {platform.python_version()} ({platform.machine()})"
    return "\n".join([f"theano_wrapper: {__version__}", python, *libraries])
