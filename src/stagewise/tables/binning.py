"""Dividing each feature's values into bins."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from stagewise.kernels.codes import BLOCK_ROWS, Codes, empty_codes, padded
from stagewise.kernels.edges import edges_of_rows, place_edges
from stagewise.kernels.encode import (
    ENCODER_SCRATCH,
    Census,
    Encoder,
    Encoding,
    census_task,
    encode_task,
)
from stagewise.kernels.guides import BUCKETS_PER_EDGE, GUIDE, MOST_COUNTED_EDGES, Edges, make_guides
from stagewise.kernels.maths import even_sample
from stagewise.runtime.collective import Collective
from stagewise.runtime.spans import FloatMatrix, Floats, Indices, Integers, aligned_zeros
from stagewise.runtime.team import Team
from stagewise.tables.features import Features
from stagewise.tables.sparse import encode_sparse, sparse_edges

# Edges come from all the rows, or from a sample of this many.
LARGEST_SAMPLE = 1 << 20
# Features are read several at a time, since a row-major table is read by the cache line.
VALUES_IN_HAND = 1 << 23
MOST_FEATURES_PER_READ = 16


@dataclass(frozen=True)
class Binning:
    """Bin b of a numeric feature holds the values above edge b - 1, up to and including edge b.

    Each numeric feature's edges start with NaN, for bin 0. A categorical feature has no edges.
    """

    edges: Floats
    starts: Integers
    bin_counts: Integers  # Not counting bin 0.

    @classmethod
    def from_edges(cls, edges: Sequence[Floats], category_counts: Integers) -> Self:
        """`category_counts` is -1 for a numeric feature, and `edges` has an item for each such."""
        sizes = np.zeros(len(category_counts), np.int64)
        sizes[category_counts < 0] = list(map(len, edges))
        return cls.from_joined(np.concatenate([np.empty(0), *edges]), sizes, category_counts)

    @classmethod
    def from_joined(cls, edges: Floats, sizes: Integers, category_counts: Integers) -> Self:
        """`sizes` is how many of the edges each feature has."""
        numeric = category_counts < 0
        led = np.insert(edges, (np.cumsum(sizes) - sizes)[numeric], np.nan)
        starts = np.append(0, np.cumsum(sizes + numeric))
        return cls(led, starts, np.where(numeric, sizes + 1, category_counts))

    @property
    def categorical(self) -> NDArray[np.bool_]:
        return np.equal(np.diff(self.starts), 0)

    def thresholds(self, features: Indices, bins: Indices) -> Floats:
        """The largest value in each given bin; infinite for the last, and for categories."""
        places = self.starts[features] + bins
        return np.append(self.edges, np.inf)[
            np.where(places < self.starts[features + 1], places, -1)
        ]

    def joined(self, other: "Binning") -> "Binning":
        starts = np.append(self.starts, other.starts[1:] + self.starts[-1])
        return Binning(
            np.append(self.edges, other.edges), starts, np.append(self.bin_counts, other.bin_counts)
        )

    @cached_property
    def guided(self) -> Edges:
        """The edges, ready to be searched."""
        sizes, guides = np.diff(self.starts), np.zeros(len(self.bin_counts), GUIDE)
        buckets = sizes * (sizes > MOST_COUNTED_EDGES) * BUCKETS_PER_EDGE
        guides["start"] = np.cumsum(buckets) - buckets
        first_bins = np.zeros(buckets.sum(), np.uint16)
        edges = Edges(
            values=self.edges,
            singles=_rounded_down(self.edges),
            starts=self.starts,
            guides=guides,
            first_bins=first_bins,
        )
        make_guides(edges)
        return edges

    def __reduce__(self) -> tuple[Any, ...]:
        """Leave out the guides, which hold addresses."""
        return type(self), (self.edges, self.starts, self.bin_counts)

    def absent_codes(self, absent: float) -> Integers:
        """For each feature, the code of what a sparse matrix leaves out: 0 or NaN."""
        negatives = np.diff(np.append(0, np.cumsum(self.edges < 0))[self.starts])
        return np.asarray((negatives + 1) * (absent == 0))


def _rounded_down(values: Floats) -> NDArray[np.float32]:
    with np.errstate(over="ignore", under="ignore"):
        singles = values.astype(np.float32)
        return np.where(singles > values, np.nextafter(singles, -np.inf), singles)


def make_encoder(
    features: Features, binning: Binning, threads: int, rows: Indices | None = None
) -> Encoder:
    encoder = Encoder(
        sources=features.sources,
        rows=np.empty(0, np.int32) if rows is None else rows,
        count=features.row_count if rows is None else len(rows),
        edges=binning.guided,
        scratch=aligned_zeros((threads, ENCODER_SCRATCH), np.int64),
    )
    if features.sparse is not None:
        matrix = features.sparse.tocsr()
        encoder.entry_starts = matrix.indptr.astype(np.int64)
        encoder.entry_columns = np.ascontiguousarray(matrix.indices, np.int32)
        encoder.entry_values = np.ascontiguousarray(matrix.data, np.float64)
        encoder.absent_codes = binning.absent_codes(features.absent)
    return encoder


def encode(
    features: Features, binning: Binning, rows: Indices | None, team: Team, shards: Collective
) -> Codes:
    if features.sparse is not None:
        matrix = features.sparse if rows is None else features.sparse[rows]
        absent = binning.absent_codes(features.absent)
        return encode_sparse(
            matrix, absent, binning.edges, binning.starts, binning.bin_counts, team, shards
        )
    encoder = make_encoder(features, binning, team.size, rows)
    codes = empty_codes(binning.bin_counts, encoder.count)
    team.run(
        encode_task, Encoding(encoder=encoder, codes=codes), padded(encoder.count) // BLOCK_ROWS
    )
    return codes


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
