"""Scoring raw records."""

from typing import Any

from cohortveil.arrays import FloatArray
from cohortveil.cohort.load import code_records
from cohortveil.learn.model import Model


def predict_records(model: Model, data: Any) -> FloatArray:
    """The risk of each record of a file or data frame, in order."""
    hierarchies = {name: read.hierarchy for name, read in model.inputs.items() if read.hierarchy}
    return model.predict(
        code_records(data, model.columns, model.levels, hierarchies, model.spelling)
    )
