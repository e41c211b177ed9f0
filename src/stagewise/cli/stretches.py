"""A table's rows, a stretch at a time. Columns of plain decimals go straight to floats."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import NamedTuple

import polars as pl

from stagewise.cli.numbers import LIKE_THOUSANDS
from stagewise.cli.text_rows import R_GAP, PlainLines, Rows, TextRows, reading_csv

CELLS_PER_READ = 1 << 19


class Stretch(NamedTuple):
    """Its frames start with the column "row". The others are named by their places."""

    frame: pl.DataFrame
    decimals: frozenset[str]  # The columns that `frame` has as floats, and not as text.
    text: Callable[[], pl.DataFrame]  # All columns, which is seldom needed.

    def narrowed(self, decimals: frozenset[str]) -> pl.DataFrame:
        if decimals == self.decimals:
            return self.frame
        return _with_floats(_without_blanks(self.text()), decimals)

    def without_blanks(self) -> "Stretch":
        """Only the text can tell an empty row from one of gaps."""
        if len(_without_blanks(self.frame)) == len(self.frame):
            return self
        return self._replace(frame=_with_floats(_without_blanks(self.text()), self.decimals))


def join(stretches: list[Stretch]) -> Stretch:
    """A column stays floats only if it is so in the last, and then it is in all."""
    decimals = stretches[-1].decimals
    frame = pl.concat([each.narrowed(decimals) for each in stretches])
    texts = [each.text for each in stretches]
    return Stretch(frame, decimals, lambda: pl.concat([text() for text in texts]))


def read_stretches(
    top: list[list[str]], rows: Rows, width: int, first_row: int
) -> Iterator[Stretch]:
    """The top rows show which columns hold decimals. One that later holds more is text."""
    text = _as_frame(top, width, first_row)
    stretch = _from_text(text, _with_decimal_points(text))
    with ThreadPoolExecutor(1) as executor:  # It reads on while Polars parses.
        coming = executor.submit(_next_rows, rows, width)
        while True:
            yield stretch.without_blanks()
            first_row += len(stretch.frame)
            if not (found := coming.result()):
                return
            coming = executor.submit(_next_rows, rows, width)
            if isinstance(found, PlainLines):
                stretch = _from_lines(partial(found.parse, first_row), stretch.decimals)
            else:
                stretch = _from_text(_as_frame(found, width, first_row), stretch.decimals)


def _next_rows(rows: Rows, width: int) -> PlainLines | list[list[str]]:
    size = max(64, CELLS_PER_READ // width)
    with reading_csv():
        plain = rows.plain_lines(width, size) if isinstance(rows, TextRows) else None
        return plain or list(islice(rows, size))


def _with_decimal_points(text: pl.DataFrame) -> frozenset[str]:
    """The columns that have a point which cannot be one between thousands."""
    cells = pl.exclude("row")
    is_shown = cells.str.contains(".", literal=True) & ~cells.str.contains(LIKE_THOUSANDS)
    return _flagged(text.select(is_shown.any()))


def _flagged(flags: pl.DataFrame) -> frozenset[str]:
    return frozenset(each.name for each in flags if each[0])


def _from_lines(
    parse: Callable[[frozenset[str]], pl.DataFrame], decimals: frozenset[str]
) -> Stretch:
    with suppress(pl.exceptions.ComputeError):
        frame = parse(decimals)
        return Stretch(frame, decimals, partial(parse, frozenset()) if decimals else frame.clone)
    return _from_text(parse(frozenset()), decimals)


def _from_text(text: pl.DataFrame, decimals: frozenset[str]) -> Stretch:
    cells = pl.selectors.by_name(decimals).as_expr()
    is_read = (cells == "") | (cells == R_GAP) | cells.cast(pl.Float64, strict=False).is_not_null()
    decimals = _flagged(text.select(is_read.all()))
    return Stretch(_with_floats(text, decimals), decimals, text.clone)


def _with_floats(text: pl.DataFrame, decimals: frozenset[str]) -> pl.DataFrame:
    return text.cast(dict.fromkeys(decimals, pl.Float64), strict=False)


def _as_frame(rows: list[list[str]], width: int, first_row: int) -> pl.DataFrame:
    if set(map(len, rows)) != {width}:
        rows = [_fit_width(row, width, number) for number, row in enumerate(rows, first_row)]
    columns, schema = list(zip(*rows, strict=True)), {str(at): pl.String for at in range(width)}
    return pl.DataFrame(columns or None, schema, orient="col").with_row_index("row", first_row)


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
    first = frame.to_series(1)
    if not (first.has_nulls() if first.dtype.is_float() else (first.str.strip_chars() == "").any()):
        return frame
    blanks = pl.col(pl.Float64).is_null(), pl.col(pl.String).str.strip_chars() == ""
    return frame.filter(~pl.all_horizontal(blanks))
