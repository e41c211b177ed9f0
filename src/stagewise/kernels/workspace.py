"""The memory in which the CPU searches for splits, and how a histogram lies in it.

A cell is two words: the sum of gradients, and the sum of hessians above the count of rows. A tile
holds eight features' cells, bin by bin, so that a scan runs across them in vector lanes. A block
is up to eight tiles, whose codes fill one cache line of each row. A block of
sparse features has any number of tiles, and lists each row's entries. A slot holds all of a node's
tiles. Rows are divided into stripes for good, and each stripe is partitioned on its own.
"""

from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from stagewise.kernels.codes import Codes
from stagewise.kernels.fixed_point import FixedPoint
from stagewise.kernels.growth import Candidates, Growth
from stagewise.runtime.declarations import helper
from stagewise.runtime.simd import Vector, load, transpose_pairs
from stagewise.runtime.spans import (
    ByteMatrix,
    Bytes,
    FloatMatrix,
    Floats,
    IndexMatrix,
    Indices,
    IntegerMatrix,
    Integers,
    Span,
)
from stagewise.runtime.structs import UNSET, Struct
from stagewise.runtime.team import Board

LANES = 8
BIN_WORDS = 2 * LANES
BLOCK_WORDS = 8


def _integers(*names: str) -> np.dtype[np.void]:
    return np.dtype([(name, np.int64) for name in names])


# `start` is in a slot and `word` in the block's row. `categorical` has a bit for each lane. `step`
# is the words from a bin to the next: BIN_WORDS, or 2 where each lane has a run of its own. That
# is for features of many categories, which differ greatly in height and are sorted before a scan.
# `height` is the tile's size in BIN_WORDS, and `codes` the most that any lane has.
TILE = _integers("start", "height", "lanes", "width", "word", "categorical", "step", "codes")
# A sparse block has no words, and its `lanes` stand for the cost of a row.
BLOCK = _integers("start", "stride", "words", "lanes", "first_tile", "stop_tile", "cells")
# Sum the rows of node `built`. If `derived` is a node, its slot holds their parent: subtract.
JOB = _integers("built", "derived", "rows")
# A run of a job's rows, for some of a block's tiles. One that does not start at 0 has a spare.
PIECE = _integers("job", "block", "start", "stop", "first_tile", "stop_tile", "spare", "whole")
# A tile to finish after the pieces are done, and the spares to add to it first.
LEFTOVER = _integers("job", "tile", "block", "first_spare", "stop_spare")
Tiles = Annotated[NDArray[np.void], Span(TILE)]
Blocks = Annotated[NDArray[np.void], Span(BLOCK)]
Jobs = Annotated[NDArray[np.void], Span(JOB)]
Pieces = Annotated[NDArray[np.void], Span(PIECE)]
Leftovers = Annotated[NDArray[np.void], Span(LEFTOVER)]


class Layout(Struct):
    """The codes again, row by row, and where each feature lies in them and in a histogram."""

    codes: Codes
    bin_counts: Integers
    tiles: Tiles
    blocks: Blocks
    features: IntegerMatrix  # By tile and lane.
    lane_starts: IntegerMatrix  # By tile and lane: where its first cell is.
    varying: Integers  # The features that are in a tile, in order.
    row_words: Integers
    row_count: int
    first_row: int = 0  # Of `codes`, while they are being laid out.
    # By feature, if bins are merged: the original bin at which each merged one ends.
    merged_starts: Integers = UNSET
    merged_ends: Indices = UNSET
    # For each sparse block, from its `start`: where each row's entries begin.
    entry_starts: Integers
    entry_cells: Indices  # Counted from the block's first cell.


class Workspace(Struct):
    board: Board
    growth: Growth
    layout: Layout
    fixed: FixedPoint
    gradients: IntegerMatrix = UNSET
    followed: int = 0  # The row of `gradients` that the tree follows.

    first_row: int  # The global number of this shard's first row.
    sample_key: int = 0
    sample_limit: int = 0  # A row is in the sample if its draw is below this.
    stripe_starts: Integers
    shuffles: Indices
    marks: Bytes  # By row, for splits on sparse features.
    rows: IndexMatrix  # By the parity of a node's depth.
    ranges: IndexMatrix  # By node: each stripe's start and stop in `rows`.
    is_divided: Bytes  # By node: whether its children have ranges.
    labels: IndexMatrix  # By thread, and row of a stripe.

    pool: IntegerMatrix
    slot_of: Indices  # By node; -1 for none.
    owner_of: Indices  # By slot; -1 for none.
    spares: IntegerMatrix

    jobs: Jobs
    pieces: Pieces
    task_starts: Integers
    leftovers: Leftovers
    job_count: int = 0
    piece_count: int = 0
    task_count: int = 0
    spare_count: int = 0
    leftover_count: int = 0
    task_cost: int = 0
    room: int = 0  # What the task being planned can still take.
    allowed: ByteMatrix  # By job and side, then feature.
    floors: Floats  # By job and side: a score that some split has reached.
    found: Candidates  # By job, side and tile.
    found_sets: ByteMatrix

    # Under constraints, by node: the least and the most that its gradient over its weight may be,
    # and the groups that hold all of its path's features. A last mask serves a symmetric level.
    bounds: FloatMatrix
    masks: IntegerMatrix
    permitted: Integers

    reduce: int = 0  # If not 0, a callback that sums the jobs' built slots over the shards.
    reduced: bool = False

    staging: IntegerMatrix  # By thread.
    sorting: IntegerMatrix  # By thread.


@helper
def cell_of(lane: Any) -> Any:
    """Where a lane's cell lies among a bin's words: where `transpose_pairs` would put it."""
    return (lane & 1) * LANES + (lane & -2)


@helper
def read_bin(cells: Integers, code: int) -> tuple[Vector, Vector]:
    """The two words of each lane's cell."""
    evens, odds = load(cells, code * BIN_WORDS, LANES), load(cells[LANES:], code * BIN_WORDS, LANES)
    return transpose_pairs(evens, odds)  # type: ignore[no-any-return]


@helper
def tile_of(work: Workspace, node: int, tile: int) -> Integers:
    start = work.layout.tiles[tile].start
    return work.pool[work.slot_of[node]][start : start + work.layout.tiles[tile].height * BIN_WORDS]  # type: ignore[no-any-return]
