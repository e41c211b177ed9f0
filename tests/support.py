"""Data and helpers that several test files use."""

import copy
import os
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd

from stagewise import StagewiseClassifier, StagewiseRegressor
from stagewise.estimators.data import Data
from stagewise.estimators.fitting import fit_estimator
from stagewise.runtime.collective import Collective

ROOT = Path(__file__).parents[1]
TASKS = ["regression", "binary", "multiclass"]


def estimator(task, **parameters):
    return (StagewiseRegressor if task == "regression" else StagewiseClassifier)(**parameters)


def as_target(signal, task):
    cuts = {"binary": [0.5], "multiclass": [0.3, 0.7]}
    return signal if task == "regression" else np.digitize(signal, np.quantile(signal, cuts[task]))


def numbers(rows, columns=6, task="regression", seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, columns))
    signal = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + 0.3 * random.normal(size=rows)
    return X, as_target(signal, task)


def mixed(rows, task="regression", seed=0):
    """A frame with numbers, gaps, few-valued numbers, labels, truth values and dates."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "size": np.where(random.random(rows) < 0.1, np.nan, random.normal(size=rows).round(3)),
            "rooms": random.integers(1, 7, rows),
            "city": random.choice(["Oslo", "Zürich", "東京", "Lima", None], rows),
            "shop": [f"s{number}" for number in random.integers(0, 12, rows)],
            "sold": random.random(rows) < 0.4,
            "day": pd.Timestamp("2023-01-01") + pd.to_timedelta(random.integers(0, 700, rows), "D"),
        }
    )
    signal = frame["size"].fillna(2) + frame.rooms * frame.sold / 3 + 2 * (frame.city == "Lima")
    signal += (frame.day.dt.day_of_week > 4) + frame.shop.str.len() + 0.3 * random.normal(size=rows)
    return frame, as_target(signal.to_numpy(copy=True), task)


def assert_same_model(first, second):
    np.testing.assert_array_equal(first.model_.baseline, second.model_.baseline)
    for name, array in first.model_.forest.arrays().items():
        np.testing.assert_array_equal(array, second.model_.forest.arrays()[name], err_msg=name)


class ThreadShard(Collective):
    def __init__(self, rank, board, barrier):
        self.rank, self.size, self.board, self.barrier = rank, len(board), board, barrier

    def gather(self, item):
        self.board[self.rank] = item
        self.barrier.wait()
        items = copy.deepcopy(self.board)
        self.barrier.wait()
        return items


def fit_in_shards(model, X, y, bounds, **per_row):
    """Each shard's fitted copy of the model, with the rows divided at `bounds`."""
    edges = [0, *bounds, len(y)]
    board, barrier = [None] * (len(edges) - 1), threading.Barrier(len(edges) - 1, timeout=120)

    def fit(rank):
        rows, own = slice(edges[rank], edges[rank + 1]), copy.copy(model)
        data = Data(X[rows], y[rows], **{name: values[rows] for name, values in per_row.items()})
        try:
            fit_estimator(own, data, Data(None, None), None, ThreadShard(rank, board, barrier))
        except BaseException:
            barrier.abort()
            raise
        return own

    with ThreadPoolExecutor(len(board)) as executor:
        futures = [executor.submit(fit, rank) for rank in range(len(board))]
    futures.sort(key=lambda future: isinstance(future.exception(), threading.BrokenBarrierError))
    return [future.result() for future in futures]


def start_python(code, **environment):
    environment = os.environ | {"PYTHONPATH": str(ROOT / "tests")} | environment
    command = [sys.executable, "-c", textwrap.dedent(code)]
    return subprocess.Popen(
        command, env=environment, text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )


def finish(process):
    try:
        output, errors = process.communicate(timeout=600)
    finally:
        process.kill()
    assert process.returncode == 0, output + errors
    return output, errors
