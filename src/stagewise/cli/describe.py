"""`stagewise describe`."""

import argparse

from stagewise.cli.labelled import open_model
from stagewise.cli.output import print_json
from stagewise.estimators.description import summarise


def run(options: argparse.Namespace) -> None:
    model = open_model(options)
    description = summarise(model)
    if options.json:
        print_json(description.facts | {"parameters": model.params_})
    else:
        print(description)
