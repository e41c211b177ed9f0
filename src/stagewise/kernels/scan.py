"""Finding the best split in a tile of a node's histogram."""

import numpy as np

from stagewise.kernels.categories import keys_of, sort_categories, write_category_set
from stagewise.kernels.codes import Record
from stagewise.kernels.fixed_point import unpack
from stagewise.kernels.growth import TIE, beats, separation, shrink
from stagewise.kernels.maths import as_float
from stagewise.kernels.simd import (
    any_lane,
    full,
    lane_numbers,
    largest_lane,
    load,
    maximum,
    minimum,
    store,
    transpose_pairs,
    where,
)
from stagewise.kernels.workspace import BIN_WORDS, LANES, Workspace, cell_of, tile_of
from stagewise.runtime.jit import helper, kernel
from stagewise.runtime.spans import Integers, view

# A thread's sorting area starts with a scan's results: each lane's gain, then each lane's bin.
RESULT_WORDS = 2 * LANES
# Far wider than a tie, so that what one thread has found never changes which split wins.
MARGIN = 1 - 1e-6


@kernel
def _scan(
    work: Workspace,
    side: int,
    cells: Integers,
    lanes: int,
    gradient: int,
    packed: int,
    first: int,
    out: Integers,
) -> None:
    """The best threshold in each of `lanes` (a bit each), with the left side from bin `first` on.

    Most thresholds fall short of the best that any thread has found for the node, which a few
    multiplications can tell. Only the rest are scored, so a lane that cannot win may report none.
    """
    growth, fixed = work.growth, work.fixed
    gradient_scale, bits = fixed.gradient_scale * fixed.stored_scale, fixed.count_bits
    l1, l2 = growth.l1 * gradient_scale, growth.l2 * fixed.hessian_scale
    hessian, count = unpack(packed, bits)
    total, weights = float(gradient), hessian + 2 * l2
    least_weight = growth.min_hessian * fixed.hessian_scale + l2
    shrunk, floor = shrink(total, l1), work.floors[side]
    wanted = (lanes >> lane_numbers(LANES)) & 1 == 1
    slack = where(wanted, total * total - shrunk * shrunk, -np.inf)  # The most that L1 can add.
    bar = floor * MARGIN - slack
    left_gradient = left_packed = best_bin = full(LANES, 0)
    best = full(LANES, 0.0)
    for code in range(first, len(cells) // BIN_WORDS):
        evens, odds = (
            load(cells, code * BIN_WORDS, LANES),
            load(cells, code * BIN_WORDS + LANES, LANES),
        )
        more_gradient, more_packed = transpose_pairs(evens, odds)
        left_gradient, left_packed = left_gradient + more_gradient, left_packed + more_packed
        left_hessian, left_count = unpack(left_packed, bits)
        left, left_weight = as_float(left_gradient), as_float(left_hessian) + l2
        numerator, denominator = separation(left, left_weight, total, weights)
        if not any_lane(numerator > bar * denominator):
            continue
        score = numerator / denominator
        if l1:
            both = shrink(left, l1) + shrink(total - left, l1)
            numerator, denominator = separation(shrink(left, l1), left_weight, both, weights)
            score = numerator / denominator + (both * both - shrunk * shrunk)
        has_rows = (left_count >= growth.min_rows) & (left_count <= count - growth.min_rows)
        has_weight = minimum(left_weight, weights - left_weight) >= least_weight
        better = wanted & has_rows & has_weight & (score > best * TIE)
        best, best_bin = where(better, score, best), where(better, code, best_bin)
        floor = maximum(floor, largest_lane(best))
        bar = floor * MARGIN - slack
    if floor > work.floors[side]:
        work.floors[side] = floor
    # What is left of the gain when the sides do not differ: 0, unless there are penalties.
    penalty = shrunk * shrunk / weights - shrunk * shrunk / maximum(hessian + l2, 1.0)
    gain = (best / weights + penalty) / gradient_scale * (fixed.hessian_scale / gradient_scale)
    store(view(out, np.float64), 0, where(best > 0.0, gain, 0.0))
    store(out, LANES, best_bin)


@helper
def _sum_lane(cells: Integers, lane: int, first: int, last: int) -> tuple[int, int]:
    gradient = packed = 0
    for code in range(first, last + 1):
        gradient += cells[code * BIN_WORDS + cell_of(lane)]
        packed += cells[code * BIN_WORDS + cell_of(lane) + 1]
    return gradient, packed


@helper
def _set_sides(best: Record, left: tuple[int, int], gradient: int, packed: int, bits: int) -> None:
    best.left_gradient, best.right_gradient = left[0], gradient - left[0]
    best.left_hessian, best.left_count = unpack(left[1], bits)
    best.right_hessian, best.right_count = unpack(packed - left[1], bits)


@kernel
def _take_best(work: Workspace, place: int, tile: int, lanes: int, results: Integers) -> int:
    """Note the best of `lanes` (a bit each) if it beats what was found, and return it or -1."""
    best, features, winner = work.found[place], work.layout.features[tile], -1
    for lane in range(LANES):
        gain, code = view(results, np.float64)[lane], results[LANES + lane]
        rank, best_rank = (features[lane] << 17) + code, (best.feature << 17) + best.bin
        if lanes >> lane & 1 and gain > 0 and beats(gain, rank, best.gain, best_rank):
            best.gain, best.feature, best.bin, winner = gain, features[lane], code, lane
    return winner


@kernel
def _search_tile(
    work: Workspace, node_number: int, side: int, tile_number: int, thread: int
) -> None:
    layout, node, bits = work.layout, work.growth.nodes[node_number], work.fixed.count_bits
    tile, cells = layout.tiles[tile_number], tile_of(work, node_number, tile_number)
    gradient, packed = node.gradient, (node.hessian << bits) + node.count
    if node_number == 0:
        gradient, packed = _sum_lane(cells, 0, 0, tile.height - 1)
    place, results = side * len(layout.tiles) + tile_number, work.sorting[thread]
    best = work.found[place]
    best.gain = best.set_bytes = 0
    _set_sides(best, (0, 0), gradient, packed, bits)
    allowed = gaps = 0
    for lane in range(tile.lanes):
        allowed |= work.allowed[side][layout.features[tile_number][lane]] << lane
        gaps |= (cells[cell_of(lane) + 1] != 0) << lane
    # Missing values are bin 0. They go right when the left side starts at bin 1, and go left when
    # it starts at 0, which is another split only where there are any.
    for first in range(1, -1, -1):
        lanes = allowed & ~tile.categorical & (-1 if first else gaps)
        if not lanes:
            continue
        _scan(work, side, cells, lanes, gradient, packed, first, results)
        for lane in range(LANES):  # Missing values alone on the left were tried on the right.
            lanes &= ~((results[LANES + lane] == 0) << lane)
        lane = _take_best(work, place, tile_number, lanes, results)
        if lane >= 0:
            _set_sides(best, _sum_lane(cells, lane, first, best.bin), gradient, packed, bits)
            best.missing_right = first if gaps >> lane & 1 else best.right_count > best.left_count
    lanes = allowed & tile.categorical
    if lanes:
        area = results[RESULT_WORDS:]
        ordered = area[
            : BIN_WORDS * sort_categories(work, tile_number, cells, lanes, gradient, packed, area)
        ]
        _scan(work, side, ordered, lanes, gradient, packed, 0, results)
        lane = _take_best(work, place, tile_number, lanes, results)
        if lane >= 0:
            _set_sides(best, _sum_lane(ordered, lane, 0, best.bin), gradient, packed, bits)
            write_category_set(work, place, ordered, lane, keys_of(area, cells, lane))


@kernel
def finish_tile(work: Workspace, job_number: int, tile: int, thread: int) -> None:
    """Search a tile that has been summed, then derive its sibling's and search that."""
    job, nodes = work.jobs[job_number], work.growth.nodes
    if nodes[job.built].searchable:
        _search_tile(work, job.built, 2 * job_number, tile, thread)
    if job.derived >= 0:
        smaller, parent = tile_of(work, job.built, tile), tile_of(work, job.derived, tile)
        for word in range(0, len(parent), LANES):
            store(parent, word, load(parent, word, LANES) - load(smaller, word, LANES))
        _search_tile(work, job.derived, 2 * job_number + 1, tile, thread)
