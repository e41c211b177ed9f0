"""Importing scikit-learn's two boosters. It has no file of its own but a pickle, which is code."""

from typing import Any

import numpy as np

from stagewise.interchange.foreign import (
    CategorySplit,
    Foreign,
    ForeignTree,
    UnsupportedError,
    find_loss,
    importing,
    to_estimator,
)
from stagewise.interchange.thresholds import before_float32
from stagewise.losses.base import Loss

_LOSSES = {"exponential": "like binary_log_loss", "huber": "like squared_error"}


def from_sklearn(model: Any) -> Any:
    """An estimator from a fitted `HistGradientBoosting` or `GradientBoosting` one."""
    from sklearn import ensemble
    from sklearn.utils.validation import check_is_fitted

    is_binned = isinstance(
        model, ensemble.HistGradientBoostingClassifier | ensemble.HistGradientBoostingRegressor
    )
    if not is_binned and not isinstance(
        model, ensemble.GradientBoostingClassifier | ensemble.GradientBoostingRegressor
    ):
        raise TypeError(
            "from_sklearn takes a fitted HistGradientBoosting or GradientBoosting estimator, "
            f"not a {type(model).__name__}"
        )
    check_is_fitted(model)
    with importing(f"the {type(model).__name__}"):
        trees, baseline, labels = _read_binned(model) if is_binned else _read_exact(model)
        names = getattr(model, "feature_names_in_", None)
        foreign = Foreign(
            trees,
            _loss(model, len(baseline)),
            baseline,
            model.n_features_in_,
            None if names is None else names.tolist(),
            labels,
            classes=getattr(model, "classes_", None),
            rate=float(model.learning_rate) or 1.0,
            convert_thresholds=None if is_binned else before_float32,
        )
        return to_estimator(foreign)


def _loss(model: Any, outputs: int) -> Loss:
    if not isinstance(model.loss, str):
        raise UnsupportedError(f"loss like {type(model.loss).__name__}")
    if model.loss == "log_loss":
        return find_loss("multiclass_log_loss" if outputs > 1 else "binary_log_loss", outputs)
    if model.loss in ("quantile", "absolute_error"):
        level = 0.5 if model.loss != "quantile" else getattr(model, "quantile", None) or model.alpha
        return find_loss(model.loss, outputs, level)
    return find_loss(_LOSSES.get(model.loss, model.loss), outputs)


def _read_binned(model: Any) -> tuple[list[ForeignTree], Any, dict[int, Any]]:
    columns, labels = np.arange(model.n_features_in_), {}
    if model._preprocessor is not None:  # It puts the categorical columns first, as codes.
        columns = np.argsort(~model.is_categorical_, kind="stable")
        found = model._preprocessor.named_transformers_["encoder"].categories_
        known = (
            [each for each in own.tolist() if each is not None and each == each] for own in found
        )
        labels = dict(zip(columns.tolist(), known, strict=False))
    trees = [_binned_tree(each, columns) for stage in model._predictors for each in stage]
    return trees, model._baseline_prediction.ravel(), labels


def _binned_tree(predictor: Any, columns: np.ndarray) -> ForeignTree:
    nodes, categories = predictor.nodes, {}
    for node in np.flatnonzero(nodes["is_categorical"] > nodes["is_leaf"]).tolist():
        words = predictor.raw_left_cat_bitsets[nodes["bitset_idx"][node]].astype("<u4")
        members = np.flatnonzero(np.unpackbits(words.view(np.uint8), bitorder="little"))
        categories[node] = CategorySplit(members.tolist(), False)
    return ForeignTree(
        np.where(nodes["is_leaf"], -1, nodes["left"].astype(np.int64)),
        nodes["right"],
        columns[nodes["feature_idx"]],
        nodes["num_threshold"],
        nodes["missing_go_to_left"] == 0,
        nodes["gain"],
        nodes["count"],
        nodes["value"][None],
        categories,
    )


def _read_exact(model: Any) -> tuple[list[ForeignTree], Any, dict[int, Any]]:
    if model.init not in (None, "zero"):
        raise UnsupportedError("start other than a constant, as `init` gives")
    scale = 2.0 if model.loss == "exponential" else 1.0  # Its scores are half the log-odds.
    trees = [
        _exact_tree(each.tree_, scale * model.learning_rate) for each in model.estimators_.ravel()
    ]
    return (
        trees,
        scale * model._raw_predict_init(np.zeros((1, model.n_features_in_), np.float32))[0],
        {},
    )


def _exact_tree(tree: Any, scale: float) -> ForeignTree:
    left = tree.children_left
    right = tree.children_right
    errors = tree.impurity * tree.weighted_n_node_samples
    return ForeignTree(
        left,
        right,
        tree.feature,
        tree.threshold,
        tree.missing_go_to_left == 0,
        errors - errors[left] - errors[right],
        tree.weighted_n_node_samples,
        tree.value[:, 0].T * scale,
        {},
    )
