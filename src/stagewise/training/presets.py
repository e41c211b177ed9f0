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
# Below this share of the loss explained, or this many rows, a table is treated as noisy.
CLEAR_SHARE = 0.45
CLEAR_ROWS = 1000
TINY_ROWS = 100
LARGE_ROWS = 100_000
# A symmetric tree holds a whole level's histograms, and scores all their thresholds.
MOST_SYMMETRIC_DEPTH = 8
MOST_SYMMETRIC_BINS = 300_000
CROSSED_FEATURES = {"fast": 0, "balanced": 5, "best": 6}
_RATE_FACTORS = {"fast": 2.5, "balanced": 1.0, "best": 0.4}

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


def pilot(parameters: Mapping[str, Any], shape: Shape) -> Settings:
    """A short run that shows which features matter, and how much there is to explain."""
    settings = _settle(
        parameters, shape, {"max_depth": 5, "max_features": None, "threshold_step": 8}
    )
    return replace(settings, n_estimators=24, learning_rate=0.35, n_iter_no_change=5)


def members(parameters: Mapping[str, Any], shape: Shape, explained: float) -> list[Settings]:
    """The runs to blend. Each shape of tree fails on other tables, so the blend seldom does."""
    preset, is_clear = parameters["preset"], explained >= CLEAR_SHARE and shape.rows >= CLEAR_ROWS
    if preset == "fast":
        roster = [{"max_depth": 6, "l2_regularization": 2.0, "refit_stages": 1.3}]
    elif shape.rows >= LARGE_ROWS:
        roster = [_CROSSED | {"max_depth": 8, "threshold_step": 1, "refit_stages": 1.1}]
        roster += [_LEAFY | {"max_leaf_nodes": 127, "min_samples_leaf": 20}] * (preset == "best")
    elif is_clear:
        deep = {"max_depth": 7, "l2_regularization": 0.5, "refit_stages": 1.5}
        roster = [deep, deep | _CROSSED | {"l2_regularization": 1.0}]
        if preset == "best":
            roster += [
                deep | _LEAFY | _CROSSED | {"max_leaf_nodes": 96, "min_samples_leaf": 3},
                deep | _CROSSED | {"max_depth": 4},
            ]
    else:
        roster = [{"max_depth": 6}, _CROSSED | {"max_depth": 4}]
        if preset == "best":
            roster += [_LEAFY, _CROSSED | {"max_depth": 2}]
    settled = [_settle(parameters, shape, changes) for changes in roster]
    return list(dict.fromkeys(settled))


def _common(preset: str, rows: int) -> Changes:
    rate = _RATE_FACTORS[preset] * 0.08 * max(1, rows / 30_000) ** 0.2
    return {
        "n_estimators": round((1000 if rows < LARGE_ROWS else 700) / _RATE_FACTORS[preset]),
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
