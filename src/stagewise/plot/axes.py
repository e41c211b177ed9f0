"""Drawing with Matplotlib. Users' text is never taken for a formula."""

from typing import Any

import numpy as np

from stagewise.estimators.description import printable
from stagewise.inspection.charts import Bars, Plot
from stagewise.inspection.naming import Namer, labels_by_code, short
from stagewise.model.model import Model
from stagewise.runtime.extras import import_extra
from stagewise.tables.meaning import Meaning

RISING, FALLING, FAINT = "#2166ac", "#d6604d", "#8a94a3"
LONGEST_TEXT = 44
MOST_TICKS = 20
_TEXT = {"parse_math": False, "usetex": False}


def _axes(ax: Any, size: tuple[float, float] = (6.4, 4.2)) -> Any:
    if ax is None:
        pyplot = import_extra("matplotlib.pyplot", "plot")
        _, ax = pyplot.subplots(figsize=size, layout="constrained")
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def _clipped(text: Any, length: int = LONGEST_TEXT) -> str:
    """Cut in the middle, since both a name and a value matter."""
    shown = printable(text)
    return shown if len(shown) <= length else f"{shown[: length // 2]}…{shown[-(length // 2) :]}"


def draw(chart: Plot | Bars, ax: Any, meaning: Meaning | None = None) -> Any:
    """`meaning` is that of a plot's x, which may be the codes of categories."""
    if isinstance(chart, Bars):
        return _draw_bars(chart, _axes(ax, (6.4, 1.2 + 0.3 * len(chart.names))))
    ax, lines = _axes(ax), [each for each in chart.series if each.label]
    shades = import_extra("matplotlib", "plot").colormaps["viridis_r"](
        np.linspace(0.1, 1, len(lines))
    )
    colours = iter([RISING, FALLING] if len(lines) <= 2 else shades)
    for each in chart.series:
        x = each.x.clip(-6e10, 25e10).astype("M8[s]") if chart.x_is_time else each.x
        if each.style == "points":
            size = 9 if len(x) > 100 else 30
            ax.scatter(x, each.y, size, FAINT if lines else RISING, alpha=0.5, linewidths=0)
        else:
            ax.plot(
                x, each.y, color=next(colours), label=each.label, marker="." if len(x) < 20 else ""
            )
    if meaning and meaning.kind == "category":
        labels = labels_by_code(meaning)[1 : MOST_TICKS + 1]
        ax.set_xticks(
            range(1, len(labels) + 1), [_clipped(each, 14) for each in labels], rotation=45, **_TEXT
        )
    ax.set_xlabel(_clipped(chart.x_label, 80), **_TEXT)
    ax.set_ylabel(_clipped(chart.y_label), **_TEXT)
    ax.set_title(chart.note, fontsize="small", color=FAINT, **_TEXT)
    if lines:
        ax.legend(frameon=False)
    return ax


def _draw_bars(chart: Bars, ax: Any) -> Any:
    places, colours = range(len(chart.names)), np.where(chart.values < 0, FALLING, RISING)
    bars = ax.barh(places, chart.values, left=chart.starts, color=colours)
    ax.bar_label(
        bars, [short(each, 3) for each in chart.values.tolist()], padding=3, fontsize="small"
    )
    ax.set_yticks(places, list(map(_clipped, chart.names)), **_TEXT)
    ax.set_xlabel(_clipped(chart.label, 70), **_TEXT)
    ax.use_sticky_edges = chart.starts is None and chart.values.min(initial=0) >= 0
    ax.margins(x=0.15)
    ax.invert_yaxis()
    return ax


def draw_tree(model: Model, tree: int, max_depth: int, ax: Any) -> Any:
    forest, namer, first = model.forest, Namer(model), int(model.forest.starts[tree])
    splits, ends = model.predictor.trees.splits[first:], iter(range(1 << 30))
    boxes: list[tuple[float, int, str, bool]] = []
    edges: list[tuple[float, float, int]] = []

    def place(node: int, depth: int) -> float:
        if node < 0 or depth == max_depth:
            text = _leaf_text(model, forest.leaves_of(tree).start - 1 - node) if node < 0 else "…"
            boxes.append((next(ends), depth, text, True))
            return boxes[-1][0]
        sides = [place(int(splits[node][side]), depth + 1) for side in ("left", "right")]
        question, middle = namer.of_split(first + node), sum(sides) / 2
        asked = str(question).removeprefix(question.column).strip()
        gaps = forest.missing_right[first + node]
        lines = question.column, asked, "missing: no" if gaps else "missing: yes"
        text = "\n".join(_clipped(line, 26) for line in lines)
        boxes.append((middle, depth, text, False))
        edges.extend((middle, side, depth) for side in sides)
        return middle

    place(0 if forest.split_counts[tree] else -1, 0)
    width, depth = next(ends), max(box[1] for box in boxes)
    ax = _axes(ax, (min(2 + 1.15 * width, 80), 1.2 + 1.1 * depth))
    for start, stop, level in edges:
        ax.plot([start, stop], [level, level + 1], color=FAINT, linewidth=1)
        ax.text(
            (start + stop) / 2,
            level + 0.5,
            "yes" if stop < start else "no",
            ha="center",
            fontsize=7,
            backgroundcolor="white",
        )
    for x, level, text, is_end in boxes:
        box = {
            "boxstyle": "round",
            "facecolor": "#eef3f9" if is_end else "white",
            "edgecolor": RISING,
        }
        ax.text(x, level, text, ha="center", va="center", fontsize=8, bbox=box, **_TEXT)
    ax.set(xlim=(-0.7, width - 0.3), ylim=(depth + 0.4, -0.4))
    ax.set_axis_off()
    return ax


def _leaf_text(model: Model, leaf: int) -> str:
    values = [short(each, 3) for each in model.forest.values[:, leaf].tolist()]
    return "\n".join(
        [*values[:3], *["…"] * (len(values) > 3), f"{model.forest.counts[leaf]:,} rows"]
    )
