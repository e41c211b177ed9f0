"""The small form that every export is written from: steps of float64 arithmetic, and trees.

`docs/serving.md` defines each operation.
"""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from stagewise.runtime.spans import FloatMatrix, Floats, Integers

InputKind = Literal["number", "text", "datetime", "time"]


class Input(NamedTuple):
    name: str
    kind: InputKind


@dataclass(frozen=True, eq=False)
class Step:
    """Python's operators make further steps. An argument is a step or a constant."""

    operation: str
    arguments: tuple["Step | float", ...] = ()
    place: int = 0  # Of an input or a score.
    keys: list[Any] = field(default_factory=list)  # In order.
    values: list[float] = field(default_factory=list)  # For each key, then for all others.

    def __add__(self, other: "Step | float") -> "Step":
        return Step("add", (self, other)) if other else self

    def __sub__(self, other: "Step | float") -> "Step":
        return Step("subtract", (self, other)) if other else self

    def __rsub__(self, other: float) -> "Step":
        return Step("subtract", (other, self))

    def __mul__(self, other: "Step | float") -> "Step":
        return Step("multiply", (self, other))

    def __truediv__(self, other: "Step | float") -> "Step":
        return Step("divide", (self, other))

    def __rtruediv__(self, other: float) -> "Step":
        return Step("divide", (other, self))

    def __floordiv__(self, other: float) -> "Step":
        return Step("floor", (self / other,))

    def __mod__(self, other: float) -> "Step":
        return self - self // other * other


def exp(value: Step) -> Step:
    """Clipped, since some engines fail where it would overflow."""
    return Step("exp", (if_above(value, 700, 700, value),))


def if_above(
    value: Step | float, bound: Step | float, chosen: Step | float, otherwise: Step | float
) -> Step:
    return Step("if_above", (value, bound, chosen, otherwise))


@dataclass(frozen=True, eq=False)
class Trees:
    """A child, or a root, is a split's number, or -1 less a leaf's."""

    features: list[Step]
    roots: Integers
    first_outputs: Integers  # By tree: the first of the scores that it adds to.
    # By split.
    feature_numbers: Integers
    thresholds: Floats
    missing_right: Any
    right_codes: dict[int, list[int]]  # In place of a threshold.
    left: Integers
    right: Integers
    values: FloatMatrix  # By leaf, and score served.
    baseline: Floats


@dataclass(frozen=True, eq=False)
class Program:
    inputs: list[Input]
    trees: Trees
    before: list[Step]  # In an order in which they can be worked out, up to the trees' features.
    after: list[Step]  # Likewise, from the trees' scores on.
    outputs: dict[str, Step]
    classes: list[Any] | None  # If so, the first output is a place in this.
    is_matrix: bool  # Whether the inputs are nameless numbers.

    def numbers(self) -> dict[Step, int]:
        return {step: number for number, step in enumerate([*self.before, *self.after])}


def in_order(ends: list[Step], known: list[Step]) -> list[Step]:
    """The steps that lead to the ends, each after its arguments."""
    seen, order, waiting = set(known), [], [(step, False) for step in reversed(ends)]
    while waiting:
        step, is_ready = waiting.pop()
        if is_ready:
            order.append(step)
        elif step not in seen:
            seen.add(step)
            waiting += [
                (step, True),
                *((each, False) for each in step.arguments[::-1] if isinstance(each, Step)),
            ]
    return order


def refuse_nul(texts: list[Any], form: str) -> None:
    for text in texts:
        if isinstance(text, str) and "\0" in text:
            raise ValueError(f"{form} cannot hold {text!r}, which has a NUL character")


def all_texts(program: Program) -> list[Any]:
    labels = [key for step in program.before if step.operation == "code" for key in step.keys]
    return [
        *(each.name for each in program.inputs),
        *labels,
        *program.outputs,
        *(program.classes or []),
    ]


NAN = float(np.nan)
