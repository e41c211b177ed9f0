"""Race Stagewise against other boosters at equal settings.

Each fit runs in a new process, after a small one that loads the library. The libraries take turns,
and the table shows medians. A peer that is far from the fastest at both jobs runs only once.
"""

import argparse
import pickle
import re
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import peers
import workloads

CONTENDER_RATIO = 1.25
ALWAYS_REPEATED = ("stagewise", "xgboost")
STATUS = Path("/proc/self/status")


def memory(field):
    """In megabytes, on Linux."""
    return (
        int(re.search(rf"{field}:\s+(\d+)", STATUS.read_text())[1]) / 1024
        if STATUS.exists()
        else np.nan
    )


def measure(library, workload, path, threads):
    warnings.simplefilter("ignore")
    X, y, new, truth = pickle.loads(path.read_bytes())
    X, new = (each.copy() for each in (X, new))  # Into arrays as NumPy allocates them for users.
    X, new, options = peers.prepare(library, X, new)
    method = "predict" if workload.task == "regression" else "predict_proba"
    warm = peers.LIBRARIES[library](replace(workload, stages=2), threads)
    getattr(warm.fit(X[:2000], y[:2000], **options), method)(new[:2000])
    model = peers.LIBRARIES[library](workload, threads)
    if STATUS.exists():
        STATUS.with_name("clear_refs").write_text("5")  # Forgets the peak so far.
    before, began = memory("VmRSS"), time.perf_counter()
    model.fit(X, y, **options)
    result = {"fit": time.perf_counter() - began, "memory": memory("VmHWM") - before}
    seconds = []
    for _ in range(3):
        began = time.perf_counter()
        predictions = getattr(model, method)(new)
        seconds.append(time.perf_counter() - began)
    return result | {"predict": np.median(seconds), "loss": workloads.loss(predictions, truth)}


def race(workload, libraries, repeats, threads):
    runs = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "data"
        path.write_bytes(pickle.dumps(workloads.make(workload)))
        for _ in range(repeats):
            for library in libraries:
                with ProcessPoolExecutor(1, get_context("spawn")) as executor:
                    result = executor.submit(measure, library, workload, path, threads).result()
                runs.append({"library": library} | result)
            table = pd.DataFrame(runs).groupby("library", sort=False).median()
            times = table[["fit", "predict"]]
            fastest = times.drop(["stagewise", "catboost"], errors="ignore").min()
            is_close = (times <= CONTENDER_RATIO * fastest).any(axis=1)
            libraries = [each for each in libraries if is_close[each] or each in ALWAYS_REPEATED]
    return table


def ratios(table):
    """How many times faster Stagewise is, and its loss over XGBoost's."""
    ours, others = table.loc["stagewise"], table.drop("stagewise")
    xgboost, catboost = (table.reindex([name]).iloc[0] for name in ("xgboost", "catboost"))
    uneven = others.drop("catboost", errors="ignore")  # CatBoost's trees have fewer questions.
    return {
        "fit vs fastest": others["fit"].min() / ours["fit"],
        "predict vs fastest": uneven["predict"].min() / ours["predict"],
        "predict vs catboost": catboost["predict"] / ours["predict"],
        "loss / xgboost": ours["loss"] / xgboost["loss"],
    }


def draw(tables, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(2.1 * len(tables) + 1.3, 4.6), layout="constrained")
    grid = figure.subplots(2, len(tables), sharey=True, squeeze=False)
    for column, (name, table) in zip(grid.T, tables.items(), strict=True):
        colours = ["#1f6fb4" if each == "stagewise" else "#b8bcc2" for each in table.index]
        for axes, job in zip(column, ("fit", "predict"), strict=True):
            bars = axes.barh(table.index.str.replace("_", " "), table[job], color=colours)
            axes.bar_label(bars, fmt="%.2g", padding=2, fontsize=8)
            axes.set(xticks=[], xlim=(0, 1.3 * table[job].max()), ylim=(len(table) - 0.4, -0.6))
            axes.set_title(f"{name}: {job}, s", loc="left", fontsize=10)
            axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(path, dpi=90)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names",
        nargs="*",
        help="workloads, or the groups main, other, real and sparse (default: main and real)",
    )
    parser.add_argument("--data", type=Path, help="a folder of Parquet tables with a manifest.json")
    parser.add_argument(
        "--peers", nargs="+", choices=list(peers.LIBRARIES)[1:], default=list(peers.LIBRARIES)[1:]
    )
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--threads", type=int, default=joblib.cpu_count())
    parser.add_argument("--plot", type=Path, help="a picture of the main workloads' times")
    options = parser.parse_args()
    groups = {
        "main": workloads.MAIN,
        "other": workloads.OTHER,
        "sparse": workloads.SPARSE,
        "real": workloads.real_tables(options.data),
    }
    wanted = options.names or ["main", "real"]
    for group, members in groups.items():
        tables = {}
        for name, workload in members.items():
            if group in wanted or name in wanted:
                libraries = [
                    each
                    for each in ["stagewise", *options.peers]
                    if group != "sparse" or each in peers.TAKE_SPARSE
                ]
                table = race(workload, libraries, options.repeats, options.threads)
                print(
                    f"\n{name}: seconds, megabytes added by the fit, test loss\n{table.round(4)}",
                    flush=True,
                )
                tables[name] = table
        if tables and group == "main" and options.plot:
            draw(tables, options.plot)
        if tables:
            table = pd.DataFrame({name: ratios(each) for name, each in tables.items()}).T
            table.loc["geometric mean"] = np.exp(np.log(table).mean())
            print(f"\n{table.round(3).to_string()}", flush=True)


if __name__ == "__main__":
    main()
