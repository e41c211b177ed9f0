"""Gathering a chunk of a node's rows: their codes and gradients, into short runs."""

import numpy as np

from stagewise.kernels.fixed_point import NARROW_ROWS, excess, pack, round_row, to_narrow
from stagewise.kernels.workspace import BIN_WORDS, BLOCK_WORDS, LANES, Workspace
from stagewise.runtime.declarations import helper
from stagewise.runtime.jit import kernel
from stagewise.runtime.simd import (
    Vector,
    concatenate,
    gather,
    interleave,
    lane_numbers,
    load,
    minimum,
    store,
    transpose_pairs,
    where,
)
from stagewise.runtime.spans import Indices, Integers, prefetch, view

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
GROUP = 8


@kernel
def list_rows(work: Workspace, piece: int, start: int, out: Indices) -> int:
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
def stage(work: Workspace, block_number: int, count: int, narrow: bool, staging: Integers) -> None:
    block = work.layout.blocks[block_number]
    fixed = work.fixed
    gradients = work.gradients[work.followed]
    row_words, stride, words = work.layout.row_words[block.start :], block.stride, block.words
    rows, values, codes = view(staging[ROWS:], np.int32), staging[VALUES:], staging[CODES:]
    # The last group is filled up with whatever rows are listed there, made to add nothing.
    for place in range(0, (count + GROUP - 1) & -GROUP, 4):
        for ahead in range(place + 32, place + 36):
            prefetch(row_words, rows[ahead] * stride)
            prefetch(gradients, rows[ahead])
        first, second = rows[place] * stride, rows[place + 1] * stride
        third, fourth = rows[place + 2] * stride, rows[place + 3] * stride
        for word in range(0, BLOCK_WORDS, 2):
            if word < words:
                evens = _gather_two(row_words[word:], first, third)
                odds = _gather_two(row_words[word:], second, fourth)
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
