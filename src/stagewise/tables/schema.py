"""A table's columns as they were in training, and finding them in another."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stagewise.runtime.collective import Collective
from stagewise.runtime.spans import Integers
from stagewise.tables.categories import parse_numbers
from stagewise.tables.columns import Column, Labels, Numbers, as_labels
from stagewise.tables.features import Features
from stagewise.tables.meaning import (
    NUMBER,
    Meaning,
    has_huge_integers,
    interpret,
    learn_meaning,
    parse_times,
    to_features,
)
from stagewise.tables.table import Table


class Dialect(NamedTuple):
    """How the booster that an imported model comes from reads a table."""

    blank: Sequence[float] = ()  # The least and the most of the numbers that stand for missing.
    absent_is_missing: bool = False  # In a sparse matrix.
    joins_words: bool = False  # Its names have underscores for spaces.

    def spelled(self, name: Any) -> str:
        return str(name).replace(" ", "_") if self.joins_words else str(name)

    def blanked(self, values: NDArray[Any]) -> NDArray[Any]:
        if not self.blank:
            return values
        low, high = map(np.float64, self.blank)
        return np.where((values >= low) & (values <= high), np.nan, values)


OUR_DIALECT = Dialect()


@dataclass(frozen=True, eq=False)
class Schema:
    names: list[str] | None
    meanings: list[Meaning]
    dialect: Dialect = OUR_DIALECT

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

    def locate(self, feature: int) -> tuple[int, int]:
        """A feature's column, and which of that column's features it is."""
        column = int(self.feature_columns[feature])
        return column, feature - int(np.searchsorted(self.feature_columns, column))

    def label(self, place: int) -> str:
        return self.names[place] if self.names else f"x{place}"

    def select(self, table: Table, owner: str) -> list[int]:
        """Where a table has this schema's columns: by name if both have names, else by position."""
        given = table.names and list(map(self.dialect.spelled, table.names))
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
            return self._from_matrix(table.matrix)
        vectors: list[NDArray[Any]] = []
        for number, place in enumerate(places):
            column = table.column(place)
            if self.dialect.absent_is_missing and not isinstance(table.matrix, np.ndarray | None):
                column = Numbers(self._from_matrix(table.matrix[:, [place]]).vector(0))
            vectors += self.column_features(number, column)
        return Features.from_vectors(vectors, table.row_count)

    def column_features(self, number: int, column: Column) -> list[NDArray[Any]]:
        meaning, dialect = self.meanings[number], self.dialect
        if (
            dialect.blank
            and meaning.other
            and isinstance(column, Numbers)
            and dialect.absent_is_missing
        ):
            column = Numbers(dialect.blanked(column.floats()))
        with _naming(self.names, number):
            vectors = to_features(column, meaning)
        return [dialect.blanked(vectors[0])] if meaning.kind == "number" else vectors

    def _from_matrix(self, matrix: Any) -> Features:
        dialect = self.dialect
        if isinstance(matrix, np.ndarray):
            return Features.from_matrix(dialect.blanked(matrix))
        if dialect.blank:
            matrix = type(matrix)(
                (dialect.blanked(matrix.data), matrix.indices, matrix.indptr), matrix.shape
            )
        is_missing = dialect.absent_is_missing or np.isnan(dialect.blanked(np.zeros(1))[0])
        return replace(Features.from_matrix(matrix), absent=np.nan if is_missing else 0.0)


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
    if table.matrix is not None and not declared and not has_huge_integers(table.matrix, shards):
        return Schema(names, [NUMBER] * table.column_count), Features.from_matrix(table.matrix)
    meanings: list[Meaning] = []
    vectors: list[NDArray[Any]] = []
    for place in range(table.column_count):
        with _naming(names, place):
            column = (
                as_labels(table.column(place))
                if place in declared
                else interpret(table.column(place), shards)
            )
            meanings.append(learn_meaning(column, max_bins, shards))
            vectors += to_features(column, meanings[-1])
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
    return {find_column(item, "categorical_features", names, count) for item in categorical}


def find_column(item: Any, argument: str, names: list[str] | None, count: int) -> int:
    """The place of a column that is given by its name or its position."""
    if isinstance(item, Integral) and not isinstance(item, bool) and -count <= int(item) < count:
        return int(item) % count
    if isinstance(item, str) and names and item in names:
        return names.index(item)
    raise ValueError(f"{argument} holds {item!r}, which is no column of X")


def as_ordered(column: Column, name: str, shards: Collective) -> NDArray[Any]:
    """Numbers in the order of a column of numbers, times, or times as ISO 8601 text."""
    with _naming([name], 0):
        if isinstance(column, Labels):
            is_text = all(
                isinstance(label, str) and not label.isdecimal() for label in column.labels
            )
            column = parse_times(column, Meaning("datetime")) if is_text else parse_numbers(column)
        meaning = learn_meaning(column, 0, shards)
        return to_features(column, meaning)[0].astype(np.float64)
