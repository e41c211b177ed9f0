"""A growing tree: all that the grower and a back end say to each other.

The grower lists the nodes that it has just split in `batch`. The back end divides their rows and
writes each searchable child's best split to `candidates`. With an empty batch it does the root.
"""

from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from stagewise.kernels.codes import Splits
from stagewise.runtime.declarations import helper
from stagewise.runtime.simd import Vector, maximum, minimum
from stagewise.runtime.spans import (
    ByteMatrix,
    Bytes,
    FloatMatrix,
    Floats,
    Indices,
    IntegerMatrix,
    Integers,
    Span,
)
from stagewise.runtime.structs import Struct

# `left` is the first of a node's two children, or 0. `key` names the node's random choices, by
# its path from the root. Gradients and hessians are sums in the back end's fixed point. `leaf` is
# its number in the finished tree.
_SUMS = ("gradient", "hessian", "count")
NODE = np.dtype(
    [(name, np.int64) for name in ("depth", "left", "key", "searchable", "leaf", *_SUMS)]
)
CANDIDATE = np.dtype(
    [("gain", np.float64)]
    + [(name, np.int64) for name in ("feature", "bin", "missing_right", "set_bytes")]
    + [(f"{side}_{name}", np.int64) for side in ("left", "right") for name in _SUMS]
)
Nodes = Annotated[NDArray[np.void], Span(NODE)]
Candidates = Annotated[NDArray[np.void], Span(CANDIDATE)]

# Gains this close are a tie. Rounding alone must not decide between splits that are equally good.
TIE = 1 + 1e-9


class Growth(Struct):
    """The rules for a tree, and its state."""

    max_depth: int
    max_leaves: int
    best_first: bool
    symmetric: bool  # If so, a batch is a whole level, and every open node gets a new candidate.
    min_rows: int
    min_hessian: float
    min_gain: float
    l1: float
    l2: float
    features_per_node: int
    batch_limit: int
    # By feature, or empty for no constraint: which way it must move a score, if either, and
    # a bit for each group of features that it may share a path with.
    directions: Floats
    memberships: IntegerMatrix

    nodes: Nodes
    candidates: Candidates
    category_sets: ByteMatrix
    frontier: Indices
    batch: Indices
    node_count: int = 0
    frontier_size: int = 0
    batch_size: int = 0
    rounds: int = 0


class Tree(Struct):
    """A finished tree, in arrays with room for the largest."""

    splits: Splits
    gains: Floats
    category_sets: Bytes
    counts: Integers  # Of rows in each leaf.
    # By output, if the tree serves several, and leaf.
    gradients: FloatMatrix
    hessians: FloatMatrix
    values: FloatMatrix
    split_count: int = 0
    set_bytes: int = 0


@helper
def is_searchable(growth: Growth, depth: int, count: int) -> bool:
    return depth < growth.max_depth and count >= 2 * growth.min_rows


@helper
def is_open(growth: Growth, node: int) -> bool:
    """Whether a node is a leaf that may yet be split."""
    return bool(growth.nodes[node].searchable and not growth.nodes[node].left)


@helper
def shrink(gradient: Vector, l1: float) -> Vector:
    """A sum of gradients after the L1 penalty."""
    return gradient - minimum(maximum(gradient, -l1), l1)


@helper
def beats(gain: float, feature: int, best_gain: float, best_feature: int) -> bool:
    """Whether a split is better than the best so far. A tie goes to the first feature."""
    return gain > best_gain * TIE or (gain * TIE > best_gain and feature < best_feature)
