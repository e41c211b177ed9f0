"""A model as a header and arrays, and the checks that it passes before any kernel sees it."""

from typing import Any, get_args

import numpy as np

from stagewise.kernels.codes import set_size
from stagewise.losses.catalog import LOSSES
from stagewise.model.container import Arrays, Header, require
from stagewise.model.forest import ARRAY_TYPES, Forest
from stagewise.model.model import Model
from stagewise.runtime.spans import Integers
from stagewise.tables.categories import MOST_CATEGORIES
from stagewise.tables.derived import Cross, Derivation, Lookup
from stagewise.tables.meaning import NUMBER, Kind, Meaning
from stagewise.tables.schema import Schema
from stagewise.tables.times import find_zone


def model_to_parts(model: Model) -> tuple[Header, Arrays]:
    header: Header = {
        "loss": model.loss.name,
        "names": model.schema.names,
        "columns": [_meaning_to_header(meaning) for meaning in model.schema.meanings],
        "derived": [],
        "leaf_width": len(model.forest.values),
    }
    arrays = {"baseline": model.baseline, **model.forest.arrays()}
    for number, each in enumerate(model.derivations):
        if isinstance(each, Lookup):
            arrays |= {f"keys/{number}": each.keys, f"table/{number}": each.table}
        header["derived"].append(
            vars(each) if isinstance(each, Cross) else {"features": each.features}
        )
    return header, arrays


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
    require(header["leaf_width"] in (1, loss.outputs), "a bad width of leaf")
    values = arrays["values"].reshape(header["leaf_width"], len(arrays["counts"]))
    forest = Forest(**{name: arrays[name] for name in ARRAY_TYPES} | {"values": values})
    derivations = tuple(
        _derivation(each, number, arrays, schema) for number, each in enumerate(header["derived"])
    )
    model = Model(schema, derivations, loss, baseline, forest)
    _check_sizes(forest, model.trees_per_stage)
    _check_splits(forest, model.category_counts)
    return model


def _derivation(header: Header, number: int, arrays: Arrays, schema: Schema) -> Derivation:
    features, counts = header["features"], schema.category_counts
    require(
        _are(features, int) and len(set(features)) == len(features) in (1, 2),
        "a bad derived feature",
    )
    require(all(0 <= each < len(counts) for each in features), "a feature derived from nothing")
    if "centres" in header:
        parts = header["centres"], header["scales"]
        require(
            len(features) == 2 and all(_are(each, float) and len(each) == 2 for each in parts),
            "a bad sum",
        )
        return Cross(tuple(features), tuple(parts[0]), tuple(parts[1]))
    keys, table = arrays[f"keys/{number}"], arrays[f"table/{number}"]
    require((counts[features] >= 0).all() and len(keys) and keys.dtype == np.int64, "bad keys")
    return Lookup(tuple(features), keys, table.reshape(-1, len(keys) + 1))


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


def _check_sizes(forest: Forest, trees_per_stage: int) -> None:
    trees, splits = len(forest.split_counts), forest.starts[-1]
    require(
        trees % trees_per_stage == 0 and (forest.split_counts >= 0).all(),
        "a bad number of trees or splits",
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
    require(len(forest.counts) == splits + trees, "a bad number of leaves")
    require(
        np.isfinite(forest.values).all() and np.isfinite(forest.gains).all(),
        "a value is not finite",
    )


def _check_splits(forest: Forest, category_counts: Integers) -> None:
    features, leaves = forest.features, forest.divided_leaves
    require(((features >= 0) & (features < len(category_counts))).all(), "a bad feature index")
    numbers = np.arange(len(leaves)) - np.repeat(forest.starts[:-1], forest.split_counts)
    require(((leaves >= 0) & (leaves <= numbers)).all(), "a split divides a leaf that is not there")
    require(
        not np.isnan(forest.thresholds).any() and (forest.missing_right <= 1).all(),
        "a bad threshold",
    )
    counts = category_counts[features]
    sizes = np.where(counts < 0, 0, set_size(counts))
    require(
        (forest.set_sizes == sizes).all() and sizes.sum() == len(forest.category_sets),
        "bad category sets",
    )
