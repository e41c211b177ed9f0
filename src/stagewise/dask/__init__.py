"""Fitting and predicting on Dask's data frames and arrays."""

from stagewise.runtime.extras import import_extra

import_extra("distributed", "dask")

from stagewise.dask.fitting import fit  # noqa: E402
from stagewise.dask.predicting import predict  # noqa: E402

__all__ = ["fit", "predict"]
