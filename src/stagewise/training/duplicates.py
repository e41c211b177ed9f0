"""Finding rows that are copies of each other, which must not validate each other."""

import numpy as np

from stagewise.backends.protocol import Examples
from stagewise.runtime.collective import Collective
from stagewise.runtime.spans import Integers
from stagewise.tables.hashing import row_keys

HASHED_FEATURES = 12
SAMPLED_ROWS = 1 << 18
LEAST_COPIED_SHARE = 0.3
LEAST_ORIGINALS = 20
# Equal rows are no coincidence if the features' values could make this many times more rows.
LEAST_ROOM = 100


def find_copies(
    examples: Examples, bin_counts: Integers, by_class: bool, shards: Collective
) -> Integers | None:
    """A key that copies share, if the table or one of its classes was padded with them.

    A few equal rows are left alone: new data will have them too.
    """
    richest = np.argsort(-bin_counts, kind="stable")[:HASHED_FEATURES]
    keys = row_keys(map(examples.features.vector, richest.tolist()), examples.count)
    targets = np.atleast_2d(examples.targets).sum(axis=0)
    # Copies share their key, so a sample by key has them in the same share.
    step = -(-shards.position(examples.count)[1] // SAMPLED_ROWS)
    sampled = keys % step == 0
    every, targets = (np.concatenate(shards.gather(each[sampled])) for each in (keys, targets))
    order = np.argsort(every)
    targets, is_copy = targets[order], np.diff(every[order]) == 0
    originals = len(every) - np.count_nonzero(is_copy)
    if originals < LEAST_ORIGINALS or np.log(bin_counts[richest] + 1.0).sum() < np.log(
        LEAST_ROOM * originals * step
    ):
        return None
    if np.count_nonzero(np.diff(targets)[is_copy]) > 0.01 * np.count_nonzero(is_copy):
        return None
    classes = targets[1:].astype(np.int64) if by_class else np.zeros(len(is_copy), np.int64)
    copies, sizes = np.bincount(classes, is_copy), np.bincount(classes)
    return (
        keys
        if np.any((copies > LEAST_COPIED_SHARE * sizes) & (copies >= 0.05 * len(every)))
        else None
    )
