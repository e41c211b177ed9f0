"""`stagewise cv`."""

import argparse
import copy
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn import model_selection

from stagewise.cli.output import print_json
from stagewise.cli.reading import naming_file, read_file
from stagewise.cli.training import Training, prepare, read_parameters
from stagewise.estimators.classifier import StagewiseClassifier
from stagewise.estimators.data import Data
from stagewise.estimators.description import as_lines, metric_label, metrics_text
from stagewise.runtime.collective import Collective
from stagewise.runtime.row_errors import renumbering
from stagewise.tables.columns import as_labels
from stagewise.tables.schema import as_ordered
from stagewise.tables.table import as_column


def run(options: argparse.Namespace) -> None:
    parameters, folds = read_parameters(options), []
    if options.folds < 2:
        raise ValueError(f"--folds must be at least 2; got {options.folds}")
    with naming_file(options.data):
        data = read_file(options.data, options.target, options)
        training = prepare(data, options, parameters)
        arguments = {"X": training.X, "y": training.y} | training.arguments
        for fitted, held in _split(training, options.folds):
            with renumbering(data.rows[fitted]):
                model = copy.copy(training.estimator).fit(
                    **{name: each[fitted] for name, each in arguments.items()}
                )
            with renumbering(data.rows[held]):
                folds.append(
                    model._measure(Data(**{name: each[held] for name, each in arguments.items()}))
                )
    with np.errstate(invalid="ignore"):
        means, spreads = (
            {name: float(summary([fold[name] for fold in folds])) for name in folds[0]}
            for summary in (np.mean, np.std)
        )
    if options.json:
        print_json({"mean": means, "standard_deviation": spreads, "folds": folds})
        return
    lines = {f"Fold {number}": metrics_text(fold) for number, fold in enumerate(folds, 1)}
    whole = (
        f"{metric_label(name)} {mean:.4g} (sd {spreads[name]:.2g})" for name, mean in means.items()
    )
    print(as_lines(lines | {"Mean": ", ".join(whole)}))


def _split(training: Training, folds: int) -> Iterator[tuple[Any, Any]]:
    """A fold follows its training rows, or keeps groups whole, or classes in proportion."""
    count = len(training.y)
    groups = training.arguments.get("groups")
    time = training.arguments.get("time")
    groups = None if groups is None else as_labels(as_column(groups, "groups")).codes
    if time is not None:
        times, places = np.unique(
            as_ordered(as_column(time, "time"), "time", Collective()), return_inverse=True
        )
        for earlier, later in model_selection.TimeSeriesSplit(folds).split(times):
            is_held, is_fitted = np.isin(places, later), np.isin(places, earlier)
            is_fitted &= True if groups is None else ~np.isin(groups, groups[is_held])
            yield np.flatnonzero(is_fitted), np.flatnonzero(is_held)
        return
    is_classes = isinstance(training.estimator, StagewiseClassifier) and len(training.y.shape) == 1
    classes = as_labels(as_column(training.y, "y")).codes if is_classes else np.zeros(count, int)
    kind = (
        model_selection.StratifiedKFold if groups is None else model_selection.StratifiedGroupKFold
    )
    seed: Any = training.estimator.random_state
    with warnings.catch_warnings(action="ignore"):  # A class may have fewer rows than folds.
        splits = list(
            kind(folds, shuffle=True, random_state=seed and seed % 2**32).split(
                classes, classes, groups
            )
        )
    yield from splits
