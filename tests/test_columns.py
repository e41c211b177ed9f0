"""How the same data is stored, named or scaled does not change the answer."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import TASKS, assert_same_model, estimator, mixed, numbers

from stagewise import StagewiseRegressor


def chunked(frame):
    table = pa.table(frame.astype({"city": "category"}))
    return pa.concat_tables([table[:100], table[100:]])


CONTAINERS = {
    "categories": lambda X: X.astype({"city": "category", "shop": "category"}),
    "objects": lambda X: X.astype(object),
    "nullable": lambda X: X.convert_dtypes(),
    "arrow-backed": lambda X: X.convert_dtypes(dtype_backend="pyarrow"),
    "decimals and dates": lambda X: X.assign(
        size=[Decimal(str(each)) for each in X["size"]], day=X.day.dt.date
    ),
    "another index": lambda X: X.set_axis(X.index[::-1]),
    "polars": pl.from_pandas,
    "polars types": lambda X: pl.from_pandas(X).cast(
        {"city": pl.Categorical, "day": pl.Date, "size": pl.Decimal(9, 3), "rooms": pl.UInt8}
    ),
    "arrow": pa.table,
    "arrow chunks": chunked,
    "arrow batch": lambda X: pa.RecordBatch.from_pandas(X.astype({"city": object})),
    "arrow dates": lambda X: pa.table(X.assign(day=X.day.dt.date)),
    "records": lambda X: X.to_dict("records"),
    "records without gaps": lambda X: [
        dict(row.dropna() if at else row) for at, row in X.iterrows()
    ],
    "dict of lists": lambda X: X.to_dict("list"),
    "object array": lambda X: X.to_numpy(),
    "lists": lambda X: X.to_numpy().tolist(),
}
QUICK = {"learning_rate": 0.4, "n_iter_no_change": 3}


def plain(X, y, **options):
    return StagewiseRegressor(preset="plain", learning_rate=0.5, n_estimators=40, **options).fit(
        X, y
    )


@pytest.mark.parametrize("container", CONTAINERS)
def test_containers(preset, container):
    X, y = mixed(400, "multiclass", seed=3)
    other = CONTAINERS[container](X)
    first, second = (
        estimator("multiclass", preset=preset, **QUICK).fit(each, y) for each in (X, other)
    )
    assert_same_model(first, second)
    np.testing.assert_array_equal(first.predict_proba(other), second.predict_proba(X))


@pytest.mark.parametrize(
    "convert",
    [list, pd.Series, pd.Categorical, pl.Series, pa.array, lambda y: pd.Series(y, dtype=object)],
)
@pytest.mark.parametrize("labels", [["x", "y", "z"], [3, 5, 8]])
def test_containers_of_targets(convert, labels):
    X, y = numbers(200, task="multiclass")
    y = np.array(labels)[y]
    first, second = (
        estimator("multiclass", n_estimators=3).fit(X, each) for each in (y, convert(y.tolist()))
    )
    assert first.predict(X).tolist() == second.predict(X).tolist()


@settings(max_examples=15)
@given(
    st.sampled_from(TASKS),
    st.sampled_from(["balanced", "plain"]),
    st.lists(st.text(), min_size=6, max_size=6, unique=True),
    st.lists(
        st.text() | st.integers() | st.tuples(st.integers()) | st.dates(),
        min_size=12,
        max_size=12,
        unique_by=str,
    ),
    st.floats(1e-30, 1e30),
    st.integers(-(10**15), 10**15),
)
def test_names_labels_and_scales(task, preset, names, labels, scale, shift):
    X, y = mixed(300, task)
    shops = pd.Categorical.from_codes(
        X.shop.str[1:].astype(int), pd.Index(labels, dtype=object, tupleize_cols=False)
    )
    other = X.assign(size=X["size"] * scale, rooms=X.rooms + shift, shop=shops).set_axis(
        pd.Index(names, dtype=object), axis=1
    )
    first, second = (
        estimator(task, preset=preset, **QUICK).fit(each, y).predict_raw(each)
        for each in (X, other)
    )
    np.testing.assert_allclose(first, second, atol=1e-6)


class TestTimes:
    moments = pd.Series(
        pd.date_range("2024-02-20", periods=3000, freq="37min", tz="America/New_York")
    )

    def test_calendar_parts_follow_the_local_clock_into_the_future(self):
        y = 5.0 * (self.moments.dt.hour == 9) + (self.moments.dt.day_of_week == 6)
        model = plain(self.moments[:2000].to_frame("t"), y[:2000])
        np.testing.assert_allclose(
            model.predict(self.moments[2000:].to_frame("t")), y[2000:], atol=0.1
        )

    @pytest.mark.parametrize(
        "zone",
        [
            "UTC",
            "Asia/Tehran",
            "dateutil/Europe/Paris",
            datetime.timezone(datetime.timedelta(hours=-3.5)),
        ],
    )
    @pytest.mark.parametrize("unit", ["s", "ms", "ns"])
    def test_units_and_zones(self, unit, zone):
        X, y = self.moments.to_frame("t"), np.sin(np.arange(3000) / 6.2)
        other = self.moments.dt.tz_convert(zone).dt.as_unit(unit).to_frame("t")
        for model in (plain(X, y), plain(other, y)):
            for each in (other, other.astype(object), pa.table(other), other.astype(str)):
                np.testing.assert_array_equal(model.predict(each), model.predict(X))

    def test_a_zone_is_never_guessed(self):
        model = plain(self.moments.to_frame("t"), np.arange(3000))
        with pytest.raises(ValueError, match=r"column 't'.*time zone"):
            model.predict(self.moments.dt.tz_localize(None).to_frame("t"))
        with pytest.raises(ValueError, match="now holds number"):
            model.predict(pd.DataFrame({"t": [45_000]}))

    def test_durations_and_times_of_day(self):
        minutes = np.arange(200)
        X = pd.DataFrame(
            {
                "wait": pd.to_timedelta(minutes % 7, "h"),
                "at": [datetime.time(*divmod(each, 60)) for each in minutes],
            }
        )
        X.loc[3, ["wait", "at"]], y = None, 1.0 * (minutes % 7 > 3) + (minutes > 99)
        model = plain(X, y)
        for each in (
            X,
            X.astype({"wait": "m8[ms]"}),
            pl.from_pandas(X),
            pa.table(X),
            X.astype(object),
        ):
            np.testing.assert_allclose(model.predict(each), y, atol=1e-3)

    def test_dates_beyond_nanoseconds(self):
        X = np.array(["0001-01-01", "1969-12-31", "9999-12-31", "NaT"], "M8[D]").repeat(9)[:, None]
        np.testing.assert_allclose(
            plain(X, np.arange(36) // 9).predict(X[::9]), range(4), atol=1e-6
        )


class TestTextThatHoldsNumbers:
    values = np.random.default_rng(0).normal(size=100).round(3)

    def test_a_word_for_missing_does_not_make_labels(self):
        expected = plain(np.append(self.values, np.nan)[:, None], np.arange(101))
        for cells in ([*self.values, "n/a"], [*map(str, self.values), "?"]):
            assert_same_model(plain(pd.DataFrame({"x": cells}), np.arange(101)), expected)

    def test_a_decimal_comma_is_refused_unless_declared(self):
        X = pd.DataFrame({"x": [str(each).replace(".", ",") for each in self.values]})
        with pytest.raises(
            ValueError, match=r"column 'x'.*row 0 holds '0,126'.*categorical_features"
        ):
            plain(X, self.values)
        assert plain(X, self.values, categorical_features=["x"]).n_features_in_ == 1

    def test_a_word_in_a_number_column_at_predict(self):
        with pytest.raises(ValueError, match="row 1 holds 'tall'"):
            plain(self.values[:, None], self.values).predict([["1.5"], ["tall"]])


def test_a_column_that_was_empty_takes_anything():
    X, y = mixed(100)
    model = plain(X.assign(note=None), y)
    np.testing.assert_array_equal(
        model.predict(X.assign(note="text")), model.predict(X.assign(note=1.5))
    )


def test_masked_and_structured_arrays():
    X, y = numbers(100, 3)
    gaps = np.where(X > 1, np.nan, X)
    assert_same_model(plain(np.ma.masked_greater(X, 1), y), plain(gaps, y))
    assert_same_model(plain(np.rec.fromarrays(gaps.T), y), plain(gaps, y))


def test_no_rows_to_predict(preset):
    X, y = mixed(100, "multiclass")
    model = estimator("multiclass", preset=preset, **QUICK).fit(X, y)
    assert (
        model.predict_proba(X[:0]).shape == (0, 3)
        and len(model.predict(pl.from_pandas(X[:0]))) == 0
    )
