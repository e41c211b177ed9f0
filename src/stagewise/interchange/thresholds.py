"""Moving a rounding from a value to the threshold that it is compared with."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from stagewise.kernels.sorting import order_key, value_of
from stagewise.runtime.spans import Floats


def largest_passing(passes: Callable[[Floats], NDArray[np.bool_]], count: int) -> Floats:
    """The largest float64s that pass `count` tests, each of which all smaller ones pass too.

    It is -inf for a test that nothing passes.
    """
    low, high = (np.full(count, order_key(np.array([end]))[0]) for end in (-np.inf, np.inf))
    with np.errstate(over="ignore"):
        for _ in range(64):
            middle = (low | high) - ((low ^ high) >> 1)  # Their mean, rounded up, without overflow.
            is_passed = passes(value_of(middle))
            low, high = (
                np.where(is_passed, middle, low),
                np.where(is_passed, high, np.maximum(middle - 1, low)),
            )
    return np.asarray(value_of(low))


def before_float32(thresholds: Floats, is_strict: bool = False) -> Floats:
    """A value is at most these where, as a float32, it is at most the thresholds, or below them."""
    distinct, places = np.unique(thresholds, return_inverse=True)
    compare = np.less if is_strict else np.less_equal
    return largest_passing(
        lambda values: compare(values.astype(np.float32), distinct), len(distinct)
    )[places]
