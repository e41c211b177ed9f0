"""The losses for the time until an event. A target is a duration, negative if it was censored.

A score is a risk: the higher, the sooner. A curve is the two rows of numbers from which a loss
turns risks into chances of survival.
"""

from abc import abstractmethod
from dataclasses import replace
from typing import Self

import numpy as np

from stagewise.kernels import survival as kernels
from stagewise.kernels.maths import even_sample
from stagewise.kernels.rows import WIDTH
from stagewise.losses import formulas
from stagewise.losses.base import Evaluator, Loss, Terms, Truth
from stagewise.losses.classification import logistic
from stagewise.runtime.collective import Collective
from stagewise.runtime.spans import FloatMatrix, Floats, Indices, Integers
from stagewise.runtime.team import Team

MOST_KNOTS = 4096
MOST_SHAPE_ROWS = 100_000
SHARPNESS_RANGE = (0.02, 50.0)


class Survival(Loss):
    bounded = needs_all_rows = True

    @property
    def step_cap(self) -> float:
        return 3.0

    def strata(self, targets: Floats) -> Integers:
        return (targets > 0).astype(np.int64)

    def near_perfect_scores(self, targets: Floats) -> FloatMatrix:
        return -np.log(np.abs(targets))[None]

    @abstractmethod
    def fit_curve(self, scores: FloatMatrix, truth: Truth) -> FloatMatrix: ...

    @abstractmethod
    def survival(self, curve: FloatMatrix, risks: Floats, times: Floats) -> FloatMatrix:
        """The chance of lasting beyond each time, shaped (rows, times)."""


class Cox(Survival):
    """A row's loss is for its event: 1, plus its negative log likelihood less that of no model."""

    name = "cox"

    def gradient_task(self, is_blended: bool) -> None:
        return None

    def evaluator(self, truth: Truth, team: Team) -> Evaluator:
        cohort = _make_cohort(truth)
        return lambda scores: _evaluate(cohort, scores, team)

    def best_constant(self, truth: Truth, shards: Collective) -> Floats:
        return self._constant(truth, shards)

    def _constant(self, truth: Truth, shards: Collective) -> Floats:
        return np.zeros(1)

    def fit_curve(self, scores: FloatMatrix, truth: Truth) -> FloatMatrix:
        """The times of events, and the log of the hazard up to each for a risk of 0."""
        cohort, times = _make_cohort(truth), _event_times(truth.targets)
        _evaluate(cohort, scores, Team(1))
        knots = np.unique(np.linspace(0, len(times) - 1, MOST_KNOTS).round().astype(int))
        return np.array([times, np.log(cohort.sums[-4::-2]) - cohort.shift])[:, knots]

    def survival(self, curve: FloatMatrix, risks: Floats, times: Floats) -> FloatMatrix:
        hazards = np.append(-np.inf, curve[1])[np.searchsorted(curve[0], times, "right")]
        return np.asarray(np.exp(-np.exp(np.minimum(risks[:, None] + hazards, 700))))


def _event_times(targets: Floats) -> Floats:
    return np.unique(targets[targets > 0])


def _slots(targets: Floats) -> tuple[Indices, int]:
    """As `Cohort` has them, and the number of spans. The last is before any event."""
    durations, places = np.unique(np.abs(targets), return_inverse=True)
    passed = np.cumsum(np.bincount(places[targets > 0], minlength=len(durations)) > 0)
    return (2 * (passed[-1] - passed[places]) + (targets > 0)).astype(np.int32), passed[-1] + 1


def _make_cohort(truth: Truth) -> kernels.Cohort:
    slots, spans = _slots(truth.targets)
    counts = np.bincount(slots, minlength=2 * spans)[1::2].copy()
    cohort = kernels.Cohort(
        slots=slots,
        weights=np.empty(0) if truth.weights is None else truth.weights,
        event_counts=counts,
        event_weights=np.bincount(slots, truth.weights, 2 * spans)[1::2] / np.maximum(counts, 1),
        null_logs=np.empty(0),
        scores=np.empty(0),
        risks=np.ones(truth.count + WIDTH),
        sums=np.zeros(2 * spans),
        logs=np.zeros(spans),
        terms=np.zeros((3, truth.count)),
    )
    kernels.accumulate(cohort)
    cohort.null_logs = cohort.logs.copy()
    return cohort


def _evaluate(cohort: kernels.Cohort, scores: FloatMatrix, team: Team) -> Terms:
    tasks = -(-len(cohort.slots) // kernels.TASK_ROWS)
    cohort.scores, cohort.shift = np.ascontiguousarray(scores[0]), scores.max()
    team.run(kernels.risk_task, cohort, tasks)
    kernels.accumulate(cohort)
    team.run(kernels.terms_task, cohort, tasks)
    return Terms(cohort.terms[0], cohort.terms[1:2], cohort.terms[2:])


def concordance(risks: Floats, truth: Truth) -> float:
    """Harrell's C: of the pairs whose order is known, the share that the risks put right."""
    slots, ranks = _slots(truth.targets)[0], np.unique(risks, return_inverse=True)[1]
    order = np.argsort(slots)
    weights = np.ones(truth.count) if truth.weights is None else truth.weights[order]
    return kernels.concordance(slots[order], ranks[order], weights, np.zeros(ranks.max() + 2))


class AcceleratedFailureTime(Survival):
    """The log of the duration is logistic, and the score is minus its centre."""

    name = "aft"
    formula = staticmethod(formulas.log_logistic)

    def adapted(self, truth: Truth, shards: Collective) -> Self:
        return replace(self, parameters=(_fit_shape(np.zeros(truth.count), truth)[0],))

    def best_constant(self, truth: Truth, shards: Collective) -> Floats:
        offset = 0.0 if truth.offsets is None else truth.mean(truth.offsets, shards)
        return self._descend(self._constant(truth, shards) - offset, truth, shards)

    def _constant(self, truth: Truth, shards: Collective) -> Floats:
        return -truth.mean(np.log(np.abs(truth.targets)), shards)

    def fit_curve(self, scores: FloatMatrix, truth: Truth) -> FloatMatrix:
        """The sharpness of what the scores leave unexplained, and a shift of them."""
        return np.array(_fit_shape(scores[0], truth))[:, None]

    def survival(self, curve: FloatMatrix, risks: Floats, times: Floats) -> FloatMatrix:
        with np.errstate(divide="ignore"):
            return logistic((np.log(times) + (risks[:, None] + curve[1])) * -curve[0])


def _fit_shape(scores: Floats, truth: Truth) -> tuple[float, float]:
    """The likeliest sharpness and shift, in terms of which the loss is convex."""
    from scipy.optimize import minimize

    rows = even_sample(truth.count, min(truth.count, MOST_SHAPE_ROWS), 0)
    targets, weights = truth.targets[rows], None if truth.weights is None else truth.weights[rows]
    lateness = np.log(np.abs(targets)) + scores[rows]
    centre, events = lateness.mean(), np.average(targets > 0, weights=weights)

    def cost(point: Floats) -> tuple[float, Floats]:
        sharpness, shift = point
        standard = sharpness * (lateness - centre) + shift
        losses, gradients, _ = formulas.log_logistic(np.sign(targets), standard, (1.0,))
        means = np.average([losses, gradients * (lateness - centre), gradients], 1, weights)
        return means[0] - events * np.log(sharpness), means[1:] - [events / sharpness, 0]

    sharpness, shift = minimize(cost, [1.0, 0.0], jac=True, bounds=[SHARPNESS_RANGE, (-50, 50)]).x
    # Rounded, so that the durations' unit does not show in the last digits.
    return float(f"{sharpness:.3g}"), float(shift / sharpness - centre)
