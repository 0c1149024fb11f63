"""PyTorch modules and ONNX graphs. Neither holds the recipe that trained it."""

import copy
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import narwhals as nw
import numpy as np
from scipy.special import expit, softmax

from cohortveil.arrays import FloatArray
from cohortveil.errors import InputError, import_extra
from cohortveil.learn.contents import Search
from cohortveil.learn.external.contents.categories import named_values
from cohortveil.learn.external.contents.watching import inspect_object
from cohortveil.learn.external.model import ExternalModel, as_numbers, positive_classes
from cohortveil.learn.onnx_contents import inspect_graph, number_lists_in, words_in
from cohortveil.learn.onnx_runtime import open_session

_BATCH = 8192
_ONNX_TYPES = {
    "tensor(float)": np.float32,
    "tensor(double)": np.float64,
    "tensor(int64)": np.int64,
    "tensor(int32)": np.int32,
    "tensor(bool)": np.bool_,
}


class _Probabilities:
    """Turns a network's outputs into risks. Its first outputs settle whether they are logits."""

    def __init__(self) -> None:
        self._are_logits: bool | None = None

    def __call__(self, outputs: FloatArray) -> FloatArray:
        outputs = outputs.reshape(len(outputs), -1).astype(np.float64)
        if outputs.shape[1] > 2:
            raise InputError("The network must have one output, or two: negative, then positive.")
        two = outputs.shape[1] == 2
        if self._are_logits is None:
            # Rounding can take a probability a little past 0 or 1.
            within = np.abs(outputs - 0.5).max() <= 0.5 + 1e-5
            self._are_logits = not within or (two and not np.allclose(outputs.sum(1), 1, atol=1e-4))
        if self._are_logits:
            outputs = softmax(outputs, axis=1) if two else expit(outputs)
        return np.clip(outputs[:, -1], 0, 1)


def from_torch(module: Any) -> ExternalModel:
    torch = import_extra("torch", "torch")
    module = copy.deepcopy(module).eval()
    weights = next(module.parameters(), torch.zeros(0))
    probabilities = _Probabilities()

    def risks(cells: Any) -> FloatArray:
        inputs = torch.tensor(as_numbers(cells)).to(weights)
        with torch.inference_mode():
            outputs = torch.cat([module(batch).cpu() for batch in inputs.split(_BATCH)])
        return probabilities(outputs.double().numpy())

    return ExternalModel("PyTorch", risks, partial(inspect_object, module, risks))


def from_onnx(path: Path, positive: Sequence[str]) -> ExternalModel:
    session = open_session(path)
    inputs = session.get_inputs()
    output = session.get_outputs()[-1].name  # converters put the label before the probabilities
    if output.startswith("cohortveil/"):  # its inputs are encoded keys, not cells
        raise InputError(f"{path.name} is a cohortveil export that has lost its metadata.")
    one_matrix = len(inputs) == 1 and inputs[0].shape[1:] not in ([], [1])
    probabilities, words = _Probabilities(), words_in(path)
    blank = "nan" if "nan" in words else ""  # how converters write a missing category

    def feed(cells: Any) -> dict[str, Any]:
        if one_matrix:
            width = inputs[0].shape[1]
            numbers = as_numbers(cells, width if isinstance(width, int) else None)
            return {inputs[0].name: numbers.astype(_ONNX_TYPES[inputs[0].type])}
        frame = nw.from_native(cells, eager_only=True)
        return {each.name: _tensor(frame[each.name], each, blank) for each in inputs}

    def inspect(cells: Any, search: Search) -> None:
        inspect_graph(path, feed(cells), search)
        named_values(cells, [words, *number_lists_in(path)], search)

    def risks(cells: Any) -> FloatArray:
        (answers,) = session.run([output], feed(cells))
        if isinstance(answers, list):  # one {class: probability} for each row
            is_positive = positive_classes(list(answers[0]), positive)
            answers = np.array([list(row.values()) for row in answers])[:, is_positive].sum(axis=1)
        return probabilities(answers)

    if one_matrix:
        return ExternalModel("ONNX", risks, inspect)
    return ExternalModel(
        "ONNX",
        risks,
        inspect,
        columns=tuple(each.name for each in inputs),
        categories={each.name: words for each in inputs if each.type == "tensor(string)"},
    )


def _tensor(column: nw.Series[Any], declared: Any, blank: str) -> Any:
    if declared.type == "tensor(string)":
        values = np.where(column.is_null().to_numpy(), blank, column.cast(nw.String).to_numpy())
    else:
        values = column.cast(nw.Float64).to_numpy().astype(_ONNX_TYPES[declared.type])
    return values.reshape(-1, 1) if len(declared.shape) == 2 else values
