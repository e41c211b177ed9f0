"""A text file's rows. Polars takes each stretch of them that leaves nothing to interpret."""

import csv
import io
from collections import deque
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

Rows = Iterator[list[str]]
CHARACTERS_PER_CELL = 10
_QUOTE, _NEWLINE, _SPACE = b'"\n '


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

    def plain_frame(self, schema: dict[str, Any], size: int) -> pl.DataFrame | None:
        """About `size` rows, unless they have odd quotes, padding, lone returns or other widths."""
        if self.waiting:
            return None
        text = self.lines.read(size * len(schema) * CHARACTERS_PER_CELL) + self.lines.readline()
        unified = text.replace("\r\n", "\n") if "\r" in text else text
        if text and "\r" not in unified and "\ufeff" not in text:
            content = (unified if text.endswith("\n") else unified + "\n").encode()
            if rows := _count_plain_rows(content, ord(self.separator), len(schema)):
                frame = pl.read_csv(
                    content, has_header=False, schema=schema, separator=self.separator
                )
                if len(frame) == rows:
                    return frame.fill_null("")
        self.waiting.extend(io.StringIO(text, newline=""))
        return None


def _count_plain_rows(content: bytes, separator: int, width: int) -> int:
    """How many lines there are, or 0 unless any reader would find `width` like cells in each."""
    data = np.frombuffer(content, np.uint8)
    is_newline = data == _NEWLINE
    ends = np.flatnonzero(is_newline | (data == separator))
    if _QUOTE in content:
        quotes = np.flatnonzero(data == _QUOTE)
        if not _wrap_whole_cells(data, quotes, separator):
            return 0
        ends = ends[np.searchsorted(quotes, ends) & 1 == 0]
    rows = int(np.count_nonzero(is_newline))
    is_even = len(ends) == rows * width and is_newline[ends[width - 1 :: width]].all()
    is_padded = _SPACE in content and (data.take(ends + 1, mode="wrap") == _SPACE).any()
    return rows if is_even and not is_padded and content[0] != _NEWLINE else 0


def _wrap_whole_cells(data: NDArray[np.uint8], quotes: NDArray[np.intp], separator: int) -> bool:
    """A doubled quote counts as one that closes and one that opens."""
    outer = data[np.append(quotes[::2] - 1, quotes[1::2] + 1)]
    return len(quotes) % 2 == 0 and bool(np.isin(outer, (separator, _NEWLINE, _QUOTE)).all())
