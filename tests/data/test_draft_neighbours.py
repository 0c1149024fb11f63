"""A draft's settings reach a private model's file, so one patient's cells must not change them."""

import datetime as dt
import json
import tomllib

import numpy as np
import polars as pl
import pytest
import safetensors

import cohortveil
from cohortveil.data.load import load_cohort
from cohortveil.errors import InputError


def extract(patients=400, seed=0, visits=0.4):
    random = np.random.default_rng(seed)
    patient = np.repeat(np.arange(patients), 1 + random.poisson(visits, patients))
    rows = len(patient)

    def days(first, span, owners):
        drawn = np.datetime64(first) + random.integers(0, span, rows)[owners]
        return pl.Series(drawn).dt.to_string("%d/%m/%Y")

    sex, died = random.integers(0, 2, patients)[patient], random.random(rows) < 0.2
    return pl.DataFrame(
        {
            "patient_id": 1000 + patient,
            "sex": np.array(["F", "M"])[sex],
            "arm": np.array(["a", "b"])[sex],
            "birth_date": days("1945-01-01", 18_000, patient),
            "visit_date": days("2019-01-01", 700, np.arange(rows)),
            "review_date": days("2021-01-01", 700, np.arange(rows)),
            "billing_date": [f"0{n % 9 + 1}/10/2021" for n in range(rows)],
            "diagnosis": random.choice(["E11.9", "I10", "J18.9", "C16.1"], rows),
            "zip": random.choice(["02139", "02140", "10027"], rows),
            "stage": random.integers(1, 3, rows),
            "potassium": random.normal(4.2, 0.5, rows).round(1),
            "gravity": [f"1.{it:03}" for it in random.integers(1, 30, rows)],
            "score": np.where(random.random(rows) < 0.2, -1, random.integers(0, 24, rows)),
            "pulse": random.integers(50, 130, rows),
            "ward": random.choice(["ICU", "Day", "Surgical"], rows),
            "unit_open": "Y",
            "rare_drug": np.where(patient < 10, "Steady", "No"),
            "unused": pl.Series([None] * rows, dtype=pl.String),
            "letter": np.where(died, "sent", "no"),
            "outcome": died.astype(int),
        }
    ).cast(pl.String)


USUAL = extract()
READABLE = [
    {"ward": "NULL", "potassium": "hemolysed", "stage": "3"},
    {"ward": "?", "potassium": "-999", "pulse": "9999", "score": "-5", "stage": "III", "sex": "X"},
    {"gravity": "1,5", "pulse": "70,25", "score": "5000", "stage": "01", "unit_open": "N"},
    {"visit_date": None, "birth_date": "unknown", "review_date": "9999-12-31", "zip": "none"},
    {"billing_date": "13/01/2021", "diagnosis": "unknown", "unused": "7", "unit_open": None},
    {"ward": "ann@example.org", "arm": "b", "sex": "F", "letter": "sent", "outcome": "0"},
    {"outcome": None},
    {"outcome": "pending"},
    {"patient_id": None},
]
UNREADABLE = [
    {"potassium": "7 mg"},
    {"visit_date": "01/13/2019"},
    {"diagnosis": "E11.9 I10"},
    {"birth_date": "01/01/2020", "visit_date": "01/01/2019"},
]


def with_patient(table, cells, records):
    odd = table[np.arange(records) % table.height].with_columns(patient_id=pl.lit("999"))
    odd = odd.with_columns(pl.lit(cell, pl.String).alias(name) for name, cell in cells.items())
    return pl.concat([odd, table])


def cohort_of(draft, table):
    study = cohortveil.load_study(tomllib.loads(draft))
    return load_cohort(study.data, study.columns, study.outcome, table, private=True)


@pytest.fixture(scope="module")
def draft():
    return cohortveil.init(USUAL, "outcome")


def test_the_usual_draft(draft):
    study = tomllib.loads(draft)
    assert (study["data"]["decimal"], study["data"]["date_order"]) == (".", "dmy")
    assert study["columns"]["score"]["missing"] == ["-1"]
    assert (study["columns"]["age"]["at"], study["columns"]["stage"]["type"]) == (
        "visit_date",
        "category",
    )
    assert not {"unit_open", "unused", "letter"} & study["columns"].keys()


@pytest.mark.filterwarnings("ignore:A few cells")
@pytest.mark.parametrize("cells", READABLE + UNREADABLE, ids=lambda cells: "-".join(cells))
def test_an_odd_patient_changes_nothing_in_a_draft(draft, cells):
    for records in (1, 3000 if cells.get("patient_id", 1) else 30):
        table = with_patient(USUAL, cells, records)
        assert cohortveil.init(table, "outcome") == draft
    if cells in UNREADABLE:
        with pytest.raises(InputError, match=f"Column '{next(iter(cells))}', row 1 "):
            cohort_of(draft, table)
    else:
        assert cohort_of(draft, table).patient_count in (400, 401)


@pytest.mark.parametrize("name", ["patient_id", "record_id"])
def test_one_patient_with_several_records_among_patients_with_one(name):
    usual = extract(visits=0).drop("visit_date", "review_date")
    tables = usual, with_patient(usual, {"billing_date": "13/01/2021"}, 900)
    first, second = (cohortveil.init(it.rename({"patient_id": name}), "outcome") for it in tables)
    assert first == second


def test_one_patients_many_values_make_no_column_look_like_ids():
    usual = extract(visits=0).select("sex", "arm", "patient_id", "outcome")
    table = with_patient(usual, {}, 30)
    table = table.with_columns(table["arm"].scatter(range(30), [f"arm {n}" for n in range(30)]))
    first, second = (
        cohortveil.init(it.rename({"patient_id": "record_id"})) for it in (usual, table)
    )
    assert first == second


def test_one_patients_date_settles_no_order_in_a_draft():
    usual = USUAL.select("patient_id", "sex", "billing_date")
    first, second = map(
        cohortveil.init, (usual, with_patient(usual, {"billing_date": "13/01/2021"}, 40))
    )
    assert first == second
    assert "# billing_date: dates that can be read in two ways" in first


def test_neighbours_give_the_same_metadata_apart_from_noisy_values(tmp_path):
    def metadata(table):
        table.write_csv(tmp_path / "data.csv")
        draft = cohortveil.init(tmp_path / "data.csv", "outcome")
        study = tomllib.loads(draft) | {"study": {"bootstrap": 10}}
        cohortveil.train(study, out=tmp_path / "out", workers=1)
        with safetensors.safe_open(tmp_path / "out/model.safetensors", "numpy") as file:
            stored = json.loads(file.metadata()["cohortveil"])
        parts = [(it["kind"], it["column"], it.get("grouping")) for it in stored["layout"]["parts"]]
        noisy = ("layout", "head", "importance", "tuning", "guarantee")
        return draft, parts, {key: it for key, it in stored.items() if key not in noisy}

    odd = READABLE[0] | {"gravity": "1,5", "billing_date": "13/01/2021"}
    assert metadata(USUAL) == metadata(with_patient(USUAL, odd, 50))


def test_train_takes_no_order_from_the_cells_for_a_private_model():
    study = {
        "columns": {"visit_date": {"role": "quasi", "type": "date"}},
        "outcome": {"column": "outcome"},
    }
    with pytest.raises(InputError, match='Add the line date_order = "dmy"'):
        cohortveil.train(study, USUAL, workers=1)


def test_a_draft_states_conventions_by_column_where_they_differ():
    table = USUAL.select(
        "potassium",
        "gravity",
        "visit_date",
        sodium=pl.col("potassium").str.replace(r"\.", ","),
        seen=pl.col("review_date").str.replace("(..)/(..)", "${2}/${1}"),
    )
    draft = cohortveil.init(table)
    stated = {
        name: column.get("decimal") or column["date_order"]
        for name, column in tomllib.loads(draft)["columns"].items()
    }
    assert stated == {"potassium": ".", "sodium": ",", "visit_date": "dmy", "seen": "mdy"}
    assert "# gravity: numbers that can be read in two ways" in draft


def test_the_living_keep_an_age():
    died = pl.when(outcome="1").then("review_date")
    table = USUAL.select(
        "sex", "birth_date", death_date=died, last_seen=pl.when(stage="1").then("visit_date")
    )
    draft = cohortveil.init(table)
    today = dt.date.fromisoformat(tomllib.loads(draft)["columns"]["age"]["at"])
    assert dt.date.today() - today <= dt.timedelta(1)
    cohort, born = cohort_of(draft, table), table["birth_date"].str.to_date("%d/%m/%Y")
    ages = [today.year - it.year - ((today.month, today.day) < (it.month, it.day)) for it in born]
    assert (
        cohort.fields["age"].numbers[cohort.codes("age")].tolist() == np.minimum(ages, 90).tolist()
    )


def test_units_separators_and_delimiters_are_drafted(saved):
    table = USUAL.filter(pl.col("score") != "-1").select(
        age="score",
        age_unit=pl.col("stage").replace({"1": "days", "2": "years"}),
        onset_age_months="pulse",
        diagnosis=pl.col("diagnosis") + ";I10",
    )
    draft = cohortveil.init(saved(table.write_csv(separator="~")), delimiter="~")
    fields = cohort_of(draft, None).fields
    stated = {name: it.column.unit or it.column.separator for name, it in fields.items()}
    assert stated == {"age": "age_unit", "onset_age_months": "months", "diagnosis": ";"}
