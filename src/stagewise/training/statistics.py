"""What the target looks like in each category, as features that do not give a row's own away."""

from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stagewise.backends.protocol import Examples
from stagewise.kernels.maths import draw
from stagewise.losses.base import Loss
from stagewise.runtime.collective import Collective
from stagewise.runtime.spans import FloatMatrix, Floats, Integers
from stagewise.tables.derived import Lookup, joint_keys

# A feature with at most this many categories is only put in order. With more, an order taken from
# all rows would tell too much of each, so a row gets the mean of the other folds' rows.
MOST_ORDERED = 32
FOLDS = 10
MOST_PAIRED_FEATURES = 8
PAIRED_ROWS = 2_000_000  # Rows times pairs, since a pair's table can be as long as the data.
LEAST_PAIR_MERIT = 0.75  # As a share of its better feature's.
GRID = 2.0**12


class Statistic(NamedTuple):
    lookup: Lookup
    # The values for the rows that it was learned from, or None if it is only an order.
    own: NDArray[np.float32] | None
    merit: float  # The variance that it explains in rows that it has not seen.


class Learner:
    def __init__(self, examples: Examples, loss: Loss, key: int, shards: Collective) -> None:
        self.examples, self.shards, count = examples, shards, examples.count
        first, self.row_count = shards.position(count)
        units = np.arange(first, first + count) if examples.groups is None else examples.groups
        self.folds = draw(key, units) % FOLDS
        # On a grid, on which sums are exact and so the same for any division into shards.
        weights = np.ones(count) if examples.weights is None else examples.weights
        self.weights = np.maximum(np.rint(weights * GRID), 1) / GRID
        self.signals = [self._standardised(each) for each in loss.signals(examples, shards)]

    def _standardised(self, values: Floats) -> Floats:
        """Weighted deviations from the mean, in standard deviations."""
        total = self.shards.exact_sum(self.weights)
        values = values - self.shards.exact_sum(values * self.weights) / total
        spread = np.sqrt(self.shards.exact_sum(values**2 * self.weights) / total) or 1.0
        return np.asarray(np.rint(values / spread * self.weights * GRID) / GRID)

    def _codes(self, feature: int) -> NDArray[Any]:
        codes, rows = self.examples.features.vector(feature), self.examples.rows
        return codes if rows is None else codes[rows]

    def _sums(self, places: Integers, count: int) -> FloatMatrix:
        """The weights' sums, then each signal's, by place."""
        columns = (self.weights, *self.signals)
        return self.shards.sum(np.array([np.bincount(places, each, count) for each in columns]))

    def order(self, feature: int, count: int) -> Statistic:
        """Each category's rank by its mean. One with no rows counts as missing."""
        weights, *sums = self._sums(self._codes(feature), count + 1)
        ranks = np.argsort(np.argsort(np.array(sums) / (weights + 1), kind="stable"))
        table = np.where(weights > 0, ranks, ranks[:, :1] if weights[0] else np.nan)
        # Two categories have only one order.
        table = np.append(table, table[:, :1], axis=1)[
            : 1 if np.count_nonzero(weights) < 3 else None
        ]
        return Statistic(Lookup((feature,), np.arange(count + 1), table), None, 0.0)

    def means(self, *features: int) -> Statistic:
        """Each category's means, shrunk by how much of their spread is noise, and its size."""
        keys, places = _index(joint_keys(list(map(self._codes, features))), self.shards)
        cells = places * FOLDS + self.folds
        by_fold = self._sums(cells, len(keys) * FOLDS).reshape(-1, len(keys), FOLDS)
        totals = by_fold.sum(axis=2)
        prior = _prior_weight(totals[0], totals[1:])
        others = (totals[:, :, None] - by_fold).reshape(len(totals), -1)
        means, (weights, *sums) = others[1:] / (others[0] + prior), by_fold.reshape(len(totals), -1)
        merit = float(np.sum(means * (2 * np.array(sums) - means * weights)))
        table, own = totals[1:] / (totals[0] + prior), means[:, cells]
        if (
            len(features) == 1
        ):  # A row to predict is not among those counted, so nor is a row's own.
            table = np.vstack([table, totals[0]])
            own = np.vstack([own, totals[0][places] - self.weights])
        lookup = Lookup(features, keys, np.pad(table, ((0, 0), (0, 1))))
        return Statistic(lookup, own.astype(np.float32, order="C"), merit)


def _index(keys: Integers, shards: Collective) -> tuple[Integers, Integers]:
    distinct, places = np.unique(keys, return_inverse=True)
    if shards.size == 1:
        return distinct, places
    joined = np.unique(np.concatenate(shards.gather(distinct)))
    return joined, np.searchsorted(joined, distinct)[places]


def _prior_weight(weights: Floats, sums: FloatMatrix) -> FloatMatrix:
    """The variance within categories over that between them, by a one-way analysis of variance."""
    total, count = weights.sum(), len(weights)
    explained = np.sum(sums**2 / weights, axis=1, keepdims=True)
    within = np.maximum(total - explained, 0) / max(total - count, 1)
    between = (explained - (count - 1) * within) / max(total - np.sum(weights**2) / total, 1)
    return np.asarray(np.clip(within / np.maximum(between, 1e-9), 0.01, 200))


def learn_statistics(
    examples: Examples, category_counts: Integers, loss: Loss, key: int, shards: Collective
) -> list[Statistic]:
    categorical = np.flatnonzero(category_counts >= 0).tolist()
    if not categorical:
        return []
    learner = Learner(examples, loss, key, shards)
    many = [feature for feature in categorical if category_counts[feature] > MOST_ORDERED]
    orders = [
        learner.order(each, category_counts[each]) for each in categorical if each not in many
    ]
    if not many:
        return orders
    means = {feature: learner.means(feature) for feature in categorical}
    return orders + [means[feature] for feature in many] + _pairs(learner, means, set(many))


def _pairs(learner: Learner, means: dict[int, Statistic], many: set[int]) -> list[Statistic]:
    """Trees can pair features of few categories themselves, so each pair has one of many."""
    leaders = sorted(means, key=lambda feature: -means[feature].merit)[:MOST_PAIRED_FEATURES]
    pairs = [pair for pair in combinations(leaders, 2) if many & set(pair)]
    kept = []
    for pair in pairs[: PAIRED_ROWS // (learner.row_count * len(learner.signals))]:
        statistic = learner.means(*pair)
        if statistic.merit > max(LEAST_PAIR_MERIT * means[pair[0]].merit, 0):
            kept.append(statistic)
    return kept
