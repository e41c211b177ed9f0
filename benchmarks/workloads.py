"""The tables that the benchmarks run on."""

import json
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

TEST_ROWS = 200_000
INFORMATIVE_COLUMNS = 24
LABEL_COUNTS = {"text": (3, 12, 50, 200, 1000), "labels": (30, 300, 5000)}


@dataclass(frozen=True)
class Workload:
    task: str
    stages: int
    depth: int | None
    rows: int = 0
    columns: int = 0
    leaves: int | None = None
    form: str = "float32"
    classes: int = 7
    path: Path | None = None


MAIN = {
    "tall": Workload("binary", 100, 8, 1_000_000, 28),
    "regress": Workload("regression", 100, 6, 500_000, 90),
    "wide": Workload("binary", 50, 6, 50_000, 1000),
    "multi": Workload("multiclass", 50, 6, 200_000, 54),
    "small": Workload("binary", 500, 6, 10_000, 20),
}
_BASE = Workload("binary", 100, 6, 200_000, 40)
OTHER = {
    "float64": replace(_BASE, form="float64", task="regression"),
    "gaps": replace(_BASE, form="gaps"),
    "few-valued": replace(_BASE, form="few-valued"),
    "narrow": replace(_BASE, rows=1_000_000, columns=6, depth=4),
    "best-first": replace(_BASE, depth=None, leaves=255),
    "deep": replace(_BASE, rows=500_000, columns=20, depth=12, stages=30),
    "large": replace(_BASE, rows=2_000_000, columns=50, stages=60),
    "text": replace(_BASE, form="text", columns=20),
}
SPARSE = {"sparse": Workload("binary", 20, 6, 200_000, 50_000, form="sparse")}


def real_tables(folder: Path | None) -> dict[str, Workload]:
    """The penguins, and the Parquet files that a folder's manifest.json lists."""
    penguins = Path(__file__).parents[1] / "examples" / "penguins.csv"
    tables = {"penguins": Workload("multiclass", 200, 6, path=penguins)}
    for entry in json.loads((folder / "manifest.json").read_text()) if folder else []:
        if entry["task"] in ("regression", "binary", "multiclass"):
            tables[entry["name"]] = Workload(
                entry["task"], 200, 6, path=folder / f"{entry['name']}.parquet"
            )
    return tables


def make(workload: Workload):
    """X, y, and new X and y to predict."""
    if workload.path:
        return split_real(workload)
    rows = workload.rows + min(workload.rows, TEST_ROWS)
    X, y = _sparse(workload, rows) if workload.form == "sparse" else _dense(workload, rows)
    return X[: workload.rows], y[: workload.rows], X[workload.rows :], y[workload.rows :]


def split_real(workload, seed=0):
    is_csv = workload.path.suffix == ".csv"
    X = (pd.read_csv if is_csv else pd.read_parquet)(workload.path)
    y = X.pop("species" if is_csv else "target").to_numpy()
    y = y.astype(float) if workload.task == "regression" else np.unique(y, return_inverse=True)[1]
    train, test = np.split(np.random.default_rng(seed).permutation(len(y)), [len(y) * 3 // 4])
    return X.iloc[train], y[train], X.iloc[test], y[test]


def loss(predictions, truth):
    """The mean squared error of numbers, or the log loss of probabilities."""
    if predictions.ndim == 1:
        return np.mean((predictions - truth) ** 2)
    return -np.mean(np.log(predictions[np.arange(len(truth)), truth].clip(1e-15)))


def _signal(X, seed):
    """Thirty random terms, each a smooth interaction and a step, scaled to unit variance."""
    random, total = np.random.default_rng(seed), np.zeros(len(X), np.float32)
    for _ in range(30):
        wave, gate, step = X[:, random.integers(0, min(X.shape[1], INFORMATIVE_COLUMNS), 3)].T
        weight = np.float32(random.normal())
        total += weight * (np.sin(wave) * np.tanh(gate) + 0.5 * (step > random.normal()))
    return total / total.std()


def _dense(workload, rows):
    random = np.random.default_rng(0)
    X = random.standard_normal((rows, workload.columns), np.float32)
    X[:, ::5] = np.exp(X[:, ::5])
    if workload.task == "multiclass":
        signals = np.column_stack([_signal(X, seed) for seed in range(workload.classes)])
        y = np.argmax(2.5 * (signals - signals.mean(0)) + random.gumbel(size=signals.shape), axis=1)
    elif workload.task == "binary":
        signal = _signal(X, 1)
        y = (2.5 * (signal - np.median(signal)) + random.logistic(size=rows) > 0).astype(int)
    else:
        y = _signal(X, 1) + 0.3 * random.standard_normal(rows)
    return _in_form(X, workload.form, random), y


def _in_form(X, form, random):
    if form == "gaps":
        return np.where(random.random(X.shape) < 0.15, np.float32("nan"), X)
    if form == "few-valued":
        steps = np.resize(np.float32([0.3, 1, 2, 4]), X.shape[1])
        return np.floor(X.clip(-2, 2) * steps)
    if form in LABEL_COUNTS:
        frame, counts = pd.DataFrame(X).add_prefix("column "), LABEL_COUNTS[form]
        for place, name in enumerate(frame.columns[1::2]):
            levels = min(counts[place % len(counts)], len(X) // 8)
            labels = np.array([f"label {each}" for each in random.permutation(levels)])
            frame[name] = labels[pd.qcut(frame[name], levels, labels=False)]
        return frame
    return X.astype(form, copy=False)


def _sparse(workload, rows):
    from scipy import sparse

    random = np.random.default_rng(0)
    X = sparse.csr_matrix(
        sparse.random_array((rows, workload.columns), density=0.001, rng=random, dtype=np.float32)
    )
    signal = X @ (
        20 * random.normal(size=workload.columns) * (random.random(workload.columns) < 0.01)
    )
    return X, (signal + random.logistic(size=rows) > 0).astype(int)
