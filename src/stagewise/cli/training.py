"""From a file and the options to an estimator and the arguments of its `fit`."""

import argparse
import runpy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from stagewise.cli.labelled import given_roles, read_columns, read_roles
from stagewise.cli.options import PARAMETERS, parameter
from stagewise.cli.reading import DataFile
from stagewise.estimators.base import Booster
from stagewise.estimators.classifier import StagewiseClassifier
from stagewise.estimators.ranker import StagewiseRanker
from stagewise.estimators.regressor import StagewiseRegressor
from stagewise.estimators.survival import StagewiseSurvival
from stagewise.params import check_parameters

# Whole numbers are taken for classes if there are at most this many, with this many rows each.
MOST_GUESSED_CLASSES = 10
ROWS_PER_GUESSED_CLASS = 5
ESTIMATORS: dict[str, type[Booster]] = {
    "regression": StagewiseRegressor,
    "classification": StagewiseClassifier,
    "ranking": StagewiseRanker,
    "survival": StagewiseSurvival,
}


@dataclass(frozen=True, eq=False)
class Training:
    estimator: Booster
    X: Any
    y: Any
    arguments: dict[str, Any]


def read_parameters(options: argparse.Namespace) -> dict[str, Any]:
    """Those that need no file, checked before any is read."""
    if not options.target:
        raise ValueError("--target is required: the column to predict")
    parameters = {name: getattr(options, name) for name in PARAMETERS if name in options}
    for name in parameters.keys() & {"loss", "scoring"}:
        path, _, function = str(parameters[name]).rpartition(":")
        if path.endswith(".py"):
            parameters[name] = _load_function(path, function)
    if options.classes or "quantile" in parameters:
        parameters.setdefault("loss", "ordinal" if options.classes else "quantile")
    losses = tuple(loss for kind in ESTIMATORS.values() for loss in kind._losses)
    check_parameters(parameters, losses, takes_function=True)
    return parameters


def _load_function(path: str, name: str) -> Callable[..., Any]:
    function = runpy.run_path(path).get(name)
    if not callable(function):
        raise ValueError(f"{path} defines no function {name!r}")
    return function  # type: ignore[no-any-return]


def stated_task(options: argparse.Namespace, parameters: dict[str, Any]) -> str | None:
    by_loss = (task for task, kind in ESTIMATORS.items() if parameters.get("loss") in kind._losses)
    implied = "survival" if options.event else "regression" if options.exposure else None
    return options.task or next(by_loss, implied)


def prepare(data: DataFile, options: argparse.Namespace, parameters: dict[str, Any]) -> Training:
    roles = given_roles(options)
    (y, task) = _read_targets(data, options, stated_task(options, parameters))
    if "event" in roles and task != "survival":
        raise ValueError(f"--event has no meaning for {task}")
    jobs = {data.find(name) for names in (options.target, *roles.values()) for name in names}
    X, declared = _read_features(data, jobs | set(data.find_all(options.ignore)), options)
    parameters = parameters | {
        "categorical_features": declared or "auto",
        "monotonic_cst": _pairs(options.monotonic_cst, lambda name: data.names[data.find(name)]),
        "interaction_cst": _interactions(data, options.interaction_cst),
        "class_weight": _class_weights(options.class_weight, y),
    }
    for name in parameters.keys() - ESTIMATORS[task]().get_params().keys():
        raise ValueError(f"--{name.replace('_', '-')} has no meaning for {task}")
    arguments = read_roles(data, roles)
    if options.time:
        place = data.find(options.time)
        arguments["time"] = data.require_values(place, data.guess(place))
    return Training(ESTIMATORS[task](**parameters), X, y, arguments)


def _read_targets(data: DataFile, options: argparse.Namespace, task: str | None) -> tuple[Any, str]:
    if task not in (None, "classification"):
        return read_columns(data, options.target), str(task)
    if len(options.target) > 1:
        y = read_columns(data, options.target)
        are_flags = all(
            column.cast(pl.Float64, strict=False).is_in([0.0, 1.0]).all() for column in y
        )
        return y, task or ("classification" if are_flags else "regression")
    place = data.find(options.target[0])
    if options.classes:
        return _in_order(
            data.require_values(place, data.labels(place)), options.classes
        ), "classification"
    y, is_classes = _guess_target(data, place, bool(task))
    return y, "classification" if is_classes else "regression"


def _in_order(y: pl.Series, classes: str) -> pl.Series:
    order, y = [each.strip() for each in classes.split(",")], y.cast(pl.String)
    for label in set(y.unique()) - set(order):
        raise ValueError(f"column {y.name!r} holds {label!r}, which --classes lacks")
    return y.cast(pl.Enum(list(dict.fromkeys(order))))


def _guess_target(data: DataFile, place: int, is_classes: bool) -> tuple[pl.Series, bool]:
    try:
        y = data.guess(place, "--task classification")
    except ValueError:
        if not is_classes:
            raise
        y = data.labels(place)
    y = data.require_values(
        place, data.labels(place) if is_classes and y.dtype.is_temporal() else y
    )
    if not y.dtype.is_numeric():
        return y, True
    is_whole, distinct = y.dtype.is_integer() or (y.cast(pl.Float64) % 1 == 0).all(), y.n_unique()
    is_few = distinct == 2 or (
        distinct <= MOST_GUESSED_CLASSES and len(y) >= ROWS_PER_GUESSED_CLASS * distinct
    )
    if not is_classes and not (is_whole and is_few and distinct > 1):
        return y, False
    return y.cast(pl.Int64) if is_whole and (y.abs() < 2**62).all() else y, True


def _read_features(
    data: DataFile, left_out: set[int], options: argparse.Namespace
) -> tuple[Any, list[str]]:
    declared = set(data.find_all(options.categorical_features)) - left_out
    places = [place for place in data.named_places() if place not in left_out]
    if not places:
        raise ValueError(f"it has no column to learn from beside {options.target[0]!r}")
    for place in places:
        data.find(data.names[place])  # Refuses a name that is repeated.
    return data.table(places, declared), [data.names[place] for place in sorted(declared)]


def _pairs(items: Sequence[str], find: Callable[[str], Any]) -> dict[Any, Any] | None:
    """From items such as `age=1,debt=-1`. A name may hold commas, where its item has one pair."""
    pairs = {}
    for item in items:
        for pair in item.split(",") if all("=" in each for each in item.split(",")) else [item]:
            name, _, value = pair.rpartition("=")
            if not name:
                raise ValueError(f"{pair!r} should be a name, '=' and a number")
            pairs[find(name.strip())] = parameter(value)
    return pairs or None


def _interactions(data: DataFile, items: list[str]) -> Any:
    if items in (["pairwise"], ["no_interactions"]):
        return items[0]
    return [[data.names[place] for place in data.find_all([item])] for item in items] or None


def _class_weights(items: list[str], y: Any) -> Any:
    if items == ["balanced"]:
        return items[0]
    is_text = isinstance(y, pl.Series) and not (y.dtype.is_numeric() or y.dtype == pl.Boolean)
    return _pairs(items, str if is_text else parameter)
