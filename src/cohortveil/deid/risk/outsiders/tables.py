"""Tables from outside the study: a population register, or what an attacker holds."""

from pathlib import Path

import polars as pl

from cohortveil.data.coding import source_columns
from cohortveil.data.cohort import Cohort
from cohortveil.data.field import Field
from cohortveil.data.levels import generalize
from cohortveil.data.load import load_cohort
from cohortveil.data.read.extract import open_extract
from cohortveil.data.schema import Source
from cohortveil.data.spelling import keys_of
from cohortveil.deid.release import Release
from cohortveil.errors import InputError

OUTSIDE, RELEASED = "__outside", "__released"


def load_outside(path: Path, cohort: Cohort, source: Source) -> Cohort:
    """Whichever of the study's quasi-identifiers and patient id the table has."""
    # How the extract's columns write numbers and dates says nothing of another file.
    unsettled = dict.fromkeys(("decimal", "date_order"))
    columns = {
        name: cohort.fields[name].column.model_copy(update=unsettled)
        for name in cohort.named("quasi")
    }
    table = source.spelling().model_copy(update={"path": path, "exact_ids": source.exact_ids})
    ids = [cohort.patient_column] if cohort.patient_column else []
    present = set(open_extract(table, (), optional=[*source_columns(columns), *ids]).origins)
    shared = {
        name: column
        for name, column in columns.items()
        if present.issuperset(source_columns({name: column}))
    }
    if not shared:
        raise InputError(f"{path.name} has none of the study's quasi-identifiers.")
    patient = cohort.patient_column if cohort.patient_column in present else None
    return load_cohort(table.model_copy(update={"patient": patient}), shared, None)


def covering_labels(release: Release, field: Field) -> pl.DataFrame:
    """Pairs of an outside code and the code of a released label that covers its value."""
    values = release.cohort.fields[field.name].values
    released = pl.DataFrame({"label": values}).with_row_index(RELEASED)
    pairs = []
    for step in release.recoded.steps[field.name]:
        ours = pl.DataFrame({"key": keys_of(step.generalized), "label": step.labels}).unique()
        theirs = pl.DataFrame({"key": keys_of(generalize(field, step.level))})
        found = theirs.with_row_index(OUTSIDE).join(ours, "key", nulls_equal=True)
        pairs.append(found.join(released, "label", nulls_equal=True).select(OUTSIDE, RELEASED))
    return pl.concat(pairs).unique().cast(pl.Int32)
