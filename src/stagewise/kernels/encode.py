"""Reading features from wherever they lie in memory, and turning their values into codes."""

from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from stagewise.kernels.codes import BLOCK_ROWS, Codes
from stagewise.kernels.simd import Vector, full, load, minimum, store, where
from stagewise.kernels.sorting import order_key
from stagewise.runtime.jit import helper, kernel
from stagewise.runtime.spans import (
    Bytes,
    FloatMatrix,
    Floats,
    Indices,
    IntegerMatrix,
    Integers,
    Span,
    bytes_at,
    prefetch,
    view,
)
from stagewise.runtime.structs import Struct

# Item types that are read in place. A source's `kind` is a position in this list.
READABLE = tuple(map(np.dtype, ("float32", "float64", "int64", "int32", "uint8")))
FLOAT32, FLOAT64, INT64, INT32, UINT8 = range(5)
# `stride` and `size` are in bytes. A categorical feature's values are its codes.
SOURCE = np.dtype([(name, np.int64) for name in ("address", "stride", "size", "kind")])
Sources = Annotated[NDArray[np.void], Span(SOURCE)]
MOST_COUNTED_EDGES = 48


@kernel
def read_values(sources: Sources, feature: int, rows: Indices, values: Floats) -> None:
    source = sources[feature]
    memory, stride = bytes_at(source.address, source.size), source.stride
    # In a row-major table the next features' values lie ahead, where no hardware would look.
    ahead = 128 if stride > 256 and source.address % 64 < 8 else 0
    for place in range(len(rows) if ahead else 0):
        prefetch(memory, rows[place] * stride + ahead)
    if source.kind == FLOAT32:
        _read(view(memory, np.float32), stride // 4, rows, values)
    elif source.kind == FLOAT64:
        _read(view(memory, np.float64), stride // 8, rows, values)
    elif source.kind == INT64:
        _read(view(memory, np.int64), stride // 8, rows, values)
    elif source.kind == INT32:
        _read(view(memory, np.int32), stride // 4, rows, values)
    else:
        _read(memory, stride, rows, values)


@helper
def _read(items: Vector, step: int, rows: Indices, values: Floats) -> None:
    for place in range(len(rows)):
        values[place] = items[rows[place] * step]


@kernel
def count_below(edges: Integers, keys: Integers, codes: Integers) -> None:
    """How many edges lie below each key: counted if they are few, or else searched for abreast."""
    counted = len(keys) & -16 if len(edges) <= MOST_COUNTED_EDGES else 0
    for row in range(0, counted, 16):
        group, below = load(keys, row, 16), full(16, 0)
        for edge in range(len(edges)):
            below += where(group > edges[edge], 1, 0)
        store(codes, row, below)
    keys, codes = keys[counted:], codes[counted:]
    for row in range(len(keys)):
        codes[row] = 0
    candidates = len(edges) + 1
    while candidates > 1:
        half = candidates >> 1
        middle = edges[half - 1 :]
        for row in range(len(keys)):
            codes[row] = where(middle[codes[row]] < keys[row], codes[row] + half, codes[row])
        candidates -= half


class Encoder(Struct):
    """Features, the rows of them that are wanted, and the edges of their bins."""

    sources: Sources
    rows: Indices  # Empty for all rows in order.
    count: int
    # Order keys, led for each numeric feature by MISSING_KEY. A categorical feature has none.
    edges: Integers
    edge_starts: Integers
    scratch: IntegerMatrix  # For each thread, ENCODER_SCRATCH words.


ENCODER_SCRATCH = 3 * BLOCK_ROWS


@helper
def _list_rows(encoder: Encoder, first: int, thread: int) -> Indices:
    count = minimum(BLOCK_ROWS, encoder.count - first)
    if len(encoder.rows):
        return encoder.rows[first : first + count]
    rows: Indices = view(encoder.scratch[thread][2 * BLOCK_ROWS :], np.int32)[:count]
    for place in range(count):
        rows[place] = first + place
    return rows


@kernel
def _find_codes(encoder: Encoder, feature: int, rows: Indices, scratch: Integers) -> None:
    """Leave the rows' order keys in the first block of `scratch`, and their codes in the second."""
    values, codes = view(scratch, np.float64), scratch[BLOCK_ROWS:]
    read_values(encoder.sources, feature, rows, values)
    edges = encoder.edges[encoder.edge_starts[feature] : encoder.edge_starts[feature + 1]]
    if len(edges) == 0:
        for row in range(len(rows)):
            codes[row] = int(values[row])
        return
    for row in range(0, len(rows), 4):
        store(scratch, row, order_key(load(values, row, 4)))
    count_below(edges, scratch[: len(rows)], codes)


@kernel
def encode_block(encoder: Encoder, first: int, codes: Codes, first_out: int, thread: int) -> None:
    """Encode every feature of the block of rows that starts at `first`."""
    rows, scratch = _list_rows(encoder, first, thread), encoder.scratch[thread]
    found = scratch[BLOCK_ROWS:]
    for feature in range(len(encoder.sources)):
        _find_codes(encoder, feature, rows, scratch)
        run = codes.data[codes.starts[feature] :]
        if codes.widths[feature] == 1:
            _copy(found, run[first_out:], len(rows))
        else:
            _copy(found, view(run, np.uint16)[first_out:], len(rows))


@helper
def _copy(source: Integers, target: Vector, count: int) -> None:
    for place in range(count):
        target[place] = source[place]


class Encoding(Struct):
    encoder: Encoder
    codes: Codes


@kernel
def encode_task(job: Encoding, block: int, thread: int) -> None:
    encode_block(job.encoder, block * BLOCK_ROWS, job.codes, block * BLOCK_ROWS, thread)


class Census(Struct):
    """A check that each feature holds no values but its encoder's edges."""

    encoder: Encoder
    has_others: Bytes


@kernel
def census_task(job: Census, block: int, thread: int) -> None:
    encoder = job.encoder
    rows, scratch = _list_rows(encoder, block * BLOCK_ROWS, thread), encoder.scratch[thread]
    for feature in range(len(encoder.sources)):
        if job.has_others[feature]:
            continue
        _find_codes(encoder, feature, rows, scratch)
        known = encoder.edges[encoder.edge_starts[feature] : encoder.edge_starts[feature + 1]]
        for row in range(len(rows)):
            if known[minimum(scratch[BLOCK_ROWS + row], len(known) - 1)] != scratch[row]:
                job.has_others[feature] = 1


@kernel
def read_table(sources: Sources, rows: Indices, table: FloatMatrix) -> None:
    """Fill a row of `table` from each source, a block at a time to stay in the cache."""
    for first in range(0, len(rows), BLOCK_ROWS):
        for feature in range(len(sources)):
            read_values(sources, feature, rows[first : first + BLOCK_ROWS], table[feature][first:])
