"""Prediction intervals and sets, by split conformal prediction."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from stagewise.losses.base import Loss
from stagewise.model.forest import Forest
from stagewise.runtime.spans import FloatMatrix, Floats


@dataclass(frozen=True, eq=False)
class Calibration:
    """How badly validation rows were fitted, for each target.

    A number's misfit is the distance from `centres` of its error over its spread.
    """

    levels: FloatMatrix  # The misfits that equal shares of the rows stay within, in rising order.
    rows: int
    centres: Floats
    spread: Forest  # Its log, from the table's own features and then the predictions.

    def limits(self, coverage: Any) -> Floats:
        """The misfits that a new row stays within, with at least this probability."""
        if not isinstance(coverage, Real) or not 0 < float(coverage) < 1:
            raise ValueError(f"coverage must be between 0 and 1, such as 0.9; got {coverage!r}")
        share, count = float(coverage) * (self.rows + 1) / self.rows, self.levels.shape[1]
        if share > 1 + 1e-12:
            raise ValueError(
                f"a coverage of {coverage} needs {math.ceil(1 / (1 - float(coverage)) - 1 - 1e-9)} "
                f"validation rows, and the fit had {self.rows}: ask for less, or fit with more "
                "rows, a larger validation_fraction or X_val"
            )
        return self.levels[:, max(math.ceil(share * count - 1e-8), 1) - 1]


def anchors(loss: Loss, scores: FloatMatrix) -> FloatMatrix:
    """The predictions around which intervals lie, shaped (targets, rows)."""
    predictions = np.atleast_2d(loss.link(scores.copy()).T)
    if loss.link_name == "sort":
        return predictions[[np.argmin(np.abs(np.array(loss.parameters) - 0.5))]]
    return np.ascontiguousarray(predictions)


def class_misfits(probabilities: FloatMatrix) -> FloatMatrix:
    """How unlikely each class is. The likeliest has no misfit, so that no set is empty."""
    is_likeliest = probabilities == probabilities.max(axis=1, keepdims=True)
    return np.where(is_likeliest, 0.0, -np.log(np.maximum(probabilities, 1e-300)))
