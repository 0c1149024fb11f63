import math

import polars as pl
import pytest

import cohortveil
from tests.deid.conftest import figure, release

COLUMNS = {"sex": "category", "age": "age", "diagnosis": "icd10"}
LEVELS = {"age": 10, "diagnosis": "chapter"}


@pytest.fixture(scope="module")
def records():
    return cohortveil.synthetic_records(4_000, seed=5).rename({"patient_id": "patient"})


@pytest.mark.parametrize(
    ("wards", "notes", "outcome"),
    [
        ("aaaaabbbbb", "xxxxxxxxxx", "not_detected"),
        ("aaaaabbbbb", "xxxxxxxxxy", "undetermined"),
        ("aaaaaabbbb", "xxxxxxxxxx", "exposed"),
    ],
)
def test_k_alone_is_not_called_safe(wards, notes, outcome):
    data = {"ward": list(wards), "note": list(notes)}
    (verdict,) = release(data, {"ward": "category", "note": {"role": "feature"}}).verdicts
    assert verdict.outcome == outcome
    assert "ward" in verdict.summary
    assert f"all 2 columns singles out {notes.count('y')} of 10" in verdict.summary


def test_drivers_and_other_sets_of_columns(records):
    def sizes(*names):
        return records.select(pl.col("patient").n_unique().over(names)).to_series()

    columns = {"sex": "category", "department": "category", "visit_type": {"role": "feature"}}
    results = release(records, columns, risk={"quasi_sets": [["department", "visit_type"]]})
    added = (1 / sizes("sex", "department")).mean() - (1 / sizes("sex")).mean()
    assert figure(results, "risk_added", method="driver", column="department") == pytest.approx(
        added
    )
    other = sizes("department", "visit_type")
    for metric, share in (("suppression_rate", other < 5), ("coverage_k20", other >= 20)):
        assert figure(results, metric, method="quasi_set") == pytest.approx(share.mean())


def test_who_was_removed():
    died = [1] * 30 + [0] * 70 + [1] * 20 + [0] * 20
    data = {"ward": ["a"] * 100 + [f"w{number}" for number in range(40)], "died": died}
    results = release(data, {"ward": "category"}, {"k": 2}, outcome={"column": "died"})
    row = {"method": "suppression", "group": "outcome=positive"}
    assert figure(results, "suppression_rate", **row) == 0.4
    difference = (0.5 - 0.3) / math.sqrt((0.5 * 0.5 + 0.3 * 0.7) / 2)
    assert figure(results, "standardized_difference", **row) == pytest.approx(difference)
    assert "ward=w" not in results.to_json()


def test_weights_restore_the_totals_and_split_no_class(records):
    strategy = {"generalize": LEVELS, "k": 5, "suppression_weights": True}
    results = release(records, COLUMNS, strategy)
    table, weight = results.table, pl.col("suppression_weight")
    assert figure(results, "suppressed_records") > 200
    assert table.select(weight.n_unique().over(*COLUMNS).max()).item() == 1
    totals = dict(table.group_by("sex").agg(weight.sum()).iter_rows())
    assert totals == pytest.approx(dict(records["sex"].value_counts().iter_rows()), rel=0.02)


def test_linkage_finds_people_until_k_hides_them(records):
    pytest.importorskip("splink")
    people = records.unique("patient", maintain_order=True)
    settings = {"linkage": True, "linkage_errors": 0, "linkage_patients": people.height}
    raw = release(people, COLUMNS, risk=settings)
    alone = figure(raw, "singled_out_by_quasi")
    assert figure(raw, "correct_matches", method="linkage") == alone > 500
    assert figure(raw, "false_matches", method="linkage") == 0
    for strategy in ({"generalize": LEVELS, "k": 5}, {"search": "local", "k": 5}):
        protected = release(people, COLUMNS, strategy, risk=settings)
        assert figure(protected, "correct_matches", method="linkage") == 0
        assert 0 < figure(protected, "expected_correct", method="linkage") < people.height / 5


def test_linkage_with_a_given_table_tells_right_matches_from_wrong(tmp_path):
    pytest.importorskip("splink")
    data = {
        "patient": [1, 2, 3, 4],
        "age": [30, 41, 52, 52],
        "zip": ["02139", "10001", "60601", "60601"],
    }
    (tmp_path / "voters.csv").write_text("patient,age,zip\n1,30,02139\n9,41,10001\n3,52,60601\n")
    results = release(data, {"age": "age", "zip": "zip"}, risk={"linkage": tmp_path / "voters.csv"})
    counts = [
        figure(results, it, method="linkage")
        for it in ("targets", "correct_matches", "false_matches")
    ]
    assert counts == [3, 1, 1]
