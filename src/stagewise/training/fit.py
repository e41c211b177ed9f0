"""A whole fit: prepare the features, search on validation rows, and then use all the rows."""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from stagewise.backends.protocol import Examples
from stagewise.kernels.maths import derive_key
from stagewise.model.forest import Forest
from stagewise.model.model import Model
from stagewise.params import Settings, is_auto
from stagewise.runtime.spans import Floats, Integers
from stagewise.tables.binning import Binning, find_bins
from stagewise.tables.derived import Cross, Derivation
from stagewise.tables.features import Features
from stagewise.tables.schema import Schema
from stagewise.training import presets
from stagewise.training.blend import Judge, interleave
from stagewise.training.duplicates import find_copies
from stagewise.training.session import Run, Session, extend
from stagewise.training.split import choose_validation, number_groups
from stagewise.training.statistics import learn_statistics
from stagewise.training.view import View

SEARCH_SHARE_OF_TIME = 0.4
LEAST_VALIDATION_ROWS = 4
# The purposes of the fit's random draws. Runs take the numbers from 1 up.
BINS, SPLIT, FOLDS = -1, -2, -3


@dataclass(frozen=True, eq=False)
class Problem:
    schema: Schema
    training: Examples
    validation: Examples | None
    times: Floats | None
    previous: Model | None  # To be continued.


@dataclass(frozen=True, eq=False)
class Member:
    settings: Settings
    stages: int
    weight: float


@dataclass(frozen=True, eq=False)
class Outcome:
    model: Model
    members: list[Member]
    record: Run  # The run that had validation rows, if any had.
    validation: Examples | None


class Fit:
    def __init__(self, problem: Problem, parameters: Mapping[str, Any], session: Session) -> None:
        self.problem, self.parameters, self.session, self.shards = (
            problem,
            parameters,
            session,
            session.shards,
        )
        self.deadline = session.began + (parameters["time_limit"] or math.inf)
        self.earlier_stages = problem.previous.stage_count if problem.previous else 0
        self.max_bins = (
            presets.PLAIN.max_bins if is_auto(parameters["max_bins"]) else parameters["max_bins"]
        )
        self.binning = self._bin(problem.training.features, problem.schema.category_counts)
        rows = int(self.shards.position(len(problem.training.targets))[1])
        self.shape = presets.Shape(rows, int(self.binning.bin_counts.sum()))
        self.single = self._suited(presets.single(parameters, self.shape))
        self.training = self._grouped(problem.training)

    def run(self) -> Outcome:
        validation, fraction = self.problem.validation, self.single.validation_fraction
        if not is_auto(self.parameters["n_estimators"]) or self.parameters["preset"] == "plain":
            return self._one_run(self.single)
        if validation:
            return self._search(self._view(self.training, validation), self.deadline)[0]
        if fraction and (parts := self._split(fraction)):
            began = self.session.began
            search, view = self._search(
                self._view(*parts), began + (self.deadline - began) * SEARCH_SHARE_OF_TIME
            )
            return search if self.session.was_stopped else self._refit(search, view)
        return self._one_run(
            replace(self.single, n_estimators=self.earlier_stages + presets.PLAIN.n_estimators)
        )

    def _suited(self, settings: Settings) -> Settings:
        """New trees must serve as many outputs as those of the model that they continue."""
        previous = self.problem.previous
        return (
            replace(settings, vector_leaves=previous.trees_per_stage == 1) if previous else settings
        )

    def _bin(self, features: Features, category_counts: Integers) -> Binning:
        key = derive_key(self.session.seed, BINS)
        return find_bins(
            features, category_counts, self.max_bins, key, self.session.team, self.shards
        )

    def _grouped(self, examples: Examples) -> Examples:
        groups = examples.groups
        if groups is None and self.single.category_statistics:
            groups = find_copies(
                examples, self.binning.bin_counts, self.session.loss.bounded, self.shards
            )
        return replace(
            examples, groups=None if groups is None else number_groups(groups, self.shards)
        )

    def _split(self, fraction: float) -> tuple[Examples, Examples] | None:
        rows, key = self.training, derive_key(self.session.seed, SPLIT)
        classes = (
            rows.targets if self.session.loss.bounded else np.zeros(len(rows.targets))
        ).astype(np.int64)
        held = choose_validation(
            classes, rows.groups, self.problem.times, fraction, key, self.shards
        )
        if self.shards.position(np.count_nonzero(held))[1] < LEAST_VALIDATION_ROWS:
            return None
        return rows.take(np.flatnonzero(~held)), rows.take(np.flatnonzero(held))

    def _view(
        self, training: Examples, validation: Examples | None, crosses: tuple[Derivation, ...] = ()
    ) -> View:
        statistics, previous, key = [], self.problem.previous, derive_key(self.session.seed, FOLDS)
        if self.single.category_statistics:
            statistics = learn_statistics(
                training, self.problem.schema.category_counts, self.session.loss, key, self.shards
            )
        others = previous.derivations if previous else crosses
        return View.of(training, validation, self.binning).extended(statistics, others, self._bin)

    def _start(self, view: View) -> Model:
        if self.problem.previous:
            return self.problem.previous
        loss, rows = self.session.loss, view.training
        return Model(
            self.problem.schema,
            (),
            loss,
            loss.best_constant(rows.targets, rows.weights, self.shards),
            Forest.empty(),
        )

    def _one_run(self, settings: Settings) -> Outcome:
        view = self._view(self.training, self.problem.validation)
        start, self.session.planned = self._start(view), settings.n_estimators
        run = self.session.run("fit", start, view, settings, self.deadline)
        member = Member(replace(settings, validation_fraction=None), run.best_stages, 1.0)
        return Outcome(extend(start, view, run.best_trees), [member], run, view.validation)

    def _share(self, deadline: float, runs_left: int) -> float:
        return time.monotonic() + (deadline - time.monotonic()) / runs_left

    def _run_members(
        self, start: Model, view: View, judge: Judge, deadline: float
    ) -> tuple[list[Settings], list[Run], View]:
        """The first member's run shows which features to cross, and how clear the signal is."""
        lead, crossed = (
            self._suited(presets.lead(self.parameters, self.shape)),
            presets.crossed_features(self.parameters),
        )
        lead = replace(lead, n_estimators=self.earlier_stages + lead.n_estimators)
        is_alone = self.problem.previous or not crossed
        runs = [
            self.session.run(
                "search", start, view, lead, self._share(deadline, 1 if is_alone else 2)
            )
        ]
        if is_alone:
            return [lead], runs, view
        forest = extend(start, view, runs[0].best_trees).forest
        view = view.extended(
            [],
            view.crosses(np.bincount(forest.features, forest.gains, len(view.roles)), crossed),
            self._bin,
        )
        explained = judge.explained(runs[0].validation_scores, start.baseline[:, None])
        roster = presets.members(
            self.parameters, self.shape, explained, runs[0].best_stages * lead.learning_rate
        )
        while len(runs) < len(roster) and not self.session.was_stopped:
            until = self._share(deadline, len(roster) - len(runs))
            runs.append(self.session.run("search", start, view, roster[len(runs)], until))
        return roster, runs, view

    def _search(self, view: View, deadline: float) -> tuple[Outcome, View]:
        """Run each member until validation stops it, weigh them, and find the blend's best stage."""
        assert view.validation
        start, judge = self._start(view), Judge(self.session.loss, view.validation, self.shards)
        roster, runs, view = self._run_members(start, view, judge, deadline)
        weights = judge.weigh([run.validation_scores for run in runs]) if len(runs) > 1 else [1.0]
        kept = [
            (run, Member(settings, run.best_stages, float(weight)))
            for run, settings, weight in zip(runs, roster, weights, strict=False)
            if weight
        ]
        record, members = kept[0][0], [member for _, member in kept]
        if len(kept) > 1:
            record = self._blend(start, view, [run for run, _ in kept], members)
        return Outcome(
            extend(start, view, record.best_trees), members, record, view.validation
        ), view

    def _blend(self, start: Model, view: View, runs: list[Run], members: list[Member]) -> Run:
        trees = interleave(
            [run.trees for run in runs],
            [each.stages for each in members],
            [each.weight for each in members],
        )
        room: dict[str, Any] = {
            "max_depth": None,
            "max_leaf_nodes": max(2, *(len(tree.counts) for tree in trees)),
            "symmetric": False,
        }
        settings = replace(
            self.single, n_estimators=len(trees), n_iter_no_change=None, min_samples_leaf=1, **room
        )
        return self.session.run(None, start, view, settings, replay=trees)

    def _refit(self, search: Outcome, searched: View) -> Outcome:
        assert searched.validation
        judge = Judge(self.session.loss, searched.validation, self.shards)
        belief = judge.belief(
            search.record.validation_scores,
            self.session.scores(self._start(searched), searched.validation),
        )
        share = search.record.best_stages / sum(member.stages for member in search.members)
        share *= belief if self.parameters["scoring"] == "loss" else 1
        lengths = [
            max(1, round(member.stages * share * member.settings.refit_stages))
            for member in search.members
        ]
        view = self._view(
            self.training,
            None,
            tuple(each for each in searched.derivations if isinstance(each, Cross)),
        )
        runs: list[Run] = []
        start, self.session.planned = self._start(view), self.earlier_stages + sum(lengths)
        for member, length in zip(search.members, lengths, strict=True):
            settings = replace(member.settings, n_estimators=self.earlier_stages + length)
            until = self._share(self.deadline, len(lengths) - len(runs))
            runs.append(self.session.run("fit", start, view, settings, until))
            if runs[-1].best_stages < min(length, member.stages) or self.session.was_stopped:
                return search
        lengths, weights = (
            [run.best_stages for run in runs],
            [member.weight for member in search.members],
        )
        trees = (
            runs[0].trees
            if len(runs) == 1
            else interleave([run.trees for run in runs], lengths, weights)
        )
        members = [
            replace(member, stages=length)
            for member, length in zip(search.members, lengths, strict=True)
        ]
        return replace(search, model=extend(start, view, trees), members=members)
