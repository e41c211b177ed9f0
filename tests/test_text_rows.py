"""The quick way to read a stretch of text gives what the csv module does."""

import csv
import io

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stagewise.cli.text_rows import TextRows

CELLS = [
    "",
    "1.5",
    "a b",
    " a",
    "é",
    '"a"',
    '""',
    '"a,b"',
    '"a""b"',
    '"a\nb"',
    'a"b',
    '"a"b',
    '"',
    "#",
]


def quick(text, width):
    rows = TextRows(io.StringIO(text, newline=""), ",", True)
    return rows.plain_frame(dict.fromkeys(map(str, range(width)), pl.String), 64), rows


@settings(max_examples=1500)
@given(
    st.integers(1, 3).flatmap(
        lambda width: st.lists(
            st.lists(st.sampled_from(CELLS), min_size=width, max_size=width + (width == 2)),
            min_size=1,
            max_size=3,
        )
    ),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.booleans(),
)
def test_it_agrees_or_gives_the_text_back(table, ending, is_ended):
    text = ending.join(map(",".join, table)) + ending * is_ended
    frame, rows = quick(text, len(table[0]))
    if frame is None:
        assert "".join(rows.waiting) == text
    else:
        expected = csv.reader(io.StringIO(text, newline=""), skipinitialspace=True, strict=True)
        assert frame.rows() == [tuple(row) or ("",) for row in expected]


@pytest.mark.parametrize("text", ["1,a b\r\n2,\r\n", '"1","a, ""b"""\n2,""'])
def test_what_programs_write_goes_the_quick_way(text):
    assert len(quick(text, 2)[0]) == 2
