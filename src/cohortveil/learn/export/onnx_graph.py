"""A whole model as an ONNX graph, from columns to risks, for scoring without cohortveil.

Each column is one input of shape [records]. A number is a double, with NaN for a blank. A
category is its key: the generalized value in lower case, or "" for a blank. A code's coarser
groups are further inputs, named `column/level`.
"""

import itertools
from typing import Any, BinaryIO

import numpy as np

from cohortveil.errors import InputError, import_extra
from cohortveil.learn.export.model_file import METADATA_KEY, describe
from cohortveil.learn.families.trees import TreeEnsemble
from cohortveil.learn.features.layout import QuantileTransform, Vocabulary
from cohortveil.learn.model import Model
from cohortveil.learn.onnx_runtime import input_name
from cohortveil.learn.recipe import Recipe
from cohortveil.learn.sgd.network import Network

_OPSETS = {"": 18, "ai.onnx.ml": 3}
_IR_VERSION = 8
_OUTPUT = "cohortveil/risk"


def check_exportable(recipe: Recipe) -> None:
    """So that no budget is spent on a model that then can't be written."""
    if recipe.kind == "torch":
        raise InputError("A model of kind 'torch' has no ONNX export. Leave out --onnx.")
    import_extra("onnx", "onnx")


def write_onnx(model: Model, stream: BinaryIO) -> None:
    description, graph = describe(model), _Graph()
    if isinstance(model.scorer, TreeEnsemble):
        logits = _ensemble(graph, model, model.scorer)
    else:
        assert isinstance(model.scorer, Network)
        logits = _network(graph, model, model.scorer)
    scaled = graph.add("Mul", graph.add("Reshape", logits, [-1]), model.calibration.slope)
    risks = graph.add("Sigmoid", graph.add("Add", scaled, model.calibration.intercept))
    stream.write(graph.serialized(risks, description))


class _Graph:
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

    def serialized(self, risks: str, description: str) -> bytes:
        helper = self.onnx.helper
        nodes = [*self._nodes, helper.make_node("Identity", [risks], [_OUTPUT])]
        output = helper.make_tensor_value_info(_OUTPUT, self.onnx.TensorProto.DOUBLE, ["records"])
        model = helper.make_model(
            helper.make_graph(nodes, "cohortveil", self._inputs, [output], self._constants),
            opset_imports=[helper.make_opsetid(*opset) for opset in _OPSETS.items()],
            ir_version=_IR_VERSION,
        )
        helper.set_model_props(model, {METADATA_KEY: description})
        return bytes(model.SerializeToString())

    def _constant(self, value: Any) -> str:
        array, name = np.asarray(value), next(self._names)
        array = array.astype(np.float64 if array.dtype.kind == "f" else np.int64)
        self._constants.append(self.onnx.numpy_helper.from_array(array, name))
        return name


def _number(graph: _Graph, model: Model, transform: QuantileTransform) -> tuple[str, str]:
    """The number as a column within its declared range, and where it is blank."""
    numbers = graph.add("Unsqueeze", graph.input(transform), [1])
    limits = model.inputs[transform.column].column.range
    return graph.add("Clip", numbers, *limits) if limits else numbers, graph.add("IsNaN", numbers)


def _position(graph: _Graph, vocabulary: Vocabulary) -> str:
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


def _network(graph: _Graph, model: Model, network: Network) -> str:
    weights, bias = network.layers[0]
    total: Any = bias
    for transform in model.layout.transforms:
        rows, weights = np.split(weights, [len(transform.blank)])
        numbers, blank = _number(graph, model, transform)
        # A piecewise linear function is a sum of ramps, one between each pair of knots.
        knots = np.array([*transform.knots, 2 * abs(transform.knots[-1]) + 1])
        heights = np.reshape(transform.heights, (len(rows), len(transform.knots))).T @ rows
        slopes = np.diff(heights, axis=0, append=heights[-1:]) / np.diff(knots)[:, None]
        ramps = graph.add("Min", graph.add("Max", numbers, knots[:-1]), knots[1:])
        risen = graph.add("MatMul", graph.add("Sub", ramps, knots[:-1]), slopes)
        known = graph.add("Add", risen, heights[0])
        total = graph.add(
            "Add", total, graph.add("Where", blank, np.dot(transform.blank, rows), known)
        )
    for vocabulary in model.layout.vocabularies:
        rows, weights = np.split(weights, [len(vocabulary.keys)])
        table = np.vstack([np.array(vocabulary.heights)[:, None] * rows, np.zeros(len(bias))])
        total = graph.add("Add", total, graph.add("Gather", table, _position(graph, vocabulary)))
    for weights, bias in network.layers[1:]:
        total = graph.add("Add", graph.add("MatMul", graph.add("Relu", total), weights), bias)
    return str(total)


def _ensemble(graph: _Graph, model: Model, ensemble: TreeEnsemble) -> str:
    columns, types = [], graph.onnx.TensorProto
    for part in model.layout.ordinal_parts:
        if isinstance(part, QuantileTransform):
            numbers, blank = _number(graph, model, part)
            columns.append(graph.add("Where", blank, np.nan, numbers))
        else:
            ranks = np.append(np.arange(len(part.keys)), np.nan)[:, None]
            columns.append(graph.add("Gather", ranks, _position(graph, part)))
    nodes = np.arange(len(ensemble.values))
    trees = np.searchsorted(ensemble.roots, nodes, side="right") - 1
    first, is_leaf = ensemble.roots[trees].astype(np.int64), ensemble.children[:, 0] == nodes
    children = np.where(is_leaf[:, None], 0, ensemble.children - first[:, None])
    logits = graph.add(
        "TreeEnsembleRegressor",
        graph.add("Cast", graph.add("Concat", *columns, axis=1), to=types.FLOAT),
        domain="ai.onnx.ml",
        n_targets=1,
        nodes_treeids=trees.tolist(),
        nodes_nodeids=(nodes - first).tolist(),
        nodes_featureids=ensemble.features.tolist(),
        nodes_modes=np.where(is_leaf, "LEAF", "BRANCH_LEQ").tolist(),
        nodes_values=ensemble.thresholds.tolist(),
        nodes_missing_value_tracks_true=(~ensemble.blank_goes_right).astype(int).tolist(),
        nodes_truenodeids=children[:, 0].tolist(),
        nodes_falsenodeids=children[:, 1].tolist(),
        target_treeids=trees[is_leaf].tolist(),
        target_nodeids=(nodes - first)[is_leaf].tolist(),
        target_ids=[0] * int(is_leaf.sum()),
        target_weights=ensemble.values[is_leaf].tolist(),
    )
    return graph.add("Cast", logits, to=types.DOUBLE)
