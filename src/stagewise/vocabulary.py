"""What other boosters call our parameters."""

import difflib

_THEIRS = {
    "n_estimators": "num_boost_round num_round num_rounds num_iterations num_iteration num_trees "
    "iterations max_iter n_iter nrounds",
    "learning_rate": "eta shrinkage_rate",
    "max_depth": "depth",
    "max_leaf_nodes": "num_leaves max_leaves max_leaf grow_policy",
    "min_samples_leaf": "min_data_in_leaf min_child_samples min_data",
    "l1_regularization": "reg_alpha alpha lambda_l1",
    "l2_regularization": "reg_lambda lambda lambda_l2 l2_leaf_reg",
    "min_split_gain": "gamma min_split_loss min_gain_to_split",
    "min_child_weight": "min_sum_hessian_in_leaf min_sum_hessian",
    "subsample": "bagging_fraction bagging_freq subsample_freq bagging_temperature bootstrap_type",
    "max_features": "colsample_bytree colsample_bylevel colsample_bynode feature_fraction "
    "feature_fraction_bynode rsm",
    "max_bins": "max_bin border_count",
    "categorical_features": "cat_features categorical_feature enable_categorical feature_types",
    "monotonic_cst": "monotone_constraints",
    "interaction_cst": "interaction_constraints",
    "class_weight": "class_weights auto_class_weights scale_pos_weight is_unbalance",
    "loss": "objective loss_function",
    "quantile": "quantile_alpha",
    "huber_delta": "huber_slope",
    "tweedie_power": "tweedie_variance_power",
    "scoring": "eval_metric metric",
    "n_iter_no_change": "early_stopping_rounds early_stopping_round od_wait",
    "validation_fraction": "early_stopping",
    "random_state": "seed random_seed",
    "n_jobs": "nthread num_threads thread_count",
    "device": "task_type device_type tree_method",
    "verbose": "verbosity silent logging_level",
}
OURS = {theirs: ours for ours, names in _THEIRS.items() for theirs in names.split()}


def advice(name: str, known: list[str]) -> str:
    """For a name that is not among the known ones."""
    if OURS.get(name) in known:
        return f"Use {OURS[name]!r}: docs/switching.md says how it differs."
    close = difflib.get_close_matches(name, known, 1)
    return f"Did you mean {close[0]!r}?" if close else f"Its parameters: {', '.join(known)}"
