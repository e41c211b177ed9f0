"""Sorting inside a kernel."""

import numpy as np

from stagewise.runtime.declarations import helper
from stagewise.runtime.jit import kernel
from stagewise.runtime.simd import Vector, bitcast, where
from stagewise.runtime.spans import Integers

MISSING_KEY = -(2**63)
MOST_TO_INSERT = 40
SORT_SPARE = 256


@helper
def _flip(bits: Vector) -> Vector:
    return bits ^ ((bits >> 63) & 0x7FFFFFFFFFFFFFFF)


@helper
def order_key(value: Vector) -> Vector:
    """An integer that sorts as the float does, since integers compare faster. NaN comes first."""
    return where(value == value, _flip(bitcast(value + 0.0, np.int64)), MISSING_KEY)


@helper
def value_of(key: Vector) -> Vector:
    return bitcast(_flip(key), np.float64)


@kernel
def sort(keys: Integers, spare: Integers, lowest_bit: int) -> None:
    """Sort by the bits from `lowest_bit` up. The bits below must be in order already.

    `spare` needs SORT_SPARE more words than there are keys.
    """
    if len(keys) <= MOST_TO_INSERT:
        for place in range(1, len(keys)):
            key, gap = keys[place], place
            while gap and keys[gap - 1] > key:
                keys[gap] = keys[gap - 1]
                gap -= 1
            keys[gap] = key
        return
    starts, source, target, differing = spare[:SORT_SPARE], keys, spare[SORT_SPARE:], 0
    for place in range(len(keys)):
        differing |= keys[place] ^ keys[0]
    for shift in range(lowest_bit, 64, 8):  # A radix sort, a byte at a time.
        if (differing >> shift) & 255:
            _distribute(source[: len(keys)], target, shift, starts)
            source, target = target, source
    for place in range(len(keys)):
        keys[place] = source[place]


@helper
def _distribute(source: Integers, target: Integers, shift: int, starts: Integers) -> None:
    for digit in range(256):
        starts[digit] = 0
    for place in range(len(source)):
        starts[((source[place] ^ MISSING_KEY) >> shift) & 255] += 1
    start = 0
    for digit in range(256):
        start, starts[digit] = start + starts[digit], start
    for place in range(len(source)):
        digit = ((source[place] ^ MISSING_KEY) >> shift) & 255
        target[starts[digit]] = source[place]
        starts[digit] += 1
