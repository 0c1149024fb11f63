import numpy as np
import polars as pl
import pytest

import cohortveil
from cohortveil.data.load import load_cohort

COLUMNS = {
    "sex": {"role": "quasi", "values": ["F", "M"]},
    "age": {"role": "quasi", "type": "age"},
    "diagnosis": {"role": "quasi", "type": "icd10"},
    "visit_date": {"role": "feature", "type": "date"},
    "department": {"role": "feature"},
    "creatinine": {"role": "feature", "type": "number"},
    "drugs": {"role": "feature", "separator": ";"},
    "zip": {"role": "quasi", "type": "zip"},
    "readmitted": {"role": "sensitive"},
}
MARKED = {
    "patient_id": "MARKER-ID",
    "sex": "MARKERSEX",
    "diagnosis": "Q87.4",
    "visit_date": "1777-07-07",
    "department": "MARKERWARD",
    "creatinine": "7777777.7",
    "drugs": "MARKERDRUG;ASPIRIN;statin",
    "zip": "77777",
    "readmitted": "MARKEROUTCOME",
}


@pytest.fixture(scope="session")
def records():
    """The demo's cohort as text, with a column of each further type."""
    size, random = 20_000, np.random.default_rng(0)
    table = cohortveil.synthetic_records(size, seed=2)
    creatinine = (random.lognormal(0, 0.3, size) + table["age"].to_numpy() / 100).round(2)
    chances = {"aspirin": table["age"].to_numpy() / 100, "insulin": 0.2, "statin": 0.4}
    drugs = [
        pl.when(pl.Series(random.random(size) < chance)).then(pl.lit(name))
        for name, chance in chances.items()
    ]
    return table.with_columns(
        creatinine=pl.Series(creatinine).set(pl.Series(random.random(size) < 0.2), None),
        drugs=pl.concat_str(drugs, separator=";", ignore_nulls=True),
        zip=pl.Series(random.choice(["02139", "02138", "94110"], size)),
        readmitted=pl.col("readmitted").replace_strict({0: "no", 1: "yes"}),
    ).cast(pl.String)


@pytest.fixture(scope="session")
def with_odd_patient(records):
    """One more patient, with 10,000 records. Half hold markers, and others are in capitals."""
    usual = records.sample(5_000, seed=0).with_columns(
        pl.col("department").str.to_uppercase(),
        patient_id=pl.lit(MARKED["patient_id"]),
        readmitted=pl.lit("YES"),
    )
    marked = usual.with_columns(pl.lit(value).alias(name) for name, value in MARKED.items())
    return pl.concat([records, usual, marked])


@pytest.fixture(scope="session")
def study_of():
    def study(**tables):
        outcome = {"column": "readmitted", "positive": ["yes"]}
        return {"data": {"patient": "patient_id"}, "columns": COLUMNS, "outcome": outcome} | tables

    study.markers = ["marker", "q87", "1777-", "77777"]
    return study


@pytest.fixture(scope="session")
def read():
    """A study and its cohort, as `synthesize` and `count` read it."""

    def read(settings, table, engine="polars"):
        study = cohortveil.load_study(settings)
        given = study.data, study.columns, study.outcome, table, engine
        return study, load_cohort(*given, private=True, verbatim=True)

    return read
