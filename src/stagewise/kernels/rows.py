"""The passes over all rows that each stage makes: gradients, leaves, and scores."""

from collections.abc import Callable
from functools import cache

import numpy as np

from stagewise.kernels.codes import BLOCK_ROWS, Codes
from stagewise.kernels.fixed_point import FixedPoint, round_row, store_row
from stagewise.kernels.growth import Tree
from stagewise.kernels.maths import exp, log, magnitude
from stagewise.kernels.route import add_leaf_values, find_leaves
from stagewise.kernels.simd import (
    Vector,
    full,
    interleave,
    lane_numbers,
    load,
    maximum,
    minimum,
    store,
    where,
)
from stagewise.runtime.jit import Kernel, helper, kernel
from stagewise.runtime.spans import (
    FloatCube,
    FloatMatrix,
    Floats,
    IndexMatrix,
    Indices,
    IntegerCube,
    IntegerMatrix,
    view,
)
from stagewise.runtime.structs import UNSET, Struct

WIDTH = 8
# What a task reports for each output.
LOSS, GRADIENT_SUM, HESSIAN_SUM, GRADIENT_PEAK, HESSIAN_PEAK = range(5)
Formula = Callable[..., tuple[Vector, ...]]


class Rows(Struct):
    """Training or validation rows. Arrays are padded to whole blocks."""

    codes: Codes
    count: int
    task_rows: int  # Follows from `count` alone, so that sums of floats ignore the thread count.
    targets: Floats
    weights: Floats  # Empty if they are all 1.
    scores: FloatMatrix  # By output.
    gradients: IntegerMatrix  # By output, and last along `direction` if there is one.
    direction: Floats  # Among the outputs, for a tree that serves them all to follow.
    totals: FloatCube  # By task, output and kind.
    fixed: FixedPoint

    tree: Tree = UNSET
    output: int = 0  # The first that the tree serves.
    leaves: Indices = UNSET
    leaf_sums: IntegerCube = UNSET  # By thread and output: each leaf's two sums, if wanted.
    leaf_scratch: IndexMatrix  # By thread.
    scratch: FloatMatrix  # By thread: a block of rows for each output, and three more.


Task = Kernel[[Rows, int, int], None]


@helper
def _task_range(rows: Rows, task: int) -> tuple[int, int]:
    return task * rows.task_rows, minimum((task + 1) * rows.task_rows, rows.count)


@kernel
def _record(rows: Rows, task: int, output: int, first: int, terms: Floats) -> None:
    """Weigh and store a block's losses, gradients and hessians, which `terms` holds in turn."""
    weights, stored, fixed = rows.weights, rows.gradients[output], rows.fixed
    real_rows, unit_hessian, scale = rows.count - first, fixed.unit_hessian, fixed.stored_scale
    losses = gradients = hessians = gradient_peak = hessian_peak = full(WIDTH, 0.0)
    for row in range(0, BLOCK_ROWS, WIDTH):
        if len(weights):
            weight = load(weights, first + row, WIDTH)
        else:
            weight = where(lane_numbers(WIDTH) < real_rows - row, 1.0, 0.0)
        gradient = load(terms, BLOCK_ROWS + row, WIDTH) * scale * weight
        hessian = load(terms, 2 * BLOCK_ROWS + row, WIDTH) * weight
        store(stored, first + row, store_row(gradient, hessian, unit_hessian))
        losses += load(terms, row, WIDTH) * weight
        gradients, hessians = gradients + magnitude(gradient), hessians + hessian
        gradient_peak = maximum(gradient_peak, magnitude(gradient))
        hessian_peak = maximum(hessian_peak, hessian)
    totals = rows.totals[task][output]
    for lane in range(WIDTH):
        totals[LOSS] += losses[lane]
        totals[GRADIENT_SUM] += gradients[lane]
        totals[HESSIAN_SUM] += hessians[lane]
        totals[GRADIENT_PEAK] = maximum(totals[GRADIENT_PEAK], gradient_peak[lane])
        totals[HESSIAN_PEAK] = maximum(totals[HESSIAN_PEAK], hessian_peak[lane])


@helper
def _put(terms: Floats, row: int, values: tuple[Vector, ...]) -> None:
    store(terms, row, values[0])
    store(terms, BLOCK_ROWS + row, values[1])
    store(terms, 2 * BLOCK_ROWS + row, values[2])


@cache
def pointwise_task(formula: Formula) -> Task:
    """The gradient pass for `formula(target, score)`, which gives a loss, gradient and hessian."""

    def take_gradients(rows: Rows, task: int, thread: int) -> None:
        targets, scores, terms = rows.targets, rows.scores[0], rows.scratch[thread]
        start, stop = _task_range(rows, task)
        for first in range(start, stop, BLOCK_ROWS):
            for row in range(0, BLOCK_ROWS, WIDTH):
                target = load(targets, first + row, WIDTH)
                _put(terms, row, formula(target, load(scores, first + row, WIDTH)))
            _record(rows, task, 0, first, terms)

    return kernel(take_gradients, f"_{helper(formula).__name__}")


@kernel
def _softmax(
    scores: FloatMatrix, targets: Floats, first: int, losses: Floats, probabilities: Floats
) -> None:
    for row in range(0, BLOCK_ROWS, WIDTH):
        peak, target = load(scores[0], first + row, WIDTH), load(targets, first + row, WIDTH)
        total = own = full(WIDTH, 0.0)
        for output in range(1, len(scores)):
            peak = maximum(peak, load(scores[output], first + row, WIDTH))
        for output in range(len(scores)):
            power = exp(load(scores[output], first + row, WIDTH) - peak)
            store(probabilities, output * BLOCK_ROWS + row, power)
            total, own = total + power, where(target == output, power, own)
        store(losses, row, log(total / own))
        share = 1.0 / total
        for place in range(row, len(scores) * BLOCK_ROWS, BLOCK_ROWS):
            store(probabilities, place, load(probabilities, place, WIDTH) * share)


@kernel
def _project(direction: Floats, targets: Floats, probabilities: Floats, terms: Floats) -> None:
    """The log loss's derivatives along a direction: from its mean and variance over the classes."""
    for row in range(0, BLOCK_ROWS, WIDTH):
        mean = square = own = full(WIDTH, 0.0)
        for output in range(len(direction)):
            part = load(probabilities, output * BLOCK_ROWS + row, WIDTH) * direction[output]
            mean, square = mean + part, square + part * direction[output]
            own = where(load(targets, row, WIDTH) == output, direction[output], own)
        _put(terms, row, (load(terms, row, WIDTH), mean - own, maximum(square - mean * mean, 0.0)))


@cache
def softmax_task(formula: Formula) -> Task:
    """The gradient pass for `formula(is_target, probability)`. Validation rows get only a loss."""

    def take_gradients(rows: Rows, task: int, thread: int) -> None:
        targets, scores, terms = rows.targets, rows.scores, rows.scratch[thread]
        probabilities, (start, stop) = terms[3 * BLOCK_ROWS :], _task_range(rows, task)
        for first in range(start, stop, BLOCK_ROWS):
            _softmax(scores, targets, first, terms, probabilities)
            for output in range(len(scores) if len(rows.leaf_sums) else 1):
                for row in range(0, BLOCK_ROWS, WIDTH):
                    probability = load(probabilities, output * BLOCK_ROWS + row, WIDTH)
                    gradient, hessian = formula(
                        load(targets, first + row, WIDTH) == output, probability
                    )
                    _put(terms, row, (load(terms, row, WIDTH), gradient, hessian))
                _record(rows, task, output, first, terms)
            if len(rows.direction):
                _project(rows.direction, targets[first:], probabilities, terms)
                _record(rows, task, len(scores), first, terms)

    return kernel(take_gradients, f"_{helper(formula).__name__}")


@kernel
def leaves_task(rows: Rows, task: int, thread: int) -> None:
    """Note each row's leaf in the new tree, and add its gradient and hessian to that leaf's."""
    tree, found, leaves = rows.tree, rows.leaf_scratch[thread], rows.leaves
    pairs, splits = view(rows.scratch[thread], np.int64), tree.splits[: tree.split_count]
    start, stop = _task_range(rows, task)
    for first in range(start, stop, BLOCK_ROWS):
        count = minimum(BLOCK_ROWS, stop - first)
        find_leaves(rows.codes, splits, tree.category_sets, first, count, found)
        for row in range(0, BLOCK_ROWS, WIDTH):
            store(leaves, first + row, load(found, row, WIDTH))
        for output in range(len(tree.values) if len(rows.leaf_sums) else 0):
            stored, sums = rows.gradients[rows.output + output], rows.leaf_sums[thread][output]
            for row in range(0, BLOCK_ROWS, WIDTH):
                gradient, hessian = round_row(load(stored, first + row, WIDTH), rows.fixed)
                store(pairs, 2 * row, interleave(gradient, hessian))
            for row in range(count):
                cell = 2 * found[row]
                store(sums, cell, load(sums, cell, 2) + load(pairs, 2 * row, 2))


@kernel
def add_task(rows: Rows, task: int, _thread: int) -> None:
    start, stop = _task_range(rows, task)
    for output in range(len(rows.tree.values)):
        scores = rows.scores[rows.output + output][start:]
        add_leaf_values(rows.tree.values[output], rows.leaves[start:], scores, stop - start)
