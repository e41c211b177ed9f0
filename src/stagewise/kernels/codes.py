"""Binned features, and the rule by which a split divides them.

A feature's code is 0 where the value is missing, and otherwise the number of its bin from 1 up.
"""

from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from stagewise.runtime.declarations import helper
from stagewise.runtime.jit import kernel
from stagewise.runtime.simd import Vector, maximum, where
from stagewise.runtime.spans import Bytes, Indices, Integers, Shorts, Span, aligned_zeros, view
from stagewise.runtime.structs import UNSET, Struct

Record = Any

# Kernels work on whole blocks of rows, so every array with a place for each row is padded.
BLOCK_ROWS = 256

# Split number k of a tree divides `leaf`: the left part keeps that number, and the right part
# becomes leaf k + 1. `left` and `right` name the next split on each side, or the leaf as -1 - leaf.
SPLIT = np.dtype(
    [
        (name, np.int32)
        for name in (
            "feature",
            "bin",
            "missing_right",
            "set_start",
            "set_size",
            "leaf",
            "left",
            "right",
        )
    ]
)
Splits = Annotated[NDArray[np.void], Span(SPLIT)]


SPARSE = 0


class Codes(Struct):
    """Each feature's codes in a run of their own, of one or two bytes each.

    A feature whose width is SPARSE has entries instead, in order of row, and a code for the rest.
    """

    data: Bytes
    starts: Integers
    widths: Integers
    steps: Integers  # Bytes from a row to the next: the width, unless the codes lie in their rows.
    entry_starts: Integers = UNSET
    entry_rows: Indices = UNSET
    entry_codes: Shorts = UNSET
    zero_codes: Integers = UNSET

    def run(self, feature: int, rows: int) -> NDArray[Any]:
        width = self.widths[feature]
        return self.data[self.starts[feature] :][: rows * width].view(f"u{width}")


def padded(rows: int) -> int:
    return -(-rows // BLOCK_ROWS) * BLOCK_ROWS


def empty_codes(bin_counts: Integers, rows: int, is_dense: Any = True) -> Codes:
    widths = np.where(bin_counts > 255, 2, 1) * is_dense
    # An odd number of cache lines apart, so that the features do not share the cache's sets.
    sizes = (widths * padded(rows) + 64) * is_dense
    return Codes(
        data=aligned_zeros(int(sizes.sum()), np.uint8),
        starts=np.cumsum(sizes) - sizes,
        widths=widths,
        steps=widths,
    )


@helper
def code_mask(width: int) -> int:
    return (1 << 8 * width) - 1


@helper
def read_code(run: Bytes, width: int, row: int) -> Any:
    return view(run[row * width :], np.uint16)[0] & code_mask(width)


@helper
def above(code: Vector, last_left_bin: int, missing_right: int, mask: int) -> Vector:
    """Whether a number goes right. Taking 1 from a missing value's code wraps it to the top."""
    return ((code - missing_right) & mask) > last_left_bin - missing_right


@helper
def set_size(category_count: Vector) -> Vector:
    """The bytes in a set of categories: a bit for each code, in at least two pages of 16."""
    return maximum(32, ((category_count >> 7) + 1) * 16)


@helper
def member(code: int, category_set: Bytes) -> Any:
    """Whether a category goes right."""
    return (category_set[code >> 3] >> (code & 7)) & 1 == 1


@kernel
def first_entry(codes: Codes, feature: int, row: int) -> int:
    """A sparse feature's first entry at or after `row`."""
    entry, rows = codes.entry_starts[feature], codes.entry_rows
    candidates = codes.entry_starts[feature + 1] - entry + 1
    while candidates > 1:
        half = candidates >> 1
        entry = where(rows[entry + half - 1] < row, entry + half, entry)
        candidates -= half
    return int(entry)


@kernel
def mark_entries(
    codes: Codes, feature: int, last_left: int, missing_right: int, first_row: int, marks: Bytes
) -> bool:
    """Mark the rows from `first_row` on that part from zero at a split. Returns zero's side.

    Splitting the marks with both `last_left` and `missing_right` at that side divides the rows.
    """
    zero_right = above(codes.zero_codes[feature], last_left, missing_right, 65535)
    for row in range(len(marks)):
        marks[row] = 0
    for entry in range(first_entry(codes, feature, first_row), codes.entry_starts[feature + 1]):
        row = codes.entry_rows[entry] - first_row
        if row >= len(marks):
            break
        marks[row] = above(codes.entry_codes[entry], last_left, missing_right, 65535) != zero_right
    return bool(zero_right)


mark_sparse = mark_entries.on_demand()  # Linked by whatever makes sparse codes.


@helper
def sparse_code(codes: Codes, feature: int, row: int) -> Any:
    entry = first_entry(codes, feature, row)
    if entry < codes.entry_starts[feature + 1] and codes.entry_rows[entry] == row:
        return codes.entry_codes[entry]
    return codes.zero_codes[feature]
