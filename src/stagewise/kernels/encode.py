"""Turning features' values into codes, a block of rows at a time."""

from typing import Any

import numpy as np

from stagewise.kernels.codes import BLOCK_ROWS, Codes
from stagewise.kernels.guides import Edges, count_edges, edges_of, find_bin, find_bins
from stagewise.kernels.sources import FLOAT32, Sources, fetch_ahead, read_values
from stagewise.runtime.declarations import helper
from stagewise.runtime.jit import kernel
from stagewise.runtime.simd import (
    Vector,
    concatenate,
    convert,
    full,
    gather,
    lane_numbers,
    load,
    minimum,
    store,
)
from stagewise.runtime.spans import Bytes, Floats, Indices, IntegerMatrix, Integers, bytes_at, view
from stagewise.runtime.structs import UNSET, Struct

ENCODER_SCRATCH = 2 * BLOCK_ROWS
GROUP = 32
MOST_SINGLE_EDGES = 32


class Encoder(Struct):
    """Features, the rows of them that are wanted, and the edges of their bins."""

    sources: Sources
    rows: Indices  # Empty for all rows in order.
    count: int
    edges: Edges
    scratch: IntegerMatrix  # For each thread, ENCODER_SCRATCH words.

    # In place of sources, a matrix in compressed sparse rows.
    entry_starts: Integers = UNSET
    entry_columns: Indices = UNSET
    entry_values: Floats = UNSET
    absent_codes: Integers = UNSET


@helper
def _find_codes(encoder: Encoder, feature: int, first: int, scratch: Integers) -> int:
    """Leave a block's values at the start of `scratch`, then their codes. Returns how many."""
    count = minimum(BLOCK_ROWS, encoder.count - first)
    values, codes = view(scratch, np.float64), scratch[BLOCK_ROWS:]
    rows = encoder.rows[minimum(first, len(encoder.rows)) :][:count]
    fetch_ahead(encoder.sources, feature, rows, first, count)
    read_values(encoder.sources, feature, rows, first, values[:count])
    if len(edges_of(encoder.edges, feature)):
        find_bins(encoder.edges, feature, values, count, codes)
    else:
        for row in range(count):
            codes[row] = int(values[row])
    return int(count)


@kernel
def _count_singles(encoder: Encoder, feature: int, first: int, run: Bytes) -> None:
    """A whole block of float32s among few edges, in one pass and in lanes of their own width."""
    source, edges = encoder.sources[feature], encoder.edges
    own = edges.singles[edges.starts[feature] : edges.starts[feature + 1]]
    items, step = view(bytes_at(source.address, source.size), np.float32), source.stride >> 2
    for row in range(0, BLOCK_ROWS, GROUP):
        start = items[(first + row) * step :]
        group = load(start, 0, GROUP) if step == 1 else _gather_group(start, step)
        below = count_edges(own, group, full(GROUP, np.int32(1)))
        # Without the bound, LLVM would count in bytes, and pack each comparison to do so.
        store(run, row, convert(minimum(below, 255), np.uint8))


@helper
def _gather_group(items: Vector, step: int) -> Vector:
    places = lane_numbers(8) * step
    low = concatenate(gather(items, places, 8), gather(items[8 * step :], places, 8))
    high = concatenate(gather(items[16 * step :], places, 8), gather(items[24 * step :], places, 8))
    return concatenate(low, high)


@kernel
def encode_block(encoder: Encoder, first: int, codes: Codes, first_out: int, thread: int) -> None:
    """Encode every feature of the block of rows that starts at `first`."""
    scratch = encoder.scratch[thread]
    found = scratch[BLOCK_ROWS:]
    is_whole = first + BLOCK_ROWS <= encoder.count and not len(encoder.rows)
    for feature in range(len(encoder.sources)):
        run, edges = codes.data[codes.starts[feature] :], len(edges_of(encoder.edges, feature))
        if is_whole and encoder.sources[feature].kind == FLOAT32 and 0 < edges <= MOST_SINGLE_EDGES:
            fetch_ahead(encoder.sources, feature, encoder.rows, first, BLOCK_ROWS)
            _count_singles(encoder, feature, first, run[first_out:])
            continue
        count = _find_codes(encoder, feature, first, scratch)
        for row in range(count, (count + GROUP - 1) & -GROUP):
            found[row] = 0
        if codes.widths[feature] == 1:
            _narrow(found, run[first_out:], count, np.uint8)
        else:
            _narrow(found, view(run, np.uint16)[first_out:], count, np.uint16)


@helper
def _narrow(codes: Integers, run: Vector, count: int, kind: Any) -> None:
    for row in range(0, count, GROUP):
        store(run, row, convert(load(codes, row, GROUP), kind))


@kernel
def encode_sparse_block(encoder: Encoder, first: int, codes: Codes, first_out: int) -> None:
    data, starts, widths, edges = codes.data, codes.starts, codes.widths, encoder.edges
    for feature in range(len(widths)):
        run, code = data[starts[feature] :], encoder.absent_codes[feature]
        if widths[feature] == 1:
            store(run, first_out, full(BLOCK_ROWS, np.uint8(code)))
        else:
            store(view(run, np.uint16), first_out, full(BLOCK_ROWS, np.uint16(code)))
    entry_starts = encoder.entry_starts[first:]
    for row in range(minimum(BLOCK_ROWS, encoder.count - first)):
        for entry in range(entry_starts[row], entry_starts[row + 1]):
            feature = encoder.entry_columns[entry]
            run = data[starts[feature] :]
            code = find_bin(edges, feature, encoder.entry_values[entry])
            if widths[feature] == 1:
                run[first_out + row] = code
            else:
                view(run, np.uint16)[first_out + row] = code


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
    encoder, scratch = job.encoder, job.encoder.scratch[thread]
    values, codes = view(scratch, np.float64), scratch[BLOCK_ROWS:]
    for feature in range(len(encoder.sources)):
        if job.has_others[feature]:
            continue
        known = edges_of(encoder.edges, feature)
        for row in range(_find_codes(encoder, feature, block * BLOCK_ROWS, scratch)):
            if codes[row] and known[minimum(codes[row], len(known) - 1)] != values[row]:
                job.has_others[feature] = 1
