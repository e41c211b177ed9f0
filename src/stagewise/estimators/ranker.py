"""Putting each query's rows in order."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from stagewise.estimators.base import Booster
from stagewise.estimators.data import Checked, Data
from stagewise.losses.base import Loss, Truth
from stagewise.losses.catalog import LOSSES
from stagewise.losses.ranking import ndcg
from stagewise.runtime.collective import Collective
from stagewise.runtime.row_errors import refuse_rows
from stagewise.runtime.spans import FloatMatrix, Floats, Integers
from stagewise.tables.targets import as_floats

SCORED_RANKS = 10


@dataclass(eq=False, repr=False, kw_only=True)
class StagewiseRanker(Booster):
    """Gradient-boosted trees that score rows so that, within a query, the most relevant lead.

    `StagewiseRanker().fit(X, relevance, groups=query_ids)` takes the rows in any order.
    """

    loss: str = "ndcg"

    _losses = ("ndcg", "pairwise")

    def score(
        self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None, offset: Any = None
    ) -> float:
        """The queries' mean NDCG over their first 10 rows."""
        return self._measure(Data(X, y, sample_weight, groups, offset=offset))["ndcg@10"]

    def _learn_targets(
        self, rows: Checked, parameters: Mapping[str, Any], shards: Collective
    ) -> Loss:
        return LOSSES[parameters["loss"]]()

    def _encode_targets(self, rows: Checked, loss: Loss) -> Floats:
        self._check_width(rows, 1)
        if (queries := rows.group_numbers(Collective())) is None:
            raise ValueError(f"a ranker needs {rows.name('groups')}: the query of each row")
        if rows.weights is not None:
            problem = (
                f"a ranker weighs whole queries, but {rows.name('sample_weight')} varies in one"
            )
            refuse_rows(_differs(rows.weights, queries), problem)
        return as_floats(rows.y[0], rows.name("y"))

    def _check_learnable(self, truth: Truth, shards: Collective) -> None:
        if truth.groups is not None and not _differs(truth.targets, truth.groups).any():
            raise ValueError("no query in groups has rows of unlike y: there is nothing to rank")

    def _metrics(self, scores: FloatMatrix, truth: Truth) -> dict[str, float]:
        return {"ndcg@10": ndcg(scores, truth, SCORED_RANKS)}


def _differs(values: Floats, queries: Integers) -> Any:
    """From the query's first."""
    firsts = np.empty(queries.max() + 1)
    firsts[queries[::-1]] = values[::-1]
    return values != firsts[queries]
