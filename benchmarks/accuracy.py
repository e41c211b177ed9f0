"""Score the presets beside CatBoost's defaults on a folder of real tables.

Each table is split 75/25 with seeds 0, 1 and 2, or seed 0 alone above 30,000 rows. The loss is the
mean squared error or the log loss on the 25%. Figures are ratios to CatBoost's.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
import peers
import workloads


def make_model(name, task):
    kind = "Regressor" if task == "regression" else "Classifier"
    if name == "catboost":
        import catboost

        return getattr(catboost, f"CatBoost{kind}")(verbose=0, allow_writing_files=False)
    import stagewise

    return getattr(stagewise, f"Stagewise{kind}")(preset=name, verbose=False)


def measure(name, workload, seed):
    X, y, new, truth = workloads.split_real(workload, seed)
    X, new, options = peers.prepare("catboost" if name == "catboost" else "stagewise", X, new)
    model, began = make_model(name, workload.task), time.perf_counter()
    model.fit(X, y, **options)
    seconds = time.perf_counter() - began
    predictions = model.predict(new) if workload.task == "regression" else model.predict_proba(new)
    result = {"loss": workloads.loss(predictions, truth), "seconds": seconds}
    return result | {"miscalibration": miscalibration(predictions, truth)}


def miscalibration(chances, truth):
    """How far the likeliest class's probability is from its frequency, over ten equal bins."""
    if chances.ndim == 1:
        return np.nan
    errors = (chances.max(axis=1) - (chances.argmax(axis=1) == truth))[
        np.argsort(chances.max(axis=1))
    ]
    return np.mean([abs(each.mean()) for each in np.array_split(errors, 10)])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder of Parquet tables with a manifest.json")
    parser.add_argument("--presets", nargs="+", default=["fast", "balanced", "best"])
    parser.add_argument("--only", nargs="+", help="names of tables")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    runs = [
        {"table": table, "name": name} | measure(name, workload, seed)
        for table, workload in workloads.real_tables(options.data).items()
        if table in (options.only or [table]) and table != "penguins"
        for seed in range(1 if len(pd.read_parquet(workload.path)) > 30_000 else options.seeds)
        for name in ["catboost", *options.presets]
    ]
    means = pd.DataFrame(runs).groupby(["table", "name"]).mean().unstack()
    loss, seconds = (
        means[each][options.presets].div(means[each]["catboost"], axis=0)
        for each in ("loss", "seconds")
    )
    summary = {
        "loss": np.exp(np.log(loss).mean()),
        "worst": loss.max(),
        "won": (loss < 1).mean(),
        "time": np.exp(np.log(seconds).mean()),
    }
    print(loss.round(3).to_string(), pd.DataFrame(summary).round(3), sep="\n\n")
    print("\nMean calibration error", means["miscalibration"].mean().round(4).to_string(), sep="\n")
    print("\nCatBoost's seconds", means["seconds"]["catboost"].round(2).to_string(), sep="\n")


if __name__ == "__main__":
    main()
