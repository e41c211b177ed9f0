"""The parameters that speak of the user's own columns and classes."""

from collections.abc import Mapping
from itertools import combinations
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stagewise.estimators.base import Booster
from stagewise.losses.base import Loss, Truth
from stagewise.losses.classification import class_weights
from stagewise.runtime.collective import Collective
from stagewise.runtime.spans import Floats
from stagewise.tables.columns import canonical
from stagewise.tables.schema import Schema, find_column
from stagewise.training.constraints import Constraints

MOST_MEMBERSHIPS = 1 << 26  # Columns times groups.


def read_constraints(parameters: Mapping[str, Any], schema: Schema, loss: Loss) -> Constraints:
    directions = _directions(parameters["monotonic_cst"], schema)
    if directions is not None and loss.link_name == "softmax":
        raise ValueError(
            "monotonic_cst has no meaning for over two classes, unless they are in order: "
            "loss='ordinal' takes it"
        )
    return Constraints(directions, _groups(parameters["interaction_cst"], schema))


def _directions(given: Any, schema: Schema) -> Floats | None:
    count = len(schema.meanings)
    if given is None:
        return None
    if not hasattr(given, "items") and len(given) != count:
        raise ValueError(f"monotonic_cst has {len(given)} items, but X has {count} columns")
    directions = np.zeros(count)
    for column, direction in given.items() if hasattr(given, "items") else enumerate(given):
        place = find_column(column, "monotonic_cst", schema.names, count)
        if not isinstance(direction, Real) or direction not in (-1, 0, 1):
            raise ValueError(
                f"monotonic_cst must hold -1, 0 or 1; got {direction!r} for {column!r}"
            )
        if direction and schema.meanings[place].kind == "category":
            raise ValueError(
                f"monotonic_cst has no meaning for column {schema.label(place)!r}, which holds "
                "categories: make it numbers, in the order that you mean"
            )
        directions[place] = direction
    return directions if directions.any() else None


def _groups(given: Any, schema: Schema) -> NDArray[np.bool_] | None:
    """As in scikit-learn, the columns that no group lists make one more."""
    count = len(schema.meanings)
    if given is None:
        return None
    if isinstance(given, str):
        size = min(2 if given == "pairwise" else 1, count)
        _check_size(count, count**size // size)
        given = combinations(range(count), size)
    members = []
    for group in given:
        if isinstance(group, str) or not np.iterable(group):
            raise ValueError(f"interaction_cst must hold lists of columns; got {group!r}")
        members.append(
            [find_column(each, "interaction_cst", schema.names, count) for each in group]
        )
    _check_size(count, len(members))
    groups = np.zeros((count, len(members) + 1), bool)
    for number, places in enumerate(members):
        groups[places, number] = True
    groups[:, -1] = ~groups.any(axis=1)
    return groups


def _check_size(columns: int, groups: int) -> None:
    if columns * groups > MOST_MEMBERSHIPS:
        raise ValueError(
            f"interaction_cst makes {groups:,} groups of {columns:,} columns, but their product "
            f"is limited to {MOST_MEMBERSHIPS:,}"
        )


def read_class_weights(
    estimator: Booster, parameters: Mapping[str, Any], truth: Truth, shards: Collective
) -> Floats | None:
    given = parameters.get("class_weight")
    if given is None:
        return None
    if not hasattr(estimator, "classes_") or truth.targets.ndim > 1:
        raise ValueError("class_weight has a meaning only where each row has one class")
    classes = [canonical(label) for label in estimator.classes_]
    if isinstance(given, str):
        return 1 / class_weights(truth.targets, truth.weights, len(classes), shards)
    weights = {canonical(label): weight for label, weight in given.items()}
    # A fold of the data may lack a class, which is no mistake if all the others are named.
    if (unknown := weights.keys() - classes) and set(classes) - weights.keys():
        raise ValueError(
            f"class_weight names {unknown.pop()!r}, but the classes are {classes[:20]}"
        )
    for label, weight in weights.items():
        if not isinstance(weight, Real) or not 0 <= float(weight) < np.inf:
            raise ValueError(f"class_weight must be at least 0; got {weight!r} for {label!r}")
    return np.array([weights.get(label, 1) for label in classes], np.float64)
