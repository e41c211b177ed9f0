"""Trees that try only every so many of a feature's thresholds, from a start that varies.

The model as a whole still reaches every threshold. Each tree has less noise to fit, and histograms
that are several times smaller. The rows are laid out once for each start.
"""

import numpy as np

from stagewise.backends.cpu.layout import lay_out, plan_layout
from stagewise.kernels.codes import SPARSE, Codes, empty_codes
from stagewise.kernels.workspace import Layout
from stagewise.runtime.spans import Indices, Integers
from stagewise.runtime.team import Team
from stagewise.tables.binning import Binning


class Thinning:
    def __init__(self, binning: Binning, step: int) -> None:
        """No feature's bins are merged further than a full feature's are by `step`."""
        counts = self.fine_counts = binning.bin_counts
        self.steps = np.where(binning.categorical, 1, np.clip(-(-counts * step // 256), 1, step))
        self.categorical = binning.categorical
        self.starts = int(self.steps.max())
        self.bin_counts = (counts + self.steps - 2) // self.steps + 1

    def lay_out(self, codes: Codes, rows: int, features: Integers, team: Team) -> list[Layout]:
        layouts = []
        for start in range(self.starts):
            merged = self._merge(codes, rows, features, start)
            layout = plan_layout(
                merged, rows, self.bin_counts, self.categorical, features, team.size
            )
            lay_out(layout, 0, rows, team)
            if self.starts > 1:
                layout.merged_starts, layout.merged_ends = self._ends(start)
            layouts.append(layout)
        return layouts

    def _merge(self, codes: Codes, rows: int, features: Integers, start: int) -> Codes:
        """Some features' codes with their bins merged."""
        if self.starts == 1:
            return codes
        merged = empty_codes(self.bin_counts, rows, codes.widths != SPARSE)
        for feature in features[codes.widths[features] != SPARSE].tolist():
            table = _merged(np.arange(self.fine_counts[feature] + 1), self.steps[feature], start)
            run = merged.run(feature, rows)
            table.astype(run.dtype).take(codes.run(feature, rows), out=run, mode="clip")
        if np.any(codes.widths == SPARSE):
            steps = np.repeat(self.steps.astype(np.int32), np.diff(codes.entry_starts))
            merged.entry_codes = _merged(codes.entry_codes, steps, start).astype(np.uint16)
            merged.entry_starts, merged.entry_rows = codes.entry_starts, codes.entry_rows
            merged.zero_codes = _merged(codes.zero_codes, self.steps, start)
        return merged

    def _ends(self, start: int) -> tuple[Integers, Indices]:
        sizes = self.bin_counts + 1
        starts, features = np.cumsum(sizes) - sizes, np.repeat(np.arange(len(sizes)), sizes)
        steps = self.steps[features]
        ends = (np.arange(len(features)) - starts[features]) * steps - start % steps
        return starts, np.minimum(ends, self.fine_counts[features]).astype(np.int32)


def _merged(codes: np.ndarray, steps: np.ndarray, start: int) -> np.ndarray:
    return np.where(codes > 0, (codes + start % steps - 1) // steps + 1, 0)
