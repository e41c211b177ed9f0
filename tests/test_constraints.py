"""Monotone and interaction constraints, under every loss and preset."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_same_model, fit_in_shards, numbers
from tasks import EVERY_TASK

import stagewise
from stagewise import StagewiseClassifier, StagewiseRegressor

NUMBERS = ["a", "b", "c", "day"]
PRESETS = ["plain", "fast", "balanced", "best"]


def table(rows, seed):
    """A signal that is monotone in nothing, and in which all columns interact."""
    random = np.random.default_rng(seed)
    a, b, c, day = random.normal(size=(4, rows))
    kind, shop = random.integers(0, 4, rows), random.integers(0, 50, rows)
    signal = np.sin(3 * a) + a * b - c + b * (kind - 1.5) + np.cos(4 * day) * c + a * (shop % 3 - 1)
    frame = pd.DataFrame(
        {"a": a, "b": b.round(1), "c": c, "kind": kind.astype(str), "shop": shop.astype(str)}
    )
    frame["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta((100 * day).round(), "D")
    return frame.mask(random.random(frame.shape) < 0.08), signal / 2 + random.normal(size=rows) / 5


def answers(model, X):
    """What a monotone constraint is a promise about."""
    if not hasattr(model, "predict_proba"):
        return model.predict(X).reshape(len(X), -1)
    probabilities = model.predict_proba(X)
    return (
        np.cumsum(probabilities[:, :0:-1], axis=1)
        if model.loss == "ordinal"
        else probabilities[:, 1:]
    )


def assert_monotone(model, X, directions):
    for column, direction in directions.items():
        grid = X[column].dropna().sort_values().iloc[::20].to_numpy()
        rows = X.iloc[np.repeat(np.arange(40), len(grid))].assign(**{column: np.tile(grid, 40)})
        steps = np.diff(answers(model, rows).reshape(40, len(grid), -1), axis=1) * direction
        assert steps.min() >= -1e-14


def largest_interaction(model, X, first, second):
    rows, others = X[:100].reset_index(drop=True), X[100:200].reset_index(drop=True)
    corners = [[], [first], [second], [first, second]]
    raw = [model.predict_raw(rows.assign(**others[each])) for each in corners]
    return np.max(np.abs(raw[0] - raw[1] - raw[2] + raw[3]) / (raw[0].std(axis=0) + 1e-3))


@pytest.mark.parametrize("name", [name for name in EVERY_TASK if name != "multiclass"])
@settings(max_examples=5)
@given(st.sampled_from(PRESETS), st.permutations(NUMBERS), st.integers(0, 99), st.booleans())
def test_monotone_pairs(name, preset, columns, seed, is_best_first):
    X, signal = table(1100, seed)
    directions = {columns[0]: 1, columns[1]: -1}
    options = {"learning_rate": 0.4, "n_iter_no_change": 4}
    options |= {"max_leaf_nodes": 12, "l1_regularization": 0.1} if is_best_first else {}
    model = EVERY_TASK[name].fit(X, signal, preset=preset, monotonic_cst=directions, **options)
    assert_monotone(model, X, directions)


@pytest.mark.parametrize("name", EVERY_TASK)
@settings(max_examples=3)
@given(st.sampled_from(PRESETS), st.permutations([*NUMBERS, "kind", "shop"]), st.integers(0, 99))
def test_only_columns_of_one_group_interact(name, preset, columns, seed):
    X, signal = table(1100, seed)
    groups = [columns[:2], columns[1:4]]
    options = {"learning_rate": 0.4, "n_iter_no_change": 4, "interaction_cst": groups}
    model = EVERY_TASK[name].fit(X, signal, preset=preset, **options)
    for pair in combinations(columns, 2):
        if not any(set(pair) <= set(group) for group in [*groups, columns[4:]]):
            assert largest_interaction(model, X, *pair) < 1e-9


def test_constraints_leave_what_they_allow(preset, tmp_path):
    X, _ = table(3000, 0)
    y = np.where(X.a.isna(), -3, X.a.clip(0)) + (X.b * X.c).fillna(0).clip(-1, 1)
    options = {"monotonic_cst": {"a": 1}, "interaction_cst": [{"b", "c"}, ("a",)]}
    StagewiseRegressor(preset=preset, learning_rate=0.3, **options).fit(X, y).save(
        tmp_path / "model"
    )
    model = stagewise.load(tmp_path / "model")
    assert model.score(X, y) > 0.97 and largest_interaction(model, X, "b", "c") > 0.5
    assert model.monotonic_cst == {"a": 1}
    assert_monotone(model.set_params(warm_start=True, n_estimators="auto").fit(X, y), X, {"a": 1})
    with pytest.raises(ValueError, match="monotonic_cst must stay"):
        model.set_params(monotonic_cst={"b": 1}).fit(X, y)


def test_a_stump_takes_the_best_split_that_obeys():
    X, y = np.arange(6.0)[:, None], [5, 0, 0, 1, 1, 2]
    model = StagewiseRegressor(preset="plain", n_estimators=1, max_depth=1, learning_rate=1.0)
    assert model.fit(X, y).predict(X)[0] == 5
    np.testing.assert_allclose(
        model.set_params(monotonic_cst=[1]).fit(X, y).predict(X), [1.4] * 5 + [2]
    )


@pytest.mark.parametrize(("word", "most"), [("no_interactions", 1), ("pairwise", 2)])
def test_named_interactions(word, most):
    X, y = numbers(600, 14)
    forest = StagewiseRegressor(n_estimators=30, interaction_cst=word).fit(X, y).model_.forest
    assert max(len(set(each)) for each in np.split(forest.features, forest.starts)) == most


def test_shards_agree():
    X, y = numbers(1500)
    model = StagewiseRegressor(monotonic_cst={0: 1}, interaction_cst=[[1, 2]])
    assert_same_model(fit_in_shards(model, X, y, [400])[0], model.fit(X, y))


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"monotonic_cst": {"kind": 1}}, "no meaning for column 'kind'"),
        ({"monotonic_cst": {"z": 1}}, "'z', which is no column"),
        ({"monotonic_cst": {"a": 2}}, "-1, 0 or 1"),
        ({"monotonic_cst": [1]}, "has 1 items"),
        ({"monotonic_cst": {"a": 1}}, "over two classes"),
        ({"interaction_cst": ["a", "b"]}, "lists of columns"),
        ({"interaction_cst": [["a", "z"]]}, "'z', which is no column"),
    ],
)
def test_refusals(parameters, message):
    with pytest.raises(ValueError, match=message):
        StagewiseClassifier(**parameters).fit(table(60, 0)[0], np.arange(60) % 3)
