"""Gradient boosting for tables as they are."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stagewise.estimators.base import describe as describe
    from stagewise.estimators.checkpoint import Checkpoint as Checkpoint
    from stagewise.estimators.classifier import StagewiseClassifier as StagewiseClassifier
    from stagewise.estimators.ranker import StagewiseRanker as StagewiseRanker
    from stagewise.estimators.regressor import StagewiseRegressor as StagewiseRegressor
    from stagewise.estimators.saving import load as load
    from stagewise.estimators.survival import StagewiseSurvival as StagewiseSurvival
    from stagewise.inspection.explanation import explain as explain
    from stagewise.inspection.reporting import report as report
    from stagewise.inspection.tracing import trace as trace
    from stagewise.interchange.exporting import export as export
    from stagewise.interchange.lightgbm_reader import from_lightgbm as from_lightgbm
    from stagewise.interchange.sklearn_reader import from_sklearn as from_sklearn
    from stagewise.interchange.xgboost_reader import from_xgboost as from_xgboost
    from stagewise.training.callbacks import Stage as Stage

__version__ = "0.2.0"

# Imported on first use, so that `stagewise --help` does not wait for NumPy.
_HOMES = {
    "Checkpoint": "estimators.checkpoint",
    "Stage": "training.callbacks",
    "StagewiseClassifier": "estimators.classifier",
    "StagewiseRanker": "estimators.ranker",
    "StagewiseRegressor": "estimators.regressor",
    "StagewiseSurvival": "estimators.survival",
    "describe": "estimators.base",
    "explain": "inspection.explanation",
    "export": "interchange.exporting",
    "from_lightgbm": "interchange.lightgbm_reader",
    "from_sklearn": "interchange.sklearn_reader",
    "from_xgboost": "interchange.xgboost_reader",
    "load": "estimators.saving",
    "report": "inspection.reporting",
    "trace": "inspection.tracing",
}
_MODULES = ("dask", "plot")
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"stagewise.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'stagewise' has no attribute {name!r}")
    return getattr(import_module(f"stagewise.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, *_MODULES, "__version__"]
