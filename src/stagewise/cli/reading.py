"""A data file's columns, whatever its format: all its rows at once, or a batch at a time."""

import argparse
import shutil
import tempfile
from collections.abc import Container, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from stagewise.cli.cells import find_table, text_rows
from stagewise.cli.interpret import Interpreter
from stagewise.cli.names import Names
from stagewise.cli.workbook import workbook_rows
from stagewise.tables.meaning import Meaning
from stagewise.tables.parquet import INDEX_NAMES, reading_parquet, scan_parquet
from stagewise.tables.schema import Schema

WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
CELLS_PER_BATCH = 1 << 22


@dataclass(eq=False)
class DataFile:
    """Parquet's columns keep their types. Text is interpreted when a column is asked for."""

    names: list[str]
    rows: Any  # Their numbers in the file.
    frame: pl.DataFrame
    text: Interpreter | None = None

    def find(self, name: str) -> int:
        return self._finder.find(name)

    def find_all(self, items: Sequence[str]) -> list[int]:
        """Each item is a name, or several with commas. A name may hold commas itself."""
        names = (
            name for item in items for name in ([item] if item in self.names else item.split(","))
        )
        return list(dict.fromkeys(map(self.find, names)))

    @cached_property
    def _finder(self) -> Names:
        return Names(self.names)

    def named_places(self) -> list[int]:
        """A column without a name is a row index, or comes from a separator that ends each row."""
        return [
            place
            for place, name in enumerate(self.names)
            if name and not name.startswith(INDEX_NAMES)
        ]

    def raw(self, place: int) -> pl.Series:
        column = self.text.cells.text(place) if self.text else self.frame.to_series(place)
        return column.alias(self.names[place])

    def guess(self, place: int, as_labels: str = "--categorical-features") -> pl.Series:
        return self.text.guess(place, as_labels) if self.text else self.raw(place)

    def labels(self, place: int) -> pl.Series:
        return self.text.labels(place) if self.text else self.raw(place)

    def read_as(self, place: int, meaning: Meaning) -> pl.Series:
        return self.text.read_as(place, meaning) if self.text else self.raw(place)

    def table(self, places: Sequence[int], labelled: Container[int]) -> Any:
        read = ((self.labels if place in labelled else self.guess)(place) for place in places)
        return pl.DataFrame(
            {self.names[place]: each for place, each in zip(places, read, strict=True)}
        )

    def read_for(self, schema: Schema, others: Container[int] = ()) -> pl.DataFrame:
        """The columns that a model needs: by name, or if it has none, all but `others` in order."""
        names, meanings = schema.names, schema.meanings
        finder = Names(list(map(schema.dialect.spelled, self.names)))
        places = [place for place in self.named_places() if place not in others]
        places = places if names is None else list(map(finder.find, names))
        if len(places) != len(meanings):
            raise ValueError(
                f"it has {len(places)} columns, but the model takes {len(meanings)}, by position"
            )
        columns = map(self.read_as, places, meanings)
        return pl.DataFrame(dict(zip(names or map(str, places), columns, strict=True)))

    def require_values(self, place: int, column: pl.Series) -> pl.Series:
        gaps = (column.fill_nan(None) if column.dtype.is_float() else column).is_null().arg_true()
        if len(gaps):
            count = "1 row: row" if len(gaps) == 1 else f"{len(gaps)} rows, first in row"
            raise ValueError(
                f"column {self.names[place]!r} is missing in {count} {self.rows[gaps[0]]}"
            )
        return column.alias(self.names[place])


class ParquetSource(DataFile):
    """A column is read when it is asked for, and features are left for the fit to stream."""

    def __init__(self, path: str) -> None:
        with reading_parquet():
            self.source = scan_parquet(path)
            count = self.source.select(pl.len()).collect().item()
            super().__init__(
                self.source.collect_schema().names(), range(1, count + 1), pl.DataFrame()
            )

    def raw(self, place: int) -> pl.Series:
        with reading_parquet():
            return self.source.select(pl.nth(place)).collect().to_series()

    def table(self, places: Sequence[int], labelled: Container[int]) -> Any:
        return self.source.select(pl.nth(places))


def read_file(path: str, wanted: Sequence[str], options: argparse.Namespace) -> DataFile:
    """`wanted` are names that the header must hold, by which it is found."""
    (whole,) = read_batches(path, wanted, options, 1 << 62)
    return whole


def read_batches(
    path: str, wanted: Sequence[str], options: argparse.Namespace, cells: int | None = None
) -> Iterator[DataFile]:
    cells = cells or CELLS_PER_BATCH
    with _as_file(path) as source:
        if is_parquet(source):
            yield from _parquet_batches(source, cells)
            return
        with source.open("rb") as file:
            if file.peek(4).startswith(WORKBOOK_STARTS):
                rows, separator = workbook_rows(file.read(), options.sheet), ","
            else:
                rows, separator = text_rows(file, options.encoding, wanted)
            settled: dict[int, str] = {}
            for batch in find_table(rows, separator, wanted, cells):
                text = Interpreter(batch, options.decimal, options.dates, options.missing, settled)
                yield DataFile(batch.names, batch.rows, pl.DataFrame(), text)


@contextmanager
def _as_file(path: str) -> Iterator[Path]:
    """A pipe is kept in a temporary file, since a table's start is read several times."""
    source = Path("/dev/stdin" if path == "-" else path)
    with ExitStack() as stack:
        if not source.is_file() and not source.is_dir():
            pipe = stack.enter_context(source.open("rb"))
            source = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "data"
            with source.open("wb") as copy:
                shutil.copyfileobj(pipe, copy)
        yield source


def is_parquet(source: Path) -> bool:
    if not source.is_file():
        return source.is_dir()
    with source.open("rb") as file:
        start = file.read(4096)
    return start.startswith(b"PAR1") and b"\0" in start


def _parquet_batches(source: Path, cells: int) -> Iterator[DataFile]:
    with reading_parquet():
        table = scan_parquet(source)
        names, count = table.collect_schema().names(), table.select(pl.len()).collect().item()
    size = min(max(64, 4 * cells // max(1, len(names))), max(count, 1))
    for first in range(0, max(count, 1), size):
        with reading_parquet():
            frame = table.slice(first, size).collect()
        yield DataFile(names, np.arange(len(frame)) + first + 1, frame)


@contextmanager
def naming_file(path: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error
