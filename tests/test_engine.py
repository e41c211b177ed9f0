"""The kernels, through whole fits, against the slow reference. `test_machines` runs these again."""

import copy
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import reference
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from support import TASKS, as_target, assert_same_model, estimator, numbers

from stagewise import StagewiseRegressor
from stagewise.backends import precision
from stagewise.backends.cpu import backend, lean, workspace
from stagewise.tables import quantiles
from stagewise.tables.table import as_table

seeds = st.integers(0, 2**31)
rules = st.builds(
    reference.Rules,
    max_depth=st.sampled_from([1, 2, 4, None]),
    max_leaf_nodes=st.sampled_from([None, None, 2, 5, 9]),
    min_samples_leaf=st.sampled_from([1, 3, 11]),
    l1_regularization=st.sampled_from([0.0, 0.0, 0.37]),
    l2_regularization=st.sampled_from([0.0, 0.6, 20.0]),
    min_split_gain=st.sampled_from([0.0, 0.0, 0.83]),
    min_child_weight=st.sampled_from([0.0, 0.0, 2.1]),
)


def small_table(random, rows, columns, gaps):
    X = random.integers(0, random.integers(2, 14, columns), (rows, columns)).astype(float)
    signal = np.sin(X @ random.normal(size=columns)) + X[:, 0] / 5 + random.normal(size=rows) / 2
    X[random.random(X.shape) < gaps * random.integers(0, 2, columns)] = np.nan
    return X, signal


def assert_matches_reference(X, y, task, rules, weights=None, categorical=(), **parameters):
    model = estimator(
        task, preset="plain", categorical_features=list(categorical), **vars(rules), **parameters
    )
    scores = model.fit(X, y, weights).predict_raw(X).reshape(len(y), -1)
    expected = reference.boost(X, y, task, rules, weights, categorical)
    exact = task == "regression" and weights is None
    np.testing.assert_allclose(scores, expected, atol=1e-10 if exact else 2e-5)


@settings(max_examples=60)
@given(
    seeds, rules, st.integers(8, 150), st.integers(1, 11), st.sampled_from([0, 0.2]), st.booleans()
)
def test_regression(seed, rules, rows, columns, gaps, weighted):
    random = np.random.default_rng(seed)
    X, y = small_table(random, rows, columns, gaps)
    assert_matches_reference(
        X, y, "regression", rules, random.uniform(0.1, 3, rows) if weighted else None
    )


@settings(max_examples=40)
@given(seeds, rules, st.sampled_from(TASKS[1:]), st.sampled_from([0, 0.2]))
def test_classification(seed, rules, task, gaps):
    """Weights break exact ties between rows of a class, and a least gain ends growth on noise."""
    random = np.random.default_rng(seed)
    X, signal = small_table(random, 120, 4, gaps)
    rules.min_split_gain += 0.01
    assert_matches_reference(X, as_target(signal, task), task, rules, random.uniform(0.5, 2, 120))


@settings(max_examples=25)
@given(seeds, st.sampled_from([1, 3]), st.sampled_from([None, 4]), st.sampled_from([0, 0.2]))
def test_categories_get_the_best_of_all_subsets(seed, depth, leaves, gaps):
    random = np.random.default_rng(seed)
    X = random.integers(0, [6, 9, 4], (150, 3)).astype(float)
    y = random.normal(size=6)[X[:, 0].astype(int)] + X[:, 1] / 9 + random.normal(size=150) / 2
    X[random.random(X.shape) < gaps] = np.nan
    rules = reference.Rules(max_depth=depth, max_leaf_nodes=leaves)
    assert_matches_reference(X, y, "regression", rules, categorical=[0, 2])


@pytest.mark.parametrize("columns", [3, 13, 70])
@pytest.mark.parametrize("weighted", [False, True])
def test_many_rows_in_chunks_stripes_and_spares(columns, weighted):
    random = np.random.default_rng(columns)
    X, y = small_table(random, 21_000, columns, 0.1)
    weights = random.uniform(0.1, 3, len(y)) if weighted else None
    rules = reference.Rules(n_estimators=1, min_samples_leaf=700)
    assert_matches_reference(X, y, "regression", rules, weights, n_jobs=3)


def test_more_than_255_bins():
    X, y = numbers(700, 3)
    X[:, 2], X[::7, 0] = X[:, 2].round(), np.nan
    assert_matches_reference(X, y, "regression", reference.Rules(n_estimators=2), max_bins=65_535)


@pytest.mark.parametrize("task", TASKS[1:])
def test_coarse_gradients_cost_no_loss_and_leave_leaves_exact(task, monkeypatch):
    X, y = numbers(20_000, task=task)
    model = estimator(task, preset="plain", max_depth=1, warm_start=True)
    for stages in range(1, 16):  # One split from the same start, since near ties send fits apart.
        model.set_params(n_estimators=stages)
        with monkeypatch.context() as patch:
            patch.setattr(precision, "COARSE_FROM_ROWS", 10**9)
            fine = copy.copy(model).fit(X, y).history_["training_loss"][-1]
        coarse = model.fit(X, y).history_["training_loss"][-1]
        assert coarse == pytest.approx(fine, rel=1e-7 if stages == 1 else 1e-5)


@pytest.mark.parametrize("size", [{"max_depth": 7}, {"max_depth": None, "max_leaf_nodes": 40}])
def test_a_full_pool_and_small_batches_change_nothing(size, monkeypatch):
    X, y = numbers(3000)
    roomy = StagewiseRegressor(preset="plain", n_estimators=3, max_features=0.5, **size).fit(X, y)
    monkeypatch.setattr(workspace, "POOL_BYTES", 1)
    monkeypatch.setattr(workspace, "BATCH_BYTES", 1)
    assert_same_model(roomy, StagewiseRegressor(**roomy.get_params()).fit(X, y))


@settings(max_examples=25)
@given(
    seeds,
    st.sampled_from([1, 5, 255, 257, 900]),
    st.sampled_from([2, 7, None]),
    st.sampled_from([255, 2000]),
)
def test_the_predictor_follows_the_splits(seed, rows, depth, max_bins):
    """Small and large trees, one- and two-byte codes, and sets of few and of many categories."""
    random = np.random.default_rng(seed)

    def table(size):
        values = {"x": random.normal(size=size), "z": random.choice([-np.inf, 0, 1, np.nan], size)}
        labels = {
            name: random.integers(0, count, size).astype(str)
            for name, count in [("few", 200), ("many", 400)]
        }
        return pd.DataFrame(values | labels).mask(random.random((size, 4)) < 0.05)

    X, new = table(4000), table(rows)
    y = np.sin(40 * X.x.fillna(0)) * 3 + random.normal(size=len(X))
    fitted = StagewiseRegressor(
        preset="plain", n_estimators=4, max_depth=depth, max_bins=max_bins
    ).fit(X, y)
    model = fitted.model_
    features = model.schema.features(as_table(new)).read(np.arange(rows, dtype=np.int32))
    np.testing.assert_array_equal(fitted.predict(new), reference.walk(model, features)[0])
    assert np.mean((fitted.predict(X) - y) ** 2) == pytest.approx(
        fitted.history_["training_loss"][-1]
    )


@settings(max_examples=20)
@given(
    seeds,
    st.sampled_from(TASKS),
    st.sampled_from([60, 5000, 20_000]),
    st.sampled_from([3, None]),
    st.sampled_from([4, 255, 600]),
)
def test_sparse_input_gives_the_dense_model(seed, task, rows, depth, max_bins):
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, 21)).round(random.integers(0, 4))
    X[random.random(X.shape) < 0.01] = np.nan
    X[random.random(X.shape) > random.choice([0, 0.002, 0.05, 0.1, 0.6], 21)] = 0
    y = as_target(
        np.nan_to_num(X, nan=2) @ random.normal(size=21) + random.normal(size=rows) / 9, task
    )
    options = {
        "n_estimators": 2,
        "max_depth": depth,
        "max_bins": max_bins,
        "subsample": 0.9,
        "max_features": 0.8,
    }
    with mock.patch.object(quantiles, "LARGEST_SAMPLE", 8000):
        dense = estimator(task, preset="plain", n_jobs=3, **options).fit(X, y)
        sparse = estimator(task, **dense.get_params()).fit(scipy.sparse.csr_array(X), y)
    assert_same_model(dense, sparse)
    np.testing.assert_array_equal(
        sparse.predict_raw(scipy.sparse.coo_matrix(X)), dense.predict_raw(X)
    )
    np.testing.assert_array_equal(sparse.apply(scipy.sparse.csr_array(X[:3])), dense.apply(X[:3]))


@settings(max_examples=25)
@given(seeds, rules, st.sampled_from([1, 3, 5]), st.sampled_from([0, 0.2]))
def test_symmetric_trees_take_the_split_whose_gains_sum_highest(seed, rules, depth, gaps):
    random = np.random.default_rng(seed)
    X, y = small_table(random, 90, 10, gaps)
    rules.max_depth, rules.max_leaf_nodes, rules.l2_regularization = depth, None, 0.0
    model = StagewiseRegressor(subsample=1.0, max_features=None, **vars(rules)).fit(X, y)
    assert model.members_[0]["symmetric"]
    expected = reference.boost(X, y, "regression", rules, grow=reference.grow_symmetric)
    np.testing.assert_allclose(model.predict(X), expected[:, 0], atol=1e-10)


def test_vector_leaves_hold_each_class_s_newton_step():
    X, y = numbers(500, task="multiclass")
    model = estimator(
        "multiclass", n_estimators=1, learning_rate=1, subsample=1.0, l2_regularization=2
    ).fit(X, y)
    leaves, shares = model.apply(X)[:, 0, 0], np.bincount(y) / len(y)
    residuals = np.array([np.bincount(leaves, (y == label) - shares[label]) for label in range(3)])
    steps = residuals / (np.outer(shares * (1 - shares), np.bincount(leaves)) + 2)
    np.testing.assert_allclose(model.model_.forest.values, steps, atol=1e-6)


def test_categories_too_small_to_place_stay_together():
    random = np.random.default_rng(0)
    labels = np.concatenate([np.repeat(np.arange(1, 300), 3), np.repeat([400, 401, np.nan], 200)])
    y = random.normal(size=len(labels)) + 5 * (labels == 400) - 5 * np.isnan(labels)
    options = {"n_estimators": 4, "min_samples_leaf": 20, "categorical_features": [0]}
    model = StagewiseRegressor(preset="plain", **options).fit(labels[:, None], y)
    predictions, leaves = model.predict(labels[:, None]), model.apply(labels[:, None])
    assert len(set(predictions[labels < 300])) == 1 and len(set(predictions)) == 4
    counts = np.concatenate([np.bincount(each) for each in leaves.T])
    np.testing.assert_array_equal(counts, model.model_.forest.counts)


def labelled_table(rows):
    """More than a block of one-byte features, and features of two bytes of both kinds."""
    X, y = numbers(rows, 70)
    frame = pd.DataFrame(X).add_prefix("c").mask(X > 1.5).assign(same=1.0)
    for name, count in (("few", 9), ("many", 300), ("more", 700)):
        codes = np.random.default_rng(count).integers(0, count, rows)
        frame[name], y = codes.astype(str), y + codes % 3
    return frame, y


@pytest.mark.parametrize(
    "options",
    [
        {"max_depth": 5},
        {"max_depth": 10, "max_bins": 400},
        {"max_depth": None, "max_leaf_nodes": 21},
        {"preset": "balanced", "subsample": 1.0},
    ],
    ids=str,
)
def test_how_codes_are_held_and_leaves_found_changes_nothing(options, monkeypatch):
    X, y = labelled_table(3000)
    model = StagewiseRegressor(**{"preset": "plain", "n_estimators": 4} | options)
    monkeypatch.setattr(backend, "MOST_SWEPT_SPLITS", np.inf)
    expected = copy.deepcopy(model.fit(X, y))
    monkeypatch.setattr(lean, "CODES_PER_SLAB", 1)
    for least_lean, most_swept in ((np.inf, -1), (0, -1), (0, np.inf)):
        monkeypatch.setattr(lean, "LEAN_FROM_CODES", least_lean)
        monkeypatch.setattr(backend, "MOST_SWEPT_SPLITS", most_swept)
        assert_same_model(model.fit(X, y), expected)
    if model.preset == "plain":
        error = np.mean((model.predict(X) - y) ** 2)
        assert model.history_["training_loss"][-1] == pytest.approx(error)


@pytest.mark.parametrize("task", TASKS)
def test_cells_that_outgrow_a_narrow_word(task):
    """Most rows share a bin, so that its sums must be moved out again and again."""
    X, y = numbers(30_000, task=task)
    X = np.where(X > 1, X, 0)
    fitted = estimator(task, preset="plain", n_estimators=2, n_jobs=1).fit(X, y)
    leaves = fitted.apply(X).reshape(len(X), -1)
    counts = np.concatenate([np.bincount(each) for each in leaves.T])
    np.testing.assert_array_equal(fitted.model_.forest.counts, counts)
    with mock.patch.object(precision.Spread, "is_even", return_value=False):
        exact = copy.deepcopy(fitted).fit(X, y)
    np.testing.assert_allclose(
        fitted.history_["training_loss"], exact.history_["training_loss"], 1e-3
    )


@pytest.mark.parametrize("leaves", [256, 257, 600, 2049, 8192, 8193])
def test_large_trees_lead_each_row_to_its_leaf(leaves):
    X, y = numbers(9000)
    model = StagewiseRegressor(
        preset="plain", n_estimators=1, max_depth=None, max_leaf_nodes=leaves
    )
    found = model.fit(X, y, X_val=X, y_val=y).apply(X)[:, 0]
    np.testing.assert_array_equal(np.bincount(found), model.model_.forest.counts)
    assert found.max() == leaves - 1
    np.testing.assert_array_equal(model.predict(X)[::90], list(map(model.predict_one, X[::90])))
    np.testing.assert_array_equal(model.predict(X), next(model.staged_predict(X)))
    np.testing.assert_allclose(model.history_["training_loss"], model.history_["validation_loss"])
