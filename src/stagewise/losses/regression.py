"""The losses for numbers."""

from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np

from stagewise.kernels.leaf_search import Residuals, Search, clipped_task, quantile_task
from stagewise.kernels.rows import WIDTH
from stagewise.losses import formulas
from stagewise.losses.base import MOST_SIGNALS, Loss, Truth, by_row
from stagewise.losses.classification import logistic
from stagewise.runtime.collective import Collective
from stagewise.runtime.row_errors import refuse_rows
from stagewise.runtime.spans import FloatMatrix, Floats

LOG_STEP_CAP = 3.0
# Under a log link a hessian follows the target's size, and is stored as a float32.
LARGEST_MEAN = 1e30
MOST_COARSE_RANGE = 1024
SMOOTHED_SHARE = 0.1


class Regression(Loss):
    def adapted(self, truth: Truth, shards: Collective) -> Self:
        """Several targets count alike: each one's loss is a share of its constant's."""
        if truth.targets.ndim == 1:
            return self
        starts, shape = self.start_scores(truth, shards), self.shapes().T[:, :, None]
        scores = np.ascontiguousarray(np.broadcast_to(starts, truth.targets.shape))
        losses = truth.mean(self.formula(truth.targets, scores, shape)[0], shards)
        shares = 1 / self.outputs / np.where(losses > 1e-290, losses, np.inf)
        return replace(self, shares=tuple(shares.tolist()))


class OfResiduals(Regression):
    """A loss that depends only on the target less the score."""

    unit_hessian = True

    def best_constant(self, truth: Truth, shards: Collective) -> Floats:
        return self._constant(_less_offsets(truth), shards)


def _less_offsets(truth: Truth) -> Truth:
    if truth.offsets is None:
        return truth
    return Truth(targets=truth.targets - truth.offsets, weights=truth.weights)


class SquaredError(OfResiduals):
    name = "squared_error"
    formula = staticmethod(formulas.squared_error)

    def _constant(self, truth: Truth, shards: Collective) -> Floats:
        # Measured from one of the targets, so that a constant target is found exactly.
        targets = np.atleast_2d(truth.targets)
        origins = shards.max(targets.max(axis=1, initial=-np.inf))
        return np.asarray(origins + truth.mean(targets - origins[:, None], shards))

    def signals(self, truth: Truth, shards: Collective) -> list[Floats]:
        return list(np.atleast_2d(_less_offsets(truth).targets)[:MOST_SIGNALS])


def _minimum(search: Search, residuals: Floats, weights: Floats | None, parameter: float) -> float:
    job = Residuals(
        residuals=np.pad(residuals, (0, WIDTH)),
        weights=np.empty(0) if weights is None else np.pad(weights, (0, WIDTH)),
        starts=np.array([0, len(residuals)]),
        parameter=parameter,
        minima=np.zeros(1),
    )
    search(job, 0, 0)
    return float(job.minima[0])


def weighted_quantile(values: Floats, weights: Floats | None, level: float) -> float:
    return _minimum(quantile_task, values, weights, level)


def _typical_distances(truth: Truth) -> tuple[float, ...]:
    """For each target, the median distance from its median, of those that are not 0."""
    typical = []
    for targets in np.atleast_2d(_less_offsets(truth).targets):
        distances = np.abs(targets - weighted_quantile(targets, truth.weights, 0.5))
        weights = None if truth.weights is None else truth.weights[distances > 0]
        typical.append(weighted_quantile(distances[distances > 0], weights, 0.5) or 1.0)
    return tuple(typical)


class AbsoluteError(OfResiduals):
    name = "absolute_error"
    formula = staticmethod(formulas.absolute_error)
    needs_all_rows = True

    @property
    def leaf_search(self) -> Search:
        return quantile_task

    def adapted(self, truth: Truth, shards: Collective) -> Self:
        loss = replace(self, parameters=self.parameters or (0.5,) * self.outputs)
        return Regression.adapted(loss, truth, shards)

    def smoothed(self, truth: Truth) -> Self:
        widths = np.broadcast_to(_typical_distances(truth), self.outputs) * SMOOTHED_SHARE
        return replace(self, widths=tuple(widths.tolist()))

    def _constant(self, truth: Truth, shards: Collective) -> Floats:
        rows = np.broadcast_to(truth.targets, (self.outputs, truth.count))
        pairs = zip(rows, self.parameters, strict=True)
        return np.array([weighted_quantile(row, truth.weights, level) for row, level in pairs])


class Quantile(AbsoluteError):
    """One quantile, of one target or of several."""

    name = "quantile"
    formula = staticmethod(formulas.pinball)


class Quantiles(Quantile):
    """Several quantiles of one target. Sorting each row's scores keeps them from crossing."""

    name = "quantiles"
    link_name = "sort"

    def link(self, scores: FloatMatrix) -> FloatMatrix:
        return np.sort(scores.T)[:, np.argsort(np.argsort(self.parameters))]


class Huber(OfResiduals):
    name = "huber"
    formula = staticmethod(formulas.huber)
    needs_all_rows = True

    @property
    def leaf_search(self) -> Search:
        return clipped_task(self.formula)

    def adapted(self, truth: Truth, shards: Collective) -> Self:
        loss = replace(self, parameters=self.parameters or _typical_distances(truth))
        return Regression.adapted(loss, truth, shards)

    def _constant(self, truth: Truth, shards: Collective) -> Floats:
        constants = []
        for targets, delta in zip(np.atleast_2d(truth.targets), self.parameters, strict=True):
            median = weighted_quantile(targets, truth.weights, 0.5)
            rest = _minimum(self.leaf_search, targets - median, truth.weights, delta)
            constants.append(median + rest)
        return np.array(constants)


class Poisson(Regression):
    name = "poisson"
    link_name = "exp"
    formula: ClassVar[Any] = staticmethod(formulas.poisson)

    @property
    def step_cap(self) -> float:
        return LOG_STEP_CAP

    @property
    def power(self) -> float:
        """A target's variance goes with this power of its mean."""
        return 1.0

    def check(self, targets: Floats, name: str) -> None:
        refuse_rows(targets < 0, f"the {self.name} loss needs {name} >= 0, but it is negative")
        refuse_rows(
            targets > LARGEST_MEAN, f"for the {self.name} loss, {name} is above {LARGEST_MEAN}"
        )

    def _constant(self, truth: Truth, shards: Collective) -> Floats:
        means = truth.mean(truth.targets, shards)
        # All rows above zero may have gone to validation.
        return np.log(np.where(means > 0, means, 1 / LARGEST_MEAN))

    def may_round_coarsely(self, truth: Truth, shards: Collective) -> bool:
        """Rows of a much smaller mean would lose their gradients."""
        positive = truth.targets[truth.targets > 0]
        ends = np.array([positive.max(initial=0), -positive.min(initial=np.inf)])
        most, least = shards.max(ends)
        return bool((most / -least) ** (2 - self.power) <= MOST_COARSE_RANGE)

    def penalty_units(self, truth: Truth, shards: Collective) -> Floats:
        """Pearson's dispersion, which is 1 for counts of rare events, and follows the scale."""
        _, gradients, hessians = self.terms(self.start_scores(truth, shards), truth)
        return truth.mean(gradients**2, shards) / truth.mean(hessians, shards)

    def link(self, scores: FloatMatrix) -> FloatMatrix:
        return by_row(np.exp(np.minimum(scores, 709)))

    def near_perfect_scores(self, targets: Floats) -> FloatMatrix:
        return np.asarray(np.log(np.atleast_2d(targets) + 1e-6 * targets.mean() + formulas.TINY))


class Gamma(Poisson):
    name = "gamma"
    formula = staticmethod(formulas.gamma)

    @property
    def power(self) -> float:
        return 2.0

    def check(self, targets: Floats, name: str) -> None:
        refuse_rows(targets <= 0, f"the gamma loss needs {name} > 0, but it is zero or negative")
        super().check(targets, name)


class Tweedie(Poisson):
    name = "tweedie"
    formula = staticmethod(formulas.tweedie)

    @property
    def power(self) -> float:
        return self.parameters[0]


class Fraction(Regression):
    """The log loss of a target between 0 and 1, as some imported models have."""

    name = "fraction"
    link_name = "labels"
    formula = staticmethod(formulas.binary_log_loss)

    def _constant(self, truth: Truth, shards: Collective) -> Floats:
        means = truth.mean(truth.targets, shards).clip(1e-9, 1 - 1e-9)
        return np.asarray(np.log(means / (1 - means)))

    def link(self, scores: FloatMatrix) -> FloatMatrix:
        return by_row(logistic(scores))
