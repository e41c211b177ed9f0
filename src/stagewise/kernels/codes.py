"""Binned features, and the rule by which a split divides them.

A feature's code is 0 where the value is missing, and otherwise the number of its bin from 1 up.
"""

from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from stagewise.kernels.simd import Vector, maximum
from stagewise.runtime.jit import helper
from stagewise.runtime.spans import Bytes, Integers, Span, aligned_zeros, view
from stagewise.runtime.structs import Struct

Record = Any

# Kernels work on whole blocks of rows, so every array with a place for each row is padded.
BLOCK_ROWS = 256

# Split number k of a tree divides `leaf`: the left part keeps that number, and the right part
# becomes leaf k + 1. `left` and `right` name the next split on each side, or the leaf as -1 - leaf.
SPLIT = np.dtype(
    [
        (name, np.int32)
        for name in ("feature", "bin", "missing_right", "set_start", "leaf", "left", "right")
    ]
)
Splits = Annotated[NDArray[np.void], Span(SPLIT)]


class Codes(Struct):
    """Each feature's codes in a run of their own, of one or two bytes each."""

    data: Bytes
    starts: Integers
    widths: Integers


def padded(rows: int) -> int:
    return -(-rows // BLOCK_ROWS) * BLOCK_ROWS


def lay_out(bin_counts: NDArray[np.int64], rows: int) -> tuple[Integers, Integers, int]:
    """Each feature's start and width, and the bytes in all."""
    widths = np.where(bin_counts > 255, 2, 1)
    # An odd number of cache lines apart, so that the features do not share the cache's sets.
    sizes = widths * padded(rows) + 64
    return np.cumsum(sizes) - sizes, widths, int(sizes.sum())


def empty_codes(bin_counts: NDArray[np.int64], rows: int) -> Codes:
    starts, widths, size = lay_out(bin_counts, rows)
    return Codes(data=aligned_zeros(size, np.uint8), starts=starts, widths=widths)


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
    """The bytes in a set of categories: a bit for each code, and for all that fit in a byte."""
    return maximum(32, (category_count >> 3) + 1)


@helper
def member(code: int, category_set: Bytes) -> Any:
    """Whether a category goes right."""
    return (category_set[code >> 3] >> (code & 7)) & 1 == 1
