"""What `fit` does: check the arguments, train, and set the fitted attributes."""

import copy
import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from stagewise.backends.protocol import Examples
from stagewise.estimators.base import Booster
from stagewise.estimators.checkpoint import Checkpoint, fingerprint
from stagewise.estimators.inputs import Checked, Data, check_data, pose_problem
from stagewise.estimators.scoring import bind_scorer, find_scorer
from stagewise.model.forest import Forest
from stagewise.model.model import Model
from stagewise.params import check_parameters, is_auto
from stagewise.runtime.collective import Collective
from stagewise.runtime.cores import thread_count
from stagewise.runtime.team import Team
from stagewise.training.fit import Outcome, fit_model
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
) -> None:
    """All work is done on a copy, so that a failed fit leaves `estimator` as it was."""
    began, draft = time.monotonic(), copy.copy(estimator)
    parameters = check_parameters(estimator.get_params(), estimator._losses)
    parameters["random_state"] = _seed(parameters["random_state"], shards)
    callbacks, scorer = _check_callbacks(callbacks), find_scorer(parameters["scoring"])
    previous = _previous(estimator, parameters)
    rows, held = check_data(training, "", shards), _check_validation(validation, shards)
    problem, loss = pose_problem(draft, rows, held, parameters, previous, shards)
    if not previous:
        _begin(
            draft,
            rows,
            Model(problem.schema, (), loss, np.zeros(loss.outputs), Forest.empty()),
            parameters,
        )

    def make_scorer(examples: Examples) -> Scorer | None:
        X = (
            _rows_of(validation.X, held, None)
            if held
            else _rows_of(training.X, rows, examples.rows)
        )
        return scorer and bind_scorer(scorer, draft, X, examples)

    journal = Journal()
    for checkpoint in (each for each in callbacks if isinstance(each, Checkpoint)):
        journal = checkpoint.open(draft, fingerprint(problem, parameters))
    size = min(
        thread_count(parameters["n_jobs"]),
        1 + rows.table.row_count * rows.table.column_count // CELLS_PER_THREAD,
    )
    with Team(size) as team, Progress(parameters["verbose"]) as progress:
        listeners = [progress, *(each for each in callbacks if not isinstance(each, Checkpoint))]
        session = Session(
            loss,
            parameters["random_state"],
            team,
            shards,
            listeners,
            make_scorer if scorer else lambda _: None,
            journal,
            began,
        )
        outcome = fit_model(problem, parameters, session)
    _record(draft, problem, outcome, parameters, shards)
    vars(estimator).pop("feature_names_in_", None)
    vars(estimator).update(vars(draft))


def _seed(random_state: Any, shards: Collective) -> int:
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


def _check_validation(data: Data, shards: Collective) -> Checked | None:
    if data.X is None and (data.y is not None or data.weights is not None):
        raise ValueError("y_val and sample_weight_val need X_val")
    return None if data.X is None else check_data(data, "_val", shards)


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


def _begin(draft: Booster, rows: Checked, model: Model, parameters: dict[str, Any]) -> None:
    """Make the draft a model of no stages, which scorers and checkpoints can build on."""
    draft.model_, draft.params_, draft.validation_metrics_ = model, parameters, None
    draft.members_ = []
    draft.history_ = {"training_loss": np.empty(0), "validation_loss": None}
    vars(draft).pop("feature_names_in_", None)
    if rows.table.names and all(isinstance(name, str) for name in rows.table.names):
        vars(draft)["feature_names_in_"] = np.array(rows.table.names, object)


def _rows_of(X: Any, checked: Checked, rows: Any) -> Any:
    """Some of the rows that have weight, in the user's own container."""
    from sklearn.utils import _safe_indexing

    if checked.kept is not None:
        rows = checked.kept if rows is None else checked.kept[rows]
    if rows is None:
        return X
    if isinstance(X, Mapping):
        return {name: _safe_indexing(values, rows) for name, values in X.items()}
    return _safe_indexing(
        X if checked.table.matrix is None or checked.kept is not None else checked.table.matrix,
        rows,
    )


def _record(
    draft: Booster,
    problem: Problem,
    outcome: Outcome,
    parameters: dict[str, Any],
    shards: Collective,
) -> None:
    run, held, earlier = outcome.record, outcome.validation, draft.n_estimators_
    # Rows split off for validation may be ones that a continued model has already been fitted to.
    is_unseen = problem.previous is None or problem.validation is not None
    curves = {
        "training_loss": [losses.training for losses in run.losses],
        "validation_loss": [losses.validation for losses in run.losses]
        if held and is_unseen
        else None,
        "validation_score": run.scores if is_unseen else None,
    }
    draft.history_ = {
        name: _continued(draft.history_.get(name), earlier, curve) for name, curve in curves.items()
    }
    draft.model_, draft.validation_metrics_ = outcome.model, None
    main = max(outcome.members, key=lambda member: member.weight).settings
    settings = {name: value for name, value in vars(main).items() if name in parameters}
    draft.members_ = [
        vars(each.settings) | {"n_estimators": each.stages, "weight": each.weight}
        for each in outcome.members
    ]
    meanings, names = problem.schema.meanings, problem.schema.names
    categorical = [
        names[place] if names else place
        for place, each in enumerate(meanings)
        if each.kind == "category"
    ]
    draft.params_ = (
        parameters
        | settings
        | {"n_estimators": draft.n_estimators_, "categorical_features": categorical}
    )
    draft.params_["verbose"] = Progress(parameters["verbose"]).due < np.inf
    if held and is_unseen and run.best_stages:
        parts = (
            run.validation_scores,
            held.targets,
            np.ones(len(held.targets)) if held.weights is None else held.weights,
        )
        scores, targets, weights = (np.concatenate(shards.gather(part), axis=-1) for part in parts)
        draft.validation_metrics_ = draft._metrics(scores, targets, weights) | {
            "rows": len(targets)
        }


def _continued(earlier: Any, stages: int, curve: Any) -> Any:
    """A curve with a place for every stage, which is NaN where an earlier fit recorded nothing."""
    if curve is None:
        return None
    known = np.empty(0) if earlier is None else earlier[:stages]
    return np.concatenate([known, np.full(stages - len(known), np.nan), curve])
