"""Parquet files as one lazy table."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import polars as pl

# How the names start under which pandas and Dask save an index that has none.
INDEX_NAMES = ("__index_level_", "__null_dask_index__")


def scan_parquet(paths: Any) -> pl.LazyFrame:
    """A file, a folder of them in the order of their numbers and names, or a list of either."""
    listed = [paths] if isinstance(paths, str | os.PathLike) else paths
    files = [file for path in map(Path, listed) for file in _files_in(path)]
    is_partitioned = any(Path(path).is_dir() for path in listed) and "=" in files[0].parent.name
    return pl.scan_parquet(files, glob=False, hive_partitioning=is_partitioned)


def _files_in(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path.resolve(strict=True)]
    files = [
        file
        for file in path.rglob("*")
        if file.suffix.lower() in (".parquet", ".parq", ".pq")
        and file.is_file()
        and not any(part.startswith((".", "_")) for part in file.relative_to(path).parts)
    ]
    if not files:
        raise ValueError(f"the folder {path} holds no .parquet file")
    return sorted(
        files, key=lambda file: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(file))
    )


@contextmanager
def reading_parquet(name: Any = "it") -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise ValueError(
            f"{name} is not a Parquet file or table that can be read: {error}"
        ) from None
