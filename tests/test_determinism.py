"""The same data and parameters give the same bits, however the work is divided."""

import numpy as np
import pytest
import scipy.sparse
from support import TASKS, assert_same_model, estimator, fit_in_shards, mixed, numbers

from stagewise.tables import quantiles

SHAPES = {
    "level-wise": {
        "preset": "plain",
        "n_estimators": 4,
        "max_depth": 6,
        "subsample": 0.7,
        "max_features": 0.6,
    },
    "best-first": {"preset": "plain", "n_estimators": 4, "max_depth": None, "max_leaf_nodes": 25},
    "default": {"learning_rate": 0.5, "n_iter_no_change": 2},
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("task", TASKS)
def test_threads(task, shape):
    X, y = mixed(40_000, task)
    one, *others = (
        estimator(task, n_jobs=threads, **SHAPES[shape]).fit(X, y) for threads in (1, 2, 7)
    )
    for other in others:
        assert_same_model(one, other)
        np.testing.assert_array_equal(
            one.history_["training_loss"], other.history_["training_loss"]
        )
        np.testing.assert_array_equal(one.predict_raw(X), other.predict_raw(X))


@pytest.mark.parametrize("shape", SHAPES)
def test_stages_of_many_rows_end_at_the_prediction(shape):
    X, y = numbers(140_000, task="multiclass")
    model = estimator("multiclass", n_jobs=2, **SHAPES[shape]).fit(X[:500], y[:500])
    *_, last = model.staged_predict_proba(X)
    np.testing.assert_array_equal(last, model.predict_proba(X))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("task", TASKS)
def test_two_shards(task, shape, monkeypatch):
    monkeypatch.setattr(quantiles, "LARGEST_SAMPLE", 6000)
    X, y = mixed(24_000, task)
    X["rare"] = np.where(np.arange(len(y)) % 5000 == 4999, np.arange(len(y)), 0)
    X["street"] = (np.arange(len(y)) * 7919 % 301).astype(str)
    X["noise"] = np.random.default_rng(1).normal(size=len(y))
    weights = np.random.default_rng(0).choice([0, 1, 2.7], len(y))
    whole = estimator(task, **SHAPES[shape]).fit(X, y, weights)
    for shard in fit_in_shards(
        estimator(task, **SHAPES[shape]), X, y, [7001], sample_weight=weights
    ):
        assert_same_model(whole, shard)
        assert shard.model_.schema.meanings == whole.model_.schema.meanings


@pytest.mark.parametrize("container", [np.asarray, scipy.sparse.csr_array])
def test_empty_and_sorted_shards(container):
    X, y = numbers(900, task="multiclass")
    X, y = container(np.where(X > 1.3, X, 0)[np.argsort(y)]), np.sort(y)
    model = estimator("multiclass", **SHAPES["level-wise"])
    for shard in fit_in_shards(model, X, y, [0, 100]):
        assert_same_model(model.fit(X, y), shard)


def test_the_seed_matters():
    X, y = numbers(500)
    first, second = (estimator("regression", random_state=seed).fit(X, y) for seed in (0, 1))
    assert not np.array_equal(first.predict(X), second.predict(X))
