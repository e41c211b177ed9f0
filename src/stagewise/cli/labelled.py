"""A file's target and its other columns with a job, for a model that is fitted already."""

import argparse
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import polars as pl

from stagewise.cli.options import ROLES
from stagewise.cli.reading import DataFile, naming_file, read_file
from stagewise.estimators.base import Booster
from stagewise.estimators.data import Data
from stagewise.estimators.saving import load
from stagewise.params import RULES
from stagewise.runtime.row_errors import renumbering
from stagewise.tables.meaning import NUMBER, Meaning


def open_model(options: argparse.Namespace) -> Booster:
    model: Booster = load(options.model)
    if not RULES["n_jobs"].accepts(threads := getattr(options, "n_jobs", None)):
        raise ValueError(f"n_jobs must be {RULES['n_jobs'].description}; got {threads!r}")
    return model.set_params(n_jobs=threads)


def joined(columns: Sequence[pl.Series]) -> pl.Series | pl.DataFrame:
    if len({each.name for each in columns}) < len(columns):
        raise ValueError("one column is named twice for the same job")
    return columns[0] if len(columns) == 1 else pl.DataFrame(columns)


def read_columns(data: DataFile, names: Sequence[str], meaning: Meaning | None = NUMBER) -> Any:
    """With no meaning, as labels."""
    places = list(map(data.find, names))
    read = (data.read_as(place, meaning) if meaning else data.labels(place) for place in places)
    return joined(list(map(data.require_values, places, read)))


def given_roles(options: argparse.Namespace) -> dict[str, list[str]]:
    """By the name of `fit`'s argument."""
    names = {argument: getattr(options, option) for option, (argument, _) in ROLES.items()}
    return {argument: each for argument, each in names.items() if each}


def read_roles(data: DataFile, roles: Mapping[str, Sequence[str]]) -> dict[str, Any]:
    return {
        argument: read_columns(data, names, None if argument == "groups" else NUMBER)
        for argument, names in roles.items()
    }


def meaning_of_target(labels: Sequence[Any] | None) -> Meaning:
    texts = [each for each in labels or () if isinstance(each, str)]
    return Meaning("category", dict.fromkeys(texts, 1)) if texts else NUMBER


@contextmanager
def labelled_rows(model: Booster, options: argparse.Namespace) -> Iterator[Data]:
    """An error about them names the file, and its own row numbers."""
    recalled = model.argument_names_
    targets = options.target or recalled.get("y")
    if not targets:
        raise ValueError("the model does not know its target's name: pass --target")
    needed = ["event", "exposure", "offset", *["groups"] * (model.loss in ("ndcg", "pairwise"))]
    roles = {name: recalled[name] for name in needed if name in recalled} | given_roles(options)
    schema, classes = model._model.schema, vars(model).get("classes_")
    with naming_file(options.data):
        data = read_file(options.data, targets, options)
        if "sample_weight" not in roles and set(recalled.get("sample_weight", [None])) <= set(
            data.names
        ):
            roles["sample_weight"] = recalled["sample_weight"]
        y = read_columns(
            data, targets, meaning_of_target(None if classes is None else classes.tolist())
        )
        others = {data.find(name) for names in (targets, *roles.values()) for name in names}
        with renumbering(data.rows):
            yield Data(data.read_for(schema, others), y, **read_roles(data, roles))
