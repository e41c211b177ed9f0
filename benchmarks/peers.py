"""Each library at equal settings: rate 0.1, 255 bins, 20 rows a leaf, L2 of 1, no sampling."""


def stagewise(workload, threads):
    import stagewise

    kind = (
        stagewise.StagewiseRegressor
        if workload.task == "regression"
        else stagewise.StagewiseClassifier
    )
    return kind(
        preset="plain",
        n_estimators=workload.stages,
        max_depth=workload.depth,
        max_leaf_nodes=workload.leaves,
        min_samples_leaf=20,
        l2_regularization=1,
        n_jobs=threads,
        verbose=False,
    )


def xgboost(workload, threads):
    import xgboost

    kind = xgboost.XGBRegressor if workload.task == "regression" else xgboost.XGBClassifier
    shape = {"grow_policy": "lossguide", "max_leaves": workload.leaves} if workload.leaves else {}
    return kind(
        n_estimators=workload.stages,
        learning_rate=0.1,
        max_depth=workload.depth or 0,
        max_bin=255,
        enable_categorical=True,
        n_jobs=threads,
        **shape,
    )


def lightgbm(workload, threads, **options):
    import lightgbm

    kind = lightgbm.LGBMRegressor if workload.task == "regression" else lightgbm.LGBMClassifier
    return kind(
        n_estimators=workload.stages,
        max_depth=workload.depth or -1,
        num_leaves=_leaves(workload),
        reg_lambda=1,
        n_jobs=threads,
        verbose=-1,
        **options,
    )


def lightgbm_quantized(workload, threads):
    return lightgbm(workload, threads, use_quantized_grad=True)


def catboost(workload, threads):
    import catboost

    kind = (
        catboost.CatBoostRegressor if workload.task == "regression" else catboost.CatBoostClassifier
    )
    depth = workload.depth or workload.leaves.bit_length()
    return kind(
        iterations=workload.stages,
        learning_rate=0.1,
        depth=depth,
        bootstrap_type="No",
        leaf_estimation_iterations=1,
        thread_count=threads,
        verbose=0,
        allow_writing_files=False,
    )


def scikit_learn(workload, _threads):
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    kind = (
        HistGradientBoostingRegressor
        if workload.task == "regression"
        else HistGradientBoostingClassifier
    )
    return kind(
        max_iter=workload.stages,
        max_depth=workload.depth,
        max_leaf_nodes=_leaves(workload),
        l2_regularization=1,
        early_stopping=False,
    )


def bonsai(workload, threads):
    import bonsai

    kind = bonsai.BonsaiRegressor if workload.task == "regression" else bonsai.BonsaiClassifier
    return kind(
        n_iters=workload.stages,
        learning_rate=0.1,
        max_depth=workload.depth or 30,
        max_leaves=_leaves(workload),
        grower="leafwise" if workload.leaves else "depthwise",
        n_threads=threads,
    )


def _leaves(workload):
    return workload.leaves or 2**workload.depth


LIBRARIES = {
    each.__name__: each
    for each in (stagewise, xgboost, lightgbm, lightgbm_quantized, catboost, scikit_learn, bonsai)
}
TAKE_SPARSE = ("stagewise", "xgboost", "lightgbm")


def prepare(library, X, new):
    """The least that a peer needs done to text columns, off its clock. Returns fit options too."""
    import pandas as pd

    if library == "stagewise" or not isinstance(X, pd.DataFrame):
        return X, new, {}
    both = pd.concat([X, new]).set_axis([f"c{place}" for place in range(X.shape[1])], axis=1)
    text = [name for name in both if not pd.api.types.is_numeric_dtype(both[name])]
    both = both.astype({name: float for name in both if name not in text})
    for name in text:
        both[name] = both[name].astype(object).fillna("(missing)").astype(str).astype("category")
        # bonsai has no category splits, and scikit-learn none past 255 labels.
        if library == "bonsai" or (library == "scikit_learn" and both[name].nunique() > 255):
            both[name] = both[name].cat.codes.astype(float)
    both = both.to_numpy() if library == "bonsai" else both
    return both[: len(X)], both[len(X) :], {"cat_features": text} if library == "catboost" else {}
