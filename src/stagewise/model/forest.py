"""A model's trees, in flat arrays, over its features' own values."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from stagewise.runtime.spans import Bytes, FloatMatrix, Floats, Indices, Integers

ARRAY_TYPES = {
    "split_counts": np.int32,
    "features": np.int32,
    "divided_leaves": np.int32,
    "thresholds": np.float64,
    "missing_right": np.uint8,
    "set_sizes": np.int32,
    "gains": np.float64,
    "category_sets": np.uint8,
    "values": np.float64,
    "counts": np.int64,
    "rates": np.float64,
}


@dataclass(frozen=True, eq=False)
class Forest:
    """Split k of a tree divides a leaf: the left part keeps its number, the right is leaf k + 1.

    So a tree has one more leaf than splits, and no list of splits can form a cycle.
    """

    # For each tree.
    split_counts: Indices
    rates: Floats  # The share of its step that it took.
    # For each split.
    features: Indices
    divided_leaves: Indices
    thresholds: Floats  # A value at most this goes left.
    missing_right: Bytes
    set_sizes: Indices  # Bytes of `category_sets`, or 0 for a split by threshold.
    gains: Floats
    category_sets: Bytes  # A bit for each category code, set if it goes right.
    # For each leaf.
    values: FloatMatrix  # After the learning rate. A row for each output that a tree serves.
    counts: Integers

    @cached_property
    def starts(self) -> Integers:
        """Where each tree's splits start, and the last tree's end."""
        return np.concatenate([[0], np.cumsum(self.split_counts, dtype=np.int64)])

    @cached_property
    def set_starts(self) -> Integers:
        return np.cumsum(self.set_sizes, dtype=np.int64) - self.set_sizes

    def leaves_of(self, tree: int) -> slice:
        return slice(self.starts[tree] + tree, self.starts[tree + 1] + tree + 1)

    def right_codes(self, split: int) -> NDArray[np.bool_]:
        """For a split of categories: whether each code goes right."""
        members = self.category_sets[self.set_starts[split] :][: self.set_sizes[split]]
        return np.unpackbits(members, bitorder="little").astype(bool)

    def arrays(self) -> dict[str, NDArray[Any]]:
        return {name: getattr(self, name) for name in ARRAY_TYPES}

    @classmethod
    def empty(cls) -> Self:
        arrays: dict[str, Any] = {name: np.empty(0, kind) for name, kind in ARRAY_TYPES.items()}
        arrays["values"] = np.empty((1, 0))
        return cls(**arrays)

    @classmethod
    def join(cls, forests: Sequence[Self]) -> Self:
        parts = [forest.arrays() for forest in forests if len(forest.split_counts)] or [
            cls.empty().arrays()
        ]
        return cls(
            **{name: np.concatenate([part[name] for part in parts], axis=-1) for name in parts[0]}
        )
