"""A slow booster that tries every split on the raw values. It shares nothing with the product."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy.special import expit, softmax


@dataclass
class Rules:
    n_estimators: int = 3
    learning_rate: float = 0.5
    max_depth: int | None = 3
    max_leaf_nodes: int | None = None
    min_samples_leaf: int = 1
    l1_regularization: float = 0.0
    l2_regularization: float = 0.0
    min_split_gain: float = 0.0
    min_child_weight: float = 0.0


def divisions(values, is_categorical):
    """Each way to send some of the rows left."""
    missing = np.isnan(values)
    if is_categorical:
        labels = np.where(missing, -1, values)
        distinct = np.unique(labels)
        for size in range(1, len(distinct)):
            for chosen in combinations(distinct[1:], size):
                yield np.isin(labels, chosen)
        return
    for threshold in np.unique(values[~missing]):
        yield values <= threshold
        if missing.any():
            yield (values <= threshold) | missing


def step_and_merit(gradients, hessians, rules):
    total = np.sign(gradients.sum()) * max(abs(gradients.sum()) - rules.l1_regularization, 0)
    weight = hessians.sum() + rules.l2_regularization
    return -total / weight, total**2 / weight


def best_split(X, categorical, rows, gradients, hessians, rules):
    def merit(part):
        return step_and_merit(gradients[part], hessians[part], rules)[1]

    best = (max(rules.min_split_gain, 1e-13), None)
    for column in range(X.shape[1]):
        for left in divisions(X[rows, column], column in categorical):
            sides = rows[left], rows[~left]
            if min(map(len, sides)) < rules.min_samples_leaf:
                continue
            if min(hessians[side].sum() for side in sides) < rules.min_child_weight:
                continue
            gain = sum(map(merit, sides)) - merit(rows)
            if gain > best[0] * (1 + 1e-9):
                best = (gain, sides)
    return best


def grow(X, categorical, gradients, hessians, rules):
    """The rows of each leaf."""

    def leaf(rows, depth):
        if depth == rules.max_depth:
            return rows, depth, 0, None
        return rows, depth, *best_split(X, categorical, rows, gradients, hessians, rules)

    leaves = [leaf(np.arange(len(X)), 0)]
    while len(leaves) != rules.max_leaf_nodes and any(each[3] for each in leaves):
        place = max(range(len(leaves)), key=lambda at: leaves[at][2] if leaves[at][3] else -1)
        _, depth, _, sides = leaves.pop(place)
        leaves += [leaf(side, depth + 1) for side in sides]
    return [each[0] for each in leaves]


def grow_symmetric(X, _categorical, gradients, hessians, rules):
    """Each level applies one split to the leaves that gain from it."""

    def divide(rows, left):
        """The gain and the two sides, or nothing if the rules forbid them."""
        sides = rows[left[rows]], rows[~left[rows]]
        if min(map(len, sides)) < max(rules.min_samples_leaf, rules.min_child_weight):
            return -np.inf, None
        merits = [
            step_and_merit(gradients[part], hessians[part], rules)[1] for part in (*sides, rows)
        ]
        return merits[0] + merits[1] - merits[2], sides

    leaves = [np.arange(len(X))]
    for _ in range(rules.max_depth):
        best = (0, [])
        for left in (left for column in X.T for left in divisions(column, False)):
            results = [divide(rows, left) for rows in leaves]
            total = sum(gain for gain, sides in results if sides)
            best = (total, results) if total > best[0] * (1 + 1e-9) else best
        worthwhile = [
            sides if gain > max(rules.min_split_gain, 1e-13) else None for gain, sides in best[1]
        ]
        if not any(worthwhile):
            break
        leaves = [
            part for rows, sides in zip(leaves, worthwhile, strict=True) for part in sides or [rows]
        ]
    return leaves


def boost(X, y, task, rules, weights=None, categorical=(), grow=grow):
    """The raw scores of the training rows, shaped (rows, outputs)."""
    weights = np.ones(len(y)) if weights is None else weights / weights.mean()
    targets = (y[:, None] == np.unique(y)) if task == "multiclass" else y[:, None]
    mean = np.average(targets, axis=0, weights=weights)
    start = (
        mean if task == "regression" else np.log(mean / (1 - mean) if task == "binary" else mean)
    )
    scores, cap = np.tile(start, (len(y), 1)), np.inf if task == "regression" else 10
    for _ in range(rules.n_estimators):
        link = {"regression": np.copy, "binary": expit, "multiclass": lambda raw: softmax(raw, 1)}
        predictions = link[task](scores)
        curvature = (
            np.ones_like(scores) if task == "regression" else predictions * (1 - predictions)
        )
        for output in range(scores.shape[1]):
            gradients = (predictions - targets)[:, output] * weights
            hessians = curvature[:, output] * weights
            for rows in grow(X, categorical, gradients, hessians, rules):
                step = step_and_merit(gradients[rows], hessians[rows], rules)[0]
                scores[rows, output] += rules.learning_rate * np.clip(step, -cap, cap)
    return scores


def walk(model, features):
    """A model's raw scores by following each split in turn. `features` is (features, rows)."""
    forest, rows = model.forest, features.shape[1]
    scores, split, set_start = np.tile(model.baseline[:, None], rows), 0, 0
    for tree, count in enumerate(forest.split_counts):
        leaves = np.zeros(rows, int)
        for number in range(count):
            values, size = features[forest.features[split]], forest.set_sizes[split]
            if size:
                bits = np.unpackbits(forest.category_sets[set_start:][:size], bitorder="little")
                right, set_start = bits[values.astype(int)] == 1, set_start + size
            else:
                above = values > forest.thresholds[split]
                right = np.where(np.isnan(values), forest.missing_right[split] == 1, above)
            leaves[(leaves == forest.divided_leaves[split]) & right] = number + 1
            split += 1
        first = tree * len(forest.values) % len(scores)
        scores[first:][: len(forest.values)] += forest.values[:, split - count + tree + leaves]
    return scores
