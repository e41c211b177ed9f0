"""Where results go, and keeping users' text from being taken for anything else."""

import errno
import json
import math
import os
import sys
import tempfile
from collections.abc import Iterable
from contextlib import nullcontext
from pathlib import Path
from typing import IO, Any

import numpy as np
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


def write_table(batches: Iterable[pl.DataFrame], path: str | None, as_json: bool) -> None:
    suffix = ".json" if as_json else Path(path or "").suffix.lower()
    with replacing(path) if path else nullcontext(sys.stdout.buffer) as file:
        if suffix == ".parquet":
            _write_parquet(batches, file)
            return
        separator = "\t" if suffix == ".tsv" else ","
        for number, batch in enumerate(batches):
            if suffix == ".json":
                file.write((b"," if number else b"[") + batch.write_json().encode()[1:-1])
            else:
                text = _as_text(batch).write_csv(include_header=not number, separator=separator)
                file.write(text.encode())
        file.write(b"]\n" * (suffix == ".json"))


def _write_parquet(batches: Iterable[pl.DataFrame], file: IO[bytes]) -> None:
    """Polars cannot append, but it can stream from files."""
    with tempfile.TemporaryDirectory() as folder:
        parts = []
        for number, batch in enumerate(batches):
            parts.append(Path(folder) / str(number))
            batch.write_ipc(parts[-1])
        pl.scan_ipc(parts).sink_parquet(file)


def _as_text(table: pl.DataFrame) -> pl.DataFrame:
    nested = [name for name, kind in table.schema.items() if kind.is_nested() or kind == pl.Binary]
    if nested:
        raise ValueError(f"CSV cannot hold column {nested[0]!r}: write to .parquet or .json")
    is_text = (pl.String, pl.Categorical, pl.Enum)
    names = _defused(pl.Series(table.columns))
    columns = (_defused(each.cast(pl.String)) if each.dtype in is_text else each for each in table)
    return pl.DataFrame([each.alias(name) for each, name in zip(columns, names, strict=True)])


def _defused(text: pl.Series) -> pl.Series:
    would_run = text.str.contains(_FORMULA) & ~text.str.contains(_PLAIN)
    return pl.select(pl.when(would_run).then("'" + text).otherwise(text)).to_series()


def print_json(value: Any) -> None:
    print(json.dumps(_for_json(value), indent=2, default=str))


def _for_json(value: Any) -> Any:
    """JSON has no NaN or infinity."""
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    if isinstance(value, dict):
        return {str(key): _for_json(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_for_json, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value
