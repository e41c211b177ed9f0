"""The whole way from raw columns to an answer."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from stagewise.losses.catalog import Loss
from stagewise.model.forest import Forest
from stagewise.model.predictor import Predictor
from stagewise.runtime.spans import FloatMatrix, Floats, Integers
from stagewise.tables.derived import Derivation, derive
from stagewise.tables.features import Features
from stagewise.tables.schema import Schema
from stagewise.tables.table import Table

LEAVES_AT_ONCE = 1 << 23


@dataclass(frozen=True, eq=False)
class Model:
    """A stage is one tree for each output, or one for all. Scores are shaped (outputs, rows)."""

    schema: Schema
    derivations: tuple[Derivation, ...]
    loss: Loss
    baseline: Floats
    forest: Forest

    @property
    def stage_count(self) -> int:
        return len(self.forest.split_counts) // self.trees_per_stage

    @property
    def trees_per_stage(self) -> int:
        return self.loss.outputs // len(self.forest.values)

    @cached_property
    def predictor(self) -> Predictor:
        return Predictor(self.forest, self.category_counts)

    @property
    def category_counts(self) -> Integers:
        """For each feature, the derived ones too: how many codes it has, or -1 for a number."""
        derived = np.full(sum(each.width for each in self.derivations), -1)
        return np.append(self.schema.category_counts, derived)

    def features(self, table: Table, owner: str = "the model") -> Features:
        return derive(self.schema.features(table, owner), self.derivations)

    def __reduce__(self) -> tuple[Any, ...]:
        """Leave out the predictor, which holds addresses."""
        return type(self), tuple(getattr(self, field.name) for field in fields(self))

    def _start(self, features: Features) -> FloatMatrix:
        return np.repeat(self.baseline[:, None], features.row_count, axis=1)

    def scores(self, features: Features, n_jobs: int | None) -> FloatMatrix:
        scores = self._start(features)
        self.predictor.add_scores(features, scores, n_jobs)
        return scores

    def staged_scores(self, features: Features, n_jobs: int | None) -> Iterator[FloatMatrix]:
        scores, forest, per_stage = self._start(features), self.forest, self.trees_per_stage
        by_tree = scores.reshape(per_stage, len(forest.values), features.row_count)
        step = per_stage * max(1, LEAVES_AT_ONCE // max(1, per_stage * features.row_count))
        for first in range(0, len(forest.split_counts), step):
            trees = range(first, min(first + step, len(forest.split_counts)))
            for tree, leaves in zip(
                trees, self.predictor.leaves(features, trees, n_jobs), strict=True
            ):
                by_tree[tree % per_stage] += forest.values[:, forest.starts[tree] + tree + leaves]
                if (tree + 1) % per_stage == 0:
                    yield scores.copy()

    def importances(self) -> Floats:
        """Each column's share of the gain of all splits. Two that make a feature share its gain."""
        own, forest = len(self.schema.category_counts), self.forest
        by_feature = np.bincount(forest.features, forest.gains, len(self.category_counts)).astype(
            float
        )
        sources = (each.features for each in self.derivations for _ in range(each.width))
        for features, gain in zip(sources, by_feature[own:], strict=True):
            by_feature[list(features)] += gain / len(features)
        gains = np.bincount(self.schema.feature_columns, by_feature[:own])
        return np.asarray(gains / (gains.sum() or 1.0))
