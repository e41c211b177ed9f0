"""A program as one C99 file. Users' text appears only in string literals, escaped."""

import math
import re
from collections.abc import Iterable
from importlib.resources import files
from string import Template

import numpy as np
import orjson

from stagewise.interchange.program import Program, Step, Trees, all_texts, refuse_nul
from stagewise.runtime.spans import Floats, IntegerMatrix

_FORMS = {
    "add": "{0} + {1}",
    "subtract": "{0} - {1}",
    "multiply": "{0} * {1}",
    "divide": "{0} / {1}",
    "floor": "floor({0})",
    "exp": "exp({0})",
    "if_above": "{0} > {1} ? {2} : {3}",
    "input": "numbers[{place}]",
    "score": "scores[{place}]",
    "code": "{values}[{prefix}_find_text({keys}, {count}, texts[{place}])]",
    "look_up": "{values}[{prefix}_find_number({keys}, {count}, {0})]",
}


def write(program: Program, prefix: str = "stagewise") -> bytes:
    if not re.fullmatch(r"[A-Za-z]\w*", prefix, re.ASCII):
        raise ValueError(f"prefix must be a C name; got {prefix!r}")
    refuse_nul(all_texts(program), "C")
    numbers, trees = program.numbers(), program.trees

    def assign(step: Step) -> str:
        return f"    const double v{numbers[step]} = {_expression(step, numbers, prefix)};"

    tables = [
        _tables(step, f"{prefix}_%s_{number}") for step, number in numbers.items() if step.values
    ]
    thresholds, splits, sets = _splits(trees)
    fields = {
        "prefix": prefix,
        "input_count": len(program.inputs),
        "input_names": _items(_text(each.name) for each in program.inputs),
        "input_kinds": _items(_text(each.kind) for each in program.inputs),
        "output_count": len(program.outputs),
        "output_names": _items(map(_text, program.outputs)),
        "class_count": len(program.classes or []),
        "classes": _items(_text(str(each)) for each in program.classes or []),
        "tables": "".join(tables),
        "thresholds": _doubles(thresholds),
        "splits": _rows(splits),
        "sets": _items(map(str, sets)),
        "leaves": _doubles(trees.values.ravel()),
        "roots": _items(map(str, trees.roots.tolist())),
        "tree_count": len(trees.roots),
        "width": trees.values.shape[1],
        "score_count": len(trees.baseline),
        "baseline": _doubles(trees.baseline),
        "before": "\n".join(map(assign, program.before)),
        "features": _items(f"v{numbers[each]}" for each in trees.features),
        "after": "\n".join(map(assign, program.after)),
        "outputs": "\n".join(
            f"    outputs[{place}] = v{numbers[step]};"
            for place, step in enumerate(program.outputs.values())
        ),
    }
    return (
        Template(files(__package__).joinpath("program.c.in").read_text())
        .substitute(fields)
        .encode()
    )


def _expression(step: Step, numbers: dict[Step, int], prefix: str) -> str:
    arguments = (
        f"v{numbers[each]}" if isinstance(each, Step) else _double(each) for each in step.arguments
    )
    tables = {name: f"{prefix}_{name}_{numbers[step]}" for name in ("keys", "values")}
    return _FORMS[step.operation].format(
        *arguments, **tables, prefix=prefix, count=len(step.keys), place=step.place
    )


def _double(value: float) -> str:
    """In hexadecimal, which every compiler must read exactly."""
    if math.isfinite(value):
        return float(value).hex()
    return "NAN" if math.isnan(value) else "-HUGE_VAL" if value < 0 else "HUGE_VAL"


def _doubles(values: Floats) -> str:
    """The same for a table, all at once: each is a whole number times a power of two."""
    values = values if len(values) else np.zeros(1)
    fractions, powers = np.frexp(np.nan_to_num(values))
    digits = np.ldexp(np.abs(fractions), 53).astype(">u8").tobytes().hex().encode()
    lines = np.empty(len(values), [("sign", "S5"), ("digits", "S16"), ("power", "S8")])
    lines["sign"] = np.where(np.signbit(values), b"  -0x", b"   0x")
    lines["digits"] = np.frombuffer(digits, "S16")
    least, most = powers.min(), powers.max()
    endings = [f"p{power - 53:+05},\n" for power in range(least, most + 1)]
    lines["power"] = np.array(endings, "S8")[powers - least]
    for place in np.flatnonzero(~np.isfinite(values)).tolist():
        lines.view("S29")[place] = f"{_double(values[place]):>27},\n"
    return "{\n" + lines.tobytes().decode() + "}"


def _rows(table: IntegerMatrix) -> str:
    rows = table if len(table) else np.zeros((1, table.shape[1]), np.int64)
    text = orjson.dumps(rows, option=orjson.OPT_SERIALIZE_NUMPY).decode()
    return "{\n{" + text[2:-2].replace("],[", "},\n{") + "}\n}"


def _text(text: str) -> str:
    plain = re.compile(r"[\w .,:;+=()-]", re.ASCII)
    return (
        '"'
        + "".join(
            chr(each) if plain.match(chr(each)) else f"\\{each:03o}" for each in text.encode()
        )
        + '"'
    )


def _items(items: Iterable[str]) -> str:
    """C has no empty arrays."""
    listed = list(items) or ["0"]
    lines = (", ".join(listed[first : first + 4]) for first in range(0, len(listed), 4))
    return "{\n    " + ",\n    ".join(lines) + "\n}"


def _tables(step: Step, name: str) -> str:
    if step.operation == "code":
        kind, keys = "char *const", _items(map(_text, step.keys))
    else:
        kind, keys = "double", _doubles(np.array(step.keys, float))
    return (
        f"static const {kind} {name % 'keys'}[] = {keys};\n"
        f"static const double {name % 'values'}[] = {_doubles(np.array(step.values, float))};\n"
    )


def _splits(trees: Trees) -> tuple[Floats, IntegerMatrix, list[int]]:
    """A split of categories has, for its threshold, the last code that its set holds."""
    sets: list[int] = []
    starts, thresholds = np.full(len(trees.left), -1), trees.thresholds.copy()
    for split, codes in trees.right_codes.items():
        starts[split], thresholds[split] = len(sets), max(codes, default=-1)
        sets += np.packbits(np.bincount(np.array(codes, int)) > 0, bitorder="little").tolist()
    columns = trees.feature_numbers, trees.missing_right, starts, trees.left, trees.right
    return thresholds, np.column_stack(columns), sets
