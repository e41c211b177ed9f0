"""Training or validation rows, and the passes over them that find leaves and add their values."""

import numpy as np

from stagewise.kernels.codes import BLOCK_ROWS, Codes
from stagewise.kernels.fixed_point import FixedPoint, round_row
from stagewise.kernels.growth import Tree
from stagewise.kernels.route import add_leaf_values, find_leaves
from stagewise.runtime.declarations import helper
from stagewise.runtime.jit import Kernel, kernel
from stagewise.runtime.simd import full, interleave, load, minimum, store, where
from stagewise.runtime.spans import (
    FloatCube,
    FloatMatrix,
    Floats,
    IndexMatrix,
    Indices,
    IntegerCube,
    IntegerMatrix,
    view,
)
from stagewise.runtime.structs import UNSET, Struct

WIDTH = 8
# What a task reports for each output.
LOSS, GRADIENT_SUM, HESSIAN_SUM, GRADIENT_PEAK, HESSIAN_PEAK = range(5)


class Rows(Struct):
    """Arrays are padded to whole blocks."""

    codes: Codes
    count: int
    task_rows: int  # Follows from `count` alone, so that sums of floats ignore the thread count.
    targets: FloatMatrix  # One row, or one for each output. They are read in place, unpadded.
    last_targets: FloatMatrix  # Those past the last whole block, padded.
    weights: Floats  # Empty if they are all 1.
    scores: FloatMatrix  # By output.
    gradients: IntegerMatrix  # By output, and last along `direction` if there is one.
    direction: Floats  # Among the outputs, for a tree that serves them all to follow.
    totals: FloatCube  # By task, output and kind.
    summary: FloatMatrix  # The same over all tasks.
    shapes: FloatMatrix  # By output: the formula's two numbers.
    stored_scales: Floats  # By output: what a gradient is multiplied by.
    supplied: FloatMatrix = UNSET  # Losses, then gradients and hessians by output, if Python's.
    fixed: FixedPoint

    tree: Tree = UNSET
    output: int = 0  # The first that the tree serves.
    leaves: Indices = UNSET
    has_leaves: bool = False  # Whether they are noted already.
    leaf_sums: IntegerCube = UNSET  # By thread and output: each leaf's two sums, if wanted.
    leaf_scratch: IndexMatrix  # By thread.
    scratch: FloatMatrix  # By thread: a block of rows for each output, and nine more.


Task = Kernel[[Rows, int, int], None]


@helper
def task_range(rows: Rows, task: int) -> tuple[int, int]:
    return task * rows.task_rows, minimum((task + 1) * rows.task_rows, rows.count)


@helper
def block_targets(rows: Rows, output: int, first: int) -> Floats:
    own = minimum(output, len(rows.targets) - 1)
    is_whole = first + BLOCK_ROWS <= rows.count
    return rows.targets[own][first:] if is_whole else rows.last_targets[own]


@kernel
def leaves_task(rows: Rows, task: int, thread: int) -> None:
    """Note each row's leaf in the new tree, and add its gradient and hessian to that leaf's."""
    tree, scratch, leaves = rows.tree, rows.leaf_scratch[thread], rows.leaves
    pairs, splits = view(rows.scratch[thread], np.int64), tree.splits[: tree.split_count]
    start, stop = task_range(rows, task)
    for first in range(start, stop, BLOCK_ROWS):
        count = minimum(BLOCK_ROWS, stop - first)
        found = leaves[first:]
        if not rows.has_leaves:
            find_leaves(rows.codes, splits, tree.category_sets, first, count, scratch)
            store(found, 0, load(scratch, 0, BLOCK_ROWS))
        for output in range(len(tree.values) if len(rows.leaf_sums) else 0):
            stored, sums = rows.gradients[rows.output + output], rows.leaf_sums[thread][output]
            for row in range(0, BLOCK_ROWS, WIDTH):
                gradient, hessian = round_row(load(stored, first + row, WIDTH), rows.fixed)
                store(pairs, 2 * row, interleave(gradient, hessian + rows.fixed.unit_hessian))
            for row in range(count):
                cell = 2 * found[row]
                store(sums, cell, load(sums, cell, 2) + load(pairs, 2 * row, 2))


@kernel
def total_leaves(rows: Rows) -> None:
    """Move the threads' sums to the tree, in the loss's own units."""
    tree, fixed = rows.tree, rows.fixed
    for output in range(len(tree.values)):
        scale = fixed.gradient_scale * rows.stored_scales[rows.output + output]
        for leaf in range(tree.split_count + 1):
            pair = full(2, 0)
            for thread in range(len(rows.leaf_sums)):
                pair += load(rows.leaf_sums[thread][output], 2 * leaf, 2)
                store(rows.leaf_sums[thread][output], 2 * leaf, full(2, 0))
            tree.gradients[output][leaf] = pair[0] / scale
            tree.hessians[output][leaf] = pair[1] / where(
                fixed.unit_hessian, 1.0, fixed.hessian_scale
            )
            if fixed.unit_hessian:
                tree.counts[leaf] = pair[1]


@kernel
def add_task(rows: Rows, task: int, _thread: int) -> None:
    start, stop = task_range(rows, task)
    for output in range(len(rows.tree.values)):
        scores = rows.scores[rows.output + output][start:]
        add_leaf_values(rows.tree.values[output], rows.leaves[start:], scores, stop - start)
