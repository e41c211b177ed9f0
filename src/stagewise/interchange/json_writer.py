"""A program as JSON."""

import json
import math
from typing import Any

from stagewise.interchange.program import Program, Step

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
        "baseline": trees.baseline.tolist(),
        "trees": {"root": trees.roots.tolist(), "first_score": trees.first_outputs.tolist()},
        "splits": {
            "step": [numbers[trees.features[each]] for each in trees.feature_numbers.tolist()],
            "threshold": list(map(_number, trees.thresholds.tolist())),
            "missing_right": trees.missing_right.tolist(),
            "right_codes": [trees.right_codes.get(split) for split in range(len(trees.left))],
            "left": trees.left.tolist(),
            "right": trees.right.tolist(),
        },
        "leaves": trees.values.tolist(),
    }
    return json.dumps(document, allow_nan=False, separators=(",", ":")).encode()


def _number(value: float) -> float | str:
    return (
        value
        if math.isfinite(value)
        else {"inf": "Infinity", "-inf": "-Infinity"}.get(str(value), "NaN")
    )
