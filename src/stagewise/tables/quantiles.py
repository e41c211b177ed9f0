"""Choosing each feature's bins from its values."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stagewise.kernels.codes import BLOCK_ROWS, padded
from stagewise.kernels.edges import edges_of_rows, place_edges
from stagewise.kernels.encode import Census, census_task
from stagewise.kernels.maths import even_sample
from stagewise.runtime.collective import Collective
from stagewise.runtime.spans import FloatMatrix, Floats, Indices, Integers
from stagewise.runtime.team import Team
from stagewise.tables.binning import Binning, make_encoder
from stagewise.tables.features import Features
from stagewise.tables.sparse import sparse_edges

# Edges come from all the rows, or from a sample of this many.
LARGEST_SAMPLE = 1 << 20
# Features are read several at a time, since a row-major table is read by the cache line.
VALUES_IN_HAND = 1 << 23
MOST_FEATURES_PER_READ = 16


def find_bins(
    features: Features,
    category_counts: Integers,
    max_bins: int,
    key: int,
    team: Team,
    shards: Collective,
) -> Binning:
    """Bins of like size, or a bin for each value where there are no more than `max_bins`."""
    rows = sample_rows(features.row_count, LARGEST_SAMPLE, key, shards)
    if features.sparse is not None:
        return Binning.from_edges(
            sparse_edges(features.sparse, rows, max_bins, team, shards), category_counts
        )
    numeric = features.select(category_counts < 0)
    threads, sampled = team.size if shards.size == 1 else 1, int(shards.position(len(rows))[1])
    step = min(VALUES_IN_HAND // (sampled * threads), len(numeric.sources) // threads)
    step = min(max(step, 1), MOST_FEATURES_PER_READ)
    # In one piece, which goes back to the system. What threads allocate would stay with them.
    desks = list(np.empty((min(threads, len(numeric.sources)), step + 1, len(rows))))

    def summarise(first: int) -> list[tuple[Floats, Floats | None]]:
        part, desk = numeric.select(slice(first, first + step)), desks.pop()
        is_single = not shards.max(np.array([1 - part.is_single]))[0]
        table = _sorted(_joined(shards.gather(part.read(rows, desk))), is_single)
        edges = np.empty((len(table), min(max_bins - 1, table.shape[1])))
        sizes = np.empty((len(table), 2), np.int64)
        counts = desk[-1] if shards.size == 1 else np.empty(table.shape[1])
        edges_of_rows(table, counts.view(np.int64), edges, sizes)
        found = [
            (own[:size], values[:distinct].copy() if distinct <= max_bins else None)
            for own, values, (size, distinct) in zip(edges, table, sizes.tolist(), strict=True)
        ]
        desks.append(desk)
        return found

    firsts = range(0, len(numeric.sources), step)
    # Shards must reach the collective in the same order, which threads would not.
    groups = team.map(summarise, firsts) if shards.size == 1 else map(summarise, firsts)
    summaries = [summary for group in groups for summary in group]
    edges = [feature_edges for feature_edges, _ in summaries]
    if shards.position(features.row_count)[1] > LARGEST_SAMPLE:
        known = {place: values for place, (_, values) in enumerate(summaries) if values is not None}
        for place in _incomplete(numeric, known, team, shards):
            edges[place] = _edges_from_all(numeric.select([place]), max_bins, shards)
    return Binning.from_edges(edges, category_counts)


def sample_rows(row_count: int, most: int, key: int, shards: Collective) -> Indices:
    """This shard's part of a sample that is chosen by global row number."""
    first, total = shards.position(row_count)
    if total <= most:
        return np.arange(row_count, dtype=np.int32)
    rows = even_sample(total, most, key) - first
    return np.asarray(rows[(rows >= 0) & (rows < row_count)].astype(np.int32))


def _joined(parts: list[NDArray[Any]]) -> NDArray[Any]:
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)


def _sorted(table: FloatMatrix, is_single: bool) -> FloatMatrix:
    """Values of single precision sort twice as fast as such."""
    for values in table if is_single else ():
        single = values.astype(np.float32)
        single.sort()
        values[:] = single
    if not is_single:
        table.sort()
    return table


def _incomplete(
    features: Features, known: dict[int, Floats], team: Team, shards: Collective
) -> list[int]:
    """Which of the features that showed few values in the sample have others outside it."""
    if not known:
        return []
    table = Binning.from_edges(list(known.values()), np.full(len(known), -1))
    encoder = make_encoder(features.select(list(known)), table, team.size)
    census = Census(encoder=encoder, has_others=np.zeros(len(known), np.uint8))
    team.run(census_task, census, padded(encoder.count) // BLOCK_ROWS)
    flags = shards.max(census.has_others)
    return [place for place, flag in zip(known, flags, strict=True) if flag]


def _edges_from_all(feature: Features, max_bins: int, shards: Collective) -> Floats:
    own = feature.vector(0).astype(np.float64)
    tallies = shards.gather(np.unique(own[own == own], return_counts=True))
    values, places = np.unique(_joined([values for values, _ in tallies]), return_inverse=True)
    counts = np.bincount(places, _joined([counts for _, counts in tallies]), len(values))
    edges = np.empty(min(max_bins - 1, len(values)))
    return edges[: place_edges(values, counts.astype(np.int64), edges)]
