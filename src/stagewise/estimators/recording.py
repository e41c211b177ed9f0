"""Setting an estimator's fitted attributes."""

from typing import Any

import numpy as np

from stagewise.backends.protocol import Examples
from stagewise.estimators.base import Booster
from stagewise.estimators.data import Checked
from stagewise.losses.base import Loss, Truth
from stagewise.model.forest import Forest
from stagewise.model.model import Model
from stagewise.runtime.collective import Collective
from stagewise.runtime.spans import FloatMatrix
from stagewise.training.fit import Outcome
from stagewise.training.preparation import Problem
from stagewise.training.progress import Progress

MOST_MEASURED_ROWS = 1 << 18  # Of a cluster's validation rows.


def begin(
    draft: Booster, rows: Checked, problem: Problem, loss: Loss, parameters: dict[str, Any]
) -> None:
    """Make the draft a model of no stages, which scorers and checkpoints can build on."""
    draft.model_ = Model(problem.schema, (), loss, np.zeros(loss.outputs), Forest.empty())
    draft.argument_names_, names = rows.names, rows.table.names
    draft.params_, draft.members_, draft.validation_metrics_ = parameters, [], None
    draft.history_ = {"training_loss": np.empty(0), "validation_loss": None}
    vars(draft).pop("feature_names_in_", None)
    if names and all(isinstance(name, str) for name in names):
        vars(draft)["feature_names_in_"] = np.array(names, object)


def record(
    draft: Booster,
    problem: Problem,
    outcome: Outcome,
    parameters: dict[str, Any],
    shards: Collective,
) -> None:
    run, earlier = outcome.record, draft.n_estimators_
    # Rows split off for validation may be ones that a continued model has already been fitted to.
    held = outcome.validation if problem.previous is None or problem.validation else None
    curves = {
        "training_loss": [losses.training for losses in run.losses],
        "validation_loss": [losses.validation for losses in run.losses] if held else None,
        "validation_score": run.scores if held else None,
    }
    draft.history_ = {
        name: _continued(draft.history_.get(name), earlier, curve) for name, curve in curves.items()
    }
    draft.model_, draft.params_ = outcome.model, _resolved(parameters, outcome)
    draft.params_ |= draft._resolved(outcome.model.loss)
    if problem.validation:
        draft.params_["validation_fraction"] = None
    draft.members_ = [
        vars(each.settings) | {"n_estimators": each.stages, "weight": each.weight}
        for each in outcome.members
    ]
    draft.validation_metrics_ = None
    if held and run.best_stages:
        draft.validation_metrics_ = _measure(draft, run.validation_scores, held, shards)


def _resolved(parameters: dict[str, Any], outcome: Outcome) -> dict[str, Any]:
    """Where the members differ, the weightiest speaks for them."""
    main, schema = max(outcome.members, key=lambda member: member.weight), outcome.model.schema
    places = [place for place, each in enumerate(schema.meanings) if each.kind == "category"]
    resolved = {name: getattr(main.settings, name, value) for name, value in parameters.items()}
    return resolved | {
        "n_estimators": outcome.model.stage_count,
        "categorical_features": [
            schema.names[place] if schema.names else place for place in places
        ],
        "verbose": Progress(parameters["verbose"]).is_shown,
    }


def _measure(
    draft: Booster, scores: FloatMatrix, held: Examples, shards: Collective
) -> dict[str, float]:
    arrays = {name: getattr(held, name) for name in ("targets", "weights", "groups", "factors")}
    joined = {
        name: shards.joined(each, MOST_MEASURED_ROWS if shards.size > 1 else held.count)
        for name, each in (arrays | {"scores": scores}).items()
        if each is not None
    }
    scores, truth = joined.pop("scores"), Truth(**joined)
    return draft._metrics(scores, truth) | {"rows": truth.count}


def _continued(earlier: Any, stages: int, curve: Any) -> Any:
    """A curve with a place for every stage, which is NaN where an earlier fit recorded nothing."""
    if curve is None:
        return None
    known = np.empty(0) if earlier is None else earlier[:stages]
    return np.concatenate([known, np.full(stages - len(known), np.nan), curve])
