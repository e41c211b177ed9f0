"""The boosting loop."""

from typing import Protocol

from stagewise.backends.protocol import Backend, Losses
from stagewise.kernels.maths import derive_key
from stagewise.losses.catalog import Loss
from stagewise.training.grower import Grower, Grown


class Watcher(Protocol):
    def should_stop(self, trees: list[Grown], losses: Losses) -> bool:
        """Hear of the trees so far, first when there are none, and then after each stage."""


def boost(
    backend: Backend, grower: Grower, loss: Loss, stages: range, seed: int, watcher: Watcher
) -> list[Grown]:
    """Add trees to the back end's scores, each fitted to the gradients that the others left."""
    trees: list[Grown] = []
    row_key, feature_key = derive_key(seed, 1), derive_key(seed, 2)
    stop = watcher.should_stop(trees, backend.take_gradients())
    for stage in stages:
        if stop:
            break
        for output in range(loss.outputs):
            backend.aim(output, grower.settings.subsample, row_key ^ stage)
            grower.grow(feature_key ^ (stage * loss.outputs + output))
            trees.append(grower.set_leaves(*backend.leaf_sums(), loss.step_cap))
            backend.add_tree()
        stop = watcher.should_stop(trees, backend.take_gradients())
    return trees
