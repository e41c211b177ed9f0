"""Arithmetic that has no vector instruction, built from some that has."""

import math

import numpy as np
from numpy.typing import NDArray

from stagewise.runtime.declarations import helper
from stagewise.runtime.simd import Vector, bitcast, maximum, minimum, multiply_add

# Added to a number below 2**51, this leaves the nearest integer in the low bits of the sum.
ROUNDER = 1.5 * 2.0**52
ROUNDER_BITS = int(np.float64(ROUNDER).view(np.int64))
_LOG_2 = math.log(2)
_ROOT_HALF_BITS = int(np.sqrt(0.5).view(np.int64))
_EXP_SERIES = tuple(1 / math.factorial(power) for power in range(10, -1, -1))
_LOG_SERIES = tuple(2 / power for power in range(15, 0, -2))


@helper
def nearest_integer(value: Vector) -> Vector:
    """Round floats below 2**51."""
    return bitcast(value + ROUNDER, np.int64) - ROUNDER_BITS


@helper
def as_float(integer: Vector) -> Vector:
    """Convert integers below 2**51, exactly."""
    return bitcast(integer + ROUNDER_BITS, np.float64) - ROUNDER


@helper
def exp(value: Vector) -> Vector:
    """Right to 12 digits, and never zero or infinite."""
    value = minimum(maximum(value, -700.0), 700.0)
    shifted = multiply_add(value, 1 / _LOG_2, ROUNDER)
    rest = multiply_add(shifted - ROUNDER, -_LOG_2, value)
    series = multiply_add(rest, _EXP_SERIES[0], _EXP_SERIES[1])
    for term in range(2, len(_EXP_SERIES)):
        series = multiply_add(series, rest, _EXP_SERIES[term])
    return bitcast(bitcast(series, np.int64) + (bitcast(shifted, np.int64) << 52), np.float64)


@helper
def log(value: Vector) -> Vector:
    """Right to 13 digits, for positive normal numbers."""
    bits = bitcast(value, np.int64)
    power = (bits - _ROOT_HALF_BITS) >> 52
    near_one = bitcast(bits - (power << 52), np.float64)
    ratio = (near_one - 1.0) / (near_one + 1.0)
    square = ratio * ratio
    series = multiply_add(square, _LOG_SERIES[0], _LOG_SERIES[1])
    for term in range(2, len(_LOG_SERIES)):
        series = multiply_add(series, square, _LOG_SERIES[term])
    return multiply_add(as_float(power), _LOG_2, series * ratio)


@helper
def magnitude(value: Vector) -> Vector:
    return bitcast(bitcast(value, np.int64) & 0x7FFFFFFFFFFFFFFF, np.float64)


@helper
def draw(key: Vector, number: Vector) -> Vector:
    """Item `number` of the random sequence that `key` names: 63 bits, by the SplitMix64 mix.

    Random choices are hashes, so that they do not depend on which thread or shard makes them.
    """
    state = key + (number + 1) * -0x61C8864680B583EB
    state = (state ^ ((state >> 30) & 0x3FFFFFFFF)) * -0x40A7B892E31B1A47
    state = (state ^ ((state >> 27) & 0x1FFFFFFFFF)) * -0x6B2FB644ECCEEE15
    return (state ^ ((state >> 31) & 0x1FFFFFFFF)) & 0x7FFFFFFFFFFFFFFF


def even_sample(total: int, size: int, key: int) -> NDArray[np.int64]:
    """`size` numbers below `total`, in order: a random one from each of so many equal runs."""
    bounds = np.arange(size + 1) * total // max(size, 1)
    return np.asarray(bounds[:-1] + draw(key, np.arange(size)) % np.diff(bounds))


def derive_key(seed: int, *purposes: int) -> int:
    """The key of an independent random sequence."""
    key = np.array([seed], np.int64)
    for purpose in purposes:
        key = draw(key, np.array([purpose], np.int64))
    return int(key[0])
