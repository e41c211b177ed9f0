"""What all of a fit's runs start from: bins, groups, the validation split, and derived features."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from stagewise.backends.protocol import Examples
from stagewise.kernels.maths import derive_key
from stagewise.model.forest import Forest
from stagewise.model.model import Model
from stagewise.params import is_auto
from stagewise.runtime.spans import Floats, Integers
from stagewise.tables.binning import Binning
from stagewise.tables.derived import Cross
from stagewise.tables.features import Features
from stagewise.tables.quantiles import find_bins
from stagewise.tables.schema import Schema
from stagewise.training.constraints import Constraints
from stagewise.training.duplicates import find_copies
from stagewise.training.presets import PLAIN, Preset
from stagewise.training.session import Session
from stagewise.training.split import choose_validation, number_groups
from stagewise.training.statistics import learn_statistics
from stagewise.training.view import View

LEAST_VALIDATION_ROWS = 4
# The purposes of the fit's random draws. Runs take the numbers from 1 up.
BINS, SPLIT, FOLDS = -2, -3, -4


@dataclass(frozen=True, eq=False)
class Problem:
    schema: Schema
    training: Examples
    validation: Examples | None
    times: Floats | None
    previous: Model | None  # To be continued.
    constraints: Constraints


def bin_limit(parameters: Mapping[str, Any]) -> int:
    return PLAIN.max_bins if is_auto(parameters["max_bins"]) else int(parameters["max_bins"])


class Preparation:
    def __init__(self, problem: Problem, parameters: Mapping[str, Any], session: Session) -> None:
        self.problem, self.session, self.shards = problem, session, session.shards
        self.earlier_stages = problem.previous.stage_count if problem.previous else 0
        self.max_bins = bin_limit(parameters)
        self.binning = self.bin(problem.training.features, problem.schema.category_counts)
        rows = int(self.shards.position(problem.training.count)[1])
        self.preset = Preset(
            parameters,
            rows,
            rows * self._evenness(),
            int(self.binning.bin_counts.sum()),
            session.loss,
            float(session.penalty_units[0]),
            self._shares_trees(parameters),
        )
        self.single = self.preset.single()
        self.trees_per_stage = 1 if self.single.vector_leaves else session.loss.outputs
        self.training = self._grouped(problem.training)

    def _evenness(self) -> float:
        """Twice the chance that two rows differ in class, at most 1."""
        loss, targets = self.session.loss, self.problem.training.targets
        if not loss.is_for_classes or targets.ndim > 1:
            return 1.0
        counts = self.shards.sum(np.bincount(loss.strata(targets), minlength=loss.outputs + 1))
        return min(1.0, 2 * (1 - float(np.sum((counts / counts.sum()) ** 2))))

    def _shares_trees(self, parameters: Mapping[str, Any]) -> bool:
        if self.problem.previous:
            return self.problem.previous.trees_per_stage == 1
        if self.session.loss.shares_trees != "optionally":
            return self.session.loss.shares_trees == "always"
        return parameters["preset"] != "plain" and self.problem.constraints.directions is None

    def _key(self, purpose: int) -> int:
        return derive_key(self.session.seed, purpose)

    def bin(self, features: Features, category_counts: Integers) -> Binning:
        team = self.session.team
        return find_bins(
            features, category_counts, self.max_bins, self._key(BINS), team, self.shards
        )

    def _grouped(self, examples: Examples) -> Examples:
        groups, is_classes = examples.groups, self.session.loss.is_for_classes
        if groups is None and self.single.category_statistics:
            groups = find_copies(examples, self.binning.bin_counts, is_classes, self.shards)
        return (
            examples
            if groups is None
            else replace(examples, groups=number_groups(groups, self.shards))
        )

    def split(self) -> tuple[Examples, Examples] | None:
        """Rows to train on and rows to validate on, unless there are too few."""
        rows, fraction = self.training, self.single.validation_fraction or 0.0
        classes = self.session.loss.strata(rows.targets)
        held = choose_validation(
            classes, rows.groups, self.problem.times, fraction, self._key(SPLIT), self.shards
        )
        if self.shards.position(np.count_nonzero(held))[1] < LEAST_VALIDATION_ROWS:
            return None
        return rows.take(np.flatnonzero(~held)), rows.take(np.flatnonzero(held))

    def view(
        self, training: Examples, validation: Examples | None, crosses: Sequence[Cross] = ()
    ) -> View:
        """With statistics from `training` alone, so that validation rows stay unseen."""
        statistics = []
        previous = self.problem.previous
        counts = self.problem.schema.category_counts
        if self.single.category_statistics:
            statistics = learn_statistics(
                training, counts, self.session.loss, self._key(FOLDS), self.shards
            )
        others = previous.derivations if previous else crosses
        return View.of(training, validation, self.binning).extended(statistics, others, self.bin)

    def crossed(self, view: View, forest: Forest) -> View:
        """With crosses of the features that a forest has gained most from."""
        gains = np.bincount(forest.features, forest.gains, len(view.roles)).astype(np.float64)
        if (directions := self.problem.constraints.directions) is not None:
            columns = self.problem.schema.feature_columns
            gains[: len(columns)][directions[columns] != 0] = 0
        return view.extended([], view.crosses(gains, self.preset.crossed_features), self.bin)

    def start(self, view: View) -> Model:
        if self.problem.previous:
            return self.problem.previous
        loss, rows = self.session.loss, view.training
        baseline, needs_offset = loss.best_constant(rows, self.shards), rows.offsets is not None
        return Model(self.problem.schema, (), loss, baseline, Forest.empty(), needs_offset)
