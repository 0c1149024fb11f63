"""The pieces from which a family builds its ONNX graph."""

import itertools
from typing import Any

import numpy as np

from cohortveil.errors import import_extra
from cohortveil.learn.features.layout import QuantileTransform, Vocabulary
from cohortveil.learn.model import Model
from cohortveil.learn.onnx_runtime import input_name

_OPSETS = {"": 18, "ai.onnx.ml": 3}
_IR_VERSION = 8
_OUTPUT = "cohortveil/risk"


class Graph:
    """Collects nodes. An operand is a node's name, or else a constant."""

    def __init__(self) -> None:
        self.onnx = import_extra("onnx", "onnx")
        self._inputs: list[Any] = []
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        self._names = (f"cohortveil/{number}" for number in itertools.count())

    def input(self, part: QuantileTransform | Vocabulary) -> str:
        types, name = self.onnx.TensorProto, input_name(part)
        element = types.DOUBLE if isinstance(part, QuantileTransform) else types.STRING
        self._inputs.append(self.onnx.helper.make_tensor_value_info(name, element, ["records"]))
        return name

    def add(self, operator: str, *operands: Any, **attributes: Any) -> str:
        names = [given if isinstance(given, str) else self._constant(given) for given in operands]
        output = next(self._names)
        self._nodes.append(self.onnx.helper.make_node(operator, names, [output], **attributes))
        return output

    def serialized(self, answers: str, width: int, metadata: dict[str, str]) -> bytes:
        helper = self.onnx.helper
        shape = ["records", width][: 1 + (width > 1)]
        answers = self.add("Reshape", answers, [-1, *shape[1:]])
        nodes = [*self._nodes, helper.make_node("Identity", [answers], [_OUTPUT])]
        output = helper.make_tensor_value_info(_OUTPUT, self.onnx.TensorProto.DOUBLE, shape)
        model = helper.make_model(
            helper.make_graph(nodes, "cohortveil", self._inputs, [output], self._constants),
            opset_imports=[helper.make_opsetid(*opset) for opset in _OPSETS.items()],
            ir_version=_IR_VERSION,
        )
        helper.set_model_props(model, metadata)
        return bytes(model.SerializeToString())

    def _constant(self, value: Any) -> str:
        array, name = np.asarray(value), next(self._names)
        array = array.astype(np.float64 if array.dtype.kind == "f" else np.int64)
        self._constants.append(self.onnx.numpy_helper.from_array(array, name))
        return name


def number_input(graph: Graph, model: Model, transform: QuantileTransform) -> tuple[str, str]:
    """The number as a column within its declared range, and where it is blank."""
    numbers = graph.add("Unsqueeze", graph.input(transform), [1])
    limits = model.inputs[transform.column].column.range
    return graph.add("Clip", numbers, *limits) if limits else numbers, graph.add("IsNaN", numbers)


def key_position(graph: Graph, vocabulary: Vocabulary) -> str:
    """The key's place in the vocabulary, or one past its end."""
    keys = [key or "" for key in vocabulary.keys] or [""]
    return graph.add(
        "LabelEncoder",
        graph.input(vocabulary),
        domain="ai.onnx.ml",
        keys_strings=keys,
        values_int64s=list(range(len(keys))),
        default_int64=len(vocabulary.keys),
    )
