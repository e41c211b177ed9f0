"""What is drawn, apart from how: the report's page and Matplotlib both take these."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from stagewise.estimators.base import Booster
from stagewise.estimators.description import output_names
from stagewise.inspection.explanation import Explanation
from stagewise.inspection.naming import short
from stagewise.losses.base import Truth
from stagewise.runtime.spans import FloatMatrix, Floats

CALIBRATION_BINS = 10
MOST_LABELS = 12


@dataclass(frozen=True, eq=False)
class Series:
    label: str
    x: Floats
    y: Floats
    style: Literal["line", "points", "guide"] = "line"


@dataclass(frozen=True, eq=False)
class Plot:
    x_label: str
    y_label: str
    series: list[Series]
    note: str = ""
    x_is_time: bool = False  # In seconds since 1970.


@dataclass(frozen=True, eq=False)
class Bars:
    label: str
    names: list[str]
    values: Floats
    starts: Floats | None = field(default=None)  # If not 0.


def history(estimator: Booster) -> Plot:
    curves = {name: estimator.history_[f"{name}_loss"] for name in ("training", "validation")}
    series = [
        Series(name, np.arange(1.0, len(curve) + 1), curve)
        for name, curve in curves.items()
        if curve is not None
    ]
    if curves["validation"] is None:
        note = "There were no validation rows, and a training loss says nothing about new data."
    elif estimator.params_["validation_fraction"]:
        note = "From the search for the number of stages, before the fit on all rows."
    else:
        note = ""
    return Plot("stage", "mean loss", series, note)


def importance(estimator: Booster, top: int) -> Bars:
    shares, schema = estimator.feature_importances_, estimator._model.schema
    leaders = np.argsort(-shares, kind="stable")[:top]
    return Bars("share of the gain", [schema.label(place) for place in leaders], shares[leaders])


def effects_of(explanation: Explanation, output: int) -> FloatMatrix:
    return explanation.values if explanation.values.ndim == 2 else explanation.values[:, :, output]


def _effect_label(explanation: Explanation, output: int) -> str:
    return "effect on the raw score" + f" of {explanation.output_names[output]}" * (
        explanation.values.ndim == 3
    )


def dependence(explanation: Explanation, column: int, output: int) -> Plot | Bars:
    """Each row's SHAP value against its value, or the commonest labels' means."""
    effects, values = effects_of(explanation, output)[:, column], explanation.numbers(column)
    kind = explanation._model.schema.meanings[column].kind
    label = _effect_label(explanation, output)
    if kind in ("category", "unused"):
        _, firsts, places, counts = np.unique(values, True, True, True)
        means = np.bincount(places, effects) / counts
        common = np.argsort(-counts, kind="stable")[:MOST_LABELS]
        common = common[np.argsort(-means[common], kind="stable")]
        names = [
            "(other or missing)" if each is None else str(each)
            for each in explanation.shown(column, firsts[common])
        ]
        return Bars(label, names, means[common])
    gaps = np.isnan(values)
    note = (
        f"Where it is missing, the mean effect is {short(float(effects[gaps].mean()), 3)}."
        if gaps.any()
        else ""
    )
    points = Series("", values[np.isfinite(values)], effects[np.isfinite(values)], "points")
    return Plot(explanation.feature_names[column], label, [points], note, kind == "datetime")


def waterfall(explanation: Explanation, row: int, output: int, top: int) -> Bars:
    """From the base value at the bottom to the row's raw score at the top."""
    effects = effects_of(explanation, output)[row]
    order = np.argsort(-np.abs(effects), kind="stable")
    leaders, rest = order[:top], order[top:]
    names = [
        f"{explanation.feature_names[each]} = {short(explanation.shown(each, [row])[0], 4)}"
        for each in leaders
    ]
    values = np.append(effects[leaders], [effects[rest].sum()] * bool(len(rest)))
    names += [f"{len(rest)} other columns"] * bool(len(rest))
    base = np.atleast_1d(explanation.base_values[row])[output]
    start, end = (short(float(each), 4) for each in (base, base + values.sum()))
    label = f"raw score: from the mean, {start}, to {end}"
    return Bars(label, names, values, base + np.cumsum(values[::-1])[::-1] - values)


def calibration(probabilities: FloatMatrix, truth: Truth) -> Plot:
    """Of the second class, of every label, or of each row's likeliest class."""
    if truth.targets.ndim == 2:
        chances, hits = probabilities.T.ravel(), truth.targets.ravel()
    elif probabilities.shape[1] == 2:
        chances, hits = probabilities[:, 1], truth.targets
    else:
        chances = probabilities.max(axis=1)
        hits = 1.0 * (probabilities.argmax(axis=1) == truth.targets)
    weights = np.resize(truth.own_weights, len(chances))
    bins = np.array_split(
        np.argsort(chances), int(np.clip(len(chances) // 15, 1, CALIBRATION_BINS))
    )
    x, y = (
        np.array([np.average(each[rows], weights=weights[rows]) for rows in bins])
        for each in (chances, hits)
    )
    series = [
        Series("", np.arange(2.0), np.arange(2.0), "guide"),
        Series("", x, y),
        Series("", x, y, "points"),
    ]
    note = "Each point is an equal share of the rows. On the diagonal, probabilities are right."
    return Plot("predicted probability", "how often it came true", series, note)


def residuals(predictions: Floats, targets: Floats) -> Plot:
    ends = np.array([predictions.min(), predictions.max()])
    series = [
        Series("", ends, np.zeros(2), "guide"),
        Series("", predictions, targets - predictions, "points"),
    ]
    return Plot(
        "prediction",
        "target less prediction",
        series,
        "A pattern is something that the model has missed.",
    )


def shown_prediction(estimator: Booster, scores: FloatMatrix, output: int) -> tuple[str, Floats]:
    """One number for each row, and what it is."""
    loss, name = estimator._model.loss, output_names(estimator)[output]
    if loss.link_name == "ordinal":
        return f"probability of {name}", loss.link(scores.copy())[:, output + 1 :].sum(axis=1)
    predictions = loss.link(scores.copy()).reshape(scores.shape[1], -1)
    own = predictions[:, -1 if loss.link_name == "logistic" else output]
    return f"probability of {name}" if loss.is_for_classes else "prediction", own


def shown_target(estimator: Booster, truth: Truth, output: int) -> Any:
    """On the scale of `shown_prediction`, where the task has one for both."""
    link = estimator._model.loss.link_name
    if truth.targets.ndim == 2:
        return truth.targets[output]
    if link in ("softmax", "ordinal"):
        return 1.0 * (truth.targets == output if link == "softmax" else truth.targets > output)
    return truth.targets if link == "logistic" else estimator._decode_targets(truth.targets)


def spaced_stages(total: int, count: int) -> list[int]:
    """From 0 to the last, closer together early on, when most changes."""
    return sorted(
        {0, *np.geomspace(1, max(total, 1), count - 1).round().astype(int).clip(0, total).tolist()}
    )
