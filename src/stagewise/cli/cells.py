"""The rows of a text file or a workbook, and where among them the table is."""

import csv
import gc
import gzip
import io
import json
import re
import sys
import unicodedata
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import IO, Any

import numpy as np
import polars as pl

from stagewise.cli.text_rows import Rows, TextRows
from stagewise.runtime.spans import Integers

SEPARATORS = ",;\t|"
ROWS_ABOVE_HEADER = 100
CELLS_PER_READ = 1 << 18
LONGEST_CELL = 1 << 24
_TOTALS = "(grand |sub)?totals?|sum|summe|gesamt|somme|totale|totaal|итого|合计|合計|جمع( کل)?"
TOTAL = rf"(?i)^\s*({_TOTALS})\s*:?\s*$"


@dataclass(frozen=True, eq=False)
class Cells:
    """A table as text. `rows` numbers its rows as a spreadsheet would."""

    names: list[str]
    columns: list[pl.Series]
    rows: Integers
    separator: str


def name_key(name: str) -> str:
    """Names are the same whatever their case, spacing or Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def text_rows(file: IO[bytes], encoding: str | None, wanted: Sequence[str]) -> tuple[Rows, str]:
    """The separator is the one that lays bare most of the wanted names, or else most columns."""
    is_zipped = file.read(2) == b"\x1f\x8b"
    file.seek(0)
    source: Any = gzip.GzipFile(fileobj=file) if is_zipped else file
    with _reading_csv():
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
    with _reading_csv():
        return list(islice(rows, ROWS_ABOVE_HEADER)) or [[]]


@contextmanager
def _reading_csv() -> Iterator[None]:
    try:
        yield
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise ValueError(f"it is a damaged gzip file: {error}") from None
    except UnicodeError as error:
        encoding = getattr(error, "encoding", "such")
        raise ValueError(
            f"it is not {encoding} text ({error}): name its encoding, as in --encoding cp1252"
        ) from None
    except csv.Error as error:
        raise ValueError(
            f"a quote is never closed, or is followed by more text ({error})"
        ) from None


def workbook_rows(content: bytes, sheet: str | None) -> Rows:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
        name, names = sheet or workbook.sheet_names[0], workbook.sheet_names
        if name not in names:
            raise ValueError(f"it has no sheet {name!r}; its sheets are {', '.join(names)}")
        rows = workbook.get_sheet_by_name(name).to_python(skip_empty_area=False)
    except CalamineError as error:
        raise ValueError(f"it is not a workbook that can be read: {error}") from None
    return ([_cell_text(cell) for cell in row] for row in rows)


def _cell_text(cell: Any) -> str:
    return str(
        int(cell) if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e18 else cell
    )


def _find_header(top: list[list[str]], wanted: Sequence[str]) -> tuple[int, int, int]:
    """The header's place, how many wanted names it has, and its width.

    It is the first row with most of the names that is about as full as the rows below. A title
    that happens to hold the target's name is not.
    """
    keys = set(map(name_key, wanted))
    filled = [sum(bool(cell.strip()) for cell in row) for row in top]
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

    def joined(frames: list[pl.DataFrame], is_last: bool) -> Cells:
        frame = _without_totals(pl.concat(frames)) if is_last else pl.concat(frames)
        if frame.is_empty():
            raise ValueError("it has no rows below its header")
        return Cells(
            names, frame.get_columns()[1:], frame["row"].to_numpy().astype(np.int64), separator
        )

    waiting: list[pl.DataFrame] = []
    size = 0
    for frame in _batches(top[place + 1 :], rows, len(names), place + 2):
        frame = _without_blanks(frame)
        if size >= cells and len(frame) > 2:
            yield joined(waiting, False)
            waiting, size = [], 0
        waiting.append(frame)
        size += frame.height * len(names)
    yield joined(waiting, True)


class Names:
    """Finds a column by its exact name, or else by the only one in another case or spacing."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self.exact: dict[str, list[int]] = {}
        self.loose: dict[str, list[int]] = {}
        for place, name in enumerate(names):
            self.exact.setdefault(name, []).append(place)
            self.loose.setdefault(name_key(name), []).append(place)

    def find(self, wanted: str) -> int:
        matches = self.exact.get(wanted) or self.loose.get(name_key(wanted))
        if not matches:
            shown = ", ".join(repr(name[:40]) for name in self.names[:30]) + ", ..." * (
                len(self.names) > 30
            )
            raise ValueError(f"it has no column {wanted!r}; its columns are {shown}")
        if len(matches) > 1:
            raise ValueError(f"it has {len(matches)} columns named {wanted!r}")
        return matches[0]


def _batches(
    first: list[list[str]], rows: Rows, width: int, first_row: int
) -> Iterator[pl.DataFrame]:
    schema, size = (
        {str(place): pl.String for place in range(width)},
        max(64, CELLS_PER_READ // width),
    )
    yield pl.DataFrame(schema=schema).with_row_index("row")
    frame = _read_batch(first, schema, first_row)
    while True:
        yield frame.with_row_index("row", first_row)
        first_row += len(frame)
        with _reading_csv():
            plain = rows.plain_frame(schema, size) if isinstance(rows, TextRows) else None
        frame = _read_batch(islice(rows, size), schema, first_row) if plain is None else plain
        if not len(frame):
            return


def _read_batch(rows: Iterable[list[str]], schema: dict[str, Any], first_row: int) -> pl.DataFrame:
    gc.disable()  # Collections would take longer than the reading, and find nothing.
    try:
        with _reading_csv():
            batch, width = list(rows), len(schema)
        if set(map(len, batch)) != {width}:
            batch = [_fit_width(row, width, number) for number, row in enumerate(batch, first_row)]
        return pl.DataFrame(list(zip(*batch, strict=True)) or None, schema, orient="col")
    finally:
        gc.enable()


def _fit_width(row: list[str], width: int, number: int) -> list[str]:
    if len(row) == width:
        return row
    if not "".join(row if len(row) < width else row[width:]).strip():
        return (row + [""] * width)[:width]
    raise ValueError(
        f"row {number} has {len(row)} fields, not {width}: it starts {row[0][:30]!r}. "
        "Remove it if it is a note, or put quotes around values that hold the separator"
    )


def _without_blanks(frame: pl.DataFrame) -> pl.DataFrame:
    if not (frame.to_series(1).str.strip_chars() == "").any():
        return frame
    return frame.filter(~pl.all_horizontal(pl.exclude("row").str.strip_chars() == ""))


def _without_totals(frame: pl.DataFrame) -> pl.DataFrame:
    """A last row that alone says "Total" is no example."""
    last = frame.row(-1)[1:] if len(frame) > 2 else ()
    for column, text in zip(frame.get_columns()[1:], last, strict=False):
        if re.match(TOTAL, text) and column.str.contains(TOTAL).sum() == 1:
            print(
                f"stagewise: left out row {frame['row'][-1]}, which holds totals", file=sys.stderr
            )
            return frame.head(-1)
    return frame
