"""What each preset puts in place of "auto". `docs/accuracy.md` gives the reasons."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

from stagewise.losses.base import Loss
from stagewise.losses.ranking import Pairwise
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


class Effort(NamedTuple):
    rate: float
    rate_ramp: int
    most_stages: int
    patience: int
    crossed_features: int


EFFORTS = {
    "fast": Effort(0.14, 80, 350, 18, 0),
    "balanced": Effort(0.08, 200, 700, 30, 5),
    "best": Effort(0.03, 500, 1800, 90, 6),
}
TINY_ROWS, SMALL_ROWS, MEDIUM_ROWS, LARGE_ROWS, HUGE_ROWS = 100, 1000, 10_000, 100_000, 400_000
# A table's signal is clear if a run explains this share of the loss, or if its stages times its
# rate come to this much before validation stops it.
CLEAR_SHARE = 0.45
CLEAR_DISTANCE = 7
# One that goes this far has fine detail to find, which uneven trees follow best.
DETAILED_DISTANCE = 20
# A symmetric tree holds a whole level's histograms, and scores all their thresholds.
MOST_SYMMETRIC_DEPTH = 8
MOST_SYMMETRIC_BINS = 300_000

SEARCHED_LEAF_ROWS = 12
RANKING_SLACK_ROWS = 150

Changes = dict[str, Any]
_LEAFY: Changes = {
    "symmetric": False,
    "max_depth": None,
    "max_leaf_nodes": 31,
    "min_samples_leaf": 8,
}
_DETAILED: Changes = {
    "max_leaf_nodes": 64,
    "min_samples_leaf": 3,
    "max_features": 0.3,
    "l2_regularization": 1.0,
}
_FINE: Changes = {"symmetric": False, "max_depth": 5, "max_features": 0.3, "threshold_step": 1}
_CROSSED: Changes = {"crosses": True, "max_features": 0.5, "threshold_step": 8}


@dataclass(frozen=True, eq=False)
class Preset:
    """It knows a table's size and its own validation loss, and nothing else about it."""

    parameters: Mapping[str, Any]
    rows: int
    telling_rows: float  # Fewer where a class is rare: as many evenly divided rows would tell.
    bins: int  # Over all features.
    loss: Loss
    penalty_unit: float
    shares_trees: bool

    @property
    def name(self) -> str:
        return str(self.parameters["preset"])

    @property
    def crossed_features(self) -> int:
        """How many features to cross. With none, the first run is the only one."""
        is_too_slow = self.name == "balanced" and self.rows >= HUGE_ROWS
        return 0 if is_too_slow else EFFORTS[self.name].crossed_features

    def single(self) -> Settings:
        """For a fit of one run, as when the number of stages is given."""
        return self._settle({"learning_rate": 0.1, "rate_ramp": 0, "threshold_step": 1})

    def lead(self) -> Settings:
        """The first of the runs to blend."""
        return self._settle(self._lead())

    def _lead(self) -> Changes:
        if self.telling_rows < SMALL_ROWS:
            return {}
        if self.name == "fast":
            return {"l2_regularization": 1.5, "refit_stages": 1.3}
        depth, step = (7, 2) if self.rows < LARGE_ROWS else (8, 1)
        return {"max_depth": depth, "l2_regularization": 0.15, "threshold_step": step}

    def members(self, explained: float, stages: int) -> list[Settings]:
        """All the runs to blend, given the share of the loss that the first explained, and when.

        Each kind of tree fails on other tables, so their blend seldom does.
        """
        lead, is_best = self.lead(), self.name == "best"
        is_clear = explained >= CLEAR_SHARE or stages * lead.learning_rate >= CLEAR_DISTANCE
        if not is_clear or self.telling_rows < SMALL_ROWS:
            roster = [self._lead(), _CROSSED | {"max_depth": 4}]
            roster += [{"max_depth": 3}] * (is_best or self.rows < MEDIUM_ROWS)
            roster += [_LEAFY, _CROSSED | {"max_depth": 2}, _FINE] * is_best
            return list(map(self._settle, roster))
        longer = {"refit_stages": 1.25 if self.rows < LARGE_ROWS else 1.1}
        deep = self._lead() | longer
        crossed, uneven = deep | _CROSSED, deep | _CROSSED | _LEAFY | _DETAILED
        if is_best:
            roster = [deep, crossed, uneven, crossed | {"max_depth": 4}, longer | _FINE]
            roster += [deep | _LEAFY | _DETAILED | {"max_leaf_nodes": 128, "threshold_step": 8}]
            return list(map(self._settle, roster))
        is_detailed = stages * lead.learning_rate >= DETAILED_DISTANCE
        return list(map(self._settle, [deep, uneven if is_detailed else crossed]))

    def _common(self) -> Changes:
        effort, rows = EFFORTS[self.name], self.rows
        return {
            "n_estimators": effort.most_stages,
            "learning_rate": round(min(effort.rate * max(1, rows / 30_000) ** 0.25, 0.35), 3),
            "rate_ramp": effort.rate_ramp * is_auto(self.parameters["learning_rate"]),
            "max_depth": 6,
            "l2_regularization": 3.0 if rows >= TINY_ROWS else 0.5,
            "subsample": 1.0 if rows < TINY_ROWS else 0.8 if rows < LARGE_ROWS else 0.6,
            "max_features": 0.6,
            "n_iter_no_change": effort.patience,
            "validation_fraction": round(min(0.2, max(0.05, 20_000 / rows)), 3),
            "threshold_step": 4 if TINY_ROWS <= rows < LARGE_ROWS else 1,
            "symmetric": True,
            "category_statistics": True,
        }

    def _explicit(self) -> Changes:
        names = [field.name for field in fields(Settings) if field.name in self.parameters]
        explicit = {
            name: self.parameters[name] for name in names if not is_auto(self.parameters[name])
        }
        if isinstance(explicit.get("min_samples_leaf"), float):
            explicit["min_samples_leaf"] = math.ceil(explicit["min_samples_leaf"] * self.rows)
        return explicit

    def _for_size(self, chosen: Changes) -> Changes:
        """With this many rows, what is left to gain is small, and large steps would bury it."""
        if self.rows < HUGE_ROWS or not chosen["rate_ramp"]:
            return {}
        effort = EFFORTS[self.name]
        return {
            "learning_rate": round(effort.rate * 1.5, 3),
            "rate_ramp": 0,
            "n_estimators": effort.most_stages * 7 // 4,
            "l2_regularization": 30.0,
        }

    def _for_loss(self, chosen: Changes) -> Changes:
        if isinstance(self.loss, Pairwise):  # A few queries' loss is too noisy to stop on.
            slower = 0.4 if self.rows < MEDIUM_ROWS else 1
            return {
                "learning_rate": round(chosen["learning_rate"] * slower, 3),
                "rate_ramp": 0,
                "slack": min(RANKING_SLACK_ROWS / self.rows, 0.05),
                "l2_regularization": 10.0,
                "max_depth": 6,
                "max_leaf_nodes": None,
                "symmetric": True,
            }
        if self.loss.link_name == "labels":  # Most of a tree's outputs had no say in its splits.
            return {"l2_regularization": max(chosen["l2_regularization"], 3.0)}
        if self.loss.leaf_search:  # A few rows' quantile may be an outlier.
            return {"min_samples_leaf": min(SEARCHED_LEAF_ROWS, max(1, self.rows // 20))}
        return {}

    def _settle(self, changes: Changes) -> Settings:
        """An explicit parameter always wins."""
        explicit = self._explicit() | {"vector_leaves": self.shares_trees}
        if self.name == "plain":
            return replace(PLAIN, **explicit)
        chosen, is_wide = self._common() | changes, self.bins > MOST_SYMMETRIC_BINS
        chosen |= self._for_size(chosen)
        chosen |= self._for_loss(chosen)
        if "l2_regularization" not in explicit:
            chosen["l2_regularization"] *= self.penalty_unit
            chosen["l2_by_output"] = True
        # One limit on a tree's size must not be undercut by the preset's choice of the other.
        if explicit.get("max_depth") or explicit.get("max_leaf_nodes"):
            chosen |= {"max_depth": None, "max_leaf_nodes": None}
        elif is_wide or "max_depth" in explicit:
            chosen |= _LEAFY
        if is_wide:
            chosen["threshold_step"] = 8
        settings = replace(PLAIN, **(chosen | explicit))
        is_shallow = (settings.max_depth or math.inf) <= MOST_SYMMETRIC_DEPTH
        can_be_symmetric = is_shallow and not is_wide and not settings.max_leaf_nodes
        return replace(settings, symmetric=settings.symmetric and can_be_symmetric)
