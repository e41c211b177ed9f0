"""What SHAP values need to know of each split, whatever the row."""

from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from stagewise.kernels.codes import Splits
from stagewise.kernels.predict import Trees
from stagewise.runtime.declarations import helper
from stagewise.runtime.jit import kernel
from stagewise.runtime.spans import FloatMatrix, Floats, Integers, Span
from stagewise.runtime.structs import Struct

# A split's `player` and `condition` are numbered within its tree. An edge is twice its split's
# number plus its side, or -1: `parent` leads here, and `previous` is the last of the same player.
# `known` is the share of rows that this player's earlier edges let through. `depth` counts players.
FORK = np.dtype(
    [(name, np.int64) for name in ("player", "condition", "parent", "previous", "depth")]
    + [(name, np.float64) for name in ("cover", "left_share", "known", "reach")]
)
Forks = Annotated[NDArray[np.void], Span(FORK)]


class Game(Struct):
    """Tree t's players start at `player_starts[t]`, and likewise its conditions."""

    trees: Trees
    first_outputs: Integers  # By tree.
    counts: Integers  # By leaf.
    forks: Forks  # By split.
    players: Integers
    player_starts: Integers
    conditions: Splits
    condition_starts: Integers
    depths: Integers  # By tree: the most players on a path.
    reaches: Floats  # By leaf: its share of the tree's rows.
    points: FloatMatrix  # Row n: the n points of Gauss and Legendre between 0 and 1.
    point_weights: FloatMatrix


@helper
def edge_share(forks: Forks, edge: int) -> float:
    return float(1 - forks[edge >> 1].left_share if edge & 1 else forks[edge >> 1].left_share)


@helper
def cover_of(forks: Forks, counts: Integers, child: int) -> float:
    return float(counts[-1 - child] if child < 0 else forks[child].cover)


@kernel
def study_trees(game: Game) -> None:
    starts = game.trees.starts
    for tree in range(len(game.depths)):
        splits = game.trees.splits[starts[tree] : starts[tree + 1]]
        forks = game.forks[starts[tree] :]
        counts, reaches = game.counts[starts[tree] + tree :], game.reaches[starts[tree] + tree :]
        for number in range(len(splits) - 1, -1, -1):
            fork, left = forks[number], cover_of(forks, counts, splits[number].left)
            fork.cover = left + cover_of(forks, counts, splits[number].right)
            fork.left_share = left / fork.cover if fork.cover else 0.5
            fork.parent, fork.reach, fork.depth = -1, 1.0, 0
        reaches[0] = 1.0
        for number in range(len(splits)):
            fork = forks[number]
            edge = fork.parent
            while edge >= 0 and forks[edge >> 1].player != fork.player:
                edge = forks[edge >> 1].parent
            fork.previous, fork.depth = edge, fork.depth + (edge < 0)
            fork.known = 1.0 if edge < 0 else forks[edge >> 1].known * edge_share(forks, edge)
            game.depths[tree] = max(game.depths[tree], fork.depth)
            for edge in range(2 * number, 2 * number + 2):
                child = splits[number].right if edge & 1 else splits[number].left
                reach = fork.reach * edge_share(forks, edge)
                if child < 0:
                    reaches[-1 - child] = reach
                else:
                    forks[child].parent, forks[child].reach = edge, reach
                    forks[child].depth = fork.depth
