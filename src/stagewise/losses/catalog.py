"""The losses that a model can be fitted to."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from stagewise.losses import formulas
from stagewise.runtime.collective import Collective
from stagewise.runtime.spans import FloatMatrix, Floats

# In log-odds. The Newton step for a leaf of one rare row is its inverse frequency, with no bound.
LOGIT_STEP_CAP = 10.0


@dataclass(frozen=True)
class Loss(ABC):
    outputs: int = 1

    name: ClassVar[str]
    formula: ClassVar[staticmethod]  # type: ignore[type-arg]
    is_for_classes: ClassVar[bool] = False
    couples_outputs: ClassVar[bool] = False
    unit_hessian: ClassVar[bool] = False
    # Whether gradients lie within ±1, so that a tiny one marks a row that is already right.
    bounded: ClassVar[bool] = False
    step_cap: ClassVar[float] = math.inf

    @abstractmethod
    def best_constant(self, targets: Floats, weights: Floats | None, shards: Collective) -> Floats:
        """The score for each output that minimises the loss with no features."""

    def row_losses(self, scores: FloatMatrix, targets: Floats) -> Floats:
        return np.asarray(self.formula(targets, np.ascontiguousarray(scores[0]))[0])

    @abstractmethod
    def link(self, scores: FloatMatrix) -> FloatMatrix:
        """From scores shaped (outputs, rows) to predictions, a row for each. May reuse `scores`."""

    @abstractmethod
    def near_perfect_scores(self, targets: Floats) -> FloatMatrix:
        """Scores, shaped (outputs, rows), that predict these targets."""


class SquaredError(Loss):
    name = "squared_error"
    formula = staticmethod(formulas.squared_error)
    unit_hessian = True

    def best_constant(self, targets: Floats, weights: Floats | None, shards: Collective) -> Floats:
        # Measured from one of the targets, so that a constant target is found exactly.
        origin = max(shards.gather(targets.max(initial=-np.inf)))
        if weights is None:
            return np.array(
                [origin + shards.exact_sum(targets - origin) / shards.position(len(targets))[1]]
            )
        return np.array(
            [origin + shards.exact_sum((targets - origin) * weights) / shards.exact_sum(weights)]
        )

    def link(self, scores: FloatMatrix) -> FloatMatrix:
        return np.asarray(scores[0])

    def near_perfect_scores(self, targets: Floats) -> FloatMatrix:
        return targets[None].copy()


class BinaryLogLoss(Loss):
    name = "binary_log_loss"
    formula = staticmethod(formulas.binary_log_loss)
    is_for_classes = bounded = True
    step_cap = LOGIT_STEP_CAP

    def best_constant(self, targets: Floats, weights: Floats | None, shards: Collective) -> Floats:
        return np.diff(_log_frequencies(targets, weights, 2, shards))

    def link(self, scores: FloatMatrix) -> FloatMatrix:
        with np.errstate(over="ignore"):
            return np.asarray(1 / (1 + np.exp(scores[0][:, None] * [1.0, -1.0])))

    def near_perfect_scores(self, targets: Floats) -> FloatMatrix:
        return LOGIT_STEP_CAP * (2 * targets[None] - 1)


class MulticlassLogLoss(Loss):
    name = "multiclass_log_loss"
    formula = staticmethod(formulas.class_derivatives)
    couples_outputs = True
    is_for_classes = bounded = True
    step_cap = LOGIT_STEP_CAP

    def best_constant(self, targets: Floats, weights: Floats | None, shards: Collective) -> Floats:
        return _log_frequencies(targets, weights, self.outputs, shards)

    def row_losses(self, scores: FloatMatrix, targets: Floats) -> Floats:
        own = self.link(scores.copy())[np.arange(len(targets)), targets.astype(np.int64)]
        return np.asarray(-np.log(np.maximum(own, 1e-300)))

    def link(self, scores: FloatMatrix) -> FloatMatrix:
        scores -= scores.max(axis=0)
        np.exp(scores, out=scores)
        scores /= scores.sum(axis=0)
        return np.ascontiguousarray(scores.T)

    def near_perfect_scores(self, targets: Floats) -> FloatMatrix:
        return np.asarray(LOGIT_STEP_CAP * (np.arange(self.outputs)[:, None] == targets))


def _log_frequencies(
    targets: Floats, weights: Floats | None, classes: int, shards: Collective
) -> Floats:
    if weights is None:
        totals = shards.sum(np.bincount(targets.astype(np.int64), minlength=classes))
    else:
        totals = np.array([shards.exact_sum(weights[targets == label]) for label in range(classes)])
    # A class whose rows all went to validation still needs a finite score.
    totals = np.where(totals > 0, totals, totals[totals > 0].min() / 2)
    return np.asarray(np.log(totals / totals.sum()))


LOSSES: dict[str, type[Loss]] = {
    loss.name: loss for loss in (SquaredError, BinaryLogLoss, MulticlassLogLoss)
}
