"""A model as a header and arrays, and the checks that it passes before any kernel sees it."""

from dataclasses import replace
from typing import Any, get_args

import numpy as np

from stagewise.kernels.codes import set_size
from stagewise.losses.base import Loss
from stagewise.losses.catalog import loss_from_header, loss_to_header
from stagewise.losses.ranking import Pairwise
from stagewise.losses.survival import Survival
from stagewise.model.calibration import Calibration
from stagewise.model.container import Arrays, Header, require
from stagewise.model.forest import ARRAY_TYPES, Forest
from stagewise.model.model import Model
from stagewise.runtime.spans import Floats, Integers
from stagewise.tables.binning import Binning
from stagewise.tables.categories import MOST_CATEGORIES
from stagewise.tables.derived import Cross, Derivation, Lookup
from stagewise.tables.meaning import NUMBER, Kind, Meaning
from stagewise.tables.schema import Dialect, Schema
from stagewise.tables.times import find_zone


def model_to_parts(model: Model) -> tuple[Header, Arrays]:
    header: Header = {
        **loss_to_header(model.loss),
        "needs_offset": model.needs_offset,
        "names": model.schema.names,
        "columns": [_meaning_to_header(meaning) for meaning in model.schema.meanings],
        "dialect": list(model.schema.dialect),
        "derived": [],
        "leaf_width": len(model.forest.values),
    }
    arrays = {"baseline": model.baseline, **model.forest.arrays()}
    if model.binning and model.marks is not None:
        header["training_rows"] = model.training_rows
        arrays |= {
            "edges": model.binning.edges,
            "edge_starts": model.binning.starts,
            "marks": model.marks,
        }
    if model.curve is not None:
        arrays["curve"] = model.curve
    if calibration := model.calibration:
        header["calibration_rows"] = calibration.rows
        arrays |= {"levels": calibration.levels, "centres": calibration.centres}
        arrays |= {f"spread/{name}": each for name, each in calibration.spread.arrays().items()}
    for number, each in enumerate(model.derivations):
        if isinstance(each, Lookup):
            arrays |= {f"keys/{number}": each.keys, f"table/{number}": each.table}
        header["derived"].append(
            vars(each) if isinstance(each, Cross) else {"features": each.features}
        )
    return header, arrays


def _meaning_to_header(meaning: Meaning) -> Header:
    header: Header = {
        "kind": meaning.kind,
        "origin": meaning.origin,
        "zone": meaning.zone,
        "other": meaning.other,
    }
    header |= {"labels": list(meaning.codes), "codes": list(meaning.codes.values())}
    return {key: value for key, value in header.items() if value}


def model_from_parts(header: Header, arrays: Arrays) -> Model:
    names, baseline = header["names"], arrays["baseline"]
    schema = Schema(
        names,
        [_meaning_from_header(column) for column in header["columns"]],
        Dialect(*header.get("dialect", ())),
    )
    blank = list(schema.dialect.blank)
    require(_are(blank, float) and len(blank) in (0, 2), "a bad range of missing values")
    require(schema.meanings, "it has no columns")
    require(
        names is None
        or (_are(names, str) and len(set(names)) == len(names) == len(schema.meanings)),
        "bad column names",
    )
    require(baseline.dtype == np.float64 and np.isfinite(baseline).all(), "a bad starting score")
    loss = loss_from_header(header, len(baseline))
    _check_loss(loss)
    require(header["leaf_width"] in (1, loss.outputs), "a bad width of leaf")
    model = Model(
        schema,
        tuple(
            _derivation(each, number, arrays, schema)
            for number, each in enumerate(header["derived"])
        ),
        loss,
        baseline,
        _forest(arrays, "", header["leaf_width"]),
        bool(header.get("needs_offset")),
        _calibration(header, arrays, schema, loss) if "calibration_rows" in header else None,
        arrays["curve"].astype(np.float64).reshape(2, -1) if "curve" in arrays else None,
    )
    check_forest(model.forest, model.trees_per_stage, model.category_counts)
    if "training_rows" not in header:
        return model
    binning = _binning(arrays["edges"], arrays["edge_starts"], model.category_counts)
    return replace(
        model, binning=binning, training_rows=int(header["training_rows"]), marks=arrays["marks"]
    )


def _binning(edges: Floats, starts: Integers, category_counts: Integers) -> Binning:
    sizes = np.diff(starts)
    require(starts.dtype == np.int64 and starts[0] == 0 and starts[-1] == len(edges), "bad bins")
    require(np.array_equal(np.sign(sizes), category_counts < 0), "bad bins")
    return Binning(edges, starts, np.where(category_counts < 0, sizes, category_counts))


def _check_loss(loss: Loss) -> None:
    is_single = loss.link_name == "logistic" or isinstance(loss, Pairwise | Survival)
    least = 2 if loss.link_name in ("softmax", "ordinal", "labels") and loss.is_for_classes else 1
    require(loss.outputs == 1 if is_single else loss.outputs >= least, "a bad number of outputs")
    needed = loss.name in ("huber", "quantile", "quantiles", "tweedie", "aft")
    require(loss.parameters or not needed, "a bad loss")


def _forest(arrays: Arrays, prefix: str, width: int) -> Forest:
    parts = {name: arrays[prefix + name] for name in ARRAY_TYPES}
    require(all(parts[name].dtype == kind for name, kind in ARRAY_TYPES.items()), "bad array types")
    return Forest(**parts | {"values": parts["values"].reshape(width, len(parts["counts"]))})


def _calibration(header: Header, arrays: Arrays, schema: Schema, loss: Loss) -> Calibration:
    rows = header["calibration_rows"]
    centres = arrays["centres"]
    spread = _forest(arrays, "spread/", 1)
    targets = 1 if loss.is_for_classes or loss.link_name == "sort" else loss.outputs
    require(
        type(rows) is int
        and 0 < rows < 2**63
        and len(centres) == targets
        and len(arrays["levels"]),
        "a bad calibration",
    )
    check_forest(spread, targets, np.append(schema.category_counts, np.full(targets, -1)))
    return Calibration(arrays["levels"].reshape(targets, -1), rows, centres, spread)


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
    other = header.get("other", 0)
    require(type(other) is int and 0 <= other <= MOST_CATEGORIES * bool(labels), "bad codes")
    return Meaning(kind, dict(zip(labels, codes, strict=True)), origin, zone, other)


def check_forest(forest: Forest, trees_per_stage: int, category_counts: Integers) -> None:
    _check_sizes(forest, trees_per_stage)
    _check_splits(forest, category_counts)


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
    require((forest.counts >= 0).all(), "a negative count")
    require(len(forest.rates) == trees and (forest.rates > 0).all(), "a bad rate")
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
