"""Summing rows into histograms, where most of a fit's time goes.

A chunk of a node's rows is first staged: its codes and gradients are gathered into short runs.
Each tile then takes one pass over them, during which its cells stay in the first-level cache and
the next chunk's rows are fetched from memory.
"""

import numpy as np

from stagewise.kernels.codes import Record
from stagewise.kernels.fixed_point import (
    NARROW_ROWS,
    excess,
    from_narrow,
    pack,
    round_row,
    to_narrow,
)
from stagewise.kernels.scan import finish_tile, is_fleeting
from stagewise.kernels.simd import (
    Vector,
    concatenate,
    full,
    gather,
    interleave,
    lane_bits,
    lane_numbers,
    load,
    minimum,
    store,
    transpose_pairs,
    where,
)
from stagewise.kernels.sparse_histogram import add_entries, add_zeros
from stagewise.kernels.workspace import (
    BIN_WORDS,
    BLOCK_WORDS,
    LANES,
    Workspace,
    cell_of,
    tile_of,
)
from stagewise.runtime.jit import helper, kernel
from stagewise.runtime.spans import Bytes, Indices, Integers, Shorts, prefetch, view

CHUNK_ROWS = NARROW_ROWS // 2
# A thread's staging area, in words: a narrow tile for each of a block's, and then runs, which are
# an odd number of cache lines apart.
RUN = CHUNK_ROWS + 72
NARROW_WORDS = 256 * LANES
FLEETING = BLOCK_WORDS * NARROW_WORDS  # A tile for sums that need not be kept.
TOTAL = FLEETING + 256 * BIN_WORDS
VALUES = TOTAL + 8
ROWS = VALUES + 2 * RUN
CODES = ROWS + RUN
STAGING_WORDS = CODES + BLOCK_WORDS * RUN
# Below this many rows, emptying a narrow tile costs more than its quicker additions save.
NARROW_FROM_ROWS = 640
GROUP = 8


@kernel
def _list_rows(work: Workspace, piece: int, start: int, out: Indices) -> int:
    """List the rows of the chunk that begins `start` rows into a piece's node."""
    node = work.jobs[work.pieces[piece].job].built
    rows, ranges = work.rows[work.growth.nodes[node].depth & 1], work.ranges[node]
    wanted, count = minimum(CHUNK_ROWS, work.pieces[piece].stop - start), 0
    for stripe in range(0, len(ranges), 2):
        size = ranges[stripe + 1] - ranges[stripe]
        if start < size:
            taken = minimum(size - start, wanted - count)
            source, target = rows[ranges[stripe] + start :], out[count:]
            for place in range(taken):
                target[place] = source[place]
            count += taken
        start -= minimum(start, size)
    return count


@kernel
def _stage(work: Workspace, block_number: int, count: int, narrow: bool, staging: Integers) -> None:
    block, fixed, gradients = (
        work.layout.blocks[block_number],
        work.fixed,
        work.gradients[work.followed],
    )
    row_words, stride, words = work.layout.row_words[block.start :], block.stride, block.words
    rows, values, codes = view(staging[ROWS:], np.int32), staging[VALUES:], staging[CODES:]
    # The last group is filled up with whatever rows are listed there, made to add nothing.
    for place in range(0, (count + GROUP - 1) & -GROUP, 4):
        for ahead in range(place + 32, place + 36):
            prefetch(row_words, rows[ahead] * stride)
            prefetch(gradients, rows[ahead])
        first, second, third, fourth = (
            rows[place],
            rows[place + 1],
            rows[place + 2],
            rows[place + 3],
        )
        for word in range(0, BLOCK_WORDS, 2):
            if word < words:
                evens = _gather_two(row_words[word:], first * stride, third * stride)
                odds = _gather_two(row_words[word:], second * stride, fourth * stride)
                tile, next_tile = transpose_pairs(evens, odds)
                store(codes, word * RUN + place, tile)
                store(codes, (word + 1) * RUN + place, next_tile)
        gradient, hessian = round_row(gather(gradients, rows[place:], 4), fixed)
        real = lane_numbers(4) < count - place
        if narrow:
            store(values, place, where(real, to_narrow(gradient, excess(hessian), fixed), 0))
        else:
            packed = where(real, pack(excess(hessian), 1, fixed), 0)
            store(values, 2 * place, interleave(where(real, gradient, 0), packed))


@helper
def _gather_two(words: Integers, first: int, second: int) -> Vector:
    return concatenate(load(words, first, 2), load(words, second, 2))


@helper
def _add_narrow(cells: Integers, run: Integers, word: int, values: Integers, lanes: int) -> int:
    """The innermost loop. Its callers pass constants, for which LLVM makes special copies.

    Each row's codes are read a row early, since a store whose address is late holds up the rest.
    """
    for row in range(GROUP):
        codes, word, value = word, run[row + 1], values[row]
        for lane in range(LANES):
            if lane < lanes:
                cells[(codes >> 8 * lane & 255) * LANES + lane] += value
    return word


@helper
def _add_wide(cells: Integers, codes: Bytes, values: Integers, lanes: int) -> None:
    for row in range(GROUP):
        pair = load(values, 2 * row, 2)
        for lane in range(LANES):
            if lane < lanes:
                cell = codes[row * 8 + lane] * BIN_WORDS + cell_of(lane)
                store(cells, cell, load(cells, cell, 2) + pair)


@helper
def _add_tall(
    cells: Integers, codes: Shorts, values: Integers, step: int, starts: Integers
) -> None:
    """For codes of two bytes. `starts` has each lane's."""
    for lane in range(len(starts)):
        own, run = cells[starts[lane] :], codes[(lane >> 2) * RUN * 4 + (lane & 3) :]
        for row in range(GROUP):
            cell = run[row * 4] * step
            store(own, cell, load(own, cell, 2) + load(values, 2 * row, 2))


@kernel
def _add_rows(
    work: Workspace,
    tile_number: int,
    cells: Integers,
    count: int,
    narrow: bool,
    staging: Integers,
    next_block: int,
    upcoming: Indices,
) -> None:
    """One tile's pass over a staged chunk, fetching `upcoming` rows evenly along the way."""
    tile, block, gradients = (
        work.layout.tiles[tile_number],
        work.layout.blocks[next_block],
        work.gradients[work.followed],
    )
    row_words, stride = work.layout.row_words[block.start :], block.stride
    lanes, width, values = tile.lanes, tile.width, staging[VALUES:]
    run = staging[CODES + tile.word * RUN :]
    word, starts = run[0], work.layout.lane_starts[tile_number][:lanes]
    fetched, pace = 0, minimum(GROUP, (len(upcoming) * GROUP + count) // (count + 1))
    for first in range(0, count, GROUP):
        stop = minimum(fetched + pace, len(upcoming))
        while fetched < stop:
            prefetch(row_words, upcoming[fetched] * stride)
            prefetch(gradients, upcoming[fetched])
            fetched += 1
        codes = view(run[first:], np.uint8)
        if narrow and lanes == LANES:
            word = _add_narrow(cells, run[first:], word, values[first:], LANES)
        elif narrow:
            word = _add_narrow(cells, run[first:], word, values[first:], lanes)
        elif width == 2:
            _add_tall(cells, view(codes, np.uint16), values[2 * first :], tile.step, starts)
        elif lanes == LANES:
            _add_wide(cells, codes, values[2 * first :], LANES)
        else:
            _add_wide(cells, codes, values[2 * first :], lanes)


@helper
def _is_narrow(work: Workspace, piece: Record) -> bool:
    is_bytes = work.layout.tiles[piece.first_tile].width == 1
    is_long = piece.stop - piece.start >= NARROW_FROM_ROWS
    return bool(work.fixed.narrow_hessian_bits >= 0 and is_bytes and is_long)


@helper
def _may_overflow(narrow: Integers) -> bool:
    """Whether some cell has no room for another chunk. Among many bins, that is rare."""
    counts = full(LANES, 0)
    for word in range(0, len(narrow), LANES):
        counts = counts | load(narrow, word, LANES)
    return bool(lane_bits(counts & (2 * NARROW_ROWS - CHUNK_ROWS) > 0))


@kernel
def _empty_narrow(work: Workspace, narrow: Integers, cells: Integers, adding: bool) -> None:
    fixed = work.fixed
    for code in range(len(cells) // BIN_WORDS):
        gradient, packed = from_narrow(load(narrow, code * LANES, LANES), fixed)
        store(narrow, code * LANES, full(LANES, 0))
        even, odd = transpose_pairs(gradient, packed)
        if adding:
            even += load(cells, code * BIN_WORDS, LANES)
            odd += load(cells, code * BIN_WORDS + LANES, LANES)
        store(cells, code * BIN_WORDS, even)
        store(cells, code * BIN_WORDS + LANES, odd)


@helper
def _cells_for(work: Workspace, piece: Record, tile: int, words: int) -> Integers:
    if piece.spare >= 0:
        return _spare_tile(work, piece.spare, piece.block, tile)[:words]
    slot = work.pool[work.slot_of[work.jobs[piece.job].built]]
    return slot[work.layout.tiles[tile].start :][:words]  # type: ignore[no-any-return]


@helper
def _spare_tile(work: Workspace, spare: int, block: int, tile: int) -> Integers:
    tiles = work.layout.tiles
    start = tiles[tile].start - tiles[work.layout.blocks[block].first_tile].start
    return work.spares[spare][start:]  # type: ignore[no-any-return]


@kernel
def add_sparse(
    work: Workspace, number: int, rows: Indices, adding: bool, closing: bool, thread: int
) -> None:
    piece, staging = work.pieces[number], work.staging[thread]
    block, total = work.layout.blocks[piece.block], staging[TOTAL:]
    cells = _cells_for(work, piece, block.first_tile, 2 * block.cells)
    if not adding:
        total[0] = total[1] = 0
        for word in range(len(cells)):
            cells[word] = 0
    add_entries(work, piece.block, rows, staging[VALUES:], cells, total)
    for tile in range(block.first_tile, block.stop_tile if closing else 0):
        own = _cells_for(work, piece, tile, work.layout.tiles[tile].height * BIN_WORDS)
        add_zeros(work, tile, own, total)
        if piece.whole:
            finish_tile(work, piece.job, tile, own, thread)


_add_sparse = add_sparse.on_demand()


@kernel
def build_task(work: Workspace, task: int, thread: int) -> None:
    """Sum a task's pieces. A piece that has all its job's rows is scanned while it is in cache."""
    number, last = work.task_starts[task], work.task_starts[task + 1] - 1
    if number > last:
        return
    staging, start, written = work.staging[thread], work.pieces[number].start, 0
    rows = view(staging[ROWS:], np.int32)
    count = _list_rows(work, number, start, rows)
    while number <= last:
        piece = work.pieces[number]
        is_dense, narrow = work.layout.blocks[piece.block].words > 0, _is_narrow(work, piece)
        closing = start + count == piece.stop
        written = written if start > piece.start else 0  # A bit for each tile that holds sums.
        _stage(work, piece.block, count, narrow, staging)
        if not is_dense:
            _add_sparse(work, number, rows[:count], start > piece.start, closing, thread)
        number += int(closing)
        following: Record = work.pieces[minimum(number, last)]
        start = following.start if closing else start + count
        next_count = _list_rows(work, number, start, rows) if number <= last else 0
        share = next_count // (piece.stop_tile - piece.first_tile)
        for place in range(piece.stop_tile - piece.first_tile if is_dense else 0):
            tile, adding = piece.first_tile + place, written >> place & 1
            cells = _cells_for(work, piece, tile, work.layout.tiles[tile].height * BIN_WORDS)
            # A piece of one chunk keeps to one narrow tile, which stays in cache.
            is_short = piece.stop - piece.start <= CHUNK_ROWS
            sums = staging[where(is_short, 0, place) * NARROW_WORDS :][: len(cells) >> 1]
            if (
                is_short
                and piece.whole
                and len(cells) <= TOTAL - FLEETING
                and is_fleeting(work, piece.job)
            ):
                cells = staging[FLEETING:][: len(cells)]
            for word in range(0 if adding or narrow else len(cells)):
                cells[word] = 0
            upcoming, target = rows[place * share :][:share], sums if narrow else cells
            _add_rows(work, tile, target, count, narrow, staging, following.block, upcoming)
            is_emptied = narrow and (closing or _may_overflow(sums))
            if is_emptied:
                _empty_narrow(work, sums, cells, adding)
            written |= (is_emptied or not narrow) << place
            if closing and piece.whole:
                finish_tile(work, piece.job, tile, cells, thread)
        count = next_count


@kernel
def leftover_task(work: Workspace, task: int, thread: int) -> None:
    """Add a tile's spares to it. Scan it too, unless the other shards' sums are still to come."""
    leftover = work.leftovers[task]
    cells = tile_of(work, work.jobs[leftover.job].built, leftover.tile)
    for spare in range(leftover.first_spare, 0 if work.reduced else leftover.stop_spare):
        part = _spare_tile(work, spare, leftover.block, leftover.tile)
        for word in range(0, len(cells), LANES):
            store(cells, word, load(cells, word, LANES) + load(part, word, LANES))
    if work.reduced or not work.reduce:
        finish_tile(work, leftover.job, leftover.tile, cells, thread)
