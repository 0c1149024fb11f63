"""An unedited draft is safe, whatever the names of its columns."""

import tomllib
import warnings
import zipfile

import numpy as np
import polars as pl
import pytest

import cohortveil
from cohortveil.data.recognize.topics import topics

pytestmark = pytest.mark.filterwarnings("ignore::cohortveil.errors.InputWarning")

NAMES = {
    "es": ("ID_Paciente", "Sexo", "Edad", "Fecha de ingreso", "Código postal", "Diagnóstico"),
    "pt": ("prontuário", "SEXO", "IDADE", "DT_INTERNACAO", "CEP", "CID"),
    "fr": ("IPP", "Sexe", "Âge", "Date d'entrée", "Code postal", "Diagnostic principal"),
    "de": ("Patientennummer", "Geschlecht", "Alter", "Aufnahmedatum", "PLZ", "Hauptdiagnose"),
}


@pytest.fixture(scope="module")
def records():
    return cohortveil.synthetic_records(3000, seed=2)


def draft(*arguments, **options):
    """The draft's tables, and what it told whoever reviews it."""
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        study = tomllib.loads(cohortveil.init(*arguments, **options))
    return study, " ".join(str(it.message) for it in said)


def assert_safe_without_names(table, outcome, positive=None):
    outcome = f"c{table.columns.index(outcome) + 1}"
    table = table.rename({name: f"c{place + 1}" for place, name in enumerate(table.columns)})
    study, said = draft(table, outcome, positive)
    released = cohortveil.deidentify(study, table).table
    assert released.height > 0.9 * table.height
    assert released.group_by(pl.exclude(outcome)).len()["len"].min() >= 5
    assert "No age" in said


def test_the_demo_cohort_without_names(records):
    assert_safe_without_names(records, "readmitted")


def test_diabetes_without_names(shared):
    with zipfile.ZipFile(shared / "data/diabetes130/dataset_diabetes.zip") as files:
        name = next(it for it in files.namelist() if it.endswith("diabetic_data.csv"))
        table = pl.read_csv(files.read(name), infer_schema=False)
    assert_safe_without_names(table, "readmitted", ["<30"])


@pytest.mark.parametrize("outcome", [[], ["--outcome", "y"]])
def test_without_a_quasi_identifier_no_table_is_written(records, command, tmp_path, outcome):
    records.select(a="visit_type", b="age", y="readmitted").write_csv(tmp_path / "it.csv")
    _, text, said = command("init", tmp_path / "it.csv", *outcome)
    assert "no table can be released" in said
    (tmp_path / "study.toml").write_text(text)
    status, shown, _ = command("deidentify", tmp_path / "study.toml", "--out", tmp_path / "out")
    assert (status, "No column is a quasi-identifier" in shown) == (3, True)
    assert {it.name for it in (tmp_path / "out").iterdir()} == {"report.html", "results.json"}


@pytest.mark.parametrize("language", NAMES)
def test_names_in_other_languages(records, language):
    patient, *names = NAMES[language]
    number = pl.col("patient_id").rank("dense")
    columns = number, pl.col("sex") == "F", pl.col("age"), pl.col("visit_date").dt.year()
    columns += number % 7 + 28001, pl.col("diagnosis").str.head(1) + "10"
    table = records.select(
        it.alias(name) for name, it in zip(NAMES[language], columns, strict=True)
    )
    study, said = draft(table)
    assert (study["data"]["patient"], said) == (patient, "")
    found = [(study["columns"][name]["role"], study["columns"][name]["type"]) for name in names]
    assert found == [("quasi", it) for it in ("category", "age", "date", "zip", "icd10")]


@pytest.mark.parametrize(
    "name", ["diagnosisid", "diagnosisoffset", "diagnosispriority", "diagnosis_id", "dx_seq", "idx"]
)
def test_a_prefix_makes_no_diagnosis(name):
    assert "diagnosis" not in topics(name)


def test_a_person_opts_in_and_models_need_no_leave(records):
    table = records.select("patient_id", "sex", "readmitted", ikä="age", **{"a,b": "visit_type"})
    study, said = draft(table, "readmitted")
    assert "kept back from released tables: 'ikä', 'a,b'" in said
    assert study["release"] == {"audience": "controlled"}
    assert cohortveil.deidentify(study, table).table.columns == ["sex", "readmitted"]
    assert cohortveil.train(study, table, workers=1).provenance["inputs"] == ["sex", "ikä", "a,b"]
    for asked, kept in ((["a,b"], {"ikä"}), ("IKÄ, sex", {"a,b"})):
        columns = draft(table, "readmitted", release=asked)[0]["columns"]
        assert {name for name, it in columns.items() if "release" in it} == kept


@pytest.mark.parametrize(
    ("name", "message"),
    [("phone", "leaves out"), ("patient_id", "identifies"), ("smokin", "Did you mean")],
)
def test_what_can_not_be_opted_in(records, name, message):
    with pytest.raises(cohortveil.InputError, match=message):
        cohortveil.init(records, release=[name])


@pytest.fixture(scope="module")
def followed():
    """Death within ten years follows from the status and the time, but from neither alone."""
    random, size = np.random.default_rng(0), 4000
    status, years = random.random(size) < 0.5, random.uniform(0, 20, size).round(2)
    died = status & (years < 10)
    pulse = (random.normal(70, 9, size) + 9 * died).round(1)
    return pl.DataFrame({"pulse": pulse, "event": status, "years_on": years, "y": died})


def test_two_columns_that_give_the_outcome_away_together_are_left_out(followed):
    text = cohortveil.init(followed, "y")
    assert list(tomllib.loads(text)["columns"]) == ["pulse"]
    assert "# event: it gives the outcome away together with years_on" in text


def test_an_implausibly_good_model_is_flagged_with_its_columns(followed):
    number = {"role": "feature", "type": "number"}
    columns = {"pulse": number, "years_on": number, "event": {"role": "feature"}}
    study = {"study": {"bootstrap": 100}, "outcome": {"column": "y", "positive": "true"}}
    results = cohortveil.train(study | {"columns": columns}, followed, workers=1)
    (flag,) = results.select(metric="implausible_auroc")
    assert set(flag.details["columns"]) == {"event", "years_on"}
    assert "implausibly good" in results.to_html()
    honest = cohortveil.train(study | {"columns": {"pulse": number}}, followed, workers=1)
    assert not honest.select(metric="implausible_auroc")
