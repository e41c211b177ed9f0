"""One row gets exactly the answer that it would in a batch."""

import datetime
import pickle
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from support import mixed, numbers
from tasks import EVERY_TASK
from test_exports import around_thresholds, rich, rich_model

from stagewise import StagewiseClassifier, StagewiseRegressor
from stagewise.kernels import one_row


def test_dicts_series_and_frames_of_one_row(preset):
    model = rich_model(preset)
    X = around_thresholds(model, rich(200, 1)[0])
    expected, records = model.predict(X).tolist(), X.to_dict("records")
    assert list(map(model.predict_one, records)) == expected
    plain = X.astype(object).where(X.notna(), None).to_dict("records")
    assert [model.predict_one(dict(reversed(row.items())) | {"id": 1}) for row in plain] == expected
    for row in range(60):
        assert model.predict_one(X.iloc[row]) == model.predict(X[row : row + 1])[0] == expected[row]
        assert (
            model.predict(pl.from_pandas(X[row : row + 1].astype({"floor": float})))[0]
            == expected[row]
        )


@pytest.mark.parametrize("name", EVERY_TASK)
def test_arrays_under_every_loss(name, preset):
    X, signal = numbers(300)
    X[::5, 1] = np.nan
    model = EVERY_TASK[name].fit(X, signal, preset=preset, n_estimators=70)
    for rows in (X[:40], np.asfortranarray(X[:40], np.float32), X[:40].tolist()):
        np.testing.assert_array_equal(list(map(model.predict_one, rows)), model.predict(rows))
        np.testing.assert_array_equal(
            model.predict(rows), model.predict(np.tile(rows, (9, 1)))[:40]
        )
        if hasattr(model, "predict_proba"):
            np.testing.assert_array_equal(
                list(map(model.predict_proba_one, rows)), model.predict_proba(rows)
            )


def test_values_in_other_forms_and_zones():
    X, y = mixed(400)
    X["day"] = (
        (X.day + pd.to_timedelta(np.arange(400) * 977, "s"))
        .dt.tz_localize("UTC")
        .dt.tz_convert("America/Lima")
    )
    model = StagewiseRegressor(preset="plain").fit(X, y + X.day.dt.hour)
    for row, expected in zip(X[:50].to_dict("records"), model.predict(X), strict=False):
        changes = {
            "rooms": Decimal(row["rooms"]),
            "size": str(row["size"]),
            "shop": np.str_(row["shop"]),
        }
        for day in (row["day"].isoformat(), row["day"].to_pydatetime().astimezone(datetime.UTC)):
            assert model.predict_one(row | changes | {"day": day}) == expected


@pytest.mark.parametrize("most", [0, 99])
def test_many_threads_and_very_wide_models(most, monkeypatch):
    monkeypatch.setattr(one_row, "MOST_FEATURES", most)
    X, y = numbers(600, task="binary")
    model = StagewiseClassifier(n_estimators=30).fit(X, y)
    with ThreadPoolExecutor(8) as executor:
        found = list(executor.map(model.predict_proba_one, X))
    np.testing.assert_array_equal(found, model.predict_proba(X))
    assert pickle.loads(pickle.dumps(model)).predict_one(X[0]) == model.predict(X)[0]
    assert model.fit(X, np.ones(600) - y).predict_one(X[0]) == model.predict(X)[0]


def test_a_model_without_splits():
    assert StagewiseRegressor().fit(np.ones((9, 2)), np.full(9, 3)).predict_one([1, None]) == 3


def test_mistakes_are_named():
    X, y = mixed(100)
    model, row = StagewiseRegressor(n_estimators=2).fit(X, y), X.iloc[0].to_dict()
    cases = [
        (
            {key.replace("rooms", "room"): value for key, value in row.items()},
            "lacks column 'rooms'. Is 'room' misspelt",
        ),
        (row | {"size": "large"}, "column 'size'"),
        (row | {"city": ["Oslo"]}, "column 'city'|each cell"),
        (np.zeros(5), "1-D array of 6 values"),
        (np.zeros((1, 6)), r"shaped \(1, 6\)"),
        ("abcdef", "this is a str"),
    ]
    for given, message in cases:
        with pytest.raises(ValueError, match=message):
            model.predict_one(given)
