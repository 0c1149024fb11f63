"""What each mechanism is asked on neighbouring tables, when both are given the same answers."""

import numpy as np
import polars as pl
import pytest

import cohortveil
from cohortveil.privacy.weighted import NoisySums
from cohortveil.synthesis.counts import noisy as noisy_counts
from cohortveil.synthesis.counts.plan import plan_counts
from cohortveil.synthesis.table.plan import plan_synthesis

COUNTS = {
    "plain": {"by": ["sex", "age"], "generalize": {"age": 10}},
    "named": {"by": ["department", "visit_date"], "generalize": {"visit_date": "year"}},
    "stated": {"by": ["diagnosis"], "cells_per_patient": 3, "epsilon": 0.5},
    "listed": {"by": ["drugs", "readmitted"]},
}


def transcript(make, answers=None):
    """The product, and each query's exact sums, deviation and answer. `answers` are replayed."""
    queries, replayed, inside = [], iter(answers or ()), []
    noisy, selected, discrete = (
        NoisySums.noisy,
        NoisySums.selected,
        noisy_counts.with_discrete_noise,
    )

    def ask(exact, deviation, draw, reach=None):
        inside.append(True)
        answer = draw()
        inside.pop()
        answer = next(replayed)["answer"] if answers else answer
        queries.append({"exact": exact, "deviation": deviation, "answer": answer, "reach": reach})
        return answer

    def on_sums(sums, counts, weight=1.0):
        if inside:
            return noisy(sums, counts, weight)
        exact = dict(enumerate(counts))
        return ask(exact, sums.deviation(weight), lambda: noisy(sums, counts, weight)).copy()

    def on_keys(sums, tally, public, weight, reach=1.0):
        def draw():
            return selected(sums, tally, public, weight, reach)

        return dict(ask(dict(tally), sums.deviation(weight), draw, reach))

    def on_cells(counts, sensitivity, mechanism, randomness):
        def draw():
            return discrete(counts, sensitivity, mechanism, randomness)

        answer, scale = ask(dict(enumerate(counts)), None, draw)
        queries[-1]["deviation"] = scale
        return answer, scale

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(NoisySums, "noisy", on_sums)
        patch.setattr(NoisySums, "selected", on_keys)
        patch.setattr(noisy_counts, "with_discrete_noise", on_cells)
        return *make(), queries


def synthesis(study, cohort):
    plan = plan_synthesis(cohort, study.synthesis, study.study.unit, seed=0)
    return plan.guarantee, [plan.synthesize(2_000).labels()]


def counts(study, cohort):
    plan = plan_counts(cohort, study.counts, study.study.unit, seed=0)
    return plan.guarantee, [
        it for table in plan.count().values() for it in (table.cells, table.totals)
    ]


def shifts(ours, theirs):
    for one, other in zip(ours, theirs, strict=True):
        keys = one["exact"].keys() | other["exact"].keys()
        shift = np.array([other["exact"].get(key, 0) - one["exact"].get(key, 0) for key in keys])
        assert one["deviation"] == other["deviation"]
        assert one["reach"] is None or np.abs(shift).sum() <= one["reach"] + 1e-6
        yield np.linalg.norm(shift), one["deviation"]


@pytest.mark.parametrize("product", [synthesis, counts])
@pytest.mark.parametrize("added", ["10,000 records", "10,000 alike", "one record", "as a record"])
def test_one_unit_moves_no_query_too_far_and_reaches_the_product_in_no_other_way(
    product, added, study_of, read, records, with_odd_patient
):
    unit = "record" if added == "as a record" else "patient"
    study = study_of(counts=COUNTS, study={"unit": unit})
    unusual = records.filter(readmitted="yes").sort("creatinine").tail(1)
    unusual = unusual.with_columns(patient_id=pl.lit("new"), drugs=pl.lit("aspirin;insulin;statin"))
    larger = pl.concat([records, unusual[[0] * (10_000 if added == "10,000 alike" else 1)]])
    larger = with_odd_patient if added == "10,000 records" else larger

    guarantee, made, ours = transcript(lambda: product(*read(study, records)))
    same_guarantee, made_again, theirs = transcript(lambda: product(*read(study, larger)), ours)
    assert same_guarantee == guarantee
    assert all(map(pl.DataFrame.equals, made, made_again))

    moved, deviations = np.array(list(shifts(ours, theirs))).T
    is_cells = deviations > 1_000  # those count in parts of a patient
    assert moved[~is_cells].max() == pytest.approx(1)
    paid = sum(mechanism.noise**-2 for mechanism in guarantee.mechanisms)
    assert 0.05 * paid < np.sum((moved / deviations) ** 2) <= paid * (1 + 1e-9)
    by_design = np.sum(deviations[~is_cells] ** -2.0)
    by_design += sum(it.noise**-2 for it in guarantee.mechanisms if it.kind == "discrete_gaussian")
    assert by_design == pytest.approx(paid, rel=0.01)
    assert by_design <= paid * (1 + 1e-9)
    cells = [it for it in guarantee.mechanisms if it.kind == "discrete_gaussian"]
    assert all(moved[is_cells] / deviations[is_cells] <= [1 / it.noise for it in cells])


def test_a_whole_synthesis_runs_on_spark(study_of, records, spark):
    study = study_of(columns={"sex": {"role": "quasi"}, "age": {"role": "quasi", "type": "age"}})
    table = records.select("patient_id", "sex", "age", "readmitted").head(5_000)
    results = cohortveil.synthesize(study, spark.createDataFrame(table.to_arrow()), engine="spark")
    assert results.table["age"].mean() == pytest.approx(table["age"].cast(int).mean(), abs=4)
    assert "Table 1" in results.to_html()


@pytest.mark.parametrize("product", [synthesis, counts])
def test_spark_asks_the_same_queries(product, study_of, read, records, spark):
    names = ("age", "drugs", "readmitted")
    study = study_of(counts={"listed": COUNTS["listed"]})
    study["columns"] = {name: study["columns"][name] for name in names}
    table = records.select("patient_id", *names).head(5_000)
    on_spark = spark.createDataFrame(table.to_arrow())
    _, made, ours = transcript(lambda: product(*read(study, table)))
    _, made_again, theirs = transcript(lambda: product(*read(study, on_spark, "spark")), ours)
    assert max(moved for moved, _ in shifts(ours, theirs)) < 1e-6
    assert all(map(pl.DataFrame.equals, made, made_again))


@pytest.mark.parametrize("plan", ["synthesis", "counts"])
def test_a_plan_is_spent_only_once(plan, study_of, read, records):
    study, cohort = read(study_of(counts=COUNTS), records.head(2_000))
    spend = plan_counts(cohort, study.counts).count
    if plan == "synthesis":
        spend = plan_synthesis(cohort, study.synthesis).synthesize
    spend()
    with pytest.raises(RuntimeError, match="already spent"):
        spend()
