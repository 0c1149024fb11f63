"""Running ONNX graphs, our own exports among them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cohortveil.arrays import FloatArray
from cohortveil.data.cohort import Cohort
from cohortveil.data.levels import category_keys, numbers_of
from cohortveil.errors import InputError, import_extra
from cohortveil.learn.contents import Search
from cohortveil.learn.features.layout import MatrixLayout, QuantileTransform, Vocabulary
from cohortveil.learn.onnx_contents import inspect_graph
from cohortveil.outcomes.head import Head


@dataclass(frozen=True, eq=False)
class OnnxScorer:
    """A graph from `write_onnx`. It is kept as a path, since a session can't go to a worker."""

    path: Path
    head: Head

    def score(self, layout: MatrixLayout, cohort: Cohort) -> FloatArray:
        (shown,) = open_session(self.path).run(None, onnx_inputs(layout, cohort))
        return self.head.logits_of(shown.reshape(len(cohort), -1))

    def inspect(self, layout: MatrixLayout, members: Cohort, search: Search) -> None:
        inspect_graph(self.path, onnx_inputs(layout, members), search)


def open_session(path: Path) -> Any:
    runtime = import_extra("onnxruntime", "onnx")
    options = runtime.SessionOptions()
    options.log_severity_level = 4  # its logs quote the cells that it can't read
    try:
        return runtime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # its errors share no narrower base
        raise InputError(f"{path.name} is not an ONNX model that can be run.") from error


def onnx_inputs(layout: MatrixLayout, cohort: Cohort) -> dict[str, Any]:
    """The inputs of an export, for records that are already at the model's levels."""
    inputs = {}
    for part in layout.parts:
        field = cohort.fields[part.column]
        if isinstance(part, QuantileTransform):
            table = np.asarray(numbers_of(field))
        else:
            table = category_keys(field, part.grouping).fill_null("").to_numpy()
        inputs[input_name(part)] = table[cohort.codes(part.column)]
    return inputs


def input_name(part: QuantileTransform | Vocabulary) -> str:
    grouping = part.grouping if isinstance(part, Vocabulary) else None
    return f"{part.column}/{grouping}" if grouping else part.column
