"""Running the SHAP kernels over a model's players: its columns, and pairs that make a feature."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from stagewise.inspection.games import in_pieces, make_game
from stagewise.kernels import shapley
from stagewise.kernels.codes import BLOCK_ROWS, padded
from stagewise.kernels.shapley_trees import Game
from stagewise.model.model import Model
from stagewise.runtime.collective import Collective
from stagewise.runtime.cores import thread_count
from stagewise.runtime.spans import FloatCube, Floats, aligned_zeros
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
        keys, self.players = np.unique(sources[0] << 32 | sources[1], return_inverse=True)
        self.player_columns = np.array([keys >> 32, keys & 0xFFFFFFFF])
        outputs = np.arange(len(forest.split_counts)) % model.trees_per_stage
        self.game = make_game(model.predictor.trees, outputs, forest.counts, self.players)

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
        game = self.game if has_pairs else in_pieces(self.game, self.players, min(task_rows, total))
        desks = [
            _make_desk(game, task_rows, has_pairs)
            for _ in range(min(threads, -(-total // task_rows)))
        ]
        features = features.select(predictor.used)
        with ThreadPoolExecutor(threads) as executor:
            for first in range(0, total, task_rows * threads):
                rows = np.arange(first, min(first + task_rows * threads, total), dtype=np.int32)
                job = shapley.Explaining(
                    game=game,
                    codes=encode(features, predictor.binning, rows, Team(1), Collective()),
                    count=len(rows),
                    task_rows=task_rows,
                    has_pairs=has_pairs,
                    values=np.zeros((self.model.loss.outputs, slots, len(rows))),
                    player_count=self.player_columns.shape[1],
                )
                for trees in _tree_runs(game, min(task_rows, total)):
                    run = partial(_explain_rows, job, trees)
                    list(executor.map(run, desks, range(-(-len(rows) // task_rows))))
                yield slice(first, first + len(rows)), job.values


def _tree_runs(game: Game, rows: int) -> Iterator[range]:
    trees, work = len(game.depths), rows * game.trees.values.size
    step = max(1, trees * WORK_BETWEEN_INTERRUPTS // max(work, 1))
    return (range(first, min(first + step, trees)) for first in range(0, trees, step))


def _make_desk(game: Game, rows: int, has_pairs: bool) -> shapley.Desk:
    group = shapley.GROUP
    splits, points = int(np.diff(game.trees.starts).max(initial=0)), len(game.points)
    players, conditions = (
        int(np.diff(each).max(initial=0)) for each in (game.player_starts, game.condition_starts)
    )
    floats = partial(aligned_zeros, dtype=np.float64)
    return shapley.Desk(
        sides=aligned_zeros(BLOCK_ROWS, np.uint8),
        answers=aligned_zeros(conditions * rows + BLOCK_ROWS, np.uint8),
        patterns=aligned_zeros(rows, np.int32),
        places=np.zeros(1 << shapley.MOST_PATTERN_BITS, np.int32),
        keys=np.zeros(rows, np.int32),
        factors=floats(2 * splits * points * shapley.EDGE_WORDS),
        states=aligned_zeros(splits * group, np.int64),
        above=floats((splits + 1) * points * group),
        below=floats(splits * points * group),
        pulls=floats(points * group),
        table=floats(len(game.trees.values) * players ** (1 + has_pairs) * rows),
    )


def _explain_rows(job: shapley.Explaining, trees: range, desk: shapley.Desk, task: int) -> None:
    shapley.explain_rows(job, desk, task, trees.start, trees.stop)
