"""Putting a node's categories in order, so that the scan for numbers can split them too.

In order of gradient over hessian, the best division into two sets is a cut (Fisher, 1958).
"""

from stagewise.kernels.codes import set_size
from stagewise.kernels.fixed_point import unpack
from stagewise.kernels.sorting import SORT_SPARE, order_key, sort
from stagewise.kernels.workspace import BIN_WORDS, LANES, Workspace, cell_of
from stagewise.runtime.declarations import helper
from stagewise.runtime.jit import kernel
from stagewise.runtime.simd import full, load, maximum, store
from stagewise.runtime.spans import Integers

# A sort key carries its category's code in its low half, which also settles near ties.
CODE_BITS = 32
CODE_MASK = (1 << CODE_BITS) - 1
# Among more codes than this, one with too few rows for a leaf is not placed by its own mean, which
# is mostly noise. It is left out of the order, and so goes right.
MOST_PLACED_FREELY = 256


def area_words(height: int) -> int:
    """A tile of categories in order, each lane's keys, and room to sort them."""
    return height * (BIN_WORDS + LANES + 1) + SORT_SPARE


@helper
def keys_of(work: Workspace, tile: int, area: Integers, lane: int) -> Integers:
    height = work.layout.tiles[tile].codes
    return area[height * (BIN_WORDS + lane) :]


@kernel
def sort_categories(
    work: Workspace,
    tile: int,
    cells: Integers,
    lanes: int,
    gradient: int,
    packed: int,
    area: Integers,
) -> int:
    """Start `area` with a tile of the categories that have rows, in order. Returns its height."""
    bits, layout, tallest = work.fixed.count_bits, work.layout, 0
    step = layout.tiles[tile].step
    mean = gradient / maximum(unpack(packed, bits)[0], 1)  # Taken off, to spare the keys' digits.
    for lane in range(LANES):
        if not lanes >> lane & 1:
            continue
        keys = keys_of(work, tile, area, lane)
        own = cells[layout.lane_starts[tile][lane] :]
        present = 0
        codes = layout.bin_counts[layout.features[tile][lane]] + 1
        least = work.growth.min_rows if codes > MOST_PLACED_FREELY else 1
        for code in range(codes):
            keys[present] = code
            present += unpack(own[code * step + 1], bits)[1] >= least
        for place in range(present):
            cell = own[keys[place] * step :]
            keys[place] |= order_key(cell[0] / unpack(cell[1], bits)[0] - mean) & ~CODE_MASK
        sort(keys[:present], keys_of(work, tile, area, LANES), CODE_BITS)
        for word in range(tallest * BIN_WORDS, present * BIN_WORDS, BIN_WORDS):
            store(area, word, full(BIN_WORDS, 0))
        for place in range(present):
            store(
                area,
                place * BIN_WORDS + cell_of(lane),
                load(own, (keys[place] & CODE_MASK) * step, 2),
            )
        tallest = maximum(tallest, present)
    return tallest


@kernel
def write_category_set(
    work: Workspace, place: int, ordered: Integers, lane: int, keys: Integers
) -> None:
    """Turn a cut into a set. Those not in the order go right if any has rows, else with missing."""
    best, members = work.found[place], work.found_sets[place]
    best.missing_right = best.right_count > best.left_count
    present, placed_rows, missing_rank, bits = 0, 0, -1, work.fixed.count_bits
    while present * BIN_WORDS < len(ordered) and ordered[present * BIN_WORDS + cell_of(lane) + 1]:
        if keys[present] & CODE_MASK == 0:
            missing_rank = present
        placed_rows += unpack(ordered[present * BIN_WORDS + cell_of(lane) + 1], bits)[1]
        present += 1
    if placed_rows < best.left_count + best.right_count:
        best.missing_right = True
    elif missing_rank >= 0:
        best.missing_right = missing_rank > best.bin
    best.set_bytes = set_size(work.layout.bin_counts[best.feature])
    for byte in range(best.set_bytes):
        members[byte] = 255 * best.missing_right
    for rank in range(present):
        code = keys[rank] & CODE_MASK
        members[code >> 3] ^= ((rank > best.bin) != best.missing_right) << (code & 7)
    best.bin, best.missing_right = 0, members[0] & 1
