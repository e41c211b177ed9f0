"""Trees made ready for the SHAP kernels, whole or in pieces."""

from typing import Any

import numpy as np
from numpy.polynomial.legendre import leggauss

from stagewise.kernels.predict import Trees, link_trees
from stagewise.kernels.shapley_pieces import MOST_PIECE_SPLITS, Cutting, cut_trees
from stagewise.kernels.shapley_trees import FORK, Game, study_trees
from stagewise.runtime.spans import Integers

ROWS_PER_PATTERN = 4  # With fewer, working out a piece's patterns saves nothing.


def make_game(trees: Trees, first_outputs: Integers, counts: Integers, players: Integers) -> Game:
    """`counts` are by leaf, and `players` by split."""
    split_counts = np.diff(trees.starts)
    splits, forks = trees.splits, np.zeros(len(players), FORK)
    questions = np.where(
        splits["set_size"] > 0,
        -1 - np.arange(len(splits)),
        (splits["feature"].astype(np.int64) << 18) + 2 * splits["bin"] + splits["missing_right"],
    )
    leaders, player_starts, forks["player"] = _number_by_tree(players, split_counts)
    askers, condition_starts, forks["condition"] = _number_by_tree(questions, split_counts)
    conditions = splits[askers]
    game = Game(
        trees=trees,
        first_outputs=first_outputs,
        counts=counts,
        forks=forks,
        players=players[leaders],
        player_starts=player_starts,
        conditions=conditions,
        condition_starts=condition_starts,
        depths=np.zeros(len(split_counts), np.int64),
        reaches=np.zeros(len(counts)),
        points=np.empty((0, 0)),
        point_weights=np.empty((0, 0)),
    )
    study_trees(game)
    most = (int(game.depths.max(initial=0)) + 1) // 2
    game.points, game.point_weights = np.zeros((2, most + 1, most))
    for count in range(1, most + 1):
        points, weights = leggauss(count)
        game.points[count, :count] = (points + 1) / 2
        game.point_weights[count, :count] = weights / 2
    return game


def _number_by_tree(
    keys: Integers, split_counts: np.ndarray
) -> tuple[Integers, Integers, Integers]:
    """A split for each of a tree's distinct keys, where trees start, and each split's place."""
    trees = np.repeat(np.arange(len(split_counts)), split_counts)
    joint = trees << 32 | np.unique(keys, return_inverse=True)[1]
    _, leaders, numbers = np.unique(joint, return_index=True, return_inverse=True)
    starts = np.searchsorted(trees[leaders], np.arange(len(split_counts) + 1))
    return leaders, starts, numbers - starts[trees]


def in_pieces(game: Game, players: Integers, rows: int) -> Game:
    """A game with the same SHAP values, which is quicker for this many rows at a time."""
    whole, most = game.trees, min((rows // ROWS_PER_PATTERN).bit_length() - 1, MOST_PIECE_SPLITS)
    if most < 5:
        return game
    sizes = {"levels": 1, "sizes": 1, "trees": 1, "starts": 1}
    sizes |= dict.fromkeys(("splits", "divided_leaves", "leaves", "counts"), most + 1)
    arrays: dict[str, Any] = {
        name: np.zeros(len(game.counts) * each + 1, np.int64) for name, each in sizes.items()
    }
    cut_trees(job := Cutting(game=game, most_splits=most, **arrays))
    count, starts = job.piece_count, job.starts[: job.piece_count + 1]
    sources, leaves = job.splits[: starts[-1]], job.leaves[: starts[-1] + count]
    splits, divided = whole.splits.take(sources), job.divided_leaves[: starts[-1]].astype(np.int32)
    splits["leaf"] = divided
    trees = Trees(
        splits=splits,
        starts=starts,
        category_sets=whole.category_sets,
        values=whole.values.take(leaves, axis=1) * (leaves >= 0),
        divided_leaves=divided,
    )
    link_trees(trees, np.empty(np.diff(starts).max(initial=0) + 1, np.int32))
    outputs = game.first_outputs[job.trees[:count]]
    return make_game(trees, outputs, job.counts[: len(leaves)], players[sources])
