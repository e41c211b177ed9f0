"""Checking the values that come with each row: targets and weights."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stagewise.runtime.collective import Collective
from stagewise.runtime.row_errors import refuse_rows
from stagewise.runtime.spans import Floats
from stagewise.tables.categories import parse_numbers
from stagewise.tables.columns import Column, Labels, Numbers, as_labels, canonical
from stagewise.tables.table import Table, as_column, as_table
from stagewise.tables.times import Times

LARGEST_TARGET = 1e140  # Sums of squares must stay finite.
MOST_CLASSES = 2048


def row_values(data: Any, name: str, row_count: int) -> Column:
    """A column with a value in each of `row_count` rows."""
    column = as_column(data, name)
    missing = column.missing()
    if len(missing) != row_count:
        raise ValueError(
            f"the lengths differ: X has {row_count} rows, but {name} has {len(missing)}"
        )
    refuse_rows(missing, f"{name} is missing (NaN)")
    return column


def row_columns(data: Any, name: str, row_count: int) -> list[Column]:
    """The columns of a vector or of a table."""
    is_nested = isinstance(data, list | tuple) and bool(data) and np.ndim(data[0]) == 1
    shape = getattr(data, "shape", (0, 0) if is_nested else ())
    if len(shape) != 2 and not isinstance(data, Table):
        return [row_values(data, name, row_count)]
    table = as_table(data)
    if not table.column_count:
        raise ValueError(f"{name} has no columns")
    return [row_values(table.column(place), name, row_count) for place in range(table.column_count)]


def as_floats(column: Column, name: str) -> Floats:
    if isinstance(column, Times):
        raise ValueError(f"{name} must hold numbers, but holds {column.kind} values")
    try:
        values = (parse_numbers(column) if isinstance(column, Labels) else column).floats()
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None
    if not -LARGEST_TARGET <= values.min(initial=0) <= values.max(initial=0) <= LARGEST_TARGET:
        refuse_rows(np.isnan(values), f"{name} is missing (NaN)")
        refuse_rows(np.isinf(values), f"{name} is infinite (inf)")
        refuse_rows(np.abs(values) > LARGEST_TARGET, f"{name} is beyond ±{LARGEST_TARGET}")
    return values


def as_flags(column: Column, name: str) -> NDArray[np.bool_]:
    values = as_floats(column, name)
    refuse_rows((values != 0) & (values != 1), f"{name} must be 0 or 1, but is neither")
    return np.asarray(values == 1)


def read_amounts(data: Any, name: str, row_count: int) -> Floats | None:
    if data is None:
        return None
    weights = as_floats(
        row_values(np.full(row_count, data) if np.isscalar(data) else data, name, row_count), name
    )
    refuse_rows(weights < 0, f"{name} is negative")
    return weights


def relative_weights(weights: Floats | None, shards: Collective) -> Floats | None:
    """Positive weights scaled to a mean of 1, or None if they are all alike."""
    if weights is None:
        return None
    most, least = shards.max(np.array([weights.max(initial=0), -weights.min(initial=np.inf)]))
    if most == -least:
        return None
    # Rounded, so that weights in other units give the same bits. Rows are stored as float32 anyway.
    mantissas, exponents = np.frexp(weights / most)
    weights = np.ldexp(mantissas.astype(np.float32).astype(np.float64), exponents)
    return np.asarray(weights * (shards.position(len(weights))[1] / shards.exact_sum(weights)))


def find_classes(column: Column, shards: Collective) -> NDArray[Any]:
    """The distinct labels in order, of the user's own type."""
    if isinstance(column, Numbers):
        found = np.unique(np.concatenate(shards.gather(np.unique(column.values))))
        refuse_rows(np.isinf(column.values), "y is infinite (inf)")
    elif isinstance(column, Times):
        raise ValueError(f"Unknown label type: y holds {column.kind} values; make them categories")
    else:
        found = _sorted_labels(
            {label for part in shards.gather(column.used().labels) for label in part}
        )
    rows = int(shards.position(len(column.missing()))[1])
    is_fractional = found.dtype.kind == "f" and bool(np.any(found % 1))
    if is_fractional and (len(found) > 20 or 2 * len(found) > rows > 4):
        raise ValueError("Unknown label type: y is continuous, which StagewiseRegressor predicts")
    if len(found) > MOST_CLASSES or 2 * len(found) > rows > 200:
        raise ValueError(
            f"y has {len(found):,} classes in {rows:,} rows, but the limit is {MOST_CLASSES:,}, "
            "and half the rows. If y is continuous, use StagewiseRegressor"
        )
    if len(found) < 2:
        raise ValueError(
            f"y has only one class, {found.tolist()[0]!r}: there is nothing to tell apart"
        )
    return found


def _sorted_labels(labels: set[Any]) -> NDArray[Any]:
    try:
        ordered = sorted(labels)
    except TypeError:
        ordered = sorted(labels, key=lambda label: (type(label).__name__, str(label)))
    if {type(label) for label in ordered} in ({int}, {float}, {bool}):
        return np.array(ordered)
    return np.fromiter(ordered, object, len(ordered))


def in_order(classes: NDArray[Any], column: Column) -> NDArray[Any]:
    """Ordinal classes from the lowest up. The alphabet's order would be a silent mistake."""
    if isinstance(column, Labels) and column.is_ordered:
        places = {canonical(label): place for place, label in enumerate(column.labels)}
        return classes[np.argsort([places[canonical(label)] for label in classes])]
    try:
        return classes[np.argsort(classes.astype(np.float64), kind="stable")]
    except (ValueError, TypeError):
        raise ValueError(
            f"the ordinal loss needs the order of y's classes, {classes[:8].tolist()}: give them "
            "as numbers, as an ordered pandas Categorical, or as a Polars Enum"
        ) from None


def class_numbers(column: Column, classes: NDArray[Any]) -> Floats:
    """Each row's position in `classes`, or -1."""
    if isinstance(column, Numbers) and classes.dtype != object:
        order = np.argsort(classes)
        numbers = order.take(np.searchsorted(classes[order], column.values), mode="clip")
        numbers[classes[numbers] != column.values] = -1
    else:
        labels = as_labels(column)
        places = {canonical(label): place for place, label in enumerate(classes)}
        numbers = labels.spread([places.get(canonical(label), -1) for label in labels.labels], -1)
    return numbers.astype(np.float64)
