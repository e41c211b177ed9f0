"""Holding a large table's codes once, by row, with columns for only the features split on most.

Histograms read rows and splits read columns, so a smaller table is held both ways. Reading a
split's feature from the rows costs a tenth of a fit's time, and saves a quarter of its memory.
"""

import numpy as np

from stagewise.backends.cpu.layout import lay_out, plan_layout
from stagewise.backends.protocol import Examples
from stagewise.kernels.codes import Codes, empty_codes, padded
from stagewise.kernels.growth import Tree
from stagewise.kernels.route import copy_block
from stagewise.kernels.workspace import LANES
from stagewise.runtime.collective import Collective
from stagewise.runtime.spans import Integers
from stagewise.runtime.team import Team
from stagewise.tables.binning import Binning, encode

LEAN_FROM_CODES = 1 << 26
CODES_PER_SLAB = 1 << 21
COLUMN_SHARE = 1 / 5
LEADING_SPLITS = 7  # Those of three levels. Below, rows lie too far apart to gain much.


class LeanCodes:
    def __init__(self, examples: Examples, binning: Binning, varying: Integers, team: Team) -> None:
        self.rows, shape = padded(examples.count), empty_codes(binning.bin_counts, 0)
        self.room = self.rows * int(COLUMN_SHARE * shape.widths[varying].sum())
        self.layout = plan_layout(
            shape, examples.count, binning.bin_counts, binning.categorical, varying, 1, self.room
        )
        step = padded(max(CODES_PER_SLAB // len(shape.widths), team.size << 9))
        for first in range(0, examples.count, step):
            rows = np.arange(first, min(first + step, examples.count), dtype=np.int32)
            rows = rows if examples.rows is None else examples.rows[rows]
            self.layout.codes = encode(examples.features, binning, rows, team, Collective())
            lay_out(self.layout, first, len(rows), team)
        copy_block.link()
        self.layout.codes = self.codes = self._in_rows(shape.widths)

    def _in_rows(self, widths: Integers) -> Codes:
        """A feature that is in no tile reads as missing, from the spare word at the end."""
        layout, data = self.layout, self.layout.row_words.view(np.uint8)
        tiles, blocks = layout.tiles, layout.blocks
        tile, lane = np.nonzero(np.arange(LANES) < tiles["lanes"][:, None])
        block = blocks[np.searchsorted(blocks["stop_tile"], tile, "right")]
        starts, steps = np.full(len(widths), len(data) - 8), np.zeros(len(widths), np.int64)
        features = layout.features[tile, lane]
        starts[features] = 8 * (block["start"] + tiles["word"][tile]) + lane * widths[features]
        steps[features] = 8 * block["stride"]
        return Codes(data=data, starts=starts, widths=widths, steps=steps)

    def note(self, tree: Tree) -> None:
        """Give the features of a tree's leading splits columns, while there is room."""
        codes = self.codes
        for feature in tree.splits["feature"][: min(tree.split_count, LEADING_SPLITS)].tolist():
            start, step, width = (
                each[feature] for each in (codes.starts, codes.steps, codes.widths)
            )
            if step > width and self.room >= self.rows * width:
                in_rows = np.ndarray(self.rows, f"u{width}", codes.data.data, start, step)
                codes.starts[feature], codes.steps[feature] = len(codes.data) - 8 - self.room, width
                codes.run(feature, self.rows)[:] = in_rows
                self.room -= self.rows * width
