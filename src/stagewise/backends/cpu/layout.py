"""Arranging features into tiles and blocks, as `kernels.workspace` describes them."""

from itertools import groupby, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stagewise.kernels.codes import BLOCK_ROWS, SPARSE, Codes, padded
from stagewise.kernels.row_layout import lay_out_task
from stagewise.kernels.workspace import (
    BIN_WORDS,
    BLOCK,
    BLOCK_WORDS,
    LANES,
    TILE,
    Blocks,
    Layout,
    Tiles,
    cell_of,
)
from stagewise.runtime.spans import Indices, IntegerMatrix, Integers, aligned_zeros
from stagewise.runtime.team import Team

SPARSE_BLOCK_CELLS = 1 << 14
ENTRIES_PER_BLOCK_ROW = 8
ENTRY_COST = 4  # In additions to a dense feature's cell.


def plan_layout(
    codes: Codes,
    row_count: int,
    bin_counts: Integers,
    categorical: NDArray[np.bool_],
    varying: Integers,
    threads: int,
    spare_bytes: int = 0,
) -> Layout:
    """Its dense rows are still to be laid out."""
    tiles, features, lane_starts = _make_tiles(codes.widths, bin_counts, categorical, varying)
    blocks = _make_blocks(tiles, padded(row_count))
    sparse_blocks, entry_starts, entry_cells = _make_sparse_blocks(
        codes, row_count, tiles, features, threads
    )
    words = int(blocks["stride"].sum()) * padded(row_count) + spare_bytes // 8 + 1
    return Layout(
        codes=codes,
        bin_counts=bin_counts,
        tiles=tiles,
        blocks=np.concatenate([blocks, sparse_blocks]),
        features=features,
        lane_starts=lane_starts,
        varying=varying,
        row_words=aligned_zeros(words, np.int64),
        row_count=row_count,
        entry_starts=entry_starts,
        entry_cells=entry_cells,
    )


def lay_out(layout: Layout, first_row: int, count: int, team: Team) -> None:
    """From `layout.codes`, which start at that row."""
    layout.first_row = first_row
    team.run(lay_out_task, layout, padded(count) // BLOCK_ROWS)


def _make_tiles(
    widths: Integers, bin_counts: Integers, categorical: NDArray[np.bool_], varying: Integers
) -> tuple[Tiles, IntegerMatrix, IntegerMatrix]:
    """Like features share a tile, which is as tall as the tallest of them."""
    order = varying[np.lexsort((-bin_counts[varying], categorical[varying], widths[varying]))]
    has_runs, groups = categorical & (widths == 2), []
    for _, alike in groupby(order.tolist(), (widths + has_runs).__getitem__):
        members = list(alike)
        groups += [members[first : first + LANES] for first in range(0, len(members), LANES)]
    features = np.array([group + group[:1] * (LANES - len(group)) for group in groups])
    tiles = np.zeros(len(groups), TILE)
    tiles["lanes"] = [len(group) for group in groups]
    tiles["width"] = widths[features[:, 0]]
    runs = 2 * (bin_counts[features] + 1) * (np.arange(LANES) < tiles["lanes"][:, None])
    tiles["step"] = np.where(in_runs := has_runs[features[:, 0]], 2, BIN_WORDS)
    tiles["codes"] = runs.max(axis=1) // 2
    tiles["height"] = np.where(in_runs, -(-runs.sum(axis=1) // BIN_WORDS), tiles["codes"])
    tiles["start"] = (np.cumsum(tiles["height"]) - tiles["height"]) * BIN_WORDS
    tiles["categorical"] = categorical[features] @ (1 << np.arange(LANES))
    starts = np.where(in_runs[:, None], runs.cumsum(axis=1) - runs, cell_of(np.arange(LANES)))
    return tiles, features, starts


def _make_blocks(tiles: Tiles, rows: int) -> Blocks:
    blocks, start = [], 0
    for width in (1, 2):
        alike, size = np.flatnonzero(tiles["width"] == width), BLOCK_WORDS // width
        for first in alike[::size]:
            members = tiles[first : min(first + size, alike[-1] + 1)]
            members["word"] = np.arange(len(members)) * width
            words = len(members) * width
            stride = 1 << (words - 1).bit_length()  # So that no row straddles two cache lines.
            lanes, cells = members["lanes"].sum(), members["height"].sum() * LANES
            blocks.append((start, stride, words, lanes, first, first + len(members), cells))
            start += stride * rows
    return np.array(blocks, BLOCK)


def _make_sparse_blocks(
    codes: Codes, rows: int, tiles: Tiles, features: IntegerMatrix, threads: int
) -> tuple[Blocks, Integers, Indices]:
    """Blocks of like size, as many as leave each a few entries in the average row."""
    sparse = np.flatnonzero(tiles["width"] == SPARSE)
    blocks, starts, cells = [], [np.empty(0, np.int64)], [np.empty(0, np.int32)]
    if len(sparse):
        ends = np.cumsum(tiles["height"][sparse]) * LANES
        most = len(codes.entry_rows) // (ENTRIES_PER_BLOCK_ROW * max(rows, 1))
        count = max(threads, min(most, ends[-1] // SPARSE_BLOCK_CELLS), ends[-1] >> 30)
        bounds = np.unique(np.searchsorted(ends, np.linspace(0, ends[-1], count + 1), "right"))
        for first, stop in pairwise(sparse[0] + bounds):
            by_row = _cells_by_row(codes, rows, tiles[first:stop], features[first:stop])
            cost = 1 + ENTRY_COST * by_row.nnz // max(rows, 1)
            size = tiles["height"][first:stop].sum() * LANES
            blocks.append((sum(map(len, starts)), 0, 0, cost, first, stop, size))
            starts.append(by_row.indptr.astype(np.int64) + sum(map(len, cells)))
            cells.append(by_row.data)
    return np.array(blocks, BLOCK), np.concatenate(starts), np.concatenate(cells)


def _cells_by_row(codes: Codes, rows: int, tiles: Tiles, features: IntegerMatrix) -> Any:
    from scipy.sparse import csc_array

    tile, lane = np.nonzero(np.arange(LANES) < tiles["lanes"][:, None])
    whole = csc_array(
        (
            codes.entry_codes,
            codes.entry_rows,
            codes.entry_starts.astype(np.int32 if len(codes.entry_rows) < 2**31 else np.int64),
        ),
        (rows, len(codes.widths)),
    )
    part = whole[:, features[tile, lane]]
    firsts = ((tiles["start"][tile] - tiles["start"][0] + cell_of(lane)) // 2).astype(np.int32)
    part.data = np.repeat(firsts, np.diff(part.indptr)) + part.data.astype(np.int32) * LANES
    return part.tocsr()
