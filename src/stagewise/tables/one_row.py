"""One row's own features, packed as float64s, without the cost of making columns."""

import datetime
import difflib
import math
import struct
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from stagewise.tables.columns import from_objects, is_masked
from stagewise.tables.meaning import EXACT_INTEGERS, NUMBER, Meaning
from stagewise.tables.schema import Schema
from stagewise.tables.table import is_instance
from stagewise.tables.times import DAY, find_zone

_FLOAT64 = np.dtype(np.float64)
_PLAIN_NUMBERS = frozenset([float, int, bool, np.float64, np.float32, np.int64, np.int32])
_EPOCH_DAY = datetime.date(1970, 1, 1).toordinal()


class RowReader:
    """Common values take a short way. Any other goes the way of a batch, and so do all errors."""

    def __init__(self, schema: Schema) -> None:
        self.schema, self.shape = schema, (len(schema.meanings),)
        self.is_direct = schema.is_plain and not schema.dialect.blank
        self.pack = struct.Struct(f"{len(schema.feature_columns)}d").pack
        self.names: Any = schema.names or range(len(schema.meanings))
        # A row loses its columns' types, and the last digits of a huge integer beside a float.
        self.needs_columns = any(each.other or _is_huge(each) for each in schema.meanings)
        self.has_times = any(
            each.kind in ("datetime", "duration", "time") for each in schema.meanings
        )
        # For each column: None for plain numbers, the codes of labels, or a function.
        self.ways = [self._way(place) for place in range(len(schema.meanings))]

    def _way(self, place: int) -> Any:
        meaning = self.schema.meanings[place]
        if meaning == NUMBER and not self.schema.dialect.blank:
            return None
        if meaning.kind == "category" and not meaning.other:
            return {None: 0} | meaning.codes
        if meaning.kind == "unused":
            return lambda _value: (0,)
        return (
            _moment_reader(meaning.origin, meaning.zone)
            if meaning.kind == "datetime"
            else lambda _value: None
        )

    def read(self, row: Any) -> bytes:
        if type(row) is np.ndarray and self.is_direct and row.shape == self.shape:
            if row.dtype is _FLOAT64:
                return row.tobytes()
            if row.dtype.kind in "biuf":
                return row.astype(_FLOAT64).tobytes()
        features: list[Any] = []
        for place, (value, way) in enumerate(zip(self._values(row), self.ways, strict=True)):
            if way is None:
                if type(value) in _PLAIN_NUMBERS or value is None:
                    features.append(math.nan if value is None else value)
                    continue
            elif type(way) is dict:
                if type(value) in (str, int, type(None)) and value in way:
                    features.append(way[value])
                    continue
            elif found := way(value):
                features += found
                continue
            features += [
                each[0] for each in self.schema.column_features(place, from_objects([value]))
            ]
        return self.pack(*features)

    def only_row(self, X: Any) -> Any:
        """The row of a table that has one, as `read` takes it, or None if that is no gain."""
        if type(X) is np.ndarray:
            return X[0]
        if self.needs_columns:
            return None
        if is_instance(X, "pandas", "DataFrame"):
            names, values = X.columns.tolist(), X.iloc[0].to_numpy()
        elif is_instance(X, "polars", "DataFrame") and not self.has_times:  # It drops nanoseconds.
            names, values = X.columns, X.row(0)
        else:
            return None
        if names == self.schema.names or not self.schema.names:
            return values
        return dict(zip(names, values, strict=True)) if len(set(names)) == len(names) else None

    def _values(self, row: Any) -> Any:
        if type(row) is not dict and hasattr(row, "keys"):
            is_named = self.schema.names and any(isinstance(key, str) for key in row.keys())  # noqa: SIM118
            row = dict(row.items()) if is_named or isinstance(row, Mapping) else list(row)
        if type(row) is dict:
            try:
                return [row[name] for name in self.names]
            except KeyError:
                return self._by_text(row)
        shape = (len(row),) if isinstance(row, list | tuple) else None
        shape = row.shape if isinstance(row, np.ndarray) else shape
        if shape != self.shape:
            given = f"shaped {shape}" if shape else f"a {type(row).__name__}"
            raise ValueError(
                f"a row must be a dict, or a 1-D array of {self.shape[0]} values; this is {given}"
            )
        return row.tolist() if is_masked(row) else row

    def _by_text(self, row: dict[Any, Any]) -> list[Any]:
        if not self.schema.names:
            raise ValueError("the model was fitted without column names, so pass a 1-D array")
        texts = {self.schema.dialect.spelled(key): value for key, value in row.items()}
        for name in self.schema.names:
            if name not in texts:
                close = difflib.get_close_matches(name, texts.keys() - self.schema.names, 1)
                hint = f"Is {close[0]!r} misspelt?" if close else "Give None if it is missing."
                raise ValueError(f"the row lacks column {name!r}. {hint}")
        return [texts[name] for name in self.schema.names]


def _is_huge(meaning: Meaning) -> bool:
    labels = (label for label in meaning.codes if isinstance(label, int))
    return bool(meaning.kind == "number" and meaning.origin) or any(
        abs(each) > EXACT_INTEGERS for each in labels
    )


def _moment_reader(origin: int, zone_name: str | None) -> Callable[[Any], Any]:
    zone = find_zone(zone_name) if zone_name else None

    def read(value: Any) -> Any:
        if type(value) is datetime.date:
            value = datetime.datetime(value.year, value.month, value.day)
        if (
            not isinstance(value, datetime.datetime)
            or value != value
            or (value.tzinfo is None) != (zone is None)
        ):
            return None
        fraction = (value.microsecond * 1000 + getattr(value, "nanosecond", 0)) / 1e9
        local = value.astimezone(zone) if zone else value
        within = local.hour * 3600 + local.minute * 60 + local.second
        seconds = (local.toordinal() - _EPOCH_DAY) * DAY + within
        seconds -= int(local.utcoffset().total_seconds()) if zone else 0  # type: ignore[union-attr]
        return (
            seconds - origin + fraction,
            local.month,
            local.day,
            local.weekday(),
            local.hour,
            within,
        )

    return read
