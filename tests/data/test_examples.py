import gzip
import shutil
from pathlib import Path

import polars as pl
import pytest

from cohortveil import load_study
from cohortveil.data.demo import synthetic_records
from cohortveil.data.load import load_cohort

EXAMPLES = Path(__file__).parents[2] / "examples"


def cohort_of(name, folder):
    study = load_study(shutil.copy(EXAMPLES / f"{name}.toml", folder))
    cohort = load_cohort(study.data, study.columns, study.outcome)
    for strategy in study.strategies.values():
        cohort.generalized(strategy.generalize | strategy.min_level)
    return cohort


@pytest.mark.parametrize(
    ("name", "records"), [("adult", 30_162), ("diabetes130", 101_766), ("physionet2012", 4000)]
)
def test_public_tables(shared, tmp_path, name, records):
    (tmp_path / "data").symlink_to(shared / "data")
    assert len(cohort_of(name, tmp_path)) == records


def test_mimic4(shared, tmp_path):
    hosp = tmp_path / "data/mimic-iv/hosp"
    hosp.mkdir(parents=True)
    for table in (shared / "data/mimic4_demo").glob("*.csv"):
        (hosp / f"{table.name}.gz").write_bytes(gzip.compress(table.read_bytes()))
    cohort = cohort_of("mimic4", tmp_path)
    assert (len(cohort), cohort.patient_count) == (4506, 100)


def test_omop(tmp_path):
    rows = synthetic_records(300).with_row_index("visit_occurrence_id")
    rows = rows.with_columns(person_id=pl.col("patient_id").rank("dense"))
    tables = {
        "condition_occurrence": rows.select(
            "person_id",
            "visit_occurrence_id",
            condition_start_date="visit_date",
            condition_source_value="diagnosis",
            condition_type_concept_id=32817,
        ),
        "visit_occurrence": rows.tail(200).select("visit_occurrence_id", visit_concept_id=9201),
        "person": rows.unique("person_id").select(
            "person_id",
            person_source_value="patient_id",
            gender_concept_id=8532,
            race_concept_id=0,
            year_of_birth=1980,
            location_id=1,
        ),
        "location": pl.DataFrame({"location_id": [1], "zip": ["02139"]}),
    }
    (tmp_path / "data/omop").mkdir(parents=True)
    for name, table in tables.items():
        table.write_csv(tmp_path / f"data/omop/{name}.csv")
    cohort = cohort_of("omop", tmp_path)
    assert (len(cohort), cohort.labels.sum()) == (300, 200)
    assert cohort.fields["age"].numbers.tolist() == list(range(36, 43))
