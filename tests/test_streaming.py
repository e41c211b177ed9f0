"""Fitting from disk gives the model that fitting from memory does."""

import errno
import gc
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow.dataset
import pytest
from support import TASKS, assert_same_model, estimator, finish, mixed, start_python

import stagewise
from stagewise.cli.main import main
from stagewise.runtime import spill
from stagewise.tables import streaming

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="arrays spill on Linux only")


@pytest.fixture
def working_files(tmp_path, monkeypatch):
    """Nearly every array spills, to a folder of its own. Gives the maps that are open."""
    (tmp_path / "spill").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "spill"))
    monkeypatch.setattr(spill, "SMALLEST_SPILLED", 8000)
    monkeypatch.setattr(streaming, "CELLS_PER_BATCH", 1)
    return lambda: Path("/proc/self/maps").read_text().count(str(tmp_path / "spill"))


def saved(folder, task="regression"):
    """In twelve files, of which the first have no city, no count and no clock time."""
    X, y = mixed(3000, task)
    early = np.arange(3000) < 1100
    X = X.assign(city=X.city.mask(early), count=pd.array(X.rooms, "Int32").copy(), target=y)
    X["count"], X["clock"] = (
        X["count"].mask(early),
        (X.day + pd.to_timedelta(X.rooms, "h")).dt.time.mask(early, None),
    )
    table = pl.from_pandas(X)
    (folder / "table").mkdir()
    for number, part in enumerate(table.iter_slices(250)):
        part.write_parquet(folder / "table" / f"part.{number}.parquet")
    (folder / "table" / "_SUCCESS").touch()
    return table, [folder / "table" / f"part.{number}.parquet" for number in range(12)]


@pytest.mark.parametrize("task", TASKS)
def test_every_source_gives_the_same_model(task, preset, tmp_path, working_files):
    table, files = saved(tmp_path, task)
    model = estimator(task, preset=preset, learning_rate=0.5)
    expected = estimator(task, **model.get_params()).fit(table.drop("target"), table["target"])
    table.write_parquet(tmp_path / "[whole].parquet")
    sources = [
        tmp_path / "table",
        str(tmp_path / "[whole].parquet"),
        list(map(str, files)),
        table.lazy(),
        pyarrow.dataset.dataset(files),
        table,
    ]
    for source in sources:
        assert_same_model(model.fit(source, "target"), expected)
    assert model.argument_names_ == {"y": ["target"]}


def test_other_columns_by_name_and_the_command(tmp_path, capsys):
    table, files = saved(tmp_path)
    held = {"X_val": files[-1], "y_val": "target", "sample_weight_val": "rooms"}
    model = stagewise.StagewiseRegressor(preset="fast").fit(files[:-1], "target", "rooms", **held)
    assert model.validation_metrics_["rows"] == 250 and "rooms" not in model.feature_names_in_
    assert model.fit(files, ["target", "rooms"], time="day").predict(table).shape == (3000, 2)
    assert (
        main(
            [
                "fit",
                str(tmp_path / "table"),
                "--target",
                "target",
                "--preset",
                "fast",
                "--out",
                str(tmp_path / "model"),
            ]
        )
        == 0
    )
    assert_same_model(stagewise.load(tmp_path / "model"), model.fit(files, "target"))
    assert main(["predict", str(tmp_path / "model"), str(tmp_path / "table")]) == 0
    assert capsys.readouterr().out.count("\n") > 3000


@on_linux
def test_working_files_go_even_after_an_error(tmp_path, working_files):
    saved(tmp_path)
    seen, model = [], stagewise.StagewiseRegressor(n_estimators=9)
    model.fit(tmp_path / "table", "target", callbacks=[lambda stage: seen.append(working_files())])
    with pytest.raises(ZeroDivisionError):
        model.fit(tmp_path / "table", "target", callbacks=[lambda stage: 1 / 0])
    gc.collect()
    assert min(seen) > 10 and working_files() == 0 and not os.listdir(tmp_path / "spill")  # noqa: PTH208


@on_linux
def test_a_full_disk(tmp_path):
    """A limit on the size of files fails the same call that a full disk does."""
    code = """
        import resource, numpy, polars, stagewise
        table = polars.LazyFrame({"x": numpy.arange(2e6), "y": numpy.arange(2e6)})
        stagewise.StagewiseRegressor(n_estimators=1).fit(table.head(9), "y")
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
        try:
            stagewise.StagewiseRegressor().fit(table, "y")
        except OSError as error:
            print(error.errno, error)
    """
    output, _ = finish(start_python(code, TMPDIR=str(tmp_path)))
    assert (
        output.startswith(str(errno.EFBIG)) and "set TMPDIR" in output and str(tmp_path) in output
    )


def test_mistakes_are_named(tmp_path, monkeypatch):
    saved(tmp_path)
    (tmp_path / "empty").mkdir()
    (tmp_path / "table.csv").write_text("a,b\n1,2\n")
    monkeypatch.setattr(streaming, "MOST_LABELS", 50)
    cases = [
        (tmp_path / "table", "price", "y holds 'price', which is no column"),
        (tmp_path / "table", "size", "y is missing"),
        (tmp_path / "empty", "a", "holds no .parquet file"),
        (tmp_path / "table.csv", "a", "table.csv is not a Parquet file"),
        (tmp_path / "absent", "a", "No such file"),
        (
            pl.LazyFrame({"id": list(map(str, range(99))), "y": range(99)}),
            "y",
            "'id' has over 50 labels",
        ),
    ]
    for source, target, message in cases:
        with pytest.raises((ValueError, OSError), match=message):
            stagewise.StagewiseRegressor().fit(source, target)
