"""Stopping, refitting, and the ways to watch, limit, continue and resume a fit."""

import io
import itertools
import sys

import numpy as np
import pytest
from sklearn.metrics import mean_absolute_error, roc_auc_score
from support import TASKS, assert_same_model, estimator, finish, mixed, numbers, start_python

import stagewise
from stagewise import Checkpoint, StagewiseClassifier, StagewiseRegressor
from stagewise.runtime.collective import Collective
from stagewise.training import monitor, progress
from stagewise.training.split import choose_validation, number_groups


def halves(task="regression", rows=1200):
    X, y = numbers(rows, task=task)
    return (X[::2], y[::2]), {"X_val": X[1::2], "y_val": y[1::2]}


def test_the_best_stage_is_kept_throughout(preset, tmp_path):
    training, held = halves()
    model = StagewiseRegressor(
        preset=preset, n_estimators=400, learning_rate=0.5, n_iter_no_change=7
    )
    curve = model.fit(*training, **held).history_["validation_loss"]
    assert model.n_estimators_ == curve.argmin() + 1 == len(curve) - 7
    model.save(tmp_path / "model")
    stages = list(stagewise.load(tmp_path / "model").staged_predict(held["X_val"]))
    np.testing.assert_array_equal(stages[-1], model.predict(held["X_val"]))
    np.testing.assert_allclose(
        [np.mean((each - held["y_val"]) ** 2) for each in stages], curve[:-7]
    )
    assert model.validation_metrics_["rmse"] == pytest.approx(np.sqrt(curve.min()))


def test_a_number_of_stages_is_exact_and_uses_all_rows(preset):
    model = StagewiseRegressor(preset=preset, n_estimators=17, subsample=1.0).fit(*numbers(300))
    assert model.n_estimators_ == 17 and model.model_.forest.counts.sum() == 17 * 300
    assert model.validation_metrics_ is None


def test_the_default_validates_on_unseen_rows_and_then_uses_all():
    X, y = numbers(6000)
    model = StagewiseRegressor(subsample=1.0).fit(X[:3000], y[:3000])
    assert model.model_.forest.counts.sum() == 3000 * len(model.model_.forest.split_counts)
    test_error = np.sqrt(np.mean((model.predict(X[3000:]) - y[3000:]) ** 2))
    assert 0.85 * test_error < model.validation_metrics_["rmse"] < 1.3 * test_error


@pytest.mark.parametrize(
    "scoring",
    ["roc_auc", roc_auc_score, lambda model, X, y: roc_auc_score(y, model.decision_function(X))],
)
def test_scoring(scoring):
    training, held = halves("binary")
    model = StagewiseClassifier(scoring=scoring, learning_rate=0.4, n_iter_no_change=5).fit(
        *training, **held
    )
    achieved = roc_auc_score(held["y_val"], model.predict_proba(held["X_val"])[:, 1])
    assert achieved == pytest.approx(model.history_["validation_score"].max())


def test_a_metric_that_is_better_when_lower():
    training, held = halves()
    by_name, by_function = (
        StagewiseRegressor(scoring=each, learning_rate=0.4, n_iter_no_change=5).fit(
            *training, **held
        )
        for each in ("neg_mean_absolute_error", mean_absolute_error)
    )
    assert_same_model(by_name, by_function)


def test_a_scorer_gets_the_users_own_rows():
    X, y = mixed(300, "binary")
    labels, seen = np.array(["no", "yes"])[y], []

    def scorer(model, rows, truth):
        seen.append(labels[rows.index].tolist() == truth.tolist())
        return np.mean(model.predict(rows) == truth)

    StagewiseClassifier(scoring=scorer, n_iter_no_change=2).fit(X, labels, np.arange(300) % 3)
    assert seen and all(seen)


class TestSplit:
    def choose(self, rows, classes=None, groups=None, times=None):
        classes = np.zeros(rows, int) if classes is None else classes
        groups = None if groups is None else number_groups(groups, Collective())
        return choose_validation(classes, groups, times, 0.2, 0, Collective())

    def test_classes_are_held_out_in_proportion(self):
        classes = np.random.default_rng(0).permutation(np.repeat(range(4), [900, 90, 10, 1]))
        assert np.bincount(classes[self.choose(1001, classes=classes)], minlength=4).tolist() == [
            180,
            18,
            2,
            0,
        ]

    def test_groups_stay_whole(self):
        groups = np.random.default_rng(0).zipf(1.5, 2000)
        held = self.choose(2000, groups=groups)
        assert 0.05 < held.mean() < 0.5 and not set(groups[held]) & set(groups[~held])

    def test_the_latest_rows_validate(self):
        times = np.random.default_rng(0).integers(0, 50, 1000).astype(float)
        held = self.choose(1000, times=times)
        assert times[held].min() > times[~held].max() and 0.18 < held.mean() < 0.22

    def test_groups_keep_a_fit_from_rewarding_memory(self):
        random = np.random.default_rng(0)
        groups = np.repeat(np.arange(200), 10)
        X, y = random.normal(size=(200, 4))[groups], random.normal(size=200)[groups]
        assert (
            StagewiseRegressor().fit(X, y, groups=groups.astype(str)).validation_metrics_["r2"]
            < 0.1
        )

    def test_time_takes_dates(self):
        X, y = mixed(500)
        assert_same_model(
            *(StagewiseRegressor().fit(X, y, time=each) for each in (X.day, X.day.astype(str)))
        )


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("rows", [3, 6, 25])
def test_tiny_tables(task, rows):
    X, y = np.arange(rows)[:, None], np.arange(rows) * (2 if task == "binary" else 3) // rows
    assert estimator(task).fit(X, y).score(X, y) > 0.7


def test_callbacks_hear_each_stage_and_can_stop():
    heard = []
    model = StagewiseRegressor(n_estimators=50)
    model.fit(*numbers(200), callbacks=[heard.append, lambda stage: stage.number == 9])
    assert model.n_estimators_ == 9 and [stage.number for stage in heard] == list(range(1, 10))
    assert [stage.training_loss for stage in heard] == model.history_["training_loss"].tolist()


def test_a_failed_fit_leaves_the_estimator_as_it_was():
    X, y = numbers(200, task="binary")
    model = StagewiseClassifier(n_estimators=5).fit(X, y)
    before = model.predict(X)
    with pytest.raises(ZeroDivisionError):
        model.fit(X[:, :2], y + 5, callbacks=[lambda stage: 1 / 0])
    np.testing.assert_array_equal(model.predict(X), before)


@pytest.mark.parametrize("n_estimators", ["auto", 500])
def test_time_limit(n_estimators, monkeypatch):
    """On a clock that advances a second each time it is read."""
    clock = itertools.count()
    monkeypatch.setattr(monitor.time, "monotonic", lambda: next(clock))
    model = StagewiseRegressor(n_estimators=n_estimators, time_limit=100).fit(*numbers(2000))
    assert next(clock) < 110 and 5 < model.n_estimators_ <= 100


@pytest.mark.parametrize("task", TASKS)
def test_a_warm_start_equals_one_longer_fit(preset, task, tmp_path):
    X, y = mixed(500, task)
    estimator(task, preset=preset, n_estimators=6, subsample=0.6, learning_rate=0.2).fit(X, y).save(
        tmp_path / "model"
    )
    continued = (
        stagewise.load(tmp_path / "model").set_params(warm_start=True, n_estimators=15).fit(X, y)
    )
    whole = estimator(task, preset=preset, n_estimators=15, subsample=0.6, learning_rate=0.2).fit(
        X, y
    )
    assert_same_model(continued, whole)
    np.testing.assert_array_equal(
        continued.history_["training_loss"], whole.history_["training_loss"]
    )
    with pytest.raises(ValueError, match="at least the 15 stages"):
        continued.set_params(n_estimators=3).fit(X, y)


@pytest.mark.parametrize(
    ("phase", "options"), [("fit", {"preset": "plain"}), ("search", {}), ("fit", {})]
)
def test_a_killed_fit_resumes_to_the_same_model(phase, options, tmp_path):
    path = tmp_path / "checkpoint"
    code = f"""
        import os, stagewise, support
        die = lambda stage: os._exit(0) if (stage.phase, stage.number) == ({phase!r}, 12) else None
        callbacks = [stagewise.Checkpoint({str(path)!r}, every=1), die]
        X, y = support.mixed(600, "multiclass")
        support.estimator("multiclass", **{options}).fit(X, y, callbacks=callbacks)
        raise SystemExit("not killed")
    """
    finish(start_python(code))
    X, y = mixed(600, "multiclass")
    assert stagewise.load(path).predict_proba(X).shape == (600, 3)
    resumed = estimator("multiclass", **options).fit(X, y, callbacks=[Checkpoint(path)])
    assert_same_model(resumed, estimator("multiclass", **options).fit(X, y))
    with pytest.raises(ValueError, match="not a checkpoint of this fit"):
        estimator("multiclass", **options).fit(X, y[::-1], callbacks=[Checkpoint(path)])


@pytest.mark.parametrize(
    ("verbose", "terminal", "shown"),
    [("auto", True, True), ("auto", False, False), (True, False, True), (False, True, False)],
)
def test_progress(verbose, terminal, shown, monkeypatch):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    StagewiseRegressor(n_estimators=3, verbose=verbose).fit(*numbers(100))
    assert ("1/3 loss" in stream.getvalue() and "validation none" in stream.getvalue()) == shown
