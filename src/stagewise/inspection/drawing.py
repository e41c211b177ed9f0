"""Charts as the coordinates that the report's page draws."""

import math
from typing import Any

import numpy as np

from stagewise.inspection.charts import Bars, Plot
from stagewise.inspection.naming import short
from stagewise.runtime.spans import Floats

WIDTH, HEIGHT = 440, 250
LEFT, RIGHT, TOP, BOTTOM = 58, 426, 8, 226
MOST_LINE_POINTS = 400


class Axis:
    def __init__(self, values: Floats, start: int, stop: int, is_time: bool = False) -> None:
        finite = values[np.isfinite(values)] if np.isfinite(values).any() else np.zeros(1)
        low, high = float(finite.min()), float(finite.max())
        margin = (high / 2 - low / 2) * 0.08 or abs(low) / 2 or 1.0
        self.low = low - margin
        self.high = high + margin
        self.ends = (start, stop)
        self.is_time = is_time

    def place(self, values: Any) -> Any:
        return np.interp(values, (self.low, self.high), self.ends).round(1).tolist()

    def ticks(self) -> list[tuple[float, str]]:
        if self.is_time:
            moments = np.linspace(self.low, self.high, 9)[1::2].clip(-1e13, 1e13)
            moments = moments.astype("M8[s]")
            dates = moments.astype("M8[D]" if self.high - self.low > 4e5 else "M8[m]").astype(str)
            return list(zip(self.place(moments.astype(float)), dates.tolist(), strict=True))
        rough = self.high / 5 - self.low / 5
        unit = 10.0 ** math.floor(math.log10(rough))
        step = unit * next(each for each in (1, 2, 5, 10) if each * unit >= 0.9 * rough)
        values = (np.arange(8) + math.ceil(self.low / step)) * step
        values = values[values <= self.high]
        digits = min(12, 1 + math.ceil(math.log10(np.abs(values).max(initial=step) / step + 1)))
        texts = [
            f"{each + 0.0:.{max(digits, 6 if abs(each) < 1e6 else 1)}g}" for each in values.tolist()
        ]
        return list(zip(self.place(values), texts, strict=True))


def axes_of(plots: list[Plot]) -> tuple[Axis, Axis]:
    series = [each for plot in plots for each in plot.series]
    x, y = (
        np.concatenate([np.empty(0), *(getattr(each, name) for each in series)]) for name in "xy"
    )
    return Axis(x, LEFT, RIGHT, plots[0].x_is_time), Axis(y, BOTTOM, TOP)


def draw(chart: Plot | Bars, axes: tuple[Axis, Axis] | None = None) -> dict[str, Any]:
    if isinstance(chart, Bars):
        return _draw_bars(chart)
    x, y = axes or axes_of([chart])
    paths = []
    for each in chart.series:
        kept = np.flatnonzero(np.isfinite(each.x) & np.isfinite(each.y))
        kept = kept if each.style == "points" else kept[:: len(kept) // MOST_LINE_POINTS + 1]
        points = [
            f"{a} {b}" for a, b in zip(x.place(each.x[kept]), y.place(each.y[kept]), strict=True)
        ]
        path = ("h0M" if each.style == "points" else "L").join(points)
        paths.append(
            {
                "label": each.label,
                "style": each.style,
                "path": f"M{path}h0" * bool(points),
                "few": len(kept) < 40,
            }
        )
    return {"plot": chart, "paths": paths, "x_ticks": x.ticks(), "y_ticks": y.ticks()}


def _draw_bars(chart: Bars) -> dict[str, Any]:
    low, high = chart.values.min(initial=0), chart.values.max(initial=0)
    scale = 100 / (high - low or 1)
    rows = [
        {
            "name": name,
            "text": short(value, 3),
            "left": (min(value, 0) - low) * scale,
            "width": abs(value) * scale,
            "falls": value < 0,
        }
        for name, value in zip(chart.names, chart.values.tolist(), strict=True)
    ]
    return {"bars": chart, "rows": rows}
