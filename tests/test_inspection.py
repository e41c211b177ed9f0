"""The trace, the description, the plots and the report."""

import os
import re
import shutil
import subprocess
from html.parser import HTMLParser

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from sklearn.inspection import partial_dependence, permutation_importance
from support import mixed, numbers
from tasks import EVERY_TASK

import stagewise
from stagewise import StagewiseClassifier, StagewiseRegressor, plot

FOUR = [[1], [2], [3], [4]], [1, 2, 6, 7]
NAMES = {
    "size": "درآمد ماهانه $\\x$",
    "city": "</script><img src=x onerror=alert(1)>",
    "shop": "long name " * 40,
}


def worked(rate):
    model = StagewiseRegressor(preset="plain", n_estimators=2, max_depth=1, learning_rate=rate)
    return stagewise.trace(model.fit(*FOUR), *FOUR)


def test_the_worked_example():
    first, second = worked(0.5)
    assert first.residuals.tolist() == [-3, -2, 2, 3] and first.leaf_values.tolist() == [-2.5, 2.5]
    assert first.candidates == [("x0", 1.5, 14), ("x0", 2.5, 1), ("x0", 3.5, 14)]
    assert [each.error for each in second.candidates] == [19 / 6, 1, 19 / 6]
    assert second.predictions.tolist() == [2.125, 2.125, 5.875, 5.875]
    assert (first.threshold, first.loss, second.loss) == (2.5, 7.25, 2.5625)
    text = re.sub(" +", " ", str(worked(1)))
    assert (
        "| 1 | 2 | -0.5, 0.5, -0.5, 0.5 | 2/3 / 1 / 2/3 | 1.5 (the tie rule) "
        "| -1/2, 1/6 | 1, 5/3, 20/3, 20/3 | 2/3 |" in text
    )
    assert "The start is 4, SSE 26." in text and "Validation: none" in text


@pytest.mark.parametrize("name", EVERY_TASK)
def test_a_trace_is_the_model_s_own_way(name, preset):
    X, signal = mixed(300)
    y, more = EVERY_TASK[name].data(signal - 4.5)
    model = EVERY_TASK[name].estimator(preset=preset, n_estimators=14).fit(X, y, **more)
    stages = stagewise.trace(model, X, y, **more)
    staged = getattr(model, "staged_predict_proba", model.staged_predict)(X)
    for stage, predictions in zip(stages, staged, strict=True):
        np.testing.assert_array_equal(stage.predictions, predictions)
    np.testing.assert_allclose(
        [each.loss / 300 for each in stages[::-1]], model.history_["training_loss"][::-1], 5e-3
    )
    for tree in stages[3].trees:
        step = stages[3].step.reshape(300, -1)[:, tree.outputs]
        np.testing.assert_allclose(
            step, (tree.leaf_values[tree.leaves] * tree.rate).reshape(300, -1), 1e-6, 1e-9
        )
        best = min(tree.candidates, key=lambda each: each.error)
        if preset == "plain" and not isinstance(best.threshold, tuple):
            chosen = next(
                each for each in tree.candidates if each[:2] == (tree.column, tree.threshold)
            )
            assert chosen.error == pytest.approx(best.error)
    assert "(10 of 14 stages)" in str(stages) and "| 4 " in str(stages[3])


def test_a_trace_is_lazy_and_shows_validation(monkeypatch):
    X, y = numbers(400)
    model = StagewiseRegressor(preset="plain").fit(X[:200], y[:200], X_val=X[200:], y_val=y[200:])
    assert "Validation (mean)" in str(stagewise.trace(model, X[:200], y[:200]))
    monkeypatch.setattr(type(model.model_.predictor), "_run", pytest.fail)
    assert all(stage.column.startswith("x") for stage in stagewise.trace(model, X, y))


def test_descriptions_keep_names_as_text():
    X, y = mixed(200, "binary")
    model = StagewiseClassifier().fit(X.rename(columns=NAMES | {"day": "\x1b[2J"}), y)
    assert "classification, 2 classes" in str(stagewise.describe(model)) and "\x1b" not in str(
        stagewise.describe(model)
    )
    assert "&lt;img" in model._repr_html_() and "<img" not in model._repr_html_()
    assert StagewiseClassifier()._repr_html_() is None
    with pytest.raises(TypeError, match="fitted Stagewise estimator"):
        stagewise.describe("model.stagewise")


@pytest.mark.parametrize(
    "name",
    ["squared_error", "quantiles", "binary", "multiclass", "multilabel", "ordinal", "cox", "ndcg"],
)
@pytest.mark.filterwarnings("ignore:Glyph")
def test_plots_and_reports_of_every_task(name, tmp_path):
    X, signal = mixed(200)
    X, (y, more) = X.rename(columns=NAMES), EVERY_TASK[name].data(signal - 4.5)
    model = EVERY_TASK[name].estimator(learning_rate=0.5).fit(X, y, **more)
    figure, axes = plt.subplots(7)
    assert len(plot.history(model, ax=axes[0]).lines) == 2
    widths = [bar.get_width() for bar in plot.importance(model, ax=axes[1]).patches]
    np.testing.assert_allclose(widths, np.sort(model.feature_importances_)[::-1])
    assert len(plot.dependence(model, X, "day", ax=axes[2]).collections[0].get_offsets()) == 200
    assert plot.dependence(model, X, NAMES["city"], ax=axes[3]).patches
    top = plot.waterfall(model, X, 5, top=3, ax=axes[4]).patches[0]
    assert top.get_x() + top.get_width() == pytest.approx(np.ravel(model.predict_raw(X)[5])[0])
    assert (
        plot.tree(model, -1, ax=axes[5]).texts
        and len(plot.stages(model, X, y, ax=axes[6], **more).lines) > 2
    )
    figure.savefig(tmp_path / "plots.png")
    plt.close(figure)
    stagewise.report(model, X, y, tmp_path / "report.html", **more)
    assert warnings_in(tmp_path / "report.html") == ["These are the training rows."]


def test_scikit_learn_inspects_a_frame():
    X, y = mixed(300)
    X = X.drop(columns="day").fillna({"city": "none", "size": 0})
    model = StagewiseRegressor().fit(X, y)
    means = partial_dependence(model, X, ["city"], categorical_features=["city"])
    assert means["grid_values"][0][means["average"].argmax()] == "Lima"
    assert (
        permutation_importance(model, X, y, n_repeats=2, random_state=0).importances_mean.min() > 0
    )


def warnings_in(path):
    return re.findall(r'class="warning"><strong>(.*?)</strong>', path.read_text(encoding="utf-8"))


@pytest.mark.parametrize(
    ("extra", "options", "expected"),
    [
        (None, {}, []),
        (None, {"n_estimators": 200, "learning_rate": 0.7, "max_depth": 8}, ["Overfitting."]),
        (lambda y: np.exp(y + 0.01 * np.sin(99 * y)), {}, ["A column may leak the target."]),
        (lambda y: np.arange(len(y)) + 7000, {}, ["A column looks like an id."]),
        (lambda y: [f"row {each}" for each in range(len(y))], {}, ["A column looks like an id."]),
    ],
)
def test_warnings(extra, options, expected, tmp_path):
    X, y = mixed(1500)
    y = y + np.random.default_rng(5).normal(size=1500)
    X = X.assign(extra=extra(y)) if extra else X
    StagewiseRegressor(**options).fit(X[:1000], y[:1000]).save(tmp_path / "model")
    model = stagewise.load(tmp_path / "model")
    stagewise.report(model, X[1000:], y[1000:], tmp_path / "report.html")
    assert warnings_in(tmp_path / "report.html") == expected
    rows = np.random.default_rng(0).permutation(1000)[:300]
    stagewise.report(model, X.iloc[rows], y[rows], tmp_path / "report.html")
    assert warnings_in(tmp_path / "report.html")[0] == "These are the training rows."


class Tags(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.found = []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.found.append((tag, dict(attributes)))


def test_the_page_in_a_browser(tmp_path):
    X, y = mixed(300)
    X, y = X.rename(columns=NAMES).replace("Lima", "<b>Lima</b>"), pd.Series(y, name="<i>price")
    stagewise.report(StagewiseRegressor().fit(X, y), X, y, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    tags = Tags(page).found
    assert [tag for tag, _ in tags if tag in ("script", "img", "b", "i", "link")] == ["script"]
    assert not re.search(r"https?:|url\(", page) and not any(
        {"src", "href"} & each.keys() for _, each in tags
    )
    probe = """<script>slider.value = 0; slider.dispatchEvent(new Event("input"));
    document.title = [...document.querySelectorAll(".stage:not([hidden]) strong")]
    .map(each => each.textContent)
    + " " + (document.documentElement.scrollWidth <= innerWidth)</script>"""
    (tmp_path / "probe.html").write_text(page + probe, encoding="utf-8")
    browser = shutil.which("chromium") or pytest.skip("there is no chromium on the PATH")
    quiet = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    quiet += " disable-component-update disable-sync dump-dom"
    flags = [f"--{each}" for each in quiet.split()] + ["--no-sandbox"] * (os.geteuid() == 0)
    command = [browser, *flags, f"--user-data-dir={tmp_path / 'profile'}", "--window-size=500,900"]
    shown = subprocess.run(
        [*command, (tmp_path / "probe.html").as_uri()], capture_output=True, text=True, timeout=120
    )
    assert "<title>0 true</title>" in shown.stdout
