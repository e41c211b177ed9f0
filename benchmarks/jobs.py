"""Each feature through each way in, as Stagewise and as each peer does it.

A job is a name, and a function that sets it up and returns something to time for each library.
Models have 300 trees of depth 6 on 28 columns, unless a job fits its own.
"""

import os
import pickle
import subprocess
import sys
from dataclasses import replace
from functools import cache, partial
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

MODEL = workloads.Workload("regression", 300, 6, 30_000, 28)
THREADS = joblib.cpu_count()
FITTERS = ("stagewise", "xgboost", "lightgbm", "bonsai")  # CatBoost is never the fastest to fit.
FORMS = {
    "float32": lambda X: X,
    "float32 by column": np.asfortranarray,
    "float64": lambda X: X.astype(np.float64),
    "float64 by column": lambda X: np.asfortranarray(X, np.float64),
    "pandas": lambda X: pd.DataFrame(X).add_prefix("c"),
    "polars": lambda X: pl.DataFrame(X, [f"c{place}" for place in range(X.shape[1])]),
    "sparse": lambda X: scipy.sparse.csr_matrix(np.where(X > 1.3, X, 0)),
}
LACKS = {"polars": ("lightgbm",), "sparse": ("bonsai",)}
MOST_EXPLAINED_ROWS = 100_000


def fit(library, workload, X, y, **options):
    return peers.LIBRARIES[library](workload, THREADS).fit(X, y, **options)


@cache
def table(rows, **changes):
    return workloads.make(replace(MODEL, rows=rows, **changes))[:2]


@cache
def models(is_named=False):
    X, y = table(MODEL.rows)
    X = FORMS["pandas"](X) if is_named else X
    return {name: fit(name, MODEL, X, y) for name in (*FITTERS, "catboost")}


def fitting(rows, **changes):
    return replace(MODEL, rows=rows, stages=20 if rows > 100_000 else 100, columns=37, **changes)


def fit_form(rows, form):
    X, y = table(rows, columns=37)
    X, libraries = FORMS[form](X), (each for each in FITTERS if each not in LACKS.get(form, ()))
    return {name: partial(fit, name, fitting(rows), X, y) for name in libraries}


def fit_shape(workload, libraries=FITTERS):
    """Text is converted for the peers off their clock."""
    X, y, new, _ = workloads.make(workload)
    given = {name: peers.prepare(name, X, new) for name in libraries}
    return {name: partial(fit, name, workload, own[0], y, **own[2]) for name, own in given.items()}


def predict_shape(workload):
    """All are given text as pandas categories, which is how the peers need it."""
    X, y, new, _ = workloads.make(workload)
    jobs = {}
    for name in ("stagewise", "xgboost", "lightgbm", "catboost"):
        own, rows, options = peers.prepare("xgboost" if name == "stagewise" else name, X, new)
        jobs[name] = partial(fit(name, workload, own, y, **options).predict, rows)
    return jobs


def fit_preset(rows, preset):
    """Against the peer whose defaults it is to replace."""
    X, y = table(rows, columns=37)
    ours = stagewise.StagewiseRegressor(preset=preset, verbose=False)
    theirs = catboost.CatBoostRegressor(verbose=0, allow_writing_files=False)
    return {"stagewise": partial(ours.fit, X, y), "catboost": partial(theirs.fit, X, y)}


def predict_form(rows, form):
    X, own = FORMS[form](table(rows)[0]), models(form in ("pandas", "polars"))
    return {name: partial(own[name].predict, X) for name in own if name not in LACKS.get(form, ())}


def predict_defaults(rows):
    X, jobs = table(rows, columns=37)[0], fit_preset(10_000, "balanced")
    return {name: partial(job().predict, X) for name, job in jobs.items()}


def predict_imported(rows, maker):
    X, theirs = table(rows)[0], models()[maker]
    ours = getattr(stagewise, f"from_{maker}")(theirs)
    return {"stagewise": partial(ours.predict, X), maker: partial(theirs.predict, X)}


def staged(rows):
    def drain(model, X):
        for _ in model.staged_predict(X):
            pass

    return {
        name: partial(drain, models()[name], table(rows)[0]) for name in ("stagewise", "catboost")
    }


def explain(rows):
    X, own = table(rows)[0][:MOST_EXPLAINED_ROWS], models()
    shap_values = partial(own["catboost"].get_feature_importance, type="ShapValues")
    return {
        "stagewise": partial(stagewise.explain, own["stagewise"], X),
        "catboost": partial(shap_values, catboost.Pool(X)),
    }


def report(rows, folder):
    """No peer has one."""
    page = folder / "report.html"
    return {"stagewise": partial(stagewise.report, models()["stagewise"], *table(rows), page)}


def written(rows, suffix, folder):
    X, y = table(rows)
    path = folder / f"data.{suffix}"
    getattr(FORMS["polars"](X).with_columns(y=y), f"write_{suffix}")(path)
    return path.name, f"import polars; frame = polars.read_{suffix}({path.name!r})"


def python(folder, *arguments):
    """A new process, as for anyone who uses a command."""
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parent)}
    options = {"cwd": folder, "env": environment, "check": True, "capture_output": True}
    return partial(subprocess.run, [sys.executable, *arguments], **options)


def command_fit(rows, suffix, folder):
    """The peers' scripts read with Polars, fit and save."""
    (name, reading), stages = written(rows, suffix, folder), fitting(rows).stages
    script = f"""{reading}
import peers, pickle, types
shape = types.SimpleNamespace(task="regression", stages={stages}, depth=6, leaves=None)
model = peers.%s(shape, {THREADS}).fit(frame.drop("y").to_numpy(), frame["y"].to_numpy())
pickle.dump(model, open("theirs", "wb"))"""
    ours = f"fit {name} --target y --preset plain --n-estimators {stages} --max-depth 6"
    ours += " --min-samples-leaf 20 --l2-regularization 1 --out fitted"
    jobs = {each: python(folder, "-c", script % each) for each in FITTERS[1:]}
    return jobs | {"stagewise": python(folder, "-m", "stagewise", *ours.split())}


def command_predict(rows, suffix, folder):
    """The peers' scripts read with Polars, predict, and write the same file."""
    (name, reading), own = written(rows, suffix, folder), models(True)
    own["stagewise"].save(folder / "model")
    jobs = {
        "stagewise": python(folder, "-m", "stagewise", "predict", "model", name, "--out", "o.csv")
    }
    for peer in ("xgboost", "catboost", "bonsai"):
        (folder / peer).with_suffix(".pickle").write_bytes(pickle.dumps(own[peer]))
        script = f"""{reading}
import pickle
found = pickle.load(open("{peer}.pickle", "rb")).predict(frame.drop("y"))
polars.DataFrame(dict(prediction=found)).write_csv("o.csv")"""
        jobs[peer] = python(folder, "-c", script)
    return jobs


def sized_jobs(rows, folder):
    for form in FORMS:
        yield f"fit, {form}", partial(fit_form, rows, form)
        yield f"predict, {form}", partial(predict_form, rows, form)
    for preset in ("fast", "balanced", "best"):
        yield f"fit, preset {preset}", partial(fit_preset, rows, preset)
    many = replace(fitting(rows, task="multiclass"), classes=min(40, rows // 10))
    many, labels = replace(many, stages=many.stages // 10), fitting(rows, form="labels")
    yield "fit, 255 leaves", partial(fit_shape, fitting(rows, depth=None, leaves=255))
    yield "fit, many classes", partial(fit_shape, many)
    yield "fit, many labels", partial(fit_shape, labels, FITTERS[:3])  # bonsai has no categories.
    yield "predict, many labels", partial(predict_shape, labels)
    yield "predict, default models", partial(predict_defaults, rows)
    for maker in ("xgboost", "lightgbm"):
        yield f"predict, imported from {maker}", partial(predict_imported, rows, maker)
    yield "staged_predict", partial(staged, rows)
    yield "explain", partial(explain, rows)
    yield "report", partial(report, rows, folder)
    for suffix in ("csv", "parquet"):
        yield f"the command's fit, {suffix}", partial(command_fit, rows, suffix, folder)
        yield f"the command's predict, {suffix}", partial(command_predict, rows, suffix, folder)


def one_row(form):
    """bonsai is the peer for a dict too, though it is given an array."""
    row = table(100)[0][:1].astype(np.float64)
    if form == "pandas":
        return {
            name: partial(each.predict, FORMS[form](row)) for name, each in models(True).items()
        }
    ours = partial(models()["stagewise"].predict_one, row[0])
    if form == "dict":
        X, y = table(10_000, form="text")
        ours = partial(fit("stagewise", MODEL, X, y).predict_one, X.iloc[0].to_dict())
    return {"stagewise": ours, "bonsai": partial(models()["bonsai"].predict, row)}


def save(folder):
    return {
        "stagewise": partial(models()["stagewise"].save, folder / "ours"),
        "xgboost": partial(models()["xgboost"].save_model, folder / "theirs.ubj"),
        "lightgbm": partial(models()["lightgbm"].booster_.save_model, folder / "theirs.txt"),
    }


def load(folder):
    for job in save(folder).values():
        job()
    return {
        "stagewise": partial(stagewise.load, folder / "ours"),
        "xgboost": partial(xgboost.Booster, model_file=folder / "theirs.ubj"),
        "lightgbm": partial(lightgbm.Booster, model_file=folder / "theirs.txt"),
    }


def export(suffix, their_format, folder):
    ours, theirs = models()["stagewise"], models()["catboost"]
    jobs = {"stagewise": partial(stagewise.export, ours, folder / f"ours.{suffix}")}
    saving = partial(theirs.save_model, str(folder / "theirs"), their_format)
    return jobs | ({"catboost": saving} if their_format else {})


def other_jobs(folder, data):
    for form in ("array", "dict", "pandas"):
        yield f"one row, {form}", partial(one_row, form)
    yield "save", partial(save, folder)
    yield "load", partial(load, folder)
    for suffix, theirs in {"onnx": "onnx", "c": "cpp", "json": "json", "sql": None}.items():
        yield f"export, {suffix}", partial(export, suffix, theirs, folder)
    for name, workload in workloads.real_tables(data).items():
        yield f"fit, {name}", partial(fit_shape, workload)
        yield f"predict, {name}", partial(predict_shape, workload)
