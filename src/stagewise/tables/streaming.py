"""A table on disk, read a batch at a time into columns, which `runtime.spill` keeps on disk too."""

import os
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from stagewise.tables.columns import Column, Labels, Numbers
from stagewise.tables.parquet import INDEX_NAMES, reading_parquet, scan_parquet
from stagewise.tables.table import Table, as_column, check_size, is_instance

CELLS_PER_BATCH = 1 << 22
MOST_LABELS = 1 << 21  # In a column. They are held in memory.


def read_source(source: Any) -> Table:
    with reading_parquet(source if isinstance(source, str | os.PathLike) else "X"):
        names, count, batches = _open(source)
        check_size(count, len(names))
        spools, done = [_Spool(name, count) for name in names], 0
        for batch in batches:
            for spool, series in zip(spools, batch.head(max(count - done, 0)), strict=True):
                spool.add(
                    as_column(
                        series.cast(pl.Float64) if series.dtype.is_decimal() else series, "X"
                    ),
                    done,
                )
            done += len(batch)
    if done != count:
        raise ValueError(f"X had {count:,} rows when they were counted, and {done:,} when read")
    return Table(count, len(names), [spool.finish() for spool in spools].__getitem__, names)


def _open(source: Any) -> tuple[list[str], int, Iterator[pl.DataFrame]]:
    if is_instance(source, "pyarrow.dataset", "Dataset"):
        names = _without_index(source.schema.names)
        size = max(1024, CELLS_PER_BATCH // max(len(names), 1))
        batches = source.to_batches(
            columns=names, batch_size=size, batch_readahead=1, fragment_readahead=1
        )
        return names, source.count_rows(), map(pl.DataFrame, batches)
    table = source if isinstance(source, pl.LazyFrame) else scan_parquet(source)
    names = _without_index(table.collect_schema().names())
    size = max(1024, CELLS_PER_BATCH // max(len(names), 1))
    count = table.select(pl.len()).collect(engine="streaming").item()
    return names, count, table.select(pl.selectors.by_name(names)).collect_batches(chunk_size=size)


def _without_index(names: list[str]) -> list[str]:
    return [name for name in names if not name.startswith(INDEX_NAMES)]


class _Spool:
    """One column. Its form is that of the first batch to have a value, as others have none."""

    def __init__(self, name: str, count: int) -> None:
        self.name, self.count = name, count
        self.whole: Any = None
        self.labels: dict[Any, int] = {}
        self.blanks: list[slice] = []

    def add(self, column: Column, first: int) -> None:
        missing = column.missing()
        rows = slice(first, first + len(missing))
        if missing.all():
            self.blanks.append(rows)
            return
        if isinstance(column, Labels):
            codes = [self.labels.setdefault(label, len(self.labels)) for label in column.labels]
            column = replace(column, codes=column.spread(codes, -1).astype(np.int32))
            if len(self.labels) > MOST_LABELS:
                raise ValueError(
                    f"column {self.name!r} has over {MOST_LABELS:,} labels, as an id would: "
                    "leave it out"
                )
        self.whole = self.whole or replace(column, **dict.fromkeys(_arrays(column)))  # type: ignore[arg-type]
        for name, part in _arrays(column).items():
            self._array(name, part.dtype)[rows] = part

    def _array(self, name: str, kind: Any) -> Any:
        if getattr(self.whole, name) is None:
            self.whole = replace(self.whole, **{name: np.zeros(self.count, kind)})
        return getattr(self.whole, name)

    def finish(self) -> Column:
        if self.whole is None:
            return Numbers(np.full(self.count, np.nan, np.float32))
        for rows in self.blanks:
            if isinstance(self.whole, Labels):
                self.whole.codes[rows] = -1
            elif isinstance(self.whole, Numbers) and self.whole.values.dtype.kind == "f":
                self.whole.values[rows] = np.nan
            else:
                self._array("gaps", bool)[rows] = True
        return (
            replace(self.whole, labels=list(self.labels))
            if isinstance(self.whole, Labels)
            else self.whole
        )


def _arrays(column: Column) -> dict[str, Any]:
    return {name: each for name, each in vars(column).items() if isinstance(each, np.ndarray)}
