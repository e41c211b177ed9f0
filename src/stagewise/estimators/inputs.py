"""From the arguments of `fit` to a checked problem for the training code."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from stagewise.backends.protocol import Examples
from stagewise.estimators.base import Booster
from stagewise.losses.catalog import Loss
from stagewise.model.model import Model
from stagewise.params import is_auto
from stagewise.runtime.collective import Collective
from stagewise.runtime.spans import Floats, Integers
from stagewise.tables.columns import Column, Labels, as_labels, canonical
from stagewise.tables.features import Features
from stagewise.tables.schema import as_ordered, learn_schema
from stagewise.tables.table import Table, as_table
from stagewise.tables.targets import read_weights, refuse_rows, relative_weights, row_values
from stagewise.training.preparation import Problem, bin_limit

MOST_SCORES = 2**31


@dataclass(frozen=True, eq=False)
class Data:
    """Rows as the user gave them."""

    X: Any
    y: Any
    weights: Any = None
    groups: Any = None
    time: Any = None


@dataclass(frozen=True, eq=False)
class Checked:
    """Those of the rows that have any weight. `kept` numbers them, unless they are all."""

    table: Table
    y: Column
    weights: Floats | None
    groups: Column | None
    time: Column | None
    kept: Integers | None


def check_data(data: Data, suffix: str, shards: Collective) -> Checked:
    if data.y is None:
        raise ValueError(f"fit requires y{suffix} to be passed, but the target y{suffix} is None")
    table = as_table(data.X)
    shape = (int(shards.position(table.row_count)[1]), table.column_count)
    for size, unit in zip(shape, ("sample", "feature"), strict=True):
        if not size:
            raise ValueError(
                f"X{suffix} has 0 {unit}(s) (shape={shape}) while a minimum of 1 is required."
            )
    y = row_values(data.y, f"y{suffix}", table.row_count)
    _warn_of_column_vector(data.y)
    weights = read_weights(data.weights, f"sample_weight{suffix}", table.row_count)
    groups, time = (
        None if values is None else row_values(values, name, table.row_count)
        for name, values in (("groups", data.groups), ("time", data.time))
    )
    if weights is None or not any(shards.gather(not weights.all())):
        return Checked(table, y, relative_weights(weights, shards), groups, time, None)
    kept = np.flatnonzero(weights)
    if not any(shards.gather(len(kept))):
        raise ValueError(
            f"sample_weight{suffix} is zero for all rows: some weights must be above zero"
        )
    weights = relative_weights(weights[kept], shards)
    return Checked(
        table.take(kept),
        y.take(kept),
        weights,
        groups and groups.take(kept),
        time and time.take(kept),
        kept,
    )


def _warn_of_column_vector(y: Any) -> None:
    if len(getattr(y, "shape", ())) == 2:
        from sklearn.exceptions import DataConversionWarning

        message = "A column-vector y was passed when a 1d array was expected. Its column is used."
        warnings.warn(message, DataConversionWarning, stacklevel=5)


def pose_problem(
    estimator: Booster,
    training: Checked,
    validation: Checked | None,
    parameters: Mapping[str, Any],
    previous: Model | None,
    shards: Collective,
) -> tuple[Problem, Loss]:
    if previous:
        loss, schema, features = (
            previous.loss,
            previous.schema,
            previous.schema.features(training.table),
        )
    else:
        loss = estimator._learn_targets(training.y, shards)
        declared = parameters["categorical_features"]
        schema, features = learn_schema(
            training.table,
            [] if declared is None or is_auto(declared) else list(declared),
            bin_limit(parameters),
            shards,
        )
    if features.row_count * loss.outputs > MOST_SCORES:
        raise ValueError(
            f"{features.row_count:,} rows times {loss.outputs:,} classes is above "
            f"the limit of {MOST_SCORES:,}"
        )
    examples = _examples(estimator, training, features, "y")
    if training.groups:
        examples = replace(examples, groups=_group_numbers(as_labels(training.groups), shards))
    times = as_ordered(training.time, "time", shards) if training.time else None
    held = None
    if validation:
        held = _examples(estimator, validation, schema.features(validation.table), "y_val")
    return Problem(schema, examples, held, times, previous), loss


def _examples(estimator: Booster, data: Checked, features: Features, name: str) -> Examples:
    targets = estimator._encode_targets(data.y, name)
    if hasattr(estimator, "classes_"):
        refuse_rows(targets < 0, f"{name} has a class that the training rows lack")
    return Examples(features, targets, data.weights)


def _group_numbers(groups: Labels, shards: Collective) -> Integers:
    if shards.size == 1:
        return groups.codes
    labels = [canonical(label) for label in groups.labels]
    known = dict.fromkeys(label for part in shards.gather(labels) for label in part)
    numbers = {label: number for number, label in enumerate(known)}
    return groups.spread([numbers[label] for label in labels], -1).astype(np.int64)
