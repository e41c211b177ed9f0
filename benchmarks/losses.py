"""Race each task's fit against the peers that have it, at the settings of race.py.

The table is 200,000 x 40, with 100 stages of depth 6, or 30 for four targets or labels.
"""

import argparse
import time
import warnings

import joblib
import numpy as np
import pandas as pd
import peers
import workloads

import stagewise

WORKLOAD = workloads.Workload("regression", 100, 6, 200_000, 40)
QUERY_ROWS = 100
DIRECTIONS = [0, 1, 1, -1, -1] * 8


def cubic(y, raw):
    error = raw - y
    return error * (1 + np.abs(error)), 1 + 2 * np.abs(error)


# By task: its target, and each library's parameters for it.
TASKS = {
    "absolute_error": ("number", "reg:absoluteerror", "l1", "MAE", "mae"),
    "huber": ("number", "reg:pseudohubererror", "huber", "Huber:delta=1", "huber"),
    "quantile": ("number", "reg:quantileerror", "quantile", "Quantile:alpha=0.9", "quantile"),
    "poisson": ("count", "count:poisson", "poisson", "Poisson", "poisson"),
    "gamma": ("amount", "reg:gamma", "gamma", None, None),
    "tweedie": ("claim", "reg:tweedie", "tweedie", "Tweedie:variance_power=1.5", None),
    "own": ("number", cubic, cubic, None, None),
    "monotone": ("number", "reg:squarederror", "l2", "RMSE", "mse"),
    "targets": ("numbers", "reg:squarederror", None, "MultiRMSE", None),
    "labels": ("flags", "binary:logistic", None, "MultiLogloss", None),
    "cox": ("duration", "survival:cox", None, None, None),
    "aft": ("duration", "survival:aft", None, None, None),
    "ndcg": ("grade", "rank:ndcg", "lambdarank", "LambdaMart", None),
    "pairwise": ("grade", "rank:pairwise", None, None, None),
}
PEERS = ("xgboost", "lightgbm", "catboost", "bonsai")


def make_target(kind, signal):
    random, several = np.random.default_rng(0), [signal * each for each in (1, -2, 3, 4)]
    counts = random.poisson(np.exp(signal / 2))
    return {
        "number": signal,
        "count": counts,
        "amount": np.exp(signal / 2),
        "claim": random.gamma(2 * counts, 50),
        "numbers": np.transpose(several) + random.normal(size=(len(signal), 4)),
        "flags": 1 * (np.transpose(several) > random.normal(size=(len(signal), 4))),
        "duration": np.exp(-signal) * np.where(random.random(len(signal)) < 0.7, 1, -1),
        "grade": np.digitize(signal, [0, 1, 1.5, 2]),
    }[kind]


def fit_ours(task, workload, X, y, threads):
    parameters, more = peers.stagewise(workload, threads).get_params(), {}
    kind = stagewise.StagewiseRegressor
    loss = {"own": cubic, "monotone": "squared_error", "targets": "squared_error"}.get(task, task)
    if task in ("cox", "aft"):
        kind, more, y = stagewise.StagewiseSurvival, {"event": y > 0}, np.abs(y)
    elif task in ("ndcg", "pairwise"):
        kind, more = stagewise.StagewiseRanker, {"groups": np.arange(len(y)) // QUERY_ROWS}
    elif task == "labels":
        kind, loss = stagewise.StagewiseClassifier, "log_loss"
    parameters |= {"loss": loss, "monotonic_cst": DIRECTIONS if task == "monotone" else None}
    parameters["quantile"] = 0.9 if task == "quantile" else None
    kind(**{name: each for name, each in parameters.items() if name in kind().get_params()}).fit(
        X, y, **more
    )


def fit_peer(library, task, objective, workload, X, y, threads):
    model, queries = peers.LIBRARIES[library](workload, threads), np.arange(len(y)) // QUERY_ROWS
    is_ranking = task in ("ndcg", "pairwise")
    directions = DIRECTIONS if task == "monotone" else None
    if library == "xgboost" and not callable(objective):
        import xgboost

        bounds = {"label_lower_bound": np.abs(y), "label_upper_bound": np.where(y > 0, y, np.inf)}
        labels = bounds if task == "aft" else {"label": y, "qid": queries if is_ranking else None}
        settings = model.get_xgb_params() | {"objective": objective, "quantile_alpha": 0.9}
        settings["monotone_constraints"] = directions and tuple(directions)
        xgboost.train(
            settings,
            xgboost.QuantileDMatrix(X, max_bin=255, nthread=threads, **labels),
            workload.stages,
        )
    elif library == "catboost":
        import catboost

        settings = model.get_params() | {
            "loss_function": objective,
            "monotone_constraints": directions,
        }
        catboost.CatBoost(settings).fit(X, y, group_id=queries if is_ranking else None)
    elif library == "lightgbm" and is_ranking:
        import lightgbm

        lightgbm.LGBMRanker(**model.get_params()).fit(X, y, group=np.bincount(queries))
    elif library == "bonsai":
        model.set_params(
            objective=objective,
            **({"params": {"tree.monotone_constraints": directions}} if directions else {}),
        ).fit(X, y)
    else:
        model.set_params(objective=objective, monotone_constraints=directions).fit(X, y)


def seconds(function, X, y, *arguments):
    """After a small fit that loads the library."""
    for rows, stages in ((2000, 1), (len(y), 30 if y.ndim > 1 else WORKLOAD.stages)):
        began = time.perf_counter()
        function(
            *arguments,
            workloads.Workload("regression", stages, WORKLOAD.depth),
            X[:rows],
            y[:rows],
            joblib.cpu_count(),
        )
    return time.perf_counter() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(TASKS))
    parser.add_argument("--peers", nargs="*", default=PEERS)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    X, signal, *_ = workloads.make(WORKLOAD)
    results = {}
    for task in options.tasks:
        y = make_target(TASKS[task][0], signal)
        results[task] = {"stagewise": seconds(fit_ours, X, y, task)}
        for library, objective in zip(PEERS, TASKS[task][1:], strict=True):
            if objective and library in options.peers:
                results[task][library] = seconds(fit_peer, X, y, library, task, objective)
    table = pd.DataFrame(results).T
    table["times the fastest"] = table.drop(columns="stagewise").min(axis=1) / table["stagewise"]
    print(table.round(2).to_string())


if __name__ == "__main__":
    main()
