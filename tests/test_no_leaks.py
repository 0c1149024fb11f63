"""One patient has a marker in every column. No command may let one out, except in a release."""

import re

import polars as pl
import pytest

import cohortveil

MARKERS = {
    "patient_id": "ZQX8801",
    "name": "Zebulon Quixote",
    "phone": "010-8642-9753",
    "sex": "Qxsex",
    "age": "73.62841",
    "diagnosis": "Q87.4",
    "visit_date": "1931-07-19",
    "department": "Qxdepartment",
    "main_diagnosis": "Qxmain",
    "visit_type": "Qxvisit",
    "smoking": "Qxsmoking",
    "weight": "7319.246",
}
# Also other spellings, and what the markers become when generalized or turned into numbers.
PATTERN = re.compile(
    r"zqx8801|zebulon|8642-?9753|qx(sex|dep|main|visit|smok)|73\.628|\bq87|\bq80-q89|\bq00-q99"
    r"|1931-(07|q3)|=1931|7319\.2",
    re.IGNORECASE,
)
MORE_COLUMNS = """[columns]
phone = { role = "identifier" }
visit_date = { role = "feature", type = "date" }
main_diagnosis = { role = "feature", type = "category" }
weight = { role = "feature", type = "number" }
"""
RISK = """
[strategies.searched]
search = "global"
k = 5
group_rare = { department = 11 }

[risk]
subgroups = ["diagnosis", "department", "visit_date", "weight"]
quasi_sets = [["sex", "department"], ["visit_date", "weight"]]
"""


@pytest.fixture
def records():
    others = cohortveil.synthetic_records(3_000, seed=2).cast(pl.String)
    others = others.with_columns(weight=(50 + pl.int_range(pl.len()) % 40).cast(pl.String))
    # Thirty stays, so that a threshold on records in place of patients would let the markers by.
    marked = others.head(30).with_columns(**{it: pl.lit(value) for it, value in MARKERS.items()})
    everyone = pl.concat([marked.with_columns(readmitted=pl.lit("1")), others])
    return everyone.with_columns(
        member=pl.col("patient_id").hash(1) % 2, score=pl.int_range(pl.len()) % 97 / 100
    )


@pytest.fixture
def text(write_study):
    return write_study.text.replace("[columns]\n", MORE_COLUMNS) + RISK


def test_no_command_lets_a_marker_out(command, write_study, tmp_path, records, text, caplog):
    study, data = write_study(tmp_path, records=records, text=text), tmp_path / "records.csv"
    model = tmp_path / "train" / "model.safetensors"
    jobs = {
        "risk": ["risk", study],
        "deidentify": ["deidentify", study],
        "run": ["run", study, "--workers", 1],
        "train": ["train", study, "--strategy", "light", "--workers", 1],
        "scores": ["audit", study, "--member", "member", "--score", "score", "--workers", 1],
        "model": ["audit", study, "--member", "member", "--model", model, "--workers", 1],
    }
    calls = [[*arguments, "--out", tmp_path / name] for name, arguments in jobs.items()]
    calls += [
        ["init", data, "--outcome", "readmitted", "--positive", "1"],
        ["predict", model, data],
    ]
    for call in calls:
        status, printed, error = command(*call)
        assert status == 0, error
        assert not PATTERN.findall(printed + error + caplog.text), call
    written = [path for name in jobs for path in (tmp_path / name).iterdir()]
    assert len(written) == 15
    for path in (*written, tmp_path / "study.ledger.json"):
        if path.name != "released.csv":
            assert not PATTERN.search(path.read_bytes().decode(errors="replace")), path


@pytest.mark.parametrize("column", ["age", "diagnosis", "visit_date", "weight", "member", "score"])
def test_an_error_gives_the_column_and_line_but_not_the_value(
    command, write_study, tmp_path, records, text, column
):
    unreadable = records.cast(pl.String)
    unreadable[4, column] = "Zebulon ?"
    study = write_study(tmp_path, records=unreadable, text=text)
    status, printed, error = command("audit", study, "--member", "member", "--score", "score")
    assert status == 2
    assert column in error
    assert "line 6" in error
    assert not PATTERN.search(printed + error)
