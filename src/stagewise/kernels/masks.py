"""Sets of a block's rows, as bits: row 32 j + i is bit j of a mask's byte i.

Each leaf has a mask of its rows, so a split takes two vector instructions, whatever the number of
rows that it moves.
"""

import numpy as np

from stagewise.kernels.codes import BLOCK_ROWS, above
from stagewise.runtime.declarations import helper
from stagewise.runtime.jit import kernel
from stagewise.runtime.simd import Vector, convert, full, load, store, where
from stagewise.runtime.spans import Bytes, Indices, view

MASK = BLOCK_ROWS // 8  # Bytes.
WORDS = MASK // 8
MOST_MASKED_LEAVES = 8192
# Finding leaves needs room for a block's leaves, as much again, and the leaves' masks.
MASKS_START = 2 * BLOCK_ROWS
LEAF_SCRATCH = MASKS_START + (MOST_MASKED_LEAVES + 8) * MASK // 4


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
def _swap(low: Vector, high: Vector, distance: int, pattern: int) -> tuple[Vector, Vector]:
    differing = ((low >> distance) ^ high) & pattern
    return low ^ (differing << distance), high ^ differing


@helper
def _transpose_four(source: Vector) -> tuple[Vector, Vector, Vector, Vector]:
    ones, twos = 0x5555555555555555, 0x3333333333333333
    first, second = _swap(load(source, 0, WORDS), load(source, WORDS, WORDS), 1, ones)
    third, fourth = _swap(load(source, 2 * WORDS, WORDS), load(source, 3 * WORDS, WORDS), 1, ones)
    (first, third), (second, fourth) = _swap(first, third, 2, twos), _swap(second, fourth, 2, twos)
    return first, second, third, fourth


@kernel
def transpose_bits(source: Bytes, target: Bytes) -> None:
    """From a byte for each row to a mask for each of its bits, or back."""
    words, out = view(source, np.uint64), view(target, np.uint64)
    lows, highs = _transpose_four(words), _transpose_four(words[4 * WORDS :])
    for bit in range(4):
        low, high = _swap(lows[bit], highs[bit], 4, 0x0F0F0F0F0F0F0F0F)
        store(out, bit * WORDS, low)
        store(out, (bit + 4) * WORDS, high)


@kernel
def read_masks(leaves: Indices, count: int) -> None:
    """From the masks of `count` leaves to each row's leaf: first a mask for each of its bits."""
    masks, planes = view(leaves[MASKS_START:], np.uint64), view(leaves[BLOCK_ROWS:], np.uint64)
    zero = full(WORDS, np.uint64(0))
    is_large = count > 256  # So that a leaf's number takes two bytes.
    # Each round settles three bits, and leaves a mask for each group of eight.
    for bit in range(0, 18 if is_large else 9, 3):
        ones = twos = fours = zero
        for leaf in range(8 if count > 1 else 0):
            store(masks, (count + leaf) * WORDS, zero)
        count = (count + 7) >> 3 if count > 1 else 0
        for group in range(count):
            own = masks[8 * group * WORDS :]
            third, seventh = load(own, 3 * WORDS, WORDS), load(own, 7 * WORDS, WORDS)
            odd, low = load(own, WORDS, WORDS) | third, load(own, 2 * WORDS, WORDS) | third
            top, fifth = load(own, 6 * WORDS, WORDS) | seventh, load(own, 5 * WORDS, WORDS)
            high = load(own, 4 * WORDS, WORDS) | fifth | top
            ones, twos, fours = ones | odd | fifth | seventh, twos | low | top, fours | high
            store(masks, group * WORDS, load(own, 0, WORDS) | odd | low | high)
        store(planes, bit * WORDS, ones)
        store(planes, (bit + 1) * WORDS, twos)
        store(planes, (bit + 2) * WORDS, fours)
    numbers = view(planes, np.uint8)
    transpose_bits(numbers, numbers)
    store(leaves, 0, convert(load(numbers, 0, BLOCK_ROWS), np.int32))
    if is_large:
        transpose_bits(numbers[BLOCK_ROWS:], numbers)
        for row in range(0, BLOCK_ROWS, 8):
            high = convert(load(numbers, row, 8), np.int32) << 8
            store(leaves, row, load(leaves, row, 8) | high)
