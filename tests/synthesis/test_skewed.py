"""Cohorts that are small or skewed: what the noise hides is found, or else said to be missing."""

import numpy as np
import polars as pl
import pytest

import cohortveil
from cohortveil.report.words.formats import brief
from cohortveil.synthesis.table.plan import plan_synthesis

NUMBER, CATEGORY = {"role": "feature", "type": "number"}, {"role": "feature"}


@pytest.fixture(scope="module")
def tables(read):
    def tables(settings, table, runs):
        study, cohort = read(settings, table)
        return [plan_synthesis(cohort, study.synthesis, seed=it).synthesize() for it in range(runs)]

    return tables


def padded(table, columns, count=8):
    """With further columns, which take their share of the budget."""
    random = np.random.default_rng(1)
    more = {f"n{it}": random.integers(20, 60, len(table)) for it in range(count)}
    return {"columns": columns | dict.fromkeys(more, NUMBER)}, table.hstack(pl.DataFrame(more))


def with_frequent_visitors(patients, frequent, visits):
    random = np.random.default_rng(0)
    sizes = np.append(random.integers(*visits, frequent), random.geometric(0.7, patients))
    ids = np.repeat(np.arange(len(sizes)), sizes)
    outcomes = random.random(len(ids)) < np.where(ids < frequent, 0.6, 0.1)
    study, table = padded(pl.DataFrame({"id": ids, "y": outcomes * 1}), {"y": CATEGORY}, 4)
    return study | {"data": {"patient": "id"}, "outcome": {"column": "y"}}, table


def test_frequent_visitors_are_found_though_their_numbers_of_visits_vary(tables):
    study, table = with_frequent_visitors(6_000, 250, (5, 40))
    made = tables(study, table, 4)
    assert [len(it.cohort) for it in made] == pytest.approx([len(table)] * 4, rel=0.2)
    rate = np.mean([it.cohort.labels.mean() for it in made])
    assert rate == pytest.approx(table["y"].mean(), abs=0.06)


def test_both_pages_say_so_if_they_are_too_few_to_be_found(tmp_path):
    study, table = with_frequent_visitors(3_000, 12, (300, 400))
    results = cohortveil.synthesize(study, table, tmp_path)
    (shortfall,) = results.select(analysis="synthesis", metric="shortfall")
    assert shortfall.value == pytest.approx(1 - len(results.table) / len(table), abs=0.06)
    page = results.to_html()
    assert "Its rates are biased" in page
    assert "The records with the outcome are" in page, "a share of records is not one of patients"
    assert "No patient counts for more than" in (tmp_path / "recipient.html").read_text()


def test_a_skewed_number_of_a_small_cohort_is_not_written_as_blanks(tables):
    values = (2 ** np.random.default_rng(0).uniform(0, 10, 700)).astype(int)
    made = tables(*padded(pl.DataFrame({"x": values}), {"x": NUMBER}, 6), 12)
    assert sum(it.labels()["x"].null_count() < 100 for it in made) >= 11


def test_a_number_that_could_not_be_found_counts_as_pooled(tables):
    random = np.random.default_rng(0)
    values = (2 ** random.uniform(0, 60, 500)).astype(int) * random.choice([-1, 1], 500)
    made = tables(*padded(pl.DataFrame({"x": values}), {"x": NUMBER}, 6), 3)
    blank = [it.pooled["x"] for it in made if it.labels()["x"].is_null().all()]
    assert blank
    assert min(blank) > 0.9


def test_a_number_with_a_few_far_values_keeps_their_shares(tables):
    points, shares = [0.5, 2.5, 6, 9, 13, 16.5, 23], [0.06, 0.32, 0.18, 0.09, 0.09, 0.13, 0.13]
    values = np.random.default_rng(0).choice(points, 6_400, p=shares)
    for made in tables(*padded(pl.DataFrame({"x": values}), {"x": NUMBER}), 4):
        assert (made.labels()["x"].cast(float) > 15).mean() == pytest.approx(0.26, abs=0.04)


def test_a_long_list_of_values_keeps_rarer_ones_than_no_list(tables):
    wards = [f"ward {it}" for it in range(200)]
    table = pl.DataFrame({"x": np.repeat(wards[:21], [2_000] + [110] * 20)})

    def named(column):
        return np.mean(
            [it.labels()["x"].n_unique() for it in tables(*padded(table, {"x": column}, 4), 3)]
        )

    assert named(CATEGORY | {"values": wards}) > named(CATEGORY) + 8


@pytest.mark.parametrize(
    ("columns", "classes"), [({}, None), ({}, ["1", "2", "9"]), ({"y": CATEGORY}, ["1", "2", "9"])]
)
def test_a_rare_class_is_written_as_one_that_the_study_reads(columns, classes):
    rare = ["9"] * 60 if classes else [str(it) for it in range(10, 30)] * 15
    table = pl.DataFrame({"y": ["1", "2"] * 1_500 + rare}).with_columns(x=pl.lit("a"))
    outcome = {"column": "y", "type": "classes", "classes": classes}
    study = {"columns": {"x": CATEGORY, **columns}, "outcome": outcome}
    made = cohortveil.synthesize(study, table).table
    assert set(made["y"]) == set(classes or ["1", "2", "Other"])


def test_the_board_is_not_told_the_class_of_one_patient_with_many_records(tmp_path):
    random = np.random.default_rng(0)
    grades = [*random.choice(["mild", "severe"], 3_000, p=[0.8, 0.2]), *["marker"] * 1_000]
    table = pl.DataFrame({"id": np.arange(4_000).clip(max=3_000), "grade": grades})
    study, table = padded(table, {}, 2)
    study |= {"data": {"patient": "id"}, "outcome": {"column": "grade", "type": "classes"}}
    cohortveil.synthesize(study, table, tmp_path)
    assert "for severe" in (tmp_path / "report.html").read_text()
    assert [it.name for it in tmp_path.iterdir() if "marker" in it.read_text()] == []


def test_intervals_that_the_bound_spoils_are_called_misleading():
    """A tenth of the patients are in both cells, which lowers the total by only a twentieth."""
    ids = np.append(np.arange(2_000), np.arange(200))
    table = pl.DataFrame({"id": ids, "ward": ["a", "b"] * 1_000 + ["b", "a"] * 100})

    def counted(bound):
        counts = {"wards": {"by": "ward", "cells_per_patient": bound}}
        columns = {"ward": CATEGORY | {"values": ["a", "b"]}}
        study = {"data": {"patient": "id"}, "columns": columns, "counts": counts}
        return cohortveil.count(study, table)

    tight, enough = counted(1), counted(2)
    assert (tight.counts["wards"]["high"] < 1_100).all()
    assert "0% of its intervals" in tight.select(metric="unfit")[0].details["summary"]
    assert enough.select(metric="coverage")[0].value == 0.95
    assert not enough.select(metric="unfit")


def test_counts_that_name_no_value_are_called_useless():
    table = pl.DataFrame({"code": [f"c{it % 500}" for it in range(2_000)]})
    study = {"columns": {"code": CATEGORY}, "counts": {"codes": {"by": "code"}}}
    results = cohortveil.count(study, table)
    assert results.counts["codes"]["code"].to_list() == ["Other"]
    assert "useless" in results.select(metric="unfit")[0].details["summary"]


def test_a_table_whose_outcome_is_lost_in_the_noise_is_called_useless():
    table = pl.DataFrame({"y": [f"class {it % 30}" for it in range(450)], "x": "a"})
    study = {"columns": {"x": CATEGORY}, "outcome": {"column": "y", "type": "classes"}}
    unfit = cohortveil.synthesize(study, table).select(metric="unfit")
    assert "useless for studying the outcome" in unfit[0].details["summary"]


def test_an_odds_ratio_that_an_outlier_blows_up_stays_short():
    assert (brief(2.39e52), brief(12_345)) == ("2.39e+52", "12,345")
