"""What a split of a node is worth, from the fixed-point sums on its left side."""

from typing import NamedTuple

from stagewise.kernels.fixed_point import FixedPoint, unpack
from stagewise.kernels.growth import Growth, shrink
from stagewise.kernels.maths import as_float
from stagewise.runtime.declarations import helper
from stagewise.runtime.simd import Vector, maximum, minimum, where


class Parent(NamedTuple):
    """A node's sums and the rules, in fixed-point units. A weight is a hessian plus L2."""

    gradient: float
    weights: float  # Of both sides together.
    rows: int
    count_bits: int
    l1: float
    l2: float
    min_rows: int
    min_weight: float
    gradient_scale: float
    hessian_scale: float


@helper
def make_parent(growth: Growth, fixed: FixedPoint, gradient: int, packed: int) -> Parent:
    gradient_scale, hessian_scale = fixed.gradient_scale * fixed.stored_scale, fixed.hessian_scale
    hessian, count = unpack(packed, fixed.count_bits)
    l1, l2 = growth.l1 * gradient_scale, growth.l2 * hessian_scale
    min_weight = growth.min_hessian * hessian_scale + l2
    return Parent(
        float(gradient),
        hessian + 2 * l2,
        count,
        fixed.count_bits,
        l1,
        l2,
        growth.min_rows,
        min_weight,
        gradient_scale,
        hessian_scale,
    )


@helper
def left_side(parent: Parent, gradient: Vector, packed: Vector) -> tuple[Vector, Vector, Vector]:
    """Its gradient, weight and count."""
    hessian, count = unpack(packed, parent.count_bits)
    return as_float(gradient), as_float(hessian) + parent.l2, count


@helper
def separation(
    left: Vector, left_weight: Vector, total: Vector, weights: float
) -> tuple[Vector, Vector]:
    """The part of a split's gain that comes from its sides' differing, as a fraction.

    With G for a gradient and W for a weight, the sides' sum of G²/W is
    (separation + total²) / weights, where `total` and `weights` are their sums of G and W. This
    form keeps its digits when the node's mean is far from zero, and is zero if its rows are alike.
    """
    difference = left * weights - total * left_weight
    return difference * difference, left_weight * (weights - left_weight)


@helper
def most_separation(
    least: Vector, most: Vector, lightest: Vector, heaviest: Vector, total: float, weights: float
) -> tuple[Vector, Vector]:
    """A bound on `separation` for left sides whose gradients and weights lie in these ranges."""
    one, other = total * lightest, total * heaviest
    difference = maximum(
        most * weights - minimum(one, other), maximum(one, other) - least * weights
    )
    return difference * difference, minimum(
        lightest * (weights - lightest), heaviest * (weights - heaviest)
    )


@helper
def score_split(parent: Parent, left: Vector, weight: Vector, count: Vector) -> Vector:
    """A figure that rises with the gain, and is 0 for a split that the rules forbid."""
    if parent.l1:
        shrunk, whole = shrink(left, parent.l1), shrink(parent.gradient, parent.l1)
        both = shrunk + shrink(parent.gradient - left, parent.l1)
        numerator, denominator = separation(shrunk, weight, both, parent.weights)
        score = numerator / denominator + (both * both - whole * whole)
    else:
        numerator, denominator = separation(left, weight, parent.gradient, parent.weights)
        score = numerator / denominator
    has_rows = (count >= parent.min_rows) & (count <= parent.rows - parent.min_rows)
    return where(
        has_rows & (minimum(weight, parent.weights - weight) >= parent.min_weight), score, 0.0
    )


@helper
def to_gain(parent: Parent, score: Vector) -> Vector:
    """The sides' sum of G²/W less the parent's, in the loss's own units."""
    whole = shrink(parent.gradient, parent.l1)
    # What is left of the gain when the sides do not differ: 0, unless there is an L2 penalty.
    penalty = whole * whole / parent.weights - whole * whole / maximum(
        parent.weights - parent.l2, 1.0
    )
    gain = (score / parent.weights + penalty) / parent.gradient_scale
    return where(score > 0.0, gain * (parent.hessian_scale / parent.gradient_scale), 0.0)
