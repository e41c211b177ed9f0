"""A fitted model's stages, one by one, on some rows. Nothing is worked out until it is read."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from stagewise.estimators.base import Booster, require_estimator
from stagewise.estimators.data import Data
from stagewise.inspection.candidates import Candidate, Root, find_candidates
from stagewise.inspection.naming import Namer, Question
from stagewise.losses.base import Terms, by_row
from stagewise.params import is_auto
from stagewise.runtime.collective import Collective
from stagewise.runtime.spans import FloatMatrix, Floats
from stagewise.runtime.team import Team
from stagewise.tables.binning import Binning
from stagewise.tables.quantiles import find_bins


def trace(model: Booster, X: Any, y: Any, sample_weight: Any = None, **per_row: Any) -> "Trace":
    """What each stage saw and did. `per_row` is `groups`, `event`, `exposure` or `offset`."""
    return Trace(require_estimator(model, "trace"), Data(X, y, sample_weight, **per_row))


class Trace(Sequence["TracedStage"]):
    """It prints as a table."""

    def __init__(self, estimator: Booster, data: Data) -> None:
        self.estimator, self.model = estimator, estimator._model
        _, self.features, self.truth = estimator._examine(data)
        self.weights = (
            np.ones(self.truth.count) if self.truth.weights is None else self.truth.weights
        )
        self.loss, self.namer = estimator._usable_loss(), Namer(self.model)
        self._start = self.model.start_scores(self.features, self.truth.offsets)
        self._reached = 0, self._start

    def __len__(self) -> int:
        return self.model.stage_count

    @overload
    def __getitem__(self, place: int) -> "TracedStage": ...
    @overload
    def __getitem__(self, place: slice) -> list["TracedStage"]: ...
    def __getitem__(self, place: int | slice) -> "TracedStage | list[TracedStage]":
        found = range(len(self))[place]
        if isinstance(found, int):
            return TracedStage(self, found)
        return [TracedStage(self, each) for each in found]

    def __repr__(self) -> str:
        from stagewise.inspection.trace_table import as_text

        return as_text(self)

    @property
    def start(self) -> Any:
        """The constant raw score that the first stage corrects."""
        return self.model.baseline[0] if self.loss.outputs == 1 else self.model.baseline

    @cached_property
    def start_loss(self) -> float:
        return self.total(self.terms(self._start))

    def terms(self, scores: FloatMatrix) -> Terms:
        return self.loss.terms(scores, self.truth)

    def total(self, terms: Terms) -> float:
        return float(np.sum(terms.losses * self.weights))

    def scores_after(self, stages: int) -> FloatMatrix:
        """Going on from the last that were asked for, if that is the shorter way."""
        done, scores = self._reached if self._reached[0] <= stages else (0, self._start)
        scores, per_stage = scores.copy(), self.model.trees_per_stage
        trees = range(done * per_stage, stages * per_stage)
        self.model.predictor.add_scores(self.features, scores, self.estimator.n_jobs, trees)
        self._reached = stages, scores
        return scores

    @cached_property
    def binning(self) -> Binning:
        """A model from another booster or from format 1 has none, and gets that of these rows."""
        counts = self.model.category_counts
        return self.model.binning or find_bins(self.features, counts, 255, 0, Team(1), Collective())


class TracedTree:
    """One of a stage's trees, and the outputs that it serves."""

    def __init__(self, stage: "TracedStage", place: int) -> None:
        self._stage, self._trace, forest = stage, stage._trace, stage._trace.model.forest
        self.number = (stage.number - 1) * self._trace.model.trees_per_stage + place
        self.outputs = range(place * len(forest.values), (place + 1) * len(forest.values))
        self.rate = float(forest.rates[self.number])
        self.leaf_values = by_row(forest.values[:, forest.leaves_of(self.number)] / self.rate)

    @cached_property
    def question(self) -> Question | None:
        """The root's, unless the tree has no split."""
        forest = self._trace.model.forest
        has_split = forest.split_counts[self.number]
        return self._trace.namer.of_split(int(forest.starts[self.number])) if has_split else None

    @property
    def column(self) -> str | None:
        return self.question.column if self.question else None

    @property
    def threshold(self) -> Any:
        return self.question.threshold if self.question else None

    @cached_property
    def leaves(self) -> NDArray[np.int32]:
        """Each row's place in `leaf_values`."""
        own, trees = self._trace, range(self.number, self.number + 1)
        return np.asarray(own.model.predictor.leaves(own.features, trees, own.estimator.n_jobs)[0])

    @cached_property
    def candidates(self) -> list[Candidate]:
        own, (_, *derivatives) = self._trace, self._stage._terms_before
        weights = own.weights / own.weights.mean()
        gradients, hessians = (each[self.outputs] * weights for each in derivatives)
        if own.loss.link_name == "ordinal":  # A leaf moves all outputs together.
            gradients, hessians = (each.sum(0, keepdims=True) for each in (gradients, hessians))
        l2, rows = (
            own.estimator.params_[name] for name in ("l2_regularization", "min_samples_leaf")
        )
        root = Root(gradients, hessians, 0 if is_auto(l2) else l2, 1 if is_auto(rows) else rows)
        return list(find_candidates(root, own.features, own.binning, own.namer))


class TracedStage:
    """Where a stage has a tree for each output, what belongs to a tree is a list by output."""

    def __init__(self, whole: Trace, place: int) -> None:
        self._trace, self.number = whole, place + 1

    def __repr__(self) -> str:
        from stagewise.inspection.trace_table import as_text

        return as_text(self._trace, [self.number - 1])

    @cached_property
    def trees(self) -> list[TracedTree]:
        return [TracedTree(self, place) for place in range(self._trace.model.trees_per_stage)]

    def _of_trees(self, name: str) -> Any:
        found = [getattr(tree, name) for tree in self.trees]
        return found[0] if len(found) == 1 else found

    candidates = property(lambda self: self._of_trees("candidates"), doc="The root's.")
    column = property(lambda self: self._of_trees("column"), doc="The root's.")
    threshold = property(lambda self: self._of_trees("threshold"), doc="The root's.")
    leaf_values = property(lambda self: self._of_trees("leaf_values"), doc="Before the rate.")
    leaves = property(lambda self: self._of_trees("leaves"), doc="Each row's.")
    rate = property(lambda self: self.trees[0].rate)

    @cached_property
    def _scores(self) -> tuple[FloatMatrix, FloatMatrix]:
        """Before and after, in that order, so that reading stage after stage never starts again."""
        return self._trace.scores_after(self.number - 1), self._trace.scores_after(self.number)

    @cached_property
    def _terms_before(self) -> Terms:
        return self._trace.terms(self._scores[0])

    @property
    def residuals(self) -> Floats:
        """The negative gradient at the scores of the stages before."""
        return by_row(0.0 - self._terms_before.gradients)

    @property
    def step(self) -> Floats:
        """What the stage adds to each row's raw score."""
        return by_row(self._scores[1] - self._scores[0])

    @property
    def raw(self) -> Floats:
        return by_row(self._scores[1].copy())

    @property
    def predictions(self) -> Floats:
        """After the stage: as `predict` gives them or, for classes, `predict_proba`."""
        return self._trace.loss.link(self._scores[1].copy())

    @cached_property
    def loss(self) -> float:
        """After the stage, summed over the rows."""
        return self._trace.total(self._trace.terms(self._scores[1]))
