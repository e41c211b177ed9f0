"""The grower's steps: which nodes to split next, and what tree they make."""

from stagewise.kernels.growth import Growth, Tree, is_open, is_searchable
from stagewise.kernels.maths import draw
from stagewise.kernels.route import link_splits
from stagewise.runtime.declarations import call, helper
from stagewise.runtime.jit import kernel


@helper
def _comes_first(growth: Growth, node: int, other: int) -> bool:
    """Without a leaf limit the order does not change the tree, and deepest first saves memory."""
    if growth.best_first:
        priority, rival = growth.candidates[node].gain, growth.candidates[other].gain
    else:
        priority, rival = growth.nodes[node].depth, growth.nodes[other].depth
    return bool(priority > rival or (priority == rival and node < other))


@kernel
def _offer(growth: Growth, node: int) -> None:
    """Add a node to the frontier, a binary heap, if it has a split worth making."""
    if not is_open(growth, node) or growth.candidates[node].gain <= growth.min_gain:
        return
    heap, place = growth.frontier, growth.frontier_size
    growth.frontier_size += 1
    while place and _comes_first(growth, node, heap[(place - 1) >> 1]):
        heap[place] = heap[(place - 1) >> 1]
        place = (place - 1) >> 1
    heap[place] = node


@helper
def _take(growth: Growth) -> int:
    heap, size = growth.frontier, growth.frontier_size - 1
    first, last, place = heap[0], heap[size], 0
    growth.frontier_size = size
    while 2 * place + 1 < size:
        child = 2 * place + 1
        child += child + 1 < size and _comes_first(growth, heap[child + 1], heap[child])
        if _comes_first(growth, last, heap[child]):
            break
        heap[place] = heap[child]
        place = child
    heap[place] = last
    return int(first)


@helper
def _add_node(
    growth: Growth, depth: int, key: int, gradient: int, hessian: int, count: int
) -> None:
    node = growth.nodes[growth.node_count]
    growth.node_count += 1
    node.depth, node.key, node.left = depth, key, 0
    node.gradient, node.hessian, node.count = gradient, hessian, count
    node.searchable = is_searchable(growth, depth, count)


@kernel
def _split_next(growth: Growth) -> None:
    """Split nodes until the batch is full of those whose children are worth a search."""
    growth.batch_size = 0
    while growth.frontier_size and growth.batch_size < growth.batch_limit:
        number = _take(growth)
        node, split = growth.nodes[number], growth.candidates[number]
        node.left, depth = growth.node_count, node.depth + 1
        left_key, right_key = draw(node.key, -2), draw(node.key, -3)
        _add_node(
            growth, depth, left_key, split.left_gradient, split.left_hessian, split.left_count
        )
        _add_node(
            growth, depth, right_key, split.right_gradient, split.right_hessian, split.right_count
        )
        if growth.node_count == 2 * growth.max_leaves - 1:
            growth.frontier_size = growth.batch_size = 0
        elif (
            growth.nodes[node.left].searchable
            or growth.nodes[node.left + 1].searchable
            # An empty batch would end the tree, though nodes from higher levels may be waiting.
            or (growth.symmetric and not growth.batch_size and not growth.frontier_size)
        ):
            growth.batch[growth.batch_size] = number
            growth.batch_size += 1


@helper
def _plant(growth: Growth, key: int) -> None:
    """Start a tree. Its root is always searched, which also tells how many rows it has."""
    growth.node_count = growth.frontier_size = growth.batch_size = 0
    _add_node(growth, 0, draw(key, 0), 0, 0, 2 * growth.min_rows)


@kernel
def grow(growth: Growth, tree: Tree, key: int, search: int, back_end: int, rounds: int) -> bool:
    """Alternate the back end's `search` with splitting, until `tree` can be written.

    Returns whether it stopped short of that after so many rounds, to be called again.
    """
    if growth.rounds == 0:
        _plant(growth, key)
    for _ in range(rounds):
        call(search, back_end)
        growth.rounds += 1
        is_whole = growth.symmetric or growth.batch_size == 0
        for place in range(growth.node_count if is_whole else 2 * growth.batch_size):
            _offer(
                growth,
                place if is_whole else growth.nodes[growth.batch[place >> 1]].left + (place & 1),
            )
        _split_next(growth)
        if growth.batch_size == 0 or (growth.symmetric and growth.rounds == growth.max_depth):
            growth.rounds = 0
            _harvest(growth, tree)
            return False
    return True


@kernel
def _harvest(growth: Growth, tree: Tree) -> None:
    """Write out the splits level by level, so that the tree does not show how it was batched."""
    queue, waiting = growth.frontier, 1 if growth.nodes[0].left else 0
    queue[0] = growth.nodes[0].leaf = tree.splits[0].leaf = tree.split_count = tree.set_bytes = 0
    tree.counts[0] = growth.candidates[0].left_count + growth.candidates[0].right_count
    while tree.split_count < waiting:
        number = tree.split_count
        tree.split_count += 1
        _write_split(growth, queue[number], tree, number)
        for side in range(2):
            child = growth.nodes[queue[number]].left + side
            leaf = number + 1 if side else tree.splits[number].leaf
            tree.counts[leaf], growth.nodes[child].leaf = growth.nodes[child].count, leaf
            if growth.nodes[child].left:
                queue[waiting], tree.splits[waiting].leaf = child, leaf
                waiting += 1
    link_splits(tree.splits[: tree.split_count], queue)


@helper
def _write_split(growth: Growth, node: int, tree: Tree, number: int) -> None:
    chosen, split = growth.candidates[node], tree.splits[number]
    split.feature, split.bin, split.missing_right = chosen.feature, chosen.bin, chosen.missing_right
    split.set_start, split.set_size = tree.set_bytes, chosen.set_bytes
    tree.gains[number] = chosen.gain
    for byte in range(chosen.set_bytes):
        tree.category_sets[tree.set_bytes + byte] = growth.category_sets[node][byte]
    tree.set_bytes += chosen.set_bytes
