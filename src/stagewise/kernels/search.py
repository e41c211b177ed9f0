"""The CPU's answer to a batch: partition the rows, plan the histograms, and pick the splits."""

from stagewise.kernels.constraints import hand_down, list_permitted
from stagewise.kernels.growth import Tree, is_searchable
from stagewise.kernels.histogram import build_task, leftover_task
from stagewise.kernels.maths import draw
from stagewise.kernels.partition import partition_task, sample_task
from stagewise.kernels.plan import plan_pieces
from stagewise.kernels.symmetric import search_level
from stagewise.kernels.tile_search import best_place
from stagewise.kernels.workspace import Layout, Workspace
from stagewise.runtime.declarations import call, helper
from stagewise.runtime.jit import kernel
from stagewise.runtime.simd import maximum, minimum
from stagewise.runtime.team import spread

PARTITION_ROWS_PER_THREAD = 1500

_search_level = search_level.on_demand()
_hand_down, _list_permitted = hand_down.on_demand(), list_permitted.on_demand()


@helper
def _rows_of(work: Workspace, node: int) -> int:
    ranges, count = work.ranges[node], 0
    for stripe in range(0, len(ranges), 2):
        count += ranges[stripe + 1] - ranges[stripe]
    return count


@kernel
def _free_slot(work: Workspace) -> int:
    """The first slot that no node needs, or else that of the waiting node with the least gain."""
    growth, cheapest, least_gain = work.growth, -1, 0.0
    first_new = growth.nodes[growth.batch[0]].left if growth.batch_size else 0
    for slot in range(len(work.owner_of)):
        owner = work.owner_of[slot]
        if owner < 0:
            return slot
        if owner < first_new and growth.nodes[owner].left == 0:
            gain = growth.candidates[owner].gain
            if cheapest < 0 or gain < least_gain:
                cheapest, least_gain = slot, gain
    work.slot_of[work.owner_of[cheapest]] = -1
    return cheapest


@kernel
def _allow_features(work: Workspace, node: int, side: int) -> None:
    """Draw exactly `features_per_node` features, each set as likely as any other."""
    varying, allowed, key = work.layout.varying, work.allowed[side], work.growth.nodes[node].key
    wanted, is_limited = work.growth.features_per_node, len(work.masks) > 0
    if is_limited:  # The same share of those that the node's path permits.
        permitted = work.permitted[: _list_permitted(work, node, side)]
        wanted, varying = -(-wanted * len(permitted) // len(varying)), permitted
    for place in range(len(varying) if is_limited or wanted < len(varying) else 0):
        chosen = ((draw(key, place) >> 32) * (len(varying) - place)) >> 31 < wanted
        allowed[varying[place]] = chosen
        wanted -= chosen


@kernel
def _add_job(work: Workspace, built: int, derived: int) -> None:
    job, slot = work.jobs[work.job_count], _free_slot(work)
    work.slot_of[built], work.owner_of[slot] = slot, built
    job.built, job.derived, job.rows = built, derived, _rows_of(work, built)
    work.floors[2 * work.job_count] = work.floors[2 * work.job_count + 1] = 0.0
    if work.job_count == 0 or not work.growth.symmetric:  # The first serves a symmetric level.
        _allow_features(work, built, 2 * work.job_count)
    if derived >= 0 and not work.growth.symmetric:
        _allow_features(work, derived, 2 * work.job_count + 1)
    work.job_count += 1


@helper
def _plan_jobs(work: Workspace) -> None:
    """Sum the smaller child and subtract it from its parent, or both if the parent's is gone."""
    growth = work.growth
    for place in range(growth.batch_size):
        parent = growth.batch[place]
        left, slot = growth.nodes[parent].left, work.slot_of[parent]
        right_is_smaller = growth.nodes[left + 1].count < growth.nodes[left].count
        smaller, larger = left + right_is_smaller, left + 1 - right_is_smaller
        if slot >= 0:
            work.slot_of[larger], work.owner_of[slot] = slot, larger
            _add_job(work, smaller, larger)
        else:
            _add_job(work, smaller, -1)
            _add_job(work, larger, -1)


@kernel
def _pick(work: Workspace, number: int, side: int) -> None:
    """Report a node's best split, and free its slot unless its children will need it."""
    growth, node, useful = work.growth, work.growth.nodes[number], False
    if node.searchable:
        winner = best_place(work, side)
        best = work.found[winner]
        growth.candidates[number] = best
        for byte in range(best.set_bytes):
            growth.category_sets[number][byte] = work.found_sets[winner][byte]
        larger = maximum(best.left_count, best.right_count)
        useful = best.gain > growth.min_gain and is_searchable(growth, node.depth + 1, larger)
    if not useful:
        work.owner_of[work.slot_of[number]] = -1


@helper
def _divide_rows(work: Workspace) -> None:
    growth, stripes, rows = work.growth, len(work.stripe_starts) - 1, 0
    work.job_count = 0
    if len(growth.directions) or len(work.masks):
        _hand_down(work)
    if growth.batch_size == 0:
        for slot in range(len(work.owner_of)):
            work.owner_of[slot] = -1
        for node in range(len(work.is_divided)):
            work.is_divided[node] = 0
        spread(work.board, sample_task, work, stripes, stripes)
        _add_job(work, 0, -1)
    else:
        for place in range(growth.batch_size):
            rows += _rows_of(work, growth.batch[place])
            work.is_divided[growth.batch[place]] = 1
        spread(work.board, partition_task, work, stripes, rows // PARTITION_ROWS_PER_THREAD)
        _plan_jobs(work)


@kernel
def search(work: Workspace) -> None:
    board, threads, work.reduced = work.board, len(work.staging), False
    _divide_rows(work)
    spread(board, build_task, work, plan_pieces(work), threads)
    spread(board, leftover_task, work, work.leftover_count, threads)
    if work.reduce:
        call(work.reduce)
        work.reduced = True
        spread(board, leftover_task, work, work.leftover_count, threads)
    if work.growth.symmetric:
        _search_level(work)
        return
    for number in range(work.job_count):
        _pick(work, work.jobs[number].built, 2 * number)
        if work.jobs[number].derived >= 0:
            _pick(work, work.jobs[number].derived, 2 * number + 1)


@kernel
def restore_bins(layout: Layout, tree: Tree) -> None:
    """Turn splits between merged bins into the same splits between the original ones."""
    for number in range(tree.split_count):
        split = tree.splits[number]
        place = layout.merged_starts[split.feature]
        split.bin = layout.merged_ends[place + minimum(split.bin, layout.bin_counts[split.feature])]
