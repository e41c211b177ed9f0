"""A whole fit: bin the features, choose the number of stages, and use all the rows."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from stagewise.backends.protocol import Examples
from stagewise.kernels.maths import derive_key
from stagewise.model.forest import Forest
from stagewise.model.model import Model
from stagewise.params import Settings, is_auto
from stagewise.tables.binning import Binning, find_bins
from stagewise.tables.schema import Schema
from stagewise.training.presets import PLAIN, resolve
from stagewise.training.session import Run, Session
from stagewise.training.split import Structure, choose_validation

# All the rows bear a few more stages than the part of them that chose the number.
REFIT_STAGES = 1.1
SEARCH_SHARE_OF_TIME = 0.4
LEAST_VALIDATION_ROWS = 4


@dataclass(frozen=True, eq=False)
class Problem:
    schema: Schema
    training: Examples
    validation: Examples | None
    structure: Structure
    previous: Model | None  # To be continued.


@dataclass(frozen=True, eq=False)
class Outcome:
    model: Model
    settings: Settings
    record: Run  # The run that had validation rows, if any had.
    validation: Examples | None


def fit_model(problem: Problem, parameters: Mapping[str, Any], session: Session) -> Outcome:
    training, validation, shards = problem.training, problem.validation, session.shards
    settings = resolve(parameters, int(shards.position(len(training.targets))[1]))
    counts, key = problem.schema.category_counts, derive_key(session.seed, 3)
    binning = find_bins(training.features, counts, settings.max_bins, key, session.team, shards)
    deadline = session.began + (parameters["time_limit"] or math.inf)
    if validation is None and is_auto(parameters["n_estimators"]) and settings.validation_fraction:
        if parts := _split(problem, settings.validation_fraction, session):
            return _search_and_refit(problem, *parts, binning, settings, deadline, session)
        earlier = problem.previous.stage_count if problem.previous else 0
        settings = replace(settings, n_estimators=earlier + PLAIN.n_estimators)
    start = _start(problem, training, session)
    run = session.run("fit", start, training, validation, binning, settings, deadline)
    return Outcome(run.model, replace(settings, validation_fraction=None), run, validation)


def _start(problem: Problem, examples: Examples, session: Session) -> Model:
    if problem.previous:
        return problem.previous
    baseline = session.loss.best_constant(examples.targets, examples.weights, session.shards)
    return Model(problem.schema, session.loss, baseline, Forest.empty())


def _split(problem: Problem, fraction: float, session: Session) -> tuple[Examples, Examples] | None:
    rows, key = problem.training, derive_key(session.seed, 4)
    held = choose_validation(problem.structure, len(rows.targets), fraction, key, session.shards)
    if session.shards.position(np.count_nonzero(held))[1] < LEAST_VALIDATION_ROWS:
        return None
    return rows.take(np.flatnonzero(~held).astype(np.int32)), rows.take(
        np.flatnonzero(held).astype(np.int32)
    )


def _search_and_refit(
    problem: Problem,
    part: Examples,
    held: Examples,
    binning: Binning,
    settings: Settings,
    deadline: float,
    session: Session,
) -> Outcome:
    search_deadline = session.began + (deadline - session.began) * SEARCH_SHARE_OF_TIME
    start = _start(problem, part, session)
    search = session.run("search", start, part, held, binning, settings, search_deadline)
    if session.was_stopped:
        return Outcome(search.model, settings, search, held)
    stages = start.stage_count + round(
        (search.model.stage_count - start.stage_count) * REFIT_STAGES
    )
    start, final = (
        _start(problem, problem.training, session),
        replace(settings, n_estimators=stages),
    )
    refit = session.run("fit", start, problem.training, None, binning, final, deadline)
    is_unfinished = refit.model.stage_count < search.model.stage_count
    return Outcome(search.model if is_unfinished else refit.model, settings, search, held)
