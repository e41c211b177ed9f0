"""Time each job of jobs.py beside the fastest peer that does it, worst ratio first."""

import argparse
import io
import re
import tempfile
import warnings
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from timeit import timeit

import jobs
import numpy as np
import pandas as pd

from stagewise.cli.main import main as command

BUDGET_SECONDS = 0.2
LONG_SECONDS = 1


def seconds(job):
    """The median of a few rounds. A first call counts only if it is long."""
    first = timeit(job, number=1)
    if first > LONG_SECONDS:
        return first
    calls = max(1, int(BUDGET_SECONDS / 5 / timeit(job, number=1)))
    rounds = 5 if first < BUDGET_SECONDS else 3
    return float(np.median([timeit(job, number=calls) for _ in range(rounds)])) / calls


def measure(set_up):
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        times = pd.Series({library: 1000 * seconds(job) for library, job in set_up().items()})
    ours, others = times["stagewise"], times.drop("stagewise")
    fastest = others.idxmin() if len(others) else "none"
    return {"ms": ours, "fastest peer": fastest, "times its speed": others.min() / ours}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for the jobs")
    parser.add_argument("--rows", type=int, nargs="*", default=[100, 10_000, 1_000_000])
    parser.add_argument("--data", type=Path, help="a folder of Parquet tables with a manifest.json")
    parser.add_argument("--out", type=Path, help="a CSV file for the table")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    command(["warmup"])
    with tempfile.TemporaryDirectory() as folder:
        groups = {rows: jobs.sized_jobs(rows, Path(folder)) for rows in options.rows}
        groups[""] = jobs.other_jobs(Path(folder), options.data)
        results = [
            {"job": name, "rows": rows} | measure(set_up)
            for rows, group in groups.items()
            for name, set_up in group
            if re.search(options.pattern, name)
        ]
    table = pd.DataFrame(results).sort_values("times its speed")
    print(table.to_string(index=False, float_format="{:.3g}".format))
    if options.out:
        table.to_csv(options.out, index=False, float_format="%.3g")


if __name__ == "__main__":
    main()
