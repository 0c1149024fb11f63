"""A whole model as an ONNX graph, from columns to risks, for scoring without cohortveil.

Each column is one input of shape [records]. A number is a double, with NaN for a blank. A
category is its key: the generalized value in lower case, or "" for a blank. A code's coarser
groups are further inputs, named `column/level`.
"""

from typing import BinaryIO

from cohortveil.errors import InputError, import_extra
from cohortveil.learn.export.model_file import METADATA_KEY, describe
from cohortveil.learn.families.onnx_graph import Graph
from cohortveil.learn.families.registry import FAMILIES
from cohortveil.learn.model import Model
from cohortveil.learn.recipe import Recipe


def check_exportable(recipe: Recipe) -> None:
    """So that no budget is spent on a model that then can't be written."""
    if not FAMILIES[recipe.kind].to_onnx:
        raise InputError(f"A model of kind '{recipe.kind}' has no ONNX export. Leave out --onnx.")
    import_extra("onnx", "onnx")


def write_onnx(model: Model, stream: BinaryIO) -> None:
    description, graph, to_onnx = describe(model), Graph(), FAMILIES[model.recipe.kind].to_onnx
    assert to_onnx
    answers = model.head.to_onnx(graph, to_onnx(graph, model, model.scorer))
    stream.write(graph.serialized(answers, len(model.head.names), {METADATA_KEY: description}))
