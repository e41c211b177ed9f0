"""Which features are worth a histogram."""

import numpy as np
from numpy.typing import NDArray

from stagewise.backends.protocol import Examples
from stagewise.runtime.collective import Collective
from stagewise.runtime.spans import Integers
from stagewise.tables.binning import Binning


def varying_features(
    examples: Examples, binning: Binning, usable: NDArray[np.bool_], shards: Collective
) -> Integers:
    """Those with two bins, or one and gaps. There is always one, for the root's sums."""
    gaps, rows = shards.sum(_count_gaps(examples, binning)), shards.position(examples.count)[1]
    varies = usable & ((binning.bin_counts > 1) | ((gaps > 0) & (gaps < rows)))
    return np.flatnonzero(varies) if varies.any() else np.zeros(1, np.int64)


def _count_gaps(examples: Examples, binning: Binning) -> Integers:
    """At least for the features of one bin."""
    features, gaps = examples.features, np.zeros(len(binning.bin_counts), np.int64)
    rows = slice(None) if examples.rows is None else examples.rows
    if features.sparse is None:
        is_categorical = binning.categorical
        for feature in np.flatnonzero(binning.bin_counts == 1).tolist():
            values = features.vector(feature)[rows]
            is_gap = values == 0 if is_categorical[feature] else np.isnan(values)
            gaps[feature] = np.count_nonzero(is_gap)
    elif np.isnan(features.sparse.data).any():
        entries = features.sparse[rows].tocoo()
        gaps += np.bincount(entries.col[np.isnan(entries.data)], minlength=len(gaps))
    return gaps
