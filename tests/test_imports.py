"""Models from other boosters predict as their makers do."""

import json

import lightgbm
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xgboost
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import ensemble
from support import finish, numbers, start_python
from test_exports import check, run_duckdb, run_onnx

import stagewise

X, SIGNAL = numbers(700)
X[:, 3], X[::9, 1] = np.maximum(X[:, 3], 0).round(1) * np.sign(X[:, 4]), np.nan
SIGNAL = SIGNAL + 2 * (X[:, 3] == 0)
TARGETS = {
    "number": SIGNAL,
    "amount": np.exp(SIGNAL / 3),
    "flag": 1 * (SIGNAL > 1),
    "class": np.digitize(SIGNAL, [0.5, 2]),
    "numbers": np.c_[SIGNAL, X[:, 0]],
    "flags": 1 * np.c_[SIGNAL > 1, X[:, 0] > 0],
}
FRAME = pd.DataFrame(
    {
        "net size": X[:, 0],
        "city": pd.Categorical(
            np.array(["Oslo", "Tokyo", "Lima", "Zurich", None])[np.arange(700) % 5]
        ),
        "floor": pd.Categorical(np.arange(700) % 7 * 3),
    }
)
BY_LABEL = FRAME["net size"] + FRAME.city.cat.codes % 3 + FRAME.floor.cat.codes % 2
SMALL = {"n_estimators": 12, "n_jobs": 1}


def probes(model):
    """Rows at and around the thresholds, in float32 and float64 steps, and gaps everywhere."""
    forest, rows = model.model_.forest, [X]
    for column in range(X.shape[1]):
        own = np.unique(forest.thresholds[forest.features == column])
        own = own[np.abs(own) < 1e30]
        near = [np.nextafter(each, end) for each in (own, own.astype("f4")) for end in (-9, 9)]
        values = np.concatenate([own, own.astype("f4"), *near, [np.nan, 0, 1e-36, -1e-36] * 9])
        rows.append(X[np.arange(len(values)) % len(X)])
        rows[-1][:, column] = values
    return np.vstack(rows)


def assert_alike(ours, theirs, rows):
    if hasattr(theirs, "predict_proba"):
        np.testing.assert_allclose(ours.predict_proba(rows), theirs.predict_proba(rows), atol=1e-5)
        np.testing.assert_array_equal(ours.predict(rows[:50]), theirs.predict(rows[:50]))
    else:
        np.testing.assert_allclose(ours.predict(rows), theirs.predict(rows), 1e-5, 1e-5)


@pytest.mark.filterwarnings("ignore:.*dart")
@pytest.mark.parametrize("suffix", [".json", ".ubj"])
@pytest.mark.parametrize(
    ("target", "options"),
    [
        ("number", {}),
        ("number", {"objective": "reg:absoluteerror", "base_score": 3.0}),
        ("number", {"objective": "reg:pseudohubererror"}),
        ("number", {"objective": "reg:quantileerror", "quantile_alpha": [0.2, 0.5, 0.55]}),
        ("number", {"booster": "dart", "rate_drop": 0.4}),
        ("number", {"tree_method": "exact", "gamma": 9}),
        ("number", {"missing": 0}),
        ("numbers", {}),
        ("numbers", {"multi_strategy": "multi_output_tree"}),
        ("amount", {"objective": "count:poisson"}),
        ("amount", {"objective": "reg:gamma"}),
        ("amount", {"objective": "reg:tweedie"}),
        ("amount", {"objective": "survival:cox"}),
        ("flag", {"objective": "reg:logistic"}),
        ("flag", {}),
        ("flags", {}),
        ("class", {}),
        ("class", {"num_parallel_tree": 3, "subsample": 0.5}),
        ("class", {"multi_strategy": "multi_output_tree"}),
    ],
    ids=str,
)
def test_xgboost(target, options, suffix, tmp_path):
    is_classes = target in ("flag", "flags", "class") and "objective" not in options
    theirs = (xgboost.XGBClassifier if is_classes else xgboost.XGBRegressor)(**SMALL, **options)
    theirs.fit(X, TARGETS[target]).save_model(tmp_path / f"model{suffix}")
    stagewise.from_xgboost(tmp_path / f"model{suffix}", missing=options.get("missing")).save(
        tmp_path / "ours"
    )
    for ours in (stagewise.from_xgboost(theirs), stagewise.load(tmp_path / "ours")):
        assert_alike(ours, theirs, probes(ours))
        assert_alike(ours, theirs, scipy.sparse.csr_matrix(X))


@pytest.mark.parametrize(
    ("target", "options"),
    [
        ("number", {}),
        ("number", {"zero_as_missing": True}),
        ("number", {"use_missing": False}),
        ("number", {"objective": "huber"}),
        ("number", {"objective": "quantile", "alpha": 0.3}),
        ("number", {"boosting_type": "rf", "subsample": 0.5, "subsample_freq": 1}),
        ("number", {"boosting_type": "dart"}),
        ("number", {"min_child_samples": 600}),
        ("amount", {"objective": "poisson"}),
        ("amount", {"objective": "tweedie"}),
        ("flag", {"objective": "cross_entropy"}),
        ("flag", {"sigmoid": 0.6}),
        ("class", {}),
    ],
    ids=str,
)
def test_lightgbm(target, options, tmp_path):
    is_classes = target in ("flag", "class") and "objective" not in options
    theirs = (lightgbm.LGBMClassifier if is_classes else lightgbm.LGBMRegressor)(
        **SMALL, verbose=-1, **options
    )
    theirs.fit(X, TARGETS[target]).booster_.save_model(tmp_path / "model.txt")
    stagewise.from_lightgbm(tmp_path / "model.txt").save(tmp_path / "ours")
    for ours in (stagewise.from_lightgbm(theirs), stagewise.load(tmp_path / "ours")):
        assert_alike(ours, theirs, probes(ours))
        assert_alike(ours, theirs, scipy.sparse.csr_matrix(X))


@pytest.mark.parametrize(
    ("target", "theirs"),
    [
        ("number", ensemble.HistGradientBoostingRegressor(max_iter=9)),
        ("amount", ensemble.HistGradientBoostingRegressor(max_iter=9, loss="poisson")),
        (
            "number",
            ensemble.HistGradientBoostingRegressor(max_iter=9, loss="quantile", quantile=0.2),
        ),
        ("class", ensemble.HistGradientBoostingClassifier(max_iter=9)),
        ("number", ensemble.GradientBoostingRegressor(n_estimators=9, loss="huber")),
        ("flag", ensemble.GradientBoostingClassifier(n_estimators=9, loss="exponential")),
        ("flag", ensemble.GradientBoostingClassifier(n_estimators=9, init="zero")),
        ("class", ensemble.GradientBoostingClassifier(n_estimators=9)),
    ],
)
def test_scikit_learn(target, theirs):
    clean = (lambda rows: rows) if hasattr(theirs, "max_iter") else np.nan_to_num
    y = (
        np.array(["c", "a", "b"])[TARGETS[target]]
        if target in ("flag", "class")
        else TARGETS[target]
    )
    ours = stagewise.from_sklearn(theirs.fit(clean(X), y))
    assert_alike(ours, theirs, clean(probes(ours)))


MAKERS = {
    "xgboost": lambda **more: xgboost.XGBRegressor(
        **SMALL, enable_categorical=True, max_cat_to_onehot=5, **more
    ),
    "lightgbm": lambda: lightgbm.LGBMRegressor(**SMALL, verbose=-1, min_data_per_group=9),
    "sklearn": lambda **more: ensemble.HistGradientBoostingRegressor(max_iter=12, **more),
}


@pytest.mark.parametrize("maker", MAKERS)
def test_categories_by_label_explained_and_exported(maker, tmp_path):
    theirs = MAKERS[maker]().fit(FRAME, BY_LABEL)
    ours = getattr(stagewise, f"from_{maker}")(theirs)
    assert_alike(ours, theirs, FRAME)
    np.testing.assert_array_equal(
        ours.predict(FRAME.astype(object).iloc[:, ::-1]), ours.predict(FRAME)
    )
    assert ours.predict_one(FRAME.iloc[4].to_dict()) == ours.predict(FRAME)[4]
    explanation = stagewise.explain(ours, FRAME)
    np.testing.assert_allclose(
        explanation.values.sum(axis=1) + explanation.base_values, ours.predict(FRAME)
    )
    assert stagewise.trace(ours, FRAME, BY_LABEL)[0].candidates and "imported" in str(
        stagewise.describe(ours)
    )
    stagewise.report(ours, FRAME, BY_LABEL, tmp_path / "report.html")
    for engine in (run_onnx, run_duckdb):
        check(engine, ours, FRAME.set_axis(ours.feature_names_in_, axis=1), tmp_path)


@pytest.mark.parametrize("maker", MAKERS)
def test_labels_that_are_not_ascii(maker):
    frame = FRAME.assign(city=FRAME.city.cat.rename_categories(["Lima", "Oslo", "Zürich", "東京"]))
    theirs, read = MAKERS[maker]().fit(frame, BY_LABEL), getattr(stagewise, f"from_{maker}")
    more = {"labels": {"city": frame.city.cat.categories}} if maker == "xgboost" else {}
    assert_alike(read(theirs, **more), theirs, frame)
    if more and json.loads(bytes(theirs.get_booster().save_raw("json")))["version"] < [3, 4]:
        with pytest.raises(ValueError, match=r"labels of 'city'.*Pass labels="):
            read(theirs)
    else:
        assert_alike(read(theirs), theirs, frame)


def test_labels_for_a_column_that_has_none():
    with pytest.raises(ValueError, match="not all are categorical"):
        stagewise.from_xgboost(MAKERS["xgboost"]().fit(FRAME, BY_LABEL), labels={"net size": ["a"]})


@pytest.mark.parametrize("maker", MAKERS)
def test_categories_by_code(maker, tmp_path):
    codes = np.c_[X[:, 0], np.where(np.arange(700) % 11, np.arange(700) % 9, np.nan)]
    options = {
        "xgboost": {"feature_types": ["q", "c"]},
        "sklearn": {"categorical_features": [1]},
    }.get(maker, {})
    more = {"categorical_feature": [1]} if maker == "lightgbm" else {}
    theirs = MAKERS[maker](**options).fit(
        codes, np.nan_to_num(codes[:, 1], nan=7) % 4 + X[:, 0], **more
    )
    ours, rows = (
        getattr(stagewise, f"from_{maker}")(theirs),
        np.vstack([codes, [[0, 9], [0, 70], [0, -1]]]),
    )
    assert_alike(ours, theirs, rows)
    check(run_onnx, ours, rows, tmp_path)


def test_the_best_iteration(tmp_path):
    held = [(X[400:], SIGNAL[400:])]
    theirs = xgboost.XGBRegressor(early_stopping_rounds=9, learning_rate=0.9).fit(
        X[:400], SIGNAL[:400], eval_set=held, verbose=False
    )
    theirs.save_model(tmp_path / "model.json")
    for source in (theirs, tmp_path / "model.json"):
        assert_alike(stagewise.from_xgboost(source), theirs, X)
    booster = theirs.get_booster()
    np.testing.assert_allclose(
        stagewise.from_xgboost(booster).predict(X), booster.predict(xgboost.DMatrix(X)), atol=1e-5
    )
    stop, data = (
        [lightgbm.early_stopping(9, verbose=False)],
        lightgbm.Dataset(X[:400], SIGNAL[:400]),
    )
    booster = lightgbm.train(
        {"eta": 0.9, "verbose": -1},
        data,
        valid_sets=[lightgbm.Dataset(*held[0])],
        callbacks=stop,
        keep_training_booster=True,
    )
    assert_alike(stagewise.from_lightgbm(booster), booster, X)


def test_rankers():
    for theirs, read in [
        (xgboost.XGBRanker(**SMALL), stagewise.from_xgboost),
        (lightgbm.LGBMRanker(**SMALL, verbose=-1), stagewise.from_lightgbm),
    ]:
        ours = read(theirs.fit(X, TARGETS["class"], group=[70] * 10))
        assert isinstance(ours, stagewise.StagewiseRanker)
        assert_alike(ours, theirs, X)


def test_shap_values_are_xgboost_s():
    theirs = xgboost.XGBClassifier(**SMALL, max_depth=7).fit(X, TARGETS["class"])
    found, booster = (
        stagewise.explain(stagewise.from_xgboost(theirs), X, True),
        theirs.get_booster(),
    )
    values = booster.predict(xgboost.DMatrix(X), pred_contribs=True).transpose(0, 2, 1)
    np.testing.assert_allclose(
        np.hstack([found.values, found.base_values[:, None]]), values, atol=2e-5
    )
    pairs = booster.predict(xgboost.DMatrix(X), pred_interactions=True).transpose(0, 2, 3, 1)
    np.testing.assert_allclose(found.interactions, pairs[:, :-1, :-1], atol=2e-5)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("foreign")
    theirs = MAKERS["xgboost"](max_depth=2).set_params(n_estimators=2).fit(FRAME, BY_LABEL)
    theirs.save_model(folder / "model.json")
    theirs.save_model(folder / "model.ubj")
    theirs = MAKERS["lightgbm"]().set_params(n_estimators=2, num_leaves=6).fit(FRAME, BY_LABEL)
    theirs.booster_.save_model(folder / "model.txt")
    return folder


def test_files_load_without_their_makers_or_the_training_code(files):
    code = f"""
        import os, sys
        sys.modules.update(xgboost=None, lightgbm=None)
        import stagewise
        os.chdir({str(files)!r})
        for model in stagewise.from_xgboost("model.ubj"), stagewise.from_lightgbm("model.txt"):
            model.save("ours")
            stagewise.load("ours").predict([{{"net size": 1, "city": "Oslo", "floor": 3}}])
        assert not {{"matplotlib", "stagewise.training", "sklearn"}} & sys.modules.keys()
    """
    assert finish(start_python(code))[0] == ""


def refused_or_usable(folder, suffix, content):
    (folder / "changed").write_bytes(content)
    try:
        model = (stagewise.from_lightgbm if suffix == ".txt" else stagewise.from_xgboost)(
            folder / "changed"
        )
        rows = np.zeros((3, min(model.n_features_in_, 99)))
        assert len(model.predict(FRAME[:3] if model.model_.schema.names else rows)) == 3
    except ValueError as error:
        assert str(error)


@pytest.mark.parametrize("suffix", [".json", ".ubj", ".txt"])
@settings(max_examples=400)
@given(
    st.lists(
        st.tuples(st.integers(0, 10**6), st.sampled_from(b"0129-.e, []{}\n\xff\x00\x7fL#$")),
        min_size=1,
        max_size=3,
    )
)
def test_changed_bytes(files, suffix, changes):
    content = bytearray((files / f"model{suffix}").read_bytes())
    for place, value in changes:
        content[place * 7919 % min(len(content), 1500 if suffix == ".txt" else 10**6)] = value
    refused_or_usable(files, suffix, content)


@settings(max_examples=400)
@given(
    st.integers(0, 10**6),
    st.sampled_from([None, -1, 0, 1, 2**70, 1e300, "", "99999999999", [], {}, [[]], [0, 0, 0]]),
)
def test_changed_values(files, place, value):
    from test_saving import places_in

    document = json.loads((files / "model.json").read_text(encoding="utf-8"))
    holder, key = places_in(document)[place * 7919 % len(places_in(document))]
    holder[key] = value
    refused_or_usable(files, ".json", json.dumps(document).encode())


@pytest.mark.parametrize("suffix", [".json", ".ubj", ".txt"])
def test_a_file_cut_short(files, suffix):
    content = (files / f"model{suffix}").read_bytes()
    for size in range(0, len(content.partition(b"end of parameters")[0]) - 2, 37):
        (files / "cut").write_bytes(content[:size])
        with pytest.raises(ValueError, match=r"damaged|no reader"):
            (stagewise.from_lightgbm if suffix == ".txt" else stagewise.from_xgboost)(files / "cut")


@pytest.mark.filterwarnings("ignore:.*gblinear")
def test_what_has_no_equal_is_refused_by_name():
    y, clean = TARGETS["class"], np.nan_to_num(X)
    cases = [
        (stagewise.from_xgboost, xgboost.XGBRegressor(**SMALL, booster="gblinear"), "gblinear"),
        (
            stagewise.from_lightgbm,
            lightgbm.LGBMRegressor(**SMALL, linear_tree=True, verbose=-1),
            "linear trees",
        ),
        (
            stagewise.from_lightgbm,
            lightgbm.LGBMClassifier(**SMALL, objective="ova", verbose=-1),
            "multiclassova",
        ),
        (stagewise.from_sklearn, ensemble.RandomForestRegressor(2), "RandomForestRegressor"),
        (stagewise.from_xgboost, ensemble.RandomForestRegressor(2), "takes an XGBoost model"),
    ]
    for read, theirs, message in cases:
        with pytest.raises((ValueError, TypeError), match=message):
            read(theirs.fit(clean, y))


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [("num_leaves", "max_leaf_nodes"), ("eta", "learning_rate"), ("depth", "max_depth")],
)
def test_their_parameter_names_lead_to_ours(theirs, ours):
    with pytest.raises(TypeError, match=f"Use '{ours}'"):
        stagewise.StagewiseClassifier(**{theirs: 1})
    with pytest.raises(ValueError, match=f"Use '{ours}'"):
        stagewise.StagewiseRegressor().set_params(**{theirs: 1})
