"""Fitting to a table on disk, whose target and other per-row arguments are named columns."""

import os
from dataclasses import replace
from typing import Any

from stagewise.estimators.data import Data
from stagewise.tables.schema import find_column
from stagewise.tables.table import Table, as_table, is_instance


def is_source(X: Any) -> bool:
    paths = X if isinstance(X, list | tuple) and X else [X]
    is_lazy = is_instance(X, "polars", "LazyFrame") or is_instance(X, "pyarrow.dataset", "Dataset")
    return is_lazy or all(
        isinstance(each, os.PathLike)
        or (isinstance(each, str) and (each is X or each.endswith(".parquet")))
        for each in paths
    )


def resolve_columns(data: Data) -> Data:
    """Read `X` if it is on disk, and take out of it the columns that other arguments name."""
    named = {name: getattr(data, name) for name in data.given if name != "X"}
    named = {name: [each] if isinstance(each, str) else each for name, each in named.items()}
    if is_source(data.X):
        from stagewise.tables.streaming import read_source

        data = replace(data, X=read_source(data.X))
    elif not any(isinstance(getattr(data, name), str) for name in named):
        return data
    table = as_table(data.X)
    places = {
        name: [
            find_column(each, name + data.suffix, table.names, table.column_count) for each in names
        ]
        for name, names in named.items()
        if _are_names(names, table)
    }
    taken = {place for name, own in places.items() if name != "time" for place in own}
    features = table.select([place for place in range(table.column_count) if place not in taken])
    return replace(data, X=features, **{name: table.select(own) for name, own in places.items()})  # type: ignore[arg-type]


def _are_names(values: Any, table: Table) -> bool:
    """As against a list of labels, one for each row."""
    is_text = isinstance(values, list) and all(isinstance(each, str) for each in values)
    return is_text and (len(values) != table.row_count or set(values) <= set(table.names or ()))
