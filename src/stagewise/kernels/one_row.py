"""Scoring one row. Its way through one tree waits on memory, so it takes many trees abreast."""

from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from stagewise.kernels.chances import write_chances
from stagewise.kernels.codes import member
from stagewise.kernels.derived import CODE_BITS, cross_value
from stagewise.kernels.sorting import order_key
from stagewise.runtime.declarations import helper
from stagewise.runtime.jit import kernel
from stagewise.runtime.simd import where
from stagewise.runtime.spans import (
    Bytes,
    FloatMatrix,
    Floats,
    Indices,
    Integers,
    Shorts,
    Span,
    address_of_span,
    bytes_at,
    stack_words,
    view,
)
from stagewise.runtime.structs import Struct

ABREAST = 64
MOST_FEATURES = 8192  # Their codes lie on the stack.
# A node goes on to `child`, or to the next if the code in `slot` is above `last_left`. A feature
# has two slots: its code, and that less 1, which wraps a missing value to the top. A leaf stays.
STEP = np.dtype([("slot", np.uint16), ("last_left", np.uint16), ("child", np.int32)])
NEVER = 65535
# A feature in use is one of the row's own, a cross of two, or a figure for the key of one or two.
OWN, CROSS, LOOKUP = range(3)
RECIPE = np.dtype(
    [(name, np.int64) for name in ("kind", "first", "second", "keys", "size", "figures")]
)


class RowModel(Struct):
    width: int  # Of the row.
    recipes: Annotated[NDArray[np.void], Span(RECIPE)]
    keys: Integers
    figures: Floats
    edges: Integers  # As in `Encoder`.
    edge_starts: Integers
    most_edges: int

    steps: Annotated[NDArray[np.void], Span(STEP)]
    set_starts: Indices  # By node, or empty if no split is of categories. The first set is empty.
    category_sets: Bytes
    roots: Indices
    depths: Integers  # The most among each run of trees.
    values: FloatMatrix  # By node, and output served.
    baseline: Floats


@helper
def _value(model: RowModel, feature: int, row: Floats) -> float:
    recipe = model.recipes[feature]
    first, second = row[recipe.first], row[recipe.second]
    if recipe.kind == OWN:
        return float(first)
    figures = model.figures[recipe.figures :]
    if recipe.kind == CROSS:
        return float(np.float64(cross_value(first, second, figures)))
    key = int(first) if recipe.first == recipe.second else int(first) << CODE_BITS | int(second)
    keys, place, size = model.keys[recipe.keys :], 0, recipe.size
    while size > 1:
        half = size >> 1
        place, size = where(keys[place + half] <= key, place + half, place), size - half
    return float(figures[where(keys[place] == key, place, recipe.size)])


@helper
def _encode(model: RowModel, row: Floats, slots: Shorts) -> None:
    """All features search their edges abreast too, each within its own."""
    count, edges, starts = len(model.recipes), model.edges, model.edge_starts
    keys, places = stack_words(count), stack_words(count)
    for feature in range(count):
        value = _value(model, feature, row)
        is_number = starts[feature + 1] > starts[feature]
        keys[feature] = order_key(value)
        places[feature] = starts[feature] + (0 if is_number else int(value))
    stride = model.most_edges
    while stride:
        for feature in range(count):
            trial = places[feature] + stride
            is_inside = trial <= starts[feature + 1]
            is_below = edges[where(is_inside, trial - 1, 0)] < keys[feature]
            places[feature] = where(is_inside & is_below, trial, places[feature])
        stride >>= 1
    for feature in range(count):
        slots[2 * feature] = places[feature] - starts[feature]
        slots[2 * feature + 1] = places[feature] - starts[feature] - 1


@helper
def _descend(model: RowModel, slots: Shorts, nodes: Integers, depth: int, has_sets: bool) -> None:
    steps, set_starts, sets = model.steps, model.set_starts, model.category_sets
    for _ in range(depth):
        for tree in range(ABREAST):
            step = steps[nodes[tree]]
            code = slots[step.slot]
            is_right = code > step.last_left
            if has_sets:
                start = set_starts[nodes[tree]]
                is_right |= member(where(start > 0, code, 0), sets[start:])
            nodes[tree] = step.child + is_right


@kernel
def score_row(model: RowModel, row_address: int, out_address: int, as_chances: bool) -> float:
    """Returns the first score. If there is an address for them, all are written there."""
    row, outputs = view(bytes_at(row_address, 8 * model.width), np.float64), len(model.baseline)
    slots, nodes = view(stack_words(len(model.recipes) // 2 + 1), np.uint16), stack_words(ABREAST)
    out = view(bytes_at(out_address, 8 * (outputs + (as_chances != 0))), np.float64)
    _encode(model, row, slots)
    values, total, output = model.values, model.baseline[0], 0
    for place in range(outputs if out_address else 0):
        out[place] = model.baseline[place]
    for run in range(len(model.depths)):
        for tree in range(ABREAST):
            nodes[tree] = model.roots[run * ABREAST + tree]
        if len(model.set_starts):
            _descend(model, slots, nodes, model.depths[run], True)
        else:
            _descend(model, slots, nodes, model.depths[run], False)
        for tree in range(ABREAST if outputs == 1 else 0):
            total += values[nodes[tree]][0]
        for tree in range(0 if outputs == 1 else ABREAST):
            own = values[nodes[tree]]
            for place in range(len(own)):
                out[output + place] += own[place]
            output = 0 if output + len(own) == outputs else output + len(own)
    if out_address and outputs == 1:
        out[0] = total
    if as_chances:
        write_chances(out[:1], out)
    return float(total)


@kernel
def score_rows(model: RowModel, rows: FloatMatrix, scores: FloatMatrix) -> None:
    """Both are by row."""
    for row in range(len(rows)):
        score_row(model, address_of_span(rows[row]), address_of_span(scores[row]), False)
