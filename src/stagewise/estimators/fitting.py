"""What `fit` does: check the arguments, train, and set the fitted attributes."""

import copy
import time
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

from stagewise.backends.protocol import Examples
from stagewise.estimators.base import Booster
from stagewise.estimators.checkpoint import Checkpoint, fingerprint
from stagewise.estimators.constraints import read_constraints
from stagewise.estimators.data import Data
from stagewise.estimators.inputs import check_sets, pose_problem
from stagewise.estimators.recording import begin, record
from stagewise.estimators.scoring import bind_scorer, find_scorer, rows_of
from stagewise.estimators.sources import is_source, resolve_columns
from stagewise.losses.user import NOT_SAVED, SAVED_NAME
from stagewise.model.model import Model
from stagewise.params import is_auto
from stagewise.runtime.collective import Collective
from stagewise.runtime.cores import thread_count
from stagewise.runtime.spill import spilling
from stagewise.runtime.team import Team
from stagewise.training.fit import fit_model
from stagewise.training.journal import Journal
from stagewise.training.monitor import Scorer
from stagewise.training.preparation import Problem
from stagewise.training.progress import Progress
from stagewise.training.session import Session

# Rows times columns that make another thread worth its coordination.
CELLS_PER_THREAD = 15_000


def fit_estimator(
    estimator: Booster,
    training: Data,
    validation: Data,
    callbacks: Sequence[Any] | None,
    shards: Collective,
    journal: Journal | None = None,
) -> None:
    """All work is done on a copy, so that a failed fit leaves `estimator` as it was."""
    if isinstance(estimator.loss, str) and estimator.loss == SAVED_NAME:
        raise ValueError(NOT_SAVED)
    began = time.monotonic()
    draft = copy.copy(estimator)
    parameters = estimator._checked_parameters()
    is_spilled = is_source(training.X) or is_source(validation.X)
    with spilling() if is_spilled else nullcontext():
        sets = (
            resolve_columns(training),
            resolve_columns(validation) if validation.X is not None else validation,
        )
        _fit_draft(
            draft,
            parameters,
            *sets,
            _check_callbacks(callbacks),
            shards,
            journal or Journal(),
            began,
        )
    fitted = {name: each for name, each in vars(draft).items() if name.endswith("_")}
    vars(estimator).pop("feature_names_in_", None)
    vars(estimator).update(copy.deepcopy(fitted) if is_spilled else fitted)  # Out of the files.


def _fit_draft(
    draft: Booster,
    parameters: dict[str, Any],
    training: Data,
    validation: Data,
    callbacks: list[Any],
    shards: Collective,
    journal: Journal,
    began: float,
) -> None:
    parameters["random_state"] = choose_seed(parameters["random_state"], shards)
    scorer, previous = find_scorer(parameters["scoring"]), _previous(draft, parameters)
    sets = check_sets(training, validation, shards)
    problem, loss = pose_problem(draft, sets, parameters, previous, shards)
    rows, held = sets[0], sets[1] if problem.validation else None
    if previous:
        _check_continuation(draft, problem, parameters)
    else:
        begin(draft, rows, problem, loss, parameters)

    def make_scorer(examples: Examples) -> Scorer | None:
        if not scorer:
            return None
        X = rows_of(validation.X, held, None) if held else rows_of(training.X, rows, examples.rows)
        return bind_scorer(scorer, draft, X, examples)

    checkpoints = [each for each in callbacks if isinstance(each, Checkpoint)]
    journal = (
        checkpoints[0].open(draft, fingerprint(problem, parameters)) if checkpoints else journal
    )
    useful_threads = 1 + rows.table.row_count * rows.table.column_count // CELLS_PER_THREAD
    threads = min(thread_count(parameters["n_jobs"]), useful_threads) if useful_threads > 1 else 1
    is_plain = parameters["preset"] == "plain"
    units = np.ones(loss.outputs) if is_plain else loss.penalty_units(problem.training, shards)
    units = np.where(units > 0, units, 1.0)
    with Team(threads) as team, Progress(parameters["verbose"]) as progress:
        own = [each for each in callbacks if not isinstance(each, Checkpoint)]
        listeners = [progress, *own] if progress.is_shown else own
        session = Session(
            loss,
            problem.constraints,
            units,
            parameters["random_state"],
            team,
            shards,
            listeners,
            make_scorer,
            journal,
            began,
        )
        session.may_be_stopped = bool(own or parameters["time_limit"])
        outcome = fit_model(problem, parameters, session)
    record(draft, problem, outcome, parameters, shards)


def choose_seed(random_state: Any, shards: Collective) -> int:
    if isinstance(random_state, np.random.RandomState):
        random_state = int(random_state.randint(2**31))
    elif random_state is None:
        random_state = int(np.random.default_rng().integers(2**31))
    return int(shards.gather(random_state)[0])


def _check_callbacks(callbacks: Any) -> list[Any]:
    listed = list(callbacks) if np.iterable(callbacks) else [] if callbacks is None else [callbacks]
    for callback in listed:
        if not callable(callback) and not isinstance(callback, Checkpoint):
            raise ValueError(f"callbacks must hold functions or a Checkpoint; got {callback!r}")
    if sum(isinstance(callback, Checkpoint) for callback in listed) > 1:
        raise ValueError("callbacks must hold at most one Checkpoint")
    return listed


def _check_continuation(
    estimator: Booster, problem: Problem, parameters: Mapping[str, Any]
) -> None:
    """A constraint is a promise about all the trees, and all must serve one loss."""
    loss, before = estimator._model.loss, estimator.params_
    earlier = read_constraints(before, problem.schema, loss)
    changed = {
        "monotonic_cst": not np.array_equal(earlier.directions, problem.constraints.directions),  # type: ignore[arg-type]
        "interaction_cst": not np.array_equal(earlier.groups, problem.constraints.groups),  # type: ignore[arg-type]
        "loss": not callable(estimator.loss)
        if loss.name == SAVED_NAME
        else before["loss"] != estimator.loss,
    } | {
        name: parameters[name] is not None and not np.array_equal(parameters[name], before[name])
        for name in estimator._resolved(loss)
    }
    for name in filter(changed.get, changed):
        raise ValueError(f"with warm_start, {name} must stay as it was: {before[name]!r}")


def _previous(estimator: Booster, parameters: Mapping[str, Any]) -> Model | None:
    if not (parameters["warm_start"] and estimator.__sklearn_is_fitted__()):
        return None
    if (
        not is_auto(parameters["n_estimators"])
        and parameters["n_estimators"] < estimator.n_estimators_
    ):
        raise ValueError(
            f"with warm_start, n_estimators must be at least the {estimator.n_estimators_} stages "
            f"that the model has; got {parameters['n_estimators']}"
        )
    return estimator.model_
