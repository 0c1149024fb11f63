"""Each record's share of its unit. It depends on that unit's own records alone."""

import narwhals as nw

from cohortveil.data.cohort import PATIENT, Cohort
from cohortveil.data.engine import RECORDS, Frame, pinned
from cohortveil.settings import Unit

WEIGHT = "__weight"


def repeats(cohort: Cohort, unit: Unit) -> bool:
    """Whether the study allows a unit several records, whatever the data holds."""
    return unit == "patient" and cohort.patient_column is not None


def weighted(cohort: Cohort, unit: Unit) -> Frame:
    """The fields, with the unit's number of `RECORDS` and a `WEIGHT` of one over that."""
    records = nw.len().over(PATIENT) if repeats(cohort, unit) else nw.lit(1)
    frame = cohort.frame.with_columns(records.cast(nw.Int32).alias(RECORDS))
    weight = 1 / nw.col(RECORDS).cast(nw.Float64)
    return pinned(frame.with_columns(weight.alias(WEIGHT)).select(*cohort.fields, RECORDS, WEIGHT))
