"""What each column meant in training, and the way from columns to features."""

import datetime
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Integral
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from stagewise.runtime.collective import Collective
from stagewise.runtime.spans import Integers
from stagewise.tables.categories import (
    MISSING_WORDS,
    apply_codes,
    learn_codes,
    looks_measured,
    parse_numbers,
)
from stagewise.tables.columns import Column, Label, Labels, Numbers, as_labels
from stagewise.tables.features import Features
from stagewise.tables.table import Table
from stagewise.tables.times import CALENDAR_PARTS, Times, times_from_objects

Kind = Literal["number", "category", "datetime", "duration", "time", "unused"]
EXACT_INTEGERS = 2**53


@dataclass(frozen=True)
class Meaning:
    """An unused column had nothing to learn from: no values, or a different label in each row."""

    kind: Kind
    codes: dict[Label, int] = field(default_factory=dict)
    origin: int = 0  # Subtracted from times and huge integers before they become floats.
    zone: str | None = None

    @property
    def category_counts(self) -> list[int]:
        """For each of the column's features: how many codes it has, or -1 for a number."""
        if self.kind == "category":
            return [max(self.codes.values())]
        return [-1] * (1 + len(CALENDAR_PARTS) * (self.kind == "datetime"))


NUMBER, UNUSED = Meaning("number"), Meaning("unused")


@dataclass(frozen=True, eq=False)
class Schema:
    names: list[str] | None
    meanings: list[Meaning]

    @cached_property
    def is_plain(self) -> bool:
        return all(meaning is NUMBER or meaning == NUMBER for meaning in self.meanings)

    @cached_property
    def category_counts(self) -> Integers:
        return np.array([count for meaning in self.meanings for count in meaning.category_counts])

    @cached_property
    def feature_columns(self) -> Integers:
        """The column that each feature comes from."""
        widths = [len(meaning.category_counts) for meaning in self.meanings]
        return np.repeat(np.arange(len(widths)), widths)

    def select(self, table: Table, owner: str) -> list[int]:
        """Where a table has this schema's columns: by name if both have names, else by position."""
        given = table.names and [str(name) for name in table.names]
        is_numbered = table.names == list(range(table.column_count))
        if not self.names or not given or (is_numbered and not set(self.names) <= set(given)):
            if table.column_count != len(self.meanings):
                raise ValueError(
                    f"X has {table.column_count} features, but {owner} is expecting "
                    f"{len(self.meanings)} features as input"
                )
            return list(range(table.column_count))
        places = {name: place for place, name in enumerate(given)}
        if absent := [name for name in self.names if name not in places]:
            raise ValueError(f"X lacks columns that the model was fitted on: {_some(absent)}")
        if len(places) < len(given):
            _refuse_repeats([name for name in given if name in self.names])
        return [places[name] for name in self.names]

    def features(self, table: Table, owner: str = "the model") -> Features:
        places = self.select(table, owner)
        if table.matrix is not None and self.is_plain:
            return Features.from_matrix(table.matrix)
        vectors: list[NDArray[Any]] = []
        for number, (place, meaning) in enumerate(zip(places, self.meanings, strict=True)):
            with _naming(self.names, number):
                vectors += _convert(table.column(place), meaning)
        return Features.from_vectors(vectors, table.row_count)


def learn_schema(
    table: Table, categorical: Sequence[Any], max_bins: int, shards: Collective
) -> tuple[Schema, Features]:
    names = table.names and [str(name) for name in table.names]
    _refuse_repeats(names or [])
    declared = _declared(categorical, names, table.column_count)
    if table.matrix is not None and not isinstance(table.matrix, np.ndarray):
        if declared:
            raise ValueError(
                "categorical_features needs a dense X: a sparse one holds numbers only"
            )
        table = replace(table, matrix=table.matrix.tocsc())
    if table.matrix is not None and not declared and not _has_huge_integers(table.matrix, shards):
        return Schema(names, [NUMBER] * table.column_count), Features.from_matrix(table.matrix)
    meanings: list[Meaning] = []
    vectors: list[NDArray[Any]] = []
    for place in range(table.column_count):
        with _naming(names, place):
            column = (
                as_labels(table.column(place))
                if place in declared
                else _interpret(table.column(place))
            )
            meanings.append(_learn(column, max_bins, shards))
            vectors += _convert(column, meanings[-1])
    return Schema(names, meanings), Features.from_vectors(vectors, table.row_count)


@contextmanager
def _naming(names: list[str] | None, place: int) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        error.args = (f"column {names[place] if names else place!r}: {error}",)
        raise


def _some(items: Sequence[Any]) -> str:
    return ", ".join(map(repr, items[:8])) + (
        f" and {len(items) - 8} more" if len(items) > 8 else ""
    )


def _refuse_repeats(names: list[str]) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"X has more than one column named {_some(repeated)}")


def _declared(categorical: Sequence[Any], names: list[str] | None, count: int) -> set[int]:
    if len(categorical) == count and all(isinstance(item, bool | np.bool_) for item in categorical):
        return set(np.flatnonzero(categorical).tolist())
    places = set()
    for item in categorical:
        if (
            isinstance(item, Integral)
            and not isinstance(item, bool)
            and -count <= int(item) < count
        ):
            places.add(int(item) % count)
        elif isinstance(item, str) and names and item in names:
            places.add(names.index(item))
        else:
            raise ValueError(f"categorical_features holds {item!r}, which is no column of X")
    return places


def _has_huge_integers(values: Any, shards: Collective) -> bool:
    is_wide = isinstance(values, np.ndarray) and values.dtype.kind in "iu" and values.itemsize == 8
    huge = is_wide and max(int(values.max(initial=0)), -int(values.min(initial=0))) > EXACT_INTEGERS
    return any(shards.gather(huge))


def _interpret(column: Column) -> Column:
    if not isinstance(column, Labels) or not looks_measured(column):
        return column
    try:
        return parse_numbers(column)
    except ValueError as error:
        raise ValueError(f"{error}. If these are labels, list it in categorical_features") from None


def _learn(column: Column, max_bins: int, shards: Collective) -> Meaning:
    if isinstance(column, Labels):
        codes = learn_codes(column, max_bins, shards)
        return Meaning("category", codes) if codes else UNUSED
    if isinstance(column, Numbers) and not _has_huge_integers(column.values, shards):
        is_empty = (
            column.take(np.arange(min(1, len(column.values)))).missing().all()
            and column.missing().all()
        )
        return UNUSED if all(shards.gather(is_empty)) else NUMBER
    values = column.values if isinstance(column, Numbers) else column.seconds
    present = np.concatenate(shards.gather(values[~column.missing()]))
    if not len(present):
        return UNUSED
    # The median, since a stand-in such as -1 or 9999-12-31 may lie far from all real values.
    origin = int(np.partition(present, len(present) // 2)[len(present) // 2])
    if isinstance(column, Numbers):
        return Meaning("number", origin=origin)
    return Meaning(column.kind, origin=origin, zone=column.zone)


def _convert(column: Column, meaning: Meaning) -> list[NDArray[Any]]:
    if meaning.kind == "unused":
        return [np.zeros(len(column.missing()), np.uint8)]
    if meaning.kind == "category":
        return [apply_codes(as_labels(column), meaning.codes)]
    if meaning.kind == "number" and not isinstance(column, Times):
        return [
            _shifted(
                parse_numbers(column) if isinstance(column, Labels) else column, meaning.origin
            )
        ]
    if column.missing().all():
        return [np.full(len(column.missing()), np.nan)] * len(meaning.category_counts)
    times = _parse_times(column, meaning) if isinstance(column, Labels) else column
    if not isinstance(times, Times) or times.kind != meaning.kind:
        now = times.kind if isinstance(times, Times) else "number"
        raise ValueError(f"it held {meaning.kind} values in training, but now holds {now} values")
    if (times.zone is None) != (meaning.zone is None):
        raise ValueError(
            f"its time zone was {meaning.zone} in training and is {times.zone} now, "
            "so the times cannot be compared"
        )
    calendar = times.calendar(meaning.zone) if meaning.kind == "datetime" else []
    return [times.since(meaning.origin), *calendar]


def _shifted(column: Numbers, origin: int) -> NDArray[Any]:
    if not origin:
        return column.values if column.gaps is None else column.floats()
    if column.values.dtype.kind == "f":
        return column.floats() - float(origin)
    # In two halves, each exact, since the difference may not fit in 64 bits.
    values = column.values if column.values.itemsize == 8 else column.values.astype(np.int64)
    high, low = (values >> 32).astype(float) - (origin >> 32), (values & 0xFFFFFFFF).astype(float)
    return Numbers(high * 2.0**32 + (low - (origin & 0xFFFFFFFF)), column.gaps).floats()


def _parse_times(column: Labels, meaning: Meaning) -> Times:
    """Times that are held as categories, or as ISO 8601 text, as in JSON."""
    blank = [
        isinstance(label, str) and label.strip().lower() in MISSING_WORDS for label in column.labels
    ]
    column = Labels(np.where(column.spread(blank, True), -1, column.codes), column.labels).used()
    parser = datetime.time if meaning.kind == "time" else datetime.datetime
    try:
        values = [
            parser.fromisoformat(label) if isinstance(label, str) else label
            for label in column.labels
        ]
        return times_from_objects(values).take(column.codes)
    except (ValueError, AttributeError) as error:
        raise ValueError(
            f"it held {meaning.kind} values in training, but now holds text: {error}"
        ) from None


def as_ordered(column: Column, name: str, shards: Collective) -> NDArray[Any]:
    """Numbers in the order of a column of numbers, times, or times as ISO 8601 text."""
    with _naming([name], 0):
        if isinstance(column, Labels):
            is_text = all(
                isinstance(label, str) and not label.isdecimal() for label in column.labels
            )
            column = _parse_times(column, Meaning("datetime")) if is_text else parse_numbers(column)
        meaning = _learn(column, 0, shards)
        return _convert(column, meaning)[0].astype(np.float64)
