"""Model files: whole when written, the same when read, and never trusted."""

import datetime
import hashlib
import json
import os
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ROOT, TASKS, assert_same_model, estimator, mixed

import stagewise
from stagewise.model.container import FORMAT_VERSION, MAGIC, read_container, write_container

X, Y = mixed(200, "multiclass")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "model"
    estimator("multiclass", learning_rate=0.9, n_iter_no_change=1).fit(X, Y).save(path)
    return path


def load_bytes(saved, content):
    saved.with_name("changed").write_bytes(content)
    return stagewise.load(saved.with_name("changed"))


@pytest.mark.parametrize("task", TASKS)
def test_round_trip(preset, task, tmp_path):
    X, y = mixed(300, task)
    model = estimator(
        task, preset=preset, categorical_features=np.array(["rooms"]), max_bins=np.int64(99)
    ).fit(X, y)
    model.save(tmp_path / "model")
    loaded = stagewise.load(tmp_path / "model")
    assert_same_model(loaded, model)
    assert type(loaded) is type(model) and loaded.params_ == model.params_
    assert loaded.validation_metrics_ == model.validation_metrics_
    np.testing.assert_equal(loaded.history_, model.history_)
    np.testing.assert_array_equal(loaded.predict_raw(X), model.predict_raw(X))
    np.testing.assert_array_equal(loaded.feature_importances_, model.feature_importances_)


@pytest.mark.parametrize(
    "labels",
    [
        np.array([3, 9], np.uint8),
        np.array([False, True]),
        np.array(["a", "ب"]),
        np.array([b"a", b"\xff"]),
        np.array([2**63, 5], np.uint64),
        np.array([1, "a"], object),
        np.array([Decimal("1.5"), "x"]),
        pd.Categorical([datetime.date(2024, 1, 1), datetime.date(2025, 1, 1)]),
    ],
)
def test_classes_keep_their_type(labels, tmp_path):
    model = estimator("binary", n_estimators=1).fit(X, labels[Y % 2])
    model.save(tmp_path / "model")
    loaded = stagewise.load(tmp_path / "model").classes_
    assert loaded.tolist() == model.classes_.tolist() and loaded.dtype == model.classes_.dtype
    assert set(loaded.tolist()) == set(labels.tolist())


@pytest.mark.parametrize(
    "path", sorted((ROOT / "tests" / "formats").glob("*.stagewise")), ids=lambda path: path.stem
)
def test_released_formats_keep_opening(path):
    recorded = json.loads(path.with_suffix(".json").read_text(encoding="utf-8"))
    model = stagewise.load(path)
    calls = {"predict_raw": ({}, recorded["raw"])} | recorded.get("calls", {})
    for method, (options, expected) in calls.items():
        found = getattr(model, method)(recorded["rows"], **options)
        np.testing.assert_allclose(np.asarray(found, float), expected, rtol=1e-12)


@pytest.mark.parametrize("error", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_save_leaves_the_old_file_whole(error, saved, tmp_path, monkeypatch):
    def fail(_descriptor):
        raise error

    (tmp_path / "model").write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(type(error)):
        stagewise.load(saved).save(tmp_path / "model")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_saving_keeps_a_private_file_private(saved, tmp_path):
    (tmp_path / "model").touch(0o600)
    stagewise.load(saved).save(tmp_path / "model")
    assert (tmp_path / "model").stat().st_mode & 0o777 == 0o600


def test_a_newer_format(saved):
    content = bytearray(saved.read_bytes())
    content[len(MAGIC)] = FORMAT_VERSION + 1
    with pytest.raises(ValueError, match=r"newer.*upgrade"):
        load_bytes(saved, content)


@settings(max_examples=150)
@given(st.integers(0, 10**6), st.integers(0, 255))
def test_a_cut_or_a_changed_byte(saved, place, change):
    content = bytearray(saved.read_bytes())
    place %= len(content)
    content[place] ^= change
    with pytest.raises(ValueError, match="damaged"):
        load_bytes(saved, content if change else content[:place])


def refused_or_usable(load):
    """Past the checksum, a change may leave a valid model, which must then be safe to use."""
    try:
        model = load()
        assert len(model.predict(X)) == len(model.apply(X)) == len(X)
        assert len(model.feature_importances_) == model.n_features_in_
    except ValueError as error:
        assert str(error)


@settings(max_examples=300)
@given(st.lists(st.tuples(st.integers(0, 10**6), st.integers(0, 255)), min_size=1, max_size=3))
def test_changed_bytes_under_a_good_checksum(saved, changes):
    body = bytearray(saved.read_bytes()[:-32])
    for place, value in changes:
        body[place % len(body)] = value
    refused_or_usable(lambda: load_bytes(saved, body + hashlib.sha256(body).digest()))


def places_in(value):
    keys = (
        value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else []
    )
    return [place for key in keys for place in [(value, key), *places_in(value[key])]]


@settings(max_examples=400)
@given(
    st.integers(0, 10**6),
    st.sampled_from([None, -1, 2**70, 1.5, "", "<U999999999", [], {}, [[]], True, 10**9]),
)
def test_a_changed_header(saved, place, value):
    header, arrays = read_container(saved)
    places = places_in({key: header[key] for key in ("model", "classes", "parameters")}) + [
        (header, key) for key in header
    ]
    holder, key = places[place % len(places)]
    holder[key] = value
    write_container(saved.with_name("changed"), header, arrays)
    refused_or_usable(lambda: stagewise.load(saved.with_name("changed")))


@pytest.mark.parametrize("name", ["split_counts", "features", "divided_leaves", "set_sizes"])
@pytest.mark.parametrize("value", [-1, 2**31 - 1])
def test_a_bad_index(saved, name, value):
    header, arrays = read_container(saved)
    arrays[name][0] = value
    write_container(saved.with_name("changed"), header, arrays)
    with pytest.raises(ValueError, match="damaged"):
        stagewise.load(saved.with_name("changed"))
