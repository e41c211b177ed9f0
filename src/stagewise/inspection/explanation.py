"""Why each row got its score: SHAP values over the user's own columns."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stagewise.estimators.base import Booster, require_estimator
from stagewise.estimators.description import output_names
from stagewise.inspection.naming import column_values, shown_values
from stagewise.inspection.shapley import Shapley
from stagewise.model.model import Model
from stagewise.runtime.extras import import_extra
from stagewise.runtime.spans import FloatCube, FloatMatrix, Integers
from stagewise.tables.features import Features

MOST_VALUES = 2**31


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """A row's `values` and its `base_values` sum to its `predict_raw`.

    Each array ends in an axis of outputs if the model has several. A row of `interactions` sums
    to the column's value.
    """

    values: NDArray[np.float64]  # By row and column.
    base_values: NDArray[np.float64]  # By row.
    interactions: NDArray[np.float64] | None  # By row, column and column.
    feature_names: list[str]
    output_names: list[str]
    _model: Model = field(kw_only=True)
    _features: Features = field(kw_only=True)

    def __repr__(self) -> str:
        return f"Explanation(values shaped {self.values.shape}, of {self.feature_names[:8]})"

    def numbers(self, column: int) -> NDArray[np.float64]:
        """A column's values: a category's code, or a time's seconds. NaN is missing or unseen."""
        return column_values(self._model.schema, self._features, column)

    def shown(self, column: int, rows: Any = slice(None)) -> list[Any]:
        """A column's values as the user knows them."""
        return shown_values(self._model.schema.meanings[column], self.numbers(column)[rows])

    def to_shap(self) -> Any:
        """The same values as a `shap.Explanation`, for that package's plots."""
        columns = range(len(self.feature_names))
        shown = np.array([self.shown(column) for column in columns], object).T
        shown[np.equal(shown, None)] = np.nan  # type: ignore[call-overload]
        is_plain = all(each.kind == "number" for each in self._model.schema.meanings)
        return import_extra("shap", "shap").Explanation(
            self.values.copy(),
            self.base_values.copy(),
            np.column_stack([self.numbers(column) for column in columns]),
            None if is_plain else shown,
            feature_names=self.feature_names,
            output_names=self.output_names if self.values.ndim == 3 else None,
        )


def explain(
    model: Booster, X: Any, interactions: bool = False, *, offset: Any = None
) -> Explanation:
    """Exact tree SHAP values of the raw score, and if asked for, those of pairs of columns.

    A feature that is derived from two columns is a player of its own, whose value they halve.
    """
    features = require_estimator(model, "explain")._features(X)
    return explain_features(
        model, features, model._offsets(offset, features.row_count), interactions
    )


def explain_features(
    estimator: Booster, features: Features, offsets: FloatMatrix | None, interactions: bool = False
) -> Explanation:
    model, count = estimator._model, features.row_count
    columns, outputs = len(model.schema.meanings), model.loss.outputs
    if (size := count * outputs * columns ** (1 + interactions)) > MOST_VALUES:
        raise ValueError(
            f"explaining these rows makes {size:,} numbers, above the limit of {MOST_VALUES:,}: "
            "explain fewer rows at a time"
        )
    game, values = Shapley(model), np.zeros((count, columns, outputs))
    pairs = np.zeros((count, columns, columns, outputs)) if interactions else None
    used, halves = _halves(game.player_columns)
    for rows, found in game.batches(features, interactions, estimator.n_jobs) if len(used) else ():
        if pairs is not None:
            found, by_pair = _pair_values(found, halves.toarray())
            pairs[rows][:, used[:, None], used] = by_pair
        for output, own in enumerate(found):
            values[rows, used, output] = (halves @ own).T
    bases = np.tile(game.expected_scores(), (count, 1)) + (0 if offsets is None else offsets.T)
    last = 0 if outputs == 1 else slice(None)
    return Explanation(
        values[..., last],
        bases[..., last],
        None if pairs is None else pairs[..., last],
        [model.schema.label(place) for place in range(columns)],
        output_names(estimator),
        _model=model,
        _features=features,
    )


def _halves(player_columns: Integers) -> tuple[Integers, Any]:
    """The columns in use, and a matrix that gives each its share of each player."""
    from scipy.sparse import csr_array

    used, places = np.unique(player_columns.ravel(), return_inverse=True)
    players = np.tile(np.arange(player_columns.shape[1]), 2)
    shape = (len(used), player_columns.shape[1])
    return used, csr_array((np.full(len(places), 0.5), (places, players)), shape)


def _pair_values(found: FloatCube, halves: FloatMatrix) -> tuple[FloatCube, NDArray[np.float64]]:
    """The players' own values, and the columns' interactions by row, column, column and output."""
    players = np.arange(halves.shape[1])
    square = found.reshape(len(found), len(players), len(players), -1)
    own, pairs = square[:, players, players], (square + square.swapaxes(1, 2)) / 2
    pairs[:, players, players] = 2 * own - pairs.sum(axis=2)
    return own, np.einsum("ap,opqr,bq->rabo", halves, pairs, halves, optimize=True)
