"""Running the SHAP kernels over a model's players: its columns, and pairs that make a feature."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
from numpy.polynomial.legendre import leggauss

from stagewise.kernels import shapley
from stagewise.kernels.codes import BLOCK_ROWS, padded
from stagewise.kernels.masks import LEAF_SCRATCH
from stagewise.kernels.shapley_trees import FORK, Game, study_trees
from stagewise.model.model import Model
from stagewise.runtime.collective import Collective
from stagewise.runtime.cores import thread_count
from stagewise.runtime.spans import FloatCube, Floats, Integers, aligned_zeros
from stagewise.runtime.team import Team
from stagewise.tables.binning import encode
from stagewise.tables.features import Features

MOST_TASK_ROWS = 8192
TASK_BYTES = 1 << 25
WORK_BETWEEN_INTERRUPTS = 1 << 26  # Rows times splits times outputs.


class Shapley:
    def __init__(self, model: Model) -> None:
        self.model, forest = model, model.forest
        sources = np.sort(model.source_columns[:, forest.features], axis=0)
        keys, players = np.unique(sources[0] << 32 | sources[1], return_inverse=True)
        self.player_columns = np.array([keys >> 32, keys & 0xFFFFFFFF])
        self.game = _make_game(model, players)

    def expected_scores(self) -> Floats:
        """The mean raw score of the training rows, as the leaves' counts have it."""
        forest, leaves = self.model.forest, self.model.forest.split_counts + 1
        places = np.repeat(np.arange(len(leaves)) % self.model.trees_per_stage, leaves)
        sums = [
            np.bincount(places, each * self.game.reaches, self.model.trees_per_stage)
            for each in forest.values
        ]
        return np.asarray(self.model.baseline + np.ravel(sums))

    def batches(
        self, features: Features, has_pairs: bool, n_jobs: int | None
    ) -> Iterator[tuple[slice, FloatCube]]:
        """Some rows at a time, with their values as `Explaining` has them."""
        predictor, total = self.model.predictor, features.row_count
        slots, threads = self.player_columns.shape[1] ** (1 + has_pairs), thread_count(n_jobs)
        widest = max(
            8 * self.model.loss.outputs * slots, np.diff(self.game.condition_starts).max(initial=1)
        )
        task_rows = padded(max(1, min(MOST_TASK_ROWS, TASK_BYTES // widest, -(-total // threads))))
        desks = [
            self._make_desk(task_rows, has_pairs)
            for _ in range(min(threads, -(-total // task_rows)))
        ]
        features = features.select(predictor.used)
        with ThreadPoolExecutor(threads) as executor:
            for first in range(0, total, task_rows * threads):
                rows = np.arange(first, min(first + task_rows * threads, total), dtype=np.int32)
                job = shapley.Explaining(
                    game=self.game,
                    codes=encode(features, predictor.binning, rows, Team(1), Collective()),
                    count=len(rows),
                    task_rows=task_rows,
                    has_pairs=has_pairs,
                    values=np.zeros((self.model.loss.outputs, slots, len(rows))),
                    player_count=self.player_columns.shape[1],
                )
                for trees in self._tree_runs(min(task_rows, total)):
                    run = partial(_explain_rows, job, trees)
                    list(executor.map(run, desks, range(-(-len(rows) // task_rows))))
                yield slice(first, first + len(rows)), job.values

    def _tree_runs(self, rows: int) -> Iterator[range]:
        forest = self.model.forest
        trees, work = len(forest.split_counts), rows * forest.values.size
        step = max(1, trees * WORK_BETWEEN_INTERRUPTS // max(work, 1))
        return (range(first, min(first + step, trees)) for first in range(0, trees, step))

    def _make_desk(self, rows: int, has_pairs: bool) -> shapley.Desk:
        game, forest, group = self.game, self.model.forest, shapley.GROUP
        splits, points = int(forest.split_counts.max(initial=0)), len(game.points)
        players, conditions = (
            int(np.diff(each).max(initial=0))
            for each in (game.player_starts, game.condition_starts)
        )
        floats = partial(aligned_zeros, dtype=np.float64)
        return shapley.Desk(
            leaves=aligned_zeros(LEAF_SCRATCH, np.int32),
            answers=aligned_zeros(conditions * rows + BLOCK_ROWS, np.uint8),
            patterns=aligned_zeros(rows, np.int32),
            places=np.zeros(1 << shapley.MOST_PATTERN_BITS, np.int32),
            keys=np.zeros(rows, np.int32),
            factors=floats(2 * splits * points * shapley.EDGE_WORDS),
            states=aligned_zeros(splits * group, np.int64),
            above=floats((splits + 1) * points * group),
            below=floats(splits * points * group),
            pulls=floats(points * group),
            table=floats(len(forest.values) * players ** (1 + has_pairs) * rows),
        )


def _explain_rows(job: shapley.Explaining, trees: range, desk: shapley.Desk, task: int) -> None:
    shapley.explain_rows(job, desk, task, trees.start, trees.stop)


def _make_game(model: Model, players: Integers) -> Game:
    forest, trees = model.forest, model.predictor.trees
    splits, forks = trees.splits, np.zeros(len(players), FORK)
    questions = np.where(
        splits["set_size"] > 0,
        -1 - np.arange(len(splits)),
        (splits["feature"].astype(np.int64) << 18) + 2 * splits["bin"] + splits["missing_right"],
    )
    leaders, player_starts, forks["player"] = _number_by_tree(players, forest.split_counts)
    askers, condition_starts, forks["condition"] = _number_by_tree(questions, forest.split_counts)
    conditions = splits[askers]
    conditions["leaf"], conditions["left"], conditions["right"] = 0, -1, -2
    game = Game(
        trees=trees,
        counts=forest.counts,
        forks=forks,
        players=players[leaders],
        player_starts=player_starts,
        conditions=conditions,
        condition_starts=condition_starts,
        depths=np.zeros(len(forest.split_counts), np.int64),
        reaches=np.zeros(len(forest.counts)),
        points=np.empty((0, 0)),
        point_weights=np.empty((0, 0)),
    )
    study_trees(game)
    most = (int(game.depths.max(initial=0)) + 1) // 2
    game.points, game.point_weights = np.zeros((2, most + 1, most))
    for count in range(1, most + 1):
        points, weights = leggauss(count)
        game.points[count, :count], game.point_weights[count, :count] = (
            (points + 1) / 2,
            weights / 2,
        )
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
