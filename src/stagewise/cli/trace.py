"""`stagewise trace`."""

import argparse
import re
from typing import Any

from stagewise.cli.labelled import labelled_rows, open_model
from stagewise.cli.options import LISTS, PARAMETERS
from stagewise.cli.output import print_json
from stagewise.cli.reading import naming_file, read_file
from stagewise.estimators.data import Data
from stagewise.inspection.trace_table import as_text, shown_stages
from stagewise.inspection.tracing import Trace, TracedStage
from stagewise.runtime.row_errors import renumbering

MOST_LISTED_ROWS = 1000


def run(options: argparse.Namespace) -> None:
    trace = _of_model(options) if options.model else _of_new_fit(options)
    stages = _stages(options.stages, len(trace)) if options.stages else None
    if not options.json:
        print(as_text(trace, stages or shown_stages(len(trace))))
        return
    is_small = trace.truth.count <= MOST_LISTED_ROWS
    facts = {
        "start": trace.start,
        "start_loss": trace.start_loss,
        "validation": trace.estimator.validation_metrics_,
    }
    print_json(
        facts | {"stages": [_facts(trace[each], is_small) for each in stages or range(len(trace))]}
    )


def _of_model(options: argparse.Namespace) -> Trace:
    given = [name for name in PARAMETERS if name in options and name != "n_jobs"]
    for name in given + [name for name in (*LISTS, "task", "ignore") if getattr(options, name)]:
        raise ValueError(f"--{name.replace('_', '-')} is for a new fit, so leave it or MODEL out")
    model = open_model(options)
    with labelled_rows(model, options) as data:
        return Trace(model, data)


def _of_new_fit(options: argparse.Namespace) -> Trace:
    from stagewise.cli.training import prepare, read_parameters

    parameters = {"preset": "plain"} | read_parameters(options)
    with naming_file(options.data):
        data = read_file(options.data, options.target, options)
        training = prepare(data, options, parameters)
        with renumbering(data.rows):
            model = training.estimator.fit(training.X, training.y, **training.arguments)
    return Trace(model, Data(training.X, training.y, **training.arguments))


def _stages(text: str, count: int) -> range:
    match = re.fullmatch(r"(\d+)(?:-(\d+))?", text)
    if not match or not 1 <= int(match[1]) <= int(match[2] or match[1]) <= count:
        raise ValueError(
            f"--stages must be like 3 or 1-5, within the model's {count:,}; got {text!r}"
        )
    return range(int(match[1]) - 1, int(match[2] or match[1]))


def _facts(stage: TracedStage, is_small: bool) -> dict[str, Any]:
    names = ["number", "rate", "column", "threshold", "leaf_values", "loss"]
    names += ["residuals", "candidates", "predictions"] * is_small
    return {name: getattr(stage, name) for name in names}
