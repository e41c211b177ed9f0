"""Leaf values that minimise a loss of the residuals exactly, where a Newton step would not."""

from functools import cache

import numpy as np

from stagewise.kernels.gradients import Formula
from stagewise.kernels.maths import draw, magnitude
from stagewise.kernels.rows import WIDTH, Rows
from stagewise.runtime.declarations import helper
from stagewise.runtime.jit import Kernel, kernel
from stagewise.runtime.simd import Vector, full, lane_numbers, load, minimum, sum_lanes, where
from stagewise.runtime.spans import Floats, IntegerMatrix, Integers
from stagewise.runtime.structs import UNSET, Struct

# Weights this close to the wanted share have reached it exactly.
TOLERANCE = 1e-12
ROUNDING = 1e-7  # Of weights, which are kept to the digits of a float32.
MOST_ROUNDS = 200


class Residuals(Struct):
    """Leaf by leaf, each in the order of its rows. The arrays have WIDTH places to spare."""

    residuals: Floats
    weights: Floats  # Empty if they are all 1.
    starts: Integers  # Of the leaves.
    parameter: float
    minima: Floats

    # To sort them: the rows, and for each run of rows a place for each leaf.
    rows: Rows = UNSET
    output: int = 0
    places: IntegerMatrix = UNSET


Search = Kernel[[Residuals, int, int], None]


@helper
def _run_of(job: Residuals, run: int) -> tuple[int, int]:
    return run * job.rows.count // len(job.places), (run + 1) * job.rows.count // len(job.places)


@kernel
def count_task(job: Residuals, run: int, _thread: int) -> None:
    leaves, counts, (start, stop) = job.rows.leaves, job.places[run], _run_of(job, run)
    for leaf in range(job.rows.tree.split_count + 1):
        counts[leaf] = 0
    for row in range(start, stop):
        counts[leaves[row]] += 1


@kernel
def place_leaves(job: Residuals) -> None:
    place = 0
    for leaf in range(job.rows.tree.split_count + 1):
        for run in range(len(job.places)):
            place, job.places[run][leaf] = place + job.places[run][leaf], place
        job.starts[leaf + 1] = place


@kernel
def sort_task(job: Residuals, run: int, _thread: int) -> None:
    rows, places, (start, stop) = job.rows, job.places[run], _run_of(job, run)
    targets = rows.targets[minimum(job.output, len(rows.targets) - 1)]
    scores, leaves, weights = rows.scores[job.output], rows.leaves, rows.weights
    residuals, sorted_weights = job.residuals, job.weights
    for row in range(start, stop):
        place = places[leaves[row]]
        places[leaves[row]], residuals[place] = place + 1, targets[row] - scores[row]
        if len(weights):
            sorted_weights[place] = weights[row]


@helper
def _weights_at(weights: Floats, place: int, stop: int) -> Vector:
    own = load(weights, place, WIDTH) if len(weights) else full(WIDTH, 1.0)
    return where(lane_numbers(WIDTH) < stop - place, own, 0.0)


@kernel
def _weight_up_to(job: Residuals, start: int, stop: int, limit: float) -> float:
    residuals, weights, total = job.residuals, job.weights, full(WIDTH, 0.0)
    for place in range(start, stop, WIDTH):
        is_within = load(residuals, place, WIDTH) <= limit
        total += where(is_within, _weights_at(weights, place, stop), 0.0)
    return float(sum_lanes(total))


@kernel
def _keep_beyond(job: Residuals, start: int, stop: int, pivot: float, side: float) -> int:
    """Keep the residuals on one side of the pivot, at the front. Returns where they stop."""
    residuals, weights, end = job.residuals, job.weights, start
    for place in range(start, stop):
        residual = residuals[end] = residuals[place]
        if len(weights):
            weights[end] = weights[place]
        end += (residual - pivot) * side > 0
    return end


@kernel
def quantile_task(job: Residuals, leaf: int, _thread: int) -> None:
    """Select by random pivots. Where a whole range is least, take its middle."""
    residuals, start, stop = job.residuals, job.starts[leaf], job.starts[leaf + 1]
    total = _weight_up_to(job, start, stop, np.inf)
    wanted, slack = job.parameter * total, (ROUNDING if len(job.weights) else TOLERANCE) * total
    below, above, is_tie = -np.inf, np.inf, False
    while stop > start:
        pivot = residuals[start + draw(stop, start) % (stop - start)]
        reached = _weight_up_to(job, start, stop, pivot)
        if reached > wanted + slack:
            above, stop = pivot, _keep_beyond(job, start, stop, pivot, -1.0)
        else:
            below, wanted = pivot, wanted - reached
            is_tie, stop = wanted <= slack, _keep_beyond(job, start, stop, pivot, 1.0)
    if above == np.inf:
        above = below if total else 0.0
    job.minima[leaf] = below / 2 + above / 2 if is_tie else above


@cache
def clipped_task(formula: Formula) -> Search:
    """For a gradient that is the residual clipped at the parameter: Newton's method, fenced in."""

    def find_minimum(job: Residuals, leaf: int, _thread: int) -> None:
        residuals, weights, limit = job.residuals, job.weights, job.parameter
        start, stop = job.starts[leaf], job.starts[leaf + 1]
        value, least, most, stride = 0.0, -np.inf, np.inf, limit
        for _ in range(MOST_ROUNDS):
            gradients = slopes = total = full(WIDTH, 0.0)
            for place in range(start, stop, WIDTH):
                weight = _weights_at(weights, place, stop)
                gradient = formula(load(residuals, place, WIDTH), value, (limit, 0.0))[1]
                gradients, total = gradients + gradient * weight, total + weight
                slopes += where(magnitude(gradient) < limit, weight, 0.0)
            pull = sum_lanes(gradients)
            if abs(pull) <= TOLERANCE * limit * sum_lanes(total):
                break
            least, most = (least, value) if pull > 0 else (value, most)
            value, stride = value - pull / sum_lanes(slopes), 4 * stride
            if not least < value < most:
                fallback = most - stride if pull > 0 else least + stride
                value = least / 2 + most / 2 if most - least < np.inf else fallback
        job.minima[leaf] = value

    return kernel(find_minimum, f"_{helper(formula).__name__}")
