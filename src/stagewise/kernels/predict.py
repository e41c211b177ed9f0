"""Scoring rows: encode a block of them, and pass it through every tree while it is in cache."""

from stagewise.kernels.codes import BLOCK_ROWS, Codes, Splits
from stagewise.kernels.encode import Encoder, encode_block, encode_sparse_block
from stagewise.kernels.masks import MASK, MOST_MASKED_LEAVES, divide_mask, read_masks, start_masks
from stagewise.kernels.questions import Questions, answer_all
from stagewise.kernels.route import add_leaf_values, find_leaves, link_splits, walk
from stagewise.runtime.declarations import helper
from stagewise.runtime.jit import kernel
from stagewise.runtime.simd import load, minimum, store
from stagewise.runtime.spans import (
    ByteMatrix,
    Bytes,
    FloatCube,
    FloatMatrix,
    Floats,
    IndexMatrix,
    Indices,
    Integers,
)
from stagewise.runtime.structs import UNSET, Struct


class Trees(Struct):
    """Tree t has the splits from `starts[t]`, and the leaves from `starts[t] + t`."""

    splits: Splits
    starts: Integers
    category_sets: Bytes
    values: FloatMatrix  # A tree serves as many outputs, in turn, as this has rows.
    divided_leaves: Indices  # By split again, where they are quicker to read.


class Scoring(Struct):
    trees: Trees
    questions: Questions
    first_tree: int = 0
    stop_tree: int = 0
    first_block: int = 0
    encoder: Encoder = UNSET
    codes: Codes  # A block of rows for each thread, and these are `rows_apart`.
    rows_apart: int
    scratch: IndexMatrix  # By thread.
    answers: ByteMatrix  # By thread.
    scores: FloatMatrix = UNSET  # By output, to be added to.
    leaves: IndexMatrix = UNSET  # By tree and row, to be filled instead if it is not empty.
    # If a tree serves all of several outputs, they lie side by side here, VECTOR at a time.
    leaf_vectors: FloatMatrix  # By part of the outputs, then leaf.
    row_vectors: FloatCube  # By thread and part, then row of a block.


VECTOR = 4
STEP_ROWS = 32 * BLOCK_ROWS
_encode_sparse_block = encode_sparse_block.on_demand()


@kernel
def link_trees(trees: Trees, scratch: Indices) -> None:
    for tree in range(len(trees.starts) - 1):
        link_splits(trees.splits[trees.starts[tree] : trees.starts[tree + 1]], scratch)


@helper
def _follow(job: Scoring, tree: int, answers: Bytes, has_gaps: bool, leaves: Indices) -> None:
    start, stop = job.trees.starts[tree], job.trees.starts[tree + 1]
    asked, gaps = job.questions.asked[start:], job.questions.gaps[start:]
    masks, divided = start_masks(leaves), job.trees.divided_leaves[start:]
    for number in range(stop - start):
        right = load(answers, asked[number] * MASK, MASK)
        if has_gaps:
            right = right | load(answers, gaps[number] * MASK, MASK)
        divide_mask(masks, divided[number], number + 1, right)
    read_masks(leaves, stop - start + 1)


@helper
def _add_vectors(values: Floats, leaves: Indices, sums: Floats, count: int) -> None:
    for row in range(count):
        value = load(values, leaves[row] * VECTOR, VECTOR)
        store(sums, row * VECTOR, load(sums, row * VECTOR, VECTOR) + value)


@kernel
def _use_leaves(job: Scoring, tree: int, first: int, count: int, thread: int) -> None:
    found, first_leaf = job.scratch[thread], job.trees.starts[tree] + tree
    if len(job.leaves):
        leaves = job.leaves[tree - job.first_tree][first:]
        for row in range(count):
            leaves[row] = found[row]
    elif len(job.leaf_vectors):
        for part in range(len(job.leaf_vectors)):
            values = job.leaf_vectors[part][first_leaf * VECTOR :]
            _add_vectors(values, found, job.row_vectors[thread][part], count)
    else:
        scores = job.scores[tree % len(job.scores)][first:]
        add_leaf_values(job.trees.values[0][first_leaf:], found, scores, count)


@kernel
def _move_scores(job: Scoring, first: int, count: int, is_back: bool, thread: int) -> None:
    for output in range(len(job.scores) if len(job.leaf_vectors) else 0):
        scores = job.scores[output][first:]
        sums = job.row_vectors[thread][output // VECTOR][output % VECTOR :]
        for row in range(count):
            scores[row] = sums[row * VECTOR] = sums[row * VECTOR] if is_back else scores[row]


@kernel
def score_task(job: Scoring, block: int, thread: int) -> None:
    trees, found, answers = job.trees, job.scratch[thread], job.answers[thread]
    first, own = (job.first_block + block) * BLOCK_ROWS, thread * job.rows_apart
    count = minimum(BLOCK_ROWS, job.encoder.count - first)
    if len(job.encoder.entry_starts):
        _encode_sparse_block(job.encoder, first, job.codes, own)
    else:
        encode_block(job.encoder, first, job.codes, own, thread)
    has_gaps = answer_all(job.questions, job.codes, own, answers, found)
    _move_scores(job, first, count, False, thread)
    for tree in range(job.first_tree, job.stop_tree):
        splits = trees.splits[trees.starts[tree] : trees.starts[tree + 1]]
        if len(splits) >= MOST_MASKED_LEAVES:
            walk(job.codes, splits, trees.category_sets, own, count, found)
        elif has_gaps:
            _follow(job, tree, answers, True, found)
        else:
            _follow(job, tree, answers, False, found)
        _use_leaves(job, tree, first, count, thread)
    _move_scores(job, first, count, True, thread)


class Stepping(Struct):
    """A few trees at a time, on rows that are encoded once."""

    trees: Trees
    first_tree: int = 0
    tree_count: int
    codes: Codes
    scratch: IndexMatrix  # By thread.
    scores: FloatMatrix


@kernel
def step_task(job: Stepping, task: int, thread: int) -> None:
    trees, found = job.trees, job.scratch[thread]
    for first in range(
        task * STEP_ROWS, minimum((task + 1) * STEP_ROWS, len(job.scores[0])), BLOCK_ROWS
    ):
        count = minimum(BLOCK_ROWS, len(job.scores[0]) - first)
        for turn in range(job.tree_count):
            tree = job.first_tree + turn
            splits = trees.splits[trees.starts[tree] : trees.starts[tree + 1]]
            find_leaves(job.codes, splits, trees.category_sets, first, count, found)
            for place in range(len(trees.values)):
                values = trees.values[place][trees.starts[tree] + tree :]
                add_leaf_values(values, found, job.scores[turn + place][first:], count)
