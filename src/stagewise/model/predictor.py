"""A forest made ready for the scoring kernel."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cached_property

import numpy as np

from stagewise.kernels.codes import BLOCK_ROWS, SPLIT, Splits, empty_codes, padded
from stagewise.kernels.encode import encode_sparse_block
from stagewise.kernels.masks import LEAF_SCRATCH, MASK
from stagewise.kernels.predict import (
    STEP_ROWS,
    VECTOR,
    Scoring,
    Stepping,
    Trees,
    link_trees,
    score_task,
    step_task,
)
from stagewise.kernels.questions import SETS_AT_ONCE, Questions, list_members
from stagewise.kernels.route import walk
from stagewise.model.forest import Forest
from stagewise.runtime.collective import Collective
from stagewise.runtime.cores import thread_count
from stagewise.runtime.spans import (
    Bytes,
    FloatMatrix,
    IndexMatrix,
    Indices,
    Integers,
    aligned_zeros,
)
from stagewise.runtime.team import Team
from stagewise.tables.binning import Binning, encode, make_encoder
from stagewise.tables.features import Features

# Work is counted in rows times splits. A thread takes as long to start as this much takes to do.
WORK_PER_THREAD = 25_000_000
WORK_PER_FEATURE = 100
WORK_PER_TREE = 30
STEPS_PER_THREAD = 8
WORK_BETWEEN_INTERRUPTS = 10**10
MOST_IDLE_BYTES = 1 << 21
_NO_SCORES, _NO_LEAVES = np.empty((0, 0)), np.empty((0, 0), np.int32)


class Predictor:
    """Bins rows by the thresholds that the trees use, so that a split compares small integers."""

    def __init__(self, forest: Forest, category_counts: Integers) -> None:
        self.used, features = np.unique(forest.features, return_inverse=True)
        self.binning, bins = _bin_thresholds(forest, features, category_counts[self.used])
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
            divided_leaves=forest.divided_leaves,
        )
        link_trees(self.trees, np.empty(forest.split_counts.max(initial=0) + 1, np.int32))
        self._idle: dict[int, Scoring] = {}

    @cached_property
    def _questions(self) -> Questions:
        return _list_questions(self.trees.splits, self.trees.category_sets, self.binning)

    @cached_property
    def _leaf_vectors(self) -> FloatMatrix:
        values = self.trees.values
        if len(values) == 1:
            return _NO_SCORES
        vectors = aligned_zeros((-(-len(values) // VECTOR), values.shape[1] * VECTOR), np.float64)
        for output, own in enumerate(values):
            vectors[output // VECTOR, output % VECTOR :: VECTOR] = own
        return vectors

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

    def add_stages(
        self, features: Features, scores: FloatMatrix, n_jobs: int | None
    ) -> Iterator[FloatMatrix]:
        """Add one stage's values to `scores` at a time, and yield a copy."""
        tasks = -(-features.row_count // STEP_ROWS)
        per_stage = len(scores) // len(self.trees.values)
        threads = min(tasks // STEPS_PER_THREAD, thread_count(n_jobs)) or 1
        with Team(threads) as team:
            codes = encode(features.select(self.used), self.binning, None, team, Collective())
        scratch = aligned_zeros((threads, LEAF_SCRATCH), np.int32)
        walk.link()
        job = Stepping(
            trees=self.trees, tree_count=per_stage, codes=codes, scratch=scratch, scores=scores
        )
        for first in range(0, len(self.trees.starts) - 1, per_stage):
            job.first_tree = first
            with Team(threads) if threads > 1 else nullcontext(team) as own:
                own.run(step_task, job, tasks)
            yield scores.copy()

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
        block_work = BLOCK_ROWS * (
            1 + splits + len(trees) * WORK_PER_TREE + len(self.used) * WORK_PER_FEATURE
        )
        threads = min(blocks, blocks * block_work // WORK_PER_THREAD)
        threads = min(threads, thread_count(n_jobs)) if threads > 1 else 1
        step = max(threads, WORK_BETWEEN_INTERRUPTS // block_work)
        if features.sparse is not None:
            encode_sparse_block.link()
        with self._job(threads) as job, Team(threads) as team:
            job.first_tree, job.stop_tree = trees.start, trees.stop
            job.encoder = make_encoder(features.select(self.used), self.binning, threads)
            job.scores, job.leaves = scores, leaves
            for first in range(0, blocks, step):
                job.first_block = first
                team.run(score_task, job, min(step, blocks - first))

    @contextmanager
    def _job(self, threads: int) -> Iterator[Scoring]:
        """A small one is kept for the next call, since making it takes as long as many rows do."""
        job = self._idle.pop(threads, None) or self._make_job(threads)
        yield job
        if job.answers.nbytes + job.codes.data.nbytes <= MOST_IDLE_BYTES:
            del job.encoder, job.scores, job.leaves
            self._idle = {threads: job}

    def _make_job(self, threads: int) -> Scoring:
        codes, vectors = empty_codes(self.binning.bin_counts, BLOCK_ROWS), self._leaf_vectors
        rows_apart = len(codes.data)  # So that no two threads' codes are neighbours in memory.
        codes.data = aligned_zeros((2 * threads - 1) * rows_apart, np.uint8)
        return Scoring(
            trees=self.trees,
            questions=self._questions,
            codes=codes,
            rows_apart=rows_apart,
            scratch=aligned_zeros((threads, LEAF_SCRATCH), np.int32),
            answers=aligned_zeros((threads, self._questions.starts[-1] * MASK), np.uint8),
            leaf_vectors=vectors,
            row_vectors=aligned_zeros((threads, len(vectors), BLOCK_ROWS * VECTOR), np.float64),
        )


def _list_questions(splits: Splits, sets: Bytes, binning: Binning) -> Questions:
    features, bins, counts = splits["feature"], splits["bin"], binning.bin_counts
    is_set, by_set = binning.categorical, np.flatnonzero(splits["set_size"])
    set_counts = np.bincount(features[by_set], minlength=len(counts))
    starts = np.cumsum(np.append(1, np.where(is_set, set_counts + -set_counts % 8, counts + 1)))
    asked = np.where(bins < counts[features], starts[features] + bins + 1, 0)
    gaps = starts[features] * splits["missing_right"]
    by_set = by_set[np.argsort(features[by_set], kind="stable")]
    asked[by_set] = np.arange(len(by_set))
    asked[by_set] += np.repeat(starts[:-1] - (np.cumsum(set_counts) - set_counts), set_counts)
    gaps[by_set] = 0
    set_starts = np.cumsum(np.append(0, -(-set_counts // SETS_AT_ONCE) * (counts + 1)))
    questions = Questions(
        starts=starts,
        bin_counts=counts,
        set_starts=set_starts,
        set_bits=np.zeros(set_starts[-1], np.int32),
        asked=asked.astype(np.int32),
        gaps=gaps.astype(np.int32),
    )
    if len(by_set):
        list_members(questions, splits, sets)
    return questions


def _bin_thresholds(
    forest: Forest, features: Integers, category_counts: Integers
) -> tuple[Binning, Indices]:
    """Edges at the features' thresholds, and for each split the last bin that goes left."""
    by_number = np.flatnonzero(category_counts[features] < 0)
    values, ranks = np.unique(forest.thresholds[by_number], return_inverse=True)
    pairs, places = np.unique(features[by_number] << 32 | ranks, return_inverse=True)
    owners, edges = pairs >> 32, values[pairs & 0xFFFFFFFF]
    bins = np.zeros(len(features), np.int32)
    bins[by_number] = (np.arange(len(pairs)) - np.searchsorted(owners, owners) + 1)[places]
    if bins.max(initial=0) > 65_535:
        raise ValueError("the model has more than 65,535 thresholds on one feature")
    sizes = np.bincount(owners[edges < np.inf], minlength=len(category_counts))
    return Binning.from_joined(edges[edges < np.inf], sizes, category_counts), bins
