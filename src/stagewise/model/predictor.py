"""A forest made ready for the scoring kernel."""

from typing import Any

import numpy as np

from stagewise.kernels.codes import BLOCK_ROWS, SPLIT, Splits, empty_codes, padded
from stagewise.kernels.predict import Scoring, Trees, link_trees, score_task
from stagewise.kernels.route import LEAF_SCRATCH, MASK
from stagewise.model.forest import Forest
from stagewise.runtime.collective import Collective
from stagewise.runtime.cores import thread_count
from stagewise.runtime.spans import FloatMatrix, IndexMatrix, Indices, Integers, aligned_zeros
from stagewise.runtime.team import Team
from stagewise.tables.binning import Binning, encode, make_encoder
from stagewise.tables.features import Features

# Work is counted in rows times splits. A thread takes as long to start as this much takes to do.
WORK_PER_THREAD = 10_000_000
WORK_PER_FEATURE = 100
WORK_PER_TREE = 30
WORK_BETWEEN_INTERRUPTS = 10**10
_NO_SCORES, _NO_LEAVES = np.empty((0, 0)), np.empty((0, 0), np.int32)


class Predictor:
    """Bins rows by the thresholds that the trees use, so that a split compares small integers."""

    def __init__(self, forest: Forest, category_counts: Integers) -> None:
        self.used, features = np.unique(forest.features, return_inverse=True)
        self.binning, bins = _bin_thresholds(forest, features, category_counts[self.used])
        self.keys = self.binning.keys()
        splits = np.zeros(len(features), SPLIT)
        splits["feature"], splits["bin"], splits["leaf"] = features, bins, forest.divided_leaves
        splits["missing_right"] = forest.missing_right
        splits["set_size"] = forest.set_sizes
        splits["set_start"] = forest.set_starts
        self.trees = Trees(
            splits=splits,
            starts=forest.starts,
            category_sets=forest.category_sets,
            values=forest.values,
            **_share_questions(splits, self.binning.bin_counts),
        )
        link_trees(self.trees, np.empty(forest.split_counts.max(initial=0) + 1, np.int32))

    def add_scores(
        self,
        features: Features,
        scores: FloatMatrix,
        n_jobs: int | None,
        trees: range | None = None,
    ) -> None:
        """Add the trees' values to `scores`, which is shaped (outputs, rows)."""
        trees = range(len(self.trees.starts) - 1) if trees is None else trees
        self._run(features, trees, scores, _NO_LEAVES, n_jobs)

    def leaves(self, features: Features, trees: range, n_jobs: int | None) -> IndexMatrix:
        """The leaf of each row in some trees, shaped (trees, rows)."""
        leaves = np.empty((len(trees), features.row_count), np.int32)
        self._run(features, trees, _NO_SCORES, leaves, n_jobs)
        return leaves

    def _run(
        self,
        features: Features,
        trees: range,
        scores: FloatMatrix,
        leaves: IndexMatrix,
        n_jobs: int | None,
    ) -> None:
        blocks, starts = padded(features.row_count) // BLOCK_ROWS, self.trees.starts
        splits = int(starts[trees.stop] - starts[trees.start])
        questions = len(self.trees.questions) * (2 * len(self.trees.questions) < splits)
        block_work = BLOCK_ROWS * (
            1 + splits + len(trees) * WORK_PER_TREE + len(self.used) * WORK_PER_FEATURE
        )
        threads = min(blocks, blocks * block_work // WORK_PER_THREAD)
        threads = min(threads, thread_count(n_jobs)) if threads > 1 else 1
        features, binning = features.select(self.used), self.binning
        step = max(threads, WORK_BETWEEN_INTERRUPTS // block_work)
        with Team(threads) as team:
            if features.sparse is None:
                codes = empty_codes(binning.bin_counts, threads * BLOCK_ROWS)
            else:
                codes = encode(features, binning, None, team, Collective())
            job = Scoring(
                trees=self.trees,
                first_tree=trees.start,
                stop_tree=trees.stop,
                encoder=make_encoder(features, self.keys, binning.starts, threads),
                codes=codes,
                scratch=aligned_zeros((threads, LEAF_SCRATCH), np.int32),
                answers=aligned_zeros((threads, questions * MASK), np.uint8),
                scores=scores,
                leaves=leaves,
            )
            for first in range(0, blocks, step):
                job.first_block = first
                team.run(score_task, job, min(step, blocks - first))


def _share_questions(splits: Splits, bin_counts: Integers) -> dict[str, Any]:
    """A threshold is asked with missing values on the left, and whether they are missing apart."""
    values, gaps, is_set = splits.copy(), splits.copy(), splits["set_size"] > 0
    values["missing_right"], gaps["bin"] = 0, bin_counts[splits["feature"]]
    asked = np.concatenate([values, gaps])
    keys = (asked["feature"].astype(np.int64) << 18) + 2 * asked["bin"] + asked["missing_right"]
    own, is_alone = keys[: len(splits)], is_set | (splits["missing_right"] == 0)
    own[is_set] = -1 - np.flatnonzero(is_set)
    keys[len(splits) :][is_alone] = own[is_alone]
    _, firsts, numbers = np.unique(keys, return_index=True, return_inverse=True)
    moves = np.column_stack([splits["leaf"], *numbers.reshape(2, -1)]).astype(np.int32)
    return {"questions": asked[firsts], "moves": moves}


def _bin_thresholds(
    forest: Forest, features: Integers, category_counts: Integers
) -> tuple[Binning, Indices]:
    """Edges at the features' thresholds, and for each split the last bin that goes left."""
    numeric = np.flatnonzero(category_counts < 0)
    order = np.argsort(features, kind="stable")
    bounds = np.searchsorted(features[order], np.arange(len(category_counts) + 1))
    edges, bins = [], np.zeros(len(features), np.int32)
    for feature in numeric:
        splits = order[bounds[feature] : bounds[feature + 1]]
        distinct, places = np.unique(forest.thresholds[splits], return_inverse=True)
        if len(distinct) > 65_535:
            raise ValueError("the model has more than 65,535 thresholds on one feature")
        bins[splits] = places + 1
        edges.append(distinct[distinct < np.inf])
    return Binning.from_edges(edges, category_counts), bins
