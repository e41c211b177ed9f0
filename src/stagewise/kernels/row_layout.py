"""Laying codes out row by row, as histograms read them."""

import numpy as np

from stagewise.kernels.codes import BLOCK_ROWS, read_code
from stagewise.kernels.workspace import Layout
from stagewise.runtime.jit import kernel
from stagewise.runtime.spans import view


@kernel
def lay_out_task(layout: Layout, row_block: int, _thread: int) -> None:
    """Copy a block of rows' codes from their columns into their rows."""
    codes, first = layout.codes, row_block * BLOCK_ROWS
    for number in range(len(layout.blocks)):
        block = layout.blocks[number]
        step = 8 * block.stride
        for tile_number in range(block.first_tile, block.stop_tile if block.words else 0):
            tile = layout.tiles[tile_number]
            out = view(
                layout.row_words[
                    block.start + (layout.first_row + first) * block.stride + tile.word :
                ],
                np.uint8,
            )
            for lane in range(tile.lanes):
                feature = layout.features[tile_number][lane]
                run, width = codes.data[codes.starts[feature] :], codes.widths[feature]
                for byte in range(tile.width):
                    for row in range(BLOCK_ROWS):
                        code = read_code(run, width, first + row)
                        out[row * step + lane * tile.width + byte] = code >> 8 * byte
