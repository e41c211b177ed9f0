"""The `Collective` of a cluster: a worker's shards meet in memory, and workers at Dask's actors."""

import asyncio
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, TypeVar

import numpy as np
from distributed import Client, Event
from numpy.typing import NDArray

from stagewise.runtime.collective import Collective

Item = TypeVar("Item")
FAN_IN = 8  # How many workers, or hubs, meet at one hub.
SECONDS_BETWEEN_CHECKS = 0.5


class AbandonedError(Exception):
    """The fit has failed somewhere else."""


def combine(parts: Sequence[Any]) -> Any:
    """Arrays are summed, and dicts of items by rank are joined."""
    if isinstance(parts[0], dict):
        return {rank: item for part in parts for rank, item in part.items()}
    return reduce(np.add, parts)


class Hub:
    """An actor. Its methods are coroutines, so that Dask runs them at once on its event loop."""

    def __init__(self, size: int, parent: Any, place: int) -> None:
        self.size, self.parent, self.place = size, parent, place
        self.parts: dict[int, Any] = {}
        self.result: Any = None

    async def exchange(self, place: int, part: Any) -> Any:
        result = self.result = self.result or asyncio.get_running_loop().create_future()
        self.parts[place] = part
        if len(self.parts) == self.size:
            whole = combine([self.parts[each] for each in range(self.size)])
            self.parts, self.result = {}, None
            result.set_result(
                await self.parent.exchange(self.place, whole) if self.parent else whole
            )
        return await result


def make_hubs(client: Client, workers: Sequence[str]) -> tuple[list[tuple[Any, int]], list[Any]]:
    """Each worker's hub and its place there, and futures of all hubs, to be waited for first."""
    if len(workers) == 1:
        return [(None, 0)], []
    groups = [workers[first : first + FAN_IN] for first in range(0, len(workers), FAN_IN)]
    parents, above = make_hubs(client, [group[0] for group in groups])
    hubs = [
        client.submit(Hub, len(group), *parent, actor=True, workers=[group[0]], pure=False)
        for group, parent in zip(groups, parents, strict=True)
    ]
    return [
        (hub, place) for hub, group in zip(hubs, groups, strict=True) for place in range(len(group))
    ], hubs + above


@dataclass(frozen=True)
class Seat:
    """It hides the hub from Dask, which would discard a task, and its trees, with a lost hub."""

    hub: Any
    place: int


class Meeting:
    """Where one worker's shards wait for each other. The last to come speaks to the hub."""

    def __init__(self, ranks: Sequence[int], seat: Seat, abandoned: Event) -> None:
        self.hub, self.place, self.abandoned = seat.hub, seat.place, abandoned
        self.parts, self.barrier = dict.fromkeys(ranks), threading.Barrier(len(ranks), self._send)
        self.round_trips = self.sent_bytes = 0

    def exchange(self, rank: int, part: Any) -> Any:
        self.parts[rank] = part
        try:
            self.barrier.wait()
        except threading.BrokenBarrierError:
            raise AbandonedError from None
        return self.whole

    def _send(self) -> None:
        self.whole = whole = combine(list(self.parts.values()))
        self.round_trips += 1
        self.sent_bytes += getattr(whole, "nbytes", 0)
        if self.hub is not None:
            try:
                self.whole = self._wait(self.hub.exchange(self.place, whole))
            except (OSError, RuntimeError) as error:  # How Dask says that the hub is gone.
                raise AbandonedError from error

    def _wait(self, reply: Any) -> Any:
        while True:
            try:
                return reply.result(SECONDS_BETWEEN_CHECKS)
            except TimeoutError:
                if self.abandoned.is_set():
                    raise AbandonedError from None


class Shard(Collective):
    def __init__(self, rank: int, size: int, meeting: Meeting) -> None:
        self.rank, self.size, self.meeting = rank, size, meeting

    def gather(self, item: Item) -> list[Item]:
        """An array is copied, since its owner may change it while another thread still reads it."""
        own = item.copy() if isinstance(item, np.ndarray) else item
        items = self.meeting.exchange(self.rank, {self.rank: own})
        return [items[rank] for rank in range(self.size)]

    def sum(self, array: NDArray[Any]) -> NDArray[Any]:
        return np.asarray(self.meeting.exchange(self.rank, array))
