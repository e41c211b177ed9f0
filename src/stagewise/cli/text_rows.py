"""A text file's rows. Polars takes each stretch of them that leaves nothing to interpret."""

import csv
import gzip
import io
import zlib
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

Rows = Iterator[list[str]]
Places = NDArray[np.intp]
CHARACTERS_PER_CELL = 10
R_GAP = "NA"
_QUOTE, _NEWLINE, _SPACE = b'"\n '


@contextmanager
def reading_csv() -> Iterator[None]:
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


class PlainLines(NamedTuple):
    content: bytes
    separator: str
    width: int

    def parse(self, first_row: int, decimals: frozenset[str]) -> pl.DataFrame:
        """Columns are named by their places, and those in `decimals` must hold numbers or gaps."""
        names = map(str, range(self.width))
        schema = {name: pl.Float64 if name in decimals else pl.String for name in names}
        frame = pl.read_csv(
            self.content,
            has_header=False,
            schema=schema,
            separator=self.separator,
            null_values=dict.fromkeys(decimals, R_GAP) or None,
        )
        return frame.with_columns(pl.col(pl.String).fill_null("")).with_row_index("row", first_row)


class TextRows(Rows):
    def __init__(self, lines: IO[str], separator: str, is_strict: bool) -> None:
        lines.seek(0)
        self.lines, self.separator, self.waiting = lines, separator, deque[str]()
        self.reader = csv.reader(
            self._lines(), delimiter=separator, skipinitialspace=True, strict=is_strict
        )

    def _lines(self) -> Iterator[str]:
        while line := self.waiting.popleft() if self.waiting else self.lines.readline():
            yield line

    def __next__(self) -> list[str]:
        return next(self.reader)

    def plain_lines(self, width: int, size: int) -> PlainLines | None:
        """About `size` rows, unless they have odd quotes, padding, lone returns or other widths."""
        if self.waiting:
            return None
        text = self.lines.read(size * width * CHARACTERS_PER_CELL) + self.lines.readline()
        unified = text.replace("\r\n", "\n") if "\r" in text else text
        if text and "\r" not in unified and "\ufeff" not in text:
            content = (unified if text.endswith("\n") else unified + "\n").encode()
            if _is_plain(content, ord(self.separator), width):
                return PlainLines(content, self.separator, width)
        self.waiting.extend(io.StringIO(text, newline=""))
        return None


def _is_plain(content: bytes, separator: int, width: int) -> bool:
    """Whether any reader would find `width` like cells in each line."""
    data, quotes = np.frombuffer(content, np.uint8), np.empty(0, np.intp)
    ends, is_separator = np.flatnonzero(data == _NEWLINE), data == separator
    if _QUOTE in content:
        quotes = np.flatnonzero(data == _QUOTE)
        if not _wrap_whole_cells(data, quotes, separator) or np.any(
            np.searchsorted(quotes, ends) & 1
        ):
            return False
    if _SPACE in content:
        is_padded = (is_separator | (data == _NEWLINE))[:-1] & (data[1:] == _SPACE)
        if content[0] == _SPACE or _count_unquoted(is_padded, quotes, ends[-1:])[0]:
            return False
    counts = np.diff(_count_unquoted(is_separator, quotes, ends), prepend=0)
    return bool((counts == width - 1).all() and content[0] != _NEWLINE)


def _count_unquoted(flags: NDArray[np.bool_], quotes: Places, places: Places) -> Places:
    """How many flags there are before each place, outside quotes. They are counted 64 at a time."""
    words = np.pad(np.packbits(flags, bitorder="little"), (0, 8))[: len(flags) // 64 * 8 + 8].view(
        "<u8"
    )
    totals = np.cumsum(np.bitwise_count(words), dtype=np.intp)

    def before(at: Places) -> Any:
        return totals[at >> 6] - np.bitwise_count(words[at >> 6] >> (at & 63).astype(np.uint64))

    quoted = np.cumsum(np.append(0, before(quotes[1::2]) - before(quotes[::2])))
    return np.asarray(before(places) - quoted[np.searchsorted(quotes, places) >> 1])


def _wrap_whole_cells(data: NDArray[np.uint8], quotes: Places, separator: int) -> bool:
    """A doubled quote counts as one that closes and one that opens."""
    outer = data[np.append(quotes[::2] - 1, quotes[1::2] + 1)]
    return len(quotes) % 2 == 0 and bool(np.isin(outer, (separator, _NEWLINE, _QUOTE)).all())
