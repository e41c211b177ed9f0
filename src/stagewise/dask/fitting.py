"""The client's part in a fit: placing the work, watching it, and resuming it."""

import copy
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Any, TypeVar

from dask import config
from dask.base import is_dask_collection
from distributed import Client, Event, LocalCluster, default_client, wait

from stagewise.dask.exchange import Seat, make_hubs
from stagewise.dask.placement import align, as_parts, empty_like, find_shards
from stagewise.dask.working import Order, Runs, work
from stagewise.estimators.base import Booster, require_estimator
from stagewise.estimators.checkpoint import Checkpoint
from stagewise.estimators.fitting import choose_seed
from stagewise.losses.catalog import LOSSES
from stagewise.runtime.collective import Collective
from stagewise.runtime.cores import thread_count

Estimator = TypeVar("Estimator", bound=Booster)
PER_ROW = ("X", "y", "sample_weight", "groups", "time", "exposure", "offset")
MOST_ATTEMPTS = 5
SECONDS_BETWEEN_CHECKS = 0.25
SECONDS_TO_WAIT = 60  # For a worker to come, or for one to give up an abandoned fit.


def fit(
    estimator: Estimator, X: Any, y: Any, client: Client | None = None, **arguments: Any
) -> Estimator:
    """Fit the estimator on the workers, and return it.

    The arguments are those of its `fit`. Each is divided as `X` is, or names a column of it.
    Callbacks run on the worker that has the first rows.
    """
    callbacks = list(arguments.pop("callbacks", None) or ())
    _refuse_unsupported(require_estimator(estimator, "stagewise.dask.fit"), callbacks)
    sets = _divide(
        {"X": X, "y": y} | {name: each for name, each in arguments.items() if each is not None}
    )
    sent = copy.copy(estimator).set_params(
        random_state=choose_seed(estimator.random_state, Collective())
    )
    known: Runs = {}
    with _connected(client) as connected, connected.as_current():
        for _ in range(MOST_ATTEMPTS):
            result = _Attempt(connected, sets).run(sent, callbacks, known)
            if isinstance(result, Booster):
                parameters = estimator.get_params()
                vars(estimator).pop("feature_names_in_", None)
                vars(estimator).update(vars(result) | parameters)
                return estimator
            known = max(known, result, key=_tree_count)
    raise RuntimeError(f"the fit lost a worker {MOST_ATTEMPTS} times: they may be short of memory")


def _tree_count(runs: Runs) -> int:
    return sum(map(len, runs.values()))


def _refuse_unsupported(estimator: Booster, callbacks: Sequence[Any]) -> None:
    parameters = estimator._checked_parameters()
    loss = parameters["loss"]
    if callable(loss) or (loss in LOSSES and LOSSES[loss].needs_all_rows):
        raise ValueError(
            f"stagewise.dask cannot fit {type(estimator).__name__} with loss={loss!r}, which needs "
            "all the rows on one machine. That estimator's own fit can read them from Parquet"
        )
    if parameters["scoring"] != "loss":
        raise ValueError("stagewise.dask takes only scoring='loss', since no worker has all rows")
    if any(isinstance(each, Checkpoint) for each in callbacks):
        raise ValueError("stagewise.dask takes no Checkpoint: it resumes from its other workers")


def _divide(arguments: dict[str, Any]) -> list[dict[str, Any]]:
    """Into those of the training rows, and those of the validation rows."""
    for name in arguments:
        if name.removesuffix("_val") not in PER_ROW or name == "time_val":
            raise TypeError(f"stagewise.dask.fit has no argument {name!r}")
    training = {name: each for name, each in arguments.items() if name in PER_ROW}
    held = {
        name.removesuffix("_val"): each for name, each in arguments.items() if name not in PER_ROW
    }
    if held and "X" not in held:
        raise ValueError(f"{' and '.join(f'{name}_val' for name in held)} need X_val")
    return [align(training), align(held) if held else {}]


@contextmanager
def _connected(client: Client | None) -> Iterator[Client]:
    """With no client, and none open, one worker in this process has all the cores."""
    with suppress(ValueError):
        client = client or default_client()
    if client:
        yield client
        return
    local = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "worker_dashboard_address": "127.0.0.1:0",
    }
    with (
        # The worker's own client would leave this process's Dask pointing at a closed cluster.
        config.set(scheduler=config.get("scheduler", None)),
        LocalCluster(
            n_workers=1,
            threads_per_worker=thread_count(None),
            processes=False,
            protocol="tcp",
            memory_limit=0,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            **local,
        ) as cluster,
        Client(cluster, set_as_default=False) as own,
    ):
        yield own


class _Attempt:
    """Tasks are bound to their workers, so that Dask never starts one again behind the others."""

    def __init__(self, client: Client, sets: list[dict[str, Any]]) -> None:
        client.wait_for_workers(1, SECONDS_TO_WAIT)
        self.client, self.sets = client, sets
        self.shards = find_shards(client, sets[0]["X"], sorted(client.nthreads()))
        self.workers = list(dict.fromkeys(worker for worker, _ in self.shards))

    def run(self, estimator: Booster, callbacks: Sequence[Any], known: Runs) -> Booster | Runs:
        client, abandoned = self.client, Event(f"stagewise-{uuid.uuid4()}", self.client)
        parts, needed = self._compute()
        places, hubs = make_hubs(client, self.workers)
        tasks: dict[str, Any] = {}
        try:
            if not self._await([*needed, *hubs]):
                return {}
            order = Order(estimator, callbacks, known, len(self.shards), abandoned.name)
            for worker, (hub, place) in zip(self.workers, places, strict=True):
                seat = Seat(hub and hub.result(SECONDS_TO_WAIT), place)
                tasks[worker] = client.submit(
                    work, order, seat, parts[worker], workers=[worker], pure=False
                )
            if self._await(list(tasks.values())) and isinstance(
                first := tasks[self.workers[0]].result(), Booster
            ):
                return first
            abandoned.set()
            return self._salvage(tasks)
        except BaseException:
            abandoned.set()
            raise
        finally:
            client.cancel([*tasks.values(), *hubs])

    def _compute(self) -> tuple[dict[str, dict[int, Any]], list[Any]]:
        """For each worker, its shards' arguments by rank; and all the futures among them."""
        lazy = [
            {name: as_parts(each) for name, each in own.items() if is_dask_collection(each)}
            for own in self.sets
        ]
        parts: dict[str, dict[int, Any]] = {worker: {} for worker in self.workers}
        held, count, needed = len(lazy[1].get("X", ())), len(self.shards), []
        for rank, (worker, run) in enumerate(self.shards):
            runs = run, range(rank * held // count, (rank + 1) * held // count)
            found = [self._compute_run(*each, worker) for each in zip(lazy, runs, strict=True)]
            needed += [future for own in found for each in own.values() for future in each]
            parts[worker][rank] = [
                given | {name: each or (empty_like(given[name]),) for name, each in own.items()}
                for given, own in zip(self.sets, found, strict=True)
            ]
        return parts, needed

    def _compute_run(self, lazy: dict[str, list[Any]], run: range, worker: str) -> dict[str, Any]:
        wanted = [each[place] for each in lazy.values() for place in run]
        placed = {"workers": [worker], "allow_other_workers": True, "optimize_graph": False}
        futures = iter(self.client.compute(wanted, **placed) if wanted else ())
        return {name: tuple(islice(futures, len(run))) for name in lazy}

    def _await(self, futures: list[Any]) -> bool:
        """Whether all ended with all workers alive. A task's own error is raised."""
        while True:
            with suppress(TimeoutError):
                wait(
                    [each for each in futures if not each.done()] or futures,
                    SECONDS_BETWEEN_CHECKS,
                    "FIRST_COMPLETED",
                )
            statuses = [each.status for each in futures]
            if not set(self.workers) <= self.client.nthreads().keys():
                return False
            for future, status in zip(futures, statuses, strict=True):
                if status in ("error", "cancelled"):
                    future.result()
            if set(statuses) <= {"finished"}:
                return True

    def _salvage(self, tasks: dict[str, Any]) -> Runs:
        """The most trees that a worker that is still alive has."""
        deadline = time.monotonic() + SECONDS_TO_WAIT
        while time.monotonic() < deadline and not all(
            tasks[each].done() for each in tasks.keys() & self.client.nthreads().keys()
        ):
            time.sleep(SECONDS_BETWEEN_CHECKS / 5)
        found: list[Any] = [{}]
        for task in tasks.values():
            with suppress(Exception):  # Its worker may die too.
                found += [task.result(SECONDS_TO_WAIT)] if task.status == "finished" else []
        return max((each for each in found if isinstance(each, dict)), key=_tree_count)
