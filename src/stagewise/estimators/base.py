"""What the estimators have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import NDArray

from stagewise.estimators.protocol import Protocol
from stagewise.losses.catalog import Loss
from stagewise.model.model import Model
from stagewise.runtime.collective import Collective
from stagewise.runtime.files import PathLike
from stagewise.runtime.spans import FloatMatrix, Floats
from stagewise.tables.columns import Column
from stagewise.tables.features import Features
from stagewise.tables.table import as_table
from stagewise.tables.targets import read_weights, row_values

Auto = Literal["auto"]


@dataclass(eq=False, repr=False, kw_only=True)
class Booster(Protocol, ABC):
    """`docs/reference.md` describes the parameters."""

    preset: str = "balanced"
    loss: str = ""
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
    scoring: str | Callable[..., float] = "loss"
    n_iter_no_change: int | Auto | None = "auto"
    validation_fraction: float | Auto | None = "auto"
    random_state: int | np.random.RandomState | None = 0
    n_jobs: int | None = None
    device: str = "cpu"
    time_limit: float | None = None
    warm_start: bool = False
    verbose: bool | int | Auto = "auto"

    _losses: ClassVar[tuple[str, ...]]

    if TYPE_CHECKING:
        model_: Model = field(init=False)
        params_: dict[str, Any] = field(init=False)
        members_: list[dict[str, Any]] = field(init=False)
        history_: dict[str, Floats | None] = field(init=False)
        validation_metrics_: dict[str, float] | None = field(init=False)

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
        time: Any = None,
        callbacks: Sequence[Any] | None = None,
    ) -> Self:
        """Fit to a table. If it fails, the estimator stays as it was.

        `X_val` and `y_val` choose the number of stages. Without them, some rows of `X` do, and
        then all rows are used: `groups` keeps each group on one side of that split, and `time`
        validates on the latest rows. Each callback gets a `Stage` after each stage.
        """
        from stagewise.estimators.fitting import fit_estimator
        from stagewise.estimators.inputs import Data

        training, validation = (
            Data(X, y, sample_weight, groups, time),
            Data(X_val, y_val, sample_weight_val),
        )
        fit_estimator(self, training, validation, callbacks, Collective())
        return self

    def save(self, path: PathLike) -> None:
        """Write the fitted model to one file, which `stagewise.load` opens."""
        from stagewise.estimators.saving import save

        save(self, path)

    def predict(self, X: Any) -> NDArray[Any]:
        return self._decide(self._scores(X))

    def predict_raw(self, X: Any) -> Floats:
        """The score before the link: shaped (rows,), or (rows, classes) for over two classes."""
        return self._by_row(self._scores(X))

    def staged_predict(self, X: Any) -> Iterator[NDArray[Any]]:
        """The predictions after each stage."""
        return map(self._decide, self._staged_scores(X))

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

    def __sklearn_is_fitted__(self) -> bool:
        return "model_" in vars(self)

    @property
    def _model(self) -> Model:
        if not self.__sklearn_is_fitted__():
            from sklearn.exceptions import NotFittedError

            raise NotFittedError(f"This {type(self).__name__} is not fitted yet: call fit first")
        return self.model_

    def _features(self, X: Any) -> Features:
        return self._model.features(as_table(X), type(self).__name__)

    def _scores(self, X: Any) -> FloatMatrix:
        return self._model.scores(self._features(X), self.n_jobs)

    def _staged_scores(self, X: Any) -> Iterator[FloatMatrix]:
        return self._model.staged_scores(self._features(X), self.n_jobs)

    @staticmethod
    def _by_row(scores: FloatMatrix) -> Floats:
        return scores[0] if len(scores) == 1 else np.ascontiguousarray(scores.T)

    @abstractmethod
    def _learn_targets(self, column: Column, shards: Collective) -> Loss:
        """Note what there is to know about the targets, and choose the loss."""

    @abstractmethod
    def _encode_targets(self, column: Column, name: str) -> Floats:
        """The targets as the loss takes them."""

    @abstractmethod
    def _decode_targets(self, targets: Floats) -> NDArray[Any]:
        """The targets as the user gave them."""

    @abstractmethod
    def _decide(self, scores: FloatMatrix) -> NDArray[Any]:
        """From scores to predictions."""

    @abstractmethod
    def _metrics(
        self, scores: FloatMatrix, targets: Floats, weights: Floats | None
    ) -> dict[str, float]:
        """The task's usual measures."""

    def _measure(self, X: Any, y: Any, sample_weight: Any) -> dict[str, float]:
        scores = self._scores(X)
        targets = self._encode_targets(row_values(y, "y", scores.shape[1]), "y")
        return self._metrics(
            scores, targets, read_weights(sample_weight, "sample_weight", len(targets))
        )
