"""What one column means, and the way from its values to features."""

import datetime
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from stagewise.runtime.collective import Collective
from stagewise.tables.categories import (
    MISSING_WORDS,
    apply_codes,
    learn_codes,
    looks_measured,
    parse_numbers,
)
from stagewise.tables.columns import Column, Label, Labels, Numbers, as_labels
from stagewise.tables.times import CALENDAR_PARTS, Times, times_from_objects

Kind = Literal["number", "category", "datetime", "duration", "time", "unused"]
EXACT_INTEGERS = 2**53
ORIGIN_SAMPLE = 1 << 16


@dataclass(frozen=True)
class Meaning:
    """An unused column had nothing to learn from: no values, or a different label in each row."""

    kind: Kind
    codes: dict[Label, int] = field(default_factory=dict)
    origin: int = 0  # Subtracted from times and huge integers before they become floats.
    zone: str | None = None
    # If not 0, the labels are another booster's codes, and any other number gets this code.
    other: int = 0

    @property
    def category_counts(self) -> list[int]:
        """For each of the column's features: how many codes it has, or -1 for a number."""
        if self.kind == "category":
            return [max(self.other, *self.codes.values())]
        return [-1] * (1 + len(CALENDAR_PARTS) * (self.kind == "datetime"))


NUMBER, UNUSED = Meaning("number"), Meaning("unused")


def has_huge_integers(values: Any, shards: Collective) -> bool:
    is_wide = isinstance(values, np.ndarray) and values.dtype.kind in "iu" and values.itemsize == 8
    huge = is_wide and max(int(values.max(initial=0)), -int(values.min(initial=0))) > EXACT_INTEGERS
    return any(shards.gather(huge))


def interpret(column: Column, shards: Collective) -> Column:
    column = _like_other_shards(column, shards)
    if not isinstance(column, Labels) or not any(shards.gather(looks_measured(column))):
        return column
    try:
        return parse_numbers(column)
    except ValueError as error:
        raise ValueError(f"{error}. If these are labels, list it in categorical_features") from None


def _like_other_shards(column: Column, shards: Collective) -> Column:
    """A column of objects takes its form from its values, of which a shard may have none."""
    if shards.size == 1:
        return column
    is_blank = bool(column.missing().all())
    forms = shards.gather(None if is_blank else column.take(np.arange(0)))
    if any(isinstance(form, Labels) for form in forms):
        return as_labels(column)
    form, rows = next(filter(None, forms), None), len(column.missing())
    if not is_blank:
        return column
    if isinstance(form, Times):
        zeros = np.zeros(rows, np.int64)
        return replace(form, seconds=zeros, nanoseconds=zeros, gaps=column.missing())
    return Numbers(
        np.zeros(rows, form.values.dtype if isinstance(form, Numbers) else float), column.missing()
    )


def learn_meaning(column: Column, max_bins: int, shards: Collective) -> Meaning:
    if isinstance(column, Labels):
        codes = learn_codes(column, max_bins, shards)
        return Meaning("category", codes) if codes else UNUSED
    if isinstance(column, Numbers) and not has_huge_integers(column.values, shards):
        is_empty = (
            column.take(np.arange(min(1, len(column.values)))).missing().all()
            and column.missing().all()
        )
        return UNUSED if all(shards.gather(is_empty)) else NUMBER
    values = column.values if isinstance(column, Numbers) else column.seconds
    present = shards.joined(values[~column.missing()], ORIGIN_SAMPLE)
    if not len(present):
        return UNUSED
    # The median, since a stand-in such as -1 or 9999-12-31 may lie far from all real values.
    origin = int(np.partition(present, len(present) // 2)[len(present) // 2])
    if isinstance(column, Numbers):
        return Meaning("number", origin=origin)
    return Meaning(column.kind, origin=origin, zone=column.zone)


def to_features(column: Column, meaning: Meaning) -> list[NDArray[Any]]:
    if meaning.kind == "unused":
        return [np.zeros(len(column.missing()), np.uint8)]
    if meaning.other:
        return [_apply_foreign_codes(column, meaning)]
    if meaning.kind == "category":
        return [apply_codes(as_labels(column), meaning.codes)]
    if meaning.kind == "number" and not isinstance(column, Times):
        return [
            _shifted(
                parse_numbers(column) if isinstance(column, Labels) else column, meaning.origin
            )
        ]
    if column.missing().all():
        return [np.full(len(column.missing()), np.nan)] * len(meaning.category_counts)
    times = parse_times(column, meaning) if isinstance(column, Labels) else column
    if not isinstance(times, Times) or times.kind != meaning.kind:
        now = times.kind if isinstance(times, Times) else "number"
        raise ValueError(f"it held {meaning.kind} values in training, but now holds {now} values")
    if (times.zone is None) != (meaning.zone is None):
        raise ValueError(
            f"its time zone was {meaning.zone} in training and is {times.zone} now, "
            "so the times cannot be compared"
        )
    calendar = times.calendar(meaning.zone) if meaning.kind == "datetime" else []
    return [times.since(meaning.origin), *calendar]


def _apply_foreign_codes(column: Column, meaning: Meaning) -> NDArray[Any]:
    if not isinstance(column, Numbers):
        raise ValueError(
            "the imported model knows its categories only by their codes, so pass those: in "
            "pandas, column.cat.codes under the categories of the training data"
        )
    codes = apply_codes(as_labels(column), meaning.codes)
    return np.where((codes == 0) & ~column.missing(), np.int32(meaning.other), codes)


def _shifted(column: Numbers, origin: int) -> NDArray[Any]:
    if not origin:
        return column.values if column.gaps is None else column.floats()
    if column.values.dtype.kind == "f":
        return column.floats() - float(origin)
    # In two halves, each exact, since the difference may not fit in 64 bits.
    values = column.values if column.values.itemsize == 8 else column.values.astype(np.int64)
    high, low = (values >> 32).astype(float) - (origin >> 32), (values & 0xFFFFFFFF).astype(float)
    return Numbers(high * 2.0**32 + (low - (origin & 0xFFFFFFFF)), column.gaps).floats()


def parse_times(column: Labels, meaning: Meaning) -> Times:
    """Times that are held as categories, or as ISO 8601 text, as in JSON."""
    blank = [
        isinstance(label, str) and label.strip().lower() in MISSING_WORDS for label in column.labels
    ]
    column = Labels(np.where(column.spread(blank, True), -1, column.codes), column.labels).used()
    parser = datetime.time if meaning.kind == "time" else datetime.datetime
    try:
        values = [
            parser.fromisoformat(label) if isinstance(label, str) else label
            for label in column.labels
        ]
        return times_from_objects(values).take(column.codes)
    except (ValueError, AttributeError) as error:
        raise ValueError(
            f"it held {meaning.kind} values in training, but now holds text: {error}"
        ) from None
