"""A data file's columns, whatever its format."""

import argparse
import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl

from stagewise.cli.cells import Names, find_table, text_rows, workbook_rows
from stagewise.cli.interpret import Interpreter
from stagewise.tables.meaning import Meaning

WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


class DataFile:
    """Parquet's columns keep their types. Text is interpreted when a column is asked for."""

    def __init__(self, path: str, wanted: Sequence[str], options: argparse.Namespace) -> None:
        """`wanted` are names that the header must hold, by which it is found."""
        content = Path("/dev/stdin" if path == "-" else path).read_bytes()
        self.frame, self.text = pl.DataFrame(), None
        if content.startswith(b"PAR1") and (content.endswith(b"PAR1") or b"\0" in content):
            self.frame = _read_parquet(content)
            self.names, self.rows = self.frame.columns, np.arange(1, len(self.frame) + 1)
            return
        if content.startswith(WORKBOOK_STARTS):
            rows, separator = workbook_rows(content, options.sheet), ","
        else:
            rows, separator = text_rows(content, options.encoding, wanted)
        cells = find_table(rows, separator, wanted)
        self.text = Interpreter(cells, options.decimal, options.dates, options.missing)
        self.names, self.rows = cells.names, cells.rows

    def find(self, name: str) -> int:
        return self._finder.find(name)

    @cached_property
    def _finder(self) -> Names:
        return Names(self.names)

    def named_places(self) -> list[int]:
        """A column without a name is a row index, or comes from a separator that ends each row."""
        return [
            place
            for place, name in enumerate(self.names)
            if name and not name.startswith("__index_level_")
        ]

    def guess(self, place: int, as_labels: str = "--categorical-features") -> pl.Series:
        return self.text.guess(place, as_labels) if self.text else self.frame.to_series(place)

    def labels(self, place: int) -> pl.Series:
        return self.text.labels(place) if self.text else self.frame.to_series(place)

    def read_as(self, place: int, meaning: Meaning) -> pl.Series:
        return self.text.read_as(place, meaning) if self.text else self.frame.to_series(place)

    def read_for(self, names: list[str] | None, meanings: list[Meaning]) -> pl.DataFrame:
        """The columns that a model needs: by name, or in order if it was fitted to an array."""
        places = self.named_places() if names is None else list(map(self.find, names))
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
        return column


def _read_parquet(content: bytes) -> pl.DataFrame:
    try:
        return pl.read_parquet(io.BytesIO(content))
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise ValueError(f"it is not a Parquet file that can be read: {error}") from None


@contextmanager
def naming_file(path: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error
