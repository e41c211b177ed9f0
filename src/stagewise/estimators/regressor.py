"""Predicting a number."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stagewise.estimators.base import Booster
from stagewise.losses.catalog import Loss, SquaredError
from stagewise.runtime.collective import Collective
from stagewise.runtime.spans import FloatMatrix, Floats
from stagewise.tables.columns import Column
from stagewise.tables.targets import as_floats


@dataclass(eq=False, repr=False, kw_only=True)
class StagewiseRegressor(Booster):
    """Gradient-boosted trees that predict a number from a table as it is.

    `StagewiseRegressor().fit(X, y)` needs no tuning. `docs/reference.md` lists the parameters.
    """

    loss: str = "squared_error"

    _losses = ("squared_error",)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R², the share of the target's variance that the predictions explain."""
        return self._measure(X, y, sample_weight)["r2"]

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import RegressorTags

        tags = super().__sklearn_tags__()
        tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()
        return tags

    def _learn_targets(self, column: Column, shards: Collective) -> Loss:
        return SquaredError()

    def _encode_targets(self, column: Column, name: str) -> Floats:
        return as_floats(column, name)

    def _decode_targets(self, targets: Floats) -> NDArray[Any]:
        return targets

    def _decide(self, scores: FloatMatrix) -> NDArray[Any]:
        return self._model.loss.link(scores)

    def _metrics(
        self, scores: FloatMatrix, targets: Floats, weights: Floats | None
    ) -> dict[str, float]:
        error = float(np.average((self._decide(scores) - targets) ** 2, weights=weights))
        variance = float(
            np.average((targets - np.average(targets, weights=weights)) ** 2, weights=weights)
        )
        return {
            "rmse": math.sqrt(error),
            "r2": 1 - error / variance if variance else float(error == 0),
        }
