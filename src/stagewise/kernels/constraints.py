"""Monotone and interaction constraints.

A split on a monotone feature parts its two sides' values at their pooled mean, which then bounds
every leaf below. The search follows that rule so as to choose useful splits. `clip_leaves` applies
it to the final values, however they were found, and that alone is the guarantee.
"""

from typing import NamedTuple

import numpy as np

from stagewise.kernels.gain import Parent
from stagewise.kernels.growth import Tree, shrink
from stagewise.kernels.maths import magnitude
from stagewise.kernels.workspace import LANES, Workspace
from stagewise.runtime.declarations import helper
from stagewise.runtime.jit import kernel
from stagewise.runtime.simd import Vector, full, lane_numbers, maximum, minimum, where
from stagewise.runtime.spans import FloatMatrix, Floats, Integers


class Limits(NamedTuple):
    """A node's bounds, and for each lane its direction and its last bin."""

    least: float
    most: float
    directions: Vector
    last_bins: Vector


@helper
def clip(value: Vector, least: float, most: float) -> Vector:
    return minimum(maximum(value, least), most)


@helper
def _direction(direction: Vector, last_left_bin: int, last_bin: Vector) -> Vector:
    """A split that only parts missing values from the rest is free, as they have no order."""
    return where(last_bin > last_left_bin, direction, 0.0)


@helper
def limits_of(work: Workspace, node: int, tile: int) -> Limits:
    directions, last_bins = full(LANES, 0.0), full(LANES, 0)
    for lane in range(LANES):
        feature, is_own = work.layout.features[tile][lane], lane_numbers(LANES) == lane
        directions = where(is_own, work.growth.directions[feature], directions)
        last_bins = where(is_own, work.layout.bin_counts[feature], last_bins)
    return Limits(work.bounds[node][0], work.bounds[node][1], directions, last_bins)


@helper
def within_limits(
    limits: Limits, parent: Parent, left: Vector, weight: Vector, code: int, score: Vector
) -> Vector:
    """A split's score less what the bounds take from it, or 0 if it goes the wrong way."""
    other_weight, whole = parent.weights - weight, shrink(parent.gradient, parent.l1)
    first = shrink(left, parent.l1) / weight
    second = shrink(parent.gradient - left, parent.l1) / other_weight
    kept_first = clip(first, limits.least, limits.most)
    kept_second = clip(second, limits.least, limits.most)
    before = whole - clip(whole / parent.weights, limits.least, limits.most) * parent.weights
    first, second, fall = first - kept_first, second - kept_second, kept_first - kept_second
    lost = (weight * first * first + other_weight * second * second) * parent.weights
    is_fit = (_direction(limits.directions, code, limits.last_bins) * fall >= 0.0) & (score > 0.0)
    score = minimum(score, score - lost + before * before)
    return where(is_fit & (magnitude(fall) > 0.0), maximum(score, 0.0), 0.0)


@helper
def _part_bounds(
    bounds: Floats, left: Floats, right: Floats, direction: float, middle: float
) -> None:
    left[0] = middle if direction < 0 else bounds[0]
    left[1] = middle if direction > 0 else bounds[1]
    right[0] = middle if direction > 0 else bounds[0]
    right[1] = middle if direction < 0 else bounds[1]


@helper
def _middle(bounds: Floats, left: tuple[float, float], right: tuple[float, float]) -> float:
    """From each side's weighted sum and weight."""
    first = clip(left[0] / left[1], bounds[0], bounds[1])
    second = clip(right[0] / right[1], bounds[0], bounds[1])
    middle = first + (second - first) * (right[1] / (left[1] + right[1]))
    return float(clip(middle, bounds[0], bounds[1]))


@kernel
def hand_down(work: Workspace) -> None:
    """Give the children of the batch's nodes their bounds and their masks."""
    growth, masks, level = work.growth, work.masks, len(work.masks) - 1
    for word in range(len(masks[0]) if len(masks) and growth.batch_size == 0 else 0):
        masks[level][word] = -1
    for place in range(growth.batch_size):
        parent = growth.batch[place]
        split, left = growth.candidates[parent], growth.nodes[parent].left
        for word in range(len(masks[0]) if len(masks) else 0):
            own = growth.memberships[split.feature][word]
            masks[left][word] = masks[left + 1][word] = masks[parent][word] & own
            masks[level][word] &= own
        if len(growth.directions):
            l2, bounds = growth.l2 * work.fixed.hessian_scale, work.bounds[parent]
            middle = _middle(
                bounds,
                (float(split.left_gradient), split.left_hessian + l2),
                (float(split.right_gradient), split.right_hessian + l2),
            )
            last_bin = work.layout.bin_counts[split.feature]
            # A leaf's value is minus its gradient over its weight.
            direction = -_direction(growth.directions[split.feature], split.bin, last_bin)
            _part_bounds(bounds, work.bounds[left], work.bounds[left + 1], direction, middle)


@kernel
def list_permitted(work: Workspace, node: int, side: int) -> int:
    """List the features that share a group with all those on a node's path. Allow none yet."""
    mask, count = work.masks[len(work.masks) - 1 if work.growth.symmetric else node], 0
    for place in range(len(work.layout.varying)):
        feature, shared = work.layout.varying[place], 0
        for word in range(len(mask)):
            shared |= mask[word] & work.growth.memberships[feature][word]
        work.allowed[side][feature], work.permitted[count] = 0, feature
        count += shared != 0
    return count


@kernel
def clip_leaves(tree: Tree, directions: Floats, bin_counts: Integers, nodes: FloatMatrix) -> None:
    """Make the first output's values obey. `nodes` is scratch: four numbers for every node."""
    splits, values, hessians = tree.split_count, tree.values[0], tree.hessians[0]
    for leaf in range(splits + 1):  # Splits come first in `nodes`, and then leaves.
        weight = hessians[leaf] + 1e-100
        nodes[splits + leaf][2], nodes[splits + leaf][3] = values[leaf] * weight, weight
    for number in range(splits - 1, -1, -1):
        left, right = _children(tree, number, nodes)
        nodes[number][2], nodes[number][3] = left[2] + right[2], left[3] + right[3]
    nodes[0][0], nodes[0][1] = -np.inf, np.inf
    for number in range(splits):
        split, (left, right) = tree.splits[number], _children(tree, number, nodes)
        direction = _direction(directions[split.feature], split.bin, bin_counts[split.feature])
        middle = _middle(nodes[number], (left[2], left[3]), (right[2], right[3]))
        _part_bounds(nodes[number], left, right, direction, middle)
    for leaf in range(splits + 1):
        values[leaf] = clip(values[leaf], nodes[splits + leaf][0], nodes[splits + leaf][1])


@helper
def _children(tree: Tree, number: int, nodes: FloatMatrix) -> tuple[Floats, Floats]:
    left, right, last = tree.splits[number].left, tree.splits[number].right, tree.split_count - 1
    return nodes[left if left >= 0 else last - left], nodes[right if right >= 0 else last - right]
