"""`stagewise report`."""

import argparse

from stagewise.cli.labelled import labelled_rows, open_model
from stagewise.cli.output import check_destination
from stagewise.estimators.description import printable
from stagewise.inspection.assessment import Assessment
from stagewise.inspection.reporting import write_report


def run(options: argparse.Namespace) -> None:
    check_destination(options.out, [options.model, options.data])
    model = open_model(options)
    with labelled_rows(model, options) as data:
        found = Assessment(model, data)
    for heading, text in write_report(found, options.out):
        print(printable(f"{heading}. {text}"))
    print(printable(f"Wrote {options.out}"))
