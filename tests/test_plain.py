"""`preset="plain"` is the textbook algorithm."""

import numpy as np
import pytest
from sklearn.ensemble import GradientBoostingClassifier, GradientBoostingRegressor
from sklearn.metrics import log_loss
from support import TASKS, estimator, numbers

from stagewise import StagewiseClassifier, StagewiseRegressor

X_WORKED, Y_WORKED = [[1], [2], [3], [4]], [1, 2, 6, 7]


def worked(rate):
    return StagewiseRegressor(preset="plain", n_estimators=2, max_depth=1, learning_rate=rate).fit(
        X_WORKED, Y_WORKED
    )


def test_worked_example_at_half_rate():
    model = worked(0.5)
    stages = [stage.tolist() for stage in model.staged_predict(X_WORKED)]
    assert stages == [[2.75, 2.75, 5.25, 5.25], [2.125, 2.125, 5.875, 5.875]]
    assert (4 * model.history_["training_loss"]).tolist() == [7.25, 2.5625]
    assert model.history_["validation_loss"] is None
    assert model.predict([[2.5], [np.nextafter(2.5, 3)]]).tolist() == [2.125, 5.875]


def test_worked_example_at_full_rate_breaks_its_tie_low():
    model = worked(1)
    assert model.model_.forest.thresholds.tolist() == [2.5, 1.5]
    np.testing.assert_allclose(model.predict(X_WORKED), [1, 5 / 3, 20 / 3, 20 / 3], rtol=1e-15)


def test_a_tie_goes_to_the_first_column():
    x = np.arange(40.0)
    X = np.column_stack([x % 2, *[x // 10] * 2, *[-x] * 20])
    model = StagewiseRegressor(preset="plain", n_estimators=1, max_depth=1).fit(X, (x >= 20) / 3)
    assert model.model_.forest.features.tolist() == [1]


def test_defaults():
    model = StagewiseRegressor(preset="plain", max_leaf_nodes=31).fit(*numbers(200))
    expected = {"n_estimators": 100, "learning_rate": 0.1, "max_depth": 3, "min_samples_leaf": 1}
    assert model.params_.items() >= (expected | {"l2_regularization": 0, "max_bins": 255}).items()
    assert "auto" not in model.params_.values()


@pytest.mark.parametrize(
    "options",
    [{}, {"max_depth": 6, "min_samples_leaf": 9}, {"max_depth": None, "max_leaf_nodes": 12}],
)
@pytest.mark.parametrize("rows", [300, 20_000])
def test_training_loss_matches_scikit_learn(options, rows):
    X, y = numbers(rows)
    X = (X * 25).round().clip(-120, 120)
    ours = StagewiseRegressor(preset="plain", n_estimators=25, **options).fit(X, y)
    theirs = GradientBoostingRegressor(n_estimators=25, **options).fit(X, y)
    np.testing.assert_allclose(ours.history_["training_loss"], theirs.train_score_, rtol=1e-9)


def test_the_first_binary_stage_matches_scikit_learn():
    X, y = numbers(250, task="binary")
    ours = StagewiseClassifier(preset="plain", n_estimators=1, max_depth=2).fit(X, y)
    theirs = GradientBoostingClassifier(n_estimators=1, max_depth=2).fit(X, y)
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-7)


@pytest.mark.parametrize("task", TASKS[1:])
def test_history_is_the_log_loss(task):
    X, y = numbers(1000, task=task)
    weights = np.random.default_rng(0).uniform(1, 9, 1000)
    model = estimator(task, preset="plain", n_estimators=6).fit(X, y, weights)
    expected = [log_loss(y, each, sample_weight=weights) for each in model.staged_predict_proba(X)]
    np.testing.assert_allclose(model.history_["training_loss"], expected, rtol=1e-7)


def test_leaves_hold_min_samples_leaf_exactly():
    X, y = numbers(30_000, task="binary")
    model = StagewiseClassifier(preset="plain", n_estimators=3, max_depth=None, min_samples_leaf=37)
    leaves = model.fit(X, y, np.random.default_rng(0).uniform(1, 9, len(y))).apply(X)
    assert min(np.bincount(leaves[:, stage, 0]).min() for stage in range(3)) == 37


def test_sampling_acts():
    X, y = numbers(4000)
    rows = StagewiseRegressor(preset="plain", n_estimators=1, subsample=0.5).fit(
        X, y, 2 + X[:, 0] % 1
    )
    assert 1850 < rows.model_.forest.counts.sum() < 2150
    columns = StagewiseRegressor(preset="plain", n_estimators=600, max_depth=1, max_features=1).fit(
        X, y
    )
    assert np.bincount(columns.model_.forest.features).min() > 70
