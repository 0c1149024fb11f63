import tomllib

import numpy as np
import polars as pl
import pytest

from cohortveil.data.demo import synthetic_records
from cohortveil.data.load import load_cohort
from cohortveil.data.recognize.identifiers import refuse_identifiers
from cohortveil.data.schema import Column, Outcome, Source
from cohortveil.deid.applying import apply_strategy
from cohortveil.deid.strategy import Strategy
from cohortveil.draft.profiles import SURE_MARKERS
from cohortveil.draft.study_file import draft_study
from cohortveil.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore::cohortveil.errors.InputWarning")

ALWAYS = {"blank_patient": "drop", "missing": list(SURE_MARKERS)}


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
    assert study["data"] == {"patient": "patient_id", **ALWAYS}
    assert study["outcome"] == {"column": "readmitted", "positive": ["1"], "blank": "drop"}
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


def test_a_measurement_is_not_taken_for_the_patient(records):
    by_sex = pl.col("age") + pl.when(sex="F").then(0.25).otherwise(0.5)
    nearly_all_women = pl.when(pl.int_range(pl.len()) > 0).then(pl.lit("F")).otherwise(pl.lit("M"))
    for table in records.select("sex", egfr=by_sex), records.select(sex=nearly_all_women, kg="age"):
        assert "patient" not in tomllib.loads(draft_study(table))["data"]


@pytest.fixture(scope="module")
def visits(records):
    """Visits whose `key` is a plain number for each patient."""
    key = pl.col("patient_id").rank("dense")
    return records.select("sex", "age", "visit_type", key=key, visit=pl.int_range(pl.len()) + 1)


@pytest.mark.parametrize(
    "columns",
    [
        {"visit": "Id", "key": "Code", "age": "AgeAtVisit"},
        {"key": "Patientennummer", "visit_type": "Art"},
        {"visit_type": "event", "key": "record_id"},
        {"visit_type": "event", "key": "RID", "sex": "PTGENDER"},
        {"visit": "subject_no", "key": "x", "sex": "sex"},
    ],
)
def test_the_patient_column_under_other_names(visits, columns):
    _, study, _ = drafted(visits.select(*columns).rename(columns))
    assert study["data"]["patient"] == columns["key"]


def test_columns_that_only_sound_like_the_patient(visits):
    row = pl.col("visit")
    decoys = {"member": row % 2, "PT": row % 40 / 10 + 0.05, "hospital_number": row % 7}
    assert "patient" not in drafted(visits.select("sex", **decoys))[1]["data"]
    assert drafted(visits.select(patient_id="key", **decoys))[1]["data"]["patient"] == "patient_id"


def test_an_id_that_some_patients_lack_is_second_best(visits):
    table = visits.select("sex", passport=pl.when(pl.col("key") % 4 > 0).then("key"), PATIENT="key")
    assert drafted(table)[1]["data"] == {"patient": "PATIENT", **ALWAYS}


def test_mistyped_sexes_do_not_make_the_stay_the_patient(visits):
    stays = visits.with_columns(
        sex=pl.when(pl.col("visit") % 25 > 0).then("sex").otherwise(pl.lit("F"))
    )
    table = pl.concat([stays.select("visit", "sex", patient_id="key")] * 2)
    assert drafted(table)[1]["data"]["patient"] == "patient_id"


def test_a_few_patients_with_many_records_are_not_many_patients(visits):
    study = tomllib.loads(draft_study(visits.select("visit_type", Subject=pl.col("key") % 8)))
    assert study["data"]["patient"] == "Subject"


def test_mostly_blank_patient_ids_stop_the_study(visits):
    with pytest.raises(InputError, match="patient id is blank"):
        drafted(visits.select("sex", mrn=pl.when(pl.col("visit") % 3 == 0).then("key")))


def test_the_patient_in_a_pandas_index(visits):
    table = visits.select("sex", mrn="key").to_pandas().set_index("mrn")
    assert drafted(table)[1]["data"]["patient"] == "mrn"


def test_what_would_give_back_an_id_or_a_quasi_identifier_is_not_released(records):
    table = records.with_row_index().filter(pl.col("patient_id").rank("dense") <= 60)
    row, key, day = pl.col("index"), pl.col("patient_id").rank("dense"), pl.col("visit_date")
    chapter = pl.col("diagnosis").str.head(1)
    table = pl.concat([table] * 5).select(
        "patient_id",
        icd10=chapter + "10",
        title=chapter.str.to_lowercase() + " disorders",
        alias=pl.format("x{}", key * 7),
        Consultant=pl.format("{}", row % 4),
        seen_by=pl.format("Dr {}", (row % 3).replace_strict({0: "Lund", 1: "Berg", 2: "Oka"})),
        day_of_birth=key % 9 + 1,
        op=day.cast(int) + 25_569,
        seen=day.dt.to_string("%b-%y"),
        lives=pl.when(pl.int_range(pl.len()) < 4).then(pl.format("with {}", "index")).otherwise(0),
        pulse=row % 50 + 55,
    )
    text, study, kinds = drafted(table)
    assert {name for name in kinds if kinds[name] != "identifier"} == {"icd10", "pulse", "title"}
    assert study["columns"]["title"]["release"] is False
    assert "# seen: dates with two-digit years" in text


def test_a_birth_date_is_hidden_whatever_its_name(records):
    table = records.select(
        "visit_date", d0=pl.col("visit_date") - pl.duration(weeks=pl.col("age") * 52)
    )
    levels = drafted(table)[1]["strategies"]["coarse"]["generalize"]
    assert levels == {"visit_date": "quarter", "d0": "hidden"}


def test_measurements_stay_features(records):
    row = pl.int_range(pl.len())
    table = records.select(
        "sex",
        potassium=pl.when(row % 9 > 0)
        .then((row % 30 / 10).cast(str))
        .otherwise(pl.lit("hemolysed")),
        body_mass_index=row % 200 / 10 + 17,
        days_since_diagnosis=row % 700 + 100,
        cost=row * 37 + 1001,
    )
    text, study, kinds = drafted(table)
    assert kinds == dict.fromkeys(table.columns, "feature number") | {"sex": "quasi category"}
    assert study["columns"]["potassium"]["words_missing"]
    assert "hemolysed" not in text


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
        "decimal": ",",
        **ALWAYS,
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
    hostile = 'x"]\n[data] \x1b[2J\x9b\u202e # \\'
    table = records.cast(str).with_columns(pl.col("smoking").alias(hostile))
    marked = table.head(1).with_columns(pl.exclude("readmitted") + "ZQX")
    text = draft_study(pl.concat([table, marked]), "readmitted")
    assert "zqx" not in text.lower()
    assert hostile in tomllib.loads(text)["columns"]
    assert not {"\x1b", "\x9b", "\u202e"} & set(text)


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
    with pytest.raises(InputError, match="looks like a record"):
        draft_study(saved("P17,Tove Berg\nP18,Ida Lund\nP19,Ben Oka\n"))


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
    assert study["data"]["patient"] == "patient_nbr"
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
        "words_missing": True,
    }
