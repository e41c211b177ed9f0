"""From a fitted estimator to a `Program`: the one place where exports learn what a model means."""

from functools import cache
from typing import Any

import numpy as np

from stagewise.estimators.base import Booster
from stagewise.estimators.description import output_names
from stagewise.interchange.program import (
    NAN,
    Input,
    InputKind,
    Program,
    Step,
    Trees,
    exp,
    if_above,
    in_order,
)
from stagewise.interchange.thresholds import largest_passing
from stagewise.kernels.derived import CODE_BITS, cross_value
from stagewise.losses.base import Loss
from stagewise.model.model import Model
from stagewise.tables.columns import canonical
from stagewise.tables.derived import Cross, derived_features
from stagewise.tables.meaning import Meaning
from stagewise.tables.times import DAY, find_zone


def lower(estimator: Booster, takes_zones: bool) -> Program:
    model = estimator._model
    schema, outputs = model.schema, model.loss.outputs
    inputs = [Input(schema.label(place), _kind(each)) for place, each in enumerate(schema.meanings)]
    trees = _trees(model, _Features(model, takes_zones))
    scores = [Step("score", place=each) for each in range(outputs)]
    if model.needs_offset:
        count = 1 if model.loss.link_name in ("ordinal", "sort") else outputs
        names = ["offset"] if count == 1 else [f"offset_{place}" for place in range(count)]
        offsets = [Step("input", place=len(inputs) + place) for place in range(count)]
        inputs += [Input(name, "number") for name in names]
        scores = [score + offsets[place % count] for place, score in enumerate(scores)]
    if len({each.name for each in inputs}) < len(inputs):
        raise ValueError("an export names the offset 'offset', which is a column's name too")
    named, classes = _outputs(estimator, _link(model.loss, scores), scores)
    before = in_order(trees.features, [])
    is_matrix = (
        not schema.names
        and not model.needs_offset
        and all(each.kind == "number" for each in inputs)
    )
    return Program(
        inputs, trees, before, in_order(list(named.values()), before), named, classes, is_matrix
    )


def _kind(meaning: Meaning) -> InputKind:
    if meaning.kind in ("datetime", "time"):
        return meaning.kind
    is_text = meaning.kind == "unused" or any(isinstance(label, str) for label in meaning.codes)
    return "text" if is_text else "number"


class _Features:
    def __init__(self, model: Model, takes_zones: bool) -> None:
        self.schema, self.takes_zones = model.schema, takes_zones
        self.derived = derived_features(model.derivations)
        self.step, self.column = cache(self._step), cache(self._column)

    def _step(self, feature: int) -> Step:
        columns = self.schema.feature_columns
        if feature < len(columns):
            column, part = self.schema.locate(feature)
            steps = self.column(column)
            if part >= len(steps):
                raise ValueError(
                    f"column {self.schema.label(column)!r} is in the time zone "
                    f"{self.schema.meanings[column].zone}, whose clock changes an export cannot "
                    "follow: fit with local times that have no zone"
                )
            return steps[part]
        derivation, row = self.derived[feature - len(columns)]
        parts = list(map(self.step, derivation.features))
        if isinstance(derivation, Cross):  # Its rounding is moved to the thresholds.
            first, second = (
                (part - centre) / scale
                for part, centre, scale in zip(
                    parts, derivation.centres, derivation.scales, strict=True
                )
            )
            return first + second
        key = parts[0] if len(parts) == 1 else parts[0] * 2**CODE_BITS + parts[1]
        figures = derivation.table[row].astype(np.float32).tolist()
        return Step("look_up", (key,), keys=derivation.keys.tolist(), values=figures)

    def _column(self, column: int) -> list[Step]:
        meaning, name = self.schema.meanings[column], self.schema.label(column)
        if _kind(meaning) == "text":
            texts = {str(label): code for label, code in meaning.codes.items()}
            texts |= {
                label: code for label, code in meaning.codes.items() if isinstance(label, str)
            }
            codes = sorted(texts.items())
            return [
                Step(
                    "code",
                    place=column,
                    keys=[each[0] for each in codes],
                    values=[*(each[1] for each in codes), 0],
                )
            ]
        value, dialect = Step("input", place=column), self.schema.dialect
        if dialect.blank and (
            meaning.kind == "number" or (meaning.other and dialect.absent_is_missing)
        ):
            value = if_above(
                value, dialect.blank[1], value, if_above(dialect.blank[0], value, value, NAN)
            )
        if meaning.kind == "category":
            return [_number_code(value, meaning, name)]
        if meaning.kind == "number" and meaning.origin:
            raise ValueError(f"column {name!r} holds integers beyond 2**53, which exports cannot")
        if meaning.zone and not self.takes_zones:
            raise ValueError(
                f"column {name!r} has a time zone, which SQL's engines read differently"
            )
        shift = find_zone(meaning.zone or "UTC").utcoffset(None)
        if meaning.kind != "datetime" or shift is None:
            return [value - meaning.origin]
        return [value - meaning.origin, *_calendar(value + shift.total_seconds())]


def _number_code(value: Step, meaning: Meaning, name: str) -> Step:
    labels: list[Any] = sorted(meaning.codes)
    if any(float(label) != label for label in labels):
        raise ValueError(f"column {name!r} has labels beyond 2**53, which exports cannot hold")
    codes = [*map(meaning.codes.__getitem__, labels), meaning.other]
    found = Step("look_up", (value,), keys=list(map(float, labels)), values=list(map(float, codes)))
    return if_above(value, 0, found, if_above(1, value, found, 0)) if meaning.other else found


def _calendar(seconds: Step) -> list[Step]:
    """`CALENDAR_PARTS`. Years start in March here, so that a leap day is a year's last."""
    days = seconds // DAY
    within = (seconds - days * DAY) // 1
    in_century = ((days + 719_468) * 4 + 3) % 146_097 // 4
    in_year = (in_century * 4 + 3) % 1461 // 4 * 5 + 2
    month = (in_year // 153 + 2) % 12 + 1
    return [month, in_year % 153 // 5 + 1, (days + 3) % 7, within // 3600, within]


def _trees(model: Model, features: _Features) -> Trees:
    forest, predictor = model.forest, model.predictor
    splits, count = predictor.trees.splits, len(forest.split_counts)
    owners, thresholds = np.repeat(np.arange(count), forest.split_counts), forest.thresholds.copy()
    crosses = [
        len(model.schema.feature_columns) + place
        for place, (each, _) in enumerate(features.derived)
        if isinstance(each, Cross)
    ]
    is_crossed = np.isin(forest.features, crosses)
    distinct, places = np.unique(thresholds[is_crossed], return_inverse=True)
    passes = lambda sums: cross_value(sums, 0.0, (0.0, 0.0, 1.0, 1.0)) <= distinct  # noqa: E731
    if len(distinct):
        thresholds[is_crossed] = largest_passing(passes, len(distinct))[places]
    firsts, counts = forest.starts[:-1], model.category_counts
    left, right = (
        np.where(
            splits[side] < 0, splits[side] - firsts[owners] - owners, splits[side] + firsts[owners]
        )
        for side in ("left", "right")
    )
    return Trees(
        list(map(features.step, predictor.used.tolist())),
        np.where(forest.split_counts, firsts, -1 - firsts - np.arange(count)),
        np.arange(count) % model.trees_per_stage,
        splits["feature"].astype(np.int64),
        thresholds,
        forest.missing_right.astype(bool),
        {
            split: np.flatnonzero(
                forest.right_codes(split)[: counts[forest.features[split]] + 1]
            ).tolist()
            for split in np.flatnonzero(forest.set_sizes).tolist()
        },
        left,
        right,
        forest.values.T,
        model.baseline,
    )


def _logistic(score: Step) -> Step:
    return 1 / (exp(0 - score) + 1)


def _link(loss: Loss, scores: list[Step]) -> list[Step]:
    if loss.link_name in ("exp", "labels"):
        return list(map(exp if loss.link_name == "exp" else _logistic, scores))
    if loss.link_name in ("logistic", "ordinal"):
        above = list(map(_logistic, scores))
        return [_logistic(0 - scores[0]), *map(Step.__sub__, above, above[1:]), above[-1]]
    if loss.link_name == "softmax":
        peak = _highest(scores)[0]
        powers = [exp(score - peak) for score in scores]
        total = _sum(powers)
        return [power / total for power in powers]
    if loss.link_name == "sort":
        return list(map(_sorted(scores).__getitem__, np.argsort(np.argsort(loss.parameters))))
    return scores


def _sum(steps: list[Step]) -> Step:
    return steps[0] if len(steps) == 1 else _sum(steps[::2]) + _sum(steps[1::2])


def _highest(steps: list[Step], first: int = 0) -> tuple[Step, Any]:
    """The highest value, and its first place."""
    if len(steps) == 1:
        return steps[0], first
    half = len(steps) // 2
    (one, place) = _highest(steps[:half], first)
    (other, later) = _highest(steps[half:], first + half)
    return if_above(other, one, other, one), if_above(other, one, later, place)


def _sorted(steps: list[Step]) -> list[Step]:
    """By rounds of swapping neighbours."""
    steps = list(steps)
    for turn in range(len(steps)):
        for place in range(turn % 2, len(steps) - 1, 2):
            one, other = steps[place : place + 2]
            steps[place : place + 2] = (
                if_above(one, other, other, one),
                if_above(one, other, one, other),
            )
    return steps


def _outputs(
    estimator: Booster, linked: list[Step], scores: list[Step]
) -> tuple[dict[str, Step], list[Any] | None]:
    loss, names = estimator._model.loss, output_names(estimator)
    if not loss.is_for_classes:
        keys = ["prediction"] if len(linked) == 1 else [f"prediction_{name}" for name in names]
        return dict(zip(keys, linked, strict=True)), None
    if loss.link_name == "labels":
        decisions = {
            f"prediction_{name}": if_above(score, 0, 1, 0)
            for name, score in zip(names, scores, strict=True)
        }
        return decisions | {
            f"probability_{name}": each for name, each in zip(names, linked, strict=True)
        }, None
    classes = vars(estimator)["classes_"].tolist()
    place = (
        if_above(scores[0], 0, 1, 0)
        if len(scores) == 1
        else _highest(linked if loss.link_name == "ordinal" else scores)[1]
    )
    chances = {f"probability_{label}": each for label, each in zip(classes, linked, strict=True)}
    if len(chances) < len(classes):
        raise ValueError("two of the classes are spelled alike, so an export cannot name them")
    return {"prediction": place} | chances, list(map(canonical, classes))
