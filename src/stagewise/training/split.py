"""Choosing the rows on which a fit validates itself."""

import numpy as np
from numpy.typing import NDArray

from stagewise.kernels.maths import derive_key, even_sample
from stagewise.runtime.collective import Collective
from stagewise.runtime.spans import Floats, Integers

Mask = NDArray[np.bool_]


def number_groups(keys: Integers, shards: Collective) -> Integers:
    """Number groups by their first rows, so that what they are called does not matter."""
    _, leaders, groups = np.unique(
        np.concatenate(shards.gather(keys)), return_index=True, return_inverse=True
    )
    return np.asarray(
        np.argsort(np.argsort(leaders))[groups][shards.position(len(keys))[0] :][: len(keys)]
    )


def choose_validation(
    classes: Integers,
    groups: Integers | None,
    times: Floats | None,
    fraction: float,
    key: int,
    shards: Collective,
) -> Mask:
    """Which of this shard's rows to hold out. It may be none, but is never all."""
    if groups is None and times is None:
        return _stratified(classes, fraction, key, shards)
    first, total = shards.position(len(classes))
    groups = np.arange(total) if groups is None else np.concatenate(shards.gather(groups))
    _, leaders, sizes = np.unique(groups, return_index=True, return_counts=True)
    if times is None:
        held = _some_groups(sizes, np.concatenate(shards.gather(classes))[leaders], fraction, key)
    else:
        latest = np.full(len(sizes), -np.inf)
        np.maximum.at(latest, groups, np.concatenate(shards.gather(times)))
        held = _latest(latest, sizes, fraction)
    return np.asarray(held[groups[first : first + len(classes)]])


def _stratified(classes: Integers, fraction: float, key: int, shards: Collective) -> Mask:
    """The same share of each class, though never a class's only row."""
    counts = np.bincount(classes, minlength=max(shards.gather(classes.max(initial=0))) + 1)
    before, totals = shards.position(counts)
    sizes = np.diff(np.round(np.cumsum(totals) * fraction), prepend=0).astype(int)
    order, held = np.argsort(classes.astype(np.uint16), kind="stable"), np.zeros(len(classes), bool)
    for label, rows in enumerate(np.split(order, np.cumsum(counts)[:-1])):
        size = min(sizes[label], max(totals[label] - 1, 0))
        ranks = (
            even_sample(totals[label], size, derive_key(key, int(totals[label]))) - before[label]
        )
        held[rows[ranks[(ranks >= 0) & (ranks < len(rows))]]] = True
    return held


def _some_groups(sizes: Integers, classes: Integers, fraction: float, key: int) -> Mask:
    """Groups of every size and class. One that would take most of the rows stays in training."""
    order = np.argsort(sizes, kind="stable")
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
