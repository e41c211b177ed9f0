"""The command, on files as people save them."""

import gzip
import io
import json
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from support import ROOT, assert_same_model, mixed

import stagewise
from stagewise.cli import reading, stretches
from stagewise.cli.main import main
from stagewise.cli.options import LISTS, PARAMETERS

QUICK = ["--preset", "plain", "--n-estimators", "8", "--max-depth", "5"]


def sample():
    X, y = mixed(150)
    amounts = (np.random.default_rng(0).normal(size=150) * 3000).round(2)
    codes = np.array(["007", "012", "100"])[X.rooms % 3]
    return X.assign(amount=amounts, code=codes, price=(y + amounts / 2000).round(2))


TABLE = sample()
CLEAN = TABLE.to_csv(index=False)


def rewritten(sep=",", **changes):
    columns = {
        name: TABLE[name].map(change, na_action="ignore") for name, change in changes.items()
    }
    return TABLE.assign(**columns).to_csv(index=False, sep=sep)


def workbook():
    buffer = io.BytesIO()
    TABLE.to_excel(buffer, index=False, startrow=2, startcol=1)
    return buffer.getvalue()


def in_digits(digits, point="."):
    header, _, body = CLEAN.partition("\n")
    table = str.maketrans("0123456789.", digits + point)
    return (
        header + "\n" + re.sub(r"(?<![s\d])[\d.]+", lambda match: match[0].translate(table), body)
    )


def european(number):
    return f"{number:,}".translate(str.maketrans(",.", ".,"))


SAME = {
    "semicolons and decimal commas": TABLE.to_csv(index=False, sep=";", decimal=","),
    "tabs": TABLE.to_csv(index=False, sep="\t"),
    "an index": TABLE.to_csv(),
    "quotes and spaces": TABLE.to_csv(index=False, quoting=1).replace('","', '", "'),
    "thousands commas": rewritten(amount="{:,}".format),
    "thousands points": rewritten(";", amount=european, size=european, price=european),
    "thousands spaces": rewritten(amount=lambda number: f"{number:,}".replace(",", "\u202f")),
    "accounting": rewritten(
        amount=lambda number: f"(${-number:,})" if number < 0 else f"${number:,}"
    ),
    "persian digits": in_digits("۰۱۲۳۴۵۶۷۸۹", "٫"),
    "arabic digits": in_digits("٠١٢٣٤٥٦٧٨٩"),
    "full-width digits": in_digits("０１２３４５６７８９", "．"),
    "utf-8 with a mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "gzip": gzip.compress(CLEAN.encode()),
    "old line ends": CLEAN.replace("\n", "\r"),
    "a title": "Sales, by shop\nprice\n\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n,,,,,,,,\n  \n", 3),
    "totals": CLEAN + ",,Total,,,,1,,2\n",
    "a stray leading zero": CLEAN.replace(",3,", ",03,", 1),
    "a separator at the end": CLEAN.replace("\n", ",\n"),
    "decomposed accents": CLEAN.replace("ü", "u\u0308"),
    "capitals": CLEAN.replace(
        CLEAN.partition("\n")[0], CLEAN.partition("\n")[0].upper().replace(",", " ,")
    ).replace("True", "TRUE"),
    "parquet": TABLE.to_parquet(),
    "xlsx": workbook(),
    **{word: TABLE.to_csv(index=False, na_rep=word) for word in ("NA", "n/a", "#N/A", "NULL")},
    **{
        spelling: TABLE.to_csv(index=False, date_format=spelling)
        for spelling in (
            "%d/%m/%Y",
            "%m/%d/%y",
            "%d.%m.%Y",
            "%Y/%m/%d",
            "%d %b %Y",
            "%B %d, %Y",
            "%d-%b-%y",
            "%Y-%m-%dT%H:%M",
            "%m/%d/%Y %I:%M %p",
        )
    },
}


@pytest.fixture
def run(tmp_path, monkeypatch, capsysbinary):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, data=CLEAN, status=0):
        (tmp_path / "data").write_bytes(data if isinstance(data, bytes) else data.encode())
        assert main(list(arguments)) == status, capsysbinary.readouterr()
        output, errors = (each.decode() for each in capsysbinary.readouterr())
        assert not status or (errors.count("\n") == 1 and not output)
        return errors if status else output

    return run


def fit(run, *options, data=CLEAN, target="price"):
    run("fit", "data", "--target", target, "--out", "model", *QUICK, *options, data=data)
    return stagewise.load("model")


@pytest.mark.parametrize("variant", SAME)
def test_files_as_people_save_them(run, variant):
    expected = stagewise.StagewiseRegressor(preset="plain", n_estimators=8, max_depth=5)
    expected.fit(TABLE.drop(columns="price"), TABLE.price)
    assert_same_model(fit(run, data=SAME[variant]), expected)
    expected.save("model")
    output = pd.read_csv(io.StringIO(run("predict", "model", "data", data=SAME[variant])))
    np.testing.assert_allclose(output["prediction"], expected.predict(TABLE))


@pytest.mark.parametrize(
    ("data", "message", "remedy"),
    [
        (
            rewritten(day=lambda day: f"{day.day % 12 + 1}/{day.month}/2024"),
            "'day'.*two ways",
            ["--dates", "day-first"],
        ),
        (
            'a,price\n"1,234",1\n"5,678",2\n',
            "'a' holds '1,234' in row 2.*two ways",
            ["--decimal", "comma"],
        ),
        ("a;price\n1.234;1\n5.678;2\n", "two ways", ["--decimal", "point"]),
        (
            rewritten(rooms=lambda rooms: rooms).replace(",3,", ",many,", 1),
            "'rooms' holds 'many'",
            ["--missing", "many"],
        ),
        (rewritten(amount="{} kg".format), "'amount'.*unit", ["--categorical-features", "amount"]),
        (CLEAN.replace("東京", "Köln").encode("cp1252"), "not utf-8", ["--encoding", "cp1252"]),
    ],
    ids=["dates", "comma", "point", "word", "unit", "encoding"],
)
def test_a_doubt_names_the_option_that_settles_it(run, data, message, remedy):
    error = run("fit", "data", "--target", "price", data=data, status=1)
    assert re.search(message, error) and remedy[0] in error
    assert fit(run, *remedy, data=data).n_estimators_ == 8


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ("", [], "empty"),
        ("a,price\n", [], "no rows"),
        ("a,b\n1,2\n", [], "no column 'price'; its columns are 'a', 'b'"),
        ("a,a,price\n1,2,3\n", [], "2 columns named 'a'"),
        ("a,price\n1,2\n3,\n", [], "'price' is missing in 1 row: row 3"),
        (CLEAN[:-30], [], "row 151 has"),
        ('a,price\n1,2\n3,"4\n5,6\n', [], "quote"),
        (b"PAR1\0\0", [], "not a Parquet file"),
        (b"PK\x03\x04", [], "not a workbook"),
        (CLEAN, ["--max-depth", "deep"], "max_depth must be"),
        (CLEAN, ["--out", "data"], "also an input"),
        (CLEAN, ["--out", "nowhere/model"], "folder does not exist"),
        (CLEAN, ["--validation", "absent"], "absent: No such file"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_mistake_gets_one_line(run, data, options, message):
    assert message in run("fit", "data", "--target", "price", *options, data=data, status=1)


def test_the_schema_decides_the_types_at_predict(run):
    model = fit(run, target="rooms")
    row = TABLE[TABLE.code == "100"][:1].assign(city=None, size=np.nan)
    output = pd.read_csv(io.StringIO(run("predict", "model", "data", data=row.to_csv(index=False))))
    assert list(output) == ["prediction", *(f"probability_{label}" for label in range(1, 7))]
    np.testing.assert_allclose(output.to_numpy()[:, 1:], model.predict_proba(row))


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("OSLO", "Oslo"), ("Oslo.", "Oslo"), ("\uff2fslo", "Oslo"), ("Mb", "Mb"), ("mb", "unseen")],
)
def test_a_known_label_typed_another_way(run, typed, meant):
    fit(run, data="name,y\n" + "Oslo,1.5\nMB,2.5\nMb,4.5\nNA,9.5\n" * 9, target="y")
    found = [run("predict", "model", "data", data=f"name\n{each}\n") for each in (typed, meant)]
    assert found[0] == found[1]


def test_a_label_that_a_spreadsheet_would_run_stays_text(run):
    fit(run, data="x,kind\n" + "1,=1+1\n2,-5\n3,@a\n" * 9, target="kind")
    run("predict", "model", "data", "--out", "out.csv", data="x\n1\n2\n3\n")
    assert pd.read_csv("out.csv").prediction.tolist() == ["'=1+1", "-5", "'@a"]
    run("predict", "model", "data", "--out", "out.parquet", data="x\n1\n")
    assert pd.read_parquet("out.parquet").prediction.tolist() == ["=1+1"]


def test_columns_with_other_jobs(run):
    model = fit(
        run,
        "--weight",
        "rooms",
        "--ignore",
        "shop,sold",
        "--groups",
        "code",
        "--time",
        "day",
        "--validation",
        "data",
    )
    assert model.feature_names_in_.tolist() == ["size", "city", "day", "amount"]
    assert model.validation_metrics_["rows"] == 150


def test_the_task_can_be_overridden(run):
    assert "Task:         regression" in run(
        "fit", "data", "--target", "rooms", "--task", "regression", *QUICK
    )


def test_every_parameter_is_an_option():
    library = stagewise.StagewiseRegressor().get_params().keys()
    assert library - PARAMETERS.keys() - LISTS.keys() == {"warm_start"}


def test_the_readme_example_and_warmup(tmp_path):
    def command(*arguments):
        arguments = [sys.executable, "-m", "stagewise", *arguments]
        return subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True, check=True)

    assert "Ready" in command("warmup").stdout
    result = command("fit", ROOT / "examples" / "penguins.csv", "--target", "species")
    assert float(re.search(r"Validation:.*accuracy ([\d.]+),", result.stdout)[1]) > 0.93
    assert not result.stderr


def table(text):
    return pd.read_csv(io.StringIO(text), dtype={"code": str})


@pytest.mark.parametrize(
    "variant", ["thousands points", "%m/%d/%y", "totals", "gzip", "utf-16", "parquet"]
)
def test_batches_read_as_the_whole_file_does(run, variant, monkeypatch):
    fit(run)
    expected = run("predict", "model", "data", "--keep", "shop")
    monkeypatch.setattr(reading, "CELLS_PER_BATCH", 1)
    monkeypatch.setattr(stretches, "CELLS_PER_READ", 1)
    assert run("predict", "model", "data", "--keep", "shop", data=SAME[variant]) == expected
    for name, read in [("out.parquet", pd.read_parquet), ("out.json", pd.read_json)]:
        run("predict", "model", "data", "--out", name, data=SAME[variant])
        np.testing.assert_allclose(read(name).prediction, table(expected).prediction)


def test_a_later_batch_cannot_change_how_a_column_is_read(run, monkeypatch):
    fit(run, data="day,price\n2024-01-13,1\n2024-05-01,2.5\n")
    monkeypatch.setattr(reading, "CELLS_PER_BATCH", 1)
    monkeypatch.setattr(stretches, "CELLS_PER_READ", 1)
    data = "day\n" + "13/01/2024\n" * 64 + "01/13/2024\n" * 64
    assert "'01/13/2024' in row 66" in run(
        "predict", "model", "data", "--out", "out", data=data, status=1
    )


def test_a_messy_file_to_a_report_and_reasons(run, tmp_path):
    messy = "Sales\n\n" + SAME["thousands points"].replace("Lima", "=Lima")
    assert "rows held out" in run("fit", "data", "--target", "price", "--out", "model", data=messy)
    assert "training rows" in run("report", "model", "data", "--out", "page.html", data=messy)
    assert "price" in (tmp_path / "page.html").read_text(encoding="utf-8")
    reasons = table(
        run("explain", "model", "data", "--keep", "code,city", "--top", "2", data=messy)
    )
    assert reasons.code.tolist() == TABLE.code.tolist() and "'=Lima" in set(reasons.city)
    assert (
        reasons.reason_1.str.contains(" = ").all()
        and (reasons.effect_1.abs() >= reasons.effect_2.abs()).all()
    )
    values = table(run("explain", "model", "data", data=messy))
    np.testing.assert_allclose(
        values.filter(like="shap_").sum(axis=1) + values.base_value, values.prediction
    )
    scores = json.loads(run("evaluate", "model", "data", "--json", data=messy))
    assert scores["are_training_rows"] and scores["metrics"]["r2"] > 0.8 > abs(
        scores["constant"]["r2"]
    )
    assert json.loads(run("describe", "model", "--json"))["columns"][0]["name"] == "size"
    run("export", "model", "--out", "model.sql", "--keep", "code")
    assert '"code"' in (tmp_path / "model.sql").read_text(encoding="utf-8")


def test_the_worked_example_s_trace(run):
    data, options = (
        "x,y\n1,1\n2,2\n3,6\n4,7\n",
        ["--target", "y", "--n-estimators", "2", "--max-depth", "1", "--learning-rate", "0.5"],
    )
    text = run("trace", "data", *options, data=data)
    assert "| 19/6 / 1 / 19/6 " in text and "| 2.125, 2.125, 5.875, 5.875 | 2.5625 |" in text
    run("fit", "data", "--out", "model", "--preset", "plain", *options, data=data)
    assert run("trace", "model", "data", data=data) == text
    stages = json.loads(run("trace", "model", "data", "--json", "--stages", "2", data=data))[
        "stages"
    ]
    assert [each["residuals"] for each in stages] == [[-1.75, -0.75, 0.75, 1.75]]


JOBS = TABLE.assign(
    grade=np.array(["low", "mid", "high"])[np.digitize(TABLE.price, [3, 5])],
    days=np.exp(TABLE.price / 3).round(),
    big=TABLE.rooms > 3,
).to_csv(index=False)


@pytest.mark.parametrize(
    ("options", "more", "columns"),
    [
        (
            "price --quantile 0.1,0.9 --monotonic-cst size=1,amount=-1",
            "",
            "prediction_0.1 prediction_0.9",
        ),
        (
            "price --target amount --interaction-cst size,city",
            "--coverage 0.8",
            "prediction_price prediction_amount lower_price lower_amount upper_price upper_amount",
        ),
        (
            "days --loss poisson --exposure rooms",
            "--exposure rooms --coverage 0.8",
            "prediction lower upper",
        ),
        ("price --offset rooms --loss own.py:cubic", "", "prediction"),
        (
            "grade --classes low,mid,high --class-weight low=2",
            "--coverage 0.8",
            "prediction probability_low probability_mid probability_high "
            "in_set_low in_set_mid in_set_high",
        ),
        (
            "sold --class-weight true=3 --time day",
            "",
            "prediction probability_False probability_True",
        ),
        (
            "sold --target big",
            "",
            "prediction_sold prediction_big probability_sold probability_big",
        ),
        ("rooms --task ranking --groups shop", "", "prediction"),
        ("days --event sold --weight rooms", "--times 2,7.5", "prediction survival_2 survival_7.5"),
    ],
)
def test_every_task_through_every_command(run, options, more, columns, tmp_path):
    (tmp_path / "own.py").write_text(
        "def cubic(y, raw): return (raw - y) * abs(raw - y), 1 + 0 * y"
    )
    options = ["--preset", "fast", "--target", *options.split()]
    for validation in ([], ["--validation", "data"]):
        assert json.loads(
            run("fit", "data", "--out", "model", "--json", *options, *validation, data=JOBS)
        )["validation"]
    assert list(table(run("predict", "model", "data", *more.split(), data=JOBS))) == columns.split()
    assert "the training rows" in run("evaluate", "model", "data", data=JOBS)
    assert (
        len(json.loads(run("cv", "data", "--folds", "2", "--json", *options, data=JOBS))["folds"])
        == 2
    )
    values = pd.DataFrame(json.loads(run("explain", "model", "data", "--json", data=JOBS)))
    np.testing.assert_allclose(
        values.filter(like="shap_").sum(axis=1) + values.base_value, values.raw_score, atol=1e-8
    )
    assert "Wrote" in run("report", "model", "data", "--out", "page.html", data=JOBS)
    assert "Stage" in run("trace", "data", *options, data=JOBS)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            "fit data --target amount --loss poisson",
            "data: the poisson loss needs y >= 0, but it is negative in 67 rows, first in row 3",
        ),
        ("fit data", "--target is required"),
        ("fit data --target city --loss ordinal", "'city' is missing"),
        ("fit data --target shop --loss ordinal", "needs the order"),
        ("fit data --target shop --classes s1,s2", "which --classes lacks"),
        (
            "fit data --target shop --huber-delta 1",
            "--huber-delta has no meaning for classification",
        ),
        ("fit data --target price --monotonic-cst size", "a name, '=' and a number"),
        ("predict model data --times 3", "--times has no meaning"),
        ("predict model data --coverage 0.9", "validation rows"),
        ("explain model data --keep nothing", "no column 'nothing'"),
        ("trace model data --max-depth 2", "is for a new fit"),
        ("trace model data --stages 99", "within the model's 8"),
        ("export model --out model.pmml", "must end in one of"),
        ("export model --out model.c --table t", "table has no meaning"),
        ("report model data --out model", "also an input"),
    ],
)
def test_mistakes_in_the_other_commands(run, arguments, message):
    fit(run)
    assert re.sub(r"\d+ rows", "67 rows", run(*arguments.split(), status=1)).count(message) == 1


def test_another_booster_s_option_leads_to_ours(capsys):
    with pytest.raises(SystemExit):
        main(["fit", "data", "--target", "y", "--num-leaves", "31"])
    assert "use --max-leaf-nodes" in capsys.readouterr().err
