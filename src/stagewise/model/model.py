"""The whole way from raw columns to an answer."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from stagewise.losses.base import Loss
from stagewise.model.calibration import Calibration, anchors
from stagewise.model.forest import Forest
from stagewise.model.predictor import Predictor
from stagewise.model.row_scorer import RowScorer
from stagewise.runtime.spans import FloatMatrix, Floats, Indices, Integers
from stagewise.tables.binning import Binning
from stagewise.tables.derived import Derivation, derive, source_columns
from stagewise.tables.features import Features
from stagewise.tables.schema import Schema
from stagewise.tables.table import Table

FEW_ROWS = 64


@dataclass(frozen=True, eq=False)
class Model:
    """A stage is one tree for each output, or one for all. Scores are shaped (outputs, rows)."""

    schema: Schema
    derivations: tuple[Derivation, ...]
    loss: Loss
    baseline: Floats
    forest: Forest
    needs_offset: bool = False
    calibration: Calibration | None = None
    curve: FloatMatrix | None = None  # Of a survival loss.
    # For inspection only: the fit's bins, and how many rows it had and some of their marks.
    binning: Binning | None = None
    training_rows: int = 0
    marks: Indices | None = None

    @property
    def stage_count(self) -> int:
        return len(self.forest.split_counts) // self.trees_per_stage

    @property
    def trees_per_stage(self) -> int:
        return self.loss.outputs // len(self.forest.values)

    @cached_property
    def predictor(self) -> Predictor:
        return Predictor(self.forest, self.category_counts)

    @cached_property
    def row_scorer(self) -> RowScorer:
        if self.needs_offset:
            raise ValueError("the model is fitted with an offset, so use predict(X, offset=...)")
        return RowScorer(
            self.schema, self.derivations, self.predictor, self.baseline, self.loss.link_name
        )

    def scores_if_few(self, X: Any) -> FloatMatrix | None:
        """The quick way, for a few rows of an array or one of a frame. Errors go the other way."""
        shape: tuple[int, ...] = getattr(X, "shape", ())
        if len(shape) != 2 or not 0 < shape[0] <= FEW_ROWS or self.needs_offset:
            return None
        scorer = self.row_scorer
        if shape[0] > 1:
            is_plain = type(X) is np.ndarray and X.dtype.kind in "biuf" and scorer.reader.is_direct
            return (
                scorer.few(X)
                if is_plain and scorer.address and shape[1:] == scorer.reader.shape
                else None
            )
        try:
            row = scorer.reader.only_row(X)
            return None if row is None else scorer.scores(row)
        except ValueError:
            return None

    @property
    def category_counts(self) -> Integers:
        """For each feature, the derived ones too: how many codes it has, or -1 for a number."""
        derived = np.full(sum(each.width for each in self.derivations), -1)
        return np.append(self.schema.category_counts, derived)

    @cached_property
    def source_columns(self) -> Integers:
        return source_columns(self.schema.feature_columns, self.derivations)

    def features(self, table: Table, owner: str = "the model") -> Features:
        return derive(self.schema.features(table, owner), self.derivations)

    def __reduce__(self) -> tuple[Any, ...]:
        """Leave out the predictor, which holds addresses."""
        return type(self), tuple(getattr(self, field.name) for field in fields(self))

    def start_scores(self, features: Features, offsets: FloatMatrix | None) -> FloatMatrix:
        scores = np.repeat(self.baseline[:, None], features.row_count, axis=1)
        return scores if offsets is None else scores + offsets

    def scores(
        self, features: Features, n_jobs: int | None, offsets: FloatMatrix | None = None
    ) -> FloatMatrix:
        scores = self.start_scores(features, offsets)
        self.predictor.add_scores(features, scores, n_jobs)
        return scores

    def staged_scores(
        self, features: Features, n_jobs: int | None, offsets: FloatMatrix | None = None
    ) -> Iterator[FloatMatrix]:
        return self.predictor.add_stages(features, self.start_scores(features, offsets), n_jobs)

    @cached_property
    def _spread_predictor(self) -> Predictor:
        assert self.calibration
        added = np.full(len(self.calibration.centres), -1)
        return Predictor(self.calibration.spread, np.append(self.schema.category_counts, added))

    def spreads(self, features: Features, scores: FloatMatrix, n_jobs: int | None) -> FloatMatrix:
        """The likely sizes of the errors, in the calibration's units."""
        predictions, own = anchors(self.loss, scores), len(self.schema.category_counts)
        logs = np.zeros(predictions.shape)
        inputs = features.select(slice(own)).extended(list(predictions))
        self._spread_predictor.add_scores(inputs, logs, n_jobs)
        return np.exp(logs)

    def importances(self) -> Floats:
        """Each column's share of the gain of all splits. Two that make a feature share its gain."""
        sources, forest = self.source_columns, self.forest
        by_feature = np.bincount(forest.features, forest.gains, sources.shape[1])
        gains = np.bincount(sources.ravel(), np.tile(by_feature, 2))
        return np.asarray(gains / (gains.sum() or 1.0))
