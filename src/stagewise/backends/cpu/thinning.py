"""Trees that try only every so many of a feature's thresholds, from a start that varies.

The model as a whole still reaches every threshold. Each tree has less noise to fit, and histograms
that are several times smaller. The rows are laid out once for each start.
"""

import numpy as np

from stagewise.backends.cpu.layout import build_layout
from stagewise.kernels.codes import SPARSE, Codes, Splits, empty_codes
from stagewise.kernels.workspace import Layout
from stagewise.runtime.spans import Integers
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
        merged = (self._merge(codes, rows, features, start) for start in range(self.starts))
        return [
            build_layout(each, rows, self.bin_counts, self.categorical, features, team)
            for each in merged
        ]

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

    def restore(self, splits: Splits, start: int) -> None:
        """Turn splits between merged bins into the same splits between the original ones."""
        if self.starts > 1:
            features, bins = splits["feature"], splits["bin"]
            steps = self.steps[features]
            np.minimum(
                bins * steps - start % steps, self.fine_counts[features], out=bins, casting="unsafe"
            )


def _merged(codes: np.ndarray, steps: np.ndarray, start: int) -> np.ndarray:
    return np.where(codes > 0, (codes + start % steps - 1) // steps + 1, 0)
