"""What the runs of one fit share: threads, shards, the clock, callbacks and the journal."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from stagewise.backends.cpu.backend import CpuBackend
from stagewise.backends.protocol import Examples, Losses
from stagewise.losses.catalog import Loss
from stagewise.model.forest import Forest
from stagewise.model.model import Model
from stagewise.params import Settings
from stagewise.runtime.collective import Collective
from stagewise.runtime.spans import FloatMatrix
from stagewise.runtime.team import Team
from stagewise.tables.binning import Binning
from stagewise.training.boosting import boost
from stagewise.training.callbacks import Callback, Stage
from stagewise.training.grower import Grower, Grown, to_forest
from stagewise.training.journal import Journal
from stagewise.training.monitor import Monitor, Scorer


@dataclass(frozen=True, eq=False)
class Run:
    model: Model
    losses: list[Losses]
    scores: list[float] | None  # By `scoring`, if that is not the loss.
    validation_scores: FloatMatrix | None  # At the stage that was kept.
    was_cut_short: bool


@dataclass(eq=False)
class Session:
    loss: Loss
    seed: int
    team: Team
    shards: Collective
    callbacks: Sequence[Callback]
    make_scorer: Callable[[Examples], Scorer | None]
    journal: Journal
    began: float
    was_stopped: bool = False

    def run(
        self,
        phase: str,
        start: Model,
        training: Examples,
        validation: Examples | None,
        binning: Binning,
        settings: Settings,
        deadline: float = math.inf,
        usable: Any = None,
    ) -> Run:
        """Add stages to `start` until there are `settings.n_estimators`, or it should stop."""
        backend = CpuBackend(
            training,
            validation,
            binning,
            self.loss,
            self.team,
            self.shards,
            np.ones(len(binning.bin_counts), bool) if usable is None else usable,
        )
        backend.start(
            self._scores(start, training), self._scores(start, validation) if validation else None
        )
        width = self.loss.outputs if settings.vector_leaves else 1
        per_stage = self.loss.outputs // width
        known = self.journal.replay(phase, binning)
        is_open_ended = validation is not None and settings.n_iter_no_change is not None

        def extend(trees: list[Grown]) -> Model:
            forest = (
                Forest.join([start.forest, to_forest(trees, binning)]) if trees else start.forest
            )
            return Model(start.schema, start.loss, start.baseline, forest)

        def report(trees: list[Grown], losses: Losses) -> bool:
            if len(trees) > len(known):
                self.journal.runs[phase] = trees
                self.journal.on_stage(lambda: extend(trees))
            number = start.stage_count + len(trees) // per_stage
            total = None if is_open_ended else settings.n_estimators
            return self._tell(Stage(phase, number, total, *losses, time.monotonic() - self.began))

        scorer = self.make_scorer(validation) if validation else None
        monitor = Monitor(backend, settings.n_iter_no_change, scorer, deadline, report, self._agree)
        stages = range(start.stage_count, settings.n_estimators)
        trees = boost(
            backend, Grower(backend, settings, width, known), self.loss, stages, self.seed, monitor
        )
        return Run(
            extend(trees[: monitor.best_stages * per_stage]),
            monitor.losses,
            monitor.scores if scorer else None,
            monitor.best_validation_scores,
            monitor.was_cut_short,
        )

    def _scores(self, model: Model, examples: Examples) -> FloatMatrix:
        if not model.stage_count:
            return model.baseline[:, None]
        scores = model.scores(examples.features, self.team.size)
        return scores if examples.rows is None else scores[:, examples.rows]

    def _tell(self, stage: Stage) -> bool:
        self.was_stopped = self._agree(any([callback(stage) for callback in self.callbacks]))  # noqa: C419
        return self.was_stopped

    def _agree(self, opinion: bool) -> bool:
        return any(self.shards.gather(opinion))
