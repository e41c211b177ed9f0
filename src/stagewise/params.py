"""The estimators' parameters: what each may be, and the settings that they resolve to."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

AUTO = "auto"
PRESETS = ("fast", "balanced", "best", "plain")
MOST_LEAVES = 1 << 18
MOST_DEPTH = 50
MOST_STAGES = 1_000_000
MOST_THREADS = 1024
MOST_LEVELS = 1000
MOST_RAMP, MOST_RAMPED_RATE = 3.0, 0.35


@dataclass(frozen=True)
class Settings:
    """What one run of the boosting loop needs, with nothing left at "auto"."""

    n_estimators: int
    learning_rate: float
    max_depth: int | None
    max_leaf_nodes: int | None
    min_samples_leaf: int
    l1_regularization: float
    l2_regularization: float
    min_split_gain: float
    min_child_weight: float
    subsample: float
    max_features: float | str | None
    max_bins: int
    n_iter_no_change: int | None
    validation_fraction: float | None
    # The presets' own.
    symmetric: bool = False
    threshold_step: int = 1  # A tree tries every so many thresholds.
    vector_leaves: bool = False  # One tree serves all classes.
    category_statistics: bool = False
    l2_by_output: bool = False  # The penalty is the first output's, and follows the others' scales.
    crosses: bool = False
    refit_stages: float = 1.1  # All the rows bear more stages than the part that chose the number.
    # A later stage wins while its validation loss is within this share of the least.
    slack: float = 0.0
    # If not 0, the rate starts at half of `learning_rate`, and gains a whole one in so many stages.
    rate_ramp: int = 0

    def rate_at(self, stage: int) -> float:
        if not self.rate_ramp:
            return self.learning_rate
        rate = self.learning_rate * min(0.5 + stage / self.rate_ramp, MOST_RAMP)
        return min(rate, max(self.learning_rate, MOST_RAMPED_RATE))


class Rule(NamedTuple):
    description: str
    accepts: Callable[[Any], bool]

    def __or__(self, other: "Rule") -> "Rule":
        return Rule(
            f"{self.description}, or {other.description}",
            lambda value: self.accepts(value) or other.accepts(value),
        )


def _whole(least: int, most: float = math.inf) -> Rule:
    span = f"of at least {least}" if most == math.inf else f"from {least} to {most:,}"
    return Rule(
        f"a whole number {span}", lambda value: type(value) is int and least <= value <= most
    )


def _number(description: str, accepts: Callable[[float], bool]) -> Rule:
    return Rule(description, lambda value: type(value) in (int, float) and accepts(value))


def _one_of(*choices: str | bool | None) -> Rule:
    return Rule(
        " or ".join(map(repr, choices)),
        lambda value: any(type(value) is type(choice) and value == choice for choice in choices),
    )


_AUTO, _NONE = _one_of(AUTO), _one_of(None)
_PENALTY = _number("a finite number of at least 0", lambda value: 0 <= value < 1e300)
_FRACTION = _number("a fraction above 0 and at most 1", lambda value: 0 < value <= 1)
_LIST = Rule(
    "a list", lambda value: np.iterable(value) and not isinstance(value, str | Mapping | Iterator)
)
_MAPPING = Rule("a dict", lambda value: hasattr(value, "items"))
_LEVEL = _number("a number between 0 and 1", lambda value: 0 < value < 1)


def _are_levels(value: Any) -> bool:
    levels = list(map(_plain, value)) if _LIST.accepts(value) else []
    return all(map(_LEVEL.accepts, levels)) and 0 < len(set(levels)) == len(levels) <= MOST_LEVELS


RULES = {
    "preset": _one_of(*PRESETS),
    "n_estimators": _whole(1, MOST_STAGES) | _AUTO,
    "learning_rate": _number("a number above 0 and at most 2", lambda value: 0 < value <= 2)
    | _AUTO,
    "max_depth": _whole(1, MOST_DEPTH) | _one_of(None, AUTO),
    "max_leaf_nodes": _whole(2, MOST_LEAVES) | _one_of(None, AUTO),
    "min_samples_leaf": _whole(1)
    | _number("a fraction of the rows", lambda value: 0 < value < 1)
    | _AUTO,
    "l1_regularization": _PENALTY | _AUTO,
    "l2_regularization": _PENALTY | _AUTO,
    "min_split_gain": _PENALTY | _AUTO,
    "min_child_weight": _PENALTY | _AUTO,
    "subsample": _FRACTION | _AUTO,
    "max_features": _FRACTION | _whole(1) | _one_of("sqrt", "log2", None, AUTO),
    "max_bins": _whole(2, 65_535) | _AUTO,
    "categorical_features": _LIST | _one_of(None, AUTO),
    "monotonic_cst": _LIST | _MAPPING | _NONE,
    "interaction_cst": _LIST | _one_of("pairwise", "no_interactions", None),
    "class_weight": _MAPPING | _one_of("balanced", None),
    "quantile": _LEVEL | Rule("a list of different ones", _are_levels) | _NONE,
    "huber_delta": _number("a number above 0", lambda value: 0 < value < 1e300) | _NONE,
    "tweedie_power": _number("a number between 1 and 2", lambda value: 1 < value < 2) | _NONE,
    "scoring": Rule(
        "'loss', a scorer's name or a function",
        lambda value: isinstance(value, str) or callable(value),
    ),
    "n_iter_no_change": _whole(1) | _one_of(None, AUTO),
    "validation_fraction": _number("a fraction between 0 and 1", lambda value: 0 < value < 1)
    | _one_of(None, AUTO),
    "random_state": _whole(0, 2**63 - 1)
    | Rule("a RandomState", lambda value: isinstance(value, np.random.RandomState))
    | _NONE,
    "n_jobs": _whole(1, MOST_THREADS) | _whole(-MOST_THREADS, -1) | _NONE,
    "time_limit": _number("a number of seconds above 0", lambda value: value > 0) | _NONE,
    "warm_start": _one_of(True, False),
    "device": _one_of("cpu"),
    "verbose": _one_of(True, False, AUTO) | _whole(0),
}


def check_parameters(
    parameters: Mapping[str, Any], losses: tuple[str, ...], takes_function: bool = False
) -> dict[str, Any]:
    """The parameters with NumPy's numbers made Python's, or a ValueError for the first bad one."""
    checked = {name: _plain(value) for name, value in parameters.items()}
    loss = _one_of(*losses) | Rule("a function", callable) if takes_function else _one_of(*losses)
    for name, rule in (RULES | {"loss": loss}).items():
        if name in checked and not rule.accepts(checked[name]):
            raise ValueError(f"{name} must be {rule.description}; got {checked[name]!r}")
    return checked


def _plain(value: Any) -> Any:
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, Real):
        return int(value) if isinstance(value, Integral) else float(value)
    return str(value) if isinstance(value, str) else value


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == AUTO
