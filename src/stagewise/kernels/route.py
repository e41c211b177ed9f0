"""Finding the leaf of each row in a block, for training and prediction alike."""

import numpy as np

from stagewise.kernels.codes import (
    BLOCK_ROWS,
    SPARSE,
    Codes,
    Splits,
    above,
    code_mask,
    mark_sparse,
    member,
    read_code,
    sparse_code,
)
from stagewise.kernels.masks import MASK, divide_mask, mask_above, read_masks, start_masks
from stagewise.runtime.declarations import helper
from stagewise.runtime.jit import kernel
from stagewise.runtime.simd import (
    Vector,
    convert,
    full,
    gather,
    lane_numbers,
    load,
    look_up,
    store,
    where,
)
from stagewise.runtime.spans import Bytes, Floats, Indices, prefetch, view

WALKED_FROM_SPLITS = 2048  # If a tree may have so many, `walk` must be linked.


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


@kernel
def copy_block(run: Bytes, step: int, width: int, first_row: int, out: Bytes) -> None:
    for byte in range(width):
        for row in range(BLOCK_ROWS):
            out[row * width + byte] = run[(first_row + row) * step + byte]


_copy_block = copy_block.on_demand()


@helper
def mask_right(codes: Codes, splits: Splits, sets: Bytes, first_row: int, sides: Bytes) -> Vector:
    """The rows that the first of the splits sends right. `sides` is scratch for a block."""
    split = splits[0]
    run, width = codes.data[codes.starts[split.feature] :], codes.widths[split.feature]
    if codes.steps[split.feature] != width:
        _copy_block(run, codes.steps[split.feature], width, first_row, sides[BLOCK_ROWS:])
        run, first_row = sides[BLOCK_ROWS:], 0
    if width == 1 and not split.set_size:
        run, last_left, missing_right = run[first_row:], split.bin, split.missing_right
    elif width == SPARSE:
        run = sides[:BLOCK_ROWS]
        last_left = missing_right = mark_sparse(
            codes, split.feature, split.bin, split.missing_right, first_row, run
        )
    else:
        _write_sides(run, width, splits, sets, first_row, sides)
        run, last_left, missing_right = sides, 0, 0
    return mask_above(run, last_left, missing_right)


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
def walk(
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
                code = read_code(
                    data[starts[split.feature] + (first_row + row) * codes.steps[split.feature] :],
                    width,
                    0,
                )
            if not split.set_size:
                right = above(code, split.bin, split.missing_right, code_mask(width))
            else:
                right = member(code, sets[split.set_start :])
            child = where(right, split.right, split.left)
            leaves[row] = where(child < 0, -1 - child, child)
            waiting[still_waiting] = row
            still_waiting += child >= 0
        count = still_waiting


_walk = walk.on_demand()


@helper
def find_leaves(
    codes: Codes, splits: Splits, sets: Bytes, first_row: int, count: int, leaves: Indices
) -> None:
    """The leaves of `count` rows from `first_row` on. The rest of the block gets some leaf too."""
    if len(splits) < WALKED_FROM_SPLITS:
        _sweep(codes, splits, sets, first_row, leaves)
    else:
        _walk(codes, splits, sets, first_row, count, leaves)


@helper
def add_leaf_values(values: Floats, leaves: Indices, scores: Floats, count: int) -> None:
    for row in range(0, count & -8, 8):
        store(scores, row, load(scores, row, 8) + gather(values, leaves[row:], 8))
    for row in range(count & -8, count):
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
