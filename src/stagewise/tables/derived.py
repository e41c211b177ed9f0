"""Features that a model derives from the others, and appends to them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stagewise.kernels.derived import CODE_BITS, cross_value
from stagewise.runtime.spans import Floats, Integers
from stagewise.tables.features import Features

Reader = Callable[[int], NDArray[Any]]


@dataclass(frozen=True, eq=False)
class Lookup:
    """Some figures for each category of a feature, or for each pair of two features' categories."""

    features: tuple[int, ...]
    keys: Integers  # In order.
    table: Floats  # A row for each figure, and a column for each key, then one for all others.

    def compute(self, _features: Features, read: Reader) -> list[NDArray[Any]]:
        keys = joint_keys([read(feature) for feature in self.features])
        if len(self.features) == 1:  # Codes are small, so each is searched for only once.
            places = self._places(np.arange(keys.max(initial=0) + 1))[keys]
        else:
            places = self._places(keys)
        return [figures[places].astype(np.float32) for figures in self.table]

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Lookup)
            and self.features == other.features
            and np.array_equal(self.keys, other.keys)
            and np.array_equal(self.table, other.table, equal_nan=True)
        )

    def _places(self, keys: Integers) -> Integers:
        places = np.searchsorted(self.keys, keys)
        return np.where(self.keys.take(places, mode="clip") == keys, places, len(self.keys))

    @property
    def width(self) -> int:
        return len(self.table)


@dataclass(frozen=True)
class Cross:
    """The sum of two standardised numeric features. A negative scale makes it their difference."""

    features: tuple[int, ...]
    centres: tuple[float, ...]
    scales: tuple[float, ...]

    width = 1

    def compute(self, features: Features, read: Reader) -> list[NDArray[Any]]:
        frames = (*self.centres, *self.scales)
        if features.sparse is None:
            return [features.crossing(self.features, frames)]
        with np.errstate(all="ignore"):
            return [cross_value(read(self.features[0]), read(self.features[1]), frames)]


Derivation = Lookup | Cross


def joint_keys(codes: Sequence[NDArray[Any]]) -> Integers:
    keys = codes[0].astype(np.int64)
    return keys if len(codes) == 1 else (keys << CODE_BITS) | codes[1].astype(np.int64)


def derive(features: Features, derivations: Sequence[Derivation]) -> Features:
    if not derivations:
        return features
    read = cache(features.vector)
    return features.extended(
        [vector for each in derivations for vector in each.compute(features, read)]
    )


def derived_features(derivations: Sequence[Derivation]) -> list[tuple[Derivation, int]]:
    """For each, in order: its derivation, and which of that one's features it is."""
    return [(each, row) for each in derivations for row in range(each.width)]


def source_columns(feature_columns: Integers, derivations: Sequence[Derivation]) -> Integers:
    """Two rows: the two columns that each feature comes from, or the same one twice."""
    pairs = [(each.features[0], each.features[-1]) for each, _ in derived_features(derivations)]
    derived = feature_columns[np.array(pairs, np.int64).reshape(-1, 2).T]
    return np.concatenate([np.tile(feature_columns, (2, 1)), derived], axis=1)
