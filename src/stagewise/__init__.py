"""Gradient boosting for tables as they are."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stagewise.estimators.checkpoint import Checkpoint
    from stagewise.estimators.classifier import StagewiseClassifier
    from stagewise.estimators.ranker import StagewiseRanker
    from stagewise.estimators.regressor import StagewiseRegressor
    from stagewise.estimators.saving import load
    from stagewise.estimators.survival import StagewiseSurvival
    from stagewise.training.callbacks import Stage

__version__ = "0.1.0"
__all__ = [
    "Checkpoint",
    "Stage",
    "StagewiseClassifier",
    "StagewiseRanker",
    "StagewiseRegressor",
    "StagewiseSurvival",
    "load",
]

# Imported on first use, so that `stagewise --help` does not wait for Numba.
_HOMES = {
    "Checkpoint": "estimators.checkpoint",
    "Stage": "training.callbacks",
    "StagewiseClassifier": "estimators.classifier",
    "StagewiseRegressor": "estimators.regressor",
    "StagewiseRanker": "estimators.ranker",
    "StagewiseSurvival": "estimators.survival",
    "load": "estimators.saving",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'stagewise' has no attribute {name!r}")
    return getattr(import_module(f"stagewise.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
