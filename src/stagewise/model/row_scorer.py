"""A model made ready for one row at a time."""

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np

from stagewise.kernels import one_row
from stagewise.kernels.chances import write_chances
from stagewise.kernels.one_row import ABREAST, NEVER, RowModel
from stagewise.kernels.predict import Trees
from stagewise.kernels.sorting import order_key
from stagewise.model.predictor import Predictor
from stagewise.runtime.spans import FloatMatrix, Floats, Indices, Integers
from stagewise.tables.derived import Cross, Derivation, derive, derived_features
from stagewise.tables.features import Features
from stagewise.tables.one_row import RowReader
from stagewise.tables.schema import Schema

_Pair = ctypes.c_double * 2


class RowScorer:
    """A call keeps all that it changes to itself, so any number of threads may share one."""

    def __init__(
        self,
        schema: Schema,
        derivations: Sequence[Derivation],
        predictor: Predictor,
        baseline: Floats,
        link: str,
    ) -> None:
        self.reader = RowReader(schema)
        self.read, self.buffer = self.reader.read, ctypes.c_double * len(baseline)
        self.is_identity = link == "identity" and len(baseline) == 1
        self.is_binary = link == "logistic"
        self.derivations, self.predictor, self.baseline = derivations, predictor, baseline
        if len(predictor.used) > one_row.MOST_FEATURES:
            self.call, self.address = self._as_batch, None
            return
        sizes, width = np.diff(predictor.binning.starts), len(schema.feature_columns)
        self.model = RowModel(
            width=width,
            **_recipes(predictor.used, derivations, width),
            edges=np.append(order_key(predictor.binning.edges), 0),
            edge_starts=predictor.binning.starts,
            most_edges=(1 << int(sizes.max(initial=0)).bit_length()) >> 1,
            **_steps(predictor.trees),
            baseline=baseline,
        )
        # With no types declared, ctypes passes these objects as they are, which is quickest.
        function = ctypes.CFUNCTYPE(ctypes.c_double)(one_row.score_row.address)
        self.call = function
        self.address = ctypes.byref(ctypes.c_char.from_address(self.model.address))

    def score(self, row: Any) -> float:
        """The only score."""
        return self.call(self.address, self.read(row), None, None)

    def scores(self, row: Any) -> FloatMatrix:
        out: Any = self.buffer()
        self.call(self.address, self.read(row), out, None)
        return np.frombuffer(out)[:, None]

    def chances(self, row: Any) -> Floats:
        out: Any = _Pair()
        self.call(self.address, self.read(row), out, out)
        return np.frombuffer(out)

    def few(self, rows: FloatMatrix) -> FloatMatrix:
        """The scores of some rows of the table's own features."""
        scores = np.empty((len(rows), len(self.baseline)))
        one_row.score_rows(self.model, np.ascontiguousarray(rows, np.float64), scores)
        return np.ascontiguousarray(scores.T)

    def _as_batch(self, _address: Any, row: bytes, out: Any, as_chances: Any) -> float:
        scores = self.baseline[:, None].copy()
        features = derive(Features.from_matrix(np.frombuffer(row)[None]), self.derivations)
        self.predictor.add_scores(features, scores, 1)
        if as_chances:
            write_chances(scores[0], np.frombuffer(out))
        elif out:
            out[:] = scores[:, 0]
        return float(scores[0, 0])


def _recipes(used: Indices, derivations: Sequence[Derivation], width: int) -> dict[str, Any]:
    derived = derived_features(derivations)
    recipes, keys, figures = [], [np.empty(0, np.int64)], [np.empty(0)]
    for feature in used.tolist():
        if feature < width:
            recipes.append((one_row.OWN, feature, feature, 0, 0, 0))
            continue
        (each, row) = derived[feature - width]
        starts = [sum(map(len, parts)) for parts in (keys, figures)]
        if isinstance(each, Cross):
            kind, size = one_row.CROSS, 0
            figures.append(np.array([*each.centres, *each.scales]))
        else:
            kind, size = one_row.LOOKUP, len(each.keys)
            keys.append(each.keys)
            figures.append(each.table[row].astype(np.float32))
        recipes.append((kind, each.features[0], each.features[-1], starts[0], size, starts[1]))
    return {
        "recipes": np.array(recipes, one_row.RECIPE),
        "keys": np.concatenate(keys),
        "figures": np.concatenate(figures),
    }


def _steps(trees: Trees) -> dict[str, Any]:
    """A tree's nodes are its root, then each split's children. A last leaf, of 0, fills runs."""
    splits, starts, count = trees.splits, trees.starts, len(trees.starts) - 1
    owners, roots = np.repeat(np.arange(count), np.diff(starts)), 2 * starts + np.arange(count + 1)
    # Each node as a child is named in `Splits`, though counted from the forest's start.
    named = np.where(np.diff(starts, append=starts[-1]) > 0, 0, -1)
    trees_of = np.repeat(np.arange(count + 1), np.diff(roots, append=roots[-1] + 1))
    local, firsts = np.zeros(roots[-1] + 1, np.int64), 2 * np.arange(len(splits)) + owners + 1
    local[roots], local[firsts], local[firsts + 1] = named, splits["left"], splits["right"]
    inner = np.flatnonzero(local >= 0)
    own = splits[local[inner] + starts[trees_of[inner]]]
    steps = np.zeros(len(local), one_row.STEP)
    steps["last_left"], steps["child"] = NEVER, np.arange(len(local))
    is_number = own["set_size"] == 0
    steps["slot"][inner] = 2 * own["feature"] + own["missing_right"] * is_number
    steps["last_left"][inner] = np.where(is_number, own["bin"] - own["missing_right"], NEVER)
    steps["child"][inner] = firsts[local[inner] + starts[trees_of[inner]]]
    set_starts = np.zeros(0 if is_number.all() else len(local), np.int32)
    set_starts[inner[~is_number]] = own["set_start"][~is_number] + 1
    leaves = np.where(local < 0, starts[trees_of] + trees_of - 1 - local, -1)
    padded = np.pad(roots[:-1], (0, -count % ABREAST), constant_values=roots[-1])
    return {
        "steps": steps,
        "set_starts": set_starts,
        "category_sets": np.append(np.uint8(0), trees.category_sets),
        "roots": padded.astype(np.int32),
        "depths": _depths(steps, padded),
        "values": np.ascontiguousarray(np.pad(trees.values, ((0, 0), (0, 1))).T[leaves]),
    }


def _depths(steps: np.ndarray, roots: Integers) -> Integers:
    depths = np.zeros(len(roots) // ABREAST, np.int64)
    nodes = roots
    runs = np.arange(len(roots)) // ABREAST
    while (is_inner := steps["child"][nodes] != nodes).any():
        nodes, runs = steps["child"][nodes[is_inner]], runs[is_inner]
        depths[runs] += 1
        nodes, runs = np.append(nodes, nodes + 1), np.tile(runs, 2)
    return depths
