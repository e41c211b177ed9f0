"""The pass over all rows that takes their losses, gradients and hessians."""

from collections.abc import Callable
from functools import cache

from stagewise.kernels.codes import BLOCK_ROWS
from stagewise.kernels.fixed_point import store_row
from stagewise.kernels.maths import exp, log, magnitude
from stagewise.kernels.rows import (
    GRADIENT_PEAK,
    GRADIENT_SUM,
    HESSIAN_PEAK,
    HESSIAN_SUM,
    LOSS,
    WIDTH,
    Rows,
    Task,
    block_targets,
    task_range,
)
from stagewise.runtime.declarations import helper
from stagewise.runtime.jit import kernel
from stagewise.runtime.simd import Vector, full, lane_numbers, load, maximum, store, where
from stagewise.runtime.spans import FloatMatrix, Floats, claim

Formula = Callable[..., tuple[Vector, ...]]
FORMULA_WIDTH = 16  # A formula is a long chain of steps, so several must be under way at once.
FAR = 1e4  # The log-odds of a certainty.


@kernel
def _record(rows: Rows, task: int, output: int, first: int, terms: Floats) -> None:
    """Weigh and store a block's losses, gradients and hessians, which `terms` holds in turn."""
    weights, stored, fixed = rows.weights, rows.gradients[output], rows.fixed
    real_rows = rows.count - first
    unit_hessian = fixed.unit_hessian
    scale = rows.stored_scales[output]
    losses = gradients = hessians = gradient_peak = hessian_peak = full(WIDTH, 0.0)
    for row in range(0, BLOCK_ROWS, WIDTH):
        if len(weights):
            weight = load(weights, first + row, WIDTH)
        else:
            weight = where(lane_numbers(WIDTH) < real_rows - row, 1.0, 0.0)
        gradient = load(terms, BLOCK_ROWS + row, WIDTH) * scale * weight
        hessian = load(terms, 2 * BLOCK_ROWS + row, WIDTH) * weight
        claim(stored, first + row + BLOCK_ROWS)  # Other threads have read it since.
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


@kernel
def _add_along(weight: float, terms: Floats, along: Floats) -> None:
    """Add an output's derivatives to those along a direction, in which it has this weight."""
    for row in range(BLOCK_ROWS, 2 * BLOCK_ROWS):
        along[row] += weight * terms[row]
        along[BLOCK_ROWS + row] += weight * weight * terms[BLOCK_ROWS + row]


@cache
def pointwise_task(formula: Formula, is_blended: bool) -> Task:
    """The pass for `formula(target, score, shape)`, which gives a loss and derivatives."""

    def take_gradients(rows: Rows, task: int, thread: int) -> None:
        terms, along = rows.scratch[thread], rows.scratch[thread][3 * BLOCK_ROWS :]
        start, stop = task_range(rows, task)
        for first in range(start, stop, BLOCK_ROWS):
            for row in range(3 * BLOCK_ROWS if is_blended else 0):
                along[row] = 0.0
            for output in range(len(rows.scores)):
                targets = block_targets(rows, output, first)
                scores = rows.scores[output][first:]
                shape = rows.shapes[output][0], rows.shapes[output][1]
                for row in range(0, BLOCK_ROWS, FORMULA_WIDTH):
                    target = load(targets, row, FORMULA_WIDTH)
                    score = load(scores, row, FORMULA_WIDTH)
                    _put(terms, row, formula(target, score, shape))
                _record(rows, task, output, first, terms)
                if is_blended:
                    _add_along(rows.direction[output], terms, along)
            if is_blended:
                _record(rows, task, len(rows.scores), first, along)

    return kernel(take_gradients, f"_{helper(formula).__name__}{'_blended' * is_blended}")


@cache
def ordinal_task(formula: Formula) -> Task:
    """The pass for `formula(upper, lower)`, of the scores on either side of a row's class."""

    def take_gradients(rows: Rows, task: int, thread: int) -> None:
        scores, terms, outputs = rows.scores, rows.scratch[thread], len(rows.scores)
        above, below = terms[3 * BLOCK_ROWS :], terms[6 * BLOCK_ROWS :]
        start, stop = task_range(rows, task)
        for first in range(start, stop, BLOCK_ROWS):
            targets = block_targets(rows, 0, first)
            for row in range(0, BLOCK_ROWS, WIDTH):
                target = load(targets, row, WIDTH)
                upper = full(WIDTH, FAR)
                lower = full(WIDTH, -FAR)
                for output in range(outputs):
                    score = load(scores[output], first + row, WIDTH)
                    upper = where(target == output + 1, score, upper)
                    lower = where(target == output, score, lower)
                loss, upper_gradient, upper_hessian, gradient, hessian = formula(upper, lower)
                _put(above, row, (loss, upper_gradient, upper_hessian))
                _put(below, row, (loss, gradient, hessian))
            for output in range(outputs + 1):  # The last moves all scores together.
                for place in range(0, 3 * BLOCK_ROWS, WIDTH):
                    target = load(targets, place % BLOCK_ROWS, WIDTH)
                    upper, lower = load(above, place, WIDTH), load(below, place, WIDTH)
                    own = where(target == output + 1, upper, where(target == output, lower, 0.0))
                    own = upper + lower if output == outputs else own
                    store(terms, place, upper if place < BLOCK_ROWS else own)
                _record(rows, task, output, first, terms)

    return kernel(take_gradients, f"_{helper(formula).__name__}")


@kernel
def supplied_task(rows: Rows, task: int, thread: int) -> None:
    """The pass for a loss whose terms have been worked out already."""
    terms, outputs, (start, stop) = rows.scratch[thread], len(rows.scores), task_range(rows, task)
    for first in range(start, stop, BLOCK_ROWS):
        for output in range(outputs):
            losses, gradients = rows.supplied[0][first:], rows.supplied[1 + output][first:]
            hessians = rows.supplied[1 + outputs + output][first:]
            for row in range(0, BLOCK_ROWS, WIDTH):
                derivatives = load(gradients, row, WIDTH), load(hessians, row, WIDTH)
                _put(terms, row, (load(losses, row, WIDTH), derivatives[0], derivatives[1]))
            _record(rows, task, output, first, terms)


@kernel
def _softmax(
    scores: FloatMatrix, targets: Floats, first: int, losses: Floats, probabilities: Floats
) -> None:
    for row in range(0, BLOCK_ROWS, WIDTH):
        peak, target = load(scores[0], first + row, WIDTH), load(targets, row, WIDTH)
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
        scores, terms = rows.scores, rows.scratch[thread]
        probabilities, (start, stop) = terms[3 * BLOCK_ROWS :], task_range(rows, task)
        for first in range(start, stop, BLOCK_ROWS):
            targets = block_targets(rows, 0, first)
            _softmax(scores, targets, first, terms, probabilities)
            for output in range(len(scores) if len(rows.leaf_sums) else 1):
                for row in range(0, BLOCK_ROWS, WIDTH):
                    probability = load(probabilities, output * BLOCK_ROWS + row, WIDTH)
                    gradient, hessian = formula(load(targets, row, WIDTH) == output, probability)
                    _put(terms, row, (load(terms, row, WIDTH), gradient, hessian))
                _record(rows, task, output, first, terms)
            if len(rows.direction):
                _project(rows.direction, targets, probabilities, terms)
                _record(rows, task, len(scores), first, terms)

    return kernel(take_gradients, f"_{helper(formula).__name__}")


@kernel
def summarise(rows: Rows) -> None:
    """Combine the tasks' totals in order, and clear them for the next pass."""
    for output in range(len(rows.summary)):
        whole = full(8, 0.0)
        for task in range(len(rows.totals)):
            part = load(rows.totals[task][output], 0, 8)
            whole = where(lane_numbers(8) < GRADIENT_PEAK, whole + part, maximum(whole, part))
            store(rows.totals[task][output], 0, full(8, 0.0))
        store(rows.summary[output], 0, whole)
