"""Each export, run in its real engine, against `predict`."""

import ctypes
import json
import re
import shutil
import sqlite3
import subprocess
from functools import cache

import duckdb
import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT, mixed, numbers
from tasks import EVERY_TASK

import stagewise
from stagewise import StagewiseClassifier, StagewiseRegressor
from stagewise.interchange import c_writer
from stagewise.interchange.lowering import lower
from stagewise.tables.derived import Cross, Lookup

HOSTILE = ['a"); DROP TABLE data; --', "*/ #error ??/", "درآمد\n'x'\\", "%s {0} $prefix"]


def as_numbers(column):
    if column.dtype.kind == "M":
        return ((column - pd.Timestamp(0, tz=column.dt.tz)) / pd.Timedelta(1, "s")).to_numpy(float)
    if column.dtype.kind == "m":
        return column.dt.total_seconds().to_numpy(float)
    if column.dtype == object and hasattr(column.dropna().iloc[0], "hour"):
        return np.array(
            [each.hour * 3600.0 + each.minute * 60 if each else np.nan for each in column]
        )
    return column.astype(float).to_numpy()


def as_inputs(program, X):
    texts = lambda column: [None if pd.isna(each) else str(each) for each in column]  # noqa: E731
    return [(texts if kind == "text" else as_numbers)(X[name]) for name, kind in program.inputs]


def with_classes(table, program):
    result = pd.DataFrame(table, columns=list(program.outputs))
    if program.classes:
        result["prediction"] = np.array(program.classes)[result.prediction.astype(int)]
    return result


def run_c(model, X, folder, program):
    stagewise.export(model, folder / "model.c")
    strict = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "-O1", "-shared", "-fPIC"]
    compiler = shutil.which("cc") or pytest.skip("there is no C compiler")
    subprocess.run([compiler, *strict, "model.c", "-o", "model.so", "-lm"], cwd=folder, check=True)
    library, count = ctypes.CDLL(folder / "model.so"), len(program.inputs)
    names = (ctypes.c_char_p * count).in_dll(library, "stagewise_input_names")
    assert [each.decode() for each in names] == [each.name for each in program.inputs]
    table = np.zeros((len(X), len(program.outputs)))
    for row, out in zip(zip(*as_inputs(program, X), strict=True), table, strict=True):
        values = (ctypes.c_double * count)(
            *(each if isinstance(each, float) else 0 for each in row)
        )
        texts = (ctypes.c_char_p * count)(
            *(each.encode() if isinstance(each, str) else None for each in row)
        )
        library.stagewise_predict(values, texts, out.ctypes)
    return with_classes(table, program)


def run_json(model, X, folder, program):
    """By the interpreter that the manual prints."""
    stagewise.export(model, folder / "model.json")
    scope, page = {}, (ROOT / "docs" / "serving.md").read_text(encoding="utf-8")
    exec(re.search(r"```python\n(import math\n.*?)```", page, re.DOTALL)[1], scope)
    document = json.loads((folder / "model.json").read_text(), parse_constant=pytest.fail)
    columns = [np.asarray(each, object) for each in as_inputs(program, X)]
    return with_classes(
        [scope["run"](document, row) for row in zip(*columns, strict=True)], program
    )


def run_onnx(model, X, folder, program):
    stagewise.export(model, folder / "model.onnx")
    onnx.checker.check_model(folder / "model.onnx", full_check=True)
    feed = {
        name: np.array(["(none)" if each is None else each for each in values], object)
        if kind == "text"
        else values
        for (name, kind), values in zip(program.inputs, as_inputs(program, X), strict=True)
    }
    feed = {"X": np.column_stack(list(feed.values()))} if program.is_matrix else feed
    results = onnxruntime.InferenceSession(folder / "model.onnx").run(None, feed)
    columns = [column for each in results for column in each.reshape(len(X), -1).T]
    return pd.DataFrame(dict(zip(program.outputs, columns, strict=True)))


def query(model, X, folder):
    stagewise.export(model, folder / "model.sql", keep=["row"])
    durations = {name: as_numbers(X[name]) for name in X if X[name].dtype.kind == "m"}
    return (folder / "model.sql").read_bytes().decode(), X.assign(row=range(len(X)), **durations)


def run_duckdb(model, X, folder, _program):
    text, data = query(model, X, folder)
    with duckdb.connect() as connection:
        return (
            connection.register("data", data)
            .execute(text)
            .df()
            .sort_values("row")
            .drop(columns="row")
        )


def run_sqlite(model, X, folder, _program):
    text, data = query(model, X, folder)
    connection = sqlite3.connect(":memory:")
    times = {name: data[name].map(str, "ignore") for name in data if data[name].dtype.kind in "MO"}
    data.assign(**times).to_sql("data", connection, index=False)
    result = pd.read_sql(text, connection).sort_values("row").drop(columns="row")
    connection.close()
    return result


engines = pytest.mark.parametrize("engine", [run_c, run_json, run_onnx, run_duckdb, run_sqlite])


def check(engine, model, X, folder, **more):
    rows = X.assign(**more) if isinstance(X, pd.DataFrame) else pd.DataFrame(X).add_prefix("x")
    found = engine(model, rows, folder, lower(model, takes_zones=True))
    predictions = model.predict(X, **more).reshape(len(X), -1)
    if hasattr(model, "predict_proba"):
        np.testing.assert_array_equal(found.filter(regex="^prediction"), predictions)
        found, predictions = found.filter(regex="^probability"), model.predict_proba(X, **more)
    np.testing.assert_allclose(found.to_numpy(float), predictions, rtol=1e-10, atol=1e-12)


def around_thresholds(model, X):
    """Rows that lie at, just under and just over the thresholds on numbers."""
    forest, schema, rows = model.model_.forest, model.model_.schema, []
    for place, name in enumerate(schema.names):
        own = np.unique(
            forest.thresholds[forest.features == np.searchsorted(schema.feature_columns, place)]
        )
        if X[name].dtype.kind == "f" and len(own):
            values = np.concatenate(
                [np.nextafter(own, -np.inf), own, np.nextafter(own, np.inf), [np.inf, -np.inf]]
            )
            rows.append(X.iloc[np.arange(len(values)) % len(X)].assign(**{name: values}))
    return pd.concat([X, *rows], ignore_index=True)


def rich(rows, seed):
    X, y = mixed(rows, seed=seed)
    random = np.random.default_rng(seed)
    branch, depth = random.integers(0, 45 + 5 * seed, rows), random.normal(size=rows)
    X = X.assign(
        branch=[f"b{each}" for each in branch], depth=depth, floor=pd.Categorical(branch % 5 * 1.5)
    )
    X["day"] = (X.day + pd.to_timedelta(random.integers(0, 86_400, rows), "s")).mask(depth > 2)
    return X, y + 3 * (X["size"] > depth) + 2 * (
        branch * X.shop.str.len() % 3
    ) + X.day.dt.hour.fillna(0) / 9


@cache
def rich_model(preset):
    options = {"learning_rate": 0.5, "n_iter_no_change": 2, "max_depth": 4}
    return StagewiseRegressor(preset=preset, **options).fit(*rich(3000, 0))


@engines
def test_the_whole_way_from_raw_columns(engine, preset, tmp_path):
    model = rich_model(preset)
    kinds = {(type(each), len(each.features)) for each in model.model_.derivations}
    assert preset == "plain" or kinds == {(Cross, 2), (Lookup, 1), (Lookup, 2)}
    check(engine, model, around_thresholds(model, rich(150, 1)[0]), tmp_path)


@engines
def test_the_rounding_of_a_cross(engine, tmp_path):
    X = np.random.default_rng(0).normal(size=(1500, 2))
    model = StagewiseClassifier(learning_rate=0.5, max_depth=3).fit(X, X[:, 0] > X[:, 1])
    forest, (_, cross) = model.model_.forest, model.model_.derivations
    sums = np.unique(forest.thresholds[forest.features == 3])[:, None] + np.arange(-1, 1.1, 0.25)
    first = sums.ravel() / 2**16 * cross.scales[0] + cross.centres[0]
    check(engine, model, np.c_[first, np.full(len(first), cross.centres[1])], tmp_path)


@engines
@pytest.mark.parametrize(
    "name", ["poisson", "quantiles", "targets", "multiclass", "multilabel", "ordinal", "own", "cox"]
)
def test_every_link(engine, name, preset, tmp_path):
    X, signal = mixed(300)
    check(
        engine,
        EVERY_TASK[name].fit(X, signal - 4.5, preset=preset, n_estimators=5),
        X[:60],
        tmp_path,
    )


@engines
def test_names_and_labels_stay_text(engine, tmp_path):
    labels = np.array(HOSTILE, object)[np.arange(200) % 4]
    X = pd.DataFrame(
        {name: labels if place % 2 else np.arange(200.0) % 7 for place, name in enumerate(HOSTILE)}
    )
    check(
        engine,
        StagewiseClassifier(preset="plain", n_estimators=3).fit(X, np.roll(labels, 1)),
        X,
        tmp_path,
    )


@engines
def test_calendars_clocks_and_durations(engine, tmp_path):
    random = np.random.default_rng(0)
    moments = pd.Series(pd.to_datetime(random.integers(-3e9, 5e9, 900), unit="s"))
    X = pd.DataFrame(
        {"at": moments, "clock": moments.dt.floor("min").dt.time, "span": moments - moments[0]}
    )
    y = (
        moments.dt.month * 3
        + moments.dt.day
        + moments.dt.day_of_week * 4
        + moments.dt.hour
        + moments.dt.year / 9
    )
    check(
        engine,
        StagewiseRegressor(preset="plain", n_estimators=25, max_depth=5).fit(X, y),
        X,
        tmp_path,
    )


@engines
def test_lone_leaves_deep_trees_and_offsets(engine, tmp_path):
    X = pd.DataFrame({"x": np.arange(48.0)})
    constant, deep = (
        StagewiseRegressor(preset="plain", n_estimators=2, max_depth=None) for _ in range(2)
    )
    check(engine, constant.fit(X, np.ones(48), offset=np.zeros(48)), X, tmp_path, offset=X.x)
    (tmp_path / "deep").mkdir()
    check(engine, deep.fit(X, 4.0**X.x), X, tmp_path / "deep")


@pytest.mark.parametrize(
    ("column", "suffix", "message"),
    [
        (
            pd.date_range("2024", periods=300, freq="7h", tz="Europe/Oslo"),
            ".c",
            "'a' is in the time zone",
        ),
        (pd.date_range("2024", periods=300, freq="7h", tz="UTC"), ".sql", "'a' has a time zone"),
        (2**60 + np.arange(300), ".onnx", r"'a' holds integers beyond 2\*\*53"),
        (["x\0", "y", "z"] * 100, ".c", "NUL"),
        (np.arange(300), ".pmml", "must end in one of"),
    ],
)
def test_what_a_format_cannot_express_is_refused(column, suffix, message, tmp_path):
    model = StagewiseRegressor(n_estimators=9).fit(pd.DataFrame({"a": column}), numbers(300)[1])
    with pytest.raises(ValueError, match=message):
        stagewise.export(model, tmp_path / f"model{suffix}")
    assert not list(tmp_path.iterdir())


@given(st.lists(st.floats(), min_size=1))
def test_tables_of_doubles_in_c_are_exact(values):
    lines = c_writer._doubles(np.array(values)).replace("HUGE_VAL", "inf").splitlines()[1:-1]
    assert [repr(float.fromhex(line[:-1])) for line in lines] == list(map(repr, values))
