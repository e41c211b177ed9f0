"""What `predict` and `explain` share: a file's rows, a batch at a time, to a table of results."""

import argparse
from collections.abc import Callable, Iterator
from typing import Any

import polars as pl

from stagewise.cli.labelled import read_columns
from stagewise.cli.output import check_destination, write_table
from stagewise.cli.reading import DataFile, naming_file, read_batches
from stagewise.estimators.base import Booster
from stagewise.runtime.row_errors import renumbering

# From a batch, its features and its offset to results. The column "row" says whose each is.
Answer = Callable[[DataFile, pl.DataFrame, Any], dict[str, Any]]


def answer_file(model: Booster, options: argparse.Namespace, answer: Answer) -> None:
    check_destination(options.out, [options.model, options.data])
    schema = model._model.schema
    offsets = options.offset or model.argument_names_.get("offset", [])
    if model._model.needs_offset and not offsets:
        raise ValueError("the model is fitted with an offset: name its column with --offset")

    def results() -> Iterator[pl.DataFrame]:
        wanted = [] if schema.dialect.joins_words else schema.names or []
        with naming_file(options.data):
            for data in read_batches(options.data, wanted, options):
                kept = data.find_all(options.keep)
                others = {*kept, *map(data.find, offsets)}
                X = data.read_for(schema, others)
                offset = read_columns(data, offsets) if offsets else None
                with renumbering(data.rows):
                    found = answer(data, X, offset)
                rows = found.pop("row", slice(None))
                for name in found.keys() & {data.names[place] for place in kept}:
                    raise ValueError(f"--keep {name!r} has the name of a column of the output")
                yield pl.DataFrame(
                    {data.names[place]: data.raw(place)[rows] for place in kept} | found
                )

    write_table(results(), options.out, options.json)


def as_series(values: Any) -> Any:
    return pl.Series(list(map(str, values)), dtype=pl.String) if values.dtype == object else values
