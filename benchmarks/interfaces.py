"""Time each feature through each way in, beside the fastest peer that does the same job.

Models have 300 trees of depth 6 on 28 columns, unless a job fits its own. The worst ratio is first.
"""

import argparse
import re
import tempfile
import time
import warnings
from dataclasses import replace
from functools import partial
from pathlib import Path

import catboost
import joblib
import lightgbm
import numpy as np
import pandas as pd
import peers
import polars as pl
import scipy.sparse
import workloads
import xgboost

import stagewise
from stagewise.cli.main import main as command

MODEL = workloads.Workload("regression", 300, 6, 30_000, 28)
THREADS = joblib.cpu_count()
LIBRARIES = ("stagewise", "xgboost", "lightgbm", "catboost", "bonsai")
FORMS = {
    "float32": lambda X: X,
    "float64 by column": lambda X: np.asfortranarray(X, np.float64),
    "pandas": lambda X: pd.DataFrame(X).add_prefix("c"),
    "polars": lambda X: pl.DataFrame(X, [f"c{place}" for place in range(X.shape[1])]),
    "sparse": lambda X: scipy.sparse.csr_matrix(np.where(X > 1.3, X, 0)),
}
LACKS = {"polars": ("lightgbm",), "sparse": ("bonsai",)}


def seconds(job, budget=0.25):
    """The median of as many calls as fit the budget, after a first that is not counted."""
    times = []
    while len(times) < 2 - (sum(times) > 8 * budget) or sum(times[1:]) < budget * (
        times[0] <= 8 * budget
    ):
        began = time.perf_counter()
        job()
        times.append(time.perf_counter() - began)
    return float(np.median(times[1:] or times))


def fitted(workload, X, y, libraries=LIBRARIES):
    return {name: peers.LIBRARIES[name](workload, THREADS).fit(X, y) for name in libraries}


def table(rows, form="float32", task="regression"):
    return workloads.make(replace(MODEL, rows=rows, form=form, task=task))[:2]


def fit_jobs(rows):
    X, y = table(rows)
    workload = replace(MODEL, stages=20 if rows > 100_000 else 100)
    for form, convert in FORMS.items():
        libraries = [each for each in LIBRARIES if each not in ("catboost", *LACKS.get(form, ()))]
        yield (
            f"fit, {form}",
            {name: partial(fitted, workload, convert(X), y, [name]) for name in libraries},
        )


def predict_jobs(rows, models):
    X = table(rows)[0]
    for form, convert in FORMS.items():
        given, own = convert(X), models[form in ("pandas", "polars")]
        yield (
            f"predict, {form}",
            {
                name: partial(own[name].predict, given)
                for name in own
                if name not in LACKS.get(form, ())
            },
        )
    theirs = models[False]
    for maker in ("xgboost", "lightgbm"):
        imported = getattr(stagewise, f"from_{maker}")(theirs[maker])
        yield (
            f"predict, imported from {maker}",
            {"stagewise": partial(imported.predict, X), maker: partial(theirs[maker].predict, X)},
        )
    if rows <= 10_000:
        yield (
            "staged_predict",
            {
                name: lambda name=name: list(theirs[name].staged_predict(X))
                for name in ("stagewise", "catboost")
            },
        )
        booster, pool = theirs["xgboost"].get_booster(), catboost.Pool(X)
        yield (
            "explain",
            {
                "stagewise": partial(stagewise.explain, theirs["stagewise"], X),
                "catboost": partial(
                    theirs["catboost"].get_feature_importance, pool, type="ShapValues"
                ),
                "xgboost": lambda: booster.predict(xgboost.DMatrix(X), pred_contribs=True),
            },
        )


def command_jobs(rows, models, folder):
    """The peer reads with Polars, predicts, and writes the same file."""
    frame, own = FORMS["polars"](table(rows)[0]), models[True]
    own["stagewise"].save(folder / "model")
    own["xgboost"].save_model(folder / "model.ubj")
    for suffix in ("csv", "parquet"):
        getattr(frame, f"write_{suffix}")(path := folder / f"data.{suffix}")

        def by_xgboost(path=path, suffix=suffix):
            found = xgboost.Booster(model_file=folder / "model.ubj").inplace_predict(
                getattr(pl, f"read_{suffix}")(path)
            )
            pl.DataFrame({"prediction": found}).write_csv(folder / "out.csv")

        arguments = ["predict", str(folder / "model"), str(path), "--out", str(folder / "out.csv")]
        yield (
            f"the command's predict, {suffix}",
            {"stagewise": partial(command, arguments), "xgboost": by_xgboost},
        )


def one_row_jobs(models):
    X = table(100)[0].astype(np.float64)
    ours, row, matrix = models[False]["stagewise"], X[0], X[:1]
    bonsai = partial(models[False]["bonsai"].predict, matrix)
    yield "predict_one, array", {"stagewise": partial(ours.predict_one, row), "bonsai": bonsai}
    frame = FORMS["pandas"](matrix)
    yield (
        "predict, pandas",
        {name: partial(each.predict, frame) for name, each in models[True].items()},
    )
    X, y = table(10_000, "text")
    mixed = fitted(MODEL, X, y, ["stagewise"])["stagewise"]
    yield (
        "predict_one, mixed dict (the peer: array)",
        {"stagewise": partial(mixed.predict_one, X.iloc[0].to_dict()), "bonsai": bonsai},
    )
    jobs = {"stagewise": partial(mixed.predict, X[:1])}
    for name in ("xgboost", "lightgbm", "catboost"):
        own, new, options = peers.prepare(name, X[:2000], X[:1])
        jobs[name] = partial(
            peers.LIBRARIES[name](replace(MODEL, stages=30), THREADS)
            .fit(own, y[:2000], **options)
            .predict,
            new,
        )
    yield "predict, mixed pandas (the peers: 30 trees)", jobs


def file_jobs(models, folder):
    ours, booster, theirs = models["stagewise"], models["lightgbm"].booster_, models["catboost"]
    yield (
        "save",
        {
            "stagewise": partial(ours.save, folder / "ours"),
            "xgboost": partial(models["xgboost"].save_model, folder / "theirs.ubj"),
            "lightgbm": partial(booster.save_model, folder / "theirs.txt"),
        },
    )
    yield (
        "load",
        {
            "stagewise": partial(stagewise.load, folder / "ours"),
            "xgboost": partial(xgboost.Booster, model_file=folder / "theirs.ubj"),
            "lightgbm": partial(lightgbm.Booster, model_file=folder / "theirs.txt"),
        },
    )
    yield (
        "export to ONNX",
        {
            "stagewise": partial(stagewise.export, ours, folder / "ours.onnx"),
            "catboost": partial(theirs.save_model, str(folder / "theirs.onnx"), "onnx"),
        },
    )


def all_jobs(sizes, folder):
    X, y = table(MODEL.rows)
    models = {False: fitted(MODEL, X, y), True: fitted(MODEL, FORMS["pandas"](X), y)}
    yield from ((name, 1, jobs) for name, jobs in one_row_jobs(models))
    yield from ((name, 0, jobs) for name, jobs in file_jobs(models[False], folder))
    for rows in sizes:
        for group in (
            fit_jobs(rows),
            predict_jobs(rows, models),
            command_jobs(rows, models, folder),
        ):
            yield from ((name, rows, jobs) for name, jobs in group)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for the jobs")
    parser.add_argument("--rows", type=int, nargs="*", default=[100, 10_000, 1_000_000])
    options, results = parser.parse_args(), []
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        for name, rows, jobs in all_jobs(options.rows, Path(folder)):
            if re.search(options.pattern, name):
                times = pd.Series({library: 1000 * seconds(job) for library, job in jobs.items()})
                ours, others = times["stagewise"], times.drop("stagewise")
                results.append(
                    [
                        name,
                        rows,
                        ours,
                        others.idxmin(),
                        others.min() / ours,
                        times.get("xgboost", np.nan) / ours,
                    ]
                )
    columns = ["job", "rows", "ms", "fastest peer", "times its speed", "times XGBoost's"]
    print(
        pd.DataFrame(results, columns=columns)
        .sort_values(columns[4])
        .to_string(index=False, float_format="{:.3g}".format)
    )


if __name__ == "__main__":
    main()
