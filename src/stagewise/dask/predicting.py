"""Predicting a partition at a time."""

import copy
from typing import Any

import numpy as np
from dask.delayed import delayed

from stagewise.dask.placement import align
from stagewise.estimators.base import Booster, require_estimator
from stagewise.estimators.description import output_names

METHODS = ("predict", "predict_proba", "predict_raw", "predict_set")


def predict(model: Booster, X: Any, method: str = "predict", **per_row: Any) -> Any:
    """A lazy array for an array, and a lazy series or frame, with its index, for a frame.

    `per_row` is `offset` or `exposure`, divided as `X` is.
    """
    if method not in METHODS or not hasattr(
        require_estimator(model, "stagewise.dask.predict"), method
    ):
        raise ValueError(f"method must be one of {METHODS} that the model has; got {method!r}")
    # Dask's threads each take a partition, so one thread each is enough.
    own = copy.copy(model).set_params(n_jobs=model.n_jobs or 1)
    arguments = align({"X": X} | per_row)
    shared, names = delayed(own, traverse=False), list(per_row)
    if hasattr(X, "columns"):
        empty = _on_frame(
            *(each._meta for each in arguments.values()), model=own, method=method, names=names
        )
        return X.map_partitions(
            _on_frame,
            *list(arguments.values())[1:],
            model=shared,
            method=method,
            names=names,
            meta=empty,
        )
    from dask.array.core import blockwise

    empty = _on_array(
        own, method, names, *(np.zeros((0, *each.shape[1:])) for each in arguments.values())
    )
    indexed = [
        each
        for place, array in enumerate(arguments.values())
        for each in (array, ("row", f"across {place}")[: array.ndim])
    ]
    axes = dict(zip(("output",), empty.shape[1:], strict=False))
    return blockwise(
        _on_array,
        ("row", *axes),
        shared,
        None,
        method,
        None,
        names,
        None,
        *indexed,
        new_axes=axes,
        concatenate=True,
        meta=empty,
    )


def _on_array(model: Booster, method: str, names: list[str], X: Any, *per_row: Any) -> Any:
    return getattr(model, method)(X, **dict(zip(names, per_row, strict=True)))


def _on_frame(X: Any, *per_row: Any, model: Booster, method: str, names: list[str]) -> Any:
    import pandas as pd

    found = _on_array(model, method, names, X, *per_row)
    if found.ndim == 1:
        return pd.Series(found, X.index, found.dtype, "prediction")
    is_by_class = (
        method in ("predict_proba", "predict_set") and model._model.loss.link_name != "labels"
    )
    return pd.DataFrame(
        found, X.index, vars(model)["classes_"] if is_by_class else output_names(model)
    )
