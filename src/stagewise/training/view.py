"""The features that a fit's runs see: the table's own, and those derived from them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from stagewise.backends.protocol import Examples
from stagewise.params import Settings
from stagewise.runtime.spans import Floats, Integers
from stagewise.tables.binning import Binning
from stagewise.tables.derived import Cross, Derivation, derive
from stagewise.tables.features import Features
from stagewise.training.statistics import Statistic

# What a feature is to a run. A RETIRED one serves only the trees of an earlier fit.
NUMBER, CATEGORY, ORDER, MEAN, CROSS, RETIRED = range(6)
MOST_NATIVE_CATEGORIES = 100  # Where a feature's means are there to stand in for it.
LEAST_CROSSED_BINS = 9


@dataclass(frozen=True, eq=False)
class View:
    training: Examples
    validation: Examples | None
    binning: Binning
    roles: Integers
    derivations: tuple[Derivation, ...] = ()

    @classmethod
    def of(cls, training: Examples, validation: Examples | None, binning: Binning) -> "View":
        return cls(training, validation, binning, np.where(binning.categorical, CATEGORY, NUMBER))

    def usable(self, settings: Settings) -> NDArray[np.bool_]:
        if not settings.category_statistics:
            return np.asarray(self.roles <= CATEGORY)
        roles = [
            NUMBER,
            MEAN,
            ORDER if settings.symmetric else CATEGORY,
            *[CROSS] * settings.crosses,
        ]
        return np.asarray(np.isin(self.roles, roles) & ~self.is_large_category)

    @property
    def is_large_category(self) -> NDArray[np.bool_]:
        return self.binning.categorical & (self.binning.bin_counts > MOST_NATIVE_CATEGORIES)

    def extended(
        self,
        statistics: Sequence[Statistic],
        others: Sequence[Derivation],
        bin_features: Callable[[Features, Integers], Binning],
    ) -> "View":
        """Append `others`, then those of `statistics` that are not among them."""
        derivations = [*others, *(each.lookup for each in statistics if each.lookup not in others)]
        if not derivations:
            return self
        features, vectors, roles = self.training.features, [], []
        for derivation in derivations:
            statistic = next((each for each in statistics if each.lookup == derivation), None)
            values = derivation.compute(features, features.vector)
            if statistic and statistic.own is not None:
                for vector, own in zip(values, statistic.own, strict=True):
                    vector[slice(None) if self.training.rows is None else self.training.rows] = own
            vectors += values
            roles += [_role(derivation, statistic)] * len(values)
        features, validation = features.extended(vectors), self.validation
        if validation:
            is_shared = validation.features is self.training.features
            validation = replace(
                validation,
                features=features if is_shared else derive(validation.features, derivations),
            )
        binning = self.binning.joined(
            bin_features(features.select(slice(len(self.roles), None)), np.full(len(roles), -1))
        )
        return View(
            replace(self.training, features=features),
            validation,
            binning,
            np.append(self.roles, roles),
            (*self.derivations, *derivations),
        )

    def crosses(self, gains: Floats, count: int) -> list[Cross]:
        """Sums and differences of the numeric features that have gained most: oblique splits."""
        is_fit = (
            (self.roles == NUMBER) & (self.binning.bin_counts >= LEAST_CROSSED_BINS) & (gains > 0)
        )
        # To six digits, so that the target's scale cannot reorder gains that are equal.
        ranked = np.argsort(-np.round(gains / (gains.max() or 1), 6), kind="stable")
        leaders = ranked[is_fit[ranked]][:count].tolist()
        frames = {feature: self._centre_and_scale(feature) for feature in leaders}
        return [
            Cross(
                (first, second),
                (frames[first][0], frames[second][0]),
                (frames[first][1], sign * frames[second][1]),
            )
            for first, second in combinations(leaders, 2)
            for sign in (1, -1)
        ]

    def _centre_and_scale(self, feature: int) -> tuple[float, float]:
        """From the bins' edges, which outliers do not move and shards agree on."""
        edges = self.binning.edges[
            self.binning.starts[feature] + 2 : self.binning.starts[feature + 1] - 1
        ]
        low, centre, high = edges[
            [len(edges) // 20, len(edges) // 2, -1 - len(edges) // 20]
        ].tolist()
        return centre, high / 2 - low / 2


def _role(derivation: Derivation, statistic: Statistic | None) -> int:
    if statistic:
        return ORDER if statistic.own is None else MEAN
    return CROSS if isinstance(derivation, Cross) else RETIRED
