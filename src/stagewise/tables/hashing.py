"""Telling rows apart by a hash."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stagewise.kernels.hashing import mix_in
from stagewise.runtime.spans import Floats, Indices, Integers
from stagewise.tables.features import Features

MARKED_FEATURES = 24


def row_keys(vectors: Iterable[NDArray[Any]], count: int) -> Integers:
    keys = np.zeros(count, np.int64)
    for vector in vectors:
        mix_in(keys, np.ascontiguousarray(vector, np.float64))
    return keys


def row_marks(features: Features, own: int, targets: Floats) -> Indices:
    """31 bits for each row, from its target and some of its first `own` features."""
    if features.sparse is None:
        picks = np.unique(np.linspace(0, own - 1, MARKED_FEATURES).astype(int))
        vectors = [features.vector(feature) for feature in picks.tolist()]
    else:
        vectors = [np.asarray(features.sparse[:, :own].astype(float).sum(axis=1)).ravel()]
    with np.errstate(over="ignore"):
        rounded = (each.astype(np.float32) for each in (*vectors, *np.atleast_2d(targets)))
        return (row_keys(rounded, features.row_count) >> 32).astype(np.int32)
