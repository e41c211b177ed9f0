"""Which worker holds which rows. A shard is a run of partitions that follow each other."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

import numpy as np
from dask.base import is_dask_collection
from distributed import Client, futures_of

# A worker runs a thread, with its own histograms, for each of its shards.
MOST_SHARDS_PER_WORKER = 16


def align(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments for some rows, with each array in one chunk across and in `X`'s chunks down."""
    X = arguments["X"]
    aligned = dict(arguments)
    for name, each in arguments.items():
        if name != "X" and (
            isinstance(each, str)
            or (isinstance(each, list) and hasattr(X, "columns") and set(each) <= set(X.columns))
        ):
            continue
        if not is_dask_collection(each) or not hasattr(each, "partitions"):
            raise TypeError(
                f"{name} must be a Dask data frame, series or array, not a {type(each).__name__}"
            )
        if hasattr(each, "chunks"):
            if not isinstance(each._meta, np.ndarray):
                raise ValueError(
                    f"{name} has sparse or device chunks, which stagewise.dask does not take"
                )
            is_known = hasattr(X, "chunks") and not np.isnan(X.shape[0] + each.shape[0])
            if is_known and len(each) != len(X):
                raise ValueError(
                    f"the lengths differ: X has {len(X)} rows, but {name} has {len(each)}"
                )
            aligned[name] = each.rechunk(
                ({0: X.chunks[0]} if is_known else {}) | ({1: -1} if each.ndim > 1 else {})
            )
        if aligned[name].npartitions != aligned["X"].npartitions:
            raise ValueError(
                f"X has {aligned['X'].npartitions} partitions, but {name} has "
                f"{aligned[name].npartitions}: divide them alike"
            )
    return aligned


def find_shards(client: Client, X: Any, workers: Sequence[str]) -> list[tuple[str, range]]:
    """Persisted partitions stay where they are. Others are computed where they will be used."""
    count, futures = X.npartitions, futures_of(X)
    holders = client.who_has(futures) if len(futures) == count else {}
    places = {
        key[1]: own[0]
        for key, own in holders.items()
        if own and own[0] in workers and isinstance(key, tuple)
    }
    spread = [workers[place * min(len(workers), count) // count] for place in range(count)]
    shards = _runs([places.get(place, each) for place, each in enumerate(spread)])
    return (
        shards
        if len(shards) <= MOST_SHARDS_PER_WORKER * len({each for each, _ in shards})
        else _runs(spread)
    )


def _runs(workers: list[str]) -> list[tuple[str, range]]:
    runs = [
        (worker, list(run)) for worker, run in groupby(range(len(workers)), workers.__getitem__)
    ]
    return [(worker, range(run[0], run[-1] + 1)) for worker, run in runs]


def as_parts(collection: Any) -> list[Any]:
    delayed = collection.to_delayed()
    return list(delayed.ravel()) if isinstance(delayed, np.ndarray) else list(delayed)


def empty_like(collection: Any) -> Any:
    """A part with no rows, which tells a shard that has none what the columns are."""
    meta = collection._meta
    return meta.reshape(0, *collection.shape[1:]) if isinstance(meta, np.ndarray) else meta


def join_parts(parts: Mapping[str, Any]) -> dict[str, Any]:
    """On a worker: a shard's arguments, each from its partitions. A name stays as it is."""
    pieces = {name: each for name, each in parts.items() if isinstance(each, tuple)}
    for name, each in pieces.items():
        if list(map(len, each)) != list(map(len, pieces["X"])):
            raise ValueError(
                f"the partitions of X and of {name} differ in length: divide them alike"
            )
    return dict(parts) | {name: _joined(each) for name, each in pieces.items()}


def _joined(pieces: Sequence[Any]) -> Any:
    filled = [each for each in pieces if len(each)] or list(pieces[:1])
    if len(filled) == 1 or isinstance(filled[0], np.ndarray):
        return filled[0] if len(filled) == 1 else np.concatenate(filled)
    from dask.dataframe.methods import concat

    return concat(filled, uniform=True, ignore_index=True)
