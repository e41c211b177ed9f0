"""What every loss provides."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np

from stagewise.kernels.gradients import pointwise_task
from stagewise.kernels.leaf_search import Search
from stagewise.kernels.maths import draw
from stagewise.kernels.rows import Task
from stagewise.runtime.collective import Collective
from stagewise.runtime.spans import FloatMatrix, Floats, Integers
from stagewise.runtime.team import Team

Link = Literal["identity", "exp", "sort", "logistic", "labels", "softmax", "ordinal"]
MOST_SIGNALS = 4
MOST_NEWTON_ROUNDS = 100


@dataclass(frozen=True, eq=False, kw_only=True)
class Truth:
    """What is known of some rows, besides their features."""

    targets: Floats  # Shaped (rows,), or (outputs, rows).
    weights: Floats | None = None
    groups: Integers | None = None  # Rows of a group must not validate each other.
    offsets: FloatMatrix | None = None  # Broadcasts to the scores, which start there.
    factors: Floats | None = None  # The exposures or the class weights, which are in `weights`.

    @property
    def own_weights(self) -> Floats:
        weights = np.ones(self.count) if self.weights is None else self.weights
        return weights if self.factors is None else weights / self.factors

    @property
    def count(self) -> int:
        return int(self.targets.shape[-1])

    def mean(self, values: Any, shards: Collective) -> Floats:
        """The weighted mean of each row of `values`, the same however the shards divide."""
        rows, weights = np.atleast_2d(values), self.weights
        if weights is None:
            total = float(shards.position(self.count)[1])
        else:
            rows, total = rows * weights, shards.exact_sum(weights)
        return np.asarray(np.array([shards.exact_sum(row) for row in rows]) / total)


class Terms(NamedTuple):
    """By row, before its weight. Derivatives are shaped (outputs, rows)."""

    losses: Floats
    gradients: FloatMatrix
    hessians: FloatMatrix


Evaluator = Callable[[FloatMatrix], Terms]


@dataclass(frozen=True)
class Loss(ABC):
    """Its fields are saved with a model. Those that are tuples have a number for each output."""

    outputs: int = 1
    parameters: tuple[float, ...] = ()  # The formula's.
    widths: tuple[float, ...] = ()
    shares: tuple[float, ...] = ()  # Each output's part in a row's loss, if not an equal one.

    name: ClassVar[str]
    link_name: ClassVar[Link] = "identity"
    formula: ClassVar[staticmethod]  # type: ignore[type-arg]
    is_for_classes: ClassVar[bool] = False
    couples_outputs: ClassVar[bool] = False
    # Whether one tree can serve all outputs, and whether it must.
    shares_trees: ClassVar[Literal["never", "optionally", "always"]] = "never"
    unit_hessian: ClassVar[bool] = False
    # Whether gradients are near 1 or below, so that a tiny one marks a row that is already right.
    bounded: ClassVar[bool] = False
    needs_all_rows: ClassVar[bool] = False  # Whether sums over shards cannot do.

    @property
    def step_cap(self) -> float:
        return math.inf

    @property
    def leaf_search(self) -> Search | None:
        """The kernel that finds a leaf's value, where a Newton step will not do."""
        return None

    def shapes(self) -> FloatMatrix:
        """Each output's parameter and width."""
        zeros = (0.0,) * self.outputs
        return np.column_stack([self.parameters or zeros, self.widths or zeros])

    def output_shares(self) -> Floats:
        if self.couples_outputs:  # Each output reports the whole loss.
            return np.asarray(np.eye(1, self.outputs)[0])
        return np.array(self.shares or [1 / self.outputs] * self.outputs)

    def check(self, targets: Floats, name: str) -> None:  # noqa: B027
        """Refuse targets that are outside the loss's range."""

    def adapted(self, truth: Truth, shards: Collective) -> Self:
        """With the fields that follow from the training rows filled in."""
        return self

    def smoothed(self, truth: Truth) -> Self:
        """As the presets other than `plain` take it."""
        return self

    def gradient_task(self, is_blended: bool) -> Task | None:
        """The kernel that takes the gradients, or None if the back end is to use `evaluator`."""
        return pointwise_task(self.formula, is_blended)

    def direction(self, width: int, key: int) -> Floats | None:
        """A tree that serves several outputs follows a random blend of them, new at each stage."""
        return draw(key, np.arange(width)) / 2.0**62 - 1 if width > 1 else None

    def evaluator(self, truth: Truth, team: Team) -> Evaluator:
        """From scores to terms, which are good until the next call."""
        targets, shares = np.atleast_2d(truth.targets), self.output_shares()[:, None]
        shape = self.shapes().T[:, :, None]

        def evaluate(scores: FloatMatrix) -> Terms:
            losses, *derivatives = self.formula(targets, np.ascontiguousarray(scores), shape)
            return Terms(np.sum(losses * shares, axis=0), *derivatives)

        return evaluate

    def row_losses(self, truth: Truth) -> Callable[[FloatMatrix], Floats]:
        """From scores to losses, for many trials that need not be near each other."""
        evaluate = self.evaluator(truth, Team(1))
        return lambda scores: evaluate(scores).losses.copy()

    def terms(self, scores: FloatMatrix, truth: Truth) -> Terms:
        """At scores that broadcast to (outputs, rows), and include any offsets."""
        return self.evaluator(truth, Team(1))(np.broadcast_to(scores, (self.outputs, truth.count)))

    def may_round_coarsely(self, truth: Truth, shards: Collective) -> bool:
        return self.bounded

    def penalty_units(self, truth: Truth, shards: Collective) -> Floats:
        """For each output: how much hessian tells as much as one row of squared error does."""
        return np.ones(self.outputs)

    def best_constant(self, truth: Truth, shards: Collective) -> Floats:
        """The score for each output that, added to the offsets, minimises the loss."""
        constant = self._constant(truth, shards)
        if truth.offsets is None:
            return constant
        return self._descend(constant - truth.mean(truth.offsets, shards), truth, shards)

    @abstractmethod
    def _constant(self, truth: Truth, shards: Collective) -> Floats:
        """The best constant if there were no offsets."""

    def _descend(self, constant: Floats, truth: Truth, shards: Collective) -> Floats:
        """Find where the mean gradient is zero, by secant steps within a reach that adapts."""
        evaluate, shape = self.evaluator(truth, Team(1)), (self.outputs, truth.count)
        offsets = np.broadcast_to(0.0 if truth.offsets is None else truth.offsets, shape)
        reach, step, before = np.ones(self.outputs), *np.zeros((2, self.outputs))
        for _ in range(MOST_NEWTON_ROUNDS):
            _, gradients, hessians = evaluate(offsets + constant[:, None])
            pull = truth.mean(gradients, shards)
            if np.all(np.abs(pull) <= 1e-9 * truth.mean(np.abs(gradients), shards)):
                break
            with np.errstate(all="ignore"):
                secant = (pull - before) / step
                is_usable = (secant > 0) & np.isfinite(secant) & (not self.couples_outputs)
                slope = np.where(is_usable, secant, truth.mean(hessians, shards))
                reach = np.where(step, np.abs(step) * np.where(pull * before < 0, 0.75, 4), reach)
                step = np.clip(np.nan_to_num(-pull / np.maximum(slope, 0)), -reach, reach)
                step *= 0.5 if self.couples_outputs else 1
            constant, before = constant + step, pull
        return constant

    def start_scores(self, truth: Truth, shards: Collective) -> FloatMatrix:
        constant = self.best_constant(truth, shards)[:, None]
        return constant if truth.offsets is None else constant + truth.offsets

    def signals(self, truth: Truth, shards: Collective) -> list[Floats]:
        """A few numbers for each row, whose means say how a category bears on the target."""
        _, gradients, hessians = self.terms(self.start_scores(truth, shards), truth)
        ranked = np.argsort(-truth.mean(hessians, shards).astype(np.float32), kind="stable")
        return [-gradients[output] for output in ranked[:MOST_SIGNALS]]

    def strata(self, targets: Floats) -> Integers:
        """Classes of rows that a validation split should hold in proportion."""
        return np.zeros(targets.shape[-1], np.int64)

    def link(self, scores: FloatMatrix) -> FloatMatrix:
        """From scores shaped (outputs, rows) to predictions, a row for each. May reuse `scores`."""
        return by_row(scores)

    def near_perfect_scores(self, targets: Floats) -> FloatMatrix:
        """Scores, shaped (outputs, rows), that predict these targets."""
        return np.array(np.broadcast_to(targets, (self.outputs, targets.shape[-1])))


def by_row(scores: FloatMatrix) -> Floats:
    return scores[0] if len(scores) == 1 else np.ascontiguousarray(scores.T)
