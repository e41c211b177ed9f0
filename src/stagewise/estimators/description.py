"""A fitted estimator in a few lines."""

import html
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from stagewise.runtime.spans import Floats

if TYPE_CHECKING:
    from stagewise.estimators.base import Booster

NAMES_SHOWN = 12
COLUMNS_SHOWN = 30
KINDS = {
    "number": "Numbers",
    "category": "Categories",
    "datetime": "Dates",
    "duration": "Durations",
    "time": "Times of day",
    "unused": "Unused",
}
_METRICS = {"log_loss": "log loss", "rmse": "RMSE", "r2": "R2", "mae": "MAE", "ndcg@10": "NDCG@10"}
_SETTINGS = (
    "learning_rate",
    "max_depth",
    "max_leaf_nodes",
    "monotonic_cst",
    "interaction_cst",
    "class_weight",
)


@dataclass(frozen=True, repr=False)
class Description:
    """It shows as text, and as a table in a notebook. `facts` is fit for JSON."""

    lines: dict[str, str]
    facts: dict[str, Any]

    def _leading_columns(self) -> list[dict[str, Any]]:
        return sorted(self.facts["columns"], key=lambda each: -each["importance"])[:COLUMNS_SHOWN]

    def __repr__(self) -> str:
        columns = [
            f"{each['importance']:>10.1%}  {each['kind']:<10}{printable(each['name'])}"
            for each in self._leading_columns()
        ]
        return "\n".join([as_lines(self.lines), "", "Importance  Kind      Column", *columns])

    def _repr_html_(self) -> str:
        def row(*cells: str) -> str:
            texts = (
                f'<td style="text-align:left"><bdi>{html.escape(each)}</bdi></td>' for each in cells
            )
            return f"<tr>{''.join(texts)}</tr>"

        lines = "".join(row(*each) for each in self.lines.items())
        columns = "".join(
            row(each["name"], each["kind"], f"{each['importance']:.1%}")
            for each in self._leading_columns()
        )
        heading = "<tr><th>Column</th><th>Kind</th><th>Importance</th></tr>"
        # The classes keep MathJax from taking a name with dollar signs for a formula.
        return (
            '<div class="tex2jax_ignore mathjax_ignore">'
            f"<table>{lines}</table><table>{heading}{columns}</table></div>"
        )


def summarise(estimator: "Booster") -> Description:
    model = estimator._model
    schema = estimator._model.schema
    importances = estimator.feature_importances_
    columns = [
        {"name": schema.label(place), "kind": each.kind, "importance": float(importances[place])}
        for place, each in enumerate(schema.meanings)
    ]
    lines = {"Task": task_of(estimator)}
    for kind, heading in KINDS.items():
        if names := [each["name"] for each in columns if each["kind"] == kind]:
            lines[heading] = some(names) + " (empty, or a label for each row)" * (kind == "unused")
    settings = {name: estimator.params_[name] for name in _SETTINGS}
    chosen = [
        f"{name}={each}"
        for name, each in settings.items()
        if each is not None and str(each) != "auto"
    ]
    lines |= {
        "Stages": f"{model.stage_count:,}, with {len(model.forest.counts):,} leaves",
        "Settings": ", ".join([f"preset={estimator.params_['preset']}", *chosen]),
        "Validation": validation_line(estimator),
    }
    facts = {
        "task": lines["Task"],
        "outputs": output_names(estimator),
        "stages": model.stage_count,
        "leaves": len(model.forest.counts),
        "validation": estimator.validation_metrics_,
        "members": estimator.members_,
        "columns": columns,
    }
    return Description(lines, facts)


def task_of(estimator: "Booster") -> str:
    loss = estimator._model.loss
    if not loss.is_for_classes:
        by_loss = dict.fromkeys(("cox", "aft"), "survival") | dict.fromkeys(
            ("ndcg", "pairwise"), "ranking"
        )
        task = by_loss.get(loss.name, "regression")
        detail = "" if loss.name == "squared_error" else f", {loss.name} loss"
        return task + detail + (f": {some(output_names(estimator))}" if loss.outputs > 1 else "")
    if loss.link_name == "labels":
        return f"classification, {loss.outputs} labels: {some(output_names(estimator))}"
    classes = vars(estimator)["classes_"].tolist()
    kind = "ordered classes" if loss.link_name == "ordinal" else "classes"
    return f"classification, {len(classes)} {kind}: {some(classes)}"


def output_names(estimator: "Booster") -> list[str]:
    """What each raw score is about."""
    loss, names = estimator._model.loss, estimator.argument_names_.get("y", [])
    classes = list(map(str, vars(estimator).get("classes_", [])))
    if loss.link_name in ("logistic", "softmax"):
        return classes[-loss.outputs :]
    if loss.link_name == "ordinal":
        return [f"above {label}" for label in classes[:-1]]
    if loss.link_name == "sort":
        return [str(level) for level in loss.parameters]
    return names if len(names) == loss.outputs else [f"y{each}" for each in range(loss.outputs)]


def metrics_text(metrics: dict[str, float]) -> str:
    return ", ".join(
        f"{metric_label(name)} {each:.4g}" for name, each in metrics.items() if name != "rows"
    )


def metric_label(name: str) -> str:
    return _METRICS.get(name, name)


def validation_line(estimator: "Booster") -> str:
    if metrics := estimator.validation_metrics_:
        return f"{metrics_text(metrics)}, on {metrics['rows']:,} rows held out"
    return "none, since no rows were held out"


def stage_validation(estimator: "Booster") -> Floats | None:
    """The validation loss after each of the model's own stages. A refitted model has none."""
    curve = estimator.history_["validation_loss"]
    is_own = not estimator.params_["validation_fraction"]
    return curve if is_own and curve is not None and len(curve) >= estimator.n_estimators_ else None


def some(names: list[Any]) -> str:
    more = f" and {len(names) - NAMES_SHOWN} more" if len(names) > NAMES_SHOWN else ""
    return ", ".join(map(str, names[:NAMES_SHOWN])) + more


def as_lines(lines: dict[str, str]) -> str:
    return "\n".join(f"{heading + ':':<14}{printable(text)}" for heading, text in lines.items())


def printable(text: object) -> str:
    """Without the control characters that a terminal would obey."""
    return "".join(
        each if each.isprintable() or each == "\u200c" else repr(each)[1:-1] for each in str(text)
    )
