"""The losses for putting each query's rows in order."""

from dataclasses import replace
from typing import Self

import numpy as np

from stagewise.kernels.ranking import SCRATCH_ROWS, SCRATCH_SPARE, Queries, query_task
from stagewise.losses.base import Evaluator, Loss, Terms, Truth
from stagewise.runtime.collective import Collective
from stagewise.runtime.row_errors import refuse_rows
from stagewise.runtime.spans import FloatMatrix, Floats, Integers
from stagewise.runtime.team import Team

MOST_QUERY_ROWS = 50_000  # A query's pairs grow with the square of its rows.
MOST_RELEVANCE = 31
PAIRED_RANKS = 32
TASK_ROWS = 2048
MOST_FLOOR, FLOOR_QUERIES = 0.15, 30


class Pairwise(Loss):
    """The mean logistic loss of a query's pairs of unlike relevance."""

    name = "pairwise"
    bounded = needs_all_rows = True

    @property
    def step_cap(self) -> float:
        return 3.0

    def gradient_task(self, is_blended: bool) -> None:
        return None

    def evaluator(self, truth: Truth, team: Team) -> Evaluator:
        return _evaluator(truth, truth.targets, np.empty(0), MOST_QUERY_ROWS, team)

    def best_constant(self, truth: Truth, shards: Collective) -> Floats:
        return self._constant(truth, shards)

    def _constant(self, truth: Truth, shards: Collective) -> Floats:
        return np.zeros(1)


class Ndcg(Pairwise):
    """LambdaMART: a pair weighs what swapping it would change. The loss is 1 less the NDCG."""

    name = "ndcg"

    def check(self, targets: Floats, name: str) -> None:
        refuse_rows(
            (targets < 0) | (targets > MOST_RELEVANCE),
            f"the ndcg loss needs {name} from 0 to {MOST_RELEVANCE} (pairwise takes any numbers), "
            "but it is outside",
        )

    def evaluator(self, truth: Truth, team: Team) -> Evaluator:
        floor = float(self.shapes()[0, 1])
        return _evaluator(truth, _gains(truth.targets), _discounts(), PAIRED_RANKS, team, floor)

    def smoothed(self, truth: Truth) -> Self:
        """Few queries cannot spare the pairs that are far from the top."""
        queries = len(np.unique(np.asarray(truth.groups)))
        return replace(self, widths=(min(MOST_FLOOR, FLOOR_QUERIES / queries),))


def ndcg(scores: FloatMatrix, truth: Truth, ranks: int) -> float:
    """The mean over queries. One with nothing relevant scores 1, and ties take every order."""
    evaluate = _evaluator(truth, _gains(truth.targets), _discounts(ranks), 0, Team(1))
    return 1 - float(np.average(evaluate(scores).losses, weights=truth.weights))


def _gains(relevance: Floats) -> Floats:
    is_graded = relevance.min() >= 0 and relevance.max() <= MOST_RELEVANCE
    return np.asarray(2.0**relevance - 1 if is_graded else relevance - relevance.min())


def _discounts(ranks: int = MOST_QUERY_ROWS) -> Floats:
    return np.pad(1 / np.log2(np.arange(ranks) + 2), (0, MOST_QUERY_ROWS - ranks))


def _evaluator(
    truth: Truth, gains: Floats, discounts: Floats, depth: int, team: Team, floor: float = 0.0
) -> Evaluator:
    assert truth.groups is not None
    order = np.lexsort((-gains, truth.groups))
    starts = np.append(0, _run_stops(np.diff(truth.groups[order]) != 0))
    sizes, gains = np.diff(starts), gains[order]
    if sizes.max() > MOST_QUERY_ROWS:
        raise ValueError(
            f"a query in groups has {sizes.max():,} rows, above the limit of {MOST_QUERY_ROWS:,}"
        )
    weights = np.ones(len(sizes)) if truth.weights is None else truth.weights[order[starts[:-1]]]
    tasks = np.searchsorted(starts, np.append(np.arange(0, truth.count, TASK_ROWS), truth.count))
    job = Queries(
        order=order.astype(np.int32),
        starts=starts,
        task_starts=tasks,
        gains=gains,
        ideals=_ideals(gains, starts, discounts),
        shares=np.average(sizes, weights=weights) / sizes,
        discounts=discounts,
        floor=floor,
        depth=depth,
        scores=np.empty(0),
        terms=np.zeros((3, truth.count)),
        scratch=np.zeros((team.size * SCRATCH_ROWS, sizes.max() + SCRATCH_SPARE)),
    )

    def evaluate(scores: FloatMatrix) -> Terms:
        job.scores = np.ascontiguousarray(scores[0])
        team.run(query_task, job, len(tasks) - 1)
        return Terms(job.terms[0], job.terms[1:2], job.terms[2:])

    return evaluate


def _run_stops(changes: np.ndarray) -> Integers:
    return np.flatnonzero(np.append(changes, True)) + 1


def _ideals(gains: Floats, starts: Integers, discounts: Floats) -> Floats:
    """From each query's gains in falling order."""
    firsts = np.repeat(starts[:-1], np.diff(starts))
    if len(discounts):
        return np.add.reduceat(gains * discounts[np.arange(len(gains)) - firsts], starts[:-1])
    stops = _run_stops((np.diff(gains) != 0) | (np.diff(firsts) != 0))
    ties = np.diff(stops, prepend=0)
    betters = np.repeat(stops - ties, ties) - firsts
    return np.add.reduceat(betters, starts[:-1]).astype(np.float64)
