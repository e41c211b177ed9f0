"""Where the table is among a file's rows: its separator, its header and its end."""

import csv
import gzip
import io
import json
import re
import sys
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import IO, Any

import numpy as np
import polars as pl

from stagewise.cli.names import Names, name_key
from stagewise.cli.stretches import Stretch, join, read_stretches
from stagewise.cli.text_rows import Rows, TextRows, reading_csv
from stagewise.runtime.spans import Integers

SEPARATORS = ",;\t|"
ROWS_ABOVE_HEADER = 100
LONGEST_CELL = 1 << 24
_TOTALS = "(grand |sub)?totals?|sum|summe|gesamt|somme|totale|totaal|итого|合计|合計|جمع( کل)?"
TOTAL = rf"(?i)^\s*({_TOTALS})\s*:?\s*$"


@dataclass(frozen=True, eq=False)
class Cells:
    """A table as it was written. `rows` numbers its rows as a spreadsheet would."""

    names: list[str]
    columns: list[pl.Series]  # Text, or floats where all are plain decimals.
    rows: Integers
    separator: str
    read_text: Callable[[], pl.DataFrame]

    def text(self, place: int) -> pl.Series:
        column = self.columns[place]
        return self._all_text.to_series(1 + place) if column.dtype.is_float() else column

    @cached_property
    def _all_text(self) -> pl.DataFrame:
        text = self.read_text()
        return text if len(text) == len(self.rows) else text[self.rows - text["row"][0]]


def text_rows(file: IO[bytes], encoding: str | None, wanted: Sequence[str]) -> tuple[Rows, str]:
    """The separator is the one that lays bare most of the wanted names, or else most columns."""
    is_zipped = file.read(2) == b"\x1f\x8b"
    file.seek(0)
    source: Any = gzip.GzipFile(fileobj=file) if is_zipped else file
    with reading_csv():
        encoding = encoding or json.detect_encoding(source.read(4))
    try:
        lines = io.TextIOWrapper(source, encoding, newline="")
    except LookupError:
        raise ValueError(f"--encoding {encoding} is not a known text encoding") from None
    csv.field_size_limit(LONGEST_CELL)
    tops = {each: _top(TextRows(lines, each, False)) for each in SEPARATORS}
    separator = max(SEPARATORS, key=lambda each: _find_header(tops[each], wanted)[1:])
    return TextRows(lines, separator, True), separator


def _top(rows: Rows) -> list[list[str]]:
    with reading_csv():
        return list(islice(rows, ROWS_ABOVE_HEADER)) or [[]]


def _find_header(top: list[list[str]], wanted: Sequence[str]) -> tuple[int, int, int]:
    """The header's place, how many wanted names it has, and its width.

    It is the first row with most of the names that is about as full as the rows below. A title
    that happens to hold the target's name is not.
    """
    keys = set(map(name_key, wanted))
    filled = [sum(map(bool, map(str.strip, row))) for row in top]
    usual = Counter(filter(None, filled[len(filled) // 2 :])).most_common(1) or [(1, 0)]
    keyed = (name_key("\0".join(row)).split("\0") for row in top)
    matches = [len(keys.intersection(map(str.strip, row))) for row in keyed]
    is_full = [count >= max(usual[0][0] - 1, min(usual[0][0], 2)) for count in filled]
    place = max(range(len(top)), key=lambda at: (matches[at] * (1 + is_full[at]), is_full[at]))
    return place, matches[place], filled[place]


def find_table(rows: Rows, separator: str, wanted: Sequence[str], cells: int) -> Iterator[Cells]:
    """In batches of at least so many cells, of which the last has a few rows at least."""
    top = _top(rows)
    if not any(cell.strip() for row in top for cell in row):
        raise ValueError("it is empty")
    place = _find_header(top, wanted)[0]
    names = [unicodedata.normalize("NFC", name).strip() for name in top[place]]
    finder = Names(names)
    for name in wanted:
        finder.find(name)

    def joined(stretches: list[Stretch], is_last: bool) -> Cells:
        whole = join(stretches)
        frame = _without_totals(whole.frame) if is_last else whole.frame
        if frame.is_empty():
            raise ValueError("it has no rows below its header")
        numbers = frame["row"].to_numpy().astype(np.int64)
        return Cells(names, frame.get_columns()[1:], numbers, separator, whole.text)

    waiting: list[Stretch] = []
    size = 0
    for stretch in read_stretches(top[place + 1 :], rows, len(names), place + 2):
        if size >= cells and len(stretch.frame) > 2:
            yield joined(waiting, False)
            waiting, size = [], 0
        waiting.append(stretch)
        size += len(stretch.frame) * len(names)
    yield joined(waiting, True)


def _without_totals(frame: pl.DataFrame) -> pl.DataFrame:
    """A last row that alone says "Total" is no example."""
    last = frame.row(-1)[1:] if len(frame) > 2 else ()
    for column, text in zip(frame.get_columns()[1:], last, strict=False):
        if (
            isinstance(text, str)
            and re.match(TOTAL, text)
            and column.str.contains(TOTAL).sum() == 1
        ):
            print(
                f"stagewise: left out row {frame['row'][-1]}, which holds totals", file=sys.stderr
            )
            return frame.head(-1)
    return frame
