"""Exact SHAP values of trees, by quadrature.

Let each player be known with probability t. A leaf is then reached with a probability that is a
product with one factor, linear in t, for each player on its path. A Shapley value is the integral
over t of the derivative by that player's factor, and an interaction half that of the derivative
by two (Owen, 1972). These are polynomials, which a few points of Gauss and Legendre sum exactly.

Rows that answer all of a tree's conditions alike get the same values, so a tree with few
conditions, as a symmetric one has, is worked out only once for each pattern of answers.
"""

import numpy as np

from stagewise.kernels.codes import BLOCK_ROWS, Codes, Splits
from stagewise.kernels.masks import MASK
from stagewise.kernels.route import add_leaf_values, mask_right
from stagewise.kernels.shapley_trees import Forks, Game, edge_share
from stagewise.runtime.declarations import helper
from stagewise.runtime.jit import kernel
from stagewise.runtime.simd import Vector, convert, full, load, minimum, multiply_add, store, where
from stagewise.runtime.spans import Bytes, FloatCube, Floats, Indices, Integers
from stagewise.runtime.structs import Struct

GROUP = 8
MOST_PATTERN_BITS = 16
# For each split, point and side: what the edge multiplies the probability by if the row takes it,
# if it takes the other, and if it has left the player's path; then the first two's derivatives.
TAKEN, SPURNED, LOST, TAKEN_SLOPE, SPURNED_SLOPE, EDGE_WORDS = range(6)
ASTRAY = 2  # A row's state at a split, if it is neither 0 for left nor 1 for right.


class Desk(Struct):
    """One thread's memory."""

    sides: Bytes  # By row of a block.
    answers: Bytes  # By condition, then by row or by pattern.
    patterns: Indices  # By row.
    places: Indices  # By key of answers: 1 more than its pattern's number, or 0.
    keys: Indices  # By pattern.
    factors: Floats
    states: Integers  # By split and row of a group.
    above: Floats  # By split, point and row of a group: the probability of getting there.
    below: Floats  # Likewise: the expected value from there on.
    pulls: Floats  # By point and row of a group.
    table: Floats  # By output, then player or pair of players, then row or pattern.


class Explaining(Struct):
    game: Game
    codes: Codes
    count: int
    task_rows: int
    has_pairs: bool
    # By output, slot and row. A slot is a player or, with pairs, two: itself for its whole value.
    values: FloatCube
    player_count: int


@kernel
def _weigh_edges(forks: Forks, points: Floats, factors: Floats) -> None:
    for edge in range(2 * len(forks)):
        known, share = forks[edge >> 1].known, edge_share(forks, edge)
        for place in range(len(points)):
            point, own = points[place], factors[_factor_place(edge, place, len(points)) :]
            before = 1 / (known + point * (1 - known))
            after, slope = known * share + point * (1 - known * share), (1 - known) * before
            own[TAKEN], own[SPURNED] = after * before, known * share * (1 - point) * before
            own[LOST], own[TAKEN_SLOPE] = share, (1 - known * share) / after - slope
            own[SPURNED_SLOPE] = -1 / (1 - point) - slope


@helper
def _factor_place(edge: int, point: int, points: int) -> int:
    return (edge * points + point) * EDGE_WORDS


@helper
def _factor(own: Floats, is_taken: Vector, is_astray: Vector) -> Vector:
    return where(is_astray, own[LOST], where(is_taken, own[TAKEN], own[SPURNED]))


@helper
def _slope(own: Floats, is_taken: Vector) -> Vector:
    return where(is_taken, own[TAKEN_SLOPE], own[SPURNED_SLOPE])


@helper
def _descend(
    desk: Desk, splits: Splits, forks: Forks, weights: Floats, answers: Bytes, stride: int
) -> None:
    states, above, factors, points = desk.states, desk.above, desk.factors, len(weights)
    for point in range(points):
        store(above, point * GROUP, full(GROUP, weights[point]))
    for number in range(len(splits)):
        fork = forks[number]
        state = convert(load(answers, fork.condition * stride, GROUP), np.int64)
        if fork.previous >= 0:
            is_on_path = load(states, (fork.previous >> 1) * GROUP, GROUP) == fork.previous & 1
            state = where(is_on_path, state, ASTRAY)
        store(states, number * GROUP, state)
        for side in range(2):
            child = splits[number].right if side else splits[number].left
            for point in range(points if child >= 0 else 0):
                own = factors[_factor_place(2 * number + side, point, points) :]
                here = load(above, (number * points + point) * GROUP, GROUP)
                factor = _factor(own, state == side, state == ASTRAY)
                store(above, (child * points + point) * GROUP, here * factor)


@helper
def _expected(below: Floats, values: Floats, child: int, point: int, points: int) -> Vector:
    if child < 0:
        return full(GROUP, values[-1 - child])
    return load(below, (child * points + point) * GROUP, GROUP)


@helper
def _add(table: Floats, place: int, amounts: Vector) -> None:
    store(table, place, load(table, place, GROUP) + amounts)


@helper
def _ascend(
    desk: Desk,
    splits: Splits,
    forks: Forks,
    values: Floats,
    points: int,
    table: Floats,
    stride: int,
    paired: int,
) -> None:
    """`paired` is how many players the tree has, if their pairs are wanted, and otherwise 0."""
    states, above, below, factors = desk.states, desk.above, desk.below, desk.factors
    for number in range(len(splits) - 1, -1, -1):
        state, total = load(states, number * GROUP, GROUP), full(GROUP, 0.0)
        goes_left, goes_right, is_astray = state == 0, state == 1, state == ASTRAY
        left_child, right_child = splits[number].left, splits[number].right
        for point in range(points):
            first = factors[_factor_place(2 * number, point, points) :]
            second, place = first[points * EDGE_WORDS :], (number * points + point) * GROUP
            left = _expected(below, values, left_child, point, points)
            right = _expected(below, values, right_child, point, points)
            left *= _factor(first, goes_left, is_astray)
            right *= _factor(second, goes_right, is_astray)
            pull = multiply_add(left, _slope(first, goes_left), right * _slope(second, goes_right))
            pull *= load(above, place, GROUP)
            store(below, place, left + right)
            total += pull
            if paired:
                store(desk.pulls, point * GROUP, where(is_astray, 0.0, pull))
        _add(table, forks[number].player * (paired + 1) * stride, where(is_astray, 0.0, total))
        if paired:
            _add_pairs(
                desk, forks, number, points, table[forks[number].player * paired * stride :], stride
            )


@kernel
def _add_pairs(
    desk: Desk, forks: Forks, number: int, points: int, table: Floats, stride: int
) -> None:
    """Credit a split's pulls to its pair with each other player above it."""
    edge = forks[number].parent
    while edge >= 0:
        fork, state = forks[edge >> 1], load(desk.states, (edge >> 1) * GROUP, GROUP)
        total = full(GROUP, 0.0)
        if fork.player != forks[number].player:
            for point in range(points):
                slope = _slope(
                    desk.factors[_factor_place(edge, point, points) :], state == edge & 1
                )
                total += slope * load(desk.pulls, point * GROUP, GROUP)
            _add(table, fork.player * stride, where(state == ASTRAY, 0.0, total))
        edge = fork.parent


@kernel
def _answer(job: Explaining, desk: Desk, conditions: Splits, first: int, count: int) -> None:
    sides, sets = desk.sides, job.game.trees.category_sets
    for number in range(len(conditions)):
        answers = desk.answers[number * job.task_rows :]
        for row in range(0, count, BLOCK_ROWS):
            right = mask_right(job.codes, conditions[number:], sets, first + row, sides)
            for bit in range(8):
                store(answers, row + bit * MASK, right >> bit & 1)


@kernel
def _find_patterns(desk: Desk, conditions: int, stride: int, count: int) -> int:
    """Put the distinct patterns in place of the rows' answers, and return how many there are."""
    patterns, places, keys, found = desk.patterns, desk.places, desk.keys, 0
    for row in range(0, count, 32):
        key = full(32, np.int32(0))
        for bit in range(conditions):
            key = key | (convert(load(desk.answers, bit * stride + row, 32), np.int32) << bit)
        store(patterns, row, key)
    for row in range(count):
        if not places[patterns[row]]:
            keys[found], places[patterns[row]] = patterns[row], found + 1
            found += 1
        patterns[row] = places[patterns[row]] - 1
    for pattern in range(found):
        places[keys[pattern]] = 0
        for bit in range(conditions):
            desk.answers[bit * stride + pattern] = (keys[pattern] >> bit) & 1
    return found


@kernel
def _fill_table(job: Explaining, desk: Desk, tree: int, slots: int, stride: int) -> None:
    game, start, stop = job.game, job.game.trees.starts[tree], job.game.trees.starts[tree + 1]
    splits, forks, table = game.trees.splits[start:stop], game.forks[start:stop], desk.table
    points, outputs = (game.depths[tree] + 1) >> 1, len(game.trees.values)
    paired = (game.player_starts[tree + 1] - game.player_starts[tree]) * job.has_pairs
    _weigh_edges(forks, game.points[points][:points], desk.factors)
    for place in range(outputs * slots * stride):
        table[place] = 0.0
    for row in range(0, stride, GROUP):
        weights = game.point_weights[points][:points]
        _descend(desk, splits, forks, weights, desk.answers[row:], job.task_rows)
        for output in range(outputs):
            values, own = game.trees.values[output][start + tree :], output * slots * stride + row
            _ascend(desk, splits, forks, values, points, table[own:], stride, paired)


@kernel
def explain_rows(job: Explaining, desk: Desk, task: int, first_tree: int, stop_tree: int) -> None:
    game, first = job.game, task * job.task_rows
    count, width = minimum(job.task_rows, job.count - first), len(game.trees.values)
    for tree in range(first_tree, stop_tree):
        conditions = game.conditions[game.condition_starts[tree] : game.condition_starts[tree + 1]]
        players = game.players[game.player_starts[tree] : game.player_starts[tree + 1]]
        _answer(job, desk, conditions, first, count)
        has_patterns = len(conditions) <= MOST_PATTERN_BITS
        cases = (
            _find_patterns(desk, len(conditions), job.task_rows, count) if has_patterns else count
        )
        stride = (cases + GROUP - 1) & -GROUP
        slots = len(players) * (len(players) if job.has_pairs else 1)
        _fill_table(job, desk, tree, slots, stride)
        for place in range(width * slots):
            own, slot = desk.table[place * stride :], place % slots
            whole = players[slot % len(players)]
            if job.has_pairs:
                whole += players[slot // len(players)] * job.player_count
            output = game.first_outputs[tree] + place // slots
            values, patterns = job.values[output][whole][first:], desk.patterns
            add_leaf_values(own, patterns, values, count if has_patterns else 0)
            for row in range(0 if has_patterns else count):
                values[row] += own[row]
