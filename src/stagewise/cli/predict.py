"""`stagewise predict`."""

import argparse
from functools import partial
from typing import Any

import polars as pl

from stagewise.cli.batches import answer_file, as_series
from stagewise.cli.labelled import open_model, read_columns
from stagewise.cli.reading import DataFile
from stagewise.estimators.description import output_names


def run(options: argparse.Namespace) -> None:
    model = open_model(options)
    methods = {
        "coverage": ("predict_interval", "predict_set"),
        "times": ("predict_survival",),
        "exposure": ("predict_interval",),
    }
    for option, needs in methods.items():
        if getattr(options, option) is not None and not any(hasattr(model, each) for each in needs):
            raise ValueError(f"--{option} has no meaning for a {type(model).__name__}")
    if options.coverage is not None:
        if not model._model.calibration:
            raise ValueError(
                "--coverage needs a model that had validation rows, and one class or number a row"
            )
        model._model.calibration.limits(options.coverage)
    answer_file(
        model,
        options,
        partial(_classes if hasattr(model, "classes_") else _numbers, model, options),
    )


def _named(start: str, values: Any, names: list[Any]) -> dict[str, Any]:
    if values.ndim == 1:
        return {start: as_series(values)}
    return {f"{start}_{name}": each for name, each in zip(names, values.T, strict=True)}


def _numbers(
    model: Any, options: argparse.Namespace, data: DataFile, X: pl.DataFrame, offset: Any
) -> dict[str, Any]:
    more, names = {"offset": offset}, output_names(model)
    if options.exposure:
        more["exposure"] = read_columns(data, [options.exposure])
    columns = _named("prediction", model.predict(X, **more), names)
    if options.coverage is not None:
        bounds = model.predict_interval(X, options.coverage, **more)
        columns |= _named("lower", bounds[..., 0], names) | _named("upper", bounds[..., 1], names)
    if options.times:
        chances = model.predict_survival(X, options.times, offset=offset)
        columns |= _named("survival", chances, [f"{each:.15g}" for each in options.times])
    return columns


def _classes(
    model: Any, options: argparse.Namespace, _data: DataFile, X: pl.DataFrame, offset: Any
) -> dict[str, Any]:
    scores, loss = model._scores(X, offset), model.model_.loss
    names = output_names(model) if loss.link_name == "labels" else model.classes_.tolist()
    columns = _named("prediction", model._decide(scores.copy()), names)
    columns |= _named("probability", loss.link(scores), names)
    if options.coverage is not None:
        columns |= _named("in_set", model.predict_set(X, options.coverage, offset=offset), names)
    return columns
