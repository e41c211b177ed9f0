"""One suite of properties over every loss, and each loss against a definition of its own."""

import pickle
from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats
from sklearn import metrics
from sklearn.ensemble import GradientBoostingRegressor
from support import assert_same_model, mixed, numbers
from tasks import EVERY_TASK

import stagewise
from stagewise import StagewiseRegressor
from stagewise.estimators.data import Data
from stagewise.losses import ranking, survival
from stagewise.losses.base import Truth
from stagewise.losses.regression import weighted_quantile
from stagewise.runtime.collective import Collective

every_loss = pytest.mark.parametrize("name", EVERY_TASK)
ROWS = 60
# These give the derivatives of half the loss.
HALVED = ("squared_error", "targets", "poisson", "gamma", "tweedie")
SEARCHED = ("absolute_error", "huber", "quantile", "quantiles")


def posed(name, weighted=True):
    """A loss, its rows, and some scores near its best constant."""
    X, signal = numbers(ROWS)
    task, random = EVERY_TASK[name], np.random.default_rng(1)
    y, more = task.data(signal)
    weights = random.uniform(0.5, 2, ROWS)[more.get("groups", slice(None))] if weighted else None
    model = task.estimator(preset="plain", n_estimators=1).fit(X, y, weights, **more)
    loss, truth = model.model_.loss, model._examine(Data(X, y, weights, **more))[2]
    noise = random.normal(size=(1 if name == "ordinal" else loss.outputs, ROWS))
    return loss, truth, model.model_.baseline[:, None] + noise


def total(loss, scores, truth):
    return np.sum(loss.terms(scores, truth).losses * truth.own_weights)


@pytest.mark.parametrize("name", [name for name in EVERY_TASK if name not in ("ndcg", "own")])
def test_gradients_are_the_loss_s_derivatives(name):
    loss, truth, scores = posed(name)
    gradients = loss.terms(scores, truth).gradients * truth.own_weights
    shares = np.ones(loss.outputs) if loss.couples_outputs else loss.output_shares()
    if name == "pairwise":  # A query's pull grows with its rows, and its loss does not.
        sizes, weights = np.bincount(truth.groups), np.bincount(truth.groups, truth.weights)
        gradients *= weights.sum() / np.sum(weights / sizes) / sizes[truth.groups]
    for output, row in np.ndindex(loss.outputs, 12):
        step = np.zeros_like(scores)
        step[output, row] = size = 1e-6 * max(1, abs(scores[output, row]))
        slope = (total(loss, scores + step, truth) - total(loss, scores - step, truth)) / size / 2
        expected = gradients[output, row] * (1 + (name in HALVED))
        assert slope / shares[output] == pytest.approx(expected, rel=1e-4, abs=1e-5)


@pytest.mark.parametrize("name", [name for name in EVERY_TASK if name not in SEARCHED])
def test_hessians_are_the_gradients_derivatives(name):
    loss, truth, scores = posed(name)
    hessians = loss.terms(scores, truth).hessians.copy()
    for output, row in np.ndindex(loss.outputs, 12):
        outputs = slice(None) if name == "ordinal" else slice(output, output + 1)
        step = np.zeros_like(scores)
        step[outputs, row] = 1e-6
        above, below = (
            loss.terms(each, truth).gradients.copy() for each in (scores + step, scores - step)
        )
        slope, own = (above - below)[outputs, row].sum() / 2e-6, hessians[outputs, row].sum()
        if name == "cox":
            assert 0.5 * own <= slope <= own
        else:
            assert slope == pytest.approx(own, rel=1e-3, abs=1e-6)


@pytest.mark.parametrize("name", [name for name in EVERY_TASK if name != "own"])
@pytest.mark.parametrize("has_offsets", [False, True])
def test_no_constant_beats_the_best(name, has_offsets):
    loss, truth, scores = posed(name)
    if has_offsets and name != "ordinal":
        truth = replace(truth, offsets=scores - scores.mean() + 3)
    best = np.broadcast_to(loss.start_scores(truth, Collective()), scores.shape)
    for output, size in np.ndindex(loss.outputs, 2):
        step = np.eye(loss.outputs)[:, [output]] * (size - 0.5) * 0.02
        assert total(loss, best + step, truth) >= total(loss, best, truth) - 1e-9


@pytest.mark.parametrize("name", [name for name in EVERY_TASK if name != "own"])
@pytest.mark.parametrize("size", [-1e4, -50, 50, 1e4])
def test_extreme_scores_give_finite_terms(name, size):
    loss, truth, scores = posed(name)
    losses, gradients, hessians = loss.terms(scores + size * (np.arange(ROWS) % 2), truth)
    assert np.isfinite([losses.max(), gradients.max(), gradients.min(), hessians.max()]).all()
    assert hessians.min() >= 0 and np.isfinite(loss.link(scores + size)).all()


@every_loss
def test_the_kernels_report_the_loss_of_the_stages(name):
    X, signal = numbers(500)
    y, more = EVERY_TASK[name].data(signal)
    model = EVERY_TASK[name].estimator(n_estimators=12).fit(X, y, **more)
    _, features, truth = model._examine(Data(X, y, **more))
    stages = model.model_.staged_scores(features, 1)
    expected = [model.model_.loss.terms(each, truth).losses.mean() for each in stages]
    np.testing.assert_allclose(
        model.history_["training_loss"], expected, rtol=2e-3 if name == "own" else 1e-8
    )
    assert expected[-1] < expected[0]


@every_loss
def test_weights_are_relative_and_zero_leaves_a_row_out(name, preset):
    (X, signal), random = mixed(240), np.random.default_rng(2)
    y, more = EVERY_TASK[name].data(signal - 4.5)
    weights = random.integers(0, 3, 240)[more.get("groups", slice(None))].astype(float)
    kept, make = weights > 0, lambda: EVERY_TASK[name].estimator(preset=preset, learning_rate=0.3)
    fewer = {key: each[kept] for key, each in more.items()}
    assert_same_model(
        make().fit(X, y, weights, **more),
        make().fit(X[kept], y[kept], weights[kept] / 1024, **fewer),
    )


@pytest.mark.parametrize(
    "name", [each for each in EVERY_TASK if each not in ("ndcg", "pairwise", "cox")]
)
def test_a_weight_is_a_repeated_row(name):
    X, signal = numbers(300, 3)
    y, more = EVERY_TASK[name].data(signal)
    repeats = np.arange(300) % 3 + 1
    rows, make = np.repeat(np.arange(300), repeats), EVERY_TASK[name].estimator
    options = {"preset": "plain", "n_estimators": 3, "max_depth": 2, "max_bins": 1000}
    weighted = make(**options).fit(X, y, repeats, **more)
    repeated = make(**options).fit(
        X[rows], y[rows], **{key: each[rows] for key, each in more.items()}
    )
    tolerance = 0.02 if name == "ordinal" else 1e-5  # Its cuts are damped by one row's weight.
    np.testing.assert_allclose(weighted.predict_raw(X), repeated.predict_raw(X), 1e-5, tolerance)


@every_loss
def test_defaults_learn_and_survive_saving_on_any_threads(name, tmp_path, monkeypatch):
    monkeypatch.setattr("stagewise.estimators.fitting.CELLS_PER_THREAD", 1)
    task, (X, signal), (new, new_signal) = EVERY_TASK[name], mixed(1300), mixed(600, seed=1)
    model = task.fit(X, signal - 4.5, n_jobs=1)
    assert_same_model(model, task.fit(X, signal - 4.5, n_jobs=3))
    y, more = task.data(new_signal - 4.5, seed=1)
    assert model.score(new, y, **more) > {"count": 0.25, "relevance": 0.9}.get(task.target, 0.65)
    model.save(tmp_path / "model")
    for loaded in (stagewise.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(loaded.predict(new), model.predict(new))
        np.testing.assert_array_equal(list(loaded.staged_predict(new))[-1], model.predict(new))
        assert type(loaded) is type(model) and loaded.score(new, y, **more) == model.score(
            new, y, **more
        )


@every_loss
def test_a_warm_start_and_a_checkpoint_continue_the_fit(name, tmp_path):
    task, (X, signal) = EVERY_TASK[name], numbers(300)
    y, more = task.data(signal)
    whole = task.fit(X, signal, n_estimators=8)
    continued = task.fit(X, signal, n_estimators=3).set_params(warm_start=True, n_estimators=8)
    np.testing.assert_allclose(
        continued.fit(X, y, **more).predict_raw(X), whole.predict_raw(X), 1e-6, 1e-6
    )
    for callbacks in ([lambda stage: stage.number == 4], []):
        callbacks = [stagewise.Checkpoint(tmp_path / "checkpoint", 1), *callbacks]
        resumed = task.estimator(n_estimators=8).fit(X, y, **more, callbacks=callbacks)
    assert_same_model(resumed, whole)


@pytest.mark.parametrize("name", [*SEARCHED, "poisson", "gamma", "tweedie"])
@pytest.mark.parametrize("scale", [2.0**-30, 2.0**30])
def test_the_target_s_unit_does_not_matter(name, scale, preset):
    X, signal = numbers(400)
    y, make = EVERY_TASK[name].data(signal)[0], EVERY_TASK[name].estimator
    first, second = (make(preset=preset, n_estimators=6).fit(X, y * each) for each in (1, scale))
    np.testing.assert_allclose(second.predict(X) / scale, first.predict(X), 1e-5, 1e-9)


@pytest.mark.parametrize("name", SEARCHED[:3])
def test_a_leaf_minimises_the_loss_in_it(name):
    X, y = numbers(500)
    y, weights = y + stats.cauchy.rvs(size=500, random_state=0), np.arange(500) % 7 + 0.5
    model = EVERY_TASK[name].estimator(preset="plain", n_estimators=1, learning_rate=1.0)
    leaves, scores = model.fit(X, y, weights).apply(X)[:, 0], model.predict(X)
    for rows in (leaves == leaf for leaf in np.unique(leaves)):
        truth = Truth(targets=y[rows], weights=weights[rows])
        cost = lambda value, truth=truth: total(model.model_.loss, np.array([[value]]), truth)  # noqa: E731
        assert cost(scores[rows][0]) <= optimize.minimize_scalar(cost).fun + 1e-9


@given(
    st.lists(st.tuples(st.integers(-5, 5), st.integers(1, 4)), min_size=1, max_size=40),
    st.sampled_from([0.125, 0.25, 0.5, 0.875]),
)
def test_weighted_quantiles(pairs, level):
    values, weights = np.array(pairs, float).T
    expected = np.quantile(
        np.repeat(values, weights.astype(int)), level, method="averaged_inverted_cdf"
    )
    assert weighted_quantile(values, weights, level) == expected


@pytest.mark.parametrize(
    ("parameters", "expected"),
    [
        ({"loss": "poisson"}, metrics.mean_poisson_deviance),
        ({"loss": "gamma"}, metrics.mean_gamma_deviance),
        ({"loss": "tweedie"}, lambda y, found: metrics.mean_tweedie_deviance(y, found, power=1.5)),
        ({"loss": "absolute_error"}, metrics.mean_absolute_error),
        (
            {"loss": "quantile", "quantile": 0.3},
            lambda *both: metrics.mean_pinball_loss(*both, alpha=0.3),
        ),
    ],
)
def test_losses_are_scikit_learn_s(parameters, expected):
    X, signal = numbers(300)
    model = StagewiseRegressor(n_estimators=5, **parameters).fit(X, np.exp(signal))
    assert model.history_["training_loss"][-1] == pytest.approx(
        expected(np.exp(signal), model.predict(X))
    )


def test_absolute_error_follows_scikit_learn_s_exact_booster():
    X, y = numbers(201)
    options = {"loss": "absolute_error", "n_estimators": 40, "max_depth": 3}
    theirs = GradientBoostingRegressor(**options, random_state=0).fit(X, y)
    ours = StagewiseRegressor(preset="plain", **options).fit(X, y)
    errors = [metrics.mean_absolute_error(y, each.predict(X)) for each in (ours, theirs)]
    assert errors[0] == pytest.approx(errors[1], rel=0.1)


def test_cox_is_efron_s_likelihood():
    loss, truth, scores = posed("cox")
    times, events, weights = np.abs(truth.targets), truth.targets > 0, truth.weights

    def efron(scores):
        result, risks = -np.sum((weights * scores)[events]), weights * np.exp(scores)
        for time in np.unique(times[events]):
            tied = events & (times == time)
            left = (
                risks[times >= time].sum() - np.arange(tied.sum()) / tied.sum() * risks[tied].sum()
            )
            result += weights[tied].mean() * np.log(left).sum()
        return result

    expected = efron(scores[0]) - efron(np.zeros(ROWS)) + weights[events].sum()
    assert len(np.unique(times[events])) < events.sum()
    assert total(loss, scores, truth) == pytest.approx(expected)


def test_aft_is_the_log_logistic_likelihood():
    loss, truth, scores = posed("aft", weighted=False)
    law, logs = stats.logistic(-scores[0], 1 / loss.parameters[0]), np.log(np.abs(truth.targets))
    expected = -np.where(
        truth.targets > 0, law.logpdf(logs) - np.log(loss.parameters[0]), law.logsf(logs)
    )
    np.testing.assert_allclose(loss.terms(scores, truth).losses, expected, 1e-9)


def test_concordance_counts_pairs():
    _, truth, scores = posed("cox")
    times, events, risks = np.abs(truth.targets), truth.targets > 0, scores[0].round()
    outlasts = (times > times[:, None]) | ((times == times[:, None]) & ~events)
    pairs = events[:, None] * outlasts * np.outer(truth.weights, truth.weights)
    expected = np.sum(pairs * (np.sign(risks[:, None] - risks) + 1) / 2) / pairs.sum()
    assert survival.concordance(risks, truth) == pytest.approx(expected)


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 2)), min_size=2, max_size=5))
def test_lambdas_are_the_mean_over_the_orders_of_ties(pairs):
    relevance, scores = np.array(pairs, float).T
    gains, count, pulls = 2**relevance - 1, len(pairs), []
    ideal = np.sort(gains)[::-1] @ (1 / np.log2(np.arange(count) + 2))
    for ties in permutations(range(count)):
        discounts = 1 / np.log2(np.argsort(np.lexsort((ties, -scores))) + 2)
        change = np.maximum(gains[:, None] - gains, 0) * np.abs(discounts[:, None] - discounts)
        lambdas = change / (ideal or 1) / (1 + np.exp(scores[:, None] - scores))
        pulls.append(lambdas.sum(axis=0) - lambdas.sum(axis=1))
    truth = Truth(targets=relevance, groups=np.zeros(count, int))
    found = ranking.Ndcg().terms(scores[None], truth).gradients[0]
    np.testing.assert_allclose(found, count * np.mean(pulls, axis=0), atol=1e-9)
    expected = metrics.ndcg_score([gains], [scores], k=3) if ideal else 1
    assert ranking.ndcg(scores[None], truth, 3) == pytest.approx(expected)
