"""Adding a staged chunk of rows to a tile's cells, where most of a fit's time goes."""

import numpy as np

from stagewise.kernels.fixed_point import NARROW_ROWS, from_narrow
from stagewise.kernels.staging import CHUNK_ROWS, CODES, GROUP, RUN, VALUES
from stagewise.kernels.workspace import BIN_WORDS, LANES, Workspace, cell_of
from stagewise.runtime.declarations import helper
from stagewise.runtime.jit import kernel
from stagewise.runtime.simd import full, lane_bits, load, minimum, store, transpose_pairs
from stagewise.runtime.spans import Bytes, Indices, Integers, Shorts, prefetch, view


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
def add_rows(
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
    tile = work.layout.tiles[tile_number]
    block = work.layout.blocks[next_block]
    gradients = work.gradients[work.followed]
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
def may_overflow(narrow: Integers) -> bool:
    """Whether some cell has no room for another chunk. Among many bins, that is rare."""
    counts = full(LANES, 0)
    for word in range(0, len(narrow), LANES):
        counts = counts | load(narrow, word, LANES)
    return bool(lane_bits(counts & (2 * NARROW_ROWS - CHUNK_ROWS) > 0))


@kernel
def empty_narrow(work: Workspace, narrow: Integers, cells: Integers, adding: bool) -> None:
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
