"""Score defaults beside the peers' on counts, ranking, survival, several labels and quantiles.

Each table is split 75/25 several times, by query for ranking. Every metric is a loss here, so
NDCG and concordance are shown as 1 less them. `coverage` measures intervals and sets instead.
"""

import argparse
import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import peers
from sklearn import metrics

import stagewise

LEVELS = [0.1, 0.5, 0.9]
CATBOOST = {"verbose": 0, "allow_writing_files": False}


def counts(library, X, new, train, test, options):
    rate, exposure = train.target / train.exposure, train.exposure
    if library == "stagewise":
        model = stagewise.StagewiseRegressor(loss="poisson").fit(X, train.target, exposure=exposure)
    else:
        model = peer(library, "Regressor", ("count:poisson", "poisson", "Poisson"))
        model.fit(X, rate, sample_weight=exposure, **options)
    return metrics.mean_poisson_deviance(test.target, model.predict(new) * test.exposure)


def ranking(library, X, new, train, test, options):
    if library == "stagewise":
        model, options = stagewise.StagewiseRanker(), {"groups": train.query_id}
    else:
        model = peer(library, "Ranker", ("rank:ndcg", "lambdarank", "YetiRank"))
        sizes = train.groupby("query_id").size()
        key = {"xgboost": "qid", "lightgbm": "group", "catboost": "group_id"}[library]
        options = {key: sizes if library == "lightgbm" else train.query_id}
    scored = test[["query_id", "target"]].assign(
        score=model.fit(X, train.target, **options).predict(new)
    )
    queries = [
        rows for _, rows in scored.groupby("query_id") if rows.target.any() and len(rows) > 1
    ]
    return 1 - np.mean([metrics.ndcg_score([2**q.target - 1], [q.score], k=10) for q in queries])


def survival(library, X, new, train, test, options):
    from lifelines.utils import concordance_index

    if library == "stagewise":
        model = stagewise.StagewiseSurvival().fit(X, train.target, event=train.event)
    elif library == "lightgbm":
        return np.nan
    else:
        model = peer(library, "Regressor", ("survival:cox", None, "Cox"))
        model.fit(X, (train.target + 0.5) * (2 * train.event - 1), **options)
    return 1 - concordance_index(test.target, -model.predict(new), test.event)


def multioutput(library, X, new, train, test, options):
    from sklearn.multiclass import OneVsRestClassifier

    y, truth = (rows.filter(like="target_").to_numpy() for rows in (train, test))
    if library == "stagewise":
        model = stagewise.StagewiseClassifier()
    else:
        model = peer(library, "Classifier", ("binary:logistic", "binary", "MultiLogloss"))
        model = OneVsRestClassifier(model) if library == "lightgbm" else model
    return metrics.log_loss(truth.ravel(), model.fit(X, y).predict_proba(new).ravel())


def quantiles(library, X, new, train, test, options):
    if library == "stagewise":
        model = stagewise.StagewiseRegressor(loss="quantile", quantile=LEVELS)
        columns = model.fit(X, train.target).predict(new).T
    else:
        names = (("reg:quantileerror", "quantile", f"Quantile:alpha={each}") for each in LEVELS)
        key = {"xgboost": "quantile_alpha", "lightgbm": "alpha"}.get(library)
        columns = [
            peer(library, "Regressor", each, **({key: level} if key else {}))
            .fit(X, train.target, **options)
            .predict(new)
            for each, level in zip(names, LEVELS, strict=True)
        ]
    pairs = zip(columns, LEVELS, strict=True)
    return np.mean([metrics.mean_pinball_loss(test.target, each, alpha=a) for each, a in pairs])


def peer(library, kind, losses, **more):
    """`losses` are XGBoost's name, LightGBM's and CatBoost's."""
    module = __import__(library)
    if library == "xgboost":
        return getattr(module, f"XGB{kind}")(objective=losses[0], enable_categorical=True, **more)
    if library == "lightgbm":
        return getattr(module, f"LGBM{kind}")(objective=losses[1], verbose=-1, **more)
    return getattr(module, f"CatBoost{kind}")(loss_function=losses[2], **CATBOOST, **more)


def splits(table, count):
    units = table.get("query_id", pd.Series(range(len(table))))
    for seed in range(count):
        order = np.random.default_rng(seed).permutation(units.unique())
        is_test = units.isin(order[len(order) * 3 // 4 :]).to_numpy()
        yield table[~is_test], table[is_test]


def features(rows):
    roles = ("target", "exposure", "event", "query_id")
    return rows[[name for name in rows if not name.startswith(roles)]]


def compare(task, table, libraries, count):
    runs = []
    for train, test in splits(table, count):
        runs.append({})
        for library in libraries:
            X, new, options = peers.prepare(library, features(train), features(test))
            runs[-1][library] = task(library, X, new, train, test, options)
    return pd.DataFrame(runs).mean()


def coverage(task, table, count):
    """Constant widths are those that cover the test rows as often, which favours them."""
    runs = []
    for train, test in splits(table, count):
        X, new, truth = features(train), features(test), test.target.to_numpy()
        if task == "regression":
            model = stagewise.StagewiseRegressor().fit(X, train.target)
            low, high = model.predict_interval(new).T
            covered = np.mean((low <= truth) & (truth <= high))
            constant = 2 * np.quantile(np.abs(truth - model.predict(new)), covered)
            runs.append({"covered": covered, "width over constant": np.mean(high - low) / constant})
        else:
            model = stagewise.StagewiseClassifier().fit(X, train.target)
            sets = model.predict_set(new) & (model.classes_ == truth[:, None])
            runs.append({"covered": sets.any(axis=1).mean(), "accuracy": model.score(new, truth)})
    return pd.DataFrame(runs).mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder of Parquet tables with a manifest.json")
    parser.add_argument("what", choices=["tasks", "quantiles", "coverage"])
    parser.add_argument("--splits", type=int, default=5)
    parser.add_argument("--only", nargs="+", help="names of tables")
    parser.add_argument(
        "--libraries", nargs="+", default=["stagewise", "xgboost", "lightgbm", "catboost"]
    )
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    tasks = {each.__name__: each for each in (counts, ranking, survival, multioutput)}
    tasks = {"regression": quantiles} if options.what == "quantiles" else tasks
    for entry in json.loads((options.data / "manifest.json").read_text()):
        name, task = entry["name"], entry["task"]
        if name not in (options.only or [name]):
            continue
        table = pd.read_parquet(options.data / f"{name}.parquet")
        count = 1 if len(table) > 100_000 else options.splits
        if options.what == "coverage" and task in ("regression", "binary", "multiclass"):
            result = coverage(task, table, count)
        elif options.what != "coverage" and task in tasks:
            result = compare(tasks[task], table, options.libraries, count)
        else:
            continue
        print(f"{name:20}", *(f"{key} {value:.5g}" for key, value in result.items()), flush=True)


if __name__ == "__main__":
    main()
