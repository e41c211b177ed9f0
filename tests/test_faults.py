"""Silently wrong answers that users of other boosters report, each with its right answer."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from sklearn.ensemble import GradientBoostingRegressor, HistGradientBoostingClassifier
from sklearn.metrics import log_loss
from support import TASKS, assert_same_model, estimator, mixed, numbers

import stagewise
from stagewise import StagewiseClassifier, StagewiseRegressor

STEPS = np.repeat([0.0, 10, 20], 120)


def fit(preset, X, y, *arguments, **parameters):
    return StagewiseRegressor(preset=preset, **parameters).fit(X, y, *arguments)


def frame(values, **options):
    return pd.DataFrame({"c": pd.Series(values, **options)})


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=0.05)


class TestCategories:
    @pytest.mark.parametrize(
        "labels", [["b", "c", "a"], ["東京", "東北", "東海"], ["b", None, "a"]]
    )
    @pytest.mark.parametrize("dtype", ["category", "string", object])
    def test_each_label_in_a_frame_of_its_own(self, preset, labels, dtype):
        model = fit(preset, frame(np.repeat(np.array(labels, object), 120), dtype=dtype), STEPS)
        close([model.predict(frame([label], dtype=dtype))[0] for label in labels], [0, 10, 20])

    def test_fewer_categories_in_another_order(self, preset):
        model = fit(preset, frame(np.repeat(["a", "b", "c"], 120), dtype="category"), STEPS)
        close(model.predict(frame(pd.Categorical(["c", "a"], ["c", "a"]))), [20, 0])

    @pytest.mark.parametrize("labels", [["a", "c", "e"], ["a", None, "e"]])
    def test_an_unseen_label_is_missing(self, preset, labels):
        model = fit(preset, frame(np.repeat(np.array(labels, object), 120)), STEPS)
        assert len(set(model.predict(frame(["b", "d", "zzz", None])))) == 1

    @pytest.mark.parametrize("second", ["b", None])
    def test_common_labels_among_many_rare_ones(self, preset, second):
        labels = ["a"] * 150 + [second] * 150 + [f"rare {number}" for number in range(260)]
        model = fit(preset, frame(labels), np.repeat([0.0, 10, 5], [150, 150, 260]))
        close(model.predict(frame(["a", second])), [0, 10])

    def test_thousands_of_labels_are_told_apart(self, preset):
        random = np.random.default_rng(0)
        codes, effects = random.integers(0, 2000, 60_000), random.normal(size=2000)
        model = fit(
            preset, frame(codes.astype(str)), effects[codes] + random.normal(size=60_000) / 3
        )
        assert np.mean((model.predict(frame(np.arange(2000).astype(str))) - effects) ** 2) < 0.02

    def test_categories_from_an_array(self, preset):
        model = fit(preset, frame(np.repeat([3, 1, 2], 120), dtype="category"), STEPS)
        for values in ([[3], [1], [2]], [[3.0], [1.0], [2.0]], [["3"], ["1"], ["2"]]):
            close(model.predict(np.array(values)), [0, 10, 20])

    def test_a_polars_categorical_made_after_another(self, preset):
        unrelated = pl.Series(["x", "c", "y"], dtype=pl.Categorical)
        model = fit(
            preset,
            pl.DataFrame({"c": np.repeat(["a", "b", "c"], 120)}, {"c": pl.Categorical}),
            STEPS,
        )
        close(model.predict(pl.DataFrame({"c": ["c", "a"]}, {"c": unrelated.dtype})), [20, 0])

    def test_a_label_that_lost_its_zeros_is_refused(self, preset):
        model = fit(preset, frame(np.repeat(["007", "012", "100"], 120)), STEPS)
        with pytest.raises(ValueError, match=r"column 'c'.*text such as '007'.*holds 7"):
            model.predict(frame([7, 100]))

    @pytest.mark.parametrize("rows", [150, 3000])
    def test_an_id_column_changes_nothing(self, preset, rows):
        X, y = mixed(rows)
        named = X.assign(id=[f"row {number}" for number in range(rows)])
        np.testing.assert_array_equal(
            fit(preset, named, y).predict(named), fit(preset, X, y).predict(X)
        )


class TestColumns:
    def test_named_columns_match_by_name(self, preset):
        X, y = mixed(300)
        model, shuffled = fit(preset, X, y), X[X.columns[::-1]].assign(extra=[[1]] * 300)
        np.testing.assert_array_equal(model.predict(shuffled), model.predict(X))
        with pytest.raises(ValueError, match=r"lacks.*'city'"):
            model.predict(X.drop(columns="city"))

    def test_numbered_columns_match_by_number(self, preset):
        X, y = numbers(300)
        model = fit(preset, pd.DataFrame(X), y)
        np.testing.assert_array_equal(
            model.predict(pd.DataFrame(X)[[5, 4, 3, 2, 1, 0]]), model.predict(X)
        )

    def test_an_array_with_an_extra_column(self, preset):
        with pytest.raises(ValueError, match=r"X has 7 features.*expecting 6"):
            fit(preset, *numbers(100)).predict(np.zeros((2, 7)))

    def test_odd_names(self, preset, tmp_path):
        X, y = numbers(100, 3)
        X = pd.DataFrame(X, columns=["mass [kg]", 'age<30, "x"', "درآمد"])
        fit(preset, X, y).save(tmp_path / "model")
        assert stagewise.load(tmp_path / "model").feature_names_in_.tolist() == list(X.columns)

    @pytest.mark.parametrize(
        "dtype", ["Int64", "Float64", "boolean", "UInt8", "int64[pyarrow]", "bool[pyarrow]"]
    )
    def test_nullable_types(self, preset, dtype):
        values = np.repeat([0, np.nan, 1], 120)
        assert_same_model(
            fit(preset, frame(values).astype(dtype), STEPS), fit(preset, values[:, None], STEPS)
        )

    def test_an_absent_entry_is_zero(self, preset):
        X = np.repeat([-1.0, 0, 1], 120)[:, None]
        close(fit(preset, scipy.sparse.csr_matrix(X), STEPS).predict([[-1], [0], [1]]), [0, 10, 20])


class TestNumbers:
    @pytest.mark.parametrize(
        "start", [1_800_000_000, 2**62, -(2**63), np.datetime64("2027-01-01", "ns")]
    )
    def test_a_step_between_large_neighbours(self, preset, start):
        X, y = (start + np.arange(60))[:, None], 10.0 * (np.arange(60) >= 30)
        assert np.abs(fit(preset, X, y).predict(X) - y).max() < 1

    def test_infinities_and_nan(self, preset):
        values = np.array([-np.inf, 1, np.inf, np.nan])[:, None]
        model = fit(preset, values.repeat(50, 0), np.repeat([0.0, 10, 20, 30], 50))
        close(model.predict(values), [0, 10, 20, 30])

    @pytest.mark.parametrize(("scale", "shift"), [(1e-8, 0), (1, 1e8), (1e100, 0), (1e-100, 0)])
    @pytest.mark.parametrize("weighted", [False, True])
    def test_the_target_scaled_or_shifted(self, preset, scale, shift, weighted):
        X, y = numbers(1500)
        weights = np.random.default_rng(0).uniform(1, 2, 1500) if weighted else None
        moved = (fit(preset, X, y * scale + shift, weights).predict(X) - shift) / scale
        np.testing.assert_allclose(moved, fit(preset, X, y, weights).predict(X), atol=1e-4)

    @pytest.mark.parametrize("weighted", [False, True])
    def test_a_small_signal_beside_a_huge_one(self, weighted):
        random = np.random.default_rng(0)
        X = random.integers(0, 20, (20_000, 3)).astype(float)
        small, weights = X[:, 0] < 10, random.uniform(1, 2, 20_000) if weighted else None
        y = np.where(small, np.sin(X[:, 1]), 1e6 + 1e5 * random.normal(size=20_000))
        options = {"max_depth": 5, "learning_rate": 0.5, "n_estimators": 60}
        models = (
            fit("plain", X, y, weights, **options),
            GradientBoostingRegressor(**options).fit(X, y, weights),
        )
        ours, theirs = (np.mean((model.predict(X) - y)[small] ** 2) for model in models)
        assert ours <= 1.05 * theirs + 1e-9

    def test_very_rare_positives(self, preset):
        random = np.random.default_rng(0)
        X = random.normal(size=(600_000, 5))
        y = random.random(600_000) < 3.3e-5 * np.exp(1.5 * X[:, 0])
        model = StagewiseClassifier(preset=preset).fit(X[:300_000], y[:300_000])
        peer = HistGradientBoostingClassifier(random_state=0).fit(X[:300_000], y[:300_000])
        ours, theirs = (
            log_loss(y[300_000:], each.predict_proba(X[300_000:])) for each in (model, peer)
        )
        assert ours <= theirs
        assert (
            np.abs(model.model_.forest.values).max() <= 10 * model.params_["learning_rate"] + 1e-9
        )


class TestTargetsAndWeights:
    @pytest.mark.parametrize("task", TASKS[:2])
    @pytest.mark.parametrize(("bad", "word"), [(np.nan, "NaN"), (np.inf, "inf"), (None, "missing")])
    def test_a_bad_target(self, preset, task, bad, word):
        y = [0, 1] * 20
        y[7] = y[30] = bad
        with pytest.raises(ValueError, match=rf"y is .*{word}.* 2 rows, first in row 7"):
            estimator(task, preset=preset).fit(np.ones((40, 1)), y)

    def test_bad_weights_and_lengths(self, preset):
        X, y = numbers(40)
        with pytest.raises(
            ValueError, match="sample_weight is negative in 3 rows, first in row 37"
        ):
            fit(preset, X, y, 36 - np.arange(40))
        with pytest.raises(ValueError, match="X has 40 rows, but y has 39"):
            fit(preset, X, y[1:])

    @pytest.mark.parametrize("task", TASKS)
    def test_weight_zero_is_leaving_the_row_out(self, preset, task):
        X, y = mixed(900, task)
        weights = np.random.default_rng(0).choice([0, 1, 2.0], 900)
        X.loc[weights == 0, "shop"], y[weights == 0] = "only here", 77
        weighted = estimator(task, preset=preset).fit(X, y, weights)
        assert_same_model(
            weighted,
            estimator(task, preset=preset).fit(
                X[weights > 0], y[weights > 0], weights[weights > 0]
            ),
        )

    @pytest.mark.parametrize("task", TASKS)
    def test_weights_are_relative(self, preset, task):
        X, y = numbers(400, task=task)
        weights = np.random.default_rng(0).uniform(1, 5, 400)
        for first, second in [(np.full(400, 1e-6), None), (weights * 1e-6, weights)]:
            assert_same_model(
                *(estimator(task, preset=preset).fit(X, y, each) for each in (first, second))
            )

    def test_a_constant_target_and_constant_columns(self, preset):
        X, y = numbers(200)
        assert set(fit(preset, X, np.full(200, 0.1)).predict(X)) == {0.1}
        np.testing.assert_allclose(fit(preset, np.ones_like(X), y).predict(X), y.mean(), atol=1e-12)

    def test_one_class(self, preset):
        with pytest.raises(ValueError, match="only one class, 'a'"):
            StagewiseClassifier(preset=preset).fit(np.ones((9, 1)), ["a"] * 9)

    def test_a_class_with_one_row(self, preset):
        X, y = numbers(200, task="binary")
        y[5] = 9
        model = StagewiseClassifier(preset=preset).fit(X, y)
        assert model.classes_.tolist() == [0, 1, 9] and model.predict_proba(X).shape == (200, 3)

    @pytest.mark.parametrize("labels", [[2, 5], ["no", "yes"], [False, True], [-1.0, 0.5]])
    def test_the_users_labels(self, preset, labels):
        X, y = np.arange(100)[:, None] // 10, np.repeat(labels, 50)
        model = StagewiseClassifier(preset=preset).fit(X, y)
        assert model.classes_.tolist() == labels and model.predict(X).tolist() == y.tolist()


def test_a_fit_leaves_its_folder_and_its_inputs_alone(preset, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y = numbers(300)
    X.flags.writeable = y.flags.writeable = False
    fit(preset, X, y, y**2, subsample=0.5)
    assert not list(tmp_path.iterdir())
    np.testing.assert_array_equal(X, numbers(300)[0])
    np.testing.assert_array_equal(y, numbers(300)[1])
