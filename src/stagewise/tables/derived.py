"""Features that a model derives from the others, and appends to them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stagewise.runtime.spans import Floats, Integers
from stagewise.tables.features import Features

OPERATIONS = {"sum": np.add, "difference": np.subtract, "product": np.multiply}
CODE_BITS = 16
Reader = Callable[[int], NDArray[Any]]


@dataclass(frozen=True, eq=False)
class Lookup:
    """Some figures for each category of a feature, or for each pair of two features' categories."""

    features: tuple[int, ...]
    keys: Integers  # In order.
    table: Floats  # A row for each figure, and a column for each key, then one for all others.

    def compute(self, read: Reader) -> list[NDArray[Any]]:
        keys = joint_keys([read(feature) for feature in self.features])
        if len(self.features) == 1:  # Codes are small, so each is searched for only once.
            places = self._places(np.arange(keys.max(initial=0) + 1))[keys]
        else:
            places = self._places(keys)
        return list(self.table.astype(np.float32)[:, places].copy())

    def _places(self, keys: Integers) -> Integers:
        places = np.searchsorted(self.keys, keys)
        return np.where(np.append(self.keys, -1)[places] == keys, places, len(self.keys))

    @property
    def width(self) -> int:
        return len(self.table)


@dataclass(frozen=True, eq=False)
class Cross:
    """Two numeric features, each standardised, and combined."""

    features: tuple[int, ...]
    operation: str
    centres: tuple[float, ...]
    scales: tuple[float, ...]

    width = 1

    def compute(self, read: Reader) -> list[NDArray[Any]]:
        parts = zip(self.features, self.centres, self.scales, strict=True)
        with np.errstate(all="ignore"):
            first, second = ((read(feature) - np.float64(centre)) / scale for feature, centre, scale in parts)
            # Rounded, so that values which are equal but for the last bits share a bin.
            return [OPERATIONS[self.operation](first, second).astype(np.float32)]


Derivation = Lookup | Cross


def joint_keys(codes: Sequence[NDArray[Any]]) -> Integers:
    keys = codes[0].astype(np.int64)
    return keys if len(codes) == 1 else (keys << CODE_BITS) | codes[1].astype(np.int64)


def derive(features: Features, derivations: Sequence[Derivation]) -> Features:
    if not derivations:
        return features
    read = cache(features.vector)
    return features.extended([vector for each in derivations for vector in each.compute(read)])
