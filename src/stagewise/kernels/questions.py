"""Answering all of a forest's questions for a block of rows, each with a mask.

Trees ask about the same thresholds again and again, so a block answers each once. Answer 0 holds
no row. A numeric feature's answers are its missing rows, and then for each bin the rows in it or
above. A categorical feature has an answer for each split on it.
"""

import numpy as np

from stagewise.kernels.codes import BLOCK_ROWS, Codes, Splits, member, read_code
from stagewise.kernels.masks import MASK, mask_above, transpose_bits
from stagewise.runtime.declarations import helper
from stagewise.runtime.jit import kernel
from stagewise.runtime.simd import convert, full, lane_bits, load, minimum, store
from stagewise.runtime.spans import Bytes, Indices, Integers, view
from stagewise.runtime.structs import Struct

MOST_COMPARED_BINS = 32  # Past this, sorting the rows into bins is quicker than a pass for each.
SETS_AT_ONCE = 32


class Questions(Struct):
    starts: Integers  # By feature: its first answer. The last is how many there are.
    bin_counts: Integers
    # For each run of a categorical feature's splits, and each code: a bit for each split that
    # sends the code right. A numeric feature has none.
    set_starts: Integers
    set_bits: Indices
    # By split: its answer, and that for its missing rows if they go right.
    asked: Indices
    gaps: Indices


@kernel
def list_members(questions: Questions, splits: Splits, sets: Bytes) -> None:
    for number in range(len(splits)):
        split = splits[number]
        codes = questions.bin_counts[split.feature] + 1
        place = questions.asked[number] - questions.starts[split.feature]
        bits = questions.set_bits[questions.set_starts[split.feature] :]
        for code in range(codes if split.set_size else 0):
            is_right = int(member(code, sets[split.set_start :]))
            bits[place // SETS_AT_ONCE * codes + code] |= is_right << place % SETS_AT_ONCE


@helper
def _sort_into_bins(run: Bytes, width: int, answers: Bytes) -> None:
    above = full(MASK, np.uint8(0))
    for place in range(0, len(answers), MASK):
        store(answers, place, above)
    for bit in range(8):
        for byte in range(MASK):
            answers[read_code(run, width, bit * MASK + byte) * MASK + byte] |= 1 << bit
    for place in range(len(answers) - MASK, 0, -MASK):
        above = above | load(answers, place, MASK)
        store(answers, place, above)


@helper
def _look_up_sets(
    run: Bytes, width: int, bits: Indices, codes: int, answers: Bytes, words: Indices
) -> None:
    count, sides = len(answers) // MASK, view(words[BLOCK_ROWS:], np.uint8)
    for first in range(0, count, SETS_AT_ONCE):
        own = bits[first // SETS_AT_ONCE * codes :]
        for row in range(BLOCK_ROWS):
            words[row] = own[read_code(run, width, row)]
        for place in range(first, minimum(first + SETS_AT_ONCE, count), 8):
            for row in range(0, BLOCK_ROWS, MASK):
                store(sides, row, convert(load(words, row, MASK) >> place - first, np.uint8))
            transpose_bits(sides, answers[place * MASK :])


@kernel
def answer_all(
    questions: Questions, codes: Codes, first_row: int, answers: Bytes, scratch: Indices
) -> bool:
    """Returns whether a number is missing in any of the rows."""
    missing = full(MASK, np.uint8(0))
    for feature in range(len(codes.widths)):
        width, bins = codes.widths[feature], questions.bin_counts[feature]
        run = codes.data[codes.starts[feature] + first_row * width :]
        own = answers[questions.starts[feature] * MASK : questions.starts[feature + 1] * MASK]
        if questions.set_starts[feature + 1] > questions.set_starts[feature]:
            bits = questions.set_bits[questions.set_starts[feature] :]
            _look_up_sets(run, width, bits, bins + 1, own, scratch)
            continue
        if bins > MOST_COMPARED_BINS:
            _sort_into_bins(run, width, own)
        else:
            store(own, 0, mask_above(run, bins, 1))
            for last_left in range(1, bins):
                store(own, (last_left + 1) * MASK, mask_above(run, last_left, 0))
        missing = missing | load(own, 0, MASK)
    return bool(lane_bits(missing > 0))
