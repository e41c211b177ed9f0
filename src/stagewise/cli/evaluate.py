"""`stagewise evaluate`."""

import argparse

from stagewise.cli.labelled import labelled_rows, open_model
from stagewise.cli.output import print_json
from stagewise.estimators.description import as_lines, metrics_text, validation_line
from stagewise.inspection.assessment import Assessment


def run(options: argparse.Namespace) -> None:
    model = open_model(options)
    with labelled_rows(model, options) as data:
        found = Assessment(model, data)
    if options.json:
        facts = {"rows": found.truth.count, "are_training_rows": found.are_training_rows}
        scores = {"metrics": found.metrics, "constant": found.baseline_metrics}
        print_json(facts | scores | {"validation": model.validation_metrics_})
        return
    caution = " (the training rows, which flatter the model)" * found.are_training_rows
    lines = {
        "Rows": f"{found.truth.count:,}{caution}",
        "Model": metrics_text(found.metrics),
        "Constant": metrics_text(found.baseline_metrics),
        "Validation": validation_line(model),
    }
    print(as_lines(lines))
