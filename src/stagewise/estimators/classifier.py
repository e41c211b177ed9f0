"""Predicting a class."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from stagewise.estimators.base import Booster
from stagewise.estimators.data import Checked, Data
from stagewise.losses import classification
from stagewise.losses.base import Loss, Truth
from stagewise.model.calibration import class_misfits
from stagewise.runtime.collective import Collective
from stagewise.runtime.spans import FloatMatrix, Floats, Integers
from stagewise.tables.targets import MOST_CLASSES, as_flags, class_numbers, find_classes, in_order


@dataclass(eq=False, repr=False, kw_only=True)
class StagewiseClassifier(Booster):
    """Gradient-boosted trees that predict a class, with any labels, from a table as it is.

    `StagewiseClassifier().fit(X, y)` needs no tuning. `docs/reference.md` lists the parameters.
    """

    loss: str | Callable[..., Any] = "log_loss"

    _losses = ("log_loss", "ordinal")
    _takes_own_loss = True

    if TYPE_CHECKING:
        classes_: NDArray[Any] = field(init=False)

    def predict_proba(self, X: Any, *, offset: Any = None) -> FloatMatrix:
        """Each row's probability of each of `classes_`."""
        return self._model.loss.link(self._scores(X, offset))

    def predict_one(self, row: Any) -> Any:
        scorer = self._model.row_scorer
        return (
            self.classes_[int(scorer.score(row) > 0)]
            if scorer.is_binary
            else super().predict_one(row)
        )

    def predict_proba_one(self, row: Any) -> Floats:
        """What `predict_proba` gives for one row, as a dict or a 1-D array."""
        scorer = self._model.row_scorer
        return (
            scorer.chances(row)
            if scorer.is_binary
            else self.model_.loss.link(scorer.scores(row))[0]
        )

    def staged_predict_proba(self, X: Any, *, offset: Any = None) -> Iterator[FloatMatrix]:
        """The probabilities after each stage."""
        return map(self._model.loss.link, self._staged_scores(X, offset))

    def decision_function(self, X: Any, *, offset: Any = None) -> Floats:
        """The log-odds of the second class, or for over two classes a score for each."""
        if self._model.loss.link_name == "ordinal":
            return np.log(np.maximum(self.predict_proba(X, offset=offset), 1e-300))
        return self.predict_raw(X, offset=offset)

    def predict_set(
        self, X: Any, coverage: float = 0.9, *, offset: Any = None
    ) -> NDArray[np.bool_]:
        """For each row, which of `classes_` to name so as to include its class about this often."""
        if self._model.loss.link_name == "labels":
            raise ValueError("predict_set has no meaning for a multi-label y")
        limit = self._calibration("predict_set").limits(coverage)[0]
        return np.asarray(class_misfits(self.predict_proba(X, offset=offset)) <= limit * (1 + 1e-9))

    def apply(self, X: Any) -> NDArray[np.int32]:
        leaves = super().apply(X)
        return leaves.reshape(len(leaves), self.n_estimators_, self._model.trees_per_stage)

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """The accuracy. A row with several labels is right if they all are."""
        return self._measure(Data(X, y, sample_weight, offset=offset))["accuracy"]

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags

        tags = super().__sklearn_tags__()
        tags.estimator_type = "classifier"
        tags.classifier_tags = ClassifierTags(multi_label=self.loss != "ordinal")
        return tags

    def _learn_targets(
        self, rows: Checked, parameters: Mapping[str, Any], shards: Collective
    ) -> Loss:
        is_ordinal = parameters["loss"] == "ordinal"
        if len(rows.y) > 1:
            if is_ordinal or len(rows.y) > MOST_CLASSES:
                limit = "one column" if is_ordinal else f"at most {MOST_CLASSES:,} columns"
                raise ValueError(f"loss={self.loss!r} needs a y of {limit}, not {len(rows.y):,}")
            self.classes_ = np.arange(len(rows.y))
            return classification.MultilabelLogLoss(len(rows.y))
        classes = find_classes(rows.y[0], shards)
        self.classes_ = in_order(classes, rows.y[0]) if is_ordinal else classes
        if len(classes) == 2:
            return classification.BinaryLogLoss()
        if is_ordinal:
            return classification.Ordinal(len(classes) - 1)
        return classification.MulticlassLogLoss(len(classes))

    def _encode_targets(self, rows: Checked, loss: Loss) -> Floats:
        self._check_width(rows, loss.outputs if loss.link_name == "labels" else 1)
        if len(rows.y) == 1:
            return class_numbers(rows.y[0], self.classes_)
        return np.array(
            [as_flags(each, f"a multi-label {rows.name('y')}") for each in rows.y], float
        )

    def _decode_targets(self, targets: Floats) -> NDArray[Any]:
        numbers = targets.astype(np.int64)
        return self.classes_[numbers] if targets.ndim == 1 else np.ascontiguousarray(numbers.T)

    def _decide(self, scores: FloatMatrix) -> NDArray[Any]:
        return self._decode_targets(self._likeliest(scores))  # type: ignore[arg-type]

    def _likeliest(self, scores: FloatMatrix) -> Integers:
        loss = self._model.loss
        if loss.link_name in ("logistic", "labels"):
            return (scores[0] > 0 if len(scores) == 1 else scores > 0).astype(np.int64)
        return np.asarray(
            (loss.link(scores).T if loss.link_name == "ordinal" else scores).argmax(0)
        )

    def _metrics(self, scores: FloatMatrix, truth: Truth) -> dict[str, float]:
        loss, weights = getattr(self._model.loss, "base", self._model.loss), truth.own_weights
        is_right = np.atleast_2d(self._likeliest(scores) == truth.targets).all(axis=0)
        known = Truth(targets=np.maximum(truth.targets, 0))
        losses = np.where(
            np.atleast_2d(truth.targets)[0] < 0, np.inf, loss.terms(scores, known).losses
        )
        return {
            "log_loss": float(np.average(losses, weights=weights)),
            "accuracy": float(np.average(is_right, weights=weights)),
        }
