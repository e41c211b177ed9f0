"""The grower: one tree at a time, from what a back end says about batches of nodes."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from stagewise.backends.protocol import Backend
from stagewise.kernels.codes import SPLIT, Splits
from stagewise.kernels.frontier import grow, harvest, plant
from stagewise.kernels.growth import CANDIDATE, NODE, Growth, Tree, shrink
from stagewise.model.forest import Forest
from stagewise.params import MOST_LEAVES, Settings
from stagewise.runtime.spans import Bytes, FloatMatrix, Floats, Indices, Integers
from stagewise.tables.binning import Binning

SPLIT_WORDS = SPLIT.itemsize // 4
LARGEST_BATCH = 129  # More than the last level of the deepest symmetric tree.


class Grown(NamedTuple):
    """A copy of a finished tree, whose thresholds are still bins."""

    split_words: Indices  # NumPy is slow to copy and join records.
    gains: Floats
    category_sets: Bytes
    counts: Integers
    values: FloatMatrix

    @property
    def splits(self) -> Splits:
        return self.split_words.view(SPLIT)


class Grower:
    def __init__(
        self, backend: Backend, settings: Settings, width: int, known: Iterable[Grown] = ()
    ) -> None:
        """Each tree serves `width` outputs. `known` trees are replayed before any is grown."""
        self.backend, self.settings, self.known = backend, settings, iter(known)
        self.growth = growth = _make_growth(backend, settings)
        leaves = growth.max_leaves
        self.tree = Tree(
            splits=np.zeros(leaves, SPLIT),
            gains=np.zeros(leaves),
            category_sets=np.zeros(leaves * backend.set_bytes, np.uint8),
            counts=np.zeros(leaves, np.int64),
            values=np.zeros((width, leaves)),
        )
        self.split_words = self.tree.splits.view(np.int32)
        self.search = backend.attach(growth, self.tree)

    def grow(self, key: int) -> None:
        """Choose the splits of the next tree."""
        self.replayed = next(self.known, None)
        if self.replayed:
            self._restore(self.replayed)
            return
        plant(self.growth, key)
        while grow(self.growth, *self.search):
            pass  # Python gets its turn here, to notice an interrupt.
        harvest(self.growth, self.tree)
        self.backend.accept_splits()

    def _restore(self, known: Grown) -> None:
        tree = self.tree
        tree.split_count, tree.set_bytes = len(known.gains), len(known.category_sets)
        own: Any = self.split_words, tree.gains, tree.category_sets, tree.counts, tree.values
        for array, content in zip(own, map(np.asarray, known), strict=True):
            array[..., : content.shape[-1]] = content

    def set_leaves(self, gradients: FloatMatrix, hessians: FloatMatrix, step_cap: float) -> Grown:
        """Give each leaf its Newton step, times the learning rate."""
        tree, settings, splits = self.tree, self.settings, self.tree.split_count
        if self.replayed:
            return self.replayed
        if not splits and settings.subsample < 1:  # A sample's mean residual is only noise.
            gradients = np.zeros_like(gradients)
        if settings.l1_regularization:
            gradients = shrink(gradients, settings.l1_regularization)
        least_weight = np.abs(gradients) / step_cap + 1e-300
        steps = gradients / np.maximum(hessians + settings.l2_regularization, least_weight)
        tree.values[:, : splits + 1] = values = steps * -settings.learning_rate
        return Grown(
            self.split_words[: splits * SPLIT_WORDS].copy(),
            tree.gains[:splits].copy(),
            tree.category_sets[: tree.set_bytes].copy(),
            tree.counts[: splits + 1].copy(),
            values,
        )


def _make_growth(backend: Backend, settings: Settings) -> Growth:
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
    parts = zip(*trees, strict=True)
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
    )
