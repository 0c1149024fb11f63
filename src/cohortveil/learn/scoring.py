"""Scoring raw records."""

from typing import Any

import numpy as np

from cohortveil.arrays import FloatArray
from cohortveil.data.load import code_records
from cohortveil.learn.model import Model


def predict_records(model: Model, data: Any) -> FloatArray:
    """The risk of each record of a file or data frame, in order."""
    hierarchies = {name: read.hierarchy for name, read in model.inputs.items() if read.hierarchy}
    cohort = code_records(data, model.columns, model.levels, hierarchies, model.spelling)
    return model.predict(cohort) if len(cohort) else np.empty(0)
