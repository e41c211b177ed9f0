"""A loss that the user wrote in NumPy."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from stagewise.losses.base import Evaluator, Loss, Terms, Truth, by_row
from stagewise.losses.regression import SquaredError
from stagewise.runtime.collective import Collective
from stagewise.runtime.row_errors import refuse_rows
from stagewise.runtime.spans import FloatMatrix, Floats, Integers
from stagewise.runtime.team import Team

SAVED_NAME = "user"  # What `loss` is in a loaded estimator.
NOT_SAVED = (
    "the model was fitted to a loss of your own, which a model file does not hold: "
    "give it again with set_params(loss=function)"
)
INTEGRATION_STEPS = 16
_USAGE = "loss(y, raw) must return (gradient, hessian) or (loss, gradient, hessian)"


@dataclass(frozen=True)
class UserLoss(Loss):
    """It takes its link from `base`, so a model predicts without `function`.

    `parameters` is the best constant, once that is known.
    """

    base: Loss = field(default_factory=SquaredError)
    function: Callable[..., Any] | None = None
    cap: float = np.inf

    name = SAVED_NAME
    needs_all_rows = True

    def __post_init__(self) -> None:
        for name in ("link_name", "is_for_classes", "couples_outputs"):
            object.__setattr__(self, name, getattr(self.base, name))

    @property
    def step_cap(self) -> float:
        return min(self.cap, self.base.step_cap)

    def adapted(self, truth: Truth, shards: Collective) -> Self:
        """A step is capped at the targets' range, since a hessian may be near zero."""
        loss = replace(self, parameters=tuple(self.best_constant(truth, shards).tolist()))
        if not loss.penalty_units(truth, shards).all():
            raise ValueError("the loss's hessian is 0 on all rows: return 1 if it has none")
        spread = np.inf if self.is_for_classes else float(np.ptp(truth.targets))
        return replace(loss, cap=spread or np.inf)

    def output_shares(self) -> Floats:
        return np.asarray(np.eye(1, self.outputs)[0])

    def gradient_task(self, is_blended: bool) -> None:
        return None

    def _call(self, scores: FloatMatrix, truth: Truth) -> list[FloatMatrix]:
        """What the function returns, shaped (outputs, rows). It gets copies, which it may alter."""
        if self.function is None:
            raise ValueError(NOT_SAVED)
        raw, y = by_row(scores).copy(), truth.targets.T
        result = self.function(y.astype(np.int64 if self.is_for_classes else np.float64), raw)
        if not isinstance(result, tuple | list) or len(result) not in (2, 3):
            raise ValueError(f"{_USAGE}; got a {type(result).__name__}")
        names = ("loss", "gradient", "hessian")[-len(result) :]
        return [_checked(part, name, raw.shape) for part, name in zip(result, names, strict=True)]

    def evaluator(self, truth: Truth, team: Team) -> Evaluator:
        """With only derivatives given, the loss is their integral along the scores' way."""
        last: list[Any] = []

        def advance(scores: FloatMatrix, gradients: FloatMatrix) -> None:
            step = np.sum((gradients + last[1]) * (scores - last[0]), axis=0) / 2
            last[:] = scores.copy(), gradients, last[2] + step

        def evaluate(scores: FloatMatrix) -> Terms:
            *losses, gradients, hessians = self._call(scores, truth)
            if not losses and not last:
                last[:] = self._anchor(scores, truth)
                for between in np.linspace(last[0], scores, INTEGRATION_STEPS + 1)[1:-1]:
                    advance(between, self._call(between, truth)[0])
            if not losses:
                advance(scores, gradients)
            total = losses[0].sum(axis=0) if losses else last[2]
            return Terms(total, gradients, np.maximum(hessians, 0))

        return evaluate

    def row_losses(self, truth: Truth) -> Callable[[FloatMatrix], Floats]:
        return lambda scores: self.terms(scores, truth).losses

    def _anchor(self, scores: FloatMatrix, truth: Truth) -> tuple[FloatMatrix, FloatMatrix, Floats]:
        """The best constant, the gradients there, and the loss as a parabola would have it."""
        constant = np.array(self.parameters)[:, None] if self.parameters else scores
        offsets = 0.0 if truth.offsets is None or not self.parameters else truth.offsets
        anchor = np.broadcast_to(constant + offsets, scores.shape)
        gradients, hessians = self._call(anchor, truth)
        curvature = np.maximum(hessians, 0).mean(axis=1, keepdims=True)
        return anchor, gradients, np.sum(gradients**2 / np.where(curvature, 2 * curvature, 1), 0)

    def best_constant(self, truth: Truth, shards: Collective) -> Floats:
        return self._descend(self._constant(truth, shards), truth, shards)

    def _constant(self, truth: Truth, shards: Collective) -> Floats:
        """Only a guess. A regression's score may be a log, at which the mean would overflow."""
        if self.parameters:
            return np.array(self.parameters)
        return self.base.best_constant(truth, shards) * self.is_for_classes

    def may_round_coarsely(self, truth: Truth, shards: Collective) -> bool:
        return self.is_for_classes

    def penalty_units(self, truth: Truth, shards: Collective) -> Floats:
        """The mean hessian, or for classes its ratio to the log loss's."""
        scores = np.array(self.parameters)[:, None] + (
            0 if truth.offsets is None else truth.offsets
        )
        own, usual = (each.terms(scores, truth).hessians for each in (self, self.base))
        return truth.mean(own, shards) / truth.mean(usual, shards)

    def strata(self, targets: Floats) -> Integers:
        return self.base.strata(targets)

    def link(self, scores: FloatMatrix) -> FloatMatrix:
        return self.base.link(scores)

    def near_perfect_scores(self, targets: Floats) -> FloatMatrix:
        return self.base.near_perfect_scores(targets)


def _checked(part: Any, name: str, shape: tuple[int, ...]) -> FloatMatrix:
    values = np.asarray(part, np.float64)
    if name == "loss" and values.shape == shape[:1]:
        shape = shape[:1]
    if values.shape != shape and (values.ndim or name != "hessian"):
        raise ValueError(f"{_USAGE}, each shaped {shape}; its {name} is shaped {values.shape}")
    values = np.atleast_2d(np.broadcast_to(values, shape).T)
    if not np.isfinite(values).all():
        refuse_rows(~np.isfinite(values), f"the {name} from loss(y, raw) is not finite", False)
    return values
