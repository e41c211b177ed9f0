"""Predicting a number."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stagewise.estimators.base import Booster
from stagewise.estimators.data import Checked, Data
from stagewise.losses import regression
from stagewise.losses.base import Loss, Truth, by_row
from stagewise.losses.catalog import LOSSES
from stagewise.model.calibration import anchors
from stagewise.runtime.collective import Collective
from stagewise.runtime.spans import FloatMatrix, Floats
from stagewise.tables.targets import as_floats, read_amounts

# A loss that has a parameter: the parameter's name, and what it is unless given.
_SHAPES = {
    "quantile": ("quantile", 0.5),
    "huber": ("huber_delta", None),
    "tweedie": ("tweedie_power", 1.5),
}
_OWN_METRICS = {"absolute_error": "mae", "huber": "huber", "quantile": "pinball"}
_OWN_METRICS |= {"quantiles": "pinball"} | dict.fromkeys(
    ("poisson", "gamma", "tweedie"), "deviance"
)


@dataclass(eq=False, repr=False, kw_only=True)
class StagewiseRegressor(Booster):
    """Gradient-boosted trees that predict a number, or several, from a table as it is.

    `StagewiseRegressor().fit(X, y)` needs no tuning. `docs/reference.md` lists the parameters.
    """

    loss: str | Callable[..., Any] = "squared_error"
    quantile: float | Sequence[float] | None = None
    huber_delta: float | None = None
    tweedie_power: float | None = None

    _losses = (
        "squared_error",
        "absolute_error",
        "huber",
        "quantile",
        "poisson",
        "gamma",
        "tweedie",
    )
    _takes_own_loss = True

    def predict(self, X: Any, *, exposure: Any = None, offset: Any = None) -> NDArray[Any]:
        """The target, which after a fit with `exposure` is a rate, unless `exposure` is given."""
        return self._exposed(super().predict(X, offset=offset), exposure)

    def staged_predict(
        self, X: Any, *, exposure: Any = None, offset: Any = None
    ) -> Iterator[NDArray[Any]]:
        return (self._exposed(each, exposure) for each in super().staged_predict(X, offset=offset))

    def predict_interval(
        self, X: Any, coverage: float = 0.9, *, exposure: Any = None, offset: Any = None
    ) -> NDArray[np.float64]:
        """Bounds around about this share of new rows' targets: (rows, 2) or (rows, targets, 2)."""
        model, calibration = self._model, self._calibration("predict_interval")
        limits, features = calibration.limits(coverage), self._features(X)
        scores = model.scores(features, self.n_jobs, self._offsets(offset, features.row_count))
        centres, spreads = anchors(model.loss, scores), model.spreads(features, scores, self.n_jobs)
        if (amounts := self._amounts(exposure, features.row_count)) is not None:
            centres, spreads = centres * amounts, spreads * np.sqrt(amounts)
        # A little wider, so that a target that sets a limit stays within it after rounding.
        reach = limits + 1e-12 * np.abs(calibration.centres)
        ends = (calibration.centres + side * reach * (1 + 1e-12) for side in (-1, 1))
        bounds = np.stack([by_row(centres + spreads * end[:, None]) for end in ends], axis=-1)
        return np.maximum(bounds, 0) if model.loss.link_name == "exp" else bounds

    def score(
        self, X: Any, y: Any, sample_weight: Any = None, *, exposure: Any = None, offset: Any = None
    ) -> float:
        """R², the share of the target's variance that the predictions explain."""
        return self._measure(Data(X, y, sample_weight, exposure=exposure, offset=offset))["r2"]

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import RegressorTags

        tags = super().__sklearn_tags__()
        tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()
        tags.target_tags.multi_output = True
        tags.target_tags.positive_only = self.loss in ("poisson", "gamma", "tweedie")
        return tags

    def _amounts(self, exposure: Any, count: int) -> Floats | None:
        if exposure is not None:
            self._check_exposure(self._model.loss)
        return read_amounts(exposure, "exposure", count)

    def _exposed(self, rates: NDArray[Any], exposure: Any) -> NDArray[Any]:
        amounts = self._amounts(exposure, len(rates))
        return rates if amounts is None else np.asarray((rates.T * amounts).T)

    def _check_exposure(self, loss: Loss) -> None:
        if loss.leaf_search:
            raise ValueError(
                f"exposure has no meaning for the {self.loss} loss, since only a mean grows in "
                "proportion to it"
            )

    def _learn_targets(
        self, rows: Checked, parameters: Mapping[str, Any], shards: Collective
    ) -> Loss:
        name, outputs = parameters["loss"], len(rows.y)
        for owner, (parameter, _) in _SHAPES.items():
            if name != owner and parameters[parameter] is not None:
                raise ValueError(f"{parameter} has a meaning only with loss={owner!r}")
        if callable(name) or name not in _SHAPES:
            return regression.SquaredError(outputs) if callable(name) else LOSSES[name](outputs)
        parameter, default = _SHAPES[name]
        value: Any = default if parameters[parameter] is None else parameters[parameter]
        if not np.iterable(value):
            return LOSSES[name](outputs, () if value is None else (float(value),) * outputs)
        if outputs > 1:
            raise ValueError("a list for quantile needs a y of one column")
        return regression.Quantiles(len(levels := tuple(map(float, value))), levels)

    def _resolved(self, loss: Loss) -> dict[str, Any]:
        if callable(self.loss) or self.loss not in _SHAPES:
            return {}
        is_one = len(set(loss.parameters)) == 1 and loss.link_name != "sort"
        if self.loss == "huber" and not is_one:  # Each target has its own.
            return {}
        return {_SHAPES[self.loss][0]: loss.parameters[0] if is_one else list(loss.parameters)}

    def _encode_targets(self, rows: Checked, loss: Loss) -> Floats:
        self._check_width(rows, 1 if loss.link_name == "sort" else loss.outputs)
        columns = [as_floats(column, rows.name("y")) for column in rows.y]
        targets = columns[0] if len(columns) == 1 else np.array(columns)
        return targets if rows.exposure is None else targets / rows.exposure

    def _check_learnable(self, truth: Truth, shards: Collective) -> None:
        if self.loss in ("poisson", "tweedie") and not truth.mean(truth.targets, shards).all():
            raise ValueError(f"the {self.loss} loss needs a y above 0 in some row, but all are 0")

    def _decode_targets(self, targets: Floats) -> NDArray[Any]:
        return targets.T

    def _decide(self, scores: FloatMatrix) -> NDArray[Any]:
        return self._model.loss.link(scores)

    def _metrics(self, scores: FloatMatrix, truth: Truth) -> dict[str, float]:
        """Of several targets, the means over them. Of several quantiles, the middle one's."""
        loss, targets, weights = self._model.loss, np.atleast_2d(truth.targets), truth.weights
        errors = np.average((anchors(loss, scores) - targets) ** 2, 1, weights)
        means = np.average(targets, 1, weights, keepdims=True)
        variances = np.average((targets - means) ** 2, 1, weights)
        explained = np.where(variances, 1 - errors / np.where(variances, variances, 1), errors == 0)
        metrics = {"rmse": float(np.sqrt(errors).mean()), "r2": float(explained.mean())}
        if loss.name not in _OWN_METRICS:
            return metrics
        losses = type(loss)(loss.outputs, loss.parameters).terms(scores, truth).losses
        return {_OWN_METRICS[loss.name]: float(np.average(losses, weights=weights))} | metrics
