"""`stagewise fit`."""

import argparse
from collections.abc import Callable
from typing import Any

import polars as pl

from stagewise.cli.main import PARAMETERS
from stagewise.cli.output import check_destination, printable
from stagewise.cli.reading import DataFile, naming_file
from stagewise.estimators.base import Booster
from stagewise.estimators.checkpoint import Checkpoint
from stagewise.estimators.classifier import StagewiseClassifier
from stagewise.estimators.regressor import StagewiseRegressor
from stagewise.params import check_parameters
from stagewise.tables.meaning import NUMBER, Meaning

# Whole numbers are taken for classes if there are at most this many, with this many rows each.
MOST_GUESSED_CLASSES = 10
ROWS_PER_GUESSED_CLASS = 5
NAMES_SHOWN = 12
_KINDS = {
    "number": "numbers",
    "category": "categories",
    "datetime": "dates",
    "duration": "durations",
    "time": "times of day",
    "unused": "unused (empty, or a label for each row)",
}
_METRICS = {"log_loss": "log loss", "accuracy": "accuracy", "rmse": "RMSE", "r2": "R2"}


def run(options: argparse.Namespace) -> None:
    check_destination(options.out, [options.data, options.validation])
    check_destination(options.checkpoint, [options.data, options.validation])
    parameters = {name: getattr(options, name) for name in PARAMETERS if name in options}
    losses = StagewiseRegressor._losses + StagewiseClassifier._losses
    check_parameters(StagewiseRegressor(**parameters).get_params(), losses)
    with naming_file(options.data):
        data = DataFile(options.data, [options.target], options)
        y, is_classes = _read_target(data, options)
        X, declared = _read_features(data, options)
        extras = _read_extras(data, options)
    if options.validation:
        with naming_file(options.validation):
            extras |= _read_validation(X, y, options)
    kind = StagewiseClassifier if is_classes else StagewiseRegressor
    model = kind(**parameters, categorical_features=declared or "auto")
    model.fit(
        X, y, callbacks=[Checkpoint(options.checkpoint)] if options.checkpoint else [], **extras
    )
    if options.out:
        model.save(options.out)
    for heading, text in _summary(model, len(X), options):
        print(f"{heading + ':':<14}{printable(text)}")


def _read_target(data: DataFile, options: argparse.Namespace) -> tuple[pl.Series, bool]:
    place = data.find(options.target)
    task = options.task or {"squared_error": "regression", "log_loss": "classification"}.get(
        getattr(options, "loss", "")
    )
    if task == "regression":
        return data.require_values(place, data.read_as(place, NUMBER)), False
    try:
        y = data.guess(place, "--task classification")
    except ValueError:
        if not task:
            raise
        y = data.labels(place)
    y = data.require_values(place, data.labels(place) if task and y.dtype.is_temporal() else y)
    if not y.dtype.is_numeric():
        return y, True
    is_whole, distinct = y.dtype.is_integer() or (y.cast(pl.Float64) % 1 == 0).all(), y.n_unique()
    is_few = distinct == 2 or (
        distinct <= MOST_GUESSED_CLASSES and len(y) >= ROWS_PER_GUESSED_CLASS * distinct
    )
    if not task and not (is_whole and is_few and distinct > 1):
        return y, False
    return y.cast(pl.Int64) if is_whole and (y.abs() < 2**62).all() else y, True


def _listed(data: DataFile, items: list[str]) -> set[int]:
    """A name may hold commas itself."""
    return {
        data.find(name)
        for item in items
        for name in ([item] if item in data.names else item.split(","))
    }


def _read_features(data: DataFile, options: argparse.Namespace) -> tuple[pl.DataFrame, list[str]]:
    others = [name for name in (options.target, options.weight, options.groups) if name]
    left_out = set(map(data.find, others)) | _listed(data, options.ignore)
    declared = _listed(data, options.categorical_features) - left_out
    places = [place for place in data.named_places() if place not in left_out]
    if not places:
        raise ValueError(f"it has no column to learn from beside {options.target!r}")
    for place in places:
        data.find(data.names[place])  # Refuses a name that is repeated.
    columns = {
        data.names[place]: (data.labels if place in declared else data.guess)(place)
        for place in places
    }
    return pl.DataFrame(columns), [data.names[place] for place in sorted(declared)]


def _read_extras(data: DataFile, options: argparse.Namespace) -> dict[str, Any]:
    readers: dict[str, tuple[str | None, Callable[[int], pl.Series]]] = {
        "sample_weight": (options.weight, lambda place: data.read_as(place, NUMBER)),
        "groups": (options.groups, data.labels),
        "time": (options.time, data.guess),
    }
    places = {argument: data.find(name) for argument, (name, _) in readers.items() if name}
    return {
        argument: data.require_values(place, readers[argument][1](place))
        for argument, place in places.items()
    }


def _read_validation(X: pl.DataFrame, y: pl.Series, options: argparse.Namespace) -> dict[str, Any]:
    data = DataFile(options.validation, [options.target, *X.columns], options)
    target = data.find(options.target)
    extras = {
        "X_val": data.read_for(X.columns, list(map(_meaning_of, X))),
        "y_val": data.require_values(target, data.read_as(target, _meaning_of(y))),
    }
    if options.weight:
        place = data.find(options.weight)
        extras["sample_weight_val"] = data.require_values(place, data.read_as(place, NUMBER))
    return extras


def _meaning_of(column: pl.Series) -> Meaning:
    if column.count() and (column.dtype.is_numeric() or column.dtype == pl.Boolean):
        return NUMBER
    if column.dtype in (pl.Date, pl.Datetime):
        return Meaning("datetime")
    return Meaning("time" if column.dtype == pl.Time else "category")


def _some(names: list[Any]) -> str:
    more = f" and {len(names) - NAMES_SHOWN} more" if len(names) > NAMES_SHOWN else ""
    return ", ".join(map(str, names[:NAMES_SHOWN])) + more


def _summary(model: Booster, rows: int, options: argparse.Namespace) -> list[tuple[str, str]]:
    classes, schema = getattr(model, "classes_", None), model.model_.schema
    task = (
        "regression"
        if classes is None
        else f"classification, {len(classes)} classes: {_some(classes.tolist())}"
    )
    lines = [
        ("Task", task + ("" if options.task else " (--task overrides)")),
        ("Rows", f"{rows:,}"),
    ]
    for kind, description in _KINDS.items():
        names = [
            name
            for name, meaning in zip(schema.names or [], schema.meanings, strict=True)
            if meaning.kind == kind
        ]
        heading, _, note = description.capitalize().partition(" (")
        lines += [(heading, _some(names) + (f" ({note}" if note else ""))] if names else []
    lines.append(("Stages", f"{model.n_estimators_:,}"))
    if metrics := model.validation_metrics_:
        scores = ", ".join(
            f"{label} {metrics[name]:.4g}" for name, label in _METRICS.items() if name in metrics
        )
        lines.append(("Validation", f"{scores}, on {metrics['rows']:,} rows held out"))
    else:
        lines.append(
            ("Validation", "none, since no rows were held out; --validation FILE gives a score")
        )
    return [*lines, ("Model", options.out or "not saved; --out FILE saves it")]
