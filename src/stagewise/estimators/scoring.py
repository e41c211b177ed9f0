"""Turning the `scoring` parameter into a function of the validation rows' scores."""

import copy
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from stagewise.backends.protocol import Examples
from stagewise.estimators.base import Booster
from stagewise.estimators.data import Checked
from stagewise.runtime.spans import FloatMatrix
from stagewise.tables.table import Table
from stagewise.training.monitor import Scorer


def find_scorer(scoring: str | Callable[..., float]) -> Callable[..., float] | None:
    if not isinstance(scoring, str) or scoring == "loss":
        return None if isinstance(scoring, str) else scoring
    from sklearn.metrics import get_scorer, get_scorer_names

    if scoring not in get_scorer_names():
        raise ValueError(
            "scoring must be 'loss', a function, or one of "
            f"sklearn.metrics.get_scorer_names(); got {scoring!r}"
        )
    return get_scorer(scoring)  # type: ignore[no-any-return]


def rows_of(X: Any, checked: Checked, rows: Any) -> Any:
    """Some of the rows that have weight, in the user's own container."""
    from sklearn.utils import _safe_indexing

    if checked.kept is not None:
        rows = checked.kept if rows is None else checked.kept[rows]
    if rows is None:
        return X
    if isinstance(X, Table):
        return X.take(rows)
    if isinstance(X, Mapping):
        return {name: _safe_indexing(values, rows) for name, values in X.items()}
    return _safe_indexing(X.tocsr() if hasattr(X, "tocsr") else X, rows)


def bind_scorer(
    function: Callable[..., float], estimator: Booster, X: Any, examples: Examples
) -> Scorer:
    """`function` is a scorer of (estimator, X, y), or a metric of (y, predictions)."""
    y = estimator._decode_targets(examples.targets)
    parameters = inspect.signature(function).parameters
    extras: dict[str, Any] = {"sample_weight": examples.weights, "groups": examples.groups}
    extras |= {"event": examples.targets > 0} if hasattr(estimator, "predict_survival") else {}
    options = {
        name: each for name, each in extras.items() if each is not None and name in parameters
    }
    required = [
        each
        for each in parameters.values()
        if each.default is each.empty
        and each.kind < each.VAR_POSITIONAL
        and each.name not in options
    ]
    if len(required) == 2:
        return _bind_metric(
            lambda predictions: function(y, predictions, **options), estimator, examples
        )
    stand_in = copy.copy(estimator)

    def score(scores: FloatMatrix) -> float:
        def recall(rows: Any, _offset: Any = None) -> FloatMatrix:
            if rows is not X:
                raise ValueError("during a fit, scoring can only predict the X that it is given")
            return scores.copy()

        vars(stand_in)["_scores"] = recall
        return float(function(stand_in, X, y, **options))

    return score


def _bind_metric(metric: Callable[[Any], float], estimator: Booster, examples: Examples) -> Scorer:
    """A metric gets numbers or probabilities. Which way is better shows on perfect predictions."""
    loss, targets = estimator._model.loss, examples.targets

    def measure(scores: FloatMatrix) -> float:
        predictions = loss.link(scores)
        return float(metric(predictions[:, 1] if loss.link_name == "logistic" else predictions))

    perfect = loss.near_perfect_scores(targets)
    reversed_order = np.empty_like(perfect)
    order = np.lexsort(perfect)
    reversed_order[:, order] = perfect[:, np.roll(order[::-1], 1)]
    sign = 1.0 if measure(perfect) >= measure(reversed_order) else -1.0
    return lambda scores: sign * measure(scores)
