"""Watching one run of the boosting loop: its losses, its best stage, and when it should stop."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from stagewise.backends.protocol import Backend, Losses
from stagewise.runtime.spans import FloatMatrix
from stagewise.training.grower import Grown

# From validation scores to a figure that is better when higher.
Scorer = Callable[[FloatMatrix], float]
# Sums of floats differ in their last bits from shard to shard, which must not pick the stage.
LEAST_IMPROVEMENT = 1e-9


@dataclass(eq=False)
class Monitor:
    backend: Backend
    patience: int | None
    slack: float
    scorer: Scorer | None
    deadline: float
    report: Callable[[list[Grown], Losses], bool]  # Returns whether the user wants to stop.
    agree: Callable[[bool], bool]  # Whether any shard says so.

    losses: list[Losses] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)
    best_stages: int = 0
    best_score: float = -math.inf
    best_validation_scores: FloatMatrix = field(default_factory=lambda: np.empty((0, 0)))

    def should_stop(self, trees: list[Grown], losses: Losses) -> bool:
        self.losses.append(losses)
        if losses.validation is None:
            self.best_stages = len(self.losses)
        else:
            self._judge(losses.validation)
        was_cut_short = self.agree(self.report(trees, losses) or time.monotonic() >= self.deadline)
        return was_cut_short or len(self.losses) - self.best_stages >= (self.patience or math.inf)

    def _judge(self, loss: float) -> None:
        score = self.scorer(self.backend.scores(validation=True)) if self.scorer else -loss
        self.scores.append(score)
        margin = (LEAST_IMPROVEMENT - self.slack * (not self.scorer)) * abs(score)
        if not self.best_stages or score - margin > self.best_score or math.isnan(self.best_score):
            self.best_stages, self.best_score = len(self.losses), max(score, self.best_score)
            self.best_validation_scores = self.backend.scores(validation=True)
