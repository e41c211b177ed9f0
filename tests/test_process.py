"""Living in a process beside threads, forks, signals, quotas and read-only folders."""

import os
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import joblib
import numpy as np
import pytest
from support import assert_same_model, estimator, finish, numbers, start_python
from threadpoolctl import threadpool_limits

import stagewise
from stagewise.runtime.cores import thread_count

FIT = """
        import numpy as np, stagewise
        X = np.random.default_rng(0).normal(size=(20_000, 8))
        def fit(_=None):
            model = stagewise.StagewiseRegressor(preset="plain", n_jobs=2, n_estimators=5)
            return float(model.fit(X, X[:, 0]).predict(X).std())
"""
needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork and signals")


def test_fits_and_predictions_from_several_threads():
    X, y = numbers(20_000, task="binary")
    before, expected = threading.active_count(), estimator("binary", n_estimators=10).fit(X, y)
    with ThreadPoolExecutor(4) as executor:
        models = list(
            executor.map(
                lambda _: estimator("binary", n_estimators=10, n_jobs=2).fit(X, y), range(8)
            )
        )
        predictions = list(executor.map(expected.predict_raw, [X] * 8))
    for model, raw in zip(models, predictions, strict=True):
        assert_same_model(model, expected)
        np.testing.assert_array_equal(raw, model.predict_raw(X))
    assert threading.active_count() == before


@needs_fork
@pytest.mark.parametrize("layer", ["omp", "workqueue"])
def test_threads_and_a_fork_after_a_fit(layer):
    code = f"""{FIT}
        import multiprocessing, concurrent.futures
        results = list(concurrent.futures.ThreadPoolExecutor(3).map(fit, range(3)))
        multiprocessing.set_start_method("fork")
        with multiprocessing.Pool(2) as pool:
            print(len(set(results + pool.map(fit, range(2)))))
    """
    assert finish(start_python(code, NUMBA_THREADING_LAYER=layer))[0] == "1\n"


def test_limits_on_cores_are_honoured(monkeypatch):
    with threadpool_limits(1):
        assert thread_count(None) == 1
    assert set(
        joblib.Parallel(joblib.cpu_count() + 1)(
            joblib.delayed(thread_count)(None) for _ in range(2)
        )
    ) == {1}
    monkeypatch.setattr(joblib, "cpu_count", lambda: 1)  # As under a container's quota.
    assert (thread_count(None), thread_count(-1), thread_count(3)) == (1, 1, 3)


def test_two_processes_compile_at_once_and_a_third_compiles_nothing(tmp_path):
    code = f"{FIT}\n        print(fit())"
    racers = [start_python(code, NUMBA_CACHE_DIR=str(tmp_path)) for _ in range(2)]
    (first, notices), (second, more_notices) = map(finish, racers)
    assert "compiling" in notices + more_notices
    code += "; import sys; assert 'numba' not in sys.modules"
    assert finish(start_python(code, NUMBA_CACHE_DIR=str(tmp_path))) == (first, "") == (second, "")


@pytest.mark.parametrize("kept", [0, 40, -1])
def test_a_damaged_cache_file_is_compiled_again(tmp_path, kept):
    code = """
        import numpy as np
        from stagewise.kernels.edges import count_distinct
        print(count_distinct(np.array([1.0, 1.0, 2.0]), np.zeros(3, np.int64)))
    """
    finish(start_python(code, NUMBA_CACHE_DIR=str(tmp_path)))
    (path,) = tmp_path.glob("*/*")
    path.write_bytes(path.read_bytes()[:kept])
    output, notices = finish(start_python(code, NUMBA_CACHE_DIR=str(tmp_path)))
    assert output == "2\n" and "compiling" in notices


def test_no_folder_for_the_cache(tmp_path):
    """Files stand where the folders would go, which stops root too."""
    package = tmp_path / "stagewise"
    shutil.copytree(
        Path(stagewise.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__")
    )
    for folder in {path.parent for path in package.rglob("*.py")}:
        (folder / "__pycache__").touch()
    blocked = dict.fromkeys(
        ["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(package / "__pycache__")
    )
    output, _ = finish(
        start_python(
            f"{FIT}\n        print(fit() > 0, stagewise.__file__)",
            PYTHONPATH=str(tmp_path),
            **blocked,
        )
    )
    assert output.startswith(f"True {package}") and not list(tmp_path.rglob("kernels-*"))


@needs_fork
def test_an_interrupt_ends_a_fit_and_its_threads():
    code = f"""{FIT}
        import threading
        model = stagewise.StagewiseRegressor(preset="plain", n_estimators=10**6, n_jobs=2)
        try:
            model.fit(X, X[:, 0], callbacks=[lambda stage: stage.number == 3 and print(flush=True)])
        except KeyboardInterrupt:
            print("interrupted", threading.active_count())
    """
    process = start_python(code)
    process.stdout.readline()
    process.send_signal(signal.SIGINT)
    assert finish(process)[0] == "interrupted 1\n"


def test_loading_and_predicting_import_no_training_code(tmp_path):
    estimator("regression", n_estimators=2).fit(*numbers(50)).save(tmp_path / "model")
    code = f"""
        import sys, stagewise
        stagewise.load({str(tmp_path / "model")!r}).predict([[0] * 6])
        print(list({{"sklearn", "pandas", "polars", "stagewise.training"}} & sys.modules.keys()))
    """
    assert finish(start_python(code))[0] == "[]\n"
