"""Scoring raw records."""

from typing import Any

import numpy as np

from cohortveil.arrays import FloatArray
from cohortveil.data.cohort import Cohort
from cohortveil.data.load import code_records
from cohortveil.data.parse.conventions import Authority
from cohortveil.learn.model import Model


def coded_records(model: Model, data: Any, authority: Authority = "model") -> Cohort:
    """Raw records as the model sees them, each read on its own."""
    hierarchies = {name: read.hierarchy for name, read in model.inputs.items() if read.hierarchy}
    return code_records(data, model.columns, model.levels, hierarchies, model.spelling, authority)


def risks_of(model: Model, cohort: Cohort) -> FloatArray:
    return model.predict(cohort) if len(cohort) else np.empty(0)


def predict_records(model: Model, data: Any) -> FloatArray:
    """The risk of each record of a file or data frame, in order."""
    return risks_of(model, coded_records(model, data))
