"""Another booster's model in neutral terms, and the estimator that is made from it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from stagewise.estimators.base import Booster
from stagewise.estimators.classifier import StagewiseClassifier
from stagewise.estimators.ranker import StagewiseRanker
from stagewise.estimators.regressor import StagewiseRegressor
from stagewise.kernels.codes import set_size
from stagewise.losses.base import Loss
from stagewise.losses.catalog import LOSSES
from stagewise.losses.user import SAVED_NAME, UserLoss
from stagewise.model.container import reporting_damage, require
from stagewise.model.forest import ARRAY_TYPES, Forest
from stagewise.model.model import Model
from stagewise.model.storage import model_from_parts, model_to_parts
from stagewise.runtime.spans import FloatMatrix, Floats, Integers
from stagewise.tables.categories import MOST_CATEGORIES
from stagewise.tables.columns import canonical
from stagewise.tables.meaning import NUMBER, Meaning
from stagewise.tables.schema import OUR_DIALECT, Dialect, Schema
from stagewise.tables.table import MOST_COLUMNS
from stagewise.tables.targets import MOST_CLASSES

COVER_STEPS = 2**40  # A cover that is no count of rows is kept as so many parts of the root's.


class UnsupportedError(Exception):
    """A sound model that Stagewise has no equal of."""


@contextmanager
def importing(source: str) -> Iterator[None]:
    try:
        with reporting_damage(source), np.errstate(all="ignore"):
            yield
    except UnsupportedError as error:
        raise ValueError(f"{source} cannot be imported: Stagewise has no {error}") from None


class CategorySplit(NamedTuple):
    members: Sequence[int]  # The maker's codes.
    members_go_right: bool


@dataclass(frozen=True, eq=False)
class ForeignTree:
    """Arrays by node, of which the first is the root. A leaf's `left` is negative."""

    left: Integers
    right: Integers
    features: Integers
    thresholds: Floats
    missing_right: Any
    gains: Floats
    covers: Any
    values: FloatMatrix  # By output served, and node.
    categories: dict[int, CategorySplit]


@dataclass(frozen=True, eq=False)
class Foreign:
    trees: list[ForeignTree]  # They take the outputs in turn, or each serves all.
    loss: Loss
    baseline: Floats
    column_count: int
    names: list[str] | None
    labels: dict[int, Sequence[Any] | None]  # For each categorical column: by code, if known.
    dialect: Dialect = OUR_DIALECT
    classes: Any = None
    rate: float = 1.0
    convert_thresholds: Any = None


def find_loss(name: str, outputs: int, *parameters: float) -> Loss:
    """A name that starts with "like " has that loss's link, and a formula that we lack."""
    require(0 < outputs <= MOST_CLASSES, "a bad number of outputs")
    if name.startswith("like "):
        return UserLoss(outputs, base=LOSSES[name.removeprefix("like ")](outputs))
    name = "multilabel_log_loss" if name == "binary_log_loss" and outputs > 1 else name
    return LOSSES[name](
        outputs, tuple(map(float, parameters)) * (outputs if len(parameters) == 1 else 1)
    )


def to_estimator(foreign: Foreign) -> Booster:
    require(0 < foreign.column_count <= MOST_COLUMNS, "a bad number of columns")
    coders = {column: _Coder(column, foreign) for column in foreign.labels}
    meanings = [NUMBER] * foreign.column_count
    for column, coder in coders.items():
        meanings[column] = coder.meaning
    forest = Forest.join([_to_forest(tree, coders, foreign.rate) for tree in foreign.trees])
    if foreign.convert_thresholds:
        forest = replace(forest, thresholds=foreign.convert_thresholds(forest.thresholds))
    schema = Schema(foreign.names, meanings, foreign.dialect)
    model = Model(schema, (), foreign.loss, np.asarray(foreign.baseline, np.float64), forest)
    header, arrays = model_to_parts(model)
    return _wrap(
        model_from_parts(header, {name: each.ravel() for name, each in arrays.items()}),
        foreign.classes,
    )


class _Coder:
    """From the maker's codes of a column to ours. Only those that some split names need differ."""

    def __init__(self, column: int, foreign: Foreign) -> None:
        labels, named = foreign.labels[column], set()
        for tree in foreign.trees:
            for node, split in tree.categories.items():
                named |= set(split.members) if tree.features[node] == column else set()
        fit = labels is not None and len(labels) < MOST_CATEGORIES
        own = list(range(len(labels or ()))) if fit else sorted(named) or [0]
        if len(own) >= MOST_CATEGORIES:
            raise UnsupportedError(
                f"splits on more than {MOST_CATEGORIES - 1:,} labels of a column"
            )
        self.codes, rest = {code: place for place, code in enumerate(own, 1)}, len(own) + 1
        if labels:
            codes = {
                canonical(label): self.codes.get(code, rest) for code, label in enumerate(labels)
            }
            self.meaning = Meaning("category", codes)
        else:
            self.meaning = Meaning("category", dict(self.codes), other=rest)  # type: ignore[arg-type]
        self.size = int(set_size(self.meaning.category_counts[0]))

    def to_set(self, split: CategorySplit, missing_right: bool) -> np.ndarray:
        goes_right = np.full(8 * self.size, not split.members_go_right)
        goes_right[[self.codes[code] for code in split.members if code in self.codes]] = (
            split.members_go_right
        )
        goes_right[0] = missing_right
        return np.packbits(goes_right, bitorder="little")


def _to_forest(tree: ForeignTree, coders: dict[int, _Coder], rate: float) -> Forest:
    left, right = tree.left.tolist(), tree.right.tolist()
    waiting, splits, divided, leaves = [(0, 0)], [], [], {}
    for node, leaf in waiting:
        require(node >= 0 and len(waiting) <= len(left), "a tree's nodes do not form a tree")
        if left[node] < 0:
            leaves[leaf] = node
        else:
            splits.append(node)
            divided.append(leaf)
            waiting += [(left[node], leaf), (right[node], len(splits))]
    ends, features = [leaves[leaf] for leaf in range(len(leaves))], tree.features[splits]
    sets = [
        coders[feature].to_set(tree.categories[node], tree.missing_right[node])
        if node in tree.categories
        else np.empty(0, np.uint8)
        for node, feature in zip(splits, features.tolist(), strict=True)
    ]
    covers = np.nan_to_num(tree.covers[ends]).clip(0, 1e15)
    covers = covers * (COVER_STEPS / covers.sum()) if np.any(covers % 1) else covers
    require(np.all((features >= 0) & (features < MOST_COLUMNS)), "a bad feature index")
    arrays: dict[str, Any] = {
        "split_counts": [len(splits)],
        "rates": [rate],
        "features": features,
        "divided_leaves": divided,
        "thresholds": tree.thresholds[splits],
        "missing_right": tree.missing_right[splits],
        "set_sizes": list(map(len, sets)),
        "gains": np.nan_to_num(tree.gains[splits]).clip(0, 1e290),
        "category_sets": np.concatenate([np.empty(0, np.uint8), *sets]),
        "values": tree.values[:, ends],
        "counts": np.rint(covers),
    }
    return Forest(
        **{name: np.ascontiguousarray(each, ARRAY_TYPES[name]) for name, each in arrays.items()}
    )


def _wrap(model: Model, classes: Any) -> Booster:
    loss = model.loss
    estimator: Booster
    if loss.is_for_classes:
        estimator = StagewiseClassifier(loss=SAVED_NAME if loss.name == SAVED_NAME else "log_loss")
        count = loss.outputs + (loss.link_name == "logistic")
        is_given = classes is not None and loss.link_name != "labels"
        estimator.classes_ = np.asarray(classes) if is_given else np.arange(count)
        require(len(estimator.classes_) == count, "a bad number of classes")
    elif loss.name in StagewiseRanker._losses:
        estimator = StagewiseRanker(loss=loss.name)
    else:
        estimator = StagewiseRegressor(loss="quantile" if loss.name == "quantiles" else loss.name)
        estimator.set_params(**estimator._resolved(loss))
    estimator.model_, estimator.members_, estimator.argument_names_ = model, [], {}
    estimator.params_ = estimator.get_params() | {
        "n_estimators": model.stage_count,
        "preset": "imported",
    }
    estimator.validation_metrics_ = None
    estimator.history_ = dict.fromkeys(("training_loss", "validation_loss", "validation_score"))
    if model.schema.names:
        vars(estimator)["feature_names_in_"] = np.array(model.schema.names, object)
    return estimator
