"""Finding a value's bin among a feature's edges, which are led by a NaN for missing values.

A guide maps values to buckets by their leading bits, and lists each bucket's first bin. A bucket
has an edge or two, so that a search takes as many steps, and not eight.
"""

from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from stagewise.kernels.codes import Record
from stagewise.runtime.declarations import helper
from stagewise.runtime.jit import kernel
from stagewise.runtime.simd import (
    Vector,
    bitcast,
    full,
    gather,
    load,
    maximum,
    minimum,
    store,
    where,
)
from stagewise.runtime.spans import Floats, Integers, Shorts, Singles, Span
from stagewise.runtime.structs import Struct

MOST_COUNTED_EDGES = 12  # So few are quicker to count, and get no guide.
BUCKETS_PER_EDGE = 6
MOST_HALVINGS = 25
FAR = 1e300
# Buckets widen with the distance from `low`, unless `lift` is as large as the whole range.
# `candidates` is the most bins that a bucket's values can be in.
GUIDE = np.dtype(
    [(name, np.float64) for name in ("low", "high", "lift")]
    + [(name, np.int64) for name in ("shift", "base", "candidates", "start")]
)


class Edges(Struct):
    """Each feature's run of edges, which is empty for categories, and the guides to them."""

    values: Floats
    singles: Singles  # The largest float32s that are not above the values.
    starts: Integers
    guides: Annotated[NDArray[np.void], Span(GUIDE)]
    first_bins: Shorts  # By bucket, from each guide's `start`.


@helper
def edges_of(edges: Edges, feature: int) -> Floats:
    return edges.values[edges.starts[feature] : edges.starts[feature + 1]]


@helper
def _bucket(value: Vector, low: float, high: float, lift: float, shift: int, base: int) -> Vector:
    lifted = minimum(maximum(value, low), high) - low + lift
    return where(value == value, (bitcast(lifted, np.int64) >> shift) - base, 0)


@helper
def bucket_of(value: Vector, guide: Record) -> Vector:
    return _bucket(value, guide.low, guide.high, guide.lift, guide.shift, guide.base)


@kernel
def _try_lift(edges: Edges, feature: int, halvings: int) -> int:
    """Set a guide up, and list its buckets' first bins. Returns the most edges in a bucket."""
    own, guide = edges_of(edges, feature), edges.guides[feature]
    guide.low = minimum(maximum(own[2], -FAR), FAR)
    guide.high = minimum(maximum(own[len(own) - 2], guide.low), FAR)
    guide.lift = (guide.high - guide.low) / (1 << halvings) + 1 / FAR
    least, shift = bitcast(guide.lift, np.int64), 0
    most = bitcast(guide.high - guide.low + guide.lift, np.int64)
    while (most >> shift) - (least >> shift) + 2 > BUCKETS_PER_EDGE * len(own):
        shift += 1
    guide.shift, guide.base = shift, (least >> shift) - 1
    first_bins, filled, fullest = edges.first_bins[guide.start :], 0, 0
    for place in range(len(own)):
        bucket = bucket_of(own[place], guide)
        while filled <= bucket:
            first_bins[filled], filled = place, filled + 1
        fullest = maximum(fullest, place + 1 - first_bins[bucket])
    for bucket in range(filled):  # A search must not pass the last edge.
        first_bins[bucket] = minimum(first_bins[bucket], len(own) - fullest)
    guide.candidates = fullest + 1
    return fullest


@kernel
def make_guides(edges: Edges) -> None:
    for feature in range(len(edges.guides)):
        if len(edges_of(edges, feature)) > MOST_COUNTED_EDGES:
            best, fewest, tried = 0, _try_lift(edges, feature, 0), 0
            while fewest > 2 and tried < MOST_HALVINGS:
                tried += 5
                fullest = _try_lift(edges, feature, tried)
                best, fewest = where(fullest < fewest, tried, best), minimum(fullest, fewest)
            if best != tried:
                _try_lift(edges, feature, best)


@helper
def narrow_down(own: Floats, value: float, code: int, candidates: int) -> int:
    """The bin of a value, which is among so many from `code` on."""
    while candidates > 1:
        half = candidates >> 1
        code, candidates = where(own[code + half - 1] < value, code + half, code), candidates - half
    return code


@helper
def count_edges(own: Vector, values: Vector, ones: Vector) -> Vector:
    """The bins of some values, in lanes like `ones`: how many edges lie below each."""
    below = where(values == values, ones, 0)
    for edge in range(1, len(own)):
        below += where(values > own[edge], ones, 0)
    return below


@helper
def find_bin(edges: Edges, feature: int, value: float) -> int:
    own, guide = edges_of(edges, feature), edges.guides[feature]
    if len(own) <= MOST_COUNTED_EDGES:
        return narrow_down(own, value, int(value == value), len(own))
    code = edges.first_bins[guide.start + bucket_of(value, guide)]
    return narrow_down(own, value, code, guide.candidates)


@kernel
def find_bins(edges: Edges, feature: int, values: Floats, count: int, codes: Integers) -> None:
    """As `find_bin`, abreast. Both arrays are worked on up to the next multiple of 16."""
    own, guide = edges_of(edges, feature), edges.guides[feature]
    if len(own) <= MOST_COUNTED_EDGES:
        for row in range(0, count, 16):
            store(codes, row, count_edges(own, load(values, row, 16), full(16, 1)))
        return
    low, high, lift, shift, base = guide.low, guide.high, guide.lift, guide.shift, guide.base
    first_bins, candidates = edges.first_bins[guide.start :], guide.candidates
    for row in range(0, count, 8):
        store(codes, row, _bucket(load(values, row, 8), low, high, lift, shift, base))
    for row in range((count + 7) & -8):
        codes[row] = first_bins[codes[row]]
    while candidates > 1:
        half = candidates >> 1
        for row in range(0, count, 8):
            is_above = gather(own[half - 1 :], codes[row:], 8) < load(values, row, 8)
            store(codes, row, load(codes, row, 8) + where(is_above, half, 0))
        candidates -= half
