"""Time what a whole process pays: compiling, starting up, and sharing the cores with another."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

PENGUINS = Path(__file__).parents[1] / "examples" / "penguins.csv"
FIT = """
import sys, time, peers, workloads
workload = workloads.Workload("binary", {stages}, 6, {rows}, 40)
X, y, *_ = workloads.make(workload)
peers.stagewise(workload, None).set_params(n_estimators=1).fit(X, y)
print(flush=True)
sys.stdin.readline()
began = time.perf_counter()
peers.stagewise(workload, None).fit(X, y)
print(time.perf_counter() - began)
"""
ROWS = "import numpy; X = numpy.random.default_rng(0).normal(size=(1000, 28))"
MAKERS = {
    "stagewise": (
        "stagewise.StagewiseRegressor().fit(X, X[:, 0]).save('ours')",
        "stagewise.load('ours').predict(X)",
    ),
    "xgboost": (
        "xgboost.XGBRegressor().fit(X, X[:, 0]).save_model('theirs.ubj')",
        "model = xgboost.XGBRegressor(); model.load_model('theirs.ubj'); model.predict(X)",
    ),
}


def seconds(folder, *arguments, repeats=5, **variables):
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        options = {"cwd": folder, "env": os.environ | variables, "capture_output": True}
        subprocess.run([sys.executable, *arguments], check=True, **options)
        times.append(time.perf_counter() - began)
    return float(np.median(times))


def together(count, **shape):
    """The longest of so many fits that start at once, each on all the cores."""
    options = {"cwd": Path(__file__).parent, "stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    arguments = [sys.executable, "-c", FIT.format(**shape)]
    processes = [subprocess.Popen(arguments, **options) for _ in range(count)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        process.stdin.close()
    return max(float(process.stdout.read()) for process in processes)


def main():
    with tempfile.TemporaryDirectory() as folder:
        fit = ["-m", "stagewise", "fit", PENGUINS, "--target", "species", "--out", "model"]
        first, next_one = (seconds(folder, *fit, repeats=1, NUMBA_CACHE_DIR=folder) for _ in "12")
        print(f"Compiling for the first default fit: {first - next_one:.1f} s")
        print(f"stagewise --help: {seconds(folder, '-m', 'stagewise', '--help'):.2f} s")
        for name, (making, using) in MAKERS.items():
            seconds(folder, "-c", f"import {name}; {ROWS}; {making}", repeats=1)
            spent = seconds(folder, "-c", f"import {name}; {ROWS}; {using}")
            print(f"Import, load and predict, {name}: {spent:.2f} s")
    for shape in ({"rows": 10_000, "stages": 1500}, {"rows": 400_000, "stages": 100}):
        alone, shared = (np.median([together(count, **shape) for _ in "123"]) for count in (1, 2))
        print(f"Two fits at once, on {shape['rows']:,} rows: {shared / alone:.2f} times one alone")


if __name__ == "__main__":
    main()
