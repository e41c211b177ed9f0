"""Predicting a class."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from stagewise.estimators.base import Booster
from stagewise.losses.catalog import BinaryLogLoss, Loss, MulticlassLogLoss
from stagewise.runtime.collective import Collective
from stagewise.runtime.spans import FloatMatrix, Floats, Integers
from stagewise.tables.columns import Column
from stagewise.tables.targets import class_numbers, find_classes


@dataclass(eq=False, repr=False, kw_only=True)
class StagewiseClassifier(Booster):
    """Gradient-boosted trees that predict a class, with any labels, from a table as it is.

    `StagewiseClassifier().fit(X, y)` needs no tuning. `docs/reference.md` lists the parameters.
    """

    loss: str = "log_loss"

    _losses = ("log_loss",)

    if TYPE_CHECKING:
        classes_: NDArray[Any] = field(init=False)

    def predict_proba(self, X: Any) -> FloatMatrix:
        """Each row's probability of each of `classes_`."""
        return self._model.loss.link(self._scores(X))

    def staged_predict_proba(self, X: Any) -> Iterator[FloatMatrix]:
        """The probabilities after each stage."""
        return map(self._model.loss.link, self._staged_scores(X))

    def decision_function(self, X: Any) -> Floats:
        """The log-odds of the second class, or for over two classes a score for each."""
        return self.predict_raw(X)

    def apply(self, X: Any) -> NDArray[np.int32]:
        leaves = super().apply(X)
        return leaves.reshape(len(leaves), self.n_estimators_, self._model.trees_per_stage)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy."""
        return self._measure(X, y, sample_weight)["accuracy"]

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags

        tags = super().__sklearn_tags__()
        tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags()
        return tags

    def _learn_targets(self, column: Column, shards: Collective) -> Loss:
        self.classes_ = find_classes(column, shards)
        return BinaryLogLoss() if len(self.classes_) == 2 else MulticlassLogLoss(len(self.classes_))

    def _encode_targets(self, column: Column, name: str) -> Floats:
        return class_numbers(column, self.classes_)

    def _decode_targets(self, targets: Floats) -> NDArray[Any]:
        return self.classes_[targets.astype(np.int64)]

    def _decide(self, scores: FloatMatrix) -> NDArray[Any]:
        return self.classes_[_likeliest(scores)]

    def _metrics(
        self, scores: FloatMatrix, targets: Floats, weights: Floats | None
    ) -> dict[str, float]:
        accuracy = np.average(_likeliest(scores) == targets, weights=weights)
        log_loss = np.average(self._model.loss.row_losses(scores, targets), weights=weights)
        return {"log_loss": float(log_loss), "accuracy": float(accuracy)}


def _likeliest(scores: FloatMatrix) -> Integers:
    return np.asarray(scores[0] > 0 if len(scores) == 1 else scores.argmax(axis=0), np.int64)
