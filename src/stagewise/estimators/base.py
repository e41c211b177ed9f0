"""What the estimators have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import NDArray

from stagewise.estimators.data import Checked, Data, check_data, check_offsets, read_offsets
from stagewise.estimators.description import Description, summarise
from stagewise.estimators.protocol import Protocol
from stagewise.losses.base import Loss, Truth, by_row
from stagewise.losses.user import UserLoss
from stagewise.model.calibration import Calibration
from stagewise.model.model import Model
from stagewise.params import check_parameters
from stagewise.runtime.collective import Collective
from stagewise.runtime.files import PathLike
from stagewise.runtime.row_errors import renumbering
from stagewise.runtime.spans import FloatMatrix, Floats
from stagewise.tables.features import Features
from stagewise.tables.table import as_table, small_frame_as_array

Auto = Literal["auto"]


@dataclass(eq=False, repr=False, kw_only=True)
class Booster(Protocol, ABC):
    """`docs/reference.md` describes the parameters."""

    preset: str = "balanced"
    loss: str | Callable[..., Any] = ""
    n_estimators: int | Auto = "auto"
    learning_rate: float | Auto = "auto"
    max_depth: int | Auto | None = "auto"
    max_leaf_nodes: int | Auto | None = "auto"
    min_samples_leaf: int | float | Auto = "auto"
    l1_regularization: float | Auto = "auto"
    l2_regularization: float | Auto = "auto"
    min_split_gain: float | Auto = "auto"
    min_child_weight: float | Auto = "auto"
    subsample: float | Auto = "auto"
    max_features: float | int | str | None = "auto"
    max_bins: int | Auto = "auto"
    categorical_features: Sequence[Any] | Auto | None = "auto"
    monotonic_cst: Mapping[Any, int] | Sequence[int] | None = None
    interaction_cst: Sequence[Any] | str | None = None
    class_weight: Mapping[Any, float] | str | None = None
    scoring: str | Callable[..., float] = "loss"
    n_iter_no_change: int | Auto | None = "auto"
    validation_fraction: float | Auto | None = "auto"
    random_state: "int | np.random.RandomState | None" = 0
    n_jobs: int | None = None
    device: str = "cpu"
    time_limit: float | None = None
    warm_start: bool = False
    verbose: bool | int | Auto = "auto"

    _losses: ClassVar[tuple[str, ...]]
    _takes_own_loss: ClassVar[bool] = False

    if TYPE_CHECKING:
        model_: Model = field(init=False)
        params_: dict[str, Any] = field(init=False)
        members_: list[dict[str, Any]] = field(init=False)
        history_: dict[str, Floats | None] = field(init=False)
        validation_metrics_: dict[str, float] | None = field(init=False)
        argument_names_: dict[str, list[str]] = field(init=False)

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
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
        """Fit to a table. If it fails, the estimator stays as it was.

        `X_val` and `y_val` choose the number of stages. Without them, some rows of `X` do, and
        then all rows are used: `groups` keeps each group on one side of that split, and `time`
        validates on the latest rows. With `exposure`, `y` is a count and the model predicts a
        rate. `offset` is a starting raw score. Each callback gets a `Stage` after each stage.
        """
        training = Data(X, y, sample_weight, groups, time, exposure, offset)
        validation = Data(
            X_val, y_val, sample_weight_val, groups_val, None, exposure_val, offset_val
        )
        return self._fit(training, validation, callbacks)

    def _fit(self, training: Data, validation: Data, callbacks: Sequence[Any] | None) -> Self:
        from stagewise.estimators.fitting import fit_estimator

        fit_estimator(self, training, replace(validation, suffix="_val"), callbacks, Collective())
        return self

    def save(self, path: PathLike) -> None:
        """Write the fitted model to one file, which `stagewise.load` opens."""
        from stagewise.estimators.saving import save

        save(self, path)

    def predict(self, X: Any, *, offset: Any = None) -> NDArray[Any]:
        return self._decide(self._scores(X, offset))

    def predict_one(self, row: Any) -> Any:
        """What `predict` gives for one row, as a dict or a 1-D array, in microseconds."""
        scorer = self._model.row_scorer
        if scorer.is_identity:
            return scorer.score(row)
        return self._decide(scorer.scores(row))[0]

    def predict_raw(self, X: Any, *, offset: Any = None) -> Floats:
        """The score before the link: shaped (rows,), or (rows, outputs) if there are several."""
        return by_row(self._scores(X, offset))

    def staged_predict(self, X: Any, *, offset: Any = None) -> Iterator[NDArray[Any]]:
        """The predictions after each stage."""
        return map(self._decide, self._staged_scores(X, offset))

    def apply(self, X: Any) -> NDArray[np.int32]:
        """Each row's leaf in each tree: shaped (rows, stages), and by output in a classifier."""
        features, model = self._features(X), self._model
        leaves = model.predictor.leaves(
            features, range(len(model.forest.split_counts)), self.n_jobs
        )
        return leaves.T

    @property
    def n_estimators_(self) -> int:
        return self._model.stage_count

    @property
    def n_features_in_(self) -> int:
        return len(self._model.schema.meanings)

    @property
    def feature_importances_(self) -> Floats:
        """Each column's share of the gain of all splits."""
        return self._model.importances()

    def _repr_html_(self) -> str | None:
        return describe(self)._repr_html_() if self.__sklearn_is_fitted__() else None

    def __sklearn_is_fitted__(self) -> bool:
        return "model_" in vars(self)

    @property
    def _model(self) -> Model:
        try:
            return self.model_
        except AttributeError:
            from sklearn.exceptions import NotFittedError

            message = f"This {type(self).__name__} is not fitted yet: call fit first"
            raise NotFittedError(message) from None

    def _features(self, X: Any) -> Features:
        return self._model.features(as_table(X), type(self).__name__)

    def _checked_parameters(self) -> dict[str, Any]:
        return check_parameters(self.get_params(), self._losses, self._takes_own_loss)

    def _offsets(self, offset: Any, count: int) -> FloatMatrix | None:
        offsets = read_offsets(offset, "offset", count)
        check_offsets(offsets, "offset", self._model.loss, self._model.needs_offset)
        return offsets

    def _scores(self, X: Any, offset: Any = None) -> FloatMatrix:
        model = self._model
        X = small_frame_as_array(X, model.schema.names) if model.schema.is_plain else X
        if offset is None and (scores := model.scores_if_few(X)) is not None:
            return scores
        features = self._features(X)
        return self._model.scores(features, self.n_jobs, self._offsets(offset, features.row_count))

    def _staged_scores(self, X: Any, offset: Any) -> Iterator[FloatMatrix]:
        features = self._features(X)
        offsets = self._offsets(offset, features.row_count)
        return self._model.staged_scores(features, self.n_jobs, offsets)

    def _calibration(self, method: str) -> Calibration:
        if not self._model.calibration:
            raise ValueError(
                f"{method} is calibrated on validation rows, and this fit had none: fit with "
                "X_val and y_val, or with n_estimators='auto' under a preset other than 'plain'"
            )
        return self._model.calibration

    def _truth(self, rows: Checked, loss: Loss, shards: Collective) -> Truth:
        """The rows as the loss takes them."""
        weights, exposure = rows.weights, rows.exposure
        if exposure is not None:
            self._check_exposure(loss)
            weights = exposure if weights is None else weights * exposure
        with renumbering(rows.kept):
            targets = self._encode_targets(rows, loss)
            loss.check(targets, rows.name("y"))
        groups = rows.group_numbers(shards)
        return Truth(
            targets=targets, weights=weights, groups=groups, offsets=rows.offsets, factors=exposure
        )

    def _usable_loss(self) -> Loss:
        """A user's own has its function again, if that has been given since loading."""
        loss = self._model.loss
        is_given = isinstance(loss, UserLoss) and callable(self.loss)
        return replace(loss, function=self.loss) if is_given else loss  # type: ignore[call-arg]

    def _examine(self, data: Data) -> tuple[Checked, Features, Truth]:
        """Rows to measure the fitted model on."""
        model, rows = self._model, check_data(data, Collective())
        check_offsets(rows.offsets, "offset", model.loss, model.needs_offset)
        return rows, self._features(rows.table), self._truth(rows, model.loss, Collective())

    def _measure(self, data: Data) -> dict[str, float]:
        _, features, truth = self._examine(data)
        return self._metrics(self._model.scores(features, self.n_jobs, truth.offsets), truth)

    def _check_width(self, rows: Checked, columns: int) -> None:
        if len(rows.y) != columns:
            raise ValueError(
                f"{rows.name('y')} must have {columns} column(s), but has {len(rows.y)}"
            )

    def _check_exposure(self, loss: Loss) -> None:
        raise ValueError(f"exposure has no meaning for {type(self).__name__}")

    def _check_learnable(self, truth: Truth, shards: Collective) -> None:
        """Refuse training rows from which the loss can learn nothing."""

    def _resolved(self, loss: Loss) -> dict[str, Any]:
        """The parameters of the loss, which may have been left at "auto"."""
        return {}

    def _decode_targets(self, targets: Floats) -> NDArray[Any]:
        """The targets as the user gave them."""
        return targets

    def _decide(self, scores: FloatMatrix) -> NDArray[Any]:
        """From scores to predictions."""
        return by_row(scores)

    @abstractmethod
    def _learn_targets(
        self, rows: Checked, parameters: Mapping[str, Any], shards: Collective
    ) -> Loss:
        """Note what there is to know about the targets, and choose the loss."""

    @abstractmethod
    def _encode_targets(self, rows: Checked, loss: Loss) -> Floats:
        """The targets as the loss takes them."""

    @abstractmethod
    def _metrics(self, scores: FloatMatrix, truth: Truth) -> dict[str, float]:
        """The task's usual measures, the loss's own first."""


def require_estimator(model: Any, function: str) -> Booster:
    if not isinstance(model, Booster):
        raise TypeError(
            f"{function} takes a fitted Stagewise estimator, not a {type(model).__name__}. Of a "
            "pipeline or a search, pass the last step or best_estimator_"
        )
    return model


def describe(model: Booster) -> Description:
    """A summary of a fitted model, which shows as text and in a notebook."""
    return summarise(require_estimator(model, "describe"))
