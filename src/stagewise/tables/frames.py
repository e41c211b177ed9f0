"""Columns from pandas, Polars and Arrow. None of them is imported."""

import sys
from dataclasses import replace
from typing import Any

import numpy as np

from stagewise.tables.columns import Column, Labels, Numbers, from_array, from_objects
from stagewise.tables.times import times_from_array


def from_pandas(series: Any) -> Column:
    pandas, dtype = sys.modules["pandas"], series.dtype
    if isinstance(dtype, np.dtype):
        return from_array(series.to_numpy())
    if isinstance(dtype, pandas.CategoricalDtype):
        codes = series.array.codes.astype(np.int64)
        return Labels(codes, dtype.categories.tolist(), True, bool(dtype.ordered))
    if isinstance(dtype, pandas.StringDtype):
        codes, labels = series.array.factorize()
        return Labels(codes, labels.to_numpy().tolist())
    if isinstance(dtype, pandas.DatetimeTZDtype):
        return times_from_array(series.array.tz_convert(None).to_numpy(), dtype.tz)
    if isinstance(dtype, pandas.PeriodDtype):
        return from_array(series.array.to_timestamp().to_numpy())
    if isinstance(dtype, pandas.ArrowDtype):
        return from_arrow(series.array.__arrow_array__())
    if isinstance(dtype, pandas.SparseDtype):
        return from_array(np.asarray(series))
    if dtype.kind == "f":
        return Numbers(series.to_numpy(dtype.numpy_dtype, na_value=np.nan))
    if dtype.kind in "biu":
        return Numbers(series.to_numpy(dtype.numpy_dtype, na_value=0), series.isna().to_numpy())
    return from_objects(series.tolist())


def from_polars(series: Any) -> Column:
    polars, dtype = sys.modules["polars"], series.dtype
    if dtype.is_float():
        return Numbers(series.to_numpy())
    if (dtype.is_integer() and "128" not in str(dtype)) or dtype == polars.Boolean:
        if not series.has_nulls():
            return Numbers(series.to_numpy())
        return Numbers(series.fill_null(strategy="zero").to_numpy(), series.is_null().to_numpy())
    if dtype in (polars.String, polars.Categorical, polars.Enum):
        return replace(_polars_labels(series), is_declared=dtype != polars.String)
    if dtype in (polars.Datetime, polars.Duration, polars.Date):
        return times_from_array(series.to_numpy(), getattr(dtype, "time_zone", None))
    return from_objects(series.to_list())


def from_arrow(array: Any) -> Column:
    """From a chunked array."""
    types, kind = sys.modules["pyarrow"].types, array.type
    if types.is_floating(kind):
        return Numbers(array.to_numpy())
    if types.is_integer(kind) or types.is_boolean(kind):
        if not array.null_count:
            return Numbers(array.to_numpy())
        filled = array.fill_null(False if types.is_boolean(kind) else 0)
        return Numbers(filled.to_numpy(), array.is_null().to_numpy())
    if types.is_dictionary(kind) or str(kind) in ("string", "large_string", "string_view"):
        return replace(_arrow_labels(array), is_declared=types.is_dictionary(kind))
    if types.is_timestamp(kind) or types.is_duration(kind) or types.is_date(kind):
        return times_from_array(array.to_numpy(), getattr(kind, "tz", None))
    return from_objects(array.to_pylist())


def _polars_labels(series: Any) -> Labels:
    polars, text = sys.modules["polars"], series.cast(str)
    is_ordered = series.dtype == polars.Enum
    labels = series.dtype.categories if is_ordered else text.drop_nulls().unique()
    codes = text.cast(polars.Enum(labels)).to_physical().cast(polars.Int64).fill_null(-1)
    return Labels(codes.to_numpy(), labels.to_list(), is_ordered=is_ordered)


def _arrow_labels(array: Any) -> Labels:
    encoded = array.dictionary_encode().combine_chunks()
    column = Labels(
        encoded.indices.cast("int64").fill_null(-1).to_numpy(),
        encoded.dictionary.to_pylist(),
        is_ordered=encoded.type.ordered,
    )
    if not encoded.dictionary.null_count:
        return column
    places = [-1 if label is None else place for place, label in enumerate(column.labels)]
    return replace(column, codes=column.spread(places, -1)).used()
