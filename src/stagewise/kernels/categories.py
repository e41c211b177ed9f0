"""Putting a node's categories in order, so that the scan for numbers can split them too.

In order of gradient over hessian, the best division into two sets is a cut (Fisher, 1958).
"""

from stagewise.kernels.codes import set_size
from stagewise.kernels.fixed_point import unpack
from stagewise.kernels.simd import load, maximum, store
from stagewise.kernels.sorting import order_key, sort
from stagewise.kernels.workspace import BIN_WORDS, LANES, Workspace, cell_of
from stagewise.runtime.jit import helper, kernel
from stagewise.runtime.spans import Integers

# A sort key carries its category's code in its low bits, which also settles near ties.
CODE_MASK = 0xFFFF


@helper
def _keys_of(area: Integers, cells: Integers, lane: int) -> Integers:
    height = len(cells) // BIN_WORDS
    return area[len(cells) + lane * 2 * height :][: 2 * height]


@kernel
def sort_categories(
    work: Workspace, cells: Integers, lanes: int, gradient: int, packed: int, area: Integers
) -> int:
    """Start `area` with a tile of the categories that have rows, in order. Returns its height."""
    height, bits = len(cells) // BIN_WORDS, work.fixed.count_bits
    hessian, count = unpack(packed, bits)
    # Smoothing adds this many of the node's average rows, so a few odd rows sort to the middle.
    share = work.growth.category_smoothing / maximum(count, 1)
    for word in range(len(cells)):
        area[word] = 0
    tallest = 0
    for lane in range(LANES):
        if not lanes >> lane & 1:
            continue
        keys, present, offset = _keys_of(area, cells, lane), 0, cell_of(lane)
        for code in range(height):
            cell = cells[code * BIN_WORDS + offset :]
            mean = (cell[0] + share * gradient) / (unpack(cell[1], bits)[0] + share * hessian)
            keys[present] = order_key(mean) & ~CODE_MASK | code
            present += cell[1] != 0
        sort(keys[:present], keys[height:])
        for place in range(present):
            cell = cells[(keys[place] & CODE_MASK) * BIN_WORDS + offset :]
            store(area, place * BIN_WORDS + offset, load(cell, 0, 2))
        tallest = maximum(tallest, present)
    return tallest


@kernel
def write_category_set(
    work: Workspace, place: int, cells: Integers, lane: int, area: Integers
) -> None:
    """Turn the cut that was found into a set. Categories with no rows go with missing values."""
    best, keys, members = work.found[place], _keys_of(area, cells, lane), work.found_sets[place]
    best.missing_right = best.right_count > best.left_count
    present = 0
    while present * BIN_WORDS < len(cells) and area[present * BIN_WORDS + cell_of(lane) + 1]:
        if keys[present] & CODE_MASK == 0:
            best.missing_right = present > best.bin
        present += 1
    best.set_bytes = set_size(work.layout.bin_counts[best.feature])
    for byte in range(best.set_bytes):
        members[byte] = 255 * best.missing_right
    for rank in range(present):
        code = keys[rank] & CODE_MASK
        members[code >> 3] ^= ((rank > best.bin) != best.missing_right) << (code & 7)
    best.bin = 0
