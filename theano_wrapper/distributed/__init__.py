"""Fitting and predicting on Dask arrays and frames. It needs the ``dask`` extra."""

from theano_wrapper.checks import import_extra

import_extra("distributed", "dask")

from theano_wrapper.distributed.models import fit, predict  # noqa: E402

__all__ = ["fit", "predict"]
