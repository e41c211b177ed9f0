"""Finding the leaf of each row in a block, for training and prediction alike.

A mask has a bit for each of a block's rows: row 32 j + i is bit j of byte i. Each leaf has a mask
of its rows, so a split takes two vector instructions, whatever the number of rows that it moves.
"""

import numpy as np

from stagewise.kernels.codes import (
    BLOCK_ROWS,
    SPARSE,
    Codes,
    Splits,
    above,
    code_mask,
    mark_entries,
    member,
    read_code,
    sparse_code,
)
from stagewise.kernels.simd import (
    Vector,
    convert,
    full,
    lane_numbers,
    load,
    look_up,
    store,
    where,
)
from stagewise.runtime.jit import helper, kernel
from stagewise.runtime.spans import Bytes, Floats, Indices, prefetch, view

MASK = BLOCK_ROWS // 8  # Bytes.
MOST_MASKED_LEAVES = 256
# `find_leaves` needs room for a block's leaves, as much again, and the leaves' masks.
MASKS_START = 2 * BLOCK_ROWS
LEAF_SCRATCH = MASKS_START + (MOST_MASKED_LEAVES + 8) * MASK // 4


@helper
def _write_members(codes: Vector, category_set: Bytes, sides: Bytes) -> None:
    """Look codes up in a set, trying each page of 128 bits in turn."""
    page, byte = convert(codes >> 7, np.uint8), convert(codes >> 3, np.uint8) & 15
    found, bits = byte, convert(1 << (lane_numbers(16) & 7), np.uint8)
    for number in range(len(category_set) >> 4):
        found = where(page == number, look_up(load(category_set, 16 * number, 16), byte), found)
    store(sides, 0, found & look_up(bits, convert(codes, np.uint8) & 7))


@kernel
def _write_sides(
    run: Bytes, width: int, splits: Splits, sets: Bytes, first_row: int, sides: Bytes
) -> None:
    """For a split that is not one byte's comparison, write 0 for the rows that go left."""
    split, wide_run = splits[0], view(run, np.uint16)[first_row:]
    members = sets[split.set_start :]
    if width == 1:
        for row in range(0, BLOCK_ROWS, 64):
            _write_members(load(run, first_row + row, 64), members[:32], sides[row:])
    elif split.set_size:
        for row in range(0, BLOCK_ROWS, 128):
            _write_members(load(wide_run, row, 128), members[: split.set_size], sides[row:])
    else:
        for row in range(0, BLOCK_ROWS, 32):
            right = above(load(wide_run, row, 32), split.bin, split.missing_right, 65535)
            store(sides, row, where(right, full(32, np.uint8(1)), 0))


@helper
def mask_above(run: Bytes, last_left: int, missing_right: int) -> Vector:
    """The rows of a block of one-byte codes that go right."""
    # Moved down by 128, since AVX2 compares only signed bytes.
    signed, mask = view(run, np.int8), full(MASK, np.uint8(0))
    for bit in range(8):
        right = above(load(signed, bit * MASK, MASK), last_left, missing_right + 128, -1)
        mask = mask | where(right, full(MASK, np.uint8(1 << bit)), 0)
    return mask


@helper
def mask_right(codes: Codes, splits: Splits, sets: Bytes, first_row: int, sides: Bytes) -> Vector:
    """The rows that the first of the splits sends right. `sides` is scratch for a block."""
    split = splits[0]
    run, width = codes.data[codes.starts[split.feature] :], codes.widths[split.feature]
    if width == 1 and not split.set_size:
        run, last_left, missing_right = run[first_row:], split.bin, split.missing_right
    elif width == SPARSE:
        run = sides[:BLOCK_ROWS]
        last_left = missing_right = mark_entries(
            codes, split.feature, split.bin, split.missing_right, first_row, run
        )
    else:
        _write_sides(run, width, splits, sets, first_row, sides)
        run, last_left, missing_right = sides, 0, 0
    return mask_above(run, last_left, missing_right)


@helper
def start_masks(leaves: Indices) -> Bytes:
    """All rows are in leaf 0."""
    masks: Bytes = view(leaves[MASKS_START:], np.uint8)
    store(masks, 0, full(MASK, np.uint8(255)))
    return masks


@helper
def divide_mask(masks: Bytes, leaf: int, new_leaf: int, right: Vector) -> None:
    rows = load(masks, leaf * MASK, MASK)
    store(masks, new_leaf * MASK, rows & right)
    store(masks, leaf * MASK, rows ^ (rows & right))


@helper
def _swap_bits(low: Vector, high: Vector, distance: int, pattern: int) -> tuple[Vector, Vector]:
    differing = ((low >> distance) ^ high) & pattern
    return low ^ (differing << distance), high ^ differing


@kernel
def read_masks(leaves: Indices, count: int) -> None:
    """From the masks of `count` leaves to each row's leaf: first a mask for each of its bits."""
    masks, words = view(leaves[MASKS_START:], np.uint64), MASK // 8
    zero = full(4, np.uint64(0))
    for leaf in range(count, count + 8):
        store(masks, leaf * words, zero)
    b0 = b1 = b2 = b3 = b4 = b5 = b6 = b7 = zero
    for first in range(0, count, 8):
        own = masks[first * words :]
        third, seventh = load(own, 3 * words, 4), load(own, 7 * words, 4)
        odd = load(own, words, 4) | third
        low = load(own, 2 * words, 4) | third
        top, fifth = load(own, 6 * words, 4) | seventh, load(own, 5 * words, 4)
        high = load(own, 4 * words, 4) | fifth | top
        b0, b1, b2 = b0 | odd | fifth | seventh, b1 | low | top, b2 | high
        rows = load(own, 0, 4) | odd | low | high
        b3, b4 = b3 | rows & -(first >> 3 & 1), b4 | rows & -(first >> 4 & 1)
        b5, b6 = b5 | rows & -(first >> 5 & 1), b6 | rows & -(first >> 6 & 1)
        b7 = b7 | rows & -(first >> 7)
    # Transpose each byte's eight by eight bits, in three rounds of swaps.
    planes = view(leaves[BLOCK_ROWS:], np.uint64)
    for bit, plane in enumerate((b0, b1, b2, b3, b4, b5, b6, b7)):
        store(planes, bit * words, plane)
    for distance, pattern in (
        (1, 0x5555555555555555),
        (2, 0x3333333333333333),
        (4, 0x0F0F0F0F0F0F0F0F),
    ):
        for bit in range(8):
            if not bit & distance:
                low, high = load(planes, bit * words, 4), load(planes, (bit + distance) * words, 4)
                low, high = _swap_bits(low, high, distance, pattern)
                store(planes, bit * words, low)
                store(planes, (bit + distance) * words, high)
    store(leaves, 0, convert(load(view(planes, np.uint8), 0, BLOCK_ROWS), np.int32))


@kernel
def _sweep(codes: Codes, splits: Splits, sets: Bytes, first_row: int, leaves: Indices) -> None:
    """Apply each split in turn to all of the block's rows. A symmetric level asks one question."""
    masks, right, asked = start_masks(leaves), full(MASK, np.uint8(0)), -1
    for number in range(len(splits)):
        split = splits[number]
        question = (split.feature << 18) + 2 * split.bin + split.missing_right
        if question != asked or split.set_size:
            for ahead in range(first_row + BLOCK_ROWS, first_row + 2 * BLOCK_ROWS, 64):
                prefetch(codes.data, codes.starts[split.feature] + ahead)
            right = mask_right(codes, splits[number:], sets, first_row, view(leaves, np.uint8))
        divide_mask(masks, split.leaf, number + 1, right)
        asked = question
    read_masks(leaves, len(splits) + 1)


@kernel
def _walk(
    codes: Codes, splits: Splits, sets: Bytes, first_row: int, count: int, leaves: Indices
) -> None:
    """Take each row down its own path, a level at a time so that the rows' loads overlap."""
    data, starts, widths = codes.data, codes.starts, codes.widths
    waiting = leaves[BLOCK_ROWS:]
    for row in range(BLOCK_ROWS):
        leaves[row], waiting[row] = 0, row
    while count:
        still_waiting = 0
        for place in range(count):
            row = waiting[place]
            split = splits[leaves[row]]
            width = widths[split.feature]
            if width == SPARSE:
                width, code = 2, sparse_code(codes, split.feature, first_row + row)
            else:
                code = read_code(data[starts[split.feature] :], width, first_row + row)
            if not split.set_size:
                right = above(code, split.bin, split.missing_right, code_mask(width))
            else:
                right = member(code, sets[split.set_start :])
            child = where(right, split.right, split.left)
            leaves[row] = where(child < 0, -1 - child, child)
            waiting[still_waiting] = row
            still_waiting += child >= 0
        count = still_waiting


@helper
def find_leaves(
    codes: Codes, splits: Splits, sets: Bytes, first_row: int, count: int, leaves: Indices
) -> None:
    """The leaves of `count` rows from `first_row` on. The rest of the block gets some leaf too."""
    if len(splits) < MOST_MASKED_LEAVES:
        _sweep(codes, splits, sets, first_row, leaves)
    else:
        _walk(codes, splits, sets, first_row, count, leaves)


@helper
def add_leaf_values(values: Floats, leaves: Indices, scores: Floats, count: int) -> None:
    for row in range(count):
        scores[row] += values[leaves[row]]


@kernel
def link_splits(splits: Splits, holders: Indices) -> None:
    """Derive one tree's `left` and `right` from the order of its splits. `holders` is scratch."""
    for number in range(len(splits)):
        split = splits[number]
        if number:
            parent = splits[holders[split.leaf]]
            if parent.left == -1 - split.leaf:
                parent.left = number
            else:
                parent.right = number
        split.left, split.right = -1 - split.leaf, -2 - number
        holders[split.leaf] = holders[number + 1] = number
