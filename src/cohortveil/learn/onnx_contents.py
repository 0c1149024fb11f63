"""What an ONNX graph stores, and what each of its nodes makes of the records."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from cohortveil.errors import import_extra
from cohortveil.learn.contents import Search

_ROWS_AT_ONCE = 251
"""Every node's output is kept, and one may be a record's distance to each stored row."""


def inspect_graph(path: Path, feed: dict[str, Any], search: Search) -> None:
    onnx, runtime = import_extra("onnx", "onnx"), import_extra("onnxruntime", "onnx")
    model = onnx.load(path)
    for array in _arrays(onnx, model.graph):
        if array.dtype.kind in "fiu":
            search.stores(array)
    if any(node.op_type == "TreeEnsemble" for node in _nodes(model.graph)) or model.functions:
        search.skips()
    del model.graph.output[:]
    computed = [name for node in model.graph.node for name in node.output if name]
    twins = [_leaf_numbering(onnx, node) for node in model.graph.node if _holds_trees(node)]
    model.graph.node.extend(twins)
    names = [*computed, *(twin.output[0] for twin in twins)]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    options = runtime.SessionOptions()
    options.log_severity_level = 4  # its logs quote the cells that it can't read
    session = runtime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    leaves = []
    for first in range(0, len(next(iter(feed.values()))), _ROWS_AT_ONCE):
        inputs = {name: cells[first : first + _ROWS_AT_ONCE] for name, cells in feed.items()}
        outputs, count = session.run(names, inputs), len(next(iter(inputs.values())))
        for matrix in (*inputs.values(), *outputs[: len(computed)]):
            is_numeric = isinstance(matrix, np.ndarray) and matrix.dtype.kind in "fiu"
            if is_numeric and matrix.ndim > 1 and len(matrix) == count:
                search.computes(matrix.reshape(count, -1), first)
        leaves += [np.hstack(outputs[len(computed) :]).astype(np.int32)] if twins else []
    for tree in np.vstack(leaves).T if leaves else ():
        search.splits(tree)


def words_in(path: Path) -> list[str]:
    """The categories of all the graph's encoders together."""
    onnx = import_extra("onnx", "onnx")
    graph = onnx.load(path, load_external_data=False).graph
    words = [
        it.strings for node in _nodes(graph) for it in node.attribute if it.name != "nodes_modes"
    ]
    words += [tensor.string_data for tensor in graph.initializer]
    return [word.decode() for listed in words for word in listed]


def number_lists_in(path: Path) -> list[list[Any]]:
    """Among them are the categories of any encoder of numbers."""
    onnx = import_extra("onnx", "onnx")
    return [array.tolist() for array in _arrays(onnx, onnx.load(path).graph) if array.ndim == 1]


def _nodes(graph: Any) -> Iterator[Any]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from _nodes(attribute.g)


def _arrays(onnx: Any, graph: Any) -> Iterator[Any]:
    yield from map(onnx.numpy_helper.to_array, graph.initializer)
    for attribute in (it for node in graph.node if not _holds_trees(node) for it in node.attribute):
        yield from _arrays(onnx, attribute.g)
        if attribute.HasField("t"):
            yield onnx.numpy_helper.to_array(attribute.t)
        if attribute.floats or attribute.ints:
            yield np.array(attribute.floats or attribute.ints)


def _holds_trees(node: Any) -> bool:
    return node.op_type in ("TreeEnsembleClassifier", "TreeEnsembleRegressor")


def _leaf_numbering(onnx: Any, node: Any) -> Any:
    """The same trees, each with an output of its own: the number of the leaf that was reached."""
    given = {it.name: onnx.helper.get_attribute_value(it) for it in node.attribute}
    shape = {name: it for name, it in given.items() if name.startswith("nodes_") and it != []}
    is_leaf = np.array(shape["nodes_modes"]) == b"LEAF"
    trees, leaves = (np.array(shape[name])[is_leaf] for name in ("nodes_treeids", "nodes_nodeids"))
    distinct, targets = np.unique(trees, return_inverse=True)
    return onnx.helper.make_node(
        "TreeEnsembleRegressor", node.input, [f"{node.output[0]}/leaves"], domain="ai.onnx.ml",
        n_targets=len(distinct), target_ids=targets.tolist(), target_treeids=trees.tolist(),
        target_nodeids=leaves.tolist(), target_weights=leaves.astype(float).tolist(), **shape,
    )  # fmt: skip
