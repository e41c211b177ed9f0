"""Vectors for kernels, as portable LLVM instructions that serve AVX2, AVX-512 and NEON alike.

Lanes take Python's operators, and a number beside them stands for itself in every lane. `where`,
`maximum`, `minimum`, `bitcast` and `multiply_add` also take numbers, and NumPy arrays outside a
kernel, so one formula can serve all three. A `count` of lanes must be a constant.
"""

from typing import Any

import numpy as np

from stagewise.runtime.declarations import primitive

Vector = Any


def where(condition: Vector, chosen: Vector, otherwise: Vector) -> Vector:
    """`chosen` where the condition holds. Never a branch, so never mispredicted."""
    return np.where(condition, chosen, otherwise)


def maximum(first: Vector, second: Vector) -> Vector:
    return np.maximum(first, second)


def minimum(first: Vector, second: Vector) -> Vector:
    return np.minimum(first, second)


def multiply_add(first: Vector, second: Vector, addend: Vector) -> Vector:
    return first * second + addend


def bitcast(value: Vector, dtype: Any) -> Vector:
    """The same bits as numbers of another type of the same width."""
    return value.view(dtype)


@primitive
def convert(lanes: Vector, dtype: Any) -> Vector:
    """Widen or narrow, from floats to floats or from integers to integers."""


@primitive
def full(count: int, value: Any) -> Vector:
    """The value in each of `count` lanes."""


@primitive
def lane_numbers(count: int) -> Vector:
    """0, 1, 2 and so on."""


@primitive
def load(span: Any, index: Any, count: int) -> Vector:
    """`count` items from `index` on."""


@primitive
def gather(span: Any, places: Any, count: int) -> Vector:
    """The items at `count` places, which are in a span or in lanes."""


@primitive
def store(span: Any, index: Any, lanes: Vector) -> None:
    """Write the lanes from `index` on."""


@primitive
def interleave(first: Vector, second: Vector) -> Vector:
    """Of a and b: a0, b0, a1, b1 and so on."""


@primitive
def concatenate(first: Vector, second: Vector) -> Vector:
    """The lanes of the first, then those of the second."""


@primitive
def transpose_pairs(first: Vector, second: Vector) -> Any:
    """Of a and b: (a0, b0, a2, b2, ...) and (a1, b1, a3, b3, ...).

    It undoes itself, and is the cheapest shuffle: no number leaves its 16 bytes of a register.
    """


@primitive
def lane_bits(condition: Vector) -> Any:
    """A bit for each lane in which it holds, from the lowest up."""


@primitive
def largest_lane(lanes: Vector) -> Any:
    """Their maximum."""


@primitive
def sum_lanes(floats: Vector) -> Any:
    """Their sum, in the same order on every machine."""


@primitive
def look_up(table: Vector, indices: Vector) -> Vector:
    """32 or more bytes from a table of 16, or 8 int32s from a table of 8."""
