"""Finding the best split in a tile of a node's histogram."""

import numpy as np

from stagewise.kernels.categories import keys_of, sort_categories, write_category_set
from stagewise.kernels.codes import Record
from stagewise.kernels.constraints import limits_of, within_limits
from stagewise.kernels.fixed_point import unpack
from stagewise.kernels.gain import (
    Parent,
    left_side,
    make_parent,
    most_separation,
    score_split,
    separation,
    to_gain,
)
from stagewise.kernels.growth import TIE, beats, shrink
from stagewise.kernels.maths import ROUNDER, ROUNDER_BITS
from stagewise.kernels.workspace import BIN_WORDS, LANES, Workspace, cell_of, read_bin, tile_of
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
def sum_lane(cells: Integers, lane: int, first: int, last: int) -> tuple[int, int]:
    gradient = packed = 0
    for code in range(first, last + 1):
        gradient += cells[code * BIN_WORDS + cell_of(lane)]
        packed += cells[code * BIN_WORDS + cell_of(lane) + 1]
    return gradient, packed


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
                left_gradient, left_packed = (
                    left_gradient + more_gradient,
                    left_packed + more_packed,
                )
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
def _scan(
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


@helper
def set_sides(best: Record, left: tuple[int, int], gradient: int, packed: int, bits: int) -> None:
    best.left_gradient, best.right_gradient = left[0], gradient - left[0]
    best.left_hessian, best.left_count = unpack(left[1], bits)
    best.right_hessian, best.right_count = unpack(packed - left[1], bits)


@kernel
def take_best(work: Workspace, place: int, tile: int, lanes: int, results: Integers) -> int:
    """Note the best of `lanes` (a bit each) if it beats what was found, and return it or -1."""
    best, features, winner = work.found[place], work.layout.features[tile], -1
    for lane in range(LANES):
        gain, code = view(results, np.float64)[lane], results[LANES + lane]
        rank, best_rank = (features[lane] << 17) + code, (best.feature << 17) + best.bin
        if lanes >> lane & 1 and gain > 0 and beats(gain, rank, best.gain, best_rank):
            best.gain, best.feature, best.bin, winner = gain, features[lane], code, lane
    return winner


@kernel
def best_place(work: Workspace, side: int) -> int:
    """Where in `found` the best of a node's tiles is."""
    tiles = len(work.layout.tiles)
    winner = side * tiles
    for place in range(side * tiles + 1, side * tiles + tiles):
        found, best = work.found[place], work.found[winner]
        if found.gain > 0 and beats(found.gain, found.feature, best.gain, best.feature):
            winner = place
    return winner


@helper
def allowed_lanes(work: Workspace, side: int, tile: int) -> int:
    lanes = 0
    for lane in range(work.layout.tiles[tile].lanes):
        lanes |= work.allowed[side][work.layout.features[tile][lane]] << lane
    return lanes


@kernel
def search_categories(
    work: Workspace, node: int, side: int, tile: int, cells: Integers, thread: int
) -> None:
    gradient, packed = node_sums(work, node, tile)
    lanes = allowed_lanes(work, side, tile) & work.layout.tiles[tile].categorical
    place, results = side * len(work.layout.tiles) + tile, work.sorting[thread]
    area, best = results[RESULT_WORDS:], work.found[place]
    ordered = area[: BIN_WORDS * sort_categories(work, tile, cells, lanes, gradient, packed, area)]
    _scan(work, node, tile, side, ordered, lanes, 0, results)
    lane = take_best(work, place, tile, lanes, results)
    if lane >= 0:
        left = sum_lane(ordered, lane, 0, best.bin)
        set_sides(best, left, gradient, packed, work.fixed.count_bits)
        write_category_set(work, place, ordered, lane, keys_of(work, tile, area, lane))


_search_categories = search_categories.on_demand()


@kernel
def search_tile(
    work: Workspace, node_number: int, side: int, tile_number: int, cells: Integers, thread: int
) -> None:
    layout, bits = work.layout, work.fixed.count_bits
    tile = layout.tiles[tile_number]
    gradient, packed = node_sums(work, node_number, tile_number)
    place, results = side * len(layout.tiles) + tile_number, work.sorting[thread]
    best = work.found[place]
    best.gain = best.set_bytes = 0
    set_sides(best, (0, 0), gradient, packed, bits)
    allowed, gaps = allowed_lanes(work, side, tile_number), 0
    for lane in range(tile.lanes):
        gaps |= (cells[cell_of(lane) + 1] != 0) << lane
    # Missing values are bin 0. They go right when the left side starts at bin 1, and go left when
    # it starts at 0, which is another split only where there are any.
    for first in range(1, -1, -1):
        lanes = allowed & ~tile.categorical & (-1 if first else gaps)
        if not lanes:
            continue
        _scan(work, node_number, tile_number, side, cells, lanes, first, results)
        for lane in range(LANES):  # Missing values alone on the left were tried on the right.
            lanes &= ~((results[LANES + lane] == 0) << lane)
        lane = take_best(work, place, tile_number, lanes, results)
        if lane >= 0:
            set_sides(best, sum_lane(cells, lane, first, best.bin), gradient, packed, bits)
            best.missing_right = first if gaps >> lane & 1 else best.right_count > best.left_count
    if allowed & tile.categorical:
        _search_categories(work, node_number, side, tile_number, cells, thread)


_search_tile = search_tile.on_demand()


@helper
def is_fleeting(work: Workspace, job: int) -> bool:
    """Whether a job's histograms are of no use once they are searched, as on the last level."""
    depth = work.growth.nodes[work.jobs[job].built].depth
    return bool(0 < depth >= work.growth.max_depth - 1 and not work.growth.symmetric)


@kernel
def finish_tile(work: Workspace, job_number: int, tile: int, cells: Integers, thread: int) -> None:
    """Search a tile that has been summed, then derive its sibling's and search that."""
    job, is_own_search = work.jobs[job_number], not work.growth.symmetric
    if is_own_search and work.growth.nodes[job.built].searchable:
        _search_tile(work, job.built, 2 * job_number, tile, cells, thread)
    if job.derived >= 0:
        parent = tile_of(work, job.derived, tile)
        rest = cells if is_fleeting(work, job_number) else parent
        for word in range(0, len(parent), LANES):
            store(rest, word, load(parent, word, LANES) - load(cells, word, LANES))
        if is_own_search:
            _search_tile(work, job.derived, 2 * job_number + 1, tile, rest, thread)
