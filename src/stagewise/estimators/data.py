"""Rows as users give them, and the same rows checked."""

import sys
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from stagewise.losses.base import Loss
from stagewise.runtime.collective import Collective
from stagewise.runtime.row_errors import refuse_rows
from stagewise.runtime.spans import FloatMatrix, Floats, Integers
from stagewise.tables.columns import Column, as_labels, canonical
from stagewise.tables.table import Table, as_table
from stagewise.tables.targets import as_floats, read_amounts, row_columns, row_values


@dataclass(frozen=True, eq=False)
class Data:
    """The fields have the names of `fit`'s arguments, which end in `suffix`."""

    X: Any
    y: Any
    sample_weight: Any = None
    groups: Any = None
    time: Any = None
    exposure: Any = None
    offset: Any = None
    event: Any = None
    suffix: str = ""

    @property
    def given(self) -> list[str]:
        return [name for name, each in vars(self).items() if each is not None and name != "suffix"]

    def column_names(self) -> dict[str, list[str]]:
        """What the columns were called that came as a series or a frame, beside `X`."""
        names = {name: _names_of(getattr(self, name)) for name in self.given if name != "X"}
        return {name: each for name, each in names.items() if each}


def _names_of(values: Any) -> list[str]:
    if isinstance(values, Table):
        return list(map(str, values.names or ()))
    names = getattr(values, "column_names", getattr(values, "columns", None))
    names = list([getattr(values, "name", None)] if names is None else names)
    return names if all(isinstance(name, str) and name for name in names) else []


@dataclass(frozen=True, eq=False)
class Checked:
    """Those of the rows that have any weight. `kept` numbers them, unless they are all."""

    table: Table
    y: list[Column]
    suffix: str
    columns: dict[str, Column]  # Any of groups, time and event.
    weights: Floats | None = None
    exposure: Floats | None = None
    offsets: FloatMatrix | None = None
    kept: Integers | None = None
    names: dict[str, list[str]] = field(default_factory=dict)

    def name(self, argument: str) -> str:
        return argument + self.suffix

    def where(self, amounts: Floats | None, argument: str, shards: Collective) -> "Checked":
        """Less the rows whose amount is zero."""
        if amounts is None or not any(shards.gather(not amounts.all())):
            return self
        rows = np.flatnonzero(amounts)
        if not any(shards.gather(len(rows))):
            raise ValueError(f"{argument} is zero for all rows: some weights must be above zero")
        arrays = {name: getattr(self, name) for name in ("weights", "exposure", "offsets")}
        return replace(
            self,
            table=self.table.take(rows),
            y=[column.take(rows) for column in self.y],
            columns={name: column.take(rows) for name, column in self.columns.items()},
            kept=rows if self.kept is None else self.kept[rows],
            **{name: each.take(rows, -1) for name, each in arrays.items() if each is not None},
        )

    def group_numbers(self, shards: Collective) -> Integers | None:
        if "groups" not in self.columns:
            return None
        groups = as_labels(self.columns["groups"])
        if shards.size == 1:
            return groups.codes
        labels = [canonical(label) for label in groups.labels]
        known = dict.fromkeys(label for part in shards.gather(labels) for label in part)
        numbers = {label: number for number, label in enumerate(known)}
        return groups.spread([numbers[label] for label in labels], -1).astype(np.int64)


def check_data(data: Data, shards: Collective) -> Checked:
    suffix = data.suffix
    if data.y is None:
        raise ValueError(f"fit requires y{suffix} to be passed, but the target y{suffix} is None")
    table = as_table(data.X)
    count, shape = table.row_count, (int(shards.position(table.row_count)[1]), table.column_count)
    for size, unit in zip(shape, ("sample", "feature"), strict=True):
        if not size:
            raise ValueError(
                f"X{suffix} has 0 {unit}(s) (shape={shape}) while a minimum of 1 is required."
            )
    is_sparse = "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(data.y)
    others = [name for name in ("groups", "time", "event") if name in data.given]
    rows = Checked(
        table,
        row_columns(data.y.toarray() if is_sparse else data.y, f"y{suffix}", count),
        suffix,
        {name: row_values(getattr(data, name), name + suffix, count) for name in others},
        read_amounts(data.sample_weight, f"sample_weight{suffix}", count),
        read_amounts(data.exposure, f"exposure{suffix}", count),
        read_offsets(data.offset, f"offset{suffix}", count),
        names=data.column_names(),
    )
    for column in rows.y if rows.exposure is not None else []:
        impossible = (rows.exposure == 0) & (as_floats(column, f"y{suffix}") != 0)
        refuse_rows(impossible, f"exposure{suffix} is 0 but y{suffix} is not")
    rows = rows.where(rows.weights, rows.name("sample_weight"), shards)
    return rows.where(rows.exposure, rows.name("exposure"), shards)


def read_offsets(offset: Any, name: str, count: int) -> FloatMatrix | None:
    if offset is None:
        return None
    columns = row_columns(np.full(count, offset) if np.isscalar(offset) else offset, name, count)
    return np.array([as_floats(column, name) for column in columns])


def check_offsets(offsets: FloatMatrix | None, name: str, loss: Loss, is_needed: bool) -> None:
    if offsets is None and is_needed:
        raise ValueError(f"the model is fitted with an offset, so it needs {name} for these rows")
    widths = {"ordinal": {1}, "sort": {1, loss.outputs}}.get(loss.link_name, {loss.outputs})
    if offsets is not None and len(offsets) not in widths:
        raise ValueError(f"{name} must have {max(widths)} column(s), but has {len(offsets)}")
