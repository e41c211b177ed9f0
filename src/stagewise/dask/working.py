"""One worker's part in a fit: the ordinary fit, once for each of its shards."""

import copy
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from distributed import Event, get_client, get_worker

from stagewise.dask.exchange import AbandonedError, Meeting, Seat, Shard
from stagewise.dask.placement import join_parts
from stagewise.estimators.base import Booster
from stagewise.estimators.data import Data
from stagewise.estimators.fitting import fit_estimator
from stagewise.runtime.row_errors import renumbering
from stagewise.training.grower import Grown
from stagewise.training.journal import Journal

Runs = dict[int, list[Grown]]
TOPIC = "stagewise"  # Of the event that says what a worker exchanged.


@dataclass(frozen=True, eq=False)
class Order:
    estimator: Booster
    callbacks: Sequence[Any]
    known: Runs  # The trees of an attempt that was cut short.
    shard_count: int
    abandoned: str  # The name of a Dask event.


def work(order: Order, seat: Seat, shards: Mapping[int, Any]) -> Booster | Runs | None:
    """The fitted estimator, if this has the first shard; or the trees so far, if the fit failed."""
    worker = get_worker()
    meeting = Meeting(list(shards), seat, Event(order.abandoned, get_client()))
    threads = max(1, worker.state.nthreads // len(shards))
    journals = {rank: Journal(dict(order.known)) for rank in shards}

    def fit(rank: int) -> Booster:
        try:
            return _fit_shard(
                order,
                Shard(rank, order.shard_count, meeting),
                shards[rank],
                threads,
                journals[rank],
            )
        except BaseException:
            meeting.barrier.abort()
            raise

    with ThreadPoolExecutor(len(shards)) as executor:
        futures = {rank: executor.submit(fit, rank) for rank in shards}
    errors = [error for future in futures.values() if (error := future.exception())]
    for error in errors:
        if not isinstance(error, AbandonedError):
            raise error
    if errors:
        return journals[min(shards)].runs
    worker.log_event(
        TOPIC, {"round_trips": meeting.round_trips, "summed_bytes": meeting.sent_bytes}
    )
    return futures[0].result() if 0 in futures else None


def _fit_shard(
    order: Order, shard: Shard, parts: Sequence[Any], threads: int, journal: Journal
) -> Booster:
    training, validation = (
        Data(**{"X": None, "y": None} | join_parts(each), suffix=suffix)
        for each, suffix in zip(parts, ("", "_val"), strict=True)
    )
    estimator = copy.copy(order.estimator)
    estimator.set_params(n_jobs=estimator.n_jobs or threads, verbose=False)
    # The others must stop when the first shard's callbacks say so, and so must ask.
    callbacks = order.callbacks if shard.rank == 0 else [_listen] * bool(order.callbacks)
    first = int(shard.position(len(training.X))[0])
    with renumbering(
        range(first, first + len(training.X)), is_own=lambda problem: "_val" not in problem
    ):
        fit_estimator(estimator, training, validation, callbacks, shard, journal)
    return estimator


def _listen(_stage: Any) -> None:
    pass
