"""The losses for classes."""

from typing import ClassVar

import numpy as np

from stagewise.kernels.chances import write_chances
from stagewise.kernels.gradients import FAR, ordinal_task, softmax_task
from stagewise.kernels.rows import Task
from stagewise.losses import formulas
from stagewise.losses.base import MOST_SIGNALS, Evaluator, Link, Loss, Terms, Truth, by_row
from stagewise.runtime.collective import Collective
from stagewise.runtime.spans import FloatMatrix, Floats, Integers
from stagewise.runtime.team import Team

# In log-odds. The Newton step for a leaf of one rare row is its inverse frequency, with no bound.
LOGIT_STEP_CAP = 10.0


def logistic(scores: FloatMatrix) -> FloatMatrix:
    with np.errstate(over="ignore"):
        return np.asarray(1 / (1 + np.exp(-scores)))


def class_weights(
    targets: Floats, weights: Floats | None, classes: int, shards: Collective
) -> Floats:
    if weights is None:
        totals = shards.sum(np.bincount(targets.astype(np.int64), minlength=classes))
    else:
        totals = np.array([shards.exact_sum(weights[targets == label]) for label in range(classes)])
    # A class whose rows all went to validation still needs a finite score.
    return np.where(totals > 0, totals, min(totals[totals > 0].min(), 1.0) / 2)


class Classification(Loss):
    is_for_classes = bounded = True

    @property
    def step_cap(self) -> float:
        return LOGIT_STEP_CAP

    def strata(self, targets: Floats) -> Integers:
        return targets.astype(np.int64)


class BinaryLogLoss(Classification):
    name = "binary_log_loss"
    link_name: ClassVar[Link] = "logistic"
    formula = staticmethod(formulas.binary_log_loss)

    def _constant(self, truth: Truth, shards: Collective) -> Floats:
        totals = [
            class_weights(each, truth.weights, 2, shards) for each in np.atleast_2d(truth.targets)
        ]
        return np.diff(np.log(totals))[:, 0]

    def link(self, scores: FloatMatrix) -> FloatMatrix:
        pairs = np.empty((scores.shape[1], 2))
        write_chances(np.ascontiguousarray(scores[0]), pairs.ravel())
        return pairs

    def near_perfect_scores(self, targets: Floats) -> FloatMatrix:
        return LOGIT_STEP_CAP * (2 * np.atleast_2d(targets) - 1)


class MultilabelLogLoss(BinaryLogLoss):
    name = "multilabel_log_loss"
    link_name = "labels"
    shares_trees = "optionally"

    def strata(self, targets: Floats) -> Integers:
        return np.asarray(np.minimum(targets.sum(axis=0), 3).astype(np.int64))

    def link(self, scores: FloatMatrix) -> FloatMatrix:
        return by_row(logistic(scores))


class MulticlassLogLoss(Classification):
    name = "multiclass_log_loss"
    link_name = "softmax"
    formula = staticmethod(formulas.class_derivatives)
    couples_outputs = True
    shares_trees = "optionally"

    def gradient_task(self, is_blended: bool) -> Task:
        return softmax_task(self.formula)

    def evaluator(self, truth: Truth, team: Team) -> Evaluator:
        is_target = np.arange(self.outputs)[:, None] == truth.targets

        def evaluate(scores: FloatMatrix) -> Terms:
            probabilities = _softmax(scores.copy())
            losses = -np.log(np.maximum(probabilities.T[is_target.T], formulas.TINY))
            return Terms(losses, *self.formula(is_target, probabilities))

        return evaluate

    def _constant(self, truth: Truth, shards: Collective) -> Floats:
        totals = class_weights(truth.targets, truth.weights, self.outputs, shards)
        return np.asarray(np.log(totals / totals.sum()))

    def signals(self, truth: Truth, shards: Collective) -> list[Floats]:
        commonest = np.argsort(-self._constant(truth, shards), kind="stable")[:MOST_SIGNALS]
        return [1.0 * (truth.targets == label) for label in commonest]

    def link(self, scores: FloatMatrix) -> FloatMatrix:
        return by_row(_softmax(scores))

    def near_perfect_scores(self, targets: Floats) -> FloatMatrix:
        return np.asarray(LOGIT_STEP_CAP * (np.arange(self.outputs)[:, None] == targets))


def _softmax(scores: FloatMatrix) -> FloatMatrix:
    scores -= scores.max(axis=0)
    np.exp(scores, out=scores)
    scores /= scores.sum(axis=0)
    return scores


class Ordinal(Classification):
    """Output k is the log-odds of being above class k: one score for all, less that class's cut.

    A leaf moves all outputs alike, and each stage moves the cuts too, in all of its leaves.
    """

    name = "ordinal"
    link_name = "ordinal"
    formula = staticmethod(formulas.ordinal)
    couples_outputs = True
    shares_trees = "always"

    def gradient_task(self, is_blended: bool) -> Task:
        return ordinal_task(self.formula)

    def direction(self, width: int, key: int) -> None:
        return None

    def evaluator(self, truth: Truth, team: Team) -> Evaluator:
        classes, rows = truth.targets.astype(np.int64), np.arange(truth.count)

        def evaluate(scores: FloatMatrix) -> Terms:
            fenced = np.pad(scores, ((1, 1), (0, 0)), constant_values=((FAR, -FAR), (0, 0)))
            losses, *parts = self.formula(fenced[classes, rows], fenced[classes + 1, rows])
            derivatives = np.zeros((2, *fenced.shape))
            derivatives[:, classes, rows], derivatives[:, classes + 1, rows] = parts[:2], parts[2:]
            return Terms(losses, *derivatives[:, 1:-1])

        return evaluate

    def _constant(self, truth: Truth, shards: Collective) -> Floats:
        totals = class_weights(truth.targets, truth.weights, self.outputs + 1, shards)
        return np.asarray(np.log(np.cumsum(totals[::-1])[-2::-1] / np.cumsum(totals)[:-1]))

    def _descend(self, constant: Floats, truth: Truth, shards: Collective) -> Floats:
        """The cuts stay as the classes' shares put them, since each stage moves them anyway."""
        return constant

    def signals(self, truth: Truth, shards: Collective) -> list[Floats]:
        return [truth.targets]

    def link(self, scores: FloatMatrix) -> FloatMatrix:
        """The product form of a difference of two logistics, which keeps its digits."""
        probabilities = np.ones((len(scores) + 1, scores.shape[1]))
        probabilities[1:] *= logistic(scores)
        probabilities[:-1] *= logistic(-scores)
        probabilities[1:-1] *= -np.expm1(np.minimum(np.diff(scores, axis=0), 0))
        return by_row(probabilities)

    def near_perfect_scores(self, targets: Floats) -> FloatMatrix:
        return np.asarray(LOGIT_STEP_CAP * (2 * (targets - np.arange(self.outputs)[:, None]) - 1))
