"""Keeping each node's rows together, stripe by stripe."""

from functools import cache
from typing import Any

import numpy as np

from stagewise.kernels.codes import SPARSE, above, code_mask, mark_sparse, member, read_code
from stagewise.kernels.maths import draw
from stagewise.kernels.workspace import Workspace
from stagewise.runtime.declarations import helper
from stagewise.runtime.jit import kernel
from stagewise.runtime.simd import convert, gather, lane_bits, load, look_up, minimum, store
from stagewise.runtime.spans import Bytes, Indices, prefetch, stack_words, view

DRAW_BITS = 15  # So that one hash serves four rows.
EVERY_ROW = 1 << DRAW_BITS
GROUP = 8


@cache
def make_shuffles() -> Indices:
    """For each way that a group can divide, the order that parts it; then how many go right."""
    sides = np.unpackbits(np.arange(1 << GROUP, dtype=np.uint8)[:, None], axis=1)[:, ::-1]
    orders = np.argsort(np.where(sides, 2 * GROUP - np.arange(GROUP), np.arange(GROUP)))
    return np.concatenate([orders.ravel(), sides.sum(axis=1, dtype=int)]).astype(np.int32)


@kernel
def sample_task(work: Workspace, stripe: int, _thread: int) -> None:
    """List the root's rows. Those left out have no say in the splits, but do in the leaves."""
    start, stop = work.stripe_starts[stripe], work.stripe_starts[stripe + 1]
    rows, end = work.rows[0], start
    key, limit, first_row = work.sample_key, work.sample_limit, work.first_row
    if limit == EVERY_ROW:
        for row in range(start, stop):
            rows[row] = row
        end = stop
    else:
        bits = draw(key, (first_row + start) >> 2)
        for row in range(start, stop):
            quarter = (first_row + row) & 3
            if quarter == 0:
                bits = draw(key, (first_row + row) >> 2)
            chosen = int((bits >> quarter * DRAW_BITS) & (EVERY_ROW - 1) < limit)
            rows[end] = row
            end += chosen
    work.ranges[0][2 * stripe], work.ranges[0][2 * stripe + 1] = start, end


@helper
def _goes_right(
    row: int, run: Bytes, width: int, step: int, last_left: int, missing_right: int, members: Bytes
) -> Any:
    code = read_code(run[row * step :], width, 0)
    if len(members):
        return member(code, members)
    return above(code, last_left, missing_right, code_mask(width))


@helper
def _sides(
    rows: Indices,
    run: Bytes,
    width: int,
    step: int,
    last_left: int,
    missing_right: int,
    members: Bytes,
) -> int:
    """A bit for each of a group's rows that goes right."""
    if step == 1 and not len(members):
        return int(lane_bits(above(gather(run, rows, GROUP), last_left, missing_right, -1)))
    for ahead in range(0, GROUP if step > 2 and len(rows) > 5 * GROUP else 0):
        prefetch(run, rows[4 * GROUP + ahead] * step)
    places = convert(load(rows, 0, GROUP), np.int64) * step
    codes = convert(gather(run, places, GROUP), np.int32)
    if width == 2:
        codes = codes | convert(gather(run[1:], places, GROUP), np.int32) << 8
    if not len(members):
        return int(lane_bits(above(codes, last_left, missing_right, code_mask(width))))
    words = gather(view(members, np.int32), codes >> 5, GROUP)
    return int(lane_bits(words >> (codes & 31) & 1 == 1))


@helper
def _divide(
    source: Indices,
    target: Indices,
    shuffles: Indices,
    run: Bytes,
    width: int,
    step: int,
    last_left: int,
    missing_right: int,
    members: Bytes,
) -> int:
    """Fill `target` with left rows from the front and right rows from the back."""
    left, right, done, found = 0, len(source), 0, stack_words(64)
    while right - left >= 2 * GROUP:  # Each side is written a whole group, some of it in vain.
        # Sides are found first, since loads would wait on stores whose addresses depend on them.
        groups = minimum((right - left) // GROUP - 1, len(found))
        for group in range(groups):
            own = source[done + group * GROUP :]
            found[group] = _sides(own, run, width, step, last_left, missing_right, members)
        for group in range(groups):
            rows = look_up(load(source, done, GROUP), load(shuffles, found[group] * GROUP, GROUP))
            store(target, left, rows)
            store(target, right - GROUP, rows)
            rights = shuffles[GROUP << GROUP :][found[group]]
            left, right, done = left + GROUP - rights, right - rights, done + GROUP
    for place in range(done, len(source)):
        goes_right = _goes_right(source[place], run, width, step, last_left, missing_right, members)
        target[left] = target[right - 1] = source[place]
        left, right = left + 1 - goes_right, right - goes_right
    return left


@kernel
def _partition(work: Workspace, number: int, stripe: int) -> None:
    growth, codes = work.growth, work.layout.codes
    node, split = growth.nodes[number], growth.candidates[number]
    start, stop = work.ranges[number][2 * stripe], work.ranges[number][2 * stripe + 1]
    source = work.rows[node.depth & 1][start:stop]
    target = work.rows[~node.depth & 1][start:stop]
    run, width = codes.data[codes.starts[split.feature] :], codes.widths[split.feature]
    members = growth.category_sets[number][: split.set_bytes]
    last_left, missing_right = split.bin, split.missing_right
    step = codes.steps[split.feature]
    if width == SPARSE and start < stop:
        first, run, width, step = work.stripe_starts[stripe], work.marks, 1, 1
        marks = run[first : work.stripe_starts[stripe + 1]]
        last_left = missing_right = mark_sparse(
            codes, split.feature, last_left, missing_right, first, marks
        )
    if step == 1 and not len(members):  # The common case, in a loop of its own.
        count = _divide(
            source, target, work.shuffles, run, 1, 1, last_left, missing_right, members[:0]
        )
    else:
        count = _divide(
            source, target, work.shuffles, run, width, step, last_left, missing_right, members
        )
    left, right = work.ranges[node.left][2 * stripe :], work.ranges[node.left + 1][2 * stripe :]
    left[0], left[1], right[0], right[1] = start, start + count, start + count, stop


@kernel
def partition_task(work: Workspace, stripe: int, _thread: int) -> None:
    for place in range(work.growth.batch_size):
        _partition(work, work.growth.batch[place], stripe)


@kernel
def label_task(work: Workspace, stripe: int, thread: int) -> None:
    """Make a finished tree's last splits, and leave each row's leaf in place of `rows[1]`."""
    labels, first = work.labels[thread], work.stripe_starts[stripe]
    for number in range(work.growth.node_count):
        node, ranges = work.growth.nodes[number], work.ranges[number]
        if not node.left:
            rows, leaf = work.rows[node.depth & 1], node.leaf
            for place in range(ranges[2 * stripe], ranges[2 * stripe + 1]):
                labels[rows[place] - first] = leaf
        elif not work.is_divided[number]:
            _partition(work, number, stripe)
    leaves = work.rows[1][first : work.stripe_starts[stripe + 1]]
    for row in range(len(leaves)):
        leaves[row] = labels[row]
