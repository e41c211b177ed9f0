"""What the runs of one fit share: threads, shards, the clock, callbacks and the journal."""

import math
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from stagewise.backends.cpu.backend import CpuBackend
from stagewise.backends.protocol import Examples, Losses
from stagewise.kernels.maths import derive_key
from stagewise.losses.base import Loss
from stagewise.losses.classification import Ordinal, class_weights
from stagewise.model.forest import Forest
from stagewise.model.model import Model
from stagewise.params import Settings
from stagewise.runtime.collective import Collective
from stagewise.runtime.spans import FloatMatrix, Floats
from stagewise.runtime.team import Team
from stagewise.training.boosting import boost
from stagewise.training.callbacks import Callback, Stage
from stagewise.training.constraints import Constraints
from stagewise.training.grower import Grower, Grown, Plan, to_forest
from stagewise.training.journal import Journal
from stagewise.training.leaves import Cuts, Leaves
from stagewise.training.monitor import Monitor, Scorer
from stagewise.training.view import View


@dataclass(frozen=True, eq=False)
class Run:
    trees: list[Grown]  # All that were grown, some perhaps past the best stage.
    best_stages: int
    losses: list[Losses]
    scores: list[float] | None  # By `scoring`, if that is not the loss.
    validation_scores: FloatMatrix  # At the best stage. Empty if there were no validation rows.
    training_scores: FloatMatrix  # At the last stage. Empty likewise.

    @property
    def best_trees(self) -> list[Grown]:
        return self.trees[: self.best_stages * len(self.trees) // max(len(self.losses), 1)]


def extend(start: Model, view: View, trees: list[Grown]) -> Model:
    forest = Forest.join([start.forest, to_forest(trees, view.binning)]) if trees else start.forest
    return replace(start, derivations=view.derivations, forest=forest, binning=view.binning)


@dataclass(eq=False)
class Session:
    loss: Loss
    constraints: Constraints
    penalty_units: Floats  # As the loss gives them.
    seed: int
    team: Team
    shards: Collective
    callbacks: Sequence[Callback]
    make_scorer: Callable[[Examples], Scorer | None]
    journal: Journal
    began: float
    may_be_stopped: bool = True  # If not, shards need not ask each other.
    was_stopped: bool = False
    planned: int | None = None  # The most stages of the phase "fit".
    runs: int = 0
    stages: Counter[str] = field(default_factory=Counter)  # So far, by phase.

    def run(
        self,
        phase: str | None,
        start: Model,
        view: View,
        settings: Settings,
        deadline: float = math.inf,
        replay: Sequence[Grown] = (),
        shapes: Sequence[Grown] = (),
    ) -> Run:
        """Add stages to `start` until there are `settings.n_estimators`, or it should stop.

        Callbacks and the journal hear only of runs that have a phase. With `replay`, those trees
        are added instead of new ones, to see how they do. The first trees split as `shapes` do.
        """
        number, validation, self.runs = self.runs, view.validation, self.runs + 1
        rules = self.constraints.rules(start.schema, view.derivations)
        backend = self._start_backend(start, view, settings, None if replay else rules.usable)
        known = replay or self.journal.replay(number, view.binning)
        is_heard = any(self.shards.gather(bool(self.callbacks)))

        def report(trees: list[Grown], losses: Losses) -> bool:
            if phase and len(trees) > len(known):
                self.journal.note(number, trees)
                self.journal.on_stage(lambda: extend(start, view, trees))
            return self._tell(phase, start, losses) if phase and is_heard else False

        scorer = self.make_scorer(validation) if validation else None
        monitor = Monitor(
            backend,
            settings.n_iter_no_change,
            settings.slack,
            scorer,
            deadline,
            report,
            self._agree,
        )
        units = self.penalty_units / self.penalty_units[0]
        penalties = settings.l2_regularization * units**settings.l2_by_output
        width = self.loss.outputs if settings.vector_leaves else 1
        leaves = Leaves(backend, self.loss, view.binning.bin_counts, self._cuts(start, view))
        grower = Grower(backend, Plan(settings, rules, width, penalties, known, shapes), leaves)
        stages = range(start.stage_count, settings.n_estimators)
        trees = boost(backend, grower, self.loss, stages, derive_key(self.seed, self.runs), monitor)
        if len(trees) < len(known) and not replay:
            self.journal.note(number, trees)
        return Run(
            trees,
            monitor.best_stages,
            monitor.losses,
            monitor.scores if scorer else None,
            monitor.best_validation_scores,
            backend.scores(validation=False) if validation else np.empty((0, 0)),
        )

    def _start_backend(
        self, start: Model, view: View, settings: Settings, permitted: NDArray[np.bool_] | None
    ) -> CpuBackend:
        """With no features `permitted`, it can only replay trees."""
        usable = view.usable(settings) & (permitted is not None)
        if permitted is not None:
            usable[: len(permitted)] &= permitted
        step = 1 if permitted is None else settings.threshold_step
        training, validation = view.training, view.validation
        backend = CpuBackend(
            training,
            validation,
            view.binning,
            self.loss,
            self.team,
            self.shards,
            usable,
            step,
            settings.subsample < 1,
        )
        backend.start(
            self.scores(start, training), self.scores(start, validation) if validation else None
        )
        return backend

    def _cuts(self, start: Model, view: View) -> Cuts | None:
        if not isinstance(self.loss, Ordinal):
            return None
        forest, rows = start.forest, view.training
        first_leaves = forest.values[:, forest.starts[:-1] + np.arange(len(forest.split_counts))]
        weights = class_weights(rows.targets, rows.weights, self.loss.outputs + 1, self.shards)
        return Cuts(start.baseline + first_leaves.sum(axis=1), weights)

    def scores(self, model: Model, examples: Examples) -> FloatMatrix:
        """An array that broadcasts to the examples' scores under a model."""
        scores = model.baseline[:, None]
        if model.stage_count:
            scores = model.scores(examples.features, self.team.size)
            scores = scores if examples.rows is None else scores[:, examples.rows]
        return scores if examples.offsets is None else scores + examples.offsets

    def _tell(self, phase: str, start: Model, losses: Losses) -> bool:
        self.stages[phase] += 1
        number, seconds = start.stage_count + self.stages[phase], time.monotonic() - self.began
        stage = Stage(phase, number, self.planned if phase == "fit" else None, *losses, seconds)
        opinions = [callback(stage) for callback in self.callbacks]
        self.was_stopped = self._agree(any(opinions))
        return self.was_stopped

    def _agree(self, opinion: bool) -> bool:
        return self.may_be_stopped and any(self.shards.gather(opinion))
