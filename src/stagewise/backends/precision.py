"""Choosing how finely a tree's gradients are rounded, from what they look like."""

import math
from typing import NamedTuple

from stagewise.kernels.fixed_point import NARROW_BITS, NARROW_ROW_BITS, FixedPoint

COARSE_BITS = 13
COARSE_FROM_ROWS = 8192
# Coarse rounding needs the mean row to be at least this share of the largest: 64 of its steps.
COARSE_LEAST_MEAN = 1 / 128


class Spread(NamedTuple):
    """The sum and the largest of the rows' magnitudes."""

    total: float
    peak: float

    def scale(self, total_bits: int, peak_bits: int) -> float:
        """The largest power of two that keeps the sum and each row within so many bits."""
        # The sum's last bit depends on the shards. The odd factor moves the borders between
        # powers of two away from the round numbers on which sums often fall.
        exponent = min(
            total_bits - math.frexp(self.total * 1.000173)[1], peak_bits - math.frexp(self.peak)[1]
        )
        return 2.0 ** min(exponent, 200)

    def is_even(self, rows: int) -> bool:
        return self.total > COARSE_LEAST_MEAN * 1.000173 * self.peak * rows > 0


def set_histogram_precision(
    fixed: FixedPoint, gradients: Spread, hessians: Spread, rows: int, may_be_coarse: bool
) -> None:
    """Narrow words where they lose nothing that a split needs, and otherwise about 50 bits."""
    if fixed.unit_hessian:
        fixed.narrow_hessian_bits = 0
        fixed.gradient_scale = gradients.scale(50, NARROW_BITS - 1)
    elif (
        may_be_coarse
        and rows >= COARSE_FROM_ROWS
        and gradients.is_even(rows)
        and hessians.is_even(rows)
    ):
        fixed.narrow_hessian_bits = COARSE_BITS + NARROW_ROW_BITS
        fixed.gradient_scale = (2**COARSE_BITS - 1) / gradients.peak
        fixed.hessian_scale = (2**COARSE_BITS - 1) / hessians.peak
    else:
        fixed.narrow_hessian_bits = -1
        fixed.gradient_scale = gradients.scale(50, 50)
        fixed.hessian_scale = hessians.scale(min(50, 62 - fixed.count_bits), 50)


def set_leaf_precision(fixed: FixedPoint, gradients: Spread, hessians: Spread) -> None:
    fixed.gradient_scale, fixed.hessian_scale = gradients.scale(61, 50), hessians.scale(61, 50)
