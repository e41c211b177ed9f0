"""SHAP values against the definition."""

import math
from functools import cache
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from support import mixed, numbers
from tasks import EVERY_TASK
from test_exports import rich, rich_model

import stagewise
from stagewise import StagewiseClassifier, StagewiseRegressor
from stagewise.inspection import shapley


def tree_game(model, tree, row):
    """The tree's players, and its expected value when only some of them are known."""
    forest, first = model.forest, model.forest.starts[tree]
    splits, leaves = model.predictor.trees.splits[first:], forest.leaves_of(tree)
    owners = [
        frozenset(model.source_columns[:, each])
        for each in forest.features[first : forest.starts[tree + 1]]
    ]

    @cache
    def cover(node):
        return (
            forest.counts[leaves][-1 - node]
            if node < 0
            else cover(splits[node]["left"]) + cover(splits[node]["right"])
        )

    @cache
    def value(known, node=0 if owners else -1):
        if node < 0:
            return forest.values[0, leaves][-1 - node]
        sides, split = [splits[node]["left"], splits[node]["right"]], first + node
        if owners[node] not in known:
            return sum(cover(side) * value(known, side) for side in sides) / cover(node)
        own = row[forest.features[split]]
        if forest.set_sizes[split]:
            return value(known, sides[int(forest.right_codes(split)[int(own)])])
        return value(
            known,
            sides[
                int(
                    forest.missing_right[split] if np.isnan(own) else own > forest.thresholds[split]
                )
            ],
        )

    return set(owners), value


def mean_difference(players, value, members):
    """Shapley's mean, over the others' orders, of the members' joint difference."""
    others, total = players - set(members), 0.0
    for size in range(len(others) + 1):
        weight = 1 / (len(others) + 1) / math.comb(len(others), size)
        for known in combinations(others, size):
            for count in range(len(members) + 1):
                for added in combinations(members, count):
                    total += (
                        weight * (-1) ** (len(members) - count) * value(frozenset(known + added))
                    )
    return total


def brute_force(estimator, X, row):
    model, columns = estimator.model_, estimator.n_features_in_
    features = estimator._features(X).read(np.array([row], np.int32))[:, 0]
    share = lambda player: np.isin(range(columns), list(player)) / len(player)  # noqa: E731
    pairs = np.zeros((columns, columns))
    for tree in range(model.stage_count):
        players, value = tree_game(model, tree, features)
        for player in players:
            pairs += np.outer(share(player), share(player)) * mean_difference(
                players, value, [player]
            )
            for other in players - {player}:
                half = mean_difference(players, value, [player, other]) / 2
                pairs += np.outer(share(player), share(other) - share(player)) * half
    return pairs


def assert_shapley(model, X, rows):
    found = stagewise.explain(model, X, interactions=True)
    np.testing.assert_allclose(stagewise.explain(model, X).values, found.values, atol=1e-12)
    for row in rows:
        expected = brute_force(model, X, row)
        np.testing.assert_allclose(found.interactions[row], expected, atol=1e-10)
        np.testing.assert_allclose(found.values[row], expected.sum(axis=1), atol=1e-10)


@settings(max_examples=12)
@given(st.integers(0, 99), st.integers(1, 12), st.sampled_from(["plain", "balanced"]))
def test_brute_force_on_gaps_labels_and_dates(seed, depth, preset):
    X, y = mixed(200, seed=seed)
    assert_shapley(
        StagewiseRegressor(preset=preset, n_estimators=2, max_depth=depth).fit(X, y),
        X,
        [0, 77, 199],
    )


def test_brute_force_on_derived_features():
    assert_shapley(rich_model("balanced"), rich(20, 1)[0], [0, 9])


@pytest.mark.parametrize("name", EVERY_TASK)
def test_values_sum_to_the_raw_score(name, preset, monkeypatch):
    monkeypatch.setattr(shapley, "MOST_TASK_ROWS", 256)
    monkeypatch.setattr(shapley, "WORK_BETWEEN_INTERRUPTS", 10**5)
    X, signal = mixed(700)
    model = EVERY_TASK[name].fit(
        X, signal - 4.5, preset=preset, learning_rate=0.4, n_iter_no_change=3
    )
    found, raw = stagewise.explain(model, X, interactions=True), model.predict_raw(X)
    assert found.feature_names == list(X) and found.values.shape == (700, 6, *raw.shape[1:])
    np.testing.assert_allclose(found.values.sum(axis=1) + found.base_values, raw, 1e-9, 1e-9)
    np.testing.assert_allclose(found.interactions, found.interactions.swapaxes(1, 2), 1e-9, 1e-9)


def test_sparse_rows_offsets_and_a_constant():
    X, y = numbers(500)
    X[np.abs(X) < 1.7] = 0
    model = StagewiseRegressor(preset="plain", max_bins=999).fit(X, y, offset=X[:, 5])
    dense, sparse = (
        stagewise.explain(model, each, offset=y) for each in (X, scipy.sparse.csr_array(X))
    )
    np.testing.assert_allclose(sparse.values, dense.values)
    np.testing.assert_allclose(
        dense.values.sum(axis=1) + dense.base_values, model.predict(X, offset=y)
    )
    constant = stagewise.explain(
        StagewiseRegressor().fit(X, np.ones(500)), X[:3], interactions=True
    )
    assert not constant.interactions.any() and constant.base_values.tolist() == [1, 1, 1]
    assert stagewise.explain(model, X[:0], offset=y[:0]).values.shape == (0, 6)


@pytest.mark.filterwarnings("ignore")
def test_the_shap_package_plots_them():
    import matplotlib.pyplot as plt
    import shap

    X, y = mixed(200, "multiclass")
    found = stagewise.explain(StagewiseClassifier(n_estimators=9).fit(X, y), X).to_shap()[:, :, 1]
    plots = [
        (shap.plots.beeswarm, found),
        (shap.plots.bar, found),
        (shap.plots.waterfall, found[0]),
    ]
    for plot, values in [
        *plots,
        (shap.plots.scatter, found[:, "size"]),
        (shap.plots.scatter, found[:, "shop"]),
    ]:
        plot(values, show=False)
        assert plt.gcf().axes[0].has_data()
        plt.close("all")
    assert (
        found[0].display_data[3] == X.shop[0] and pd.Timestamp(found[0].display_data[5]) == X.day[0]
    )


@pytest.mark.parametrize(
    "options",
    [
        {"preset": "plain", "max_depth": 5},
        {"preset": "plain", "max_depth": None, "max_leaf_nodes": 40},
        {"preset": "fast", "max_leaf_nodes": 20},
    ],
    ids=str,
)
def test_many_rows_get_what_a_few_do(options):
    """Trees are cut into pieces only for many rows."""
    X, y = mixed(5000)
    model = stagewise.StagewiseClassifier(n_estimators=4, n_jobs=1, **options)
    model.fit(X, np.digitize(y, np.quantile(y, [0.3, 0.7])))
    np.testing.assert_allclose(
        stagewise.explain(model, X).values[:60], stagewise.explain(model, X[:60]).values, atol=1e-12
    )
