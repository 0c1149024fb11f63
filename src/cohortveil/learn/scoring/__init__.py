"""Scoring raw records."""

from dataclasses import replace
from typing import Any

import numpy as np

from cohortveil.arrays import FloatArray
from cohortveil.data.cohort import Cohort
from cohortveil.data.load import code_records
from cohortveil.data.parse.conventions import Authority
from cohortveil.data.schema import Source
from cohortveil.learn.model import Model


def as_written(model: Model, written: Source) -> Model:
    """The model for records that are written so. Any conventions given replace its own.

    The encoding is always the file's own, since a wrong one may garble text without an error.
    """
    given = written.model_dump(include={"decimal", "date_order"}, exclude_none=True)
    inputs = {
        name: read.model_copy(
            update={"column": read.column.model_copy(update=dict.fromkeys(given))}
        )
        for name, read in model.inputs.items()
    }
    given |= written.model_dump(include={"encoding", "delimiter"}, exclude_none=True)
    return replace(model, inputs=inputs, spelling=model.spelling.model_copy(update=given))


def coded_records(model: Model, data: Any, authority: Authority = "model") -> Cohort:
    """Raw records as the model sees them, each read on its own."""
    hierarchies = {name: read.hierarchy for name, read in model.inputs.items() if read.hierarchy}
    return code_records(data, model.columns, model.levels, hierarchies, model.spelling, authority)


def risks_of(model: Model, cohort: Cohort) -> FloatArray:
    return model.predict(cohort) if len(cohort) else np.empty(0)


def predict_records(model: Model, data: Any) -> FloatArray:
    """The risk of each record of a file or data frame, in order."""
    return risks_of(model, coded_records(model, data))
