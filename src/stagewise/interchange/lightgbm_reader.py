"""Importing from LightGBM, by way of its text model."""

import json
import math
import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from stagewise.interchange.foreign import (
    CategorySplit,
    Foreign,
    ForeignTree,
    UnsupportedError,
    find_loss,
    importing,
    to_estimator,
)
from stagewise.losses.base import Loss
from stagewise.model.container import require
from stagewise.runtime.spans import Floats
from stagewise.tables.schema import Dialect

# LightGBM takes a value no larger than this for zero.
ZERO = float(np.float32(1e-35))
# A decision's bits: whether it is of categories, whether missing goes left, and what is missing.
CATEGORICAL, MISSING_LEFT, ZERO_IS_MISSING, NAN_IS_MISSING = 1, 2, 4, 8
_OBJECTIVES = {
    "regression": "squared_error",
    "regression_l1": "absolute_error",
    "quantile": "quantile",
    "poisson": "poisson",
    "gamma": "gamma",
    "tweedie": "tweedie",
    "binary": "binary_log_loss",
    "multiclass": "multiclass_log_loss",
    "cross_entropy": "like fraction",
    "lambdarank": "ndcg",
    "rank_xendcg": "ndcg",
} | dict.fromkeys(("huber", "fair", "mape", "custom"), "like squared_error")


def from_lightgbm(model: Any) -> Any:
    """An estimator from a fitted LightGBM estimator or `Booster`, or from its model file's path."""
    if isinstance(model, str | os.PathLike):
        source, content = str(model), Path(model).read_bytes()
    elif hasattr(type(model), "booster_") or hasattr(model, "model_to_string"):
        booster = model.booster_ if hasattr(type(model), "booster_") else model
        source, content = "the LightGBM model", booster.model_to_string().encode()
    else:
        raise TypeError(
            f"from_lightgbm takes a LightGBM model or a path, not a {type(model).__name__}"
        )
    with importing(source):
        text = content.decode("utf-8-sig", "surrogateescape").replace("\r\n", "\n")
        if not text.startswith("tree\n"):
            raise UnsupportedError("reader for it: it is not LightGBM's text, as save_model writes")
        return to_estimator(_read(text, getattr(model, "classes_", None)))


def _fields(block: str) -> dict[str, str]:
    return dict(line.partition("=")[::2] for line in block.split("\n"))


def _read(text: str, classes: Any) -> Foreign:
    body, end, tail = text.partition("\nend of trees\n")
    _, last, labels = tail.partition("\nend of parameters\n")
    require(
        end and last and re.fullmatch(r"\s*(pandas_categorical:.+)?\s*", labels), "it is cut short"
    )
    header, *blocks = map(_fields, body.split("\nTree="))
    require(
        len(header["tree_sizes"].split()) == len(blocks) if "tree_sizes" in header else True,
        "it lacks trees",
    )
    settings = dict(re.findall(r"^\[(\w+): (.*)\]$", tail, re.MULTILINE))
    outputs, names = int(header["num_tree_per_iteration"]), header["feature_names"].split(" ")
    loss, scale = _loss(header.get("objective", "custom"), outputs, settings)
    scale /= len(blocks) // outputs if "average_output" in header else 1
    infos = header["feature_infos"].split(" ")
    require(len(names) == len(infos) == int(header["max_feature_idx"]) + 1, "bad feature names")
    decisions = [_column(block, "decision_type", np.int64) for block in blocks]
    is_blank = any(
        np.any(each & (ZERO_IS_MISSING | CATEGORICAL) == ZERO_IS_MISSING) for each in decisions
    )
    return Foreign(
        [_tree(block, scale) for block in blocks],
        loss,
        np.zeros(outputs),
        len(names),
        None if names == [f"Column_{place}" for place in range(len(names))] else names,
        _labels(infos, settings, tail),
        Dialect([-ZERO, ZERO] * is_blank, joins_words=True),
        classes,
        convert_thresholds=_around_zero,
    )


def _loss(objective: str, outputs: int, settings: dict[str, str]) -> tuple[Loss, float]:
    """And what the trees' values are to be multiplied by."""
    kind, *options = objective.split(" ")
    if kind not in _OBJECTIVES or "sqrt" in options:
        raise UnsupportedError(f"objective like {objective!r}")
    name, given = _OBJECTIVES[kind], dict(each.partition(":")[::2] for each in options)
    parameters = {
        "absolute_error": [0.5],
        "quantile": [float(settings.get("alpha", 0.9))],
        "tweedie": [min(max(float(settings.get("tweedie_variance_power", 1.5)), 1.001), 1.999)],
    }
    return find_loss(name, outputs, *parameters.get(name, [])), float(given.get("sigmoid", 1))


def _column(block: dict[str, str], name: str, kind: Any = np.float64) -> Any:
    return np.array(block.get(name, "").split(), kind)


def _around_zero(thresholds: Floats) -> Floats:
    is_near = np.abs(thresholds) <= ZERO
    return np.where(is_near, np.where(thresholds < 0, math.nextafter(-ZERO, -1), ZERO), thresholds)


def _tree(block: dict[str, str], scale: float) -> ForeignTree:
    """Splits are the first nodes, and leaves follow."""
    if block.get("is_linear", "0") != "0":
        raise UnsupportedError("linear trees")
    values = _column(block, "leaf_value")
    thresholds = _column(block, "threshold")
    decisions = _column(block, "decision_type", np.int64)
    splits = len(thresholds)
    require(len(values) == int(block["num_leaves"]) == splits + 1, "a bad number of leaves")
    left, right = (
        np.append(np.where(each < 0, splits - 1 - each, each), [-1] * len(values))
        for each in (_column(block, f"{side}_child", np.int64) for side in ("left", "right"))
    )
    # Where nothing is said to be missing, a NaN is taken for 0.
    missing_right = np.where(
        decisions & (ZERO_IS_MISSING | NAN_IS_MISSING),
        decisions & MISSING_LEFT == 0,
        thresholds < 0,
    )
    bounds = _column(block, "cat_boundaries", np.int64)
    words = _column(block, "cat_threshold", "<u4")
    categories = {}
    for node in np.flatnonzero(decisions & CATEGORICAL).tolist():
        own = words[bounds[int(thresholds[node])] : bounds[int(thresholds[node]) + 1]]
        members = np.flatnonzero(np.unpackbits(own.view(np.uint8), bitorder="little"))
        categories[node], missing_right[node] = CategorySplit(members.tolist(), False), True
    counts = _column(block, "leaf_count") if splits else np.ones(1)
    features, gains = _column(block, "split_feature", np.int64), _column(block, "split_gain")
    values, counts = (np.pad(each, (splits, 0)) for each in (values * scale, counts))
    return ForeignTree(
        left, right, features, thresholds, missing_right, gains, counts, values[None], categories
    )


def _labels(infos: list[str], settings: dict[str, str], tail: str) -> dict[int, Any]:
    """The file lists a frame's categories, but not which columns they are of."""
    listed = re.search(r"^pandas_categorical:(.*)$", tail, re.MULTILINE)
    lists = (json.loads(listed[1]) if listed else None) or []
    declared = settings.get("categorical_feature", "")
    columns = {
        place for place, info in enumerate(infos) if info != "none" and not info.startswith("[")
    }
    unused = set(map(int, declared.split(","))) if re.fullmatch(r"[\d,]+", declared) else set()
    if not lists:
        return dict.fromkeys(columns)
    matched = dict(zip(sorted(columns | unused), lists, strict=False))
    highest = {place: max(map(int, infos[place].split(":"))) for place in columns}
    if len(columns | unused) != len(lists) or any(
        highest[place] >= len(matched[place]) for place in columns
    ):
        raise UnsupportedError(
            "way to tell which columns its lists of pandas categories are of. That takes a model "
            "whose categorical features are just the frame's unordered category columns"
        )
    return matched
