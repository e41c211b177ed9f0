"""Making one sequence of trees from several runs, whose weighted mean is still a sum of trees."""

from collections.abc import Sequence
from itertools import permutations

import numpy as np

from stagewise.backends.protocol import Examples
from stagewise.losses.base import Loss
from stagewise.runtime.collective import Collective
from stagewise.runtime.spans import FloatMatrix, Floats
from stagewise.training.grower import Grown

SHARES = 12
# Pulls the weights towards equal ones, as strongly as this many validation rows could.
PRIOR_ROWS = 15
# A gain of less than this many rows' loss, within these shares of the whole, is believed only as
# far as it stands out from chance.
DOUBTFUL_ROWS = 6
DOUBTFUL_GAINS = (0.05, 0.15)


class Judge:
    """Measures scores on the validation rows."""

    def __init__(self, loss: Loss, examples: Examples, shards: Collective) -> None:
        self.examples, self.shape, self.shards = examples, (loss.outputs, examples.count), shards
        self.losses_at = loss.row_losses(examples)
        self.rows = int(shards.position(examples.count)[1])
        weights = np.ones(examples.count) if examples.weights is None else examples.weights
        self.weights = weights / shards.exact_sum(weights)

    def mean(self, values: Floats) -> float:
        return self.shards.exact_sum(values * self.weights)

    def losses(self, scores: FloatMatrix) -> Floats:
        return self.losses_at(np.broadcast_to(scores, self.shape))

    def explained(self, scores: FloatMatrix, start: FloatMatrix) -> float:
        """The share of the loss at `start` that is gone."""
        before = self.mean(self.losses(start))
        return (before - self.mean(self.losses(scores))) / abs(before) if before else 0.0

    def belief(self, scores: FloatMatrix, start: FloatMatrix) -> float:
        """From 0 to 1: how far to trust that `scores` are better than `start`."""
        explained = self.explained(scores, start)
        if not 0 < explained < np.clip(DOUBTFUL_ROWS / self.rows, *DOUBTFUL_GAINS):
            return float(explained > 0)
        gains = (self.losses(start) - self.losses(scores)) / abs(self.mean(self.losses(start)))
        error = np.sqrt(self.mean((gains - explained) ** 2) / self.rows)
        # Choosing members, weights and stages on these rows is itself worth 1.5 standard errors.
        return float(np.clip(explained / max(error, 1e-12) / 1.5 - 1, 0, 1))

    def weigh(self, members: Sequence[FloatMatrix]) -> Floats:
        """Move a share at a time from one member to another, while that lowers the loss."""
        if len(members) == 1:
            return np.ones(1)
        even = shares = np.full(len(members), SHARES)
        stacked, unit = np.array(members), 1 / even.sum()
        scale = abs(self.mean(self.losses(stacked.mean(axis=0)))) or 1.0

        def cost(trial: np.ndarray) -> float:
            scores = np.sum(stacked * (trial * unit)[:, None, None], axis=0)
            pull = PRIOR_ROWS / self.rows * np.sum(((trial - even) * unit) ** 2)
            return float(self.mean(self.losses(scores)) / scale + pull)

        least, steps, moved = cost(shares), 2 * np.eye(len(members), dtype=int), True
        while moved:
            moved = False
            for giver, taker in permutations(range(len(members)), 2):
                while (
                    shares[giver]
                    and (new := cost(trial := shares - steps[giver] + steps[taker])) < least - 1e-6
                ):
                    shares, least, moved = trial, new, True
        shares = np.where(shares > SHARES / 3, shares, 0)  # The rest are not worth their trees.
        return np.asarray(shares / shares.sum())


def interleave(
    members: Sequence[list[Grown]], lengths: Sequence[int], weights: Sequence[float], per_stage: int
) -> list[Grown]:
    """The members' trees, weighted, and ordered so that all reach their lengths together."""
    if len(members) == 1:
        return members[0]
    timed = [
        (
            (place // per_stage + 1) / length,
            tree._replace(values=tree.values * weight, rate=tree.rate * weight),
        )
        for trees, length, weight in zip(members, lengths, weights, strict=True)
        for place, tree in enumerate(trees)
    ]
    return [tree for _, tree in sorted(timed, key=lambda pair: pair[0])]
