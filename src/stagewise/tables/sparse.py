"""Binning a sparse matrix without making it dense."""

import sys
from typing import Any

import numpy as np

from stagewise.kernels.codes import Codes, empty_codes, mark_entries
from stagewise.kernels.sorting import SORT_SPARE
from stagewise.kernels.sparse_binning import FEATURES_PER_TASK, Entries, codes_task, edges_task
from stagewise.runtime.collective import Collective
from stagewise.runtime.spans import Floats, Indices, Integers
from stagewise.runtime.team import Team

# A column with more than this share of entries is smaller, and faster, as a code for every row.
DENSE_SHARE = 1 / 8


def _entries(matrix: Any, team: Team) -> tuple[Entries, int]:
    columns = matrix.tocsc()
    columns = columns if columns.has_sorted_indices else columns.sorted_indices()
    entries = Entries(
        starts=columns.indptr.astype(np.int64),
        rows=np.ascontiguousarray(columns.indices, np.int32),
        values=np.ascontiguousarray(columns.data, np.float64),
        scratch=np.empty(
            (team.size, 2 * (np.diff(columns.indptr).max(initial=0) + 1 + SORT_SPARE)), np.int64
        ),
    )
    return entries, -(-matrix.shape[1] // FEATURES_PER_TASK)


def sparse_edges(
    matrix: Any, sample: Indices, max_bins: int, team: Team, shards: Collective
) -> list[Floats]:
    in_sample = np.zeros(matrix.shape[0], np.uint8)
    in_sample[sample] = 1
    if shards.size > 1:
        matrix = sys.modules["scipy.sparse"].vstack(shards.gather(matrix))
        in_sample = np.concatenate(shards.gather(in_sample))
    entries, tasks = _entries(matrix, team)
    entries.row_count, entries.max_bins = matrix.shape[0], max_bins
    entries.in_sample, entries.sample_size = in_sample, int(np.count_nonzero(in_sample))
    entries.edges = np.empty(len(entries.values))
    entries.edge_counts = np.empty(matrix.shape[1], np.int64)
    team.run(edges_task, entries, tasks)
    spans = zip(entries.starts.tolist(), entries.edge_counts.tolist(), strict=False)
    return [entries.edges[start : start + count] for start, count in spans]


def encode_sparse(
    matrix: Any,
    absent_codes: Integers,
    edges: Floats,
    edge_starts: Integers,
    bin_counts: Integers,
    team: Team,
    shards: Collective,
) -> Codes:
    entries, tasks = _entries(matrix, team)
    entries.edges, entries.edge_starts = edges, edge_starts
    entries.codes = np.empty(len(entries.values), np.uint16)
    team.run(codes_task, entries, tasks)
    is_dense = (
        shards.sum(np.diff(entries.starts)) > DENSE_SHARE * shards.position(matrix.shape[0])[1]
    )
    mark_entries.link()
    codes = empty_codes(bin_counts, matrix.shape[0], is_dense)
    codes.entry_starts = entries.starts
    codes.entry_rows = entries.rows
    codes.entry_codes = entries.codes
    codes.zero_codes = absent_codes
    for feature in np.flatnonzero(is_dense).tolist():
        run = codes.run(feature, matrix.shape[0])
        own = slice(*entries.starts[feature : feature + 2])
        run[:] = codes.zero_codes[feature]
        run[entries.rows[own]] = entries.codes[own]
    return codes
