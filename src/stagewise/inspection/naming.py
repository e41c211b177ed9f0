"""Features, values and splits in the user's own terms."""

from typing import Any, NamedTuple

import numpy as np

from stagewise.kernels.derived import CROSS_STEPS
from stagewise.model.model import Model
from stagewise.runtime.spans import Floats
from stagewise.tables.derived import Cross, Derivation, derived_features
from stagewise.tables.features import Features
from stagewise.tables.meaning import Meaning
from stagewise.tables.schema import Schema
from stagewise.tables.times import CALENDAR_PARTS

OTHER_LABELS = "(other or missing)"
LABELS_SHOWN = 4


def column_values(schema: Schema, features: Features, column: int) -> Floats:
    meaning = schema.meanings[column]
    values = features.vector(int(np.searchsorted(schema.feature_columns, column))).astype(float)
    if meaning.kind in ("category", "unused"):
        return np.where(values > 0, values, np.nan)
    return np.asarray(values + meaning.origin)


def labels_by_code(meaning: Meaning) -> list[Any]:
    labels: dict[int, Any] = {0: OTHER_LABELS}
    for label, code in meaning.codes.items():
        labels[code] = "(rare labels)" if code in labels else label
    return [labels.get(code, OTHER_LABELS) for code in range(max(labels) + 1)]


def shown_values(meaning: Meaning, values: Floats) -> list[Any]:
    """From `column_values`. A missing one is None."""
    is_known = np.isfinite(values) if meaning.kind != "number" else ~np.isnan(values)
    whole = np.where(is_known, values, 0)
    if meaning.kind == "category":
        shown = np.array(labels_by_code(meaning), object)[whole.astype(int)].tolist()
    elif meaning.kind in ("datetime", "time"):
        texts = whole.clip(-1e13, 1e13).astype("M8[s]").astype(str).tolist()
        is_date = meaning.kind == "datetime"
        shown = [
            text.removesuffix("T00:00:00").replace("T", " ") if is_date else text[-8:]
            for text in texts
        ]
    else:
        shown = whole.tolist()
    return [value if known else None for value, known in zip(shown, is_known.tolist(), strict=True)]


def short(value: Any, digits: int = 5) -> str:
    if value is None:
        return "missing"
    if isinstance(value, tuple):
        more = f", and {len(value) - LABELS_SHOWN} more" * (len(value) > LABELS_SHOWN)
        return "{" + ", ".join(map(str, value[:LABELS_SHOWN])) + more + "}"
    if not isinstance(value, float):
        return str(value)
    return f"{value:.0f}" if 10**digits <= abs(value) < 1e15 else f"{value + 0.0:.{digits}g}"


class Question(NamedTuple):
    """What a split asks. Rows go left at or below a threshold, or if their label is in a tuple."""

    column: str
    threshold: Any

    def __str__(self) -> str:
        if isinstance(self.threshold, float) and self.threshold == np.inf:
            return f"{self.column} is not missing"
        relation = "in" if isinstance(self.threshold, tuple) else "<="
        return f"{self.column} {relation} {short(self.threshold)}"


class Namer:
    def __init__(self, model: Model) -> None:
        self.model, self.schema = model, model.schema
        self.derived = derived_features(model.derivations)

    def _column(self, feature: int) -> tuple[str, Meaning, int]:
        """Its name, its meaning, and which of its features this is."""
        column, part = self.schema.locate(feature)
        return self.schema.label(column), self.schema.meanings[column], part

    def by_threshold(self, feature: int, thresholds: Floats) -> list[Question]:
        if feature >= len(self.schema.feature_columns):
            return self._derived(
                *self.derived[feature - len(self.schema.feature_columns)], thresholds
            )
        name, meaning, part = self._column(feature)
        if part:
            return [
                Question(f"{name} ({CALENDAR_PARTS[part - 1]})", each)
                for each in thresholds.tolist()
            ]
        shown = shown_values(meaning, thresholds + meaning.origin)
        return [Question(name, np.inf if each is None else each) for each in shown]

    def by_codes(self, feature: int, left_codes: Any) -> Question:
        name, meaning, _ = self._column(feature)
        labels = labels_by_code(meaning)
        return Question(
            name, tuple(labels[code] for code in sorted(left_codes, key=lambda code: not code))
        )

    def _derived(self, derivation: Derivation, row: int, thresholds: Floats) -> list[Question]:
        names = [self.feature_name(each) for each in derivation.features]
        if isinstance(derivation, Cross):
            sign = "+" if derivation.scales[1] > 0 else "-"
            name = f"{names[0]} {sign} {names[1]} (standardised)"
            return [Question(name, each) for each in (thresholds / CROSS_STEPS).tolist()]
        if len(names) == 2 or len(derivation.keys) > 100:
            is_count = len(names) == 1 and row == derivation.width - 1
            name = " with ".join(names) + (" (rows)" if is_count else " (mean target)")
            return [Question(name, each) for each in thresholds.tolist()]
        figures, feature = derivation.table[row, :-1].astype(np.float32), derivation.features[0]
        return [
            self.by_codes(feature, derivation.keys[figures <= each].tolist()) for each in thresholds
        ]

    def feature_name(self, feature: int) -> str:
        name, _, part = self._column(feature)
        return f"{name} ({CALENDAR_PARTS[part - 1]})" if part else name

    def of_split(self, split: int) -> Question:
        forest = self.model.forest
        feature = int(forest.features[split])
        if not forest.set_sizes[split]:
            return self.by_threshold(feature, forest.thresholds[split : split + 1])[0]
        goes_right = forest.right_codes(split)[: self.schema.category_counts[feature] + 1]
        return self.by_codes(feature, np.flatnonzero(~goes_right).tolist())
