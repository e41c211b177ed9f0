"""Choosing the edges of a numeric feature's bins."""

from stagewise.runtime.declarations import helper
from stagewise.runtime.jit import kernel
from stagewise.runtime.spans import FloatMatrix, Floats, IntegerMatrix, Integers

LARGEST = 1.7976931348623157e308
STRETCH = 32


@helper
def _between(lower: float, upper: float) -> float:
    """The midpoint, kept below `upper`. Beside an infinity, every finite value stays together."""
    if upper > LARGEST:
        return LARGEST
    middle = lower / 2 + upper / 2
    return middle if lower <= middle < upper else lower


@kernel
def count_distinct(values: Floats, counts: Integers) -> int:
    """Move the distinct ones of the sorted values to the front, and count each. Skips NaN."""
    distinct = 0
    for place in range(len(values)):
        value = values[place]
        if value != value:
            break
        if distinct and value == values[distinct - 1]:
            counts[distinct - 1] += 1
        else:
            values[distinct], counts[distinct] = value, 1
            distinct += 1
    return distinct


@helper
def _sum_and_most(counts: Integers) -> tuple[int, int]:
    """The rows in a stretch, and the most of any value in it or just after it."""
    rows, most = 0, counts[STRETCH]
    for place in range(STRETCH):
        rows, most = rows + counts[place], max(most, counts[place])
    return rows, most


@kernel
def place_edges(values: Floats, counts: Integers, edges: Floats) -> int:
    """Fill at most all of `edges` to give bins of like size, and return how many there are.

    A value that could fill a bin gets its own, and the other values share the other bins evenly.
    """
    total = 0
    for place in range(len(values)):
        total += counts[place]
    heavy = total / (len(edges) + 1)
    light_rows, light_bins = total, len(edges) + 1
    for place in range(len(values)):
        if counts[place] >= heavy:
            light_rows -= counts[place]
            light_bins -= 1
    placed, held, place = 0, 0, 0
    while place < len(values) - 1:
        if place % STRETCH == 0 and len(values) - 1 - place - STRETCH > len(edges) - placed:
            rows, most = _sum_and_most(counts[place:])
            if most < heavy and (held + rows + most) * light_bins <= light_rows:
                held, place = held + rows, place + STRETCH  # No edge can lie among these.
                continue
        is_light = counts[place] < heavy
        held += counts[place] if is_light else 0
        is_full = (held + counts[place + 1] / 2) * light_bins > light_rows
        bins_to_spare = len(values) - 1 - place <= len(edges) - placed
        cut = is_full or bins_to_spare or not is_light or counts[place + 1] >= heavy
        if cut and placed < len(edges):
            edges[placed] = _between(values[place], values[place + 1])
            placed += 1
            light_rows -= held
            light_bins -= is_light
            held = 0
        place += 1
    return placed


@kernel
def edges_of_rows(
    table: FloatMatrix, counts: Integers, edges: FloatMatrix, sizes: IntegerMatrix
) -> None:
    """For each sorted row of values: its edges, then in `sizes` how many, and how many values.

    The distinct values are left at the start of the row. `counts` is scratch.
    """
    for row in range(len(table)):
        distinct = count_distinct(table[row], counts)
        found = place_edges(table[row][:distinct], counts, edges[row][:distinct])
        sizes[row][0], sizes[row][1] = found, distinct
