"""Choosing the rows on which a fit validates itself."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stagewise.kernels.maths import derive_key, even_sample
from stagewise.runtime.collective import Collective
from stagewise.runtime.spans import Floats, Integers

Mask = NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class Structure:
    """What a split must respect, for each of this shard's rows."""

    classes: Integers | None = None
    groups: Integers | None = None
    times: Floats | None = None


def choose_validation(
    structure: Structure, row_count: int, fraction: float, key: int, shards: Collective
) -> Mask:
    """Which rows to hold out. It may be none, but is never all."""
    classes = np.zeros(row_count, np.int64) if structure.classes is None else structure.classes
    if structure.groups is None and structure.times is None:
        return _stratified(classes, fraction, key, shards)
    first, total = shards.position(row_count)
    groups = (
        np.arange(total)
        if structure.groups is None
        else np.concatenate(shards.gather(structure.groups))
    )
    _, leaders, groups, sizes = np.unique(
        groups, return_index=True, return_inverse=True, return_counts=True
    )
    if structure.times is None:
        held = _some_groups(
            leaders, sizes, np.concatenate(shards.gather(classes))[leaders], fraction, key
        )
    else:
        latest = np.full(len(sizes), -np.inf)
        np.maximum.at(latest, groups, np.concatenate(shards.gather(structure.times)))
        held = _latest(latest, sizes, fraction)
    return np.asarray(held[groups[first : first + row_count]])


def _stratified(classes: Integers, fraction: float, key: int, shards: Collective) -> Mask:
    """The same share of each class, though never a class's only row."""
    counts = np.bincount(classes, minlength=max(shards.gather(classes.max(initial=0))) + 1)
    before, totals = shards.position(counts)
    sizes = np.diff(np.round(np.cumsum(totals) * fraction), prepend=0).astype(int)
    order, held = np.argsort(classes.astype(np.uint16), kind="stable"), np.zeros(len(classes), bool)
    for label, rows in enumerate(np.split(order, np.cumsum(counts)[:-1])):
        size = min(sizes[label], max(totals[label] - 1, 0))
        ranks = even_sample(totals[label], size, derive_key(key, label)) - before[label]
        held[rows[ranks[(ranks >= 0) & (ranks < len(rows))]]] = True
    return held


def _some_groups(
    leaders: Integers, sizes: Integers, classes: Integers, fraction: float, key: int
) -> Mask:
    """Groups of every size and class. One that would take most of the rows stays in training."""
    order = np.lexsort((leaders, sizes))
    order = order[sizes[order] <= max(fraction, 0.5) * sizes.sum()]
    held = np.zeros(len(sizes), bool)
    held[order] = _stratified(classes[order], fraction, key, Collective())
    if len(order) and not held.any() and len(sizes) > 1:
        held[order[0]] = True
    return held


def _latest(times: Floats, sizes: Integers, fraction: float) -> Mask:
    """Rows of one time stay together, and the earliest always train."""
    distinct, places = np.unique(times, return_inverse=True)
    later_rows = np.cumsum(np.bincount(places, sizes)[::-1])[::-1]
    if len(distinct) < 2:
        return np.zeros(len(times), bool)
    return places > np.argmin(np.abs(later_rows[1:] - fraction * sizes.sum()))
