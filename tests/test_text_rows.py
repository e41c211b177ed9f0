"""The quick way to read a stretch of text gives what the csv module does."""

import csv
import io
from types import SimpleNamespace

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from stagewise.cli import stretches
from stagewise.cli.reading import read_file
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
    lines = rows.plain_lines(width, 64)
    return lines and lines.parse(0, frozenset()).drop("row"), rows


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


NUMBERS = ["1.5", "-0.25", "7", "1e-3", "1.234", '"2.5"', "", '""', "inf", "nan", "+.5", "NA"]
STRAYS = ["5.", "2.5 ", "\t", "1_0", "0x1", "1.5f", "1e", "-", "$3.5", "true", "٣", "1d2", "Total"]


def read_all(text, folder):
    (folder / "data.csv").write_text(text, "utf-8")
    options = SimpleNamespace(encoding=None, decimal=None, dates=None, missing=[])
    data = read_file(str(folder / "data.csv"), ["a"], options)
    try:
        columns = [
            [str(each).replace("nan", "None") for each in data.guess(place)] for place in range(2)
        ]
    except ValueError as error:
        columns = str(error)
    return columns, data.raw(0).to_list(), data.rows.tolist()


@settings(max_examples=200)
@example([("NA", "NA"), ("", ""), ('"NA"', "NA")], 400, 400)
@given(
    st.lists(st.tuples(*[st.sampled_from(NUMBERS * 3 + STRAYS)] * 2), min_size=1, max_size=4),
    st.sampled_from([0, 99, 400]),
    st.sampled_from([0, 400]),
)
def test_going_straight_to_floats_changes_nothing(tmp_path, monkeypatch, rows, before, after):
    lines = ["a,b", *["0.5,1.25"] * before, *map(",".join, rows), *["2.50,3"] * after]
    monkeypatch.setattr(stretches, "CELLS_PER_READ", 1)
    with monkeypatch.context() as patch:
        patch.setattr(stretches, "_with_decimal_points", lambda _text: frozenset())
        expected = read_all("\n".join([*lines, "1,1"]), tmp_path)
    assert read_all("\n".join([*lines, "1,1"]), tmp_path) == expected
