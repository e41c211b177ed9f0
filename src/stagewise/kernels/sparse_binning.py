"""Edges and codes for a sparse matrix, in time that follows its entries."""

import numpy as np

from stagewise.kernels.edges import count_distinct, place_edges
from stagewise.kernels.guides import narrow_down
from stagewise.kernels.sorting import order_key, sort, value_of
from stagewise.runtime.declarations import helper
from stagewise.runtime.jit import kernel
from stagewise.runtime.simd import minimum
from stagewise.runtime.spans import Bytes, Floats, Indices, IntegerMatrix, Integers, Shorts, view
from stagewise.runtime.structs import UNSET, Struct

FEATURES_PER_TASK = 64


class Entries(Struct):
    """A matrix in compressed sparse columns, and what is being made from it."""

    starts: Integers
    rows: Indices
    values: Floats
    scratch: IntegerMatrix  # By thread: twice what it takes to sort the longest column.

    row_count: int = 0
    in_sample: Bytes = UNSET
    sample_size: int = 0
    max_bins: int = 0
    edges: Floats = UNSET  # As they are found: each feature's from where its entries start.
    edge_counts: Integers = UNSET

    edge_starts: Integers = UNSET  # Once `edges` are those of a `Binning`.
    codes: Shorts = UNSET


@helper
def _features(entries: Entries, task: int) -> tuple[int, int]:
    return task * FEATURES_PER_TASK, minimum(
        (task + 1) * FEATURES_PER_TASK, len(entries.starts) - 1
    )


@kernel
def _tally(entries: Entries, feature: int, sampled: bool, keys: Integers, counts: Integers) -> int:
    """As `count_distinct` would for the dense column. The values take the place of `keys`."""
    size, zeros = 0, entries.sample_size if sampled else entries.row_count
    for entry in range(entries.starts[feature], entries.starts[feature + 1]):
        if not sampled or entries.in_sample[entries.rows[entry]]:
            value, zeros = entries.values[entry], zeros - 1
            keys[size] = order_key(value)
            size += value == value
    keys[size] = 0
    size += zeros > 0
    sort(keys[:size], counts, 0)
    values = view(keys, np.float64)
    for place in range(size):
        values[place] = value_of(keys[place])
    distinct = count_distinct(values[:size], counts)
    for place in range(distinct if zeros else 0):
        counts[place] += (zeros - 1) * (values[place] == 0)
    return distinct


@kernel
def edges_task(entries: Entries, task: int, thread: int) -> None:
    """As for a dense column: from the sample, unless that shows few values."""
    keys = entries.scratch[thread]
    counts = keys[len(keys) // 2 :]
    first, stop = _features(entries, task)
    for feature in range(first, stop):
        start, distinct = entries.starts[feature], 0
        if entries.starts[feature + 1] - start >= entries.max_bins:
            distinct = _tally(entries, feature, True, keys, counts)
        if distinct <= entries.max_bins:
            distinct = _tally(entries, feature, False, keys, counts)
        edges = entries.edges[start:][: minimum(entries.max_bins, distinct) - (distinct > 0)]
        entries.edge_counts[feature] = place_edges(view(keys, np.float64)[:distinct], counts, edges)


@kernel
def codes_task(entries: Entries, task: int, _thread: int) -> None:
    first, stop = _features(entries, task)
    for feature in range(first, stop):
        edges = entries.edges[entries.edge_starts[feature] : entries.edge_starts[feature + 1]]
        for entry in range(entries.starts[feature], entries.starts[feature + 1]):
            value = entries.values[entry]
            entries.codes[entry] = narrow_down(edges, value, int(value == value), len(edges))
