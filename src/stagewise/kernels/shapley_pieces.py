"""Cutting trees into pieces that have few conditions, and so few patterns of answers.

A piece is a subtree and the path to it, with 0 in every leaf off that path. A tree is the sum of
its pieces, and so are its SHAP values.
"""

from stagewise.kernels.shapley_trees import Game, cover_of
from stagewise.runtime.declarations import helper
from stagewise.runtime.jit import kernel
from stagewise.runtime.spans import Integers, stack_words
from stagewise.runtime.structs import Struct

MOST_PIECE_SPLITS = 11


class Cutting(Struct):
    """Splits and leaves are numbered over the whole forest. The results have room to spare."""

    game: Game
    most_splits: int  # Of a piece.
    levels: Integers  # By split: how many are above it.
    sizes: Integers  # By split: how many its subtree has.

    trees: Integers  # By piece.
    starts: Integers
    splits: Integers
    divided_leaves: Integers
    leaves: Integers  # -1 off the path.
    counts: Integers
    piece_count: int = 0


@helper
def _child(job: Cutting, tree: int, edge: int) -> int:
    split = job.game.trees.splits[job.game.trees.starts[tree] + (edge >> 1)]
    return int(split.right if edge & 1 else split.left)


@kernel
def _set_leaf(job: Cutting, tree: int, leaf: int, node: int, is_own: bool) -> None:
    game, start = job.game, job.game.trees.starts[tree]
    place = job.starts[job.piece_count] + job.piece_count + leaf
    job.leaves[place] = start + tree - 1 - node if is_own else -1
    job.counts[place] = int(cover_of(game.forks[start:], game.counts[start + tree :], node))


@kernel
def _add_piece(job: Cutting, tree: int, last_edge: int, root: int) -> None:
    """For the node `root`, which `last_edge` leads to, if any does."""
    start, first = job.game.trees.starts[tree], job.starts[job.piece_count]
    splits, divided, path = job.splits[first:], job.divided_leaves[first:], stack_words(64)
    size, edge, leaf = 0, last_edge, 0
    while edge >= 0:
        path[size], edge, size = edge, job.game.forks[start + (edge >> 1)].parent, size + 1
    for place in range(size):
        edge = path[size - 1 - place]
        splits[place], divided[place] = start + (edge >> 1), leaf
        _set_leaf(job, tree, leaf if edge & 1 else place + 1, _child(job, tree, edge ^ 1), False)
        leaf = place + 1 if edge & 1 else leaf
    done, node = size, root
    for visit in range(1 + 2 * (job.sizes[start + root] if root >= 0 else 0)):
        if visit:
            place, side = done + ((visit - 1) >> 1), (visit - 1) & 1
            node = _child(job, tree, 2 * (splits[place] - start) + side)
            leaf = place + 1 if side else divided[place]
        if node < 0:
            _set_leaf(job, tree, leaf, node, True)
        else:
            splits[size], divided[size], size = start + node, leaf, size + 1
    job.trees[job.piece_count], job.piece_count = tree, job.piece_count + 1
    job.starts[job.piece_count] = first + size


@helper
def _measure(job: Cutting, tree: int) -> int:
    """Fill in levels and sizes. Returns the tree's depth."""
    start, stop, depth = job.game.trees.starts[tree], job.game.trees.starts[tree + 1], 0
    forks, levels, sizes = job.game.forks[start:stop], job.levels[start:], job.sizes[start:]
    for number in range(len(forks)):
        levels[number] = levels[forks[number].parent >> 1] + 1 if number else 0
        sizes[number], depth = 1, max(depth, levels[number] + 1)
    for number in range(len(forks) - 1, 0, -1):
        sizes[forks[number].parent >> 1] += sizes[number]
    return depth


@kernel
def cut_trees(job: Cutting) -> None:
    """A tree stays whole if it has few conditions already, or is too deep for that."""
    game = job.game
    for tree in range(len(game.depths)):
        start, limit = game.trees.starts[tree], _measure(job, tree) + 1
        count = game.trees.starts[tree + 1] - start
        levels = job.levels[start:]
        sizes = job.sizes[start:]
        conditions = game.condition_starts[tree + 1] - game.condition_starts[tree]
        if limit > job.most_splits or conditions <= limit + 2:
            _add_piece(job, tree, -1, 0 if count else -1)
            continue
        for edge in range(2 * count):
            child, is_large = _child(job, tree, edge), levels[edge >> 1] + sizes[edge >> 1] > limit
            if is_large and (child < 0 or levels[child] + sizes[child] <= limit):
                _add_piece(job, tree, edge, child)
