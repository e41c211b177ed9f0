"""`stagewise explain`."""

import argparse
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from stagewise.cli.batches import answer_file, as_series
from stagewise.cli.labelled import open_model
from stagewise.cli.reading import DataFile
from stagewise.estimators.base import Booster
from stagewise.estimators.description import output_names
from stagewise.inspection.explanation import explain
from stagewise.inspection.naming import short
from stagewise.runtime.spans import FloatMatrix


def run(options: argparse.Namespace) -> None:
    model = open_model(options)
    if options.output is not None and options.output not in output_names(model):
        raise ValueError(
            f"--output must be one of {output_names(model)[:20]}; got {options.output!r}"
        )
    if options.top is not None and options.top < 1:
        raise ValueError(f"--top must be at least 1; got {options.top}")
    answer_file(model, options, partial(_explain, model, options))


def _explain(
    model: Booster, options: argparse.Namespace, _data: DataFile, X: pl.DataFrame, offset: Any
) -> dict[str, Any]:
    found, scores = explain(model, X, offset=offset), model._scores(X, offset)
    names, count = found.output_names, len(X)
    rows, outputs = np.divmod(np.arange(count * len(names)), len(names))
    if options.output is not None:
        rows, outputs = np.arange(count), np.full(count, names.index(options.output))
    elif model._model.loss.link_name == "softmax":
        rows, outputs = np.arange(count), scores.argmax(axis=0)
    predictions = model._decide(scores.copy())
    columns = {
        "row": rows,
        "prediction": as_series(
            predictions[rows] if predictions.ndim == 1 else predictions[rows, outputs]
        ),
    }
    if len(names) > 1 or model._model.loss.is_for_classes:
        columns["output"] = np.array(names)[outputs]
    columns["raw_score"] = scores[outputs, rows]
    columns["base_value"] = found.base_values.reshape(count, len(names))[rows, outputs]
    values = found.values.reshape(count, X.width, len(names))[rows, :, outputs]
    if options.top:
        return columns | _reasons(X[rows], found.feature_names, values, options.top)
    return columns | {
        f"shap_{name}": each for name, each in zip(found.feature_names, values.T, strict=True)
    }


def _reasons(X: pl.DataFrame, names: list[str], values: FloatMatrix, top: int) -> dict[str, Any]:
    columns: dict[str, Any] = {}
    for rank, leaders in enumerate(np.argsort(-np.abs(values), kind="stable").T[:top], 1):
        texts = np.empty(len(X), object)
        for place in np.unique(leaders).tolist():
            own = X.to_series(place).filter(leaders == place)
            texts[leaders == place] = [f"{names[place]} = {short(each, 10)}" for each in own]
        columns[f"reason_{rank}"] = as_series(texts)
        columns[f"effect_{rank}"] = values[np.arange(len(X)), leaders]
    return columns
