"""The boosting loop."""

from typing import Protocol

import numpy as np

from stagewise.backends.protocol import Backend, Losses
from stagewise.kernels.maths import derive_key, draw
from stagewise.losses.catalog import Loss
from stagewise.runtime.spans import Floats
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
    width = len(grower.tree.values)
    backend.take_gradients(_direction(width, direction_key ^ stages.start))
    for stage in stages:
        for output in range(0, loss.outputs, width):
            backend.aim(output, grower.settings.subsample, row_key + stage)
            grower.grow(feature_key ^ (stage * loss.outputs + output))
            trees.append(grower.set_leaves(*backend.leaf_sums(), loss.step_cap))
            backend.add_tree()
        losses = backend.take_gradients(_direction(width, direction_key ^ (stage + 1)))
        if watcher.should_stop(trees, losses):
            break
    return trees


def _direction(width: int, key: int) -> Floats | None:
    """A tree that serves several outputs follows a random blend of them, new at each stage."""
    return draw(key, np.arange(width)) / 2.0**62 - 1 if width > 1 else None
