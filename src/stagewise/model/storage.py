"""A model as a header and arrays, and the checks that it passes before any kernel sees it."""

from typing import Any, get_args

import numpy as np

from stagewise.kernels.codes import set_size
from stagewise.losses.catalog import LOSSES
from stagewise.model.container import Arrays, Header, require
from stagewise.model.forest import ARRAY_TYPES, Forest
from stagewise.model.model import Model
from stagewise.tables.categories import MOST_CATEGORIES
from stagewise.tables.schema import NUMBER, Kind, Meaning, Schema
from stagewise.tables.times import find_zone


def model_to_parts(model: Model) -> tuple[Header, Arrays]:
    header = {
        "loss": model.loss.name,
        "names": model.schema.names,
        "columns": [_meaning_to_header(meaning) for meaning in model.schema.meanings],
    }
    return header, {"baseline": model.baseline, **model.forest.arrays()}


def _meaning_to_header(meaning: Meaning) -> Header:
    header: Header = {"kind": meaning.kind, "origin": meaning.origin, "zone": meaning.zone}
    header |= {"labels": list(meaning.codes), "codes": list(meaning.codes.values())}
    return {key: value for key, value in header.items() if value}


def model_from_parts(header: Header, arrays: Arrays) -> Model:
    names, baseline = header["names"], arrays["baseline"]
    schema = Schema(names, [_meaning_from_header(column) for column in header["columns"]])
    require(schema.meanings, "it has no columns")
    require(
        names is None
        or (_are(names, str) and len(set(names)) == len(names) == len(schema.meanings)),
        "bad column names",
    )
    loss = LOSSES[header["loss"]](len(baseline))
    require(
        len(baseline) > 1 if loss.couples_outputs else len(baseline) == 1, "a bad number of outputs"
    )
    require(baseline.dtype == np.float64 and np.isfinite(baseline).all(), "a bad starting score")
    require(
        all(arrays[name].dtype == kind for name, kind in ARRAY_TYPES.items()), "bad array types"
    )
    forest = Forest(**{name: arrays[name] for name in ARRAY_TYPES})
    _check_sizes(forest, loss.outputs)
    _check_splits(forest, schema)
    return Model(schema, loss, baseline, forest)


def _are(items: Any, *kinds: type) -> bool:
    return type(items) is list and all(type(item) in kinds for item in items)


def _meaning_from_header(header: Header) -> Meaning:
    if header == {"kind": "number"}:
        return NUMBER
    kind, labels, codes = header["kind"], header.get("labels", []), header.get("codes", [])
    origin, zone = header.get("origin", 0), header.get("zone")
    require(kind in get_args(Kind), f"a column of unknown kind {kind!r}")
    require(
        _are(labels, str, int, float, bool) and bool(labels) == (kind == "category"), "bad labels"
    )
    require(_are(codes, int) and all(0 < code <= MOST_CATEGORIES for code in codes), "bad codes")
    require(
        type(origin) is int and -(2**63) <= origin < 2 ** (64 if kind == "number" else 63),
        "a bad origin",
    )
    require(zone is None or find_zone(zone), "a bad time zone")
    return Meaning(kind, dict(zip(labels, codes, strict=True)), origin, zone)


def _check_sizes(forest: Forest, outputs: int) -> None:
    trees, splits = len(forest.split_counts), forest.starts[-1]
    require(
        trees % outputs == 0 and (forest.split_counts >= 0).all(), "a bad number of trees or splits"
    )
    by_split = (
        forest.features,
        forest.divided_leaves,
        forest.thresholds,
        forest.missing_right,
        forest.set_sizes,
        forest.gains,
    )
    require(all(len(array) == splits for array in by_split), "the splits' arrays differ in size")
    require(len(forest.values) == len(forest.counts) == splits + trees, "a bad number of leaves")
    require(
        np.isfinite(forest.values).all() and np.isfinite(forest.gains).all(),
        "a value is not finite",
    )


def _check_splits(forest: Forest, schema: Schema) -> None:
    features, leaves = forest.features, forest.divided_leaves
    require(
        ((features >= 0) & (features < len(schema.category_counts))).all(), "a bad feature index"
    )
    numbers = np.arange(len(leaves)) - np.repeat(forest.starts[:-1], forest.split_counts)
    require(((leaves >= 0) & (leaves <= numbers)).all(), "a split divides a leaf that is not there")
    require(
        not np.isnan(forest.thresholds).any() and (forest.missing_right <= 1).all(),
        "a bad threshold",
    )
    counts = schema.category_counts[features]
    sizes = np.where(counts < 0, 0, set_size(counts))
    require(
        (forest.set_sizes == sizes).all() and sizes.sum() == len(forest.category_sets),
        "bad category sets",
    )
