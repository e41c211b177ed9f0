"""What the presets add to the textbook algorithm, and what they must not leak."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.metrics import log_loss
from support import TASKS, assert_same_model, estimator, mixed, numbers

import stagewise
from stagewise import StagewiseClassifier, StagewiseRegressor
from stagewise.tables.derived import Cross, Lookup

TUNED = ["fast", "balanced", "best"]


def shops(rows, seed=0):
    """The target depends on a shop, and on each pair of a shop and a product."""
    random, effects = np.random.default_rng(seed), np.random.default_rng(99).normal(size=(60, 13))
    shop, product = random.integers(0, 60, rows), random.integers(0, 12, rows)
    X = pd.DataFrame(
        {"shop": shop.astype(str), "product": product.astype(str), "x": random.normal(size=rows)}
    )
    return X, effects[shop, product] + effects[shop, 12] + random.normal(size=rows) / 2


def error(model, X, y):
    return np.mean((model.predict(X) - y) ** 2)


@pytest.mark.parametrize("name", TUNED)
@pytest.mark.parametrize("task", TASKS[:2])
@pytest.mark.parametrize("seed", range(3))
def test_noise_with_an_id_like_column_gives_the_constant(name, task, seed):
    random = np.random.default_rng(seed)
    X = pd.DataFrame(random.normal(size=(22_000, 4))).assign(
        id=random.integers(0, 700, 22_000).astype(str)
    )
    y = random.normal(size=22_000) if task == "regression" else random.random(22_000) < 0.3
    model = estimator(task, preset=name).fit(X[:2000], y[:2000])
    if task == "regression":
        assert error(model, X[2000:], y[2000:]) < 1.01 * np.mean((y[2000:] - y[:2000].mean()) ** 2)
    else:
        constant = log_loss(y[2000:], np.full(20_000, y[:2000].mean()))
        assert log_loss(y[2000:], model.predict_proba(X[2000:])) < 1.01 * constant


def test_validation_targets_reach_no_statistic():
    (X, y), (held, truth) = shops(3000), shops(500, 1)
    first, second = (
        StagewiseRegressor(n_estimators=5).fit(X, y, X_val=held, y_val=each)
        for each in (truth, truth[::-1])
    )
    assert first.model_.derivations == second.model_.derivations != ()


def test_pairs_of_categories_are_found_and_saved(tmp_path):
    StagewiseRegressor().fit(*shops(8000)).save(tmp_path / "model")
    model = stagewise.load(tmp_path / "model")
    assert any(
        isinstance(each, Lookup) and len(each.features) == 2 for each in model.model_.derivations
    )
    assert error(model, *shops(2000, 1)) < 0.33
    assert model.feature_importances_[2] < 0.05


def test_crosses_follow_an_oblique_boundary(tmp_path):
    X = np.random.default_rng(0).normal(size=(4000, 3)) * [1, 1000, 1]
    y = X[:, 0] > X[:, 1] / 1000
    StagewiseClassifier().fit(X[:1500], y[:1500]).save(tmp_path / "model")
    model, plain = (
        stagewise.load(tmp_path / "model"),
        StagewiseClassifier(preset="plain").fit(X[:1500], y[:1500]),
    )
    assert any(isinstance(each, Cross) for each in model.model_.derivations)
    assert log_loss(y[1500:], model.predict_proba(X[1500:])) < 0.7 * log_loss(
        y[1500:], plain.predict_proba(X[1500:])
    )


def test_copied_rows_do_not_validate_each_other():
    X, y = numbers(3400)
    y = y + 2 * np.random.default_rng(1).normal(size=3400)
    copies = np.tile(np.arange(400), 5)
    once, often = (
        StagewiseRegressor().fit(X[:400], y[:400]),
        StagewiseRegressor().fit(X[copies], y[copies]),
    )
    assert error(often, X[400:], y[400:]) < 1.06 * error(once, X[400:], y[400:])
    assert often.validation_metrics_["r2"] < 0.3


@pytest.mark.parametrize("task", TASKS)
def test_a_blend_s_curve_is_that_of_its_stages(task):
    (X, y), (held, truth) = mixed(900, task), mixed(400, task, seed=1)
    model = estimator(task).fit(X, y, X_val=held, y_val=truth)
    if task == "regression":
        curve = [np.mean((each - truth) ** 2) for each in model.staged_predict(held)]
    else:
        curve = [log_loss(truth, each) for each in model.staged_predict_proba(held)]
    recorded = model.history_["validation_loss"]
    assert len(model.members_) > 1 and model.n_estimators_ == recorded.argmin() + 1
    np.testing.assert_allclose(recorded[: len(curve)], curve, rtol=1e-7)


@pytest.mark.parametrize("name", TUNED)
def test_an_explicit_parameter_wins_in_every_run(name):
    X, y = numbers(1500)
    options = {"max_depth": 2, "min_samples_leaf": 30, "learning_rate": 0.3, "subsample": 1.0}
    model = StagewiseRegressor(preset=name, **options).fit(X, y)
    assert all(member.items() >= options.items() for member in [*model.members_, model.params_])
    assert model.model_.forest.split_counts.max() == 3 and model.model_.forest.counts.min() >= 30
    assert "auto" not in StagewiseRegressor(**model.params_).get_params().values()


def test_the_default_ignores_sparse_storage():
    X, y = numbers(1500)
    X[:, 2:] *= X[:, 2:] > 1.4
    dense, sparse = (StagewiseRegressor().fit(each, y) for each in (X, scipy.sparse.csr_matrix(X)))
    assert_same_model(dense, sparse)
    np.testing.assert_array_equal(sparse.predict(scipy.sparse.csr_matrix(X)), dense.predict(X))
