"""What each task promises its users."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats
from sklearn.metrics import log_loss, r2_score
from support import assert_same_model, fit_in_shards, mixed, numbers
from tasks import EVERY_TASK, asymmetric, logistic

import stagewise
from stagewise import StagewiseClassifier, StagewiseRanker, StagewiseRegressor, StagewiseSurvival

RANDOM = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def same_draws_in_any_order():
    RANDOM.bit_generator.state = np.random.default_rng(0).bit_generator.state


def reloaded(model, folder):
    model.save(folder / "model")
    return stagewise.load(folder / "model")


def uneven_noise(rows, seed):
    """The noise follows a column that the mean does not."""
    X, signal = numbers(rows, seed=seed)
    return X, signal + np.random.default_rng(seed + 9).normal(size=rows) * 2 * (X[:, 4] > 0)


def test_quantiles_are_ordered_as_asked_and_cover(preset):
    (X, y), (new, truth) = uneven_noise(3000, 0), uneven_noise(4000, 1)
    model = StagewiseRegressor(preset=preset, loss="quantile", quantile=[0.75, 0.25, 0.5]).fit(X, y)
    found = model.predict(np.vstack([new, 5 * new]))
    assert np.all((found[:, 1] <= found[:, 2]) & (found[:, 2] <= found[:, 0]))
    np.testing.assert_allclose(
        (truth[:, None] <= found[:4000]).mean(0), [0.75, 0.25, 0.5], atol=0.06
    )


@pytest.mark.parametrize("loss", ["absolute_error", "huber"])
def test_robust_losses_ignore_outliers(loss):
    X, y = numbers(4000)
    spoiled = np.where(np.arange(2000) % 20, y[:2000], 1e6)
    assert StagewiseRegressor(loss=loss).fit(X[:2000], spoiled).score(X[2000:], y[2000:]) > 0.8


@pytest.mark.parametrize("level", [0.3, 0.5, 0.9])
def test_a_quantile_leaves_a_common_value(level):
    X = np.arange(1000.0)[:, None] % 10
    y = np.select([X[:, 0] == 0, X[:, 0] == 9], [-5.0, 7.0])
    model = StagewiseRegressor(loss="quantile", quantile=level).fit(X, y)
    np.testing.assert_allclose(model.predict(X), y, atol=0.05)


@pytest.mark.parametrize("loss", ["poisson", "tweedie", "squared_error"])
def test_exposure_gives_a_rate(loss, preset, tmp_path):
    X, exposure = RANDOM.integers(0, 2, (6000, 1)), RANDOM.uniform(0, 20, 6000).round()
    y = RANDOM.poisson((0.1 + 0.4 * X[:, 0]) * exposure)
    model = StagewiseRegressor(preset=preset, loss=loss).fit(X, y, exposure=exposure)
    model = reloaded(model, tmp_path)
    np.testing.assert_allclose(model.predict([[0], [1]]), [0.1, 0.5], rtol=0.1)
    np.testing.assert_allclose(model.predict(X, exposure=exposure), model.predict(X) * exposure)


def test_an_offset_of_log_exposure_is_the_same_fit():
    (X, signal), exposure = numbers(500), RANDOM.uniform(0.5, 2, 500)
    y, model = RANDOM.poisson(np.exp(signal / 2) * exposure), StagewiseRegressor(loss="poisson")
    model.set_params(preset="plain", n_estimators=5)
    expected = model.fit(X, y, exposure=exposure).predict(X, exposure=exposure)
    model.fit(X, y, offset=np.log(exposure))
    np.testing.assert_allclose(model.predict(X, offset=np.log(exposure)), expected, 1e-5)


def test_an_offset_is_a_starting_score_and_is_needed_again(preset, tmp_path):
    (X, y), offset = numbers(500), RANDOM.integers(-50, 50, 500)
    y = np.round(y * 64) / 64
    model = reloaded(StagewiseRegressor(preset=preset).fit(X, y + offset, offset=offset), tmp_path)
    expected = StagewiseRegressor(preset=preset).fit(X, y).predict(X) + offset
    np.testing.assert_allclose(model.predict(X, offset=offset), expected, atol=1e-6)
    with pytest.raises(ValueError, match="needs offset"):
        model.predict(X)


@pytest.mark.parametrize("name", EVERY_TASK)
def test_every_loss_takes_an_offset_and_validation_rows(name):
    (X, signal), task = numbers(600), EVERY_TASK[name]
    y, more = task.data(signal)
    width = task.fit(X, signal, n_estimators=1).model_.loss.outputs
    more["offset"] = np.tile(X[:, 5:] / 9, 1 if name == "ordinal" else width)
    held = {f"{key}_val": each[400:] for key, each in (more | {"X": X, "y": y}).items()}
    model = task.estimator().fit(
        X[:400], y[:400], **{key: each[:400] for key, each in more.items()}, **held
    )
    measured = model.score(X[400:], y[400:], **{key: each[400:] for key, each in more.items()})
    assert measured in map(pytest.approx, model.validation_metrics_.values())


def test_targets_of_unlike_scales_are_each_fitted(preset):
    X = RANDOM.normal(size=(3000, 4))
    y = pd.DataFrame(
        {"tiny": 1e-12 * np.sin(2 * X[:, 0]), "huge": 1e12 * X[:, 1] + 1e14, "flat": 3}
    )
    model = StagewiseRegressor(preset=preset).fit(X[:2000], y[:2000])
    assert r2_score(y[2000:], model.predict(X[2000:]), multioutput="raw_values").min() > 0.98
    assert model.argument_names_ == {"y": ["tiny", "huge", "flat"]}


@pytest.mark.parametrize("labels", [[1, 2], [2, 1], ["yes", "no"], [True, False]])
def test_class_weights_are_by_the_user_s_labels(labels, preset, tmp_path):
    X, y = np.zeros((400, 1)), np.array(labels)[np.arange(400) % 2]
    model = StagewiseClassifier(preset=preset, class_weight={labels[0]: 9, labels[1]: 1}).fit(X, y)
    model = reloaded(model, tmp_path)
    assert model.predict_proba(X)[0, model.classes_ == labels[0]] == pytest.approx(0.9, abs=0.01)
    assert model.class_weight == {labels[0]: 9, labels[1]: 1}


def test_balanced_and_zero_class_weights():
    X, y = np.zeros((400, 1)), np.repeat([0, 1, 2], [300, 80, 20])
    for weights, expected in [("balanced", [1 / 3] * 3), ({0: 0}, [0, 0.8, 0.2])]:
        model = StagewiseClassifier(class_weight=weights).fit(X, y)
        np.testing.assert_allclose(model.predict_proba(X)[0], expected, atol=0.01)


@pytest.mark.parametrize("container", ["pandas", "polars", "arrow"])
def test_ordinal_classes_keep_their_declared_order(container, tmp_path):
    X, signal = numbers(900)
    order = ["low", "middle", "high"]
    labels = np.array(order)[np.digitize(signal, [-0.5, 0.5])]
    y = pd.Series(pd.Categorical(labels, order, ordered=True))
    y = {"polars": pl.Series(labels, dtype=pl.Enum(order)), "pandas": y}.get(container)
    y = (
        pytest.importorskip("pyarrow").array(pd.Categorical(labels, order, True))
        if y is None
        else y
    )
    model = reloaded(StagewiseClassifier(loss="ordinal").fit(X, y), tmp_path)
    assert model.classes_.tolist() == order and model.score(X, labels) > 0.8
    with pytest.raises(ValueError, match="needs the order"):
        model.fit(X, labels)


def test_ordinal_cuts_are_learned_and_beat_unordered_classes():
    X = RANDOM.normal(size=(9000, 3))
    y = np.digitize(4 * X[:, 0] + RANDOM.logistic(size=9000), [-6, -3, 0, 0.02, 3, 6])
    models = [
        StagewiseClassifier(loss=each).fit(X[:1500], y[:1500]) for each in ("ordinal", "log_loss")
    ]
    ordered, unordered = (log_loss(y[1500:], each.predict_proba(X[1500:])) for each in models)
    assert ordered < unordered
    np.testing.assert_allclose(models[0].predict_proba(9 * X).sum(axis=1), 1)
    assert np.all(np.diff(models[0].predict_raw(X), axis=1) < 0)


def test_an_own_loss_equals_the_built_in_one(preset):
    X, y = numbers(600, task="binary")
    own, built_in = (
        StagewiseClassifier(preset=preset, loss=each, n_estimators=10).fit(X, y)
        for each in (logistic, "log_loss")
    )
    np.testing.assert_allclose(own.predict_proba(X), built_in.predict_proba(X), atol=1e-6)


def test_an_own_loss_for_many_classes_and_one_under_a_log():
    def softmax(y, raw):
        chances = np.exp(raw) / np.exp(raw).sum(axis=1, keepdims=True)
        return chances - np.eye(3)[y], chances * (1 - chances)

    X, y = numbers(900, task="multiclass")
    assert StagewiseClassifier(loss=softmax).fit(X, y).score(X, y) > 0.8
    model = StagewiseRegressor(loss=lambda y, raw: (np.exp(raw) - y, np.exp(raw)))
    assert r2_score(np.log(5000.0 + 4000 * y), model.fit(X, 5000 + 4000 * y).predict(X)) > 0.6


def test_an_own_loss_stops_by_itself_and_loads_without_its_code(tmp_path):
    X, y = uneven_noise(3000, 0)
    model = reloaded(StagewiseRegressor(loss=asymmetric).fit(X, y), tmp_path)
    assert 0.25 < np.mean(model.predict(X) > y) < 0.42 and model.loss == "user"
    with pytest.raises(ValueError, match=r"set_params\(loss=function\)"):
        model.fit(X, y)


@pytest.mark.parametrize("loss", ["ndcg", "pairwise"])
def test_ranking_ignores_the_rows_order_and_the_queries_names(loss):
    X, signal = numbers(800)
    y, more = EVERY_TASK["ndcg"].data(signal)
    order, model = (
        np.argsort(-y),
        StagewiseRanker(preset="plain", loss=loss, n_estimators=8, min_samples_leaf=20),
    )
    expected = model.fit(X, y, **more).predict(X)
    names = np.array([f"q{each}" for each in more["groups"]])
    np.testing.assert_allclose(
        model.fit(X[order], y[order], groups=names[order]).predict(X), expected, atol=1e-6
    )


def test_a_metric_gets_the_queries_or_the_events_that_it_names():
    (X, signal), seen = numbers(400), []
    metrics = {
        "ndcg": lambda y, found, groups: seen.append(len(set(groups)) < len(y)) or y @ found,
        "cox": lambda y, found, event: (
            seen.append(event.dtype == bool and y.min() > 0) or y @ found
        ),
    }
    for name, metric in metrics.items():
        EVERY_TASK[name].fit(X, signal, scoring=metric, n_iter_no_change=1, learning_rate=0.9)
    assert seen and all(seen)


@pytest.mark.parametrize("loss", ["cox", "aft"])
def test_survival_curves_match_the_truth(loss, preset, tmp_path):
    X = RANDOM.integers(0, 2, (8000, 1))
    law = stats.expon if loss == "cox" else lambda scale: stats.fisk(3, scale=scale)
    ends, leaves = (
        law(scale=10 / (1 + 2 * X[:, 0])).rvs(random_state=1),
        RANDOM.uniform(0, 30, 8000),
    )
    records = np.rec.fromarrays([ends < leaves, np.minimum(ends, leaves)])
    model = reloaded(StagewiseSurvival(preset=preset, loss=loss).fit(X, records), tmp_path)
    times = [0, 2, 5, 12]
    expected = [law(scale=10).sf(times), law(scale=10 / 3).sf(times)]
    np.testing.assert_allclose(model.predict_survival([[0], [1]], times), expected, atol=0.04)
    assert np.diff(model.predict([[0], [1]])) > 0


@pytest.mark.parametrize(
    "name", ["squared_error", "quantile", "quantiles", "absolute_error", "own"]
)
def test_intervals_cover_and_follow_the_noise(name, tmp_path):
    (X, y), (new, truth) = uneven_noise(8000, 0), uneven_noise(8000, 1)
    model = EVERY_TASK[name].estimator(preset="fast").fit(X, y)
    np.testing.assert_array_equal(
        reloaded(model, tmp_path).predict_interval(new), model.predict_interval(new)
    )
    for coverage in (0.5, 0.9):
        low, high = model.predict_interval(new, coverage).T
        is_inside, is_noisy = (low <= truth) & (truth <= high), new[:, 4] > 0
        assert is_inside.mean() == pytest.approx(coverage, abs=0.03)
        assert is_inside[is_noisy].mean() == pytest.approx(coverage, abs=0.07)
        assert np.mean((high - low)[is_noisy]) > 2 * np.mean((high - low)[~is_noisy])


def test_intervals_of_counts_with_exposure_and_of_several_targets():
    (X, signal), exposure = numbers(12000), RANDOM.uniform(1, 50, 12000)
    y = RANDOM.poisson(np.exp(X[:, 0] / 2) * exposure)
    model = StagewiseRegressor(loss="poisson").fit(X[:6000], y[:6000], exposure=exposure[:6000])
    low, high = model.predict_interval(X, exposure=exposure).T
    assert low.min() >= 0 and np.mean(((low <= y) & (y <= high))[6000:]) == pytest.approx(
        0.9, abs=0.03
    )
    y = np.c_[signal, 1e9 * X[:, 0] + 1e8 * signal]
    low, high = StagewiseRegressor(preset="fast").fit(X[:6000], y[:6000]).predict_interval(X).T
    np.testing.assert_allclose(((y >= low.T) & (y <= high.T))[6000:].mean(0), 0.9, atol=0.03)


@pytest.mark.parametrize("options", [{}, {"loss": "ordinal"}, {"class_weight": {0: 9}}])
def test_sets_cover(options, tmp_path):
    X, signal = uneven_noise(14000, 0)
    y = np.digitize(signal, [-1, 0, 1])
    model = StagewiseClassifier(preset="fast", **options).fit(X[:8000], y[:8000])
    sets = reloaded(model, tmp_path).predict_set(X[8000:])
    assert sets[np.arange(6000), y[8000:]].mean() == pytest.approx(0.9, abs=0.025)
    assert sets.any(axis=1).all() and sets.sum(axis=1).mean() < 3.2


def test_intervals_need_validation_rows_and_enough_of_them():
    X, y = mixed(60)
    with pytest.raises(ValueError, match="X_val"):
        StagewiseRegressor(n_estimators=5).fit(X, y).predict_interval(X)
    with pytest.raises(ValueError, match="X_val"):
        StagewiseClassifier(preset="plain").fit(X, y > 4).predict_set(X)
    model = StagewiseRegressor(preset="plain").fit(X[:40], y[:40], X_val=X[40:], y_val=y[40:])
    assert model.predict_interval(X).shape == (60, 2)
    for coverage, message in [(0.99, "needs 99 validation rows"), (90, "between 0 and 1")]:
        with pytest.raises(ValueError, match=message):
            model.predict_interval(X, coverage)


@pytest.mark.parametrize("name", ["poisson", "targets", "multilabel", "ordinal"])
def test_shards_agree(name):
    X, signal = mixed(700)
    y, model = EVERY_TASK[name].data(signal - 4.5)[0], EVERY_TASK[name].estimator()
    assert_same_model(fit_in_shards(model, X, y, [0, 250])[1], model.fit(X, y))


ONES, GOOD = np.ones(40), np.arange(40.0) % 4 + 1
BAD = np.where(np.isin(np.arange(40), [17, 30]), -1, GOOD)
LIGHT = {"sample_weight": np.arange(40) > 5}


@pytest.mark.parametrize(
    ("model", "y", "more", "message"),
    [
        (StagewiseRegressor(loss="poisson"), BAD, LIGHT, "negative in 2 rows, first in row 17"),
        (StagewiseRegressor(loss="tweedie"), np.c_[GOOD, BAD], {}, "first in row 17"),
        (
            StagewiseRegressor(loss="gamma"),
            GOOD - 1,
            {},
            "zero or negative in 10 rows, first in row 0",
        ),
        (StagewiseRegressor(loss="poisson"), 0 * GOOD, {}, "all are 0"),
        (StagewiseRegressor(), GOOD, {"exposure": BAD}, "exposure is negative.*row 17"),
        (StagewiseRegressor(), GOOD, {"exposure": BAD + 1}, "exposure is 0 but y is not.*row 17"),
        (StagewiseRegressor(loss="huber"), GOOD, {"exposure": ONES}, "exposure has no meaning"),
        (StagewiseClassifier(), GOOD, {"exposure": ONES}, "exposure has no meaning"),
        (StagewiseClassifier(), GOOD, {"offset": ONES}, "offset must have 4 column"),
        (StagewiseRegressor(), GOOD, {"offset_val": ONES}, "offset_val need X_val"),
        (StagewiseRegressor(quantile=0.9), GOOD, {}, "only with loss='quantile'"),
        (StagewiseRegressor(loss="quantile", quantile=[0.5, 0.5]), GOOD, {}, "quantile must be"),
        (StagewiseRegressor(loss="quantile", quantile=90), GOOD, {}, "quantile must be"),
        (StagewiseRegressor(class_weight="balanced"), GOOD, {}, "class_weight has a meaning only"),
        (StagewiseClassifier(class_weight={"x": 2}), GOOD, {}, "class_weight names 'x'"),
        (StagewiseClassifier(class_weight={1: -2}), GOOD, {}, "at least 0"),
        (StagewiseClassifier(), np.c_[ONES, GOOD], {}, "0 or 1.*first in row 1"),
        (StagewiseRanker(), GOOD, {}, "needs groups"),
        (StagewiseRanker(), BAD, {"groups": ONES}, "from 0 to 31.*row 17"),
        (StagewiseRanker(), GOOD, {"groups": GOOD}, "nothing to rank"),
        (StagewiseRanker(), GOOD, {"groups": ONES, "sample_weight": GOOD}, "whole queries"),
        (StagewiseSurvival(), GOOD, {}, "needs event"),
        (StagewiseSurvival(), BAD, {"event": ONES}, "negative.*row 17"),
        (StagewiseSurvival(), GOOD, {"event": GOOD}, "event must be 0 or 1"),
        (StagewiseSurvival(), GOOD, {"event": 0 * ONES}, "no event"),
        (StagewiseRegressor(loss=lambda y, raw: raw - y), GOOD, {}, "must return"),
        (StagewiseRegressor(loss=lambda y, raw: (raw[1:], 1)), GOOD, {}, "gradient is shaped"),
        (StagewiseRegressor(loss=lambda y, raw: (raw * np.nan, 1)), GOOD, {}, "not finite"),
        (StagewiseRegressor(loss=lambda y, raw: (raw - y, 0)), GOOD, {}, "hessian is 0"),
    ],
)
def test_refusals(model, y, more, message):
    with pytest.raises(ValueError, match=message):
        model.fit(numbers(40)[0], y, **more)
