"""The boosting loop."""

from typing import Protocol

from stagewise.backends.protocol import Backend, Losses
from stagewise.kernels.maths import derive_key
from stagewise.losses.base import Loss
from stagewise.training.grower import Grower, Grown


class Watcher(Protocol):
    def should_stop(self, trees: list[Grown], losses: Losses) -> bool:
        """Hear of the trees so far, after each stage."""


def boost(
    backend: Backend, grower: Grower, loss: Loss, stages: range, seed: int, watcher: Watcher
) -> list[Grown]:
    """Add trees to the back end's scores, each fitted to the gradients that the others left."""
    trees: list[Grown] = []
    row_key, feature_key, direction_key = (derive_key(seed, purpose) for purpose in (1, 2, 5))
    settings, width = grower.plan.settings, grower.plan.width
    backend.take_gradients(loss.direction(width, direction_key ^ stages.start))
    for stage in stages:
        for output in range(0, loss.outputs, width):
            backend.aim(output, settings.subsample, row_key + stage)
            grower.grow(output, feature_key ^ (stage * loss.outputs + output))
            trees.append(grower.set_leaves(settings.rate_at(stage - stages.start)))
            backend.add_tree()
        losses = backend.take_gradients(loss.direction(width, direction_key ^ (stage + 1)))
        if watcher.should_stop(trees, losses):
            break
    return trees
