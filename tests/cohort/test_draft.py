import tomllib

import numpy as np
import polars as pl
import pytest

from cohortveil.cohort.draft import draft_study
from cohortveil.cohort.identifiers import refuse_identifiers
from cohortveil.cohort.load import load_cohort
from cohortveil.cohort.schema import Column, Outcome, Source
from cohortveil.cohort.synthetic import synthetic_records
from cohortveil.deid.release import apply_strategy
from cohortveil.deid.strategy import Strategy
from cohortveil.errors import InputError


def drafted(data, *outcome, **options):
    """The draft's text, its tables and each column's role and type, once it is shown to work."""
    text = draft_study(data, *outcome, **options)
    study = tomllib.loads(text)
    columns = {name: Column(**settings) for name, settings in study["columns"].items()}
    assert not any(column.range or column.values for column in columns.values())
    chosen = Outcome(**study["outcome"]) if outcome else None
    cohort = load_cohort(Source(**study["data"]), columns, chosen, data)
    for settings in study["strategies"].values():
        refuse_identifiers(apply_strategy(cohort, Strategy(**settings), "patient").released)
    kinds = {
        name: column.role if column.role == "identifier" else f"{column.role} {column.type}"
        for name, column in columns.items()
    }
    return text, study, kinds


@pytest.fixture(scope="module")
def records():
    return synthetic_records(1500)


def test_the_demo_cohort(records):
    _, study, kinds = drafted(records, "Readmitted")
    assert study["data"] == {"patient": "patient_id"}
    assert study["outcome"] == {"column": "readmitted", "positive": ["1"]}
    assert study["strategies"]["protected"]["k"] == 5
    assert kinds == {
        "name": "identifier",
        "phone": "identifier",
        "sex": "quasi category",
        "age": "quasi age",
        "visit_date": "quasi date",
        "diagnosis": "quasi icd10",
        "smoking": "sensitive category",
        "department": "feature category",
        "main_diagnosis": "feature category",
        "visit_type": "feature category",
    }


def test_columns_whose_names_say_nothing(records):
    table = records.rename({name: f"v{place}" for place, name in enumerate(records.columns)})
    _, study, kinds = drafted(table)
    assert study["data"]["patient"] == "v0"
    assert [kinds[name] for name in ("v1", "v2", "v3", "v5", "v7")] == [
        *("identifier", "identifier", "quasi category", "quasi date", "quasi icd10")
    ]


def test_a_korean_export(records, saved):
    number = pl.col("patient_id").str.slice(3)
    born = pl.date(1930 + number.cast(int) % 80, 3, 14)
    table = records.select(
        연번=pl.int_range(pl.len()),
        등록번호=pl.when(pl.int_range(pl.len()) != 9).then(number),
        환자명="김" + pl.col("sex").replace({"F": "서연", "M": "민준"}),
        주민등록번호=born.dt.to_string("%y%m%d-1") + number.str.slice(2),
        성별=pl.col("sex").replace({"F": "여", "M": "남"}),
        생년월일=born.dt.to_string("%Y%m%d"),
        진료일자=pl.col("visit_date").dt.to_string("%Y.%m.%d"),
        우편번호="0" + (number.cast(int) % 9 + 6230).cast(str),
        주상병코드=pl.col("diagnosis").str.replace(".", "", literal=True),
        진료과="department",
        혈당=pl.when(pl.col("age") % 7 > 0)
        .then(pl.format("{},5", "age"))
        .otherwise(pl.lit("미측정")),
        비고=pl.format("{} 보호자와 통화함", "name"),
        재입원=pl.col("readmitted").replace_strict({0: "N", 1: "Y"}),
    )
    path = saved(("외래 진료 내역\n\n" + table.write_csv(separator=";")).encode("cp949"))
    _, study, kinds = drafted(path, "재입원", encoding="cp949")
    assert study["data"] | {"path": ""} == {
        "path": "",
        "encoding": "cp949",
        "patient": "등록번호",
        "blank_patient": "drop",
        "decimal": ",",
    }
    assert kinds == dict.fromkeys(["연번", "환자명", "주민등록번호", "비고"], "identifier") | {
        "성별": "quasi category",
        "생년월일": "quasi date",
        "진료일자": "quasi date",
        "우편번호": "quasi zip",
        "주상병코드": "quasi icd10",
        "age": "quasi age",
        "진료과": "feature category",
        "혈당": "feature number",
    }
    assert study["strategies"]["protected"]["generalize"] == {"생년월일": "hidden"}


def test_no_value_is_quoted_and_hostile_names_stay_text(records):
    hostile = 'x"]\n[data] # \\'
    table = records.cast(str).with_columns(pl.col("smoking").alias(hostile))
    marked = table.head(1).with_columns(pl.exclude("readmitted") + "ZQX")
    text, _, kinds = drafted(pl.concat([table, marked]), "readmitted")
    assert "zqx" not in text.lower()
    assert hostile in kinds
    assert "age" not in kinds or kinds["age"] == "quasi category"


def test_features_that_give_the_outcome_away_are_left_out(records):
    noise = np.random.default_rng(0).normal(size=records.height)
    table = records.with_columns(
        days=pl.col("readmitted") * 9 + noise,
        letter=pl.when((pl.col("readmitted") == 1) & (pl.col("age") % 4 > 0)).then(1).otherwise(0),
        weight=pl.Series(noise) + 70,
    )
    text, _, kinds = drafted(table, "readmitted")
    assert kinds.keys() & {"days", "letter", "weight"} == {"weight"}
    assert "# days: it gives the outcome away" in text


def test_faults_in_what_init_is_given(records, saved):
    with pytest.raises(InputError, match="--positive which value of 'smoking'"):
        draft_study(records, "smoking")
    with pytest.raises(InputError, match="one class"):
        draft_study(records, "smoking", ["always"])
    with pytest.raises(InputError, match="Did you mean 'readmitted'"):
        draft_study(records, "readmited")
    with pytest.raises(InputError, match="looks like a record"):
        draft_study(saved(records.head(50).write_csv(include_header=False)))


def test_physionet(shared):
    text, study, kinds = drafted(shared / "data/physionet2012/set-a.csv.gz", "In-hospital_death")
    assert (kinds["recordid"], kinds["Age"], kinds["Gender"]) == (
        "identifier",
        "quasi age",
        "quasi category",
    )
    assert study["columns"]["SOFA"]["missing"] == ["-1"]
    assert len(kinds) == 117
    assert "# Survival:" in text
    assert "# Length_of_stay:" in text


def test_diabetes(shared):
    study = tomllib.loads(
        draft_study(shared / "data/diabetes130/dataset_diabetes.zip", "readmitted", ["<30"])
    )
    assert (study["data"]["patient"], study["data"]["missing"]) == ("patient_nbr", ["?"])
    quasi = {name: one["type"] for name, one in study["columns"].items() if one["role"] == "quasi"}
    assert quasi == {"race": "category", "gender": "category", "age": "age"} | {
        f"diag_{number}": "icd9" for number in (1, 2, 3)
    }


def test_two_icd_versions_in_one_column(shared):
    _, study, _ = drafted(shared / "data/mimic4_demo/diagnoses_icd.csv")
    assert study["columns"]["icd_code"] == {
        "role": "quasi",
        "type": "icd",
        "version": "icd_version",
    }
