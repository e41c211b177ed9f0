"""`stagewise export`."""

import argparse

from stagewise.cli.labelled import open_model
from stagewise.cli.output import check_destination
from stagewise.interchange.exporting import export


def run(options: argparse.Namespace) -> None:
    check_destination(options.out, [options.model])
    keep = [name for item in options.keep for name in item.split(",")]
    given = {"table": options.table, "prefix": options.prefix, "keep": keep}
    export(open_model(options), options.out, **{name: each for name, each in given.items() if each})
