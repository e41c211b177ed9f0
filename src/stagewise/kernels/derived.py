"""The arithmetic of derived features, for arrays and for single numbers."""

from typing import Any

import numpy as np

from stagewise.runtime.declarations import helper
from stagewise.runtime.simd import Vector

CODE_BITS = 16  # A pair of categories has one key: the first's code above the second's.
CROSS_STEPS = 2.0**16  # In a unit. Sums that differ only in their last bits must share a bin.


@helper
def cross_value(first: Vector, second: Vector, frames: Any) -> Vector:
    """`frames` are the two centres, then the two scales."""
    total = (first - frames[0]) / frames[2] + (second - frames[1]) / frames[3]
    return np.float32(np.rint(total * CROSS_STEPS))
