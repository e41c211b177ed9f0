"""Fitting on real worker processes."""

import os
import signal

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
import pytest
from distributed import Client, LocalCluster, wait
from support import TASKS, assert_same_model, estimator, mixed, numbers

import stagewise.dask
from stagewise import StagewiseRanker, StagewiseRegressor
from stagewise.dask import exchange

LOOPBACK = {
    "host": "127.0.0.1",
    "dashboard_address": "127.0.0.1:0",
    "worker_dashboard_address": "127.0.0.1:0",
}


@pytest.fixture(scope="module")
def client():
    with (
        LocalCluster(n_workers=3, threads_per_worker=1, **LOOPBACK) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def divided(table, bounds):
    edges = [0, *bounds, len(table)]
    return dd.from_map(lambda start, stop: table[start:stop], edges[:-1], edges[1:], meta=table[:0])


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("bounds", [[], [0, 0, 7, 500, 500, 880]])
def test_plain_is_the_model_of_one_machine(client, task, bounds):
    """The rows are sorted, so that a partition lacks classes, and one alone has a label."""
    X, y = mixed(900, task)
    table = X.assign(target=y).sort_values("target", ignore_index=True)
    table.loc[885:, "shop"] = "new"
    model = stagewise.dask.fit(
        estimator(task, preset="plain", n_estimators=8), divided(table, bounds), "target", client
    )
    assert_same_model(model, estimator(task, preset="plain", n_estimators=8).fit(table, "target"))
    assert model.n_jobs is None


@pytest.mark.parametrize("task", TASKS[:2])
def test_the_default_through_a_tree_of_hubs(client, task, monkeypatch):
    monkeypatch.setattr(exchange, "FAN_IN", 2)
    X, y = mixed(1200, task)
    make = lambda: estimator(task, learning_rate=0.6, n_iter_no_change=2)  # noqa: E731
    model = stagewise.dask.fit(
        make(), divided(X, [300, 900]), divided(pd.Series(y), [300, 900]), client
    )
    assert_same_model(model, expected := make().fit(X, y))
    assert model.validation_metrics_ == pytest.approx(expected.validation_metrics_)
    method = "predict" if task == "regression" else "predict_proba"
    found = stagewise.dask.predict(model, divided(X, [0, 500]), method).compute(scheduler=client)
    np.testing.assert_array_equal(found, getattr(expected, method)(X))


def test_persisted_arrays_stay_put_with_weights_and_validation(client):
    (X, y), weights = numbers(1000), np.arange(1000) % 3
    lazy = client.persist(da.from_array(X, (100, -1)))
    with client.as_current():
        wait(lazy)
    before = client.who_has(client.futures_of(lazy))
    held = {"X_val": da.from_array(X[:90], (90, 2)), "y_val": da.from_array(y[:90])}
    make = lambda: StagewiseRegressor(n_estimators=6, monotonic_cst={0: 1})  # noqa: E731
    model = stagewise.dask.fit(
        make(), lazy, da.from_array(y, 333), client, sample_weight=da.from_array(weights), **held
    )
    assert_same_model(model, make().fit(X, y, weights, X_val=X[:90], y_val=y[:90]))
    assert client.who_has(client.futures_of(lazy)) == before
    np.testing.assert_array_equal(
        stagewise.dask.predict(model, lazy).compute(scheduler=client), model.predict(X)
    )


def test_an_error_on_one_worker_reaches_the_caller(client):
    X, y = numbers(900)
    y[700] = np.nan
    with pytest.raises(ValueError, match=r"y is missing.*row 700"):
        stagewise.dask.fit(StagewiseRegressor(), da.from_array(X, 300), da.from_array(y), client)


@pytest.mark.parametrize("victim", [0, 1])
def test_a_killed_worker(client, victim, tmp_path):
    client.wait_for_workers(3)
    process = sorted(client.run(os.getpid).items())[victim][1]
    X, y = numbers(3000)

    def kill_once(stage):
        from types import SimpleNamespace

        from stagewise.kernels import frontier
        from stagewise.training import grower

        def grow(growth, tree, key, *search):
            (tmp_path / f"grown {(tmp_path / 'killed').exists()} {key}").touch()
            return frontier.grow.direct(growth, tree, key, *search)

        # On the worker, to note which trees are grown, and when.
        grower.grow = SimpleNamespace(direct=grow)
        if stage.number == 12 and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os.kill(process, signal.SIGKILL)

    model = StagewiseRegressor(preset="plain", n_estimators=20)
    with dask.config.set(scheduler=client):
        stagewise.dask.fit(
            model, da.from_array(X, 500), da.from_array(y), client, callbacks=[kill_once]
        )
    assert_same_model(model, StagewiseRegressor(preset="plain", n_estimators=20).fit(X, y))
    assert 8 <= len(list(tmp_path.glob("grown True*"))) <= 9


def test_without_a_client_it_listens_on_loopback_only(tmp_path):
    X, y = numbers(300)

    def note(_stage):
        own = psutil.Process().net_connections()
        (tmp_path / "hosts").write_text(
            " ".join({each.laddr.ip for each in own if each.status == "LISTEN"})
        )

    model = stagewise.dask.fit(
        StagewiseRegressor(n_estimators=2),
        da.from_array(X, 100),
        da.from_array(y),
        callbacks=[note],
    )
    assert_same_model(model, StagewiseRegressor(n_estimators=2).fit(X, y))
    assert (tmp_path / "hosts").read_text() == "127.0.0.1"
    assert len(stagewise.dask.predict(model, da.from_array(X, 100)).compute()) == 300


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (StagewiseRanker(), da.ones(9), "StagewiseRanker with loss='ndcg'"),
        (StagewiseRegressor(loss="huber"), da.ones(9), "loss='huber'"),
        (StagewiseRegressor(scoring="r2"), da.ones(9), "scoring"),
        (StagewiseRegressor(), np.ones(9), "y must be a Dask"),
        (StagewiseRegressor(), da.ones(8), "lengths differ"),
    ],
)
def test_refusals_come_before_any_work(model, y, message):
    with pytest.raises((ValueError, TypeError), match=message):
        stagewise.dask.fit(model, da.ones((9, 2)), y, client="never used")
