"""Sizing the memory that the search for splits works in."""

from typing import Any

import numpy as np

from stagewise.kernels.categories import area_words
from stagewise.kernels.codes import padded
from stagewise.kernels.constraints import hand_down, list_permitted
from stagewise.kernels.fixed_point import FixedPoint
from stagewise.kernels.growth import CANDIDATE, Growth
from stagewise.kernels.histogram import add_sparse
from stagewise.kernels.partition import make_shuffles
from stagewise.kernels.plan import TASKS_PER_THREAD
from stagewise.kernels.route import WALKED_FROM_SPLITS, walk
from stagewise.kernels.scan import RESULT_WORDS, bounded_scan
from stagewise.kernels.staging import STAGING_WORDS
from stagewise.kernels.symmetric import add_bounded_scores, search_level
from stagewise.kernels.tile_search import search_categories, search_tile
from stagewise.kernels.workspace import JOB, LEFTOVER, PIECE, Layout, Workspace
from stagewise.runtime.jit import Kernel
from stagewise.runtime.spans import IndexMatrix, aligned_zeros
from stagewise.runtime.team import Team

# Past this, waiting nodes lose their histograms, and both of their children are summed.
POOL_BYTES = 512 << 20
MOST_SLOTS = 1024
# A batch's histograms should still be in cache when its children need them.
BATCH_BYTES = 1 << 20
STRIPE_ROWS = 1 << 17
MOST_STRIPES_PER_THREAD = 8


def slot_bytes(layout: Layout) -> int:
    return 16 * int(layout.blocks["cells"].sum())


def batch_limit(layout: Layout) -> int:
    return max(1, BATCH_BYTES // slot_bytes(layout))


def build_workspace(
    growth: Growth, layout: Layout, fixed: FixedPoint, rows: IndexMatrix, first_row: int, team: Team
) -> Workspace:
    jobs = 2 * min(growth.batch_limit, growth.max_leaves // 2)
    tiles = len(layout.tiles)
    tasks = team.size * TASKS_PER_THREAD
    slots = max(jobs + 1, min(POOL_BYTES // slot_bytes(layout), growth.max_leaves + 1, MOST_SLOTS))
    stripes = team.size * min(
        -(-layout.row_count // (team.size * STRIPE_ROWS)) or 1, MOST_STRIPES_PER_THREAD
    )
    slots = growth.max_leaves if growth.symmetric else slots
    is_sorted = (layout.tiles["categorical"] > 0) | bool(growth.symmetric)
    tallest = layout.tiles["codes"][is_sorted].max(initial=0)
    words = growth.memberships.shape[1]
    _link_kernels(growth, layout)
    return Workspace(
        board=team.board,
        growth=growth,
        layout=layout,
        fixed=fixed,
        first_row=first_row,
        stripe_starts=np.arange(stripes + 1) * layout.row_count // stripes,
        shuffles=make_shuffles(),
        marks=np.zeros(layout.row_count + 1, np.uint8),  # A code is read as two bytes.
        rows=rows,
        ranges=np.zeros((len(growth.nodes), 2 * stripes), np.int32),
        is_divided=np.zeros(len(growth.nodes), np.uint8),
        labels=np.zeros((team.size, layout.row_count // stripes + 1), np.int32),
        pool=aligned_zeros((slots, slot_bytes(layout) // 8), np.int64),
        slot_of=np.zeros(len(growth.nodes), np.int32),
        owner_of=np.zeros(slots, np.int32),
        spares=aligned_zeros((tasks, 2 * layout.blocks["cells"].max()), np.int64),
        jobs=np.zeros(jobs, JOB),
        pieces=np.zeros(jobs * len(layout.blocks) + tasks, PIECE),
        task_starts=np.zeros(tasks + 1, np.int64),
        leftovers=np.zeros(jobs * tiles, LEFTOVER),
        allowed=np.ones((2 * jobs, len(layout.bin_counts)), np.uint8),
        floors=np.zeros(2 * jobs),
        found=np.zeros(2 * jobs * tiles, CANDIDATE),
        found_sets=np.zeros((2 * jobs * tiles, growth.category_sets.shape[1]), np.uint8),
        bounds=np.tile([-np.inf, np.inf], (len(growth.nodes) if len(growth.directions) else 0, 1)),
        masks=np.full((len(growth.nodes) + 1 if words else 0, words), -1),
        permitted=np.zeros(len(layout.varying), np.int64),
        staging=aligned_zeros((team.size, STAGING_WORDS), np.int64),
        sorting=aligned_zeros((team.size, padded(RESULT_WORDS + area_words(tallest))), np.int64),
    )


def _link_kernels(growth: Growth, layout: Layout) -> None:
    """Have those ready that only some searches call."""
    is_bounded, has_groups = len(growth.directions) > 0, growth.memberships.size > 0
    needs: list[tuple[Kernel[Any, Any], Any]] = [
        (walk, growth.max_leaves > WALKED_FROM_SPLITS),
        (search_level, growth.symmetric),
        (search_tile, not growth.symmetric),
        (search_categories, not growth.symmetric and layout.tiles["categorical"].any()),
        (add_sparse, not layout.blocks["words"].all()),
        (add_bounded_scores if growth.symmetric else bounded_scan, is_bounded),
        (hand_down, is_bounded or has_groups),
        (list_permitted, has_groups),
    ]
    for kernel, is_needed in needs:
        if is_needed:
            kernel.link()
