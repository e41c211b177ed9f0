"""A column's values in one of three forms, whatever held them."""

import datetime
import math
import sys
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from itertools import count
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stagewise.tables.times import Times, times_from_array, times_from_objects

Label = str | int | float | bool
_NUMBER_TYPES = (Real, Decimal, np.bool_)
_TIME_TYPES = (datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64)


class UnusableValueError(ValueError, TypeError):
    """A cell holds something that is no number, label or time."""


@dataclass(frozen=True, eq=False)
class Numbers:
    values: NDArray[Any]
    gaps: NDArray[np.bool_] | None = None  # For integers, which have no NaN.

    def floats(self) -> NDArray[np.float64]:
        values = self.values.astype(np.float64, copy=False)
        return values if self.gaps is None else np.where(self.gaps, np.nan, values)

    def missing(self) -> NDArray[np.bool_]:
        return np.isnan(self.values) if self.gaps is None else self.gaps

    def take(self, rows: NDArray[Any]) -> "Numbers":
        return Numbers(self.values[rows], None if self.gaps is None else self.gaps[rows])


@dataclass(frozen=True, eq=False)
class Labels:
    codes: NDArray[Any]  # Positions in `labels`, or -1 for missing. A label may have no rows.
    labels: Sequence[Any]
    is_declared: bool = False  # As categories, by the column's type.
    is_ordered: bool = False  # Whether the type puts `labels` in order.

    def missing(self) -> NDArray[np.bool_]:
        return self.codes < 0

    def take(self, rows: NDArray[Any]) -> "Labels":
        return replace(self, codes=self.codes[rows])

    def spread(self, values: Any, missing: Any) -> NDArray[Any]:
        """From a value for each label to one for each row."""
        return np.asarray(np.append(values, missing)[self.codes])

    def used(self) -> "Labels":
        """The same column, less the labels that no row has."""
        present = np.bincount(self.codes + 1, minlength=len(self.labels) + 1)[1:] > 0
        if present.all():
            return self
        labels = [self.labels[place] for place in np.flatnonzero(present).tolist()]
        return replace(self, codes=self.spread(np.cumsum(present) - 1, -1), labels=labels)


Column = Numbers | Labels | Times


def is_masked(values: Any) -> bool:
    return "numpy.ma" in sys.modules and isinstance(values, np.ma.MaskedArray)


def from_array(values: NDArray[Any]) -> Column:
    if is_masked(values):
        return from_objects(values.tolist())
    if values.dtype.kind in "biuf":
        return Numbers(values)
    if values.dtype.kind in "mM":
        return times_from_array(values)
    if values.dtype.kind == "c":
        raise ValueError("Complex data not supported")
    return from_objects(values.tolist())


def from_objects(values: list[Any]) -> Column:
    kinds = set(map(type, values))
    if kinds <= {float, type(None), np.float64}:
        return Numbers(np.array(values, np.float64))
    column = factorize(values)
    kinds = set(map(type, column.labels))
    if kinds and all(issubclass(kind, _TIME_TYPES) for kind in kinds):
        return times_from_objects(column.labels).take(column.codes)
    if all(issubclass(kind, _NUMBER_TYPES) for kind in kinds):
        return numbers_from_labels(column)
    return column


def factorize(values: list[Any]) -> Labels:
    places: dict[Any, int] = defaultdict(count().__next__)
    try:
        codes = np.fromiter(map(places.__getitem__, values), np.int64, len(values))
    except TypeError as error:
        raise UnusableValueError(
            f"each cell of the argument must be a string, a number or a time ({error})"
        ) from None
    kept = np.array([type(label) is str or not _is_missing(label) for label in places], bool)
    labels = [label for label, keep in zip(places, kept, strict=True) if keep]
    return Labels(np.where(kept, np.cumsum(kept) - 1, -1)[codes], labels)


def _is_missing(value: Any) -> bool:
    if value is None or value is getattr(sys.modules.get("pandas"), "NA", None):
        return True
    return value.is_nan() if isinstance(value, Decimal) else bool(value != value)


def numbers_from_labels(column: Labels) -> Numbers:
    """Whole numbers stay integers, for which a float may have too few digits."""
    numbers = [canonical(label) for label in column.labels]
    if all(isinstance(number, int) and -(2**63) <= number < 2**63 for number in numbers):
        return Numbers(column.spread(np.array(numbers, np.int64), 0), column.missing())
    return Numbers(column.spread(np.array(numbers, np.float64), np.nan))


def as_labels(column: Column) -> Labels:
    if isinstance(column, Labels):
        return column
    present = ~column.missing()
    values = column.values if isinstance(column, Numbers) else column.as_text()
    distinct, places = np.unique(values[present], return_inverse=True)
    codes = np.full(len(values), -1)
    codes[present] = places
    return Labels(codes, distinct.tolist())


def canonical(label: Any) -> Label:
    """One form for labels that are equal, which a model file can hold."""
    if isinstance(label, str):
        return str.__str__(label)
    if isinstance(label, bool | np.bool_):
        return bool(label)
    if isinstance(label, _TIME_TYPES):
        return str(times_from_objects([label]).as_text()[0])
    if isinstance(label, _NUMBER_TYPES):
        number: Any = label
        whole = isinstance(label, Integral) or (math.isfinite(number) and number == int(number))
        return int(number) if whole else float(number)
    return label.decode(errors="backslashreplace") if isinstance(label, bytes) else str(label)
