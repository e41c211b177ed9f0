"""`stagewise fit`."""

import argparse
from pathlib import Path
from typing import Any

import polars as pl

from stagewise.cli.labelled import given_roles, read_columns, read_roles
from stagewise.cli.output import check_destination, print_json
from stagewise.cli.reading import ParquetSource, is_parquet, naming_file, read_file
from stagewise.cli.training import Training, prepare, read_parameters
from stagewise.estimators.base import Booster
from stagewise.estimators.checkpoint import Checkpoint
from stagewise.estimators.description import as_lines, summarise
from stagewise.runtime.row_errors import RowError, renumbering
from stagewise.tables.meaning import NUMBER, Meaning
from stagewise.tables.schema import Schema


def run(options: argparse.Namespace) -> None:
    check_destination(options.out, [options.data, options.validation])
    check_destination(options.checkpoint, [options.data, options.validation])
    parameters = read_parameters(options)
    with naming_file(options.data):
        is_streamed = is_parquet(Path(options.data))
        data = (
            ParquetSource(options.data)
            if is_streamed
            else read_file(options.data, options.target, options)
        )
        training, rows = prepare(data, options, parameters), data.rows
    del data  # Its text is larger than the columns that were read from it.
    held, held_rows = _read_validation(training, options) if options.validation else ({}, None)
    callbacks = [Checkpoint(options.checkpoint)] if options.checkpoint else []
    try:
        model = training.estimator.fit(
            training.X, training.y, **training.arguments, **held, callbacks=callbacks
        )
    except RowError as error:
        is_held = "_val" in error.args[0]
        with naming_file(options.validation if is_held else options.data):  # noqa: SIM117
            with renumbering(held_rows if is_held else rows):
                raise
    if options.out:
        model.save(options.out)
    _print_summary(model, len(rows), options)


def _read_validation(training: Training, options: argparse.Namespace) -> tuple[dict[str, Any], Any]:
    X, y = training.X, training.y
    X = X.head(1000).collect() if isinstance(X, pl.LazyFrame) else X
    kinds = Schema(X.columns, list(map(_meaning_of, X)))
    with naming_file(options.validation):
        data = read_file(options.validation, [*options.target, *X.columns], options)
        roles = given_roles(options)
        if training.estimator.loss not in ("ndcg", "pairwise"):
            roles.pop("groups", None)
        meaning = _meaning_of(y) if isinstance(y, pl.Series) else NUMBER
        held = read_roles(data, roles) | {
            "X": data.read_for(kinds),
            "y": read_columns(data, options.target, meaning),
        }
    return {f"{name}_val": each for name, each in held.items()}, data.rows


def _meaning_of(column: pl.Series) -> Meaning:
    if column.count() and (column.dtype.is_numeric() or column.dtype == pl.Boolean):
        return NUMBER
    if column.dtype in (pl.Date, pl.Datetime):
        return Meaning("datetime")
    return Meaning("time" if column.dtype == pl.Time else "category")


def _print_summary(model: Booster, rows: int, options: argparse.Namespace) -> None:
    description = summarise(model)
    if options.json:
        print_json(description.facts | {"rows": rows, "model": options.out})
        return
    lines = {"Task": "", "Rows": f"{rows:,}"} | description.lines
    lines["Task"] += "" if options.task or "loss" in options else " (--task overrides)"
    lines["Validation"] += "" if model.validation_metrics_ else "; --validation FILE gives a score"
    print(as_lines(lines | {"Model": options.out or "not saved; --out FILE saves it"}))
