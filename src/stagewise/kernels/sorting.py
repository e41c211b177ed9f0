"""Sorting inside a kernel."""

import numpy as np

from stagewise.kernels.simd import Vector, bitcast, minimum, where
from stagewise.runtime.jit import helper, kernel
from stagewise.runtime.spans import Integers

MISSING_KEY = -(2**63)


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
def sort(keys: Integers, spare: Integers) -> None:
    """Merge sort, with no branch that depends on a key."""
    source, target, count, run = keys, spare, len(keys), 1
    while run < count:
        for start in range(0, count, 2 * run):
            middle, stop = minimum(start + run, count), minimum(start + 2 * run, count)
            first, second = start, middle
            for place in range(start, stop):
                one, other = source[minimum(first, count - 1)], source[minimum(second, count - 1)]
                take_first = (second == stop) | ((first < middle) & (one < other))
                target[place] = where(take_first, one, other)
                first += take_first
                second += 1 - take_first
        source, target, run = target, source, 2 * run
    for place in range(count):
        keys[place] = source[place]
