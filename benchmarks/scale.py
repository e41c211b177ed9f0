"""Fitting from disk, and on two local Dask workers, on 28 float32 columns at race.py's settings."""

import argparse
import re
import resource
import tempfile
import threading
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import peers
import polars as pl
import workloads

PART_ROWS = 500_000


def write_parts(folder, rows):
    X, y, *_ = workloads.make(workloads.Workload("binary", 0, 0, PART_ROWS, 28))
    random = np.random.default_rng(0)
    for number in range(rows // PART_ROWS):
        jittered = X + random.standard_normal(X.shape, np.float32) / 20
        part = pl.DataFrame(jittered).with_columns(target=y)
        part.write_parquet(folder / f"{number}.parquet", row_group_size=125_000)


def own_megabytes():
    """Memory that is not a file's, and that the system therefore cannot take back."""
    return int(re.search(r"RssAnon:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def fit_from(folder, workload, is_streamed, preset, cap):
    model, peak, done = peers.stagewise(workload, None), [0.0], threading.Event()
    model.set_params(preset=preset).fit(pl.scan_parquet(folder / "0.parquet").head(9999), "target")
    if cap:
        resource.setrlimit(resource.RLIMIT_DATA, (cap << 20, cap << 20))

    def watch():
        while not done.wait(0.02):
            peak[0] = max(peak[0], own_megabytes())

    threading.Thread(target=watch, daemon=True).start()
    began = time.perf_counter()
    model.fit(folder if is_streamed else pl.read_parquet(folder), "target")
    done.set()
    return f"{time.perf_counter() - began:.1f} s, {peak[0]:.0f} MB of its own at most"


def disk(folder, workload, options):
    size = sum(file.stat().st_size for file in folder.iterdir()) / 2**20
    print(f"{size:.0f} MB of Parquet")
    for is_streamed in (True,) if options.cap else (True, False):
        with ProcessPoolExecutor(1, get_context("spawn")) as executor:
            result = executor.submit(
                fit_from, folder, workload, is_streamed, options.preset, options.cap
            )
            print("streamed" if is_streamed else "in memory", result.result(), flush=True)


def cluster(folder, workload, _options):
    import dask.array
    import lightgbm.dask
    import xgboost.dask
    from distributed import Client, wait

    import stagewise.dask

    table = pl.read_parquet(folder)
    loopback = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "worker_dashboard_address": "127.0.0.1:0",
    }
    with Client(n_workers=2, threads_per_worker=1, memory_limit=0, **loopback) as client:
        arrays = table.drop("target").to_numpy(order="c"), table["target"].to_numpy()
        workers, sets = sorted(client.nthreads()), []
        for rows in (20_000, len(table)):  # The first loads each library.
            halves = [
                [
                    client.scatter(half, workers=[worker], hash=False)
                    for half, worker in zip(np.split(each[:rows], 2), workers, strict=True)
                ]
                for each in arrays
            ]
            sets.append(
                [
                    dask.array.concatenate(
                        [
                            dask.array.from_delayed(half, (rows // 2, *each.shape[1:]), each.dtype)
                            for half in own
                        ]
                    ).persist()
                    for own, each in zip(halves, arrays, strict=True)
                ]
            )
        wait(sets)
        fits = {
            "stagewise": lambda X, y: stagewise.dask.fit(
                peers.stagewise(workload, 1), X, y, client
            ),
            "xgboost": xgboost.dask.DaskXGBClassifier(
                **peers.xgboost(workload, 1).get_params()
            ).fit,
            "lightgbm": lightgbm.dask.DaskLGBMClassifier(
                **peers.lightgbm(workload, 1).get_params()
            ).fit,
        }
        for name, fit in fits.items():
            for X, y in sets:
                began = time.perf_counter()
                fit(X, y)
            print(f"{name}: {time.perf_counter() - began:.1f} s", flush=True)
        print("one worker's exchanges:", client.get_events("stagewise")[-1][1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["disk", "cluster"])
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument("--stages", type=int, default=100)
    parser.add_argument("--depth", type=int, default=6)
    parser.add_argument("--preset", default="plain")
    parser.add_argument("--cap", type=int, help="megabytes of RLIMIT_DATA to fit under")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        write_parts(Path(folder), options.rows)
        workload = workloads.Workload("binary", options.stages, options.depth)
        {"disk": disk, "cluster": cluster}[options.what](Path(folder), workload, options)


if __name__ == "__main__":
    main()
