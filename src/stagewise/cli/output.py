"""Where results go, and keeping users' text from being taken for anything else."""

import errno
import os
import sys
from collections.abc import Iterable
from pathlib import Path

import polars as pl

from stagewise.runtime.files import replacing

# A spreadsheet runs a cell that starts so, unless it is a plain number.
_FORMULA = r"^\s*[-+=@]|^[\t\r]"
_PLAIN = r"^([-+]?\d*\.?\d+|[-+])$"


def check_destination(path: str | None, inputs: Iterable[str | None]) -> None:
    """Refuse now what would fail, or destroy an input, after the work is done."""
    if path is None:
        return
    target = Path(path)
    if target.is_file() and any(
        each and Path(each).exists() and target.samefile(each) for each in inputs
    ):
        raise ValueError(f"{path} is also an input, which writing would destroy")
    folder = target.resolve().parent
    if target.is_dir():
        raise OSError(errno.EISDIR, "it is a folder", path)
    if not target.exists() and not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise OSError(errno.ENOENT, "its folder does not exist, or cannot be written to", path)


def write_table(table: pl.DataFrame, path: str | None) -> None:
    suffix = Path(path or "").suffix.lower()
    if path is None:
        sys.stdout.buffer.write(_as_text(table).write_csv().encode())
        return
    with replacing(path) as file:
        if suffix == ".parquet":
            table.write_parquet(file)
        else:
            _as_text(table).write_csv(file, separator="\t" if suffix == ".tsv" else ",")


def _as_text(table: pl.DataFrame) -> pl.DataFrame:
    text = pl.col(pl.String)
    would_run = text.str.contains(_FORMULA) & ~text.str.contains(_PLAIN)
    return table.with_columns(pl.when(would_run).then("'" + text).otherwise(text).name.keep())


def printable(text: object) -> str:
    """Without the control characters that a terminal would obey."""
    return "".join(
        each if each.isprintable() or each == "\u200c" else repr(each)[1:-1] for each in str(text)
    )
