"""One page on a model and how it does on some rows."""

from importlib.resources import files
from typing import Any

import numpy as np
from jinja2 import Environment, StrictUndefined

from stagewise.estimators.base import Booster, require_estimator
from stagewise.estimators.data import Data
from stagewise.estimators.description import metric_label, stage_validation, summarise
from stagewise.inspection import charts, drawing
from stagewise.inspection.assessment import Assessment
from stagewise.inspection.charts import Plot, Series
from stagewise.inspection.explanation import explain_features
from stagewise.kernels.maths import even_sample
from stagewise.losses.regression import Regression
from stagewise.model.calibration import anchors
from stagewise.runtime.files import PathLike, replacing
from stagewise.runtime.spans import FloatMatrix

DRAWN_ROWS = 600
DRAWN_VALUES = 1 << 24  # Rows times columns times outputs.
TOP_COLUMNS, DEPENDENT_COLUMNS = 15, 6


def report(
    model: Booster, X: Any, y: Any, path: PathLike, sample_weight: Any = None, **per_row: Any
) -> None:
    """Write one HTML file that uses no network.

    `per_row` is `groups`, `event`, `exposure` or `offset`. The page plots some of the rows' values.
    """
    write_report(
        Assessment(require_estimator(model, "report"), Data(X, y, sample_weight, **per_row)), path
    )


def write_report(found: Assessment, path: PathLike) -> list[tuple[str, str]]:
    """Returns the warnings."""
    estimator, count = found.estimator, found.truth.count
    most = max(1, DRAWN_VALUES // (estimator.n_features_in_ * found.model.loss.outputs))
    rows = even_sample(count, min(count, DRAWN_ROWS, most), 0).astype(np.int32)
    frames = found.frames(rows)
    warnings = found.warnings([each[0] for each in frames], [each[1] for each in frames])
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    template = environment.from_string(
        files(__package__).joinpath("report.html").read_text("utf-8")
    )
    fit = _fit_chart(found, rows)
    page = template.render(
        frame=drawing,
        target=", ".join(estimator.argument_names_.get("y", [])[:3]),
        summary=summarise(estimator).lines,
        count=count,
        is_training=found.are_training_rows,
        warnings=warnings,
        metrics=_metrics(found),
        history=drawing.draw(charts.history(estimator)),
        fit=fit and (fit[0], drawing.draw(fit[1])),
        importance=drawing.draw(charts.importance(estimator, TOP_COLUMNS)),
        dependences=_dependences(found, rows),
        stages=_stages(found, rows, frames),
    )
    with replacing(path) as file:
        file.write(page.encode(errors="backslashreplace"))
    return warnings


def _metrics(found: Assessment) -> list[list[str]]:
    validation = found.estimator.validation_metrics_ or {}
    columns = found.metrics, found.baseline_metrics, validation
    return [
        [metric_label(name), *(f"{each[name]:.4g}" if name in each else "none" for each in columns)]
        for name in found.metrics
    ]


def _fit_chart(found: Assessment, rows: np.ndarray) -> tuple[str, Plot] | None:
    loss = found.loss
    if loss.is_for_classes:
        return "Calibration", charts.calibration(loss.link(found.scores.copy()), found.truth)
    if not isinstance(loss, Regression):
        return None
    targets = np.atleast_2d(found.truth.targets)[0, rows]
    return "Residuals", charts.residuals(anchors(loss, found.scores[:, rows])[0], targets)


def _dependences(found: Assessment, rows: np.ndarray) -> list[tuple[str, dict[str, Any]]]:
    """Each column is shown for the output that it moves most."""
    explanation = explain_features(found.estimator, found.features.take(rows), None)
    importances = found.estimator.feature_importances_
    sizes = np.abs(explanation.values).mean(axis=0).reshape(len(importances), -1)
    leaders = np.argsort(-importances, kind="stable")[
        : min(DEPENDENT_COLUMNS, np.count_nonzero(importances))
    ]
    return [
        (
            explanation.feature_names[each],
            drawing.draw(charts.dependence(explanation, each, int(sizes[each].argmax()))),
        )
        for each in leaders.tolist()
    ]


def _stages(
    found: Assessment, rows: np.ndarray, frames: list[tuple[int, float, FloatMatrix]]
) -> list[dict[str, Any]]:
    estimator, plots = found.estimator, []
    targets = charts.shown_target(estimator, found.truth, 0)[rows].astype(float)
    note = ""
    if found.loss.is_for_classes:  # Spread out, so that the points do not hide each other.
        targets = targets + np.random.default_rng(0).uniform(-0.3, 0.3, len(rows))
        note = "Rows for which it is true are on the right."
    for _, _, scores in frames:
        label, predictions = charts.shown_prediction(estimator, scores, 0)
        plots.append(Plot("target", label, [Series("", targets, predictions, "points")], note))
    axes, curve = drawing.axes_of(plots), stage_validation(estimator)
    return [
        {
            "number": stage,
            "loss": f"{loss:.4g}",
            "validation": f"{curve[stage - 1]:.4g}" if stage and curve is not None else None,
            "chart": drawing.draw(plot, axes),
        }
        for (stage, loss, _), plot in zip(frames, plots, strict=True)
    ]
