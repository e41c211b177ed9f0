"""One split for all of a level's nodes: the threshold whose gains sum highest.

It is a guard against noise, since the split must suit many nodes at once. A node that gains
nothing from it stays whole, and waits for the next level's. Categorical features take no part.
"""

import numpy as np

from stagewise.kernels.constraints import limits_of, within_limits
from stagewise.kernels.gain import left_side, make_parent, score_split, to_gain
from stagewise.kernels.growth import TIE, is_open
from stagewise.kernels.scan import RESULT_WORDS, node_sums
from stagewise.kernels.tile_search import allowed_lanes, best_place, set_sides, sum_lane, take_best
from stagewise.kernels.workspace import BIN_WORDS, LANES, Workspace, cell_of, read_bin, tile_of
from stagewise.runtime.jit import Kernel, kernel
from stagewise.runtime.simd import full, load, store, where
from stagewise.runtime.spans import Floats, view
from stagewise.runtime.team import spread


def _make_add_scores(is_bounded: bool) -> Kernel[[Workspace, int, int, int, Floats], int]:
    def add_scores(work: Workspace, node: int, tile: int, first: int, sums: Floats) -> int:
        """Add a node's part to each threshold's sum. Returns the lanes that have missing values."""
        cells, (gradient, packed) = tile_of(work, node, tile), node_sums(work, node, tile)
        parent = make_parent(work.growth, work.fixed, gradient, packed)
        left_gradient = left_packed = full(LANES, 0)
        share, gaps = 1 / parent.weights, 0
        if is_bounded:
            limits = limits_of(work, node, tile)
        for code in range(first, len(cells) // BIN_WORDS):
            more_gradient, more_packed = read_bin(cells, code)
            left_gradient, left_packed = left_gradient + more_gradient, left_packed + more_packed
            left, weight, count = left_side(parent, left_gradient, left_packed)
            score = score_split(parent, left, weight, count)
            if is_bounded:
                score = within_limits(limits, parent, left, weight, code, score)
            store(sums, code * LANES, load(sums, code * LANES, LANES) + score * share)
        for lane in range(LANES):
            gaps |= (cells[cell_of(lane) + 1] != 0) << lane
        return gaps

    return kernel(add_scores, "_bounded" * is_bounded)


_add_scores, add_bounded_scores = _make_add_scores(False), _make_add_scores(True)
_add_bounded_scores = add_bounded_scores.on_demand()


@kernel
def level_task(work: Workspace, tile: int, thread: int) -> None:
    """Find a tile's best threshold for the level, with missing values on either side."""
    growth, results, height = work.growth, work.sorting[thread], work.layout.tiles[tile].height
    sums, found = view(results[RESULT_WORDS:], np.float64), work.found[tile]
    lanes, found.gain = allowed_lanes(work, 0, tile) & ~work.layout.tiles[tile].categorical, 0.0
    for first in range(1, -1, -1):
        if not lanes:
            return
        for word in range(height * LANES):
            sums[word] = 0.0
        gaps = 0
        for node in range(growth.node_count):
            if is_open(growth, node) and len(growth.directions):
                gaps |= _add_bounded_scores(work, node, tile, first, sums)
            elif is_open(growth, node):
                gaps |= _add_scores(work, node, tile, first, sums)
        best, best_bin = full(LANES, 0.0), full(LANES, 0)
        for code in range(1, height):
            better = load(sums, code * LANES, LANES) > best * TIE
            best = where(better, load(sums, code * LANES, LANES), best)
            best_bin = where(better, code, best_bin)
        store(view(results, np.float64), 0, best)
        store(results, LANES, best_bin)
        if take_best(work, tile, tile, lanes, results) >= 0:
            found.missing_right = first
        lanes &= gaps


@kernel
def search_level(work: Workspace) -> None:
    """Find the level's split, and make it each open node's candidate."""
    spread(work.board, level_task, work, len(work.layout.tiles), len(work.staging))
    growth, tile, lane = work.growth, best_place(work, 0), 0
    best = work.found[tile]
    while best.gain and work.layout.features[tile][lane] != best.feature:
        lane += 1
    for node in range(growth.node_count):
        if is_open(growth, node):
            cells, (gradient, packed) = tile_of(work, node, tile), node_sums(work, node, tile)
            sums = sum_lane(cells, lane, best.missing_right, best.bin if best.gain else -1)
            parent = make_parent(growth, work.fixed, gradient, packed)
            split = growth.candidates[node]
            left, weight, count = left_side(parent, full(LANES, sums[0]), full(LANES, sums[1]))
            score = score_split(parent, left, weight, count)
            if len(growth.directions):
                limits = limits_of(work, node, tile)
                score = within_limits(limits, parent, left, weight, best.bin, score)
            split.gain = to_gain(parent, score)[lane]
            split.feature, split.bin, split.set_bytes = best.feature, best.bin, 0
            set_sides(split, sums, gradient, packed, work.fixed.count_bits)
            has_gaps = cells[cell_of(lane) + 1] != 0
            split.missing_right = (
                best.missing_right if has_gaps else split.right_count > split.left_count
            )
