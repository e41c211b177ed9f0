"""Summing a batch's rows into histograms, piece by piece.

A chunk of a node's rows is first staged: its codes and gradients are gathered into short runs.
Each tile then takes one pass over them, during which its cells stay in the first-level cache and
the next chunk's rows are fetched from memory.
"""

import numpy as np

from stagewise.kernels.adding import add_rows, empty_narrow, may_overflow
from stagewise.kernels.codes import Record
from stagewise.kernels.sparse_histogram import add_entries, add_zeros
from stagewise.kernels.staging import (
    CHUNK_ROWS,
    FLEETING,
    NARROW_WORDS,
    ROWS,
    TOTAL,
    VALUES,
    list_rows,
    stage,
)
from stagewise.kernels.tile_search import finish_tile, is_fleeting
from stagewise.kernels.workspace import BIN_WORDS, LANES, Workspace, tile_of
from stagewise.runtime.declarations import helper
from stagewise.runtime.jit import kernel
from stagewise.runtime.simd import load, minimum, store, where
from stagewise.runtime.spans import Indices, Integers, view

# Below this many rows, emptying a narrow tile costs more than its quicker additions save.
NARROW_FROM_ROWS = 640


@helper
def _is_narrow(work: Workspace, piece: Record) -> bool:
    is_bytes = work.layout.tiles[piece.first_tile].width == 1
    is_long = piece.stop - piece.start >= NARROW_FROM_ROWS
    return bool(work.fixed.narrow_hessian_bits >= 0 and is_bytes and is_long)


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


@helper
def _targets(
    work: Workspace, piece: Record, place: int, staging: Integers
) -> tuple[Integers, Integers]:
    """A tile's cells and its narrow words. A piece of one chunk reuses those that are in cache."""
    tile = piece.first_tile + place
    words = work.layout.tiles[tile].height * BIN_WORDS
    cells, is_short = _cells_for(work, piece, tile, words), piece.stop - piece.start <= CHUNK_ROWS
    if is_short and piece.whole and words <= TOTAL - FLEETING and is_fleeting(work, piece.job):
        cells = staging[FLEETING:][:words]
    return cells, staging[where(is_short, 0, place) * NARROW_WORDS :][: words >> 1]


@kernel
def build_task(work: Workspace, task: int, thread: int) -> None:
    """Sum a task's pieces. A piece that has all its job's rows is scanned while it is in cache."""
    number, last = work.task_starts[task], work.task_starts[task + 1] - 1
    if number > last:
        return
    staging, start, written = work.staging[thread], work.pieces[number].start, 0
    rows = view(staging[ROWS:], np.int32)
    count = list_rows(work, number, start, rows)
    while number <= last:
        piece = work.pieces[number]
        is_dense, narrow = work.layout.blocks[piece.block].words > 0, _is_narrow(work, piece)
        closing = start + count == piece.stop
        written = written if start > piece.start else 0  # A bit for each tile that holds sums.
        stage(work, piece.block, count, narrow, staging)
        if not is_dense:
            _add_sparse(work, number, rows[:count], start > piece.start, closing, thread)
        number += int(closing)
        following: Record = work.pieces[minimum(number, last)]
        start = following.start if closing else start + count
        next_count = list_rows(work, number, start, rows) if number <= last else 0
        share = next_count // (piece.stop_tile - piece.first_tile)
        for place in range(piece.stop_tile - piece.first_tile if is_dense else 0):
            tile, adding = piece.first_tile + place, written >> place & 1 == 1
            cells, sums = _targets(work, piece, place, staging)
            for word in range(0 if adding or narrow else len(cells)):
                cells[word] = 0
            upcoming, target = rows[place * share :][:share], sums if narrow else cells
            add_rows(work, tile, target, count, narrow, staging, following.block, upcoming)
            is_emptied = narrow and (closing or may_overflow(sums))
            if is_emptied:
                empty_narrow(work, sums, cells, adding)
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
