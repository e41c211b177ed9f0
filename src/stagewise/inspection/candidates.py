"""What each split of a tree's root would have left unexplained, for a trace to show."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from stagewise.inspection.naming import Namer
from stagewise.runtime.spans import FloatMatrix, Floats
from stagewise.tables.binning import Binning
from stagewise.tables.features import Features


class Candidate(NamedTuple):
    """`error` is the squared error of the residuals about their side's mean.

    Where a loss has hessians, it is that of residual over hessian, weighted by the hessian.
    """

    column: str
    threshold: Any
    error: float


class Root(NamedTuple):
    gradients: FloatMatrix  # Weighted, for each output that the tree serves.
    hessians: FloatMatrix
    l2: float
    least_rows: int


def find_candidates(
    root: Root, features: Features, binning: Binning, namer: Namer
) -> Iterator[Candidate]:
    terms = np.vstack([root.gradients, root.hessians, np.ones(features.row_count)])
    whole = np.sum(root.gradients**2 / np.maximum(root.hessians, 1e-16), axis=1, keepdims=True)
    for feature, count in enumerate(binning.bin_counts.tolist()):
        edges = binning.edges[binning.starts[feature] + 1 : binning.starts[feature + 1]]
        values = features.vector(feature)
        is_category = binning.starts[feature] == binning.starts[feature + 1]
        codes = (
            values
            if is_category
            else np.where(np.isnan(values), 0, np.searchsorted(edges, values) + 1)
        )
        sums = np.array([np.bincount(codes, each, count + 1) for each in terms], float)
        present = np.flatnonzero(sums[-1])
        if is_category:
            order = present[
                np.argsort(sums[0, present] / (sums[len(whole), present] + 1e-300), kind="stable")
            ]
            errors = _errors(root, whole, np.cumsum(sums[:, order], axis=1), sums)
            cuts = np.flatnonzero(np.isfinite(errors))
            questions = [namer.by_codes(feature, order[: cut + 1].tolist()) for cut in cuts]
        else:
            present = present[present > 0]
            left = np.cumsum(sums[:, present], axis=1)
            errors = np.minimum(
                *(_errors(root, whole, left + gaps, sums) for gaps in (0, sums[:, :1]))
            )
            cuts = np.flatnonzero(np.isfinite(errors))
            questions = namer.by_threshold(feature, np.append(edges, np.inf)[present[cuts] - 1])
        for question, error in zip(questions, errors[cuts].tolist(), strict=True):
            yield Candidate(*question, error)


def _errors(root: Root, whole: FloatMatrix, left: FloatMatrix, sums: FloatMatrix) -> Floats:
    """Infinite for a side of too few rows. One division keeps simple fractions exact."""
    right, outputs = sums.sum(axis=1, keepdims=True) - left, len(whole)
    first, second = (np.maximum(side[outputs:-1] + root.l2, 1e-100) for side in (left, right))
    explained = left[:outputs] ** 2 * second + right[:outputs] ** 2 * first
    errors = np.maximum((whole * first * second - explained) / (first * second), 0).sum(axis=0)
    return np.where(np.minimum(left[-1], right[-1]) >= root.least_rows, errors, np.inf)
