"""Table 1 against Polars, and the regression against statsmodels."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm

from cohortveil.data.load import load_cohort
from cohortveil.data.schema import Column, Outcome, Source
from cohortveil.fidelity.measure import measure_fidelity
from cohortveil.fidelity.regression import records
from cohortveil.results import Results
from tests.fidelity.conftest import COLUMNS, UNUSUAL, cohort, isolating, one, released

pytestmark = pytest.mark.filterwarnings("ignore:cov_type not fully supported")

STRATEGY = {"generalize": {"age": 10}, "k": 5}
TERMS = [
    ({"column": "sex"}, lambda row: pl.col("sex") == row.details["label"]),
    ({"label": "Black"}, lambda row: pl.col("race") == "Black"),
    ({"label": "Asian"}, lambda row: pl.col("race") == "Asian"),
    ({"column": "age"}, lambda row: pl.col("age") / row.details["per"]),
    ({"column": "sodium"}, lambda row: pl.col("sodium") / row.details["per"]),
]


def before_and_after(most_records):
    source = isolating(cohort(most_records=most_records), UNUSUAL)
    kept = source.filter(town="Leeds").with_columns(age=pl.col("age") // 10 * 10 + 4.5)
    return source, kept


def weighted(table, unit="patient"):
    return table.with_columns(weight=1 / pl.len().over("patient") if unit == "patient" else 1.0)


def statsmodels_intervals(table, results, unit="patient"):
    terms = [make(one(results, "overlap", **names)) for names, make in TERMS]
    design = table.select(it.cast(float).alias(str(n)) for n, it in enumerate(terms)).to_numpy()
    fitted = sm.GLM(
        table["died"].to_numpy(),
        sm.add_constant(design),
        sm.families.Binomial(),
        var_weights=weighted(table, unit)["weight"].to_numpy(),
    ).fit(cov_type="cluster", cov_kwds={"groups": table["patient"].rank("dense").to_numpy()})
    return np.column_stack([fitted.params, fitted.conf_int()])[1:]


def our_intervals(results, side):
    rows = [one(results, f"odds_ratio_{side}", **names) for names, _ in TERMS]
    return np.log([[it.value, it.low, it.high] for it in rows])


@pytest.mark.parametrize(("most_records", "unit"), [(1, "patient"), (4, "patient"), (4, "record")])
def test_the_regression_agrees_with_statsmodels(most_records, unit):
    source, kept = before_and_after(most_records)
    results = released(source, STRATEGY, study={"unit": unit})
    assert results.table.height == kept.height
    before, after = (statsmodels_intervals(it, results, unit) for it in (source, kept))
    assert our_intervals(results, "before") == pytest.approx(before, abs=1e-5)
    assert our_intervals(results, "after") == pytest.approx(after, abs=1e-5)
    common = np.minimum(before[:, 2], after[:, 2]) - np.maximum(before[:, 1], after[:, 1])
    overlaps = np.mean([common.clip(0) / (it[:, 2] - it[:, 1]) for it in (before, after)], axis=0)
    found = [one(results, "overlap", **names).value for names, _ in TERMS]
    assert found == pytest.approx(overlaps, abs=1e-3)
    assert one(results, "mean_overlap").value == pytest.approx(overlaps.mean(), abs=1e-3)


def test_a_large_table_is_fitted_on_a_sample_and_says_so(monkeypatch):
    source, _ = before_and_after(4)
    whole = released(source, STRATEGY)
    monkeypatch.setattr(records, "MOST_RECORDS", 5_000)
    monkeypatch.setattr(records, "SAMPLE", 3_000)
    sampled = released(source, STRATEGY)
    assert one(sampled, "compared_terms").details["records"] == pytest.approx(3_000, rel=0.1)
    assert "fitted on a sample" in sampled.to_html()
    assert "fitted on a sample" not in whole.to_html()
    truth, (_, low, high) = our_intervals(whole, "before")[:, 0], our_intervals(sampled, "before").T
    assert ((low < truth) & (truth < high)).all()
    for method in ("characteristics", "loss"):
        assert sampled.select(method=method) == whole.select(method=method)


def test_table_1_counts_each_patient_once():
    source, kept = before_and_after(2)
    results, sides = released(source, STRATEGY), [weighted(it) for it in (source, kept)]
    for names, chosen in (
        ({"label": "Asian"}, pl.col("race") == "Asian"),
        ({"line": "outcome", "method": "characteristics"}, pl.col("died") == 1),
    ):
        was, now = (it.filter(chosen)["weight"].sum() / it["weight"].sum() for it in sides)
        difference = (now - was) / np.sqrt((was * (1 - was) + now * (1 - now)) / 2)
        had, has = (it.filter(chosen)["patient"].n_unique() for it in sides)
        metrics = "share_before", "share_after", "standardized_difference", "lost_share"
        found = [one(results, it, **names).value for it in metrics]
        assert found == pytest.approx([was, now, difference, 1 - has / had])
    for name in ("age", "sodium"):
        was, now = (sm.stats.DescrStatsW(it[name].to_numpy(), it["weight"], 1) for it in sides)
        difference = (now.mean - was.mean) / np.sqrt((was.var + now.var) / 2)
        metrics = "mean_before", "sd_before", "mean_after", "sd_after", "standardized_difference"
        found = [one(results, it, column=name, line="mean").value for it in metrics]
        assert found == pytest.approx([was.mean, was.std, now.mean, now.std, difference])


def test_a_table_of_other_rows_without_ids_is_compared_too():
    source, other = cohort(most_records=3), cohort(2_000, seed=1)
    other = other.filter((pl.col("race") != "Asian") | (pl.col("sodium") < 135))
    columns = {name: Column(**it) for name, it in COLUMNS.items()}
    before = load_cohort(Source(patient="patient"), columns, Outcome(column="died"), source)
    after = load_cohort(Source(), columns, Outcome(column="died"), other.drop("patient"))
    results = Results({}, (), measure_fidelity(before, after, "patient").measures)
    expected = statsmodels_intervals(other, results)
    assert our_intervals(results, "after") == pytest.approx(expected, abs=1e-5)
    worst = one(results, "worst_loss")
    assert (worst.details["reason"], worst.group) == ("scarce", "race=Asian")
    assert worst.details["share_after"] == pytest.approx((other["race"] == "Asian").mean())
    assert not results.select(metric="lost_share")
