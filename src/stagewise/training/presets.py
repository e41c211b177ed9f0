"""What each preset puts in place of "auto"."""

import math
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from stagewise.params import Settings, is_auto

PLAIN = Settings(
    n_estimators=100,
    learning_rate=0.1,
    max_depth=3,
    max_leaf_nodes=None,
    min_samples_leaf=1,
    l1_regularization=0.0,
    l2_regularization=0.0,
    min_split_gain=0.0,
    min_child_weight=0.0,
    subsample=1.0,
    max_features=None,
    max_bins=255,
    n_iter_no_change=None,
    validation_fraction=None,
    category_smoothing=0.0,
    threshold_step=1,
    symmetric=False,
    vector_leaves=False,
)


def resolve(parameters: Mapping[str, Any], rows: int) -> Settings:
    """The preset's choices for this many rows, overridden by every explicit parameter."""
    names = [field.name for field in fields(Settings) if field.name in parameters]
    explicit = {name: parameters[name] for name in names if not is_auto(parameters[name])}
    if isinstance(explicit.get("min_samples_leaf"), float):
        explicit["min_samples_leaf"] = math.ceil(explicit["min_samples_leaf"] * rows)
    preset = vars(PLAIN) if parameters["preset"] == "plain" else _balanced(rows)
    # One limit on a tree's size must not be undercut by the preset's choice of the other.
    if parameters["preset"] != "plain" and (
        explicit.get("max_depth") or explicit.get("max_leaf_nodes")
    ):
        preset = preset | {"max_depth": None, "max_leaf_nodes": None}
    return Settings(**(preset | explicit))


def _balanced(rows: int) -> dict[str, Any]:
    return vars(PLAIN) | {
        "n_estimators": 3000,
        "learning_rate": 0.05 if rows < 50_000 else 0.1,
        "max_depth": None,
        "max_leaf_nodes": 31 if rows < 50_000 else 127,
        "min_samples_leaf": max(1, min(10, rows // 20)),
        "l2_regularization": 1.0,
        "subsample": 0.8 if rows >= 100 else 1.0,
        "max_features": 0.7,
        "n_iter_no_change": 50,
        "validation_fraction": 0.2,
        "category_smoothing": 10.0,
    }
