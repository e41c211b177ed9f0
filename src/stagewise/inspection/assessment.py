"""How a model does on some rows, and what should make one doubt it."""

from functools import cached_property

import numpy as np

from stagewise.estimators.base import Booster
from stagewise.estimators.data import Data
from stagewise.estimators.description import some
from stagewise.inspection.charts import spaced_stages
from stagewise.inspection.naming import column_values
from stagewise.losses.base import Loss
from stagewise.runtime.collective import Collective
from stagewise.runtime.spans import FloatMatrix, Floats
from stagewise.tables.columns import Labels
from stagewise.tables.hashing import row_marks

FRAMES = 24
LEAST_JUDGED_ROWS = 20
LEAST_TRAINING_SHARE = 0.5
OVERFIT_RISE = 0.03
MEMORISED_SHARE = 0.2
LEAK_SUSPECTS, LEAK_BINS, LEAK_SHARE = 6, 64, 0.95
ID_SHARE = 0.9


class Assessment:
    def __init__(self, estimator: Booster, data: Data) -> None:
        self.estimator, self.model = estimator, estimator._model
        self.rows, self.features, self.truth = estimator._examine(data)
        self.start = self.model.start_scores(self.features, self.truth.offsets)
        # A model file lacks a user's loss, so such a model is judged by the task's usual one.
        self.loss: Loss = getattr(self.model.loss, "base", self.model.loss)

    @cached_property
    def scores(self) -> FloatMatrix:
        return self.model.scores(self.features, self.estimator.n_jobs, self.truth.offsets)

    @cached_property
    def metrics(self) -> dict[str, float]:
        return self.estimator._metrics(self.scores.copy(), self.truth)

    @cached_property
    def baseline_metrics(self) -> dict[str, float]:
        """Those of the constant that the fit started from."""
        return self.estimator._metrics(self.start.copy(), self.truth)

    def frames(self, rows: np.ndarray) -> list[tuple[int, float, FloatMatrix]]:
        """For some of the stages: the number, the mean loss after it, and some rows' scores."""
        scores, done, frames = self.start.copy(), 0, []
        losses, per_stage = self.loss.row_losses(self.truth), self.model.trees_per_stage
        for stage in spaced_stages(self.model.stage_count, FRAMES):
            trees, done = range(done * per_stage, stage * per_stage), stage
            self.model.predictor.add_scores(self.features, scores, self.estimator.n_jobs, trees)
            loss = float(np.average(losses(scores), weights=self.truth.weights))
            frames.append((stage, loss, scores[:, rows]))
        return frames

    @cached_property
    def are_training_rows(self) -> bool:
        """Whether most of them are, judging by how many of the marked training rows turn up."""
        if self.model.marks is None:
            return False
        own = len(self.model.schema.feature_columns)
        marks, counts = np.unique(
            row_marks(self.features, own, self.truth.targets), return_counts=True
        )
        found = np.isin(self.model.marks, marks)
        if self.truth.count == self.model.training_rows and found.all():
            return True
        # Where rows repeat a lot, new ones match by chance.
        expected = len(found) * min(1, self.truth.count / max(self.model.training_rows, 1))
        return bool(counts.mean() < 1.5 and found.sum() >= max(LEAST_TRAINING_SHARE * expected, 2))

    def warnings(self, stages: list[int], losses: list[float]) -> list[tuple[str, str]]:
        """Headings and texts, given these rows' loss after some stages."""
        found = [
            self._training_rows(),
            self._overfitting(stages, losses),
            self._leaks(),
            self._ids(),
        ]
        return [each for each in found if each]

    def _training_rows(self) -> tuple[str, str] | None:
        if not self.are_training_rows:
            return None
        advice = (
            "Go by the validation score, or give rows that the model has not seen."
            if self.estimator.validation_metrics_
            else "The fit had no validation rows either, so give rows that the model has not seen."
        )
        return (
            "These are the training rows",
            f"Scores on them are better than new rows will get. {advice}",
        )

    def _overfitting(self, stages: list[int], losses: list[float]) -> tuple[str, str] | None:
        history, best = self.estimator.history_["training_loss"], int(np.argmin(losses))
        if self.are_training_rows or self.truth.count < LEAST_JUDGED_ROWS:
            return None
        if losses[-1] > losses[best] + OVERFIT_RISE * abs(losses[best]):
            return "Overfitting", (
                f"On these rows the loss is least near stage {stages[best]:,}, at "
                f"{losses[best]:.4g}, and rises to {losses[-1]:.4g} by the last. Use fewer "
                "stages, or let validation rows choose them. If they did, these rows "
                "differ from the training rows."
            )
        is_unchecked = (
            not self.estimator.validation_metrics_ and history is not None and len(history)
        )
        if is_unchecked and history is not None and history[-1] < MEMORISED_SHARE * losses[-1]:
            return "Overfitting", (
                f"The loss is {history[-1]:.4g} on the training rows and {losses[-1]:.4g} on "
                "these, and no validation rows checked the fit. Smaller trees may do better."
            )
        return None

    def _leaks(self) -> tuple[str, str] | None:
        schema, importances = self.model.schema, self.estimator.feature_importances_
        if self.truth.count < LEAST_JUDGED_ROWS or len(importances) < 2:
            return None
        signals = self._signals()
        leaks = [
            schema.label(column)
            for column in np.argsort(-importances, kind="stable")[:LEAK_SUSPECTS].tolist()
            if _explained_alone(column_values(schema, self.features, column), signals) >= LEAK_SHARE
        ]
        text = (
            f"The target follows almost exactly from {some(leaks)} alone. If that is not known "
            "before the target is, leave it out and fit again."
        )
        return ("A column may leak the target", text) if leaks else None

    def _signals(self) -> FloatMatrix:
        """As ranks, so that a few huge targets do not decide."""
        from scipy.stats import rankdata

        targets = np.atleast_2d(self.truth.targets)
        if self.loss.link_name == "softmax":
            targets = np.array(self.loss.signals(self.truth, Collective()))
        return np.asarray(
            rankdata(np.abs(targets) if self.loss.name in ("cox", "aft") else targets, axis=1)
        )

    def _ids(self) -> tuple[str, str] | None:
        schema, table = self.model.schema, self.rows.table
        if self.truth.count < LEAST_JUDGED_ROWS or self.features.sparse is not None:
            return None
        places = enumerate(schema.select(table, "the model"))
        ids = [column for column, place in places if self._is_id(column, table.column(place))]
        share = self.estimator.feature_importances_[ids].sum()
        text = (
            f"Nearly every row has a value of its own in {some(list(map(schema.label, ids)))}, "
            f"which has {share:.1%} of the importance. What a model learns from an id does not "
            "hold for new rows, so leave it out."
        )
        return ("A column looks like an id", text) if ids else None

    def _is_id(self, column: int, given: object) -> bool:
        """Labels that hardly repeat, or whole numbers that never do and that rise or lie close."""
        least, kind = ID_SHARE * self.truth.count, self.model.schema.meanings[column].kind
        if isinstance(given, Labels) and kind in ("category", "unused"):
            return len(given.used().labels) >= least
        values = column_values(self.model.schema, self.features, column)
        if kind != "number" or not np.isfinite(values).all() or np.any(values % 1):
            return False
        is_close = np.ptp(values) <= 3 * (self.truth.count + self.model.training_rows)
        is_long = (
            len(np.unique(np.log10(np.abs(values) + 1).astype(int))) <= 3 and values.min() >= 1e5
        )
        is_id = is_close or np.all(np.diff(values) > 0) or (is_long and len(values) >= 1000)
        return bool(is_id and len(np.unique(values)) == len(values))


def _explained_alone(values: Floats, signals: FloatMatrix) -> float:
    """The share of the signals' variance that other rows of like value explain."""
    distinct, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    bins = min(LEAK_BINS, len(values) // 4)
    if len(distinct) > bins:
        places = ((np.cumsum(counts) - counts) * bins // len(values))[places]
    centred, others = signals - signals.mean(axis=1, keepdims=True), np.bincount(places)[places] - 1
    guesses = [
        (np.bincount(places, each)[places] - each) / np.maximum(others, 1) for each in centred
    ]
    total = np.sum(centred**2)
    return float(1 - np.sum((centred - guesses) ** 2) / total) if total else 0.0
