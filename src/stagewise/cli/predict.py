"""`stagewise predict`."""

import argparse

import polars as pl

from stagewise.cli.output import check_destination, write_table
from stagewise.cli.reading import DataFile, naming_file
from stagewise.estimators.classifier import StagewiseClassifier
from stagewise.estimators.saving import load
from stagewise.params import check_parameters


def run(options: argparse.Namespace) -> None:
    check_destination(options.out, [options.model, options.data])
    model = load(options.model).set_params(n_jobs=options.n_jobs)
    check_parameters(model.get_params(), model._losses)
    schema = model.model_.schema
    with naming_file(options.data):
        X = DataFile(options.data, schema.names or [], options).read_for(
            schema.names, schema.meanings
        )
        scores = model._scores(X)
    predictions = model._decide(scores)
    columns = {
        "prediction": list(map(str, predictions)) if predictions.dtype == object else predictions
    }
    if isinstance(model, StagewiseClassifier):
        probabilities = model.model_.loss.link(scores).T
        columns |= {
            f"probability_{label}": each
            for label, each in zip(model.classes_, probabilities, strict=True)
        }
    write_table(pl.DataFrame(columns), options.out)
