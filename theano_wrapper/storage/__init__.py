"""Models in HDF5 files that hold only data. docs/saving.md describes the format."""

from theano_wrapper.hdf5 import BadFileError
from theano_wrapper.storage.files import load, save

__all__ = ["BadFileError", "load", "save"]
