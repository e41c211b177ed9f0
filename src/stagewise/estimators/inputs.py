"""From the arguments of `fit` to a checked problem for the training code."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from stagewise.backends.protocol import Examples
from stagewise.estimators.base import Booster
from stagewise.estimators.constraints import read_class_weights, read_constraints
from stagewise.estimators.data import Checked, Data, check_data, check_offsets
from stagewise.losses.base import Loss, Truth
from stagewise.losses.user import UserLoss
from stagewise.model.model import Model
from stagewise.params import is_auto
from stagewise.runtime.collective import Collective
from stagewise.runtime.row_errors import refuse_rows, renumbering
from stagewise.runtime.spans import Floats
from stagewise.tables.features import Features
from stagewise.tables.schema import Schema, as_ordered, learn_schema
from stagewise.tables.targets import relative_weights
from stagewise.training.preparation import Problem, bin_limit

MOST_SCORES = 2**31


def check_sets(training: Data, validation: Data, shards: Collective) -> list[Checked]:
    """The training rows, and the validation rows if there are any."""
    if validation.X is None and validation.given:
        raise ValueError(f"{' and '.join(f'{name}_val' for name in validation.given)} need X_val")
    for name in ("exposure", "offset") if validation.given else ():
        if (name in training.given) != (name in validation.given):
            raise ValueError(f"with X_val, {name} and {name}_val must be given together")
    sets = [
        check_data(each, shards) for each in (training, validation)[: 1 + bool(validation.given)]
    ]
    if len(sets[0].y) == 1 and len(getattr(training.y, "shape", ())) == 2:
        from sklearn.exceptions import DataConversionWarning

        message = "A column-vector y was passed when a 1d array was expected. Its column is used."
        warnings.warn(message, DataConversionWarning, stacklevel=4)
    return sets


def pose_problem(
    estimator: Booster,
    sets: list[Checked],
    parameters: Mapping[str, Any],
    previous: Model | None,
    shards: Collective,
) -> tuple[Problem, Loss]:
    """Rows that a class weight of 0 leaves out are taken out of `sets`."""
    loss = _choose_loss(estimator, sets[0], parameters, previous, shards)
    truths = [estimator._truth(each, loss, shards) for each in sets]
    for rows, truth in zip(sets, truths, strict=True):
        check_offsets(
            rows.offsets, rows.name("offset"), loss, bool(previous and previous.needs_offset)
        )
        if loss.is_for_classes:
            with renumbering(rows.kept):
                problem = f"{rows.name('y')} has a class that the training rows lack"
                refuse_rows(truth.targets < 0, problem)
    if (by_class := read_class_weights(estimator, parameters, truths[0], shards)) is not None:
        for place, (rows, truth) in enumerate(zip(sets, truths, strict=True)):
            sets[place] = rows.where(by_class[truth.targets.astype(int)], "class_weight", shards)
            truths[place] = _by_class(estimator._truth(sets[place], loss, shards), by_class)
    truths = [replace(each, weights=relative_weights(each.weights, shards)) for each in truths]
    schema, features = _features(sets[0], parameters, previous, shards)
    if features.row_count * loss.outputs > MOST_SCORES:
        raise ValueError(
            f"{features.row_count:,} rows times {loss.outputs:,} classes or targets is above "
            f"the limit of {MOST_SCORES:,}"
        )
    constraints = read_constraints(parameters, schema, loss)
    training = Examples(features=features, **vars(truths[0]))
    held = (
        Examples(features=schema.features(sets[1].table), **vars(truths[1])) if sets[1:] else None
    )
    time = sets[0].columns.get("time")
    times = as_ordered(time, "time", shards) if time else None
    estimator._check_learnable(training, shards)
    if not previous:
        loss = loss.adapted(training, shards)
        loss = loss if parameters["preset"] == "plain" else loss.smoothed(training)
    return Problem(schema, training, held, times, previous, constraints), loss


def _choose_loss(
    estimator: Booster,
    rows: Checked,
    parameters: Mapping[str, Any],
    previous: Model | None,
    shards: Collective,
) -> Loss:
    function = parameters["loss"] if callable(parameters["loss"]) else None
    if previous:
        if rows.offsets is not None and not previous.needs_offset:
            raise ValueError("with warm_start, offset must be given to every fit or to none")
        loss = previous.loss
        return replace(loss, function=function) if isinstance(loss, UserLoss) else loss
    with renumbering(rows.kept):
        loss = estimator._learn_targets(rows, parameters, shards)
    loss = UserLoss(loss.outputs, base=loss, function=function) if function else loss
    if loss.needs_all_rows and shards.size > 1:
        raise ValueError(f"the {loss.name} loss needs all the rows in one process's memory")
    return loss


def _by_class(truth: Truth, by_class: Floats) -> Truth:
    factors = by_class[truth.targets.astype(np.int64)]
    weights = factors if truth.weights is None else truth.weights * factors
    return replace(truth, weights=weights, factors=factors)


def _features(
    rows: Checked, parameters: Mapping[str, Any], previous: Model | None, shards: Collective
) -> tuple[Schema, Features]:
    if previous:
        return previous.schema, previous.schema.features(rows.table)
    declared = parameters["categorical_features"]
    declared = [] if declared is None or is_auto(declared) else list(declared)
    return learn_schema(rows.table, declared, bin_limit(parameters), shards)
