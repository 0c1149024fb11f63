"""The headline names the worst loss, wherever a person reads it."""

import polars as pl
import pytest

import cohortveil
from cohortveil.report.answers import answers
from cohortveil.report.decisions import cards
from tests.fidelity.conftest import COLUMNS, cohort, isolating, one, released, study

K = {"generalize": {"age": 20}, "k": 2}
ROW = pl.int_range(pl.len())


def cost(results):
    return list(answers(results.document))[-1]


@pytest.fixture(scope="module")
def losing_deaths():
    """60 of 500 deaths go, and 33 of the 2,500 others: 3.1% of the records."""
    table = cohort().with_columns(died=(ROW < 500).cast(int))
    return isolating(table, (ROW < 60) | (ROW >= 2_967))


def test_lost_deaths_are_named_and_not_the_share_of_records(losing_deaths):
    results = released(losing_deaths, K)
    assert results.select(metric="suppression_rate", group="all")[0].value == pytest.approx(0.031)
    assert cost(results).headline == "12.0% of patients with the outcome"
    assert "(60 of 500), against 3.1% of all patients" in cost(results).text
    note = "Its worst loss: 12.0% of patients with the outcome."
    assert note in next(cards(results.document)).notes


def test_a_death_is_lost_even_if_the_patients_other_stays_are_kept(losing_deaths):
    earlier = losing_deaths.with_columns(town=pl.lit("Leeds"), died=pl.lit(0, pl.Int64))
    results = released(pl.concat([earlier, losing_deaths]), K)
    assert one(results, "count_after", line="patients").value == 3_000
    assert cost(results).headline == "12.0% of patients with the outcome"


@pytest.mark.parametrize("how", ["removed", "removed with a few", "merged"])
def test_a_whole_ethnic_group_is_named(how):
    table = cohort().with_columns(race=pl.when(ROW < 117).then(pl.lit("Maori")).otherwise("race"))
    if how == "removed with a few":
        table = table.with_columns(race=pl.when(ROW > 2_996).then(pl.lit("Sami")).otherwise("race"))
    if how == "merged":
        table = table.with_columns(race=pl.when(ROW > 2_949).then(pl.lit("Sami")).otherwise("race"))
        results = released(table, K | {"group_rare": {"race": 150}})
    else:
        results = released(isolating(table, pl.col("race").is_in(["Maori", "Sami"])), K)
    assert "Maori" not in results.table["race"]
    assert cost(results).headline == "All patients whose race is ‘Maori’"
    assert how == "merged" or "Sami" not in results.to_json()


def test_a_column_of_stars_is_named_though_no_record_goes():
    table = cohort().with_columns(
        diagnosis=pl.Series(["I10", "E11.9", "J45.9", None, "I10"] * 600),
        third=pl.when(ROW < 90).then(pl.lit("I10")),
    )
    columns = COLUMNS | {it: {"role": "quasi", "type": "icd10"} for it in ("third", "diagnosis")}
    results = released(table, {"generalize": {"diagnosis": "hidden", "third": "hidden"}}, columns)
    assert results.table.height == table.height
    assert cost(results).headline == "Every value of 'diagnosis' and 'third'"
    assert {it.value for it in results.select(metric="overlap", column="diagnosis")} == {0}


@pytest.mark.parametrize(
    ("strategy", "headline"),
    [
        ({}, "No patient and no group"),
        ({"generalize": {"age": 5}}, "Only detail, most of all in 'age'"),
        ({"generalize": {"sodium": 1000}}, "All detail of 'sodium'"),
        ({"keep_back": ["race"]}, "Every value of 'race'"),
        ({"keep_back": ["died"]}, "The outcome"),
        ({"generalize": {"died": "hidden"}}, "The outcome"),
    ],
)
def test_other_losses(strategy, headline):
    assert cost(released(cohort(), strategy)).headline == headline


def test_losing_at_random_blames_no_group():
    assert cost(released(isolating(cohort(), ROW < 450), K)).headline == "15.0% of records"


def test_a_few_lost_deaths_are_flagged_but_neither_named_nor_counted():
    table = cohort().with_columns(died=(ROW < 25).cast(int))
    results = released(isolating(table, (ROW < 8) | (ROW >= 2_950)), K)
    assert cost(results).headline == "Much of a small group"
    assert "column" not in one(results, "worst_loss").details
    assert one(results, "share_after", line="outcome").value is None


def test_a_refused_table_only_would_lose(losing_deaths):
    results = released(losing_deaths, K, limits={"k": 1_000})
    assert results.table is None
    assert "would lose 12.0%" in cost(results).text
    assert "table loses" not in results.to_html()


def test_risk_details_its_choice_and_sums_up_the_others(losing_deaths):
    strategies = {"tried": K | {"k": 5}, "light": {"generalize": {"town": "hidden"}}}
    results = cohortveil.risk(study(K) | {"strategies": strategies}, losing_deaths)
    assert {it.strategy for it in results.select(metric="worst_loss")} == set(strategies)
    detailed = {it.strategy for it in results.select(method="characteristics")}
    assert detailed == {results.document.focus[0]}
    for words in ("12.0% of patients with the outcome", "Every value of &#39;town&#39;", "Table 1"):
        assert words in results.to_html()


def test_the_board_is_told_and_the_recipient_learns_nothing_of_the_source(
    command, write_study, tmp_path
):
    study, pages = write_study(tmp_path), []
    for size in (4_000, 5_000):
        cohortveil.synthetic_records(size, seed=1).write_csv(tmp_path / "records.csv")
        status, printed, error = command("deidentify", study, "--out", tmp_path / "out")
        assert status == 0, error
        results = cohortveil.load_results(tmp_path / "out" / "results.json")
        assert cost(results).text.split(" In all, ")[0] in " ".join(printed.split())
        assert "Table 1, before and after" in (tmp_path / "out" / "report.html").read_text()
        page = (tmp_path / "out" / "recipient.html").read_text()
        pages.append(page.replace(f"{results.provenance['rows']:,}", ""))
    assert pages[0] == pages[1]
