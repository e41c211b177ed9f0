"""A program as an ONNX graph in float64, with `TreeEnsemble` of ai.onnx.ml 5."""

from itertools import count
from typing import Any

import numpy as np

from stagewise import __version__
from stagewise.interchange.program import Program, Step, Trees
from stagewise.runtime.extras import import_extra

ML = "ai.onnx.ml"
OPSETS, IR_VERSION = {"": 21, ML: 5}, 10
BRANCH_LEQ, BRANCH_MEMBER = 0, 6
LARGEST_FILE = 2**31
_OPERATORS = {
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "floor": "Floor",
    "exp": "Exp",
}


def write(program: Program) -> bytes:
    graph = _Graph(program)
    for step in program.before:
        graph.values[step] = graph.define(step)
    graph.scores = graph.add_trees(program.trees)
    for step in program.after:
        graph.values[step] = graph.define(step)
    helper, outputs = graph.onnx.helper, graph.outputs()
    model = helper.make_model(
        helper.make_graph(graph.nodes, "stagewise", graph.inputs, outputs, graph.constants),
        opset_imports=[helper.make_opsetid(*each) for each in OPSETS.items()],
        ir_version=IR_VERSION,
        producer_name="stagewise",
        producer_version=__version__,
    )
    if model.ByteSize() >= LARGEST_FILE:
        raise ValueError("the model is above the 2 GB that an ONNX file can hold")
    return bytes(model.SerializeToString())


class _Graph:
    """Every step's value is shaped (rows,)."""

    def __init__(self, program: Program) -> None:
        self.onnx, self.program = import_extra("onnx", "onnx"), program
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.values: dict[Step, str] = {}
        self.scores, taken = "", {each.name for each in program.inputs}
        for name in taken & {"", "prediction", "probabilities"}:
            raise ValueError(f"ONNX cannot have a column named {name!r} beside the outputs")
        self.names = (name for name in map("_{}".format, count()) if name not in taken)
        self.inputs = [
            self._declare(each.name, str if each.kind == "text" else float, [])
            for each in program.inputs
        ]
        if program.is_matrix:
            self.inputs = [self._declare("X", float, [len(program.inputs)])]

    def _declare(self, name: str, kind: Any, columns: list[int]) -> Any:
        helper = self.onnx.helper
        element = helper.np_dtype_to_tensor_dtype(np.dtype(object if kind is str else kind))
        return helper.make_tensor_value_info(name, element, ["rows", *columns])

    def tensor(self, values: Any, kind: Any = np.float64) -> Any:
        return self.onnx.numpy_helper.from_array(np.asarray(values, kind), next(self.names))

    def constant(self, values: Any, kind: Any = np.float64) -> str:
        self.constants.append(self.tensor(values, kind))
        return str(self.constants[-1].name)

    def node(self, operator: str, *inputs: str, output: str = "", **attributes: Any) -> str:
        output = output or next(self.names)
        lists = {name: each for name, each in attributes.items() if isinstance(each, np.ndarray)}
        others = {name: each for name, each in attributes.items() if name not in lists}
        self.nodes.append(self.onnx.helper.make_node(operator, inputs, [output], **others))
        for name, integers in lists.items():  # The helper would check each one's type.
            self.nodes[-1].attribute.add(name=name, type="INTS", ints=integers.tolist())
        return output

    def column(self, matrix: str, place: int) -> str:
        return self.node("Gather", matrix, self.constant(place, np.int64), axis=1)

    def stack(self, values: list[str], output: str = "") -> str:
        axis = self.constant([1], np.int64)
        return self.node(
            "Concat",
            *(self.node("Unsqueeze", each, axis) for each in values),
            axis=1,
            output=output,
        )

    def define(self, step: Step) -> str:
        arguments = [
            self.values[each] if isinstance(each, Step) else self.constant(each)
            for each in step.arguments
        ]
        if step.operation in _OPERATORS:
            return self.node(_OPERATORS[step.operation], *arguments)
        if step.operation == "if_above":
            return self.node("Where", self.node("Greater", *arguments[:2]), *arguments[2:])
        if step.operation == "score":
            return self.column(self.scores, step.place)
        if step.operation == "input":
            return (
                self.column("X", step.place)
                if self.program.is_matrix
                else self.program.inputs[step.place].name
            )
        is_text = step.operation == "code"
        places = self.node(
            "LabelEncoder",
            self.program.inputs[step.place].name if is_text else arguments[0],
            domain=ML,
            keys_tensor=self.tensor(step.keys, object if is_text else np.float64),
            values_tensor=self.tensor(range(len(step.keys)), np.int64),
            default_tensor=self.tensor([len(step.keys)], np.int64),
        )
        return self.node("Gather", self.constant(step.values), places)

    def add_trees(self, trees: Trees) -> str:
        """A tree needs a split, so a lone leaf gets one, on an added column of zeros."""
        rows = self.node("Shape", self.inputs[0].name, end=1)
        zeros = self.node("Expand", self.constant(0.0), rows)
        features = self.stack([*map(self.values.__getitem__, trees.features), zeros])
        width = trees.values.shape[1]
        outputs = len(trees.baseline) // width
        sums = [
            self.node(
                "TreeEnsemble",
                features,
                domain=ML,
                n_targets=outputs,
                **self._ensemble(trees, place),
            )
            for place in range(width)
        ]
        return self.node("Add", self.node("Concat", *sums, axis=1), self.constant(trees.baseline))

    def _ensemble(self, trees: Trees, place: int) -> dict[str, Any]:
        """The true branch is the left one, or for a set of categories the right one."""
        splits = len(trees.left)
        lone = np.append(trees.roots[trees.roots < 0], -1 - len(trees.values))
        is_set = np.isin(np.arange(splits + len(lone)), list(trees.right_codes))
        left, right = np.append(trees.left, lone), np.append(trees.right, lone)
        roots = np.append(trees.roots, -1)
        roots[roots < 0] = splits + np.arange(len(lone))
        starts = np.where(
            trees.roots < 0, -1 - trees.roots, trees.roots + np.arange(len(trees.roots))
        )
        served = np.repeat(trees.first_outputs, np.diff(starts, append=len(trees.values)))
        attributes = {
            "tree_roots": roots,
            "nodes_featureids": np.pad(
                trees.feature_numbers, (0, len(lone)), constant_values=len(trees.features)
            ),
            "nodes_splits": self.tensor(np.pad(trees.thresholds, (0, len(lone)))),
            "nodes_modes": self.tensor(np.where(is_set, BRANCH_MEMBER, BRANCH_LEQ), np.uint8),
            "nodes_missing_value_tracks_true": (
                ~np.pad(trees.missing_right, (0, len(lone))) & ~is_set
            ).astype(int),
            "leaf_targetids": np.append(served, 0),
            "leaf_weights": self.tensor(np.append(trees.values[:, place], 0)),
        }
        for branch, children in (
            ("true", np.where(is_set, right, left)),
            ("false", np.where(is_set, left, right)),
        ):
            attributes[f"nodes_{branch}leafs"] = (children < 0).astype(int)
            attributes[f"nodes_{branch}nodeids"] = np.where(children < 0, -1 - children, children)
        if trees.right_codes:
            members = [
                code for codes in trees.right_codes.values() for code in (*(codes or [-1]), np.nan)
            ]
            attributes["membership_values"] = self.tensor(members)
        return attributes

    def outputs(self) -> list[Any]:
        named, classes, declared = self.program.outputs, self.program.classes, []
        for output, start in (("prediction", "prediction"), ("probabilities", "probability_")):
            values = [self.values[step] for name, step in named.items() if name.startswith(start)]
            if output == "prediction" and classes:
                kinds = set(map(type, classes))
                kind = kinds.pop() if len(kinds) == 1 else float if kinds == {int, float} else str
                labels = self.constant(list(map(kind, classes)), object if kind is str else kind)
                self.node(
                    "Gather",
                    labels,
                    self.node("Cast", values[0], to=self.onnx.TensorProto.INT64),
                    output=output,
                )
                declared.append(self._declare(output, kind, []))
            elif values:
                self.stack(values, output) if len(values) > 1 else self.node(
                    "Identity", values[0], output=output
                )
                declared.append(self._declare(output, float, [len(values)] * (len(values) > 1)))
        return declared
