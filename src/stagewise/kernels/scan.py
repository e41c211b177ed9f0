"""Finding each lane's best threshold in a tile of a node's histogram."""

import numpy as np

from stagewise.kernels.constraints import limits_of, within_limits
from stagewise.kernels.gain import (
    Parent,
    left_side,
    make_parent,
    most_separation,
    score_split,
    separation,
    to_gain,
)
from stagewise.kernels.growth import TIE, shrink
from stagewise.kernels.maths import ROUNDER, ROUNDER_BITS
from stagewise.kernels.workspace import BIN_WORDS, LANES, Workspace, read_bin, tile_of
from stagewise.runtime.declarations import helper
from stagewise.runtime.jit import Kernel, kernel
from stagewise.runtime.simd import (
    Vector,
    bitcast,
    full,
    lane_bits,
    lane_numbers,
    largest_lane,
    load,
    maximum,
    minimum,
    store,
    where,
)
from stagewise.runtime.spans import Integers, view

# A thread's sorting area starts with a scan's results: each lane's gain, then each lane's bin.
RESULT_WORDS = 2 * LANES
# Far wider than a tie, so that what one thread has found never changes which split wins.
MARGIN = 1 - 1e-6
RUN_BINS = 8


@helper
def node_sums(work: Workspace, number: int, tile: int) -> tuple[int, int]:
    """A node's two words. The root's are not known before its histogram is."""
    if number == 0:
        layout, cells, sums = work.layout, tile_of(work, 0, tile), full(2, 0)
        for code in range(layout.bin_counts[layout.features[tile][0]] + 1):
            sums += load(cells, code * layout.tiles[tile].step, 2)
        return sums[0], sums[1]
    node = work.growth.nodes[number]
    return node.gradient, (node.hessian << work.fixed.count_bits) + node.count


@helper
def _most_in_run(
    parent: Parent, run: Integers, gradient: Vector, packed: Vector
) -> tuple[Vector, Vector, tuple[Vector, Vector]]:
    """A bound on the `separation` at a run of thresholds, and the left side's sums after it."""
    gradient = gradient + ROUNDER_BITS  # Its bits are then a float, which is quicker to compare.
    least, most = full(LANES, np.inf), full(LANES, 0.0)
    for code in range(RUN_BINS):
        more_gradient, more_packed = read_bin(run, code)
        gradient, packed = gradient + more_gradient, packed + more_packed
        least = minimum(least, bitcast(gradient, np.float64))
        most = maximum(most, bitcast(gradient, np.float64))
        if code == 0:
            lightest = left_side(parent, gradient, packed)[1]
    heaviest = left_side(parent, gradient, packed)[1]
    numerator, denominator = most_separation(
        least - ROUNDER, most - ROUNDER, lightest, heaviest, parent.gradient, parent.weights
    )
    return numerator, denominator, (gradient - ROUNDER_BITS, packed)


def _make_scan(
    is_bounded: bool,
) -> Kernel[[Workspace, int, int, int, Integers, int, int, Integers], None]:
    def scan(
        work: Workspace,
        node: int,
        tile: int,
        side: int,
        cells: Integers,
        lanes: int,
        first: int,
        out: Integers,
    ) -> None:
        """The best threshold in each of `lanes` (a bit each), with the left side from bin `first`.

        Most thresholds fall short of the best that any thread has found for the node, which a bound
        on a whole run of them can tell, or else a few multiplications. Only the rest are scored, so
        a lane that cannot win may report none.
        """
        gradient, packed = node_sums(work, node, tile)
        parent, floor = make_parent(work.growth, work.fixed, gradient, packed), work.floors[side]
        wanted, shrunk = (lanes >> lane_numbers(LANES)) & 1 == 1, shrink(parent.gradient, parent.l1)
        # The most that L1 can add to a separation.
        slack = where(wanted, parent.gradient * parent.gradient - shrunk * shrunk, -np.inf)
        bar, best = floor * MARGIN - slack, full(LANES, 0.0)
        left_gradient = left_packed = best_bin = full(LANES, 0)
        if is_bounded:
            limits = limits_of(work, node, tile)
        for start in range(first, len(cells) // BIN_WORDS, RUN_BINS):
            run = cells[start * BIN_WORDS :][: RUN_BINS * BIN_WORDS]
            if len(run) == RUN_BINS * BIN_WORDS:
                numerator, denominator, sums = _most_in_run(parent, run, left_gradient, left_packed)
                if not lane_bits(numerator >= bar * denominator):
                    left_gradient, left_packed = sums
                    continue
            for code in range(start, start + len(run) // BIN_WORDS):
                more_gradient, more_packed = read_bin(cells, code)
                left_gradient = left_gradient + more_gradient
                left_packed = left_packed + more_packed
                left, weight, count = left_side(parent, left_gradient, left_packed)
                numerator, denominator = separation(left, weight, parent.gradient, parent.weights)
                if lane_bits(numerator > bar * denominator):
                    score = score_split(parent, left, weight, count)
                    if is_bounded:
                        score = within_limits(limits, parent, left, weight, code, score)
                    better = wanted & (score > best * TIE)
                    best, best_bin = where(better, score, best), where(better, code, best_bin)
                    floor = maximum(floor, largest_lane(best))
                    bar = floor * MARGIN - slack
        if floor > work.floors[side]:
            work.floors[side] = floor
        store(view(out, np.float64), 0, to_gain(parent, best))
        store(out, LANES, best_bin)

    return kernel(scan, "_bounded" * is_bounded)


_free_scan, bounded_scan = _make_scan(False), _make_scan(True)
_bounded_scan = bounded_scan.on_demand()


@helper
def scan_tile(
    work: Workspace,
    node: int,
    tile: int,
    side: int,
    cells: Integers,
    lanes: int,
    first: int,
    out: Integers,
) -> None:
    if len(work.growth.directions):
        _bounded_scan(work, node, tile, side, cells, lanes, first, out)
    else:
        _free_scan(work, node, tile, side, cells, lanes, first, out)
