"""What the boosting loop and the grower ask of a back end. They never see rows or histograms."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from stagewise.kernels.growth import Growth, Tree
from stagewise.losses.base import Truth
from stagewise.runtime.spans import FloatMatrix, Floats, Indices, Integers
from stagewise.tables.features import Features


@dataclass(frozen=True, eq=False, kw_only=True)
class Examples(Truth):
    """Rows to learn from or to validate on. The arrays are for `rows` of the features."""

    features: Features
    rows: Indices | None = None

    def take(self, places: Integers) -> "Examples":
        names = ("targets", "weights", "groups", "offsets", "factors")
        arrays = {name: getattr(self, name) for name in names}
        return Examples(
            features=self.features,
            rows=places.astype(np.int32) if self.rows is None else self.rows[places],
            **{name: each.take(places, -1) for name, each in arrays.items() if each is not None},
        )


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

    def sum_leaves(self) -> None:
        """Find each row's leaf, and write the leaves' gradients and hessians to the tree."""

    def search_leaves(self) -> None:
        """Set the tree's values to those that minimise the loss in each leaf."""

    def add_tree(self) -> None:
        """Add the tree's values to the scores."""

    def scores(self, validation: bool) -> FloatMatrix:
        """A copy of this shard's, shaped (outputs, rows)."""
