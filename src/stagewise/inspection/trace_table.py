"""A trace as a table: every number for a few rows, and a summary for many."""

from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from stagewise.estimators.description import (
    output_names,
    printable,
    stage_validation,
    validation_line,
)
from stagewise.inspection.candidates import Candidate
from stagewise.inspection.naming import Question, short
from stagewise.inspection.tracing import Trace, TracedStage, TracedTree

MOST_LISTED = 8
STAGES_AT_EACH_END = 5
LARGEST_DENOMINATOR = 36


def shown_stages(count: int) -> list[int]:
    ends = range(STAGES_AT_EACH_END), range(count - STAGES_AT_EACH_END, count)
    return list(range(count)) if count <= 2 * STAGES_AT_EACH_END + 2 else [*ends[0], *ends[1]]


def as_text(trace: Trace, stages: Sequence[int] | None = None) -> str:
    stages = shown_stages(len(trace)) if stages is None else stages
    name = "SSE" if trace.loss.name == "squared_error" and trace.loss.outputs == 1 else "Loss"
    rows = [
        _row(trace, stage, tree, name)
        for stage in map(trace.__getitem__, stages)
        for tree in stage.trees
    ]
    lines = [
        f"The start is {_listed(trace.model.baseline)}, {name} {_listed([trace.start_loss])}.",
        "",
    ]
    lines += _aligned(rows) if rows else []
    if len(stages) < len(trace):
        lines.append(f"({len(stages)} of {len(trace):,} stages)")
    whole = f"{name} is summed over the {trace.truth.count:,} rows given."
    return "\n".join([*lines, "", f"{whole} Validation: {validation_line(trace.estimator)}."])


def _row(trace: Trace, stage: TracedStage, tree: TracedTree, loss_name: str) -> dict[str, str]:
    row = {"Rate": short(tree.rate, 3), "Stage": str(stage.number)}
    if len(stage.trees) > 1:
        row["Output"] = output_names(trace.estimator)[tree.outputs[0]]
    residuals, predictions = (
        each.reshape(len(each), -1) for each in (stage.residuals, stage.predictions)
    )
    is_small = trace.truth.count <= MOST_LISTED
    is_single = trace.features.row_count and len(trace.model.category_counts) == 1
    row["Residuals"] = _listed(residuals[:, tree.outputs].ravel())
    is_tied = False
    if is_small:
        heading, row_errors, is_tied = _errors(tree, bool(is_single))
        row[heading] = row_errors
    split = (
        "none" if not tree.question else short(tree.threshold) if is_single else str(tree.question)
    )
    row["Threshold" if is_single else "Split"] = split + " (the tie rule)" * is_tied
    row["Leaves"] = _listed(tree.leaf_values.ravel())
    is_own = len(stage.trees) > 1 or trace.loss.link_name == "logistic"
    last = -1 if trace.loss.link_name == "logistic" else tree.outputs[0]
    row["Predictions"] = _listed(predictions[:, last] if is_own else predictions.ravel())
    row[loss_name] = _listed([stage.loss])
    if (curve := stage_validation(trace.estimator)) is not None:
        row["Validation (mean)"] = short(float(curve[stage.number - 1]))
    return row


def _errors(tree: TracedTree, is_single: bool) -> tuple[str, str, bool]:
    """A heading, a cell, and whether the split that was made ties with another for the least."""
    found: list[Candidate] = tree.candidates
    least = min((each.error for each in found), default=0.0)
    best = [each for each in found if each.error <= least * (1 + 1e-9) + 1e-300]
    is_tied = len(best) > 1 and tree.question == best[0][:2]
    if is_single and not any(isinstance(each.threshold, tuple) for each in found):
        heading = "Error at " + " / ".join(short(each.threshold) for each in found)
        return heading, " / ".join(_listed([each.error]) for each in found), is_tied
    leaders = sorted(found, key=lambda each: each.error)[:3]
    cells = (f"{Question(*each[:2])}: {_listed([each.error])}" for each in leaders)
    return "Least errors", "; ".join(cells), is_tied


def _listed(values: Any) -> str:
    """As fractions where those are exact and decimals would not be."""
    values = np.asarray(values, float)
    if len(values) > MOST_LISTED:
        return f"{short(float(values.min()), 3)} to {short(float(values.max()), 3)}"
    decimals = [short(value, 6) for value in values.tolist()]
    if np.abs(values).max() < 1000 and not np.allclose(np.array(decimals, float), values, 1e-12, 0):
        fractions = [
            Fraction(each).limit_denominator(LARGEST_DENOMINATOR) for each in values.tolist()
        ]
        if np.allclose(np.array(fractions, float), values, 1e-12, 0):
            return ", ".join(map(str, fractions))
    return ", ".join(decimals)


def _aligned(rows: list[dict[str, str]]) -> list[str]:
    headings = list({heading: None for row in rows for heading in row})
    cells = [[printable(row.get(each, "")) for each in headings] for row in rows]
    widths = [max(map(len, column)) for column in zip(headings, *cells, strict=True)]
    lines = [list(map(printable, headings)), ["-" * width for width in widths], *cells]
    return ["| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines]
