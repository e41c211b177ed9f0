"""Predicting the time until an event, from rows that may not have had it yet."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from stagewise.estimators.base import Booster
from stagewise.estimators.data import Checked, Data
from stagewise.losses.base import Loss, Truth
from stagewise.losses.catalog import LOSSES
from stagewise.losses.survival import Survival, concordance
from stagewise.runtime.collective import Collective
from stagewise.runtime.row_errors import refuse_rows
from stagewise.runtime.spans import FloatMatrix, Floats
from stagewise.tables.targets import as_flags, as_floats, read_amounts


@dataclass(eq=False, repr=False, kw_only=True)
class StagewiseSurvival(Booster):
    """Gradient-boosted trees that predict a risk: the higher, the sooner the event.

    `StagewiseSurvival().fit(X, durations, event=event)`, where `event` is 0 for a censored row.
    """

    loss: str = "cox"

    _losses = ("cox", "aft")

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        event: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        event_val: Any = None,
        sample_weight_val: Any = None,
        groups: Any = None,
        groups_val: Any = None,
        time: Any = None,
        exposure: Any = None,
        exposure_val: Any = None,
        offset: Any = None,
        offset_val: Any = None,
        callbacks: Sequence[Any] | None = None,
    ) -> Self:
        """As the other estimators' `fit`. `y` may also be scikit-survival's array of records."""
        training = Data(X, y, sample_weight, groups, time, exposure, offset, event)
        validation = Data(
            X_val, y_val, sample_weight_val, groups_val, None, exposure_val, offset_val, event_val
        )
        return self._fit(_unpacked(training), _unpacked(validation), callbacks)

    def predict_survival(self, X: Any, times: Any, *, offset: Any = None) -> FloatMatrix:
        """Each row's chance of lasting beyond each of the times, shaped (rows, times)."""
        model, times = self._model, np.atleast_1d(times)
        if model.curve is None or not isinstance(model.loss, Survival):
            raise ValueError("the fit did not finish, so the model has no survival curves")
        moments = read_amounts(times, "times", len(times))
        assert moments is not None
        return model.loss.survival(model.curve, self._scores(X, offset)[0], moments)

    def score(
        self, X: Any, y: Any, sample_weight: Any = None, *, event: Any = None, offset: Any = None
    ) -> float:
        """Harrell's concordance: of the pairs whose order is known, the share put right."""
        data = Data(X, y, sample_weight, offset=offset, event=event)
        return self._measure(_unpacked(data))["concordance"]

    def _learn_targets(
        self, rows: Checked, parameters: Mapping[str, Any], shards: Collective
    ) -> Loss:
        return LOSSES[parameters["loss"]]()

    def _encode_targets(self, rows: Checked, loss: Loss) -> Floats:
        """A duration of 0 is too short to have been measured: half the shortest that was."""
        self._check_width(rows, 1)
        if "event" not in rows.columns:
            raise ValueError(
                f"survival needs {rows.name('event')}: 1 where the event ended the duration, "
                "and 0 where the row was censored"
            )
        durations = as_floats(rows.y[0], rows.name("y"))
        refuse_rows(durations < 0, f"{rows.name('y')} is a duration, but is negative")
        shortest = durations[durations > 0].min(initial=durations.max() or 1.0)
        durations = np.maximum(durations, shortest / 2)
        return np.asarray(
            np.where(as_flags(rows.columns["event"], rows.name("event")), durations, -durations)
        )

    def _check_learnable(self, truth: Truth, shards: Collective) -> None:
        if not np.any(truth.targets > 0):
            raise ValueError("event is 0 in all rows: with no event there is nothing to learn")

    def _decode_targets(self, targets: Floats) -> NDArray[Any]:
        return np.abs(targets)

    def _metrics(self, scores: FloatMatrix, truth: Truth) -> dict[str, float]:
        return {"concordance": concordance(scores[0], truth)}


def _unpacked(data: Data) -> Data:
    fields: Any = getattr(getattr(data.y, "dtype", None), "names", None) or ()
    if len(fields) != 2 or data.event is not None:
        return data
    event, duration = fields[::-1] if data.y.dtype[1].kind == "b" else fields
    return replace(data, y=data.y[duration], event=data.y[event])
