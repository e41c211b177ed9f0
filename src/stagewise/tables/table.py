"""Any container of rows, as columns that are read only when they are wanted."""

import sys
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from stagewise.tables.columns import Column, Labels, Numbers, from_array, from_objects, is_masked
from stagewise.tables.frames import from_arrow, from_pandas, from_polars
from stagewise.tables.times import Times

MOST_ROWS = 2**31 - 2**16
MOST_COLUMNS = 2**24
MOST_COPIED_CELLS = 1 << 16


@dataclass(frozen=True, eq=False)
class Table:
    row_count: int
    column_count: int
    column: Callable[[int], Column]
    names: list[Any] | None = None
    matrix: Any = None  # The whole table, if it is an array or a sparse matrix of numbers.

    def take(self, rows: NDArray[Any]) -> "Table":
        if self.matrix is not None:
            return replace(as_table(self.matrix[rows]), names=self.names)
        return replace(
            self, row_count=len(rows), column=lambda place: self.column(place).take(rows)
        )

    def select(self, places: Sequence[int]) -> "Table":
        names = self.names and [self.names[place] for place in places]
        return Table(self.row_count, len(places), lambda place: self.column(places[place]), names)


def as_table(data: Any) -> Table:
    if isinstance(data, Table):
        return data
    table = _convert(data)
    check_size(table.row_count, table.column_count)
    return table


def check_size(rows: int, columns: int) -> None:
    if rows > MOST_ROWS or columns > MOST_COLUMNS:
        raise ValueError(
            f"X has {rows:,} rows and {columns:,} columns; "
            f"the limits are {MOST_ROWS:,} and {MOST_COLUMNS:,}"
        )


def is_instance(value: Any, module: str, *classes: str) -> bool:
    loaded = sys.modules.get(module)
    return bool(loaded) and isinstance(value, tuple(getattr(loaded, name) for name in classes))


def _convert(data: Any) -> Table:
    if is_instance(data, "pandas", "DataFrame"):
        series = [values for _, values in data.items()]
        return _named(list(data.columns), len(data), lambda place: from_pandas(series[place]))
    if is_instance(data, "polars", "DataFrame"):
        return _named(data.columns, len(data), lambda place: from_polars(data.to_series(place)))
    if is_instance(data, "pyarrow", "Table", "RecordBatch"):
        return _named(
            data.column_names, len(data), lambda place: as_column(data.column(place), "X")
        )
    if is_instance(data, "polars", "LazyFrame"):
        raise ValueError("X is a LazyFrame, which only fit reads: call collect() on it first")
    if is_instance(data, "scipy.sparse", "sparray", "spmatrix"):
        return _from_sparse(data)
    if isinstance(data, Mapping):
        return _from_columns(data)
    if isinstance(data, Sequence) and data and isinstance(data[0], Mapping):
        return _from_records(data)
    return _from_array(_to_array(data, "X"))


def small_frame_as_array(data: Any, names: list[str] | None) -> Any:
    """A frame of floats with just these columns, which is quicker to copy than to take apart."""
    if type(data) is np.ndarray:
        return data
    if is_instance(data, "pandas", "DataFrame"):
        is_fit = data.columns.tolist() == names
    else:
        is_fit = is_instance(data, "polars", "DataFrame") and data.columns == names
        is_fit = is_fit and all(kind.is_numeric() and not kind.is_decimal() for kind in data.dtypes)
    if not is_fit or len(data) * len(names or ()) > MOST_COPIED_CELLS:
        return data
    array = data.to_numpy()
    return array if array.dtype.kind in "biuf" else data


def _named(names: list[Any], row_count: int, column: Callable[[int], Column]) -> Table:
    return Table(row_count, len(names), column, names)


def _from_columns(data: Mapping[Any, Any]) -> Table:
    columns = [as_column(values, f"column {name!r}") for name, values in data.items()]
    lengths = Counter(len(column.missing()) for column in columns)
    if len(lengths) > 1:
        raise ValueError(f"the columns of X differ in length: {sorted(lengths)}")
    return _named(list(data), next(iter(lengths), 0), columns.__getitem__)


def _from_records(rows: Sequence[Any]) -> Table:
    """A key that some rows lack is a missing value there."""
    for number, row in enumerate(rows):
        if not isinstance(row, Mapping):
            raise ValueError(f"X is a list of dicts, but row {number} is a {type(row).__name__}")
    names = list({name: None for row in rows for name in row})
    return _named(
        names, len(rows), lambda place: from_objects([row.get(names[place]) for row in rows])
    )


def _from_sparse(matrix: Any) -> Table:
    if matrix.ndim != 2 or matrix.dtype.kind not in "biuf":
        raise ValueError(f"a sparse X must be a 2-D matrix of real numbers; got {matrix!r}")
    matrix = matrix if matrix.format in ("csr", "csc") else matrix.tocsc()
    # Kernels trust the indices, which SciPy checks only on request. Checking may alter the matrix.
    matrix = type(matrix)((matrix.data, matrix.indices, matrix.indptr), matrix.shape)
    matrix.check_format()
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    columns = cache(matrix.tocsc)
    return Table(
        matrix.shape[0],
        matrix.shape[1],
        lambda place: Numbers(columns()[:, [place]].toarray()[:, 0]),
        None,
        matrix,
    )


def _from_array(array: NDArray[Any]) -> Table:
    if array.dtype.names and array.ndim == 1:
        names = list(array.dtype.names)
        return _named(names, len(array), lambda place: from_array(array[names[place]]))
    if array.ndim != 2:
        raise ValueError(
            f"X must be a table of rows and columns, but has shape {array.shape}. Reshape your "
            "data with reshape(-1, 1) if it is one column, or reshape(1, -1) if it is one row"
        )
    is_plain = array.dtype.kind in "biuf" and not is_masked(array)
    return Table(
        array.shape[0],
        array.shape[1],
        lambda place: from_array(array[:, place]),
        None,
        array if is_plain else None,
    )


def _to_array(data: Any, name: str) -> NDArray[Any]:
    if is_masked(data):
        return cast(NDArray[Any], data)
    if isinstance(data, str | bytes) or data is None:
        raise ValueError(f"{name} must be an array, a list or a data frame; got {data!r}")
    try:
        array = np.asarray(data)
    except ValueError:
        raise ValueError(f"the rows of {name} differ in length") from None
    # NumPy would turn the numbers beside a string into text.
    return (
        np.array(data, object) if array.dtype.kind in "US" and isinstance(data, Sequence) else array
    )


def as_column(data: Any, name: str) -> Column:
    """One value for each row, from a vector or from a table of one column."""
    if isinstance(data, Numbers | Labels | Times):
        return data
    if isinstance(data, Table) and data.column_count == 1:
        return data.column(0)
    if is_instance(data, "pandas", "Categorical", "Index") or is_instance(
        data, "pandas.api.extensions", "ExtensionArray"
    ):
        data = sys.modules["pandas"].Series(data)
    if is_instance(data, "pandas", "Series"):
        return from_pandas(data)
    if is_instance(data, "pyarrow", "Array"):
        data = sys.modules["pyarrow"].chunked_array([data])
    if is_instance(data, "pyarrow", "ChunkedArray"):
        return from_arrow(data)
    if is_instance(data, "polars", "Series"):
        return from_polars(data)
    if len(getattr(data, "shape", ())) != 2:
        data = _to_array(data, name)
    if len(data.shape) == 1:
        return from_array(data)
    if data.shape[1:] != (1,):
        raise ValueError(f"{name} must have one value for each row, but has shape {data.shape}")
    return as_table(data).column(0)
