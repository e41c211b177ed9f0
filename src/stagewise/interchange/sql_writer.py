"""A program as one query that DuckDB and SQLite both run. Users' text is always quoted."""

import math
import sys
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from stagewise.interchange.program import Input, Program, Step, Trees, all_texts, refuse_nul

MOST_COLUMNS = 2000  # SQLite's limit.
TERMS_PER_SUM = 32  # Both engines limit an expression's depth.
_FORMS = {
    "add": "({0} + {1})",
    "subtract": "({0} - {1})",
    "multiply": "({0} * {1})",
    "divide": "({0} / {1})",
    "floor": "floor({0})",
    "exp": "exp({0})",
    "if_above": "CASE WHEN {0} > {1} THEN {2} ELSE {3} END",
}


def write(program: Program, table: str = "data", keep: Sequence[str] = ()) -> bytes:
    keep = [keep] if isinstance(keep, str) else list(keep)
    refuse_nul([*all_texts(program), table, *keep], "SQL")
    for names in ([each.name for each in program.inputs], [*keep, *program.outputs]):
        for name, count in Counter(map(str.lower, names)).items():
            if count > 1:
                raise ValueError(
                    f"SQL ignores case, so it cannot tell apart two columns like {name!r}"
                )
    writer = _Writer(program)
    layers = writer.layers([f"source.{_name(each)} AS k{place}" for place, each in enumerate(keep)])
    sources = [
        f"{_name(table)} AS source",
        *(f"stagewise_step_{place}" for place in range(len(layers))),
    ]
    # Materialised, or an engine would copy a feature's expression into each split that reads it.
    parts = [
        f"{sources[place + 1]} AS MATERIALIZED (SELECT\n  {_listed(layer)}\nFROM {sources[place]})"
        for place, layer in enumerate(layers)
    ]
    results = [f"k{place} AS {_name(each)}" for place, each in enumerate(keep)] + writer.results()
    joined = ",\n".join(parts)
    query = f"WITH {joined}\nSELECT\n  {_listed(results)}\nFROM {sources[-1]}\n"
    return f"-- A model exported by Stagewise.\n{query}".encode()


class _Writer:
    """A step that is read twice or more is a layer's column. Any other is written in place."""

    def __init__(self, program: Program) -> None:
        self.program, self.numbers, trees = program, program.numbers(), program.trees
        uses = Counter(
            each for step in self.numbers for each in step.arguments if isinstance(each, Step)
        )
        uses.update(2 * [*trees.features, *program.outputs.values()])
        uses.update(step.arguments[0] for step in self.numbers if step.operation == "look_up")  # type: ignore[misc]
        self.named = {step for step in self.numbers if uses[step] > 1 or not step.arguments}
        self.features = set(trees.features)
        self.trees = _TreeWriter(trees, [f"v{self.numbers[each]}" for each in trees.features])
        if len(self.named) + len(program.inputs) > MOST_COLUMNS:
            raise ValueError(
                f"the query would have more than {MOST_COLUMNS:,} columns, which SQL cannot"
            )

    def layers(self, kept: list[str]) -> list[list[str]]:
        depths: dict[Any, int] = {}
        for step in self.numbers:
            needs = self.program.trees.features if step.operation == "score" else step.arguments
            start = int(step.operation == "score")
            depths[step] = max(
                [start, *(depths[each] + (each in self.named) for each in needs if each in depths)]
            )
        layers: list[list[str]] = [
            kept or ["0 AS k"],
            *(["*"] for _ in range(max(depths.values()))),
        ]
        for step in filter(self.named.__contains__, self.numbers):
            layers[depths[step]].append(f"{self._define(step)} AS v{self.numbers[step]}")
        return layers

    def results(self) -> list[str]:
        results = {name: self._refer(step) for name, step in self.program.outputs.items()}
        if classes := self.program.classes:
            is_text = any(isinstance(each, str) for each in classes)
            labels = (_text(str(each)) if is_text else repr(each) for each in classes)
            cases = " ".join(f"WHEN {place} THEN {label}" for place, label in enumerate(labels))
            results["prediction"] = f"CASE {results['prediction']} {cases} END"
        return [f"{each} AS {_name(name)}" for name, each in results.items()]

    def _refer(self, step: Step | float) -> str:
        if not isinstance(step, Step):
            return _double(step)
        return f"v{self.numbers[step]}" if step in self.named else self._define(step)

    def _define(self, step: Step) -> str:
        arguments = list(map(self._refer, step.arguments))
        if step.operation == "input":
            return _read(self.program.inputs[step.place])
        if step.operation == "code":
            cases = " ".join(
                f"WHEN {_text(key)} THEN {code}"
                for key, code in zip(step.keys, step.values, strict=False)
            )
            column = f"CAST(source.{_name(self.program.inputs[step.place].name)} AS TEXT)"
            return f"CAST(CASE {column} {cases} ELSE 0 END AS DOUBLE)" if cases else "0e0"
        if step.operation == "look_up":
            return _search(arguments[0], step.keys, step.values[:-1], _double(step.values[-1]))
        if step.operation == "score":
            return self.trees.score(step.place)
        text = _FORMS[step.operation].format(*arguments)
        is_cross = (
            step in self.features
            and step.operation == "add"
            and isinstance(step.arguments[1], Step)
        )
        return _without_nan(text) if is_cross else text


def _read(column: Input) -> str:
    """Both engines give a time as ISO 8601 text, though their functions for it differ."""
    value = f"source.{_name(column.name)}"
    if column.kind == "number":
        return _without_nan(f"CAST({value} AS DOUBLE)")

    def part(start: int, length: int) -> str:
        return f"CAST('0' || substr(CAST({value} AS TEXT), {start}, {length}) AS DOUBLE)"

    first = 12 if column.kind == "datetime" else 1
    whole, fraction = f"{part(first, 2)} * 3600 + {part(first + 3, 2)} * 60", part(first + 6, 12)
    if column.kind == "time":
        return f"({whole} + {fraction})"
    months = f"({part(1, 4)} * 12 + {part(6, 2)} - 3)"  # Since March of the year 0.
    leaps = f"floor({months} / 48) - floor({months} / 1200) + floor({months} / 4800)"
    years = f"floor({months} / 12)"
    days = (
        f"{years} * 365 + {leaps} + floor((({months} - {years} * 12) * 153 + 2) / 5) + {part(9, 2)}"
    )
    return f"(({days} - 719469) * 86400 + {whole} + {fraction})"


def _without_nan(value: str) -> str:
    """DuckDB has NaN, and takes it for the largest number."""
    return f"CASE WHEN CAST({value} AS TEXT) IN ('nan', '-nan') THEN NULL ELSE {value} END"


def _search(value: str, keys: list[float], results: list[float], default: str) -> str:
    size = -(-len(keys) // TERMS_PER_SUM)
    if size <= 1:
        cases = (
            f"WHEN {value} = {_double(key)} THEN {_double(each)}"
            for key, each in zip(keys, results, strict=True)
        )
    else:
        parts = (
            (keys[at : at + size], results[at : at + size]) for at in range(0, len(keys), size)
        )
        cases = (
            f"WHEN {value} <= {_double(own[-1])} THEN {_search(value, own, found, default)}"
            for own, found in parts
        )
    return f"CASE {' '.join(cases)} ELSE {default} END"


class _TreeWriter:
    def __init__(self, trees: Trees, features: list[str]) -> None:
        self.trees, self.features = trees, features
        self.children = np.column_stack([trees.left, trees.right]).tolist()
        self.sizes = [1] * len(trees.left)
        for split in reversed(range(len(self.sizes))):
            self.sizes[split] += sum(map(self._size, self.children[split]))

    def _size(self, node: int) -> int:
        return self.sizes[node] if node >= 0 else 0

    def score(self, output: int) -> str:
        trees, width = self.trees, self.trees.values.shape[1]
        roots = trees.roots[trees.first_outputs == output // width].tolist()
        values = list(map(_double, trees.values[:, output % width].tolist()))
        terms = [_double(trees.baseline[output]), *(self._node(root, values) for root in roots)]
        while len(terms) > 1:
            runs = (terms[at : at + TERMS_PER_SUM] for at in range(0, len(terms), TERMS_PER_SUM))
            terms = ["(" + "\n    + ".join(run) + ")" for run in runs]
        return terms[0]

    def _node(self, node: int, values: list[str]) -> str:
        """Only the smaller side is nested, since SQLite's parser has a short stack."""
        cases = []
        while node >= 0:
            side = int(self._size(self.children[node][1]) < self._size(self.children[node][0]))
            nested = self._node(self.children[node][side], values)
            cases.append(f"WHEN {self._test(node, side)} THEN {nested}")
            node = self.children[node][1 - side]
        return (
            f"CASE {' '.join(cases)} ELSE {values[-1 - node]} END" if cases else values[-1 - node]
        )

    def _test(self, split: int, side: int) -> str:
        """Whether a row goes to that side. A comparison with NULL does not hold."""
        trees, value = self.trees, self.features[self.trees.feature_numbers[split]]
        if split in trees.right_codes:
            codes = ", ".join(map(str, trees.right_codes[split] or [-1]))
            return f"{value} IN ({codes})" if side else f"{value} NOT IN ({codes})"
        threshold = float(trees.thresholds[split])
        if threshold == math.inf:
            test = f"{value} <> {value}" if side else f"{value} = {value}"
        elif threshold == -math.inf:
            test = f"{value} {'>=' if side else '<'} {_double(-sys.float_info.max)}"
        else:
            test = f"{value} {'>' if side else '<='} {_double(threshold)}"
        return f"{test} OR {value} IS NULL" if trees.missing_right[split] == side else test


def _double(value: float) -> str:
    """An exponent makes it a float to DuckDB. SQLite needs more digits than the fewest that do."""
    if math.isnan(value):
        return "NULL"
    digits, _, exponent = f"{value:.17e}".partition("e")
    text = (
        f"{value:.0f}e0"
        if value % 1 == 0 and abs(value) < 1e15
        else f"{digits.rstrip('0').rstrip('.')}e{int(exponent)}"
    )
    return f"({text})" if text.startswith("-") else text


def _name(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _text(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _listed(items: list[str]) -> str:
    return ",\n  ".join(items)
