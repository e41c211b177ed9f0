"""Importing from XGBoost, by way of its JSON or UBJSON model."""

import json
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from stagewise.interchange import ubjson
from stagewise.interchange.foreign import (
    CategorySplit,
    Foreign,
    ForeignTree,
    UnsupportedError,
    find_loss,
    importing,
    to_estimator,
)
from stagewise.interchange.thresholds import before_float32
from stagewise.losses.base import Loss
from stagewise.model.container import require
from stagewise.runtime.spans import Floats
from stagewise.tables.schema import Dialect

_OBJECTIVES = {
    "reg:squarederror": "squared_error",
    "reg:linear": "squared_error",
    "reg:absoluteerror": "absolute_error",
    "reg:pseudohubererror": "like squared_error",
    "reg:squaredlogerror": "like squared_error",
    "reg:expectileerror": "like squared_error",
    "reg:quantileerror": "quantile",
    "reg:logistic": "like fraction",
    "count:poisson": "poisson",
    "reg:gamma": "gamma",
    "reg:tweedie": "tweedie",
    "survival:cox": "like poisson",
    "survival:aft": "like poisson",
    "binary:logistic": "binary_log_loss",
    "multi:softprob": "multiclass_log_loss",
    "multi:softmax": "multiclass_log_loss",
    "rank:ndcg": "ndcg",
    "rank:pairwise": "pairwise",
    "rank:map": "pairwise",
}


# Earlier releases let quantiles cross, and cut a column's labels short unless they are ASCII.
_MENDED_IN = [3, 4]
Labels = Mapping[str, Sequence[Any]]


def from_xgboost(model: Any, *, missing: float | None = None, labels: Labels | None = None) -> Any:
    """An estimator from a fitted XGBoost estimator or `Booster`, or from its model file's path.

    As in XGBoost, an estimator or its file ends at the best iteration, and a `Booster` does not.
    `missing` is a number that stands for a missing value, which a file does not record.
    `labels` gives columns' categories in the order of their codes, where the model lacks them.
    """
    if isinstance(model, str | os.PathLike):
        source, content, is_estimator = str(model), Path(model).read_bytes(), None
    elif hasattr(model, "get_booster") or hasattr(model, "save_raw"):
        source, is_estimator = "the XGBoost model", hasattr(model, "get_booster")
        content = bytes((model.get_booster() if is_estimator else model).save_raw("json"))
    else:
        raise TypeError(
            f"from_xgboost takes an XGBoost model or a path, not a {type(model).__name__}"
        )
    missing = getattr(model, "missing", math.nan) if missing is None else missing
    with importing(source):
        if not content.lstrip().startswith(b"{"):
            raise UnsupportedError(
                "reader for it: it is not XGBoost's JSON or UBJSON, as save_model writes"
            )
        is_binary = content[1:2] in (b"L", b"l", b"I", b"U", b"i", b"#")
        document = (ubjson.loads if is_binary else json.loads)(content)
        if is_estimator is None:
            is_estimator = "scikit_learn" in document["learner"]["attributes"]
        foreign = _read(document, is_estimator, float(missing), labels or {})
        return to_estimator(replace(foreign, classes=getattr(model, "classes_", None)))


def _read(document: dict[str, Any], stops_at_best: bool, missing: float, given: Labels) -> Foreign:
    learner, is_old = document["learner"], list(document["version"]) < _MENDED_IN
    booster, sizes = learner["gradient_booster"], learner["learner_model_param"]
    if booster["name"] not in ("gbtree", "dart"):
        raise UnsupportedError(f"booster like {booster['name']!r}")
    forest = booster.get("gbtree", booster)["model"]
    outputs = max(1, *(int(sizes.get(each, 0)) for each in ("num_class", "num_target")))
    loss, count = _loss(learner["objective"], outputs, is_old), len(forest["trees"])
    if stops_at_best and "best_iteration" in learner["attributes"]:
        rounds = int(learner["attributes"]["best_iteration"]) + 1
        parallel = int(forest["gbtree_model_param"].get("num_parallel_tree", 1))
        count = (
            forest["iteration_indptr"][rounds]
            if "iteration_indptr" in forest
            else rounds * outputs * parallel
        )
    weights = booster.get("weight_drop", forest.get("weight_drop", []))
    trees = [
        _tree(each, weights[place] if len(weights) else 1)
        for place, each in enumerate(forest["trees"][:count])
    ]
    kinds = learner.get("feature_types", [])
    categorical = {place for place, kind in enumerate(kinds) if kind == "c"}
    categorical |= {int(tree.features[node]) for tree in trees for node in tree.categories}
    names, encodings = list(learner.get("feature_names", [])), forest.get("cats", {}).get("enc")
    labels = {names.index(name): list(each) for name, each in given.items() if name in names}
    if len(labels.keys() & categorical) < len(given):
        raise UnsupportedError(f"use for labels of {list(given)}: not all are categorical columns")
    return Foreign(
        _in_turn(trees, np.asarray(forest["tree_info"][:count], np.int64), outputs),
        loss,
        _baseline(sizes["base_score"], loss),
        int(sizes["num_feature"]),
        names or None,
        {each: labels.get(each) or _labels(encodings, each, names, is_old) for each in categorical},
        Dialect(_blank(missing), absent_is_missing=True),
        convert_thresholds=partial(before_float32, is_strict=True),
    )


def _loss(objective: dict[str, Any], outputs: int, is_old: bool) -> Loss:
    if objective["name"] not in _OBJECTIVES:
        raise UnsupportedError(f"objective like {objective['name']!r}")
    name = _OBJECTIVES[objective["name"]]
    if name == "quantile" and is_old and outputs > 1:
        name = "like squared_error"
    if name == "quantile":
        levels = _numbers(objective["quantile_loss_param"]["quantile_alpha"]).round(7).tolist()
        return find_loss("quantiles" if len(levels) > 1 else name, outputs, *levels)
    if name == "tweedie":
        power = float(objective["tweedie_regression_param"]["tweedie_variance_power"])
        return find_loss(name, outputs, power) if 1 < power < 2 else find_loss("poisson", outputs)
    return find_loss(name, outputs, *[0.5] * (name == "absolute_error"))


def _numbers(text: str) -> Floats:
    return _floats([float(each) for each in text.strip("[]()").split(",") if each.strip()])


def _floats(values: Any) -> Floats:
    """XGBoost's numbers are float32s, which its JSON gives only as many digits as they need."""
    return np.asarray(values, np.float32).astype(np.float64).reshape(-1)


def _baseline(text: str, loss: Loss) -> Floats:
    """The base score is saved as a prediction, except for many classes."""
    score = np.broadcast_to(_numbers(text), loss.outputs)
    if loss.link_name in ("logistic", "labels"):
        return np.log(score / (1 - score))
    return np.log(score) if loss.link_name == "exp" else score.copy()


def _blank(missing: float) -> list[float]:
    if not math.isfinite(missing):
        return []
    below, most = (before_float32(_floats(missing), is_strict)[0] for is_strict in (True, False))
    return [math.nextafter(below, math.inf), float(most)]


def _tree(tree: dict[str, Any], weight: float) -> ForeignTree:
    left, right, features = (
        np.asarray(tree[name], np.int64)
        for name in ("left_children", "right_children", "split_indices")
    )
    conditions = _floats(tree["split_conditions"])
    width = max(1, int(tree["tree_param"]["size_leaf_vector"]))
    values = conditions[None]
    if width > 1 and "leaf_weights" in tree:  # A leaf's right child is its place among these.
        values = _floats(tree["leaf_weights"]).reshape(-1, width)[np.where(left < 0, right, 0)].T
    elif width > 1:
        values = _floats(tree["base_weights"]).reshape(-1, width).T
    sets = zip(
        *(tree.get(f"categories_{name}", []) for name in ("nodes", "segments", "sizes")),
        strict=True,
    )
    return ForeignTree(
        left,
        right,
        features,
        conditions,
        ~np.asarray(tree["default_left"], bool),
        _floats(tree.get("loss_changes", np.ones(len(left)))),
        _floats(tree.get("sum_hessian", np.ones(len(left)))),
        values * float(weight),
        {
            int(node): CategorySplit(list(map(int, tree["categories"][start : start + size])), True)
            for node, start, size in sets
        },
    )


def _in_turn(
    trees: list[ForeignTree], outputs_served: np.ndarray, outputs: int
) -> list[ForeignTree]:
    """A forest's round has several trees for one output before any for the next."""
    if all(len(tree.values) == outputs for tree in trees):
        return trees
    by_output = [np.flatnonzero(outputs_served == output) for output in range(outputs)]
    require(sum(map(len, by_output)) == len(trees), "a tree serves no output")
    return [trees[place] for turn in zip(*by_output, strict=True) for place in turn]


def _labels(encodings: Any, column: int, names: list[str], is_old: bool) -> list[Any] | None:
    """XGBoost keeps a frame's labels from release 3.1 on."""
    encoding = encodings[column] if encodings else {}
    if "offsets" not in encoding:
        return np.asarray(encoding.get("values", [])).tolist() or None
    text = (
        np.asarray(encoding.get("utf8_bytes", encoding.get("values")), np.int64)
        .astype(np.uint8)
        .tobytes()
    )
    if is_old and not text.isascii():
        name = names[column]
        raise UnsupportedError(
            f"way to know the labels of {name!r}, which XGBoost before 3.4 saves cut short. "
            f"Pass labels={{{name!r}: X[{name!r}].cat.categories}}, from the training frame"
        )
    return [text[start:stop].decode() for start, stop in pairwise(encoding["offsets"])] or None
