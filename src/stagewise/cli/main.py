"""The command's arguments, and how it ends. Nothing heavy is imported until they are parsed."""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Any, NoReturn

from stagewise import __version__

PARAMETERS = {
    "preset": "fast, balanced (the default), best or plain: fills in what is left at auto",
    "loss": "squared_error or log_loss",
    "n_estimators": "the number of stages; auto chooses it on validation rows",
    "learning_rate": "the share of each tree's step that is taken",
    "max_depth": "the most splits from root to leaf, or none",
    "max_leaf_nodes": "the most leaves in a tree, or none",
    "min_samples_leaf": "the fewest rows in a leaf",
    "l1_regularization": "the L1 penalty on leaf values",
    "l2_regularization": "the L2 penalty on leaf values",
    "min_split_gain": "the least gain for which a split is made",
    "min_child_weight": "the least sum of hessians in a leaf",
    "subsample": "the fraction of rows that each stage uses",
    "max_features": "the fraction or number of columns that each split may use",
    "max_bins": "the most bins for a column, from 2 to 65535",
    "scoring": "what stopping watches: loss, or a scikit-learn scorer such as roc_auc",
    "n_iter_no_change": "how many stages without improvement end the search",
    "validation_fraction": "the fraction of rows held out to choose the number of stages",
    "random_state": "the seed (default 0)",
    "n_jobs": "the number of threads (default: every usable core)",
    "device": "cpu",
    "time_limit": "seconds after which the fit keeps what it has",
    "verbose": "true, false or auto: whether to show progress",
}


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"stagewise: {message} (see {self.prog} --help)\n")


def parameter(text: str) -> Any:
    words = {"none": None, "true": True, "false": False}
    if text.lower() in words:
        return words[text.lower()]
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            continue
    return text


def build_parser() -> Parser:
    parser = Parser(prog="stagewise", description="Gradient boosting for tables as they are.")
    parser.add_argument("--version", action="version", version=f"stagewise {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add(name: str, summary: str) -> Parser:
        return commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)

    _add_fit_options(add("fit", "Train a model on a table, and print its validation score."))
    predict = add("predict", "Predict each row of a table, as CSV on standard output.")
    predict.add_argument("model", metavar="MODEL", help="a file that fit wrote")
    _add_reading_options(predict)
    predict.add_argument("--out", metavar="FILE", help="write here instead: CSV, .tsv or .parquet")
    predict.add_argument("--n-jobs", type=parameter, metavar="N", help=PARAMETERS["n_jobs"])
    add("warmup", "Compile for this machine now, so that no later run has to.")
    return parser


def _add_fit_options(fit: Parser) -> None:
    _add_reading_options(fit)
    add = fit.add_argument
    add("--target", required=True, metavar="COLUMN", help="the column to predict")
    add("--out", metavar="MODEL", help="where to save the model; without it, none is saved")
    add("--task", choices=["classification", "regression"], help="default: guessed from the target")
    add("--validation", metavar="FILE", help="a table that chooses the number of stages")
    add("--weight", metavar="COLUMN", help="each row's weight")
    add("--groups", metavar="COLUMN", help="keep each group on one side of the validation split")
    add("--time", metavar="COLUMN", help="validate on the latest rows by this column")
    add("--checkpoint", metavar="FILE", help="save progress here, and resume from it if it exists")
    for name, purpose in [("ignore", "leave out"), ("categorical-features", "read as labels")]:
        help_text = f"columns to {purpose}; repeat the option, or use commas"
        add(f"--{name}", action="append", default=[], metavar="COLUMNS", help=help_text)
    group = fit.add_argument_group("parameters, as in the library")
    for name, purpose in PARAMETERS.items():
        option = "--" + name.replace("_", "-")
        group.add_argument(
            option, type=parameter, default=argparse.SUPPRESS, metavar="X", help=purpose
        )


def _add_reading_options(parser: Parser) -> None:
    parser.add_argument("data", metavar="DATA", help="a CSV, TSV, Parquet or xlsx file")
    add = parser.add_argument_group("reading, for the files that leave a doubt").add_argument
    add("--decimal", choices=["point", "comma"], help="the decimal mark")
    add("--dates", choices=["day-first", "month-first"], help="how to read 01/02/2024")
    add("--missing", action="append", default=[], metavar="TEXT", help="another word for no value")
    add("--encoding", metavar="NAME", help="such as cp1252 (default: UTF-8 or UTF-16)")
    add("--sheet", metavar="NAME", help="the sheet of a workbook (default: the first)")


def main(arguments: Sequence[str] | None = None) -> int:
    options = build_parser().parse_args(arguments)
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        import_module(f"stagewise.cli.{options.command}").run(options)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return _fail("interrupted", 130)
    except BrokenPipeError:  # As `head` causes. Python would complain again when it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        return _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except MemoryError as error:
        return _fail(f"not enough memory. {error}")
    except ValueError as error:
        return _fail(str(error))
    return 0


def _fail(message: str, status: int = 1) -> int:
    print("stagewise:", *message.split(), file=sys.stderr)
    return status
