"""What the boosting loop and the grower ask of a back end. They never see rows or histograms."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from stagewise.kernels.growth import Growth, Tree
from stagewise.runtime.spans import FloatMatrix, Floats, Indices, Integers
from stagewise.tables.features import Features


@dataclass(frozen=True, eq=False)
class Examples:
    """Rows to learn from or to validate on. The arrays are for `rows` of the features."""

    features: Features
    targets: Floats
    weights: Floats | None
    groups: Integers | None = None  # Rows of a group must not validate each other.
    rows: Indices | None = None

    def take(self, places: Integers) -> "Examples":
        rows = places.astype(np.int32) if self.rows is None else self.rows[places]
        weights = None if self.weights is None else self.weights[places]
        groups = None if self.groups is None else self.groups[places]
        return Examples(self.features, self.targets[places], weights, groups, rows)


class Losses(NamedTuple):
    training: float
    validation: float | None


class Search(NamedTuple):
    """A C function of one argument that answers a `Growth`'s batch: a kernel, or a `Callback`."""

    function: int
    argument: int
    rounds_between_interrupts: int


class Backend(Protocol):
    """Every result is over all shards."""

    row_count: int
    varying_features: int
    set_bytes: int

    def attach(self, growth: Growth, tree: Tree) -> Search:
        """Prepare to work on these, and lower `growth.batch_limit` to what suits."""

    def start(self, training: FloatMatrix, validation: FloatMatrix | None) -> None:
        """Set the scores, from arrays that broadcast to (outputs, rows)."""

    def take_gradients(self, direction: Floats | None) -> Losses:
        """Take every output's gradients at the current scores, and say what the loss is there.

        A tree that serves all outputs follows the gradient along `direction`.
        """

    def aim(self, output: int, fraction: float, key: int) -> None:
        """Have the next tree follow one output's gradients, on a random fraction of the rows."""

    def accept_splits(self) -> None:
        """Take the splits that have just been written to the tree, as bins of the features."""

    def leaf_sums(self) -> tuple[FloatMatrix, FloatMatrix]:
        """The gradients and the hessians of the tree's leaves, shaped like its values."""

    def add_tree(self) -> None:
        """Add the tree's values to the scores."""

    def validation_scores(self) -> FloatMatrix:
        """A copy of this shard's, shaped (outputs, rows)."""
