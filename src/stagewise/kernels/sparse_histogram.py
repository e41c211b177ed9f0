"""Summing rows into the histograms of sparse features, one entry at a time."""

from stagewise.kernels.workspace import BIN_WORDS, Workspace, cell_of
from stagewise.runtime.jit import kernel
from stagewise.runtime.simd import full, load, store
from stagewise.runtime.spans import Indices, Integers, prefetch


@kernel
def add_entries(
    work: Workspace, block: int, rows: Indices, pairs: Integers, cells: Integers, total: Integers
) -> None:
    """Add each row's pair of words to the cells of its entries in a block, and to `total`."""
    starts = work.layout.entry_starts[work.layout.blocks[block].start :]
    entries = work.layout.entry_cells
    pair_sum = load(total, 0, 2)
    for place in range(len(rows)):
        if place + 8 < len(rows):
            prefetch(starts, rows[place + 8])
            prefetch(entries, starts[rows[place + 4]])
            for entry in range(starts[rows[place + 2]], starts[rows[place + 2] + 1]):
                prefetch(cells, 2 * entries[entry])
        pair = load(pairs, 2 * place, 2)
        pair_sum += pair
        for entry in range(starts[rows[place]], starts[rows[place] + 1]):
            store(cells, 2 * entries[entry], load(cells, 2 * entries[entry], 2) + pair)
    store(total, 0, pair_sum)


@kernel
def add_zeros(work: Workspace, tile: int, cells: Integers, total: Integers) -> None:
    """The rows that have no entry make up the rest of the total, in the bin of zero."""
    sums = full(BIN_WORDS, 0)
    for start in range(0, len(cells), BIN_WORDS):
        sums += load(cells, start, BIN_WORDS)
    layout = work.layout
    for lane in range(layout.tiles[tile].lanes):
        zero = layout.codes.zero_codes[layout.features[tile][lane]] * BIN_WORDS
        for word in range(cell_of(lane), cell_of(lane) + 2):
            cells[zero + word] += total[word & 1] - sums[word]
