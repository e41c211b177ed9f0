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
            is_close = (times <= CONTENDER_RATIO * times.drop("stagewise").min()).any(axis=1)
            libraries = [
                each for each in libraries if is_close[each] or each in ("stagewise", "xgboost")
            ]
    return table


def ratios(table):
    """How many times faster Stagewise is, and its loss over XGBoost's."""
    ours, others = table.loc["stagewise"], table.drop("stagewise")
    xgboost = table.reindex(["xgboost"]).iloc[0]
    return {
        "fit vs fastest": others["fit"].min() / ours["fit"],
        "predict vs xgboost": xgboost["predict"] / ours["predict"],
        "predict vs fastest": others["predict"].min() / ours["predict"],
        "loss / xgboost": ours["loss"] / xgboost["loss"],
    }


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
    options = parser.parse_args()
    groups = {
        "main": workloads.MAIN,
        "other": workloads.OTHER,
        "sparse": workloads.SPARSE,
        "real": workloads.real_tables(options.data),
    }
    wanted = options.names or ["main", "real"]
    for group, members in groups.items():
        summary = {}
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
                summary[name] = ratios(table)
        if summary:
            table = pd.DataFrame(summary).T
            table.loc["geometric mean"] = np.exp(np.log(table).mean())
            print(f"\n{table.round(3).to_string()}", flush=True)


if __name__ == "__main__":
    main()
