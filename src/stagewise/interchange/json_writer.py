"""A program as JSON."""

import json
import math
from typing import Any

import numpy as np
import orjson

from stagewise.interchange.program import Program, Step, Trees

VERSION = 1


def write(program: Program) -> bytes:
    numbers, trees = program.numbers(), program.trees

    def describe(step: Step) -> dict[str, Any]:
        arguments = [
            {"step": numbers[each]} if isinstance(each, Step) else _number(each)
            for each in step.arguments
        ]
        keys = step.keys if step.operation == "code" else list(map(_number, step.keys))
        table = {"keys": keys, "values": list(map(_number, step.values))} if step.values else {}
        return (
            {"operation": step.operation}
            | ({"arguments": arguments} if arguments else {"place": step.place})
            | table
        )

    document = {
        "format": "stagewise program",
        "version": VERSION,
        "inputs": [each._asdict() for each in program.inputs],
        "steps": list(map(describe, numbers)),
        "outputs": {name: numbers[step] for name, step in program.outputs.items()},
        "classes": program.classes,
    }
    # orjson is ten times as fast at numbers, but refuses some labels, such as huge integers.
    head = json.dumps(document, allow_nan=False, separators=(",", ":")).encode()
    tail = orjson.dumps(
        _describe_trees(trees, numbers),
        default=np.ndarray.tolist,
        option=orjson.OPT_SERIALIZE_NUMPY,
    )
    return head[:-1] + b"," + tail[1:]


def _describe_trees(trees: Trees, numbers: dict[Step, int]) -> dict[str, Any]:
    thresholds = trees.thresholds.tolist()
    sets: list[list[int] | None] = [None] * len(thresholds)
    for split in np.flatnonzero(~np.isfinite(trees.thresholds)).tolist():
        thresholds[split] = _number(thresholds[split])
    for split, codes in trees.right_codes.items():
        sets[split] = codes
    return {
        "baseline": trees.baseline,
        "trees": {"root": trees.roots, "first_score": trees.first_outputs},
        "splits": {
            "step": np.array([numbers[each] for each in trees.features])[trees.feature_numbers],
            "threshold": thresholds,
            "missing_right": trees.missing_right,
            "right_codes": sets,
            "left": trees.left,
            "right": trees.right,
        },
        "leaves": trees.values,
    }


def _number(value: float) -> float | str:
    return (
        value
        if math.isfinite(value)
        else {"inf": "Infinity", "-inf": "-Infinity"}.get(str(value), "NaN")
    )
