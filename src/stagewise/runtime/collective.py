"""How the holders of a table's shards agree on every choice that shapes the model."""

from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Item = TypeVar("Item")


class Collective:
    """One shard that holds all the rows. A cluster overrides `gather`, and `sum` for speed.

    Every shard must make the same calls in the same order. Shards are ranked in row order.
    """

    rank = 0
    size = 1

    def gather(self, item: Item) -> list[Item]:
        """Every shard's item, by rank."""
        return [item]

    def sum(self, array: NDArray[Any]) -> NDArray[Any]:
        """The sum of every shard's array."""
        return array if self.size == 1 else np.sum(self.gather(array), axis=0)

    def max(self, array: NDArray[Any]) -> NDArray[Any]:
        """The largest of every shard's array, item by item."""
        return array if self.size == 1 else np.max(self.gather(array), axis=0)

    def position(self, count: Any) -> tuple[Any, Any]:
        """The sums of `count` over the shards before this one, and over all of them."""
        counts = np.array(self.gather(count))
        return counts[: self.rank].sum(axis=0), counts.sum(axis=0)

    def joined(self, array: NDArray[Any], most: int) -> NDArray[Any]:
        """All shards' rows, which are along the last axis, or at most so many evenly spaced."""
        first, total = self.position(array.shape[-1])
        step = max(1, -(-int(total) // most))
        return np.concatenate(self.gather(array[..., -first % step :: step]), axis=-1)

    def exact_sum(self, values: NDArray[np.float64]) -> float:
        """The sum of every shard's values, to the same last bit however they are divided."""
        largest = max(self.gather(max(values.max(initial=0), -values.min(initial=0))))
        unit = int(np.frexp(largest)[1]) - 31
        high, low = 0, 0
        for start in range(0, len(values), 1 << 16):
            fraction, whole = np.modf(np.ldexp(values[start : start + (1 << 16)], -unit))
            high += int(whole.sum())
            low += int(np.rint(fraction * 2.0**32).sum())
        return float(np.ldexp(float(sum(self.gather((high << 32) + low))), unit - 32))
