"""Scoring rows: encode a block of them, and pass it through every tree while it is in cache."""

from stagewise.kernels.codes import BLOCK_ROWS, Codes, Splits
from stagewise.kernels.encode import Encoder, encode_block
from stagewise.kernels.route import add_leaf_values, find_leaves, link_splits
from stagewise.kernels.simd import minimum
from stagewise.runtime.jit import kernel
from stagewise.runtime.spans import Bytes, FloatMatrix, IndexMatrix, Indices, Integers
from stagewise.runtime.structs import Struct


class Trees(Struct):
    """Tree t has the splits from `starts[t]`, and the leaves from `starts[t] + t`."""

    splits: Splits
    starts: Integers
    category_sets: Bytes
    values: FloatMatrix  # A tree serves as many outputs, in turn, as this has rows.


class Scoring(Struct):
    trees: Trees
    first_tree: int
    stop_tree: int
    first_block: int = 0
    encoder: Encoder
    codes: Codes  # A block of rows for each thread, or all rows if the encoder has no sources.
    scratch: IndexMatrix  # By thread.
    scores: FloatMatrix  # By output, to be added to.
    leaves: IndexMatrix  # By tree and row, to be filled instead if it is not empty.


@kernel
def link_trees(trees: Trees, scratch: Indices) -> None:
    for tree in range(len(trees.starts) - 1):
        link_splits(trees.splits[trees.starts[tree] : trees.starts[tree + 1]], scratch)


@kernel
def score_task(job: Scoring, block: int, thread: int) -> None:
    trees, found = job.trees, job.scratch[thread]
    first, own = (job.first_block + block) * BLOCK_ROWS, thread * BLOCK_ROWS
    own = own if len(job.encoder.sources) else first
    count = minimum(BLOCK_ROWS, job.encoder.count - first)
    if len(job.encoder.sources):
        encode_block(job.encoder, first, job.codes, own, thread)
    for tree in range(job.first_tree, job.stop_tree):
        splits = trees.splits[trees.starts[tree] : trees.starts[tree + 1]]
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
