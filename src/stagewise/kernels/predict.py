"""Scoring rows: encode a block of them, and pass it through every tree while it is in cache."""

import numpy as np

from stagewise.kernels.codes import BLOCK_ROWS, Codes, Splits
from stagewise.kernels.encode import Encoder, encode_block
from stagewise.kernels.route import (
    MASK,
    MOST_MASKED_LEAVES,
    add_leaf_values,
    divide_mask,
    find_leaves,
    link_splits,
    mask_right,
    read_masks,
    start_masks,
)
from stagewise.kernels.simd import load, minimum, store
from stagewise.runtime.jit import kernel
from stagewise.runtime.spans import (
    ByteMatrix,
    Bytes,
    FloatMatrix,
    IndexMatrix,
    Indices,
    Integers,
    view,
)
from stagewise.runtime.structs import Struct


class Trees(Struct):
    """Tree t has the splits from `starts[t]`, and the leaves from `starts[t] + t`."""

    splits: Splits
    starts: Integers
    category_sets: Bytes
    values: FloatMatrix  # A tree serves as many outputs, in turn, as this has rows.
    # Trees ask the same questions again and again, so a block answers each once. A split's move is
    # the leaf that it divides, and two questions: it sends right the rows for which either holds.
    questions: Splits
    moves: IndexMatrix


class Scoring(Struct):
    trees: Trees
    first_tree: int
    stop_tree: int
    first_block: int = 0
    encoder: Encoder
    codes: Codes  # A block of rows for each thread, or all rows if the encoder has no sources.
    scratch: IndexMatrix  # By thread.
    answers: ByteMatrix  # By thread: a mask for each question, unless the trees are few.
    scores: FloatMatrix  # By output, to be added to.
    leaves: IndexMatrix  # By tree and row, to be filled instead if it is not empty.


@kernel
def link_trees(trees: Trees, scratch: Indices) -> None:
    for tree in range(len(trees.starts) - 1):
        link_splits(trees.splits[trees.starts[tree] : trees.starts[tree + 1]], scratch)


@kernel
def _answer(job: Scoring, first_row: int, thread: int) -> None:
    questions, sets, answers = job.trees.questions, job.trees.category_sets, job.answers[thread]
    codes, sides = job.codes, view(job.scratch[thread], np.uint8)
    for number in range(len(answers) // MASK):
        store(answers, number * MASK, mask_right(codes, questions[number:], sets, first_row, sides))


@kernel
def _follow(moves: IndexMatrix, answers: Bytes, leaves: Indices) -> None:
    masks = start_masks(leaves)
    for number in range(len(moves)):
        move = moves[number]
        right = load(answers, move[1] * MASK, MASK) | load(answers, move[2] * MASK, MASK)
        divide_mask(masks, move[0], number + 1, right)
    read_masks(leaves, len(moves) + 1)


@kernel
def score_task(job: Scoring, block: int, thread: int) -> None:
    trees, found = job.trees, job.scratch[thread]
    first, own = (job.first_block + block) * BLOCK_ROWS, thread * BLOCK_ROWS
    own = own if len(job.encoder.sources) else first
    count = minimum(BLOCK_ROWS, job.encoder.count - first)
    if len(job.encoder.sources):
        encode_block(job.encoder, first, job.codes, own, thread)
    _answer(job, own, thread)
    for tree in range(job.first_tree, job.stop_tree):
        splits = trees.splits[trees.starts[tree] : trees.starts[tree + 1]]
        if len(job.answers[thread]) and len(splits) < MOST_MASKED_LEAVES:
            _follow(trees.moves[trees.starts[tree] :][: len(splits)], job.answers[thread], found)
        else:
            find_leaves(job.codes, splits, trees.category_sets, own, count, found)
        if len(job.leaves):
            leaves = job.leaves[tree - job.first_tree][first:]
            for row in range(count):
                leaves[row] = found[row]
        else:
            for place in range(len(trees.values)):
                scores = job.scores[(tree * len(trees.values) + place) % len(job.scores)][first:]
                add_leaf_values(
                    trees.values[place][trees.starts[tree] + tree :], found, scores, count
                )
