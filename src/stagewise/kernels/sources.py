"""Reading features from wherever they lie in memory."""

from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from stagewise.kernels.codes import BLOCK_ROWS
from stagewise.kernels.derived import cross_value
from stagewise.runtime.declarations import helper
from stagewise.runtime.jit import kernel
from stagewise.runtime.simd import Vector
from stagewise.runtime.spans import (
    FloatMatrix,
    Floats,
    Indices,
    Integers,
    Span,
    bytes_at,
    prefetch,
    stack_words,
    view,
)

# Item types that are read in place. A source's `kind` is a position in this list, or CROSS.
READABLE = tuple(map(np.dtype, ("float32", "float64", "int64", "int32", "uint8")))
FLOAT32, FLOAT64, INT64, INT32, UINT8, CROSS = range(6)
# `stride` and `size` are in bytes. A categorical feature's values are its codes. A cross is worked
# out as it is read: its memory holds its two parts' sources, and then its frames.
SOURCE = np.dtype([(name, np.int64) for name in ("address", "stride", "size", "kind")])
Sources = Annotated[NDArray[np.void], Span(SOURCE)]
LINE = 64


@helper
def _read(items: Vector, step: int, rows: Indices, first: int, values: Floats) -> None:
    for place in range(len(values)):
        values[place] = items[(rows[place] if len(rows) else first + place) * step]


@kernel
def _read_stored(source: Integers, rows: Indices, first: int, values: Floats) -> None:
    memory, stride, kind = bytes_at(source[0], source[2]), source[1], source[3]
    if kind == FLOAT32:
        _read(view(memory, np.float32), stride >> 2, rows, first, values)
    elif kind == FLOAT64:
        _read(view(memory, np.float64), stride >> 3, rows, first, values)
    elif kind == INT64:
        _read(view(memory, np.int64), stride >> 3, rows, first, values)
    elif kind == INT32:
        _read(view(memory, np.int32), stride >> 2, rows, first, values)
    else:
        _read(memory, stride, rows, first, values)


@kernel
def _read_cross(parts: Integers, rows: Indices, first: int, values: Floats) -> None:
    others, frames = view(stack_words(BLOCK_ROWS), np.float64), view(parts[8:], np.float64)
    _read_stored(parts, rows, first, values)
    _read_stored(parts[4:], rows, first, others[: len(values)])
    own = frames[0], frames[1], frames[2], frames[3]
    for place in range(len(values)):
        values[place] = cross_value(values[place], others[place], own)


@kernel
def read_values(sources: Sources, feature: int, rows: Indices, first: int, values: Floats) -> None:
    """Fill `values`, at most a block, from `rows`, or if there are none from row `first` on."""
    source = sources[feature]
    if source.kind == CROSS:
        _read_cross(view(bytes_at(source.address, source.size), np.int64), rows, first, values)
    else:
        _read_stored(view(sources[feature:], np.int64), rows, first, values)


@helper
def fetch_ahead(sources: Sources, feature: int, rows: Indices, first: int, count: int) -> None:
    """In a row-major table the next features' values lie ahead, where no hardware would look.

    Each feature fetches for a share of the rows, so that the waiting overlaps the work.
    """
    memory, stride = bytes_at(sources[feature].address + 2 * LINE, 0), sources[feature].stride
    for place in range(feature & 7, count if stride > 2 * LINE else 0, 8):
        prefetch(memory, (rows[place] if len(rows) else first + place) * stride)


@kernel
def read_table(sources: Sources, rows: Indices, table: FloatMatrix) -> None:
    """Fill a row of `table` from each source, a block at a time to stay in the cache."""
    for first in range(0, len(rows), BLOCK_ROWS):
        own = rows[first : first + BLOCK_ROWS]
        for feature in range(len(sources)):
            read_values(sources, feature, own, 0, table[feature][first:][: len(own)])
