"""What each preset puts in place of "auto". `docs/accuracy.md` gives the reasons."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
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
)
# A table's signal is clear if a run explains this share of the loss, or improves for this long.
CLEAR_DISTANCE = 7
CLEAR_SHARE = 0.45
CLEAR_ROWS = 1000
TINY_ROWS = 100
LARGE_ROWS = 100_000
# A symmetric tree holds a whole level's histograms, and scores all their thresholds.
MOST_SYMMETRIC_DEPTH = 8
MOST_SYMMETRIC_BINS = 300_000
_CROSSED_FEATURES = {"fast": 0, "balanced": 5, "best": 6}
_RATE_FACTORS = {"fast": 1.8, "balanced": 1.0, "best": 0.4}

Changes = dict[str, Any]
_LEAFY: Changes = {
    "symmetric": False,
    "max_depth": None,
    "max_leaf_nodes": 31,
    "min_samples_leaf": 8,
    "threshold_step": 1,
}
_CROSSED: Changes = {"crosses": True, "max_features": 0.5, "threshold_step": 8}


@dataclass(frozen=True)
class Shape:
    """All that a preset may know of a table, beside its own validation loss."""

    rows: int
    bins: int  # Over all features.


def single(parameters: Mapping[str, Any], shape: Shape) -> Settings:
    """For a fit of one run, as when the number of stages is given."""
    return _settle(parameters, shape, {"learning_rate": 0.1, "max_depth": 6})


def crossed_features(parameters: Mapping[str, Any]) -> int:
    return _CROSSED_FEATURES[parameters["preset"]]


def lead(parameters: Mapping[str, Any], shape: Shape) -> Settings:
    """The first of the runs to blend."""
    if parameters["preset"] == "fast":
        return _settle(
            parameters, shape, {"max_depth": 6, "l2_regularization": 2.0, "refit_stages": 1.3}
        )
    if shape.rows < CLEAR_ROWS:
        return _settle(parameters, shape, {"max_depth": 6})
    return _settle(
        parameters, shape, {"max_depth": 7 + (shape.rows >= LARGE_ROWS), "l2_regularization": 1.0}
    )


def members(
    parameters: Mapping[str, Any], shape: Shape, explained: float, distance: float
) -> list[Settings]:
    """All the runs to blend. Each kind of tree fails on other tables, so the blend seldom does.

    The first run explained this share of the validation loss, and its stages times its rate
    came to `distance`.
    """
    first, is_best = lead(parameters, shape), parameters["preset"] == "best"
    if shape.rows >= CLEAR_ROWS and (explained >= CLEAR_SHARE or distance >= CLEAR_DISTANCE):
        first = replace(first, refit_stages=1.4 if shape.rows < LARGE_ROWS else 1.1)
        deep = {
            name: getattr(first, name)
            for name in ("max_depth", "l2_regularization", "refit_stages")
        }
        leafy = deep | _CROSSED | _LEAFY | {"max_leaf_nodes": 96, "min_samples_leaf": 3}
        others = [deep | _CROSSED, *[leafy, deep | _CROSSED | {"max_depth": 4}] * is_best]
    else:
        others = [_CROSSED | {"max_depth": 4}, *[_LEAFY, _CROSSED | {"max_depth": 2}] * is_best]
    return [first, *(_settle(parameters, shape, changes) for changes in others)]


def _common(preset: str, rows: int) -> Changes:
    rate = _RATE_FACTORS[preset] * 0.09 * max(1, rows / 30_000) ** 0.2
    return {
        "n_estimators": round(600 / _RATE_FACTORS[preset]),
        "learning_rate": round(min(rate, 0.4), 3),
        "l2_regularization": 3.0 if rows >= TINY_ROWS else 0.5,
        "subsample": 1.0 if rows < TINY_ROWS else 0.8 if rows < LARGE_ROWS else 0.6,
        "max_features": 0.6,
        "n_iter_no_change": round(30 / math.sqrt(_RATE_FACTORS[preset])),
        "validation_fraction": round(min(0.2, max(0.05, 20_000 / rows)), 3),
        "threshold_step": 4 if rows >= TINY_ROWS else 1,
        "symmetric": True,
        "vector_leaves": True,
        "category_statistics": True,
    }


def _settle(parameters: Mapping[str, Any], shape: Shape, changes: Changes) -> Settings:
    """An explicit parameter always wins."""
    names = [field.name for field in fields(Settings) if field.name in parameters]
    explicit = {name: parameters[name] for name in names if not is_auto(parameters[name])}
    if isinstance(explicit.get("min_samples_leaf"), float):
        explicit["min_samples_leaf"] = math.ceil(explicit["min_samples_leaf"] * shape.rows)
    if parameters["preset"] == "plain":
        return replace(PLAIN, **explicit)
    chosen = _common(parameters["preset"], shape.rows) | changes
    # One limit on a tree's size must not be undercut by the preset's choice of the other.
    if explicit.get("max_depth") or explicit.get("max_leaf_nodes"):
        chosen |= {"max_depth": None, "max_leaf_nodes": None}
    elif shape.bins > MOST_SYMMETRIC_BINS or explicit.get("max_depth", 1) is None:
        chosen |= _LEAFY
    settings = replace(PLAIN, **(chosen | explicit))
    is_small = (
        settings.max_depth or math.inf
    ) <= MOST_SYMMETRIC_DEPTH and shape.bins <= MOST_SYMMETRIC_BINS
    return replace(
        settings, symmetric=settings.symmetric and is_small and not settings.max_leaf_nodes
    )
