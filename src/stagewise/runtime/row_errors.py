"""Errors about some of a table's rows, which keep their numbers right as rows are left out."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray


class RowError(ValueError):
    """Its arguments are the problem, how many rows have it, and the first of them."""

    def __str__(self) -> str:
        problem, count, first = self.args
        return (
            f"{problem} in {'1 row: row' if count == 1 else f'{count} rows, first in row'} {first}"
        )


def refuse_rows(bad: NDArray[np.bool_], problem: str, is_numbered: bool = True) -> None:
    """`bad` is shaped (rows,), or (anything, rows)."""
    bad = bad if bad.ndim == 1 else np.asarray(bad.any(axis=0))
    if count := np.count_nonzero(bad):
        if not is_numbered:
            raise ValueError(f"{problem} in {count} of {len(bad)} rows")
        raise RowError(problem, count, int(bad.argmax()))


@contextmanager
def renumbering(numbers: Any, is_own: Callable[[str], bool] = bool) -> Iterator[None]:
    """Report row k as `numbers[k]`, unless that is None, or the problem is of other rows."""
    try:
        yield
    except RowError as error:
        if numbers is not None and is_own(error.args[0]):
            error.args = (*error.args[:2], int(numbers[error.args[2]]))
        raise
