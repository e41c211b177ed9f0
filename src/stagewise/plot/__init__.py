"""Plots of a fitted model. Each returns Matplotlib axes, and draws on `ax` if that is given.

Where a model has several outputs, `output` is one's position, class or name.
"""

from typing import Any

import numpy as np

from stagewise.estimators.base import Booster, require_estimator
from stagewise.estimators.description import output_names
from stagewise.inspection import charts
from stagewise.inspection.charts import Plot, Series
from stagewise.inspection.explanation import Explanation, explain_features
from stagewise.inspection.naming import column_values
from stagewise.inspection.tracing import trace
from stagewise.kernels.maths import even_sample
from stagewise.plot.axes import draw, draw_tree
from stagewise.tables.schema import find_column

__all__ = ["dependence", "history", "importance", "stages", "tree", "waterfall"]
DRAWN_ROWS = 2000


def history(model: Booster, *, ax: Any = None) -> Any:
    """The training and the validation loss by stage."""
    return draw(charts.history(require_estimator(model, "history")), ax)


def importance(model: Booster, top: int = 20, *, ax: Any = None) -> Any:
    """The leading columns' shares of the gain."""
    return draw(charts.importance(require_estimator(model, "importance"), top), ax)


def dependence(
    model: Booster, X: Any, column: Any = None, *, output: Any = 0, ax: Any = None
) -> Any:
    """A column's SHAP values against its own, for a sample. By default the leading column's."""
    features = require_estimator(model, "dependence")._features(X)
    explanation = explain_features(model, features.take(_sample(features.row_count)), None)
    return draw(
        charts.dependence(
            explanation, _column(model, column), _output(output_names(model), output)
        ),
        ax,
    )


def waterfall(
    model: Booster | Explanation,
    X: Any = None,
    row: int = 0,
    *,
    top: int = 10,
    output: Any = 0,
    offset: Any = None,
    ax: Any = None,
) -> Any:
    """How one row's columns take its raw score from the mean: of `X`, or of an explanation."""
    if isinstance(model, Explanation):
        explanation, row = model, X if isinstance(X, int) else row
    else:
        features = require_estimator(model, "waterfall")._features(X)
        offsets, rows = model._offsets(offset, features.row_count), [range(features.row_count)[row]]
        own = features.take(np.array(rows, np.int32))
        explanation = explain_features(model, own, None if offsets is None else offsets[:, rows])
        row = 0
    return draw(
        charts.waterfall(explanation, row, _output(explanation.output_names, output), top), ax
    )


def tree(model: Booster, index: int = 0, *, max_depth: int = 3, ax: Any = None) -> Any:
    """The top of one tree, counted from 0. A row that answers yes goes left."""
    fitted = require_estimator(model, "tree")._model
    count = len(fitted.forest.split_counts)
    if not -count <= index < count:
        raise ValueError(f"the model has {count:,} trees, so there is no tree {index}")
    return draw_tree(fitted, index % count, max_depth, ax)


def stages(
    model: Booster,
    X: Any,
    y: Any,
    column: Any = None,
    *,
    output: Any = 0,
    ax: Any = None,
    **per_row: Any,
) -> Any:
    """The fit along a column as it grows: the mean prediction after several of the stages."""
    steps, place = trace(model, X, y, **per_row), _column(model, column)
    output, schema = _output(output_names(model), output), model._model.schema
    values = column_values(schema, steps.features, place)
    known = np.flatnonzero(np.isfinite(values))
    distinct, places, counts = np.unique(values[known], return_inverse=True, return_counts=True)
    # Other columns make the mean of a few rows noisy.
    bins = 400 if model.n_features_in_ == 1 else max(10, int(len(known) ** 0.4))
    if len(distinct) > bins and schema.meanings[place].kind != "category":
        places = np.unique(
            (np.cumsum(counts) * bins // (len(known) + 1))[places], return_inverse=True
        )[1]

    def means(each: Any) -> Any:
        return np.bincount(places, each[known]) / np.bincount(places)

    rows, label = known[_sample(len(known))], ""
    series = [
        Series("", values[rows], charts.shown_target(model, steps.truth, output)[rows], "points")
    ]
    for stage in charts.spaced_stages(len(steps), 6):
        label, predictions = charts.shown_prediction(model, steps.scores_after(stage), output)
        series.append(
            Series(f"stage {stage}" if stage else "start", means(values), means(predictions))
        )
    is_time = schema.meanings[place].kind == "datetime"
    return draw(
        Plot(schema.label(place), label, series, x_is_time=is_time), ax, schema.meanings[place]
    )


def _sample(count: int) -> Any:
    return even_sample(count, min(count, DRAWN_ROWS), 0).astype(np.int32)


def _column(model: Booster, column: Any) -> int:
    if column is None:
        return int(model.feature_importances_.argmax())
    return find_column(column, "column", model._model.schema.names, model.n_features_in_)


def _output(names: list[str], output: Any) -> int:
    if isinstance(output, int | np.integer) and 0 <= output < len(names):
        return int(output)
    if str(output) not in names:
        raise ValueError(
            f"output must be a position among, or one of, {names[:20]}; got {output!r}"
        )
    return names.index(str(output))
