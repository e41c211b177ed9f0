"""A whole fit: search on validation rows, and then use all the rows."""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from stagewise.backends.protocol import Examples
from stagewise.losses.survival import Cox, Survival
from stagewise.model.forest import Forest
from stagewise.model.model import Model
from stagewise.params import Settings, is_auto
from stagewise.runtime.spans import FloatMatrix, Indices
from stagewise.tables.derived import Cross, Lookup, derive
from stagewise.tables.hashing import row_marks
from stagewise.tables.quantiles import sample_rows
from stagewise.training.blend import Judge, interleave
from stagewise.training.calibration import calibrate
from stagewise.training.preparation import Preparation, Problem
from stagewise.training.presets import PLAIN
from stagewise.training.session import Run, Session, extend
from stagewise.training.view import MEAN, View

SEARCH_SHARE_OF_TIME = 0.4
MARKED_ROWS = 128
KEPT_SHAPES = 0.6
MOST_KEPT_MEAN_GAIN = 0.05
LEAST_CURVE_EVENTS = 30


@dataclass(frozen=True, eq=False)
class Member:
    """One run's part in a model."""

    settings: Settings
    stages: int
    weight: float


@dataclass(frozen=True, eq=False)
class Outcome:
    model: Model
    members: list[Member]
    record: Run  # The run that had validation rows, if any had.
    view: View  # Of that run.
    runs: list[Run]  # The members'.

    @property
    def validation(self) -> Examples | None:
        return self.view.validation


def fit_model(problem: Problem, parameters: Mapping[str, Any], session: Session) -> Outcome:
    table = Preparation(problem, parameters, session)
    outcome = _fit_trees(table, parameters)
    calibration = calibrate(table, outcome.view, outcome.record)
    model = replace(
        outcome.model,
        calibration=calibration,
        curve=_curve(table, outcome),
        training_rows=table.preset.rows,
        marks=_marks(table),
    )
    return replace(outcome, model=model)


def _marks(table: Preparation) -> Indices:
    """Of a few training rows, by which a report can tell that it was given them."""
    examples = table.training
    rows = sample_rows(examples.count, MARKED_ROWS, 0, table.shards)
    own = row_marks(
        examples.features.take(rows), len(table.binning.bin_counts), examples.targets[..., rows]
    )
    return np.unique(np.concatenate(table.shards.gather(own)))


def _curve(table: Preparation, outcome: Outcome) -> FloatMatrix | None:
    """Cox's needs every event. The other is a spread, which training rows would understate."""
    loss, model, rows = table.session.loss, outcome.model, table.training
    if not isinstance(loss, Survival):
        return None
    held = outcome.validation
    is_enough = held and np.count_nonzero(held.targets > 0) >= LEAST_CURVE_EVENTS
    if held and is_enough and outcome.record.best_stages and not isinstance(loss, Cox):
        return loss.fit_curve(outcome.record.validation_scores, held)
    features = derive(rows.features, model.derivations)
    return loss.fit_curve(model.scores(features, table.session.team.size, rows.offsets), rows)


def _fit_trees(table: Preparation, parameters: Mapping[str, Any]) -> Outcome:
    problem, session = table.problem, table.session
    deadline = session.began + (parameters["time_limit"] or math.inf)
    if not is_auto(parameters["n_estimators"]) or parameters["preset"] == "plain":
        return _one_run(table, table.single, deadline)
    if problem.validation:
        return _search(table, table.view(table.training, problem.validation), deadline)
    if not (parts := table.split()):
        stages = table.earlier_stages + PLAIN.n_estimators
        return _one_run(table, replace(table.single, n_estimators=stages), deadline)
    search = _search(table, table.view(*parts), _share(deadline, SEARCH_SHARE_OF_TIME))
    return search if session.was_stopped else _refit(table, search, deadline)


def _share(deadline: float, share: float) -> float:
    """The moment when this share of the time that is left will be gone."""
    now = time.monotonic()
    return now + (deadline - now) * share


def _one_run(table: Preparation, settings: Settings, deadline: float) -> Outcome:
    view = table.view(table.training, table.problem.validation)
    start, table.session.planned = table.start(view), settings.n_estimators
    run = table.session.run("fit", start, view, settings, deadline)
    member = Member(replace(settings, validation_fraction=None), run.best_stages, 1.0)
    return Outcome(extend(start, view, run.best_trees), [member], run, view, [run])


def _search(table: Preparation, view: View, deadline: float) -> Outcome:
    """Run each member until validation stops it, weigh them, and find their blend's best stage."""
    assert view.validation
    session, start, lead = table.session, table.start(view), table.preset.lead()
    judge = Judge(session.loss, view.validation, session.shards)
    is_alone = table.problem.previous or not table.preset.crossed_features
    roster = [replace(lead, n_estimators=table.earlier_stages + lead.n_estimators)]
    runs = [session.run("search", start, view, roster[0], _share(deadline, 1 if is_alone else 0.5))]
    if not is_alone:
        view = table.crossed(view, extend(start, view, runs[0].best_trees).forest)
        explained = judge.explained(
            runs[0].validation_scores, session.scores(start, judge.examples)
        )
        roster = table.preset.members(explained, runs[0].best_stages)
    while len(runs) < len(roster) and not session.was_stopped:
        until = _share(deadline, 1 / (len(roster) - len(runs)))
        runs.append(session.run("search", start, view, roster[len(runs)], until))
    weights = judge.weigh([run.validation_scores for run in runs]).tolist()
    kept = [place for place, weight in enumerate(weights) if weight]
    members = [Member(roster[place], runs[place].best_stages, weights[place]) for place in kept]
    runs = [runs[place] for place in kept]
    record = _blend(table, start, view, runs, members)
    return Outcome(extend(start, view, record.best_trees), members, record, view, runs)


def _blend(
    table: Preparation, start: Model, view: View, runs: list[Run], members: list[Member]
) -> Run:
    """The members' trees as one run, with its own curves and best stage."""
    if len(runs) == 1:
        return runs[0]
    lengths, weights = [each.stages for each in members], [each.weight for each in members]
    trees = interleave([run.trees for run in runs], lengths, weights, table.trees_per_stage)
    room = replace(
        table.single,
        n_estimators=len(trees) // table.trees_per_stage,
        n_iter_no_change=None,
        max_depth=None,
        max_leaf_nodes=max(2, *(len(tree.counts) for tree in trees)),
        min_samples_leaf=1,
        symmetric=False,
    )
    return table.session.run(None, start, view, room, replay=trees)


def _refit_lengths(table: Preparation, search: Outcome) -> list[int]:
    assert search.validation
    share = search.record.best_stages / sum(member.stages for member in search.members)
    if search.record.scores is None and not table.problem.previous:
        judge = Judge(table.session.loss, search.validation, table.session.shards)
        start = table.session.scores(replace(search.model, forest=Forest.empty()), judge.examples)
        share *= judge.belief(search.record.validation_scores, start)
    return [
        max(1, round(each.stages * share * each.settings.refit_stages)) for each in search.members
    ]


def _whole_view(table: Preparation, search: Outcome) -> View | None:
    """The search's features on all the rows, unless all the rows would make much better ones."""
    view, forest = search.view, search.model.forest
    from_means = forest.gains[view.roles[forest.features] == MEAN].sum()
    if table.problem.previous or from_means > MOST_KEPT_MEAN_GAIN * forest.gains.sum():
        return None
    orders = [each for each in view.derivations if isinstance(each, Lookup)]
    if any(np.isnan(each.table[:, 1:-1]).any() for each in orders):  # A label was held out whole.
        return None
    return replace(
        view, training=replace(table.training, features=view.training.features), validation=None
    )


def _refit(table: Preparation, search: Outcome, deadline: float) -> Outcome:
    """Fit each member again on all the rows. If that is cut short, the search's model stands.

    The first trees keep their splits, which more rows would hardly change, and get new leaves.
    """
    kept = _whole_view(table, search)
    crosses = [each for each in search.model.derivations if isinstance(each, Cross)]
    is_crossed = any(each.settings.crosses for each in search.members)
    view = kept or table.view(table.training, None, crosses if is_crossed else [])
    session, start, lengths = table.session, table.start(view), _refit_lengths(table, search)
    session.planned = table.earlier_stages + sum(lengths)
    runs: list[Run] = []
    for member, length, searched in zip(search.members, lengths, search.runs, strict=True):
        shapes = searched.best_trees[: int(KEPT_SHAPES * len(searched.best_trees)) if kept else 0]
        settings = replace(member.settings, n_estimators=table.earlier_stages + length)
        until = _share(deadline, 1 / (len(lengths) - len(runs)))
        runs.append(session.run("fit", start, view, settings, until, shapes=shapes))
        if runs[-1].best_stages < min(length, member.stages) or session.was_stopped:
            return search
    members = [
        replace(each, stages=run.best_stages)
        for each, run in zip(search.members, runs, strict=True)
    ]
    trees = interleave(
        [run.trees for run in runs],
        lengths,
        [each.weight for each in members],
        table.trees_per_stage,
    )
    return replace(search, model=extend(start, view, trees), members=members)
