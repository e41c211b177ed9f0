"""The commands and their options."""

import argparse
from typing import Any, NoReturn

from stagewise import __version__
from stagewise.vocabulary import OURS

PARAMETERS = {
    "preset": "fast, balanced (the default), best or plain: fills in what is left at auto",
    "loss": "squared_error, absolute_error, huber, quantile, poisson, gamma, tweedie, log_loss, "
    "ordinal, ndcg, pairwise, cox, aft, or FILE.py:FUNCTION",
    "quantile": "for the quantile loss: a level such as 0.9, or several with commas",
    "huber_delta": "for the huber loss: the error beyond which it is linear",
    "tweedie_power": "for the tweedie loss: between 1 and 2 (default 1.5)",
    "n_estimators": "the number of stages; auto chooses it on validation rows",
    "learning_rate": "the share of each tree's step that is taken",
    "max_depth": "the most splits from root to leaf, or none",
    "max_leaf_nodes": "the most leaves in a tree, or none",
    "min_samples_leaf": "the fewest rows in a leaf",
    "l1_regularization": "the L1 penalty on leaf values",
    "l2_regularization": "the L2 penalty on leaf values",
    "min_split_gain": "the least gain for which a split is made",
    "min_child_weight": "the least sum of hessians in a leaf",
    "subsample": "the fraction of rows that choose each tree's splits",
    "max_features": "the fraction or number of columns that each split may use",
    "max_bins": "the most bins for a column, from 2 to 65535",
    "scoring": "what stopping watches: loss, a scorer such as roc_auc, or FILE.py:FUNCTION",
    "n_iter_no_change": "how many stages without improvement end the search",
    "validation_fraction": "the fraction of rows held out to choose the number of stages",
    "random_state": "the seed (default 0)",
    "n_jobs": "the number of threads (default: every usable core)",
    "device": "cpu",
    "time_limit": "seconds after which the fit keeps what it has",
    "verbose": "true, false or auto: whether to show progress",
}
# Parameters that name columns or classes. Each may be repeated.
LISTS = {
    "categorical_features": ("COLUMNS", "columns to read as labels"),
    "monotonic_cst": ("COLUMN=1", "a column that the prediction only rises (1) or falls (-1) with"),
    "interaction_cst": ("COLUMNS", "a group of columns that may interact"),
    "class_weight": ("CLASS=WEIGHT", "a class's weight, or balanced"),
}
# The arguments of `fit` that a column can be, by option.
ROLES = {
    "weight": ("sample_weight", "each row's weight"),
    "groups": ("groups", "each row's query, or a group to keep on one side of a validation split"),
    "event": ("event", "1 where the event ended the duration, 0 where the row was censored"),
    "exposure": ("exposure", "how much time or size the target is a count over"),
    "offset": ("offset", "each row's starting raw score"),
}
TASKS = ("classification", "regression", "ranking", "survival")


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        words = (word.partition("=")[0] for word in message.split() if word.startswith("--"))
        ours = next(filter(None, (OURS.get(word[2:].replace("-", "_")) for word in words)), None)
        advice = f"use {_option(ours)}" if ours else f"see {self.prog} --help"
        self.exit(2, f"stagewise: {message} ({advice})\n")


def parameter(text: str) -> Any:
    words = {"none": None, "true": True, "false": False}
    if text.lower() in words:
        return words[text.lower()]
    for kind in (int, float, numbers):
        try:
            return kind(text)
        except ValueError:
            continue
    return text


def numbers(text: str) -> list[float]:
    return [float(each) for each in text.split(",")]


def _option(name: str) -> str:
    return "--" + name.replace("_", "-")


def build_parser() -> Parser:
    parser = Parser(prog="stagewise", description="Gradient boosting for tables as they are.")
    parser.add_argument("--version", action="version", version=f"stagewise {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (summary, *parts) in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        for add_options in parts:
            add_options(command)
    return parser


def _model(parser: Parser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a file that fit wrote")


def _threads(parser: Parser) -> None:
    parser.add_argument("--n-jobs", type=parameter, metavar="N", help=PARAMETERS["n_jobs"])


def _json(parser: Parser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON instead")


def _data(parser: Parser) -> None:
    parser.add_argument("data", metavar="DATA", help="a CSV, TSV, Parquet or xlsx file")
    add = parser.add_argument_group("reading, for the files that leave a doubt").add_argument
    add("--decimal", choices=["point", "comma"], help="the decimal mark")
    add("--dates", choices=["day-first", "month-first"], help="how to read 01/02/2024")
    add("--missing", action="append", default=[], metavar="TEXT", help="another word for no value")
    add("--encoding", metavar="NAME", help="such as cp1252 (default: UTF-8 or UTF-16)")
    add("--sheet", metavar="NAME", help="the sheet of a workbook (default: the first)")


def _roles(parser: Parser) -> None:
    add = parser.add_argument_group("columns with a job (a model remembers its fit's)").add_argument
    add("--target", action="append", metavar="COLUMN", help="the column to predict; may repeat")
    for name, (_, purpose) in ROLES.items():
        add(f"--{name}", action="append", metavar="COLUMN", help=purpose)


def _training(parser: Parser) -> None:
    add = parser.add_argument
    add("--task", choices=TASKS, help="default: from the loss, or guessed from the target")
    add("--classes", metavar="LOW,...,HIGH", help="the order of an ordinal target's labels")
    add("--time", metavar="COLUMN", help="validate on the latest rows by this column")
    add("--ignore", action="append", default=[], metavar="COLUMNS", help="columns to leave out")
    add = parser.add_argument_group("parameters, as in the library").add_argument
    for name, purpose in PARAMETERS.items():
        add(_option(name), type=parameter, default=argparse.SUPPRESS, metavar="X", help=purpose)
    for name, (form, purpose) in LISTS.items():
        add(_option(name), action="append", default=[], metavar=form, help=f"{purpose}; may repeat")


def _fit(parser: Parser) -> None:
    add = parser.add_argument
    add("--out", metavar="MODEL", help="where to save the model; without it, none is saved")
    add("--validation", metavar="FILE", help="a table that chooses the number of stages")
    add("--checkpoint", metavar="FILE", help="save progress here, and resume from it if it exists")


def _keep(parser: Parser) -> None:
    purpose = "columns to carry into the output, such as an id"
    parser.add_argument("--keep", action="append", default=[], metavar="COLUMNS", help=purpose)


def _rows_out(parser: Parser) -> None:
    add = parser.add_argument
    add("--out", metavar="FILE", help="write here instead: CSV, .tsv, .json or .parquet")
    add("--offset", action="append", metavar="COLUMN", help="default: the column of the fit")


def _predict(parser: Parser) -> None:
    add = parser.add_argument
    add("--coverage", type=float, metavar="0.9", help="add an interval, or a set of classes")
    add("--times", type=numbers, metavar="T,...", help="add the chance of surviving each time")
    add("--exposure", metavar="COLUMN", help="predict a count over this, and not a rate")


def _explain(parser: Parser) -> None:
    add = parser.add_argument
    add("--top", type=int, metavar="N", help="give each row's N main reasons, not all columns")
    add(
        "--output",
        metavar="NAME",
        help="the class or target (default: the predicted class, or all)",
    )


def _cv(parser: Parser) -> None:
    parser.add_argument("--folds", type=int, default=5, metavar="N", help="default: 5")


def _trace(parser: Parser) -> None:
    purpose = "a file that fit wrote; without one, the plain preset is fitted to DATA"
    parser.add_argument("model", metavar="MODEL", nargs="?", help=purpose)
    parser.add_argument("--stages", metavar="N[-M]", help="which to show (default: the ends)")


def _report(parser: Parser) -> None:
    parser.add_argument("--out", metavar="FILE", required=True, help="the HTML page to write")


def _export(parser: Parser) -> None:
    add = parser.add_argument
    add("--out", metavar="FILE", required=True, help="ends in .onnx, .c, .sql or .json")
    add("--table", metavar="NAME", help="for SQL: the table to select from (default: data)")
    add("--prefix", metavar="NAME", help="for C: how its names start (default: stagewise)")


_ROWS = (_model, _data, _rows_out, _keep, _json, _threads)
_COMMANDS: dict[str, tuple[Any, ...]] = {
    "fit": (
        "Train a model on a table, and print its validation score.",
        _data,
        _roles,
        _fit,
        _json,
        _training,
    ),
    "predict": ("Predict each row of a table, as CSV on standard output.", *_ROWS, _predict),
    "evaluate": (
        "Score a model on a table, beside a constant.",
        _model,
        _data,
        _roles,
        _json,
        _threads,
    ),
    "cv": ("Cross-validate a fit on a table.", _data, _roles, _cv, _json, _training),
    "explain": ("Give each row's reasons (SHAP values), as CSV.", *_ROWS, _explain),
    "trace": ("Show what each stage saw and did.", _trace, _data, _roles, _json, _training),
    "report": (
        "Write one HTML page on a model and a table.",
        _model,
        _data,
        _roles,
        _report,
        _threads,
    ),
    "describe": ("Summarise a model.", _model, _json),
    "export": ("Write a model as ONNX, C, SQL or JSON.", _model, _export, _keep),
    "warmup": ("Compile for this machine now, so that no later run has to.",),
}
