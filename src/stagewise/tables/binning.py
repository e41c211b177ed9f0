"""Each feature's bins, and turning its values into their codes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from stagewise.kernels.codes import BLOCK_ROWS, Codes, empty_codes, padded
from stagewise.kernels.encode import ENCODER_SCRATCH, Encoder, Encoding, encode_task
from stagewise.kernels.guides import BUCKETS_PER_EDGE, GUIDE, MOST_COUNTED_EDGES, Edges, make_guides
from stagewise.runtime.collective import Collective
from stagewise.runtime.spans import Floats, Indices, Integers, aligned_zeros
from stagewise.runtime.team import Team
from stagewise.tables.features import Features
from stagewise.tables.sparse import encode_sparse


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
