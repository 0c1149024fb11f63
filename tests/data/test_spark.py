import datetime as dt

import polars as pl
import pytest

from cohortveil.data.demo import synthetic_records
from cohortveil.data.engine import engine_of
from cohortveil.data.inputs import fingerprint
from cohortveil.data.schema import Column, Source
from cohortveil.errors import InputError

COLUMNS = {"age": "age", "diagnosis": "icd10", "visit_date": "date", "dose_mg": "category"}


@pytest.fixture(scope="module")
def records():
    dose = pl.Series([1.0, 2.5, None, 12345678.0] * 50)
    spelled = pl.when(pl.col("age") % 2 == 0).then(" " + pl.col("patient_id").str.to_lowercase())
    return synthetic_records(200).with_columns(
        dose.alias("dose.mg"), patient_id=spelled.otherwise("patient_id")
    )


def assert_same(distributed, local):
    assert engine_of(distributed.frame) == "spark"
    assert distributed.patient_count == local.patient_count
    for name, field in local.fields.items():
        assert distributed.fields[name].values.equals(field.values)
    assert sorted(distributed.collected().table.rows()) == sorted(local.table.rows())


def test_a_spark_frame_gives_the_same_cohort(spark, load, records):
    frame = spark.createDataFrame(records.to_arrow(compat_level=pl.CompatLevel.oldest()))
    both = (load(data, COLUMNS, "readmitted", patient="patient_id") for data in (frame, records))
    assert_same(*(cohort.generalized({"age": 10}) for cohort in both))
    hashes = [
        fingerprint(Source(), {"age": Column(role="quasi")}, data)
        for data in (frame, frame.repartition(2), frame.limit(199))
    ]
    assert hashes[0] == hashes[1] != hashes[2]


def test_joined_files_give_the_same_cohort(spark, load, records, tmp_path):
    visits = records.with_row_index("visit").with_columns(version=10, born=1950)
    morning = pl.col("visit_date").dt.combine(dt.time(1)).dt.replace_time_zone("Asia/Seoul")
    morning = morning.dt.cast_time_unit("ns")
    visits.select("visit", morning, "version").write_parquet(tmp_path / "dates.parquet")
    (tmp_path / "births.csv").write_text("Births\n" + visits["visit", "born"].write_csv())
    visits["visit", "diagnosis"].write_csv(tmp_path / "visits.csv", separator=";")
    joins = [{"path": tmp_path / name, "on": ["visit"]} for name in ("dates.parquet", "births.csv")]
    columns = {
        "age": {"type": "age", "born": "born", "at": "visit_date"},
        "visit_date": "date",
        "diagnosis": {"type": "icd", "version": "version"},
    }
    path = tmp_path / "visits.csv"
    assert_same(*(load(path, columns, engine=engine, join=joins) for engine in ("spark", "polars")))


def test_spark_refuses_the_same_input(spark, load, saved):
    with pytest.raises(InputError, match=r"Column 'age', 1 record.*expected an age"):
        load(saved("id,age\n1,5\n2,old\n"), {"age": "age"}, engine="spark")
    with pytest.raises(InputError, match="leading zeros"):
        load(saved("id,age\n07,5\n7,6\n"), {"age": "age"}, engine="spark", patient="id")
