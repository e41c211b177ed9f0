"""Scoring rows: encode a block of them, and pass it through every tree while it is in cache."""

from stagewise.kernels.codes import BLOCK_ROWS, Codes, Splits
from stagewise.kernels.encode import Encoder, encode_block, encode_sparse_block
from stagewise.kernels.masks import (
    LEAF_SCRATCH,
    MASK,
    MOST_MASKED_LEAVES,
    divide_mask,
    read_masks,
    start_masks,
)
from stagewise.kernels.questions import Questions, answer_all
from stagewise.kernels.route import link_splits, walk
from stagewise.kernels.simd import Vector, concatenate, gather, load, minimum, store
from stagewise.runtime.jit import helper, kernel
from stagewise.runtime.spans import (
    ByteMatrix,
    Bytes,
    FloatCube,
    FloatMatrix,
    Floats,
    IndexMatrix,
    Indices,
    Integers,
    stack_words,
)
from stagewise.runtime.structs import Struct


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
    first_tree: int
    stop_tree: int
    first_block: int = 0
    encoder: Encoder
    codes: Codes  # A block of rows for each thread.
    scratch: IndexMatrix  # By thread.
    answers: ByteMatrix  # By thread.
    scores: FloatMatrix  # By output, to be added to.
    leaves: IndexMatrix  # By tree and row, to be filled instead if it is not empty.
    # If a tree serves all of several outputs, they lie side by side here, VECTOR at a time.
    leaf_vectors: FloatMatrix  # By part of the outputs, then leaf.
    sums: FloatCube  # A block's scores: by thread and output or part, then row.


VECTOR = 4
EIGHT_VECTORS = 8 * VECTOR
BATCH = 8
SCORING_SCRATCH = LEAF_SCRATCH + BATCH * BLOCK_ROWS
_encode_sparse_block = encode_sparse_block.on_demand()


@kernel
def link_trees(trees: Trees, scratch: Indices) -> None:
    for tree in range(len(trees.starts) - 1):
        link_splits(trees.splits[trees.starts[tree] : trees.starts[tree + 1]], scratch)


@helper
def _follow(
    job: Scoring, tree: int, answers: Bytes, has_gaps: bool, scratch: Indices, leaves: Indices
) -> None:
    start, stop = job.trees.starts[tree], job.trees.starts[tree + 1]
    asked, gaps = job.questions.asked[start:], job.questions.gaps[start:]
    masks, divided = start_masks(scratch), job.trees.divided_leaves[start:]
    for number in range(stop - start):
        right = load(answers, asked[number] * MASK, MASK)
        if has_gaps:
            right = right | load(answers, gaps[number] * MASK, MASK)
        divide_mask(masks, divided[number], number + 1, right)
    read_masks(scratch, stop - start + 1, leaves)


@kernel
def _find_leaves(job: Scoring, tree: int, has_gaps: bool, thread: int, leaves: Indices) -> None:
    trees, scratch, answers = job.trees, job.scratch[thread], job.answers[thread]
    splits = trees.splits[trees.starts[tree] : trees.starts[tree + 1]]
    if len(splits) >= MOST_MASKED_LEAVES:
        rows = minimum(job.encoder.count, BLOCK_ROWS)
        walk(job.codes, splits, trees.category_sets, thread * BLOCK_ROWS, rows, scratch)
        store(leaves, 0, load(scratch, 0, BLOCK_ROWS))
    elif has_gaps:
        _follow(job, tree, answers, True, scratch, leaves)
    else:
        _follow(job, tree, answers, False, scratch, leaves)


@kernel
def _add_numbers(values: Floats, firsts: Integers, leaves: Indices, sums: Floats) -> None:
    """Add several trees' values. `firsts` are their first leaves."""
    for row in range(0, len(sums), 16):
        total = load(sums, row, 16)
        for tree in range(len(firsts)):
            total += gather(values[firsts[tree] :], leaves[tree * BLOCK_ROWS + row :], 16)
        store(sums, row, total)


@helper
def _two_vectors(values: Floats, leaves: Indices) -> Vector:
    return concatenate(
        load(values, leaves[0] * VECTOR, VECTOR), load(values, leaves[1] * VECTOR, VECTOR)
    )


@kernel
def _add_vectors(values: Floats, firsts: Integers, leaves: Indices, sums: Floats) -> None:
    for row in range(0, len(sums) // VECTOR, 8):
        total = load(sums, row * VECTOR, EIGHT_VECTORS)
        for tree in range(len(firsts)):
            own, found = values[firsts[tree] * VECTOR :], leaves[tree * BLOCK_ROWS + row :]
            total += concatenate(
                concatenate(_two_vectors(own, found), _two_vectors(own, found[2:])),
                concatenate(_two_vectors(own, found[4:]), _two_vectors(own, found[6:])),
            )
        store(sums, row * VECTOR, total)


@kernel
def _add_trees(job: Scoring, has_gaps: bool, count: int, thread: int) -> None:
    """A few trees' leaves are found before any is added, so that sums can stay in registers."""
    sums, leaves, firsts = job.sums[thread], job.scratch[thread][LEAF_SCRATCH:], stack_words(BATCH)
    turns, count = 1 if len(job.leaf_vectors) else len(sums), (count + 15) & -16
    for first in range(job.first_tree, job.stop_tree, BATCH * turns):
        for start in range(first, first + turns):
            size = 0
            for tree in range(start, minimum(start + BATCH * turns, job.stop_tree), turns):
                _find_leaves(job, tree, has_gaps, thread, leaves[size * BLOCK_ROWS :])
                firsts[size], size = job.trees.starts[tree] + tree, size + 1
            for part in range(len(job.leaf_vectors)):
                own = sums[part][: count * VECTOR]
                _add_vectors(job.leaf_vectors[part], firsts[:size], leaves, own)
            if not len(job.leaf_vectors):
                own = sums[start % turns][:count]
                _add_numbers(job.trees.values[0], firsts[:size], leaves, own)


@kernel
def _move_scores(job: Scoring, first: int, count: int, is_back: bool, thread: int) -> None:
    step = VECTOR if len(job.leaf_vectors) else 1
    for output in range(len(job.scores)):
        scores, sums = job.scores[output][first:], job.sums[thread][output // step][output % step :]
        for row in range(count):
            if is_back:
                scores[row] = sums[row * step]
            else:
                sums[row * step] = scores[row]


@kernel
def score_task(job: Scoring, block: int, thread: int) -> None:
    first, own = (job.first_block + block) * BLOCK_ROWS, thread * BLOCK_ROWS
    count, found = minimum(BLOCK_ROWS, job.encoder.count - first), job.scratch[thread]
    if len(job.encoder.entry_starts):
        _encode_sparse_block(job.encoder, first, job.codes, own)
    else:
        encode_block(job.encoder, first, job.codes, own, thread)
    has_gaps = answer_all(job.questions, job.codes, own, job.answers[thread], found)
    for place in range(len(job.leaves)):
        _find_leaves(job, job.first_tree + place, has_gaps, thread, found)
        for row in range(count):
            job.leaves[place][first + row] = found[row]
    if len(job.scores):
        _move_scores(job, first, count, False, thread)
        _add_trees(job, has_gaps, count, thread)
        _move_scores(job, first, count, True, thread)
