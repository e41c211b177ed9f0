"""How a row's gradient and hessian are stored, and how they become integers to be summed.

A row keeps one word: two float32s, or one float64 if every hessian is 1. It is rounded as it is
summed, so the scale can be chosen once all the gradients are known.

Where the integers are small enough, a chunk of rows is summed in narrow words, which hold the
gradient, the hessian less 1 and the count from the top down. That takes one addition for a cell.
"""

import numpy as np

from stagewise.kernels.maths import nearest_integer
from stagewise.runtime.declarations import helper
from stagewise.runtime.simd import Vector, bitcast, convert, maximum
from stagewise.runtime.structs import Struct

NARROW_ROW_BITS = 12
NARROW_ROWS = 1 << NARROW_ROW_BITS  # The most that a narrow cell may hold.
NARROW_COUNT_BITS = NARROW_ROW_BITS + 1
# What a narrow word leaves for one row's gradient, without its sign, and hessian together.
NARROW_BITS = 63 - NARROW_COUNT_BITS - NARROW_ROW_BITS


class FixedPoint(Struct):
    unit_hessian: bool
    count_bits: int
    gradient_scale: float = 1.0
    hessian_scale: float = 1.0
    stored_scale: float = 1.0  # Stored gradients are the true ones times this.
    narrow_hessian_bits: int = -1  # Of a narrow word; -1 if the integers are too large for one.


@helper
def store_row(gradient: Vector, hessian: Vector, unit_hessian: bool) -> Vector:
    if unit_hessian:
        return bitcast(gradient, np.int64)
    low = convert(bitcast(convert(gradient, np.float32), np.int32), np.int64)
    return low | (convert(bitcast(convert(hessian, np.float32), np.int32), np.int64) << 32)


@helper
def round_row(word: Vector, fixed: FixedPoint) -> tuple[Vector, Vector]:
    """Stored rows' gradients and hessians as integers. Hessians of 1 come out as 0."""
    if fixed.unit_hessian:
        return nearest_integer(bitcast(word, np.float64) * fixed.gradient_scale), word & 0
    gradient = convert(bitcast(convert(word, np.int32), np.float32), np.float64)
    hessian = convert(bitcast(convert(word >> 32, np.int32), np.float32), np.float64)
    return (
        nearest_integer(gradient * fixed.gradient_scale),
        nearest_integer(hessian * fixed.hessian_scale),
    )


@helper
def excess(hessian: Vector) -> Vector:
    """Each row weighs at least 1 in a histogram, so that no side of a split weighs nothing."""
    return maximum(hessian - 1, 0)


@helper
def pack(hessian_excess: Vector, count: Vector, fixed: FixedPoint) -> Vector:
    """The second word of a cell."""
    return ((hessian_excess + count) << fixed.count_bits) + count


@helper
def unpack(word: Vector, count_bits: int) -> tuple[Vector, Vector]:
    """The hessian and the count in the second word of a cell."""
    hessian = bitcast(bitcast(word, np.uint64) >> np.uint64(count_bits), np.int64)
    return hessian, word & ((1 << count_bits) - 1)


@helper
def to_narrow(gradient: Vector, hessian_excess: Vector, fixed: FixedPoint) -> Vector:
    return (((gradient << fixed.narrow_hessian_bits) + hessian_excess) << NARROW_COUNT_BITS) + 1


@helper
def from_narrow(word: Vector, fixed: FixedPoint) -> tuple[Vector, Vector]:
    """The two words of a cell."""
    bits = fixed.narrow_hessian_bits
    above_count, count = unpack(word, NARROW_COUNT_BITS)
    return word >> (NARROW_COUNT_BITS + bits), pack(above_count & ((1 << bits) - 1), count, fixed)
