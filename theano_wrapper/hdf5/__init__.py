"""Reading HDF5 files that may be damaged, and writing them atomically."""

from theano_wrapper.hdf5.locations import Location
from theano_wrapper.hdf5.reader import MAX_BYTES, BadFileError, Reader, reading
from theano_wrapper.hdf5.writer import writing

__all__ = ["MAX_BYTES", "BadFileError", "Location", "Reader", "reading", "writing"]
