"""The grower: one tree at a time, from what a back end says about batches of nodes."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stagewise.backends.protocol import Backend
from stagewise.kernels.codes import SPLIT, Splits
from stagewise.kernels.frontier import grow
from stagewise.kernels.growth import CANDIDATE, NODE, Growth, Tree
from stagewise.model.forest import Forest
from stagewise.params import MOST_LEAVES, Settings
from stagewise.runtime.spans import Bytes, FloatMatrix, Floats, Indices, Integers
from stagewise.tables.binning import Binning
from stagewise.training.constraints import Rules
from stagewise.training.leaves import Leaves

SPLIT_WORDS = SPLIT.itemsize // 4
LARGEST_BATCH = 129  # More than the last level of the deepest symmetric tree.


class Grown(NamedTuple):
    """A copy of a finished tree, whose thresholds are still bins."""

    split_words: Indices  # NumPy is slow to copy and join records.
    gains: Floats
    category_sets: Bytes
    counts: Integers
    values: FloatMatrix
    rate: np.float64  # Which the values include.

    @property
    def splits(self) -> Splits:
        return self.split_words.view(SPLIT)


class Plan(NamedTuple):
    """What a run's trees are to be like."""

    settings: Settings
    rules: Rules
    width: int  # How many outputs a tree serves.
    penalties: Floats  # L2, by output.
    known: Sequence[Grown]  # The first trees, which are replayed.
    shapes: Sequence[Grown]  # Past those, the first trees' splits. Their leaves are set anew.


class Grower:
    def __init__(self, backend: Backend, plan: Plan, leaves_setter: Leaves) -> None:
        self.backend, self.plan, self.leaves, self.count = backend, plan, leaves_setter, 0
        self.growth = growth = _make_growth(backend, plan.settings, plan.rules)
        leaves = growth.max_leaves
        self.tree = Tree(
            splits=np.zeros(leaves, SPLIT),
            gains=np.zeros(leaves),
            category_sets=np.zeros(leaves * backend.set_bytes, np.uint8),
            counts=np.zeros(leaves, np.int64),
            gradients=np.zeros((plan.width, leaves)),
            hessians=np.zeros((plan.width, leaves)),
            values=np.zeros((plan.width, leaves)),
        )
        self.split_words = self.tree.splits.view(np.int32)
        self.search = backend.attach(growth, self.tree)

    def grow(self, output: int, key: int) -> None:
        """Choose the splits of the next tree."""
        number, plan, self.count = self.count, self.plan, self.count + 1
        self.growth.l2 = plan.penalties[output]
        self.is_known = number < len(plan.known)
        if self.is_known or number < len(plan.shapes):
            self._restore((plan.known if self.is_known else plan.shapes)[number])
            return
        while grow.direct(self.growth.address, self.tree.address, key, *self.search):
            pass  # Python gets its turn here, to notice an interrupt.
        self.backend.accept_splits()

    def _restore(self, known: Grown) -> None:
        tree = self.tree
        tree.split_count, tree.set_bytes = len(known.gains), len(known.category_sets)
        self.split_words[: len(known.split_words)] = known.split_words
        tree.gains[: len(known.gains)] = known.gains
        tree.category_sets[: len(known.category_sets)] = known.category_sets
        tree.counts[: len(known.counts)] = known.counts
        tree.values[:, : len(known.counts)] = known.values

    def set_leaves(self, rate: float) -> Grown:
        tree, splits = self.tree, self.tree.split_count
        self.backend.sum_leaves()
        if not self.is_known:
            self.leaves.set(self.growth, tree, rate)
        if self.leaves.cuts:
            self.leaves.cuts.follow(tree.values)
        if self.is_known:
            return self.plan.known[self.count - 1]
        return Grown(
            self.split_words[: splits * SPLIT_WORDS].copy(),
            tree.gains[:splits].copy(),
            tree.category_sets[: tree.set_bytes].copy(),
            tree.counts[: splits + 1].copy(),
            tree.values[:, : splits + 1].copy(),
            np.float64(rate),
        )


def _make_growth(backend: Backend, settings: Settings, rules: Rules) -> Growth:
    depth = min(settings.max_depth or backend.row_count, backend.row_count)
    min_rows = min(settings.min_samples_leaf, backend.row_count)
    possible = max(2, min(2 ** min(depth, 40), backend.row_count // min_rows))
    leaves = min(possible, settings.max_leaf_nodes or MOST_LEAVES)
    best_first = leaves < possible
    return Growth(
        max_depth=depth,
        max_leaves=leaves,
        best_first=best_first,
        symmetric=settings.symmetric,
        min_rows=min_rows,
        min_hessian=settings.min_child_weight,
        min_gain=settings.min_split_gain,
        l1=settings.l1_regularization,
        l2=settings.l2_regularization,
        features_per_node=_features_per_node(settings.max_features, backend.varying_features),
        batch_limit=1 if best_first else LARGEST_BATCH,
        directions=rules.directions,
        memberships=rules.memberships,
        nodes=np.zeros(2 * leaves, NODE),
        candidates=np.zeros(2 * leaves, CANDIDATE),
        category_sets=np.zeros((2 * leaves, backend.set_bytes), np.uint8),
        frontier=np.zeros(leaves + 1, np.int32),
        batch=np.zeros(LARGEST_BATCH, np.int32),
    )


def _features_per_node(max_features: float | str | None, features: int) -> int:
    if isinstance(max_features, str):
        return max(1, int(math.sqrt(features) if max_features == "sqrt" else math.log2(features)))
    if isinstance(max_features, float):
        return max(1, math.ceil(max_features * features - 1e-9))
    return min(max_features or features, features)


def to_forest(trees: list[Grown], binning: Binning) -> Forest:
    """For at least one tree."""
    *parts, rates = zip(*trees, strict=True)
    words, gains, sets, counts, values = (np.concatenate(each, axis=-1) for each in parts)
    splits = words.view(SPLIT)
    features = np.ascontiguousarray(splits["feature"])
    return Forest(
        split_counts=np.array([len(tree.gains) for tree in trees], np.int32),
        features=features,
        divided_leaves=np.ascontiguousarray(splits["leaf"]),
        thresholds=binning.thresholds(features, splits["bin"]),
        missing_right=splits["missing_right"].astype(np.uint8),
        set_sizes=np.ascontiguousarray(splits["set_size"]),
        gains=gains,
        category_sets=sets,
        values=values,
        counts=counts,
        rates=np.array(rates),
    )
