"""The estimators' own interface, and their place in scikit-learn."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sklearn
from scipy.special import expit, softmax
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.inspection import partial_dependence, permutation_importance
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import TASKS, assert_same_model, estimator, mixed, numbers

from stagewise import StagewiseClassifier, StagewiseRegressor


def _relative_weights(_estimator):
    reason = "weights are relative, and min_samples_leaf counts rows"
    return {
        f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")
    }


with warnings.catch_warnings():
    warnings.filterwarnings("ignore", ".*does not inherit from")
    each_check = parametrize_with_checks(
        [StagewiseRegressor(), StagewiseClassifier()], expected_failed_checks=_relative_weights
    )


@each_check
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_grid_search_over_a_pipeline_in_parallel():
    X, y = numbers(300)
    pipeline = make_pipeline(StandardScaler(), StagewiseRegressor(n_estimators=40))
    search = GridSearchCV(
        pipeline, {"stagewiseregressor__learning_rate": [1e-4, 0.2]}, n_jobs=2, cv=2
    )
    assert search.fit(X, y).best_params_ == {"stagewiseregressor__learning_rate": 0.2}


def test_metadata_routing():
    X, y = numbers(300)
    weights = np.arange(300.0)
    with sklearn.config_context(enable_metadata_routing=True):
        model = StagewiseRegressor(n_estimators=5).set_fit_request(sample_weight="importance")
        pipeline = make_pipeline(clone(model.set_score_request(sample_weight=False)))
        results = cross_validate(
            pipeline, X, y, params={"importance": weights}, cv=2, return_estimator=True
        )
    expected = StagewiseRegressor(n_estimators=5).fit(X[150:], y[150:], weights[150:])
    assert_same_model(results["estimator"][0][-1], expected)


def test_inspection_and_calibration():
    X, y = numbers(400, task="binary")
    model = StagewiseClassifier(n_estimators=30).fit(X, y)
    assert permutation_importance(model, X, y, random_state=0).importances_mean.argmax() == 0
    assert np.ptp(partial_dependence(model, X, [0], grid_resolution=5)["average"]) > 0.1
    assert CalibratedClassifierCV(model, cv=2).fit(X, y).score(X, y) > 0.7


def test_pickle_and_repr():
    X, y = mixed(200)
    model = StagewiseRegressor(n_estimators=4).fit(X, y)
    expected = model.predict(X)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), expected)
    assert repr(model) == "StagewiseRegressor(n_estimators=4)"
    assert model.score(X, y, np.arange(200)) == pytest.approx(
        r2_score(y, expected, sample_weight=np.arange(200))
    )


@pytest.mark.parametrize("task", TASKS)
def test_raw_scores_stages_and_leaves_agree(task):
    X, y = mixed(300, task)
    model = estimator(task, preset="plain", n_estimators=7).fit(X, y)
    raw, forest = model.predict_raw(X), model.model_.forest
    assert (
        model.apply(X).shape
        == {"regression": (300, 7), "binary": (300, 7, 1), "multiclass": (300, 7, 3)}[task]
    )
    counts = np.concatenate([np.bincount(leaves) for leaves in model.apply(X).reshape(300, -1).T])
    np.testing.assert_array_equal(counts, forest.counts)
    np.testing.assert_array_equal(list(model.staged_predict(X))[-1], model.predict(X))
    if task != "regression":
        expected = (
            softmax(raw, 1) if task == "multiclass" else np.column_stack([expit(-raw), expit(raw)])
        )
        np.testing.assert_allclose(model.predict_proba(X), expected)


def test_importances_are_by_column():
    X, _ = mixed(500)
    importances = (
        StagewiseRegressor(preset="plain")
        .fit(X, X.day.dt.month + X.day.dt.day)
        .feature_importances_
    )
    assert (
        importances.shape == (6,)
        and importances[-1] > 0.99
        and importances.sum() == pytest.approx(1)
    )


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("preset", "quick"),
        ("loss", "log_loss"),
        ("n_estimators", 0),
        ("n_estimators", 2.5),
        ("n_estimators", True),
        ("learning_rate", -1),
        ("learning_rate", np.nan),
        ("max_depth", 60),
        ("max_leaf_nodes", 1),
        ("max_leaf_nodes", 10**9),
        ("min_samples_leaf", 0),
        ("l1_regularization", -1),
        ("l2_regularization", np.inf),
        ("subsample", 1.5),
        ("max_features", "half"),
        ("max_bins", 65_536),
        ("categorical_features", ["x"]),
        ("categorical_features", "x"),
        ("scoring", "auc"),
        ("validation_fraction", 1),
        ("random_state", -1),
        ("n_jobs", 0),
        ("device", "tpu"),
        ("time_limit", 0),
    ],
)
def test_a_bad_parameter_is_named(name, value):
    with pytest.raises(ValueError, match=name):
        StagewiseRegressor(**{name: value}).fit(*numbers(20))


def test_a_misspelt_parameter():
    with pytest.raises(TypeError, match="max_dept"):
        StagewiseRegressor(max_dept=3)
    with pytest.raises(ValueError, match="Did you mean 'max_depth'"):
        StagewiseRegressor().set_params(max_dept=3)


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        ([1, 2], [1, 2], "Reshape"),
        (np.ones((2, 2, 2)), [1, 2], r"shape \(2, 2, 2\)"),
        ([[1, 2], [3]], [1, 2], "differ in length"),
        ([[1], [2]], np.ones((2, 2, 2)), "one value for each row"),
        ([[1], [2]], ["a", "b"], "y: .*row 0 holds 'a'"),
        ([[1], [2]], [1, 1e200], "y is beyond"),
        (b"data.csv", [1], "must be an array"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), [1], "more than one column named 'a'"),
        (pd.DataFrame({"a": [[1], [2]]}), [1, 2], "column 'a': each cell"),
        (scipy.sparse.csr_array((1, 2**25)), [1], "limits"),
    ],
)
def test_bad_data_is_named(X, y, message):
    with pytest.raises(ValueError, match=message):
        StagewiseRegressor().fit(X, y)


@pytest.mark.parametrize(
    "y", [np.linspace(0, 1, 50_000), np.arange(50_000), np.arange(50_000) % 5000]
)
def test_a_continuous_target_is_no_classes(y):
    with pytest.raises(ValueError, match="StagewiseRegressor"):
        StagewiseClassifier().fit(np.ones((50_000, 1)), y)


def test_validation_arguments_are_checked():
    X, y = numbers(50, task="binary")
    for arguments, message in [
        ({"X_val": X}, "y_val"),
        ({"y_val": y}, "X_val"),
        ({"X_val": X, "y_val": y + 1}, "y_val has a class"),
    ]:
        with pytest.raises(ValueError, match=message):
            StagewiseClassifier().fit(X, y, **arguments)
