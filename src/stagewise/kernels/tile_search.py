"""A tile's best split, of numbers or of categories, and its sibling's."""

import numpy as np

from stagewise.kernels.categories import keys_of, sort_categories, write_category_set
from stagewise.kernels.codes import Record
from stagewise.kernels.fixed_point import unpack
from stagewise.kernels.growth import beats
from stagewise.kernels.scan import RESULT_WORDS, node_sums, scan_tile
from stagewise.kernels.workspace import BIN_WORDS, LANES, Workspace, cell_of, tile_of
from stagewise.runtime.declarations import helper
from stagewise.runtime.jit import kernel
from stagewise.runtime.simd import load, store
from stagewise.runtime.spans import Integers, view


@helper
def sum_lane(cells: Integers, lane: int, first: int, last: int) -> tuple[int, int]:
    gradient = packed = 0
    for code in range(first, last + 1):
        gradient += cells[code * BIN_WORDS + cell_of(lane)]
        packed += cells[code * BIN_WORDS + cell_of(lane) + 1]
    return gradient, packed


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
    scan_tile(work, node, tile, side, ordered, lanes, 0, results)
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
        scan_tile(work, node_number, tile_number, side, cells, lanes, first, results)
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
