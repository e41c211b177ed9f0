"""The gradients of ranking: each pair of a query's rows that is out of order pulls on both."""

import numpy as np

from stagewise.kernels.maths import exp, log, magnitude
from stagewise.kernels.rows import WIDTH
from stagewise.kernels.sorting import SORT_SPARE, order_key, sort
from stagewise.runtime.declarations import helper
from stagewise.runtime.jit import kernel
from stagewise.runtime.simd import full, lane_numbers, load, maximum, store, sum_lanes, where
from stagewise.runtime.spans import FloatMatrix, Floats, Indices, Integers, view
from stagewise.runtime.structs import Struct

PLACE_BITS = 16  # A sort key carries its row's place in the query.
# A thread's scratch holds these for one query, by rank.
GAINS, POWERS, DISCOUNTS, GRADIENTS, HESSIANS, KEYS, SPARE, SCRATCH_ROWS = range(8)
SCRATCH_SPARE = SORT_SPARE + WIDTH


class Queries(Struct):
    order: Indices  # The rows, query by query.
    starts: Integers  # Of the queries, in `order`.
    task_starts: Integers  # Among the queries.
    gains: Floats  # In `order`.
    ideals: Floats  # By query: the DCG of its best order, or how many of its pairs have one.
    shares: Floats  # By query: the part of its loss that each of its rows reports.
    discounts: Floats  # By rank. Empty if all pairs count alike.
    floor: float  # Added to the difference between two rows' discounts.
    depth: int  # A pair counts if one of its rows ranks this high.

    scores: Floats
    terms: FloatMatrix  # By row: losses, gradients and hessians.
    scratch: FloatMatrix  # SCRATCH_ROWS for each thread.


@helper
def _rank(job: Queries, start: int, count: int, own: FloatMatrix) -> None:
    keys, rows, best = view(own[KEYS], np.int64), job.order[start:], -np.inf
    for place in range(count):
        score = job.scores[rows[place]]
        keys[place], best = order_key(-score) >> PLACE_BITS << PLACE_BITS | place, max(best, score)
    sort(keys[:count], view(own[SPARE], np.int64), PLACE_BITS)
    for rank in range(count):
        place = keys[rank] & ((1 << PLACE_BITS) - 1)
        own[GAINS][rank], own[POWERS][rank] = job.gains[start + place], job.scores[rows[place]]
    for rank in range(0, count + WIDTH, WIDTH):
        gap = where(lane_numbers(WIDTH) < count - rank, load(own[POWERS], rank, WIDTH) - best, 0.0)
        store(own[POWERS], rank, exp(maximum(gap, -300.0)))
        store(own[GRADIENTS], rank, full(WIDTH, 0.0))
        store(own[HESSIANS], rank, full(WIDTH, 0.0))


@helper
def _tie_stop(keys: Integers, first: int, count: int) -> int:
    stop = first + 1
    while stop < count and keys[stop] >> PLACE_BITS == keys[first] >> PLACE_BITS:
        stop += 1
    return stop


@helper
def _discount(job: Queries, count: int, own: FloatMatrix) -> float:
    """Return the DCG. Tied rows are in every order alike, so that the rows' order cannot matter.

    Each gets their mean discount, and in SPARE the mean difference between two of them.
    """
    first, total, discounts = 0, 0.0, job.discounts
    while first < count:
        stop, level, difference = _tie_stop(view(own[KEYS], np.int64), first, count), 0.0, 0.0
        for rank in range(first, stop):
            level += discounts[rank]
            difference += discounts[rank] * (first + stop - 1 - 2 * rank)
        size = stop - first
        if size > 1:
            level, difference = level / size, 2 * difference / (size * (size - 1))
        for rank in range(first, stop):
            own[DISCOUNTS][rank], own[SPARE][rank] = level, difference
            total += level * own[GAINS][rank]
        first = stop
    return total


@helper
def _pull(
    own: FloatMatrix, rank: int, tie_stop: int, count: int, is_ndcg: bool, floor: float
) -> float:
    """Add the terms of a row's pairs with those below it, and return their logistic loss."""
    gains, powers, gradients, hessians = own[GAINS], own[POWERS], own[GRADIENTS], own[HESSIANS]
    gain, power, discount = gains[rank], powers[rank], own[DISCOUNTS][rank]
    pulls = curvatures = losses = full(WIDTH, 0.0)
    for other in range(rank + 1, count, WIDTH):
        lead, rival = gain - load(gains, other, WIDTH), load(powers, other, WIDTH)
        share = 1.0 / (power + rival)
        weight = where(magnitude(lead) > 0.0, 1.0, 0.0)
        if is_ndcg:  # What swapping the two would change.
            apart = discount - load(own[DISCOUNTS], other, WIDTH)
            is_tied = lane_numbers(WIDTH) < tie_stop - other
            weight = magnitude(lead) * (where(is_tied, own[SPARE][rank], apart) + floor)
        weight = where(lane_numbers(WIDTH) < count - other, weight, 0.0)
        if not is_ndcg:
            losses -= weight * log(where(lead > 0.0, power, rival) * share)
        pull = weight * where(lead > 0.0, rival, -power) * share
        curvature = weight * (power * share) * (rival * share)
        store(gradients, other, load(gradients, other, WIDTH) + pull)
        store(hessians, other, load(hessians, other, WIDTH) + curvature)
        pulls, curvatures = pulls + pull, curvatures + curvature
    gradients[rank] -= sum_lanes(pulls)
    hessians[rank] += sum_lanes(curvatures)
    return float(sum_lanes(losses))


@kernel
def query_task(job: Queries, task: int, thread: int) -> None:
    own, is_ndcg = job.scratch[thread * SCRATCH_ROWS :], len(job.discounts) > 0
    keys = view(own[KEYS], np.int64)
    for query in range(job.task_starts[task], job.task_starts[task + 1]):
        start, count = job.starts[query], job.starts[query + 1] - job.starts[query]
        _rank(job, start, count, own)
        ideal, first, pair_losses = job.ideals[query], 0, 0.0
        reached = _discount(job, count, own) if is_ndcg else 0.0
        while first < min(count, job.depth):
            stop = _tie_stop(keys, first, count)
            for rank in range(first, stop):
                pair_losses += _pull(own, rank, stop, count, is_ndcg, job.floor)
            first = stop
        scale = 1 / ideal if ideal else 0.0
        loss = (ideal - reached if is_ndcg else pair_losses) * scale * job.shares[query]
        scale *= count  # So that a query pulls about as hard as its rows would in a regression.
        for rank in range(count):
            row = job.order[start + (keys[rank] & ((1 << PLACE_BITS) - 1))]
            job.terms[0][row] = loss
            job.terms[1][row] = own[GRADIENTS][rank] * scale
            job.terms[2][row] = own[HESSIANS][rank] * scale
