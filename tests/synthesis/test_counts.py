import numpy as np
import polars as pl
import pytest

import cohortveil
from cohortveil import InputError
from cohortveil.synthesis.counts.plan import plan_counts


def with_truth(cells, table, *by):
    truth = table.group_by(*by).agg(true=pl.col("patient_id").n_unique().cast(pl.Int64))
    cells = cells.join(truth, by, how="left", nulls_equal=True)
    return cells.with_columns(pl.col("true").fill_null(0))


def coverage(cells):
    return cells.select(pl.col("true").is_between("low", "high").mean()).item()


@pytest.mark.parametrize("patient", [None, "patient_id"])
def test_with_declared_keys_the_error_is_under_4_and_intervals_cover(patient, read):
    random, keys = np.random.default_rng(0), [str(key) for key in range(40)]
    table = pl.DataFrame({"a": random.choice(keys, 70_000), "b": random.choice(keys, 70_000)})
    table = table.with_row_index("patient_id")
    columns = {name: {"role": "quasi", "values": keys} for name in "ab"}
    settings = {"data": {"patient": patient}, "counts": {"both": {"by": ["a", "b"]}}}
    study, cohort = read(settings | {"columns": columns}, table)
    made = [plan_counts(cohort, study.counts, seed=seed).count()["both"] for seed in range(20)]
    cells = with_truth(pl.concat(it.cells for it in made), table, "a", "b")
    errors = cells["count"] - cells["true"]
    assert 3.6 < errors.std() <= 4
    assert errors.std() == pytest.approx(made[0].deviation, rel=0.02)
    assert abs(errors.mean()) < 0.1
    assert 0.95 <= coverage(cells) < 0.975


def test_totals_are_the_sums_of_their_cells_and_empty_cells_do_not_inflate_them(
    study_of, read, records
):
    table = records.unique("patient_id", maintain_order=True)
    study, cohort = read(study_of(counts={"t": {"by": ["sex", "age", "department"]}}), table)
    made = plan_counts(cohort, study.counts, seed=0).count()["t"]
    for name in ("sex", "age", "department"):
        sums = made.cells.group_by(name).agg(pl.col("count").sum())
        assert dict(made.totals.filter(pl.col(name) != "*")[name, "count"].rows()) == dict(
            sums.rows()
        )
    count, low, high = made.totals.row(-1)[-3:]
    assert count == made.cells["count"].sum()
    assert low <= count <= high
    assert abs(count - len(table)) < high - low
    assert made.cells.select(pl.col("count").is_between("low", "high").all()).item()
    assert made.cells["low"].min() == 0


def test_repeat_visitors_count_once_in_each_of_their_cells(study_of, read, records):
    settings = {"by": ["visit_date", "sex"], "generalize": {"visit_date": "year"}}
    study, cohort = read(study_of(counts={"t": settings}), records)
    made = [plan_counts(cohort, study.counts, seed=seed).count()["t"] for seed in range(20)]
    years = records.with_columns(pl.col("visit_date").str.head(4))
    assert (
        coverage(with_truth(pl.concat(it.cells for it in made), years, "visit_date", "sex")) > 0.9
    )
    assert made[0].cells.height == 14


@pytest.mark.parametrize("unit", ["patient", "record"])
def test_each_code_of_a_list_has_its_cell(unit, study_of, records):
    study = study_of(counts={"t": {"by": "drugs", "epsilon": 20}}, study={"unit": unit})
    table = records if unit == "patient" else records.with_columns(patient_id=pl.int_range(20_000))
    codes = table.with_columns(pl.col("drugs").replace("", None).str.split(";")).explode("drugs")
    cells = with_truth(cohortveil.count(study, records).counts["t"], codes, "drugs")
    assert cells["drugs"].to_list() == ["aspirin", "insulin", "statin", None]
    assert (cells["count"] - cells["true"]).abs().max() <= 5


def test_tables_share_one_epsilon_unless_they_state_their_own(study_of, read, records):
    def planned(**tables):
        study, cohort = read(study_of(counts=tables), records)
        return plan_counts(cohort, study.counts, seed=0)

    one, four = planned(a={"by": "sex"}), planned(**{name: {"by": "sex"} for name in "abcd"})
    assert four.guarantee.epsilon == pytest.approx(one.guarantee.epsilon)
    assert four.tables["a"].cells.noise == pytest.approx(2 * one.tables["a"].cells.noise)
    own = planned(a={"by": "sex"}, b={"by": "sex", "epsilon": 1})
    assert own.guarantee.epsilon == pytest.approx(1.46, abs=0.01)


def test_the_board_is_told_of_a_table_that_is_noise_or_that_the_bound_lowers(study_of, records):
    tables = {
        "fine": {"by": ["age", "department", "sex"]},
        "bounded": {"by": "department", "cells_per_patient": 1},
        "sound": {"by": "sex"},
    }
    results = cohortveil.count(study_of(counts=tables), records)
    unfit = {(it.details["table"], it.details["reason"]) for it in results.select(metric="unfit")}
    assert ("fine", "noisy") in unfit
    assert {it for it in unfit if it[0] != "fine"} == {("bounded", "bounded")}
    assert "is useless" in results.to_html()


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({}, "no table of counts"),
        ({"../up": {"by": "sex"}}, "names a file"),
        ({"a": {"by": "sex"}, "A": {"by": "sex"}}, "letter case"),
        ({"a": {"by": "sx"}}, "'sex'"),
        ({"a": {"by": "patient_id"}}, "not a quasi"),
        ({"a": {"by": ["sex", "sex"]}}, "twice"),
        ({"a": {"by": "sex", "generalize": {"age": 5}}}, "not in `by`"),
        ({"a": {"by": "age", "generalize": {"age": "chapter"}}}, "no level"),
        ({"a": {"by": "sex", "epsilon": 0}}, "epsilon"),
        ({"a": {"by": "sex", "delta": 0.01}}, "one over the number"),
    ],
)
def test_bad_settings_are_refused_before_anything_is_spent(
    tables, message, study_of, records, tmp_path
):
    with pytest.raises(InputError, match=message):
        cohortveil.count(study_of(counts=tables), records.head(3_000), ledger=tmp_path / "ledger")
    assert not (tmp_path / "ledger").exists()
