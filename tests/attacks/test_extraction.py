import json
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from scipy.special import expit
from sklearn import metrics

from cohortveil.attacks.extraction.measure import measure_extraction
from cohortveil.attacks.extraction.probe import _split_non_members, copy_of, probe_extraction
from cohortveil.attacks.settings import AttackSettings
from cohortveil.attacks.target import Scored, Target
from cohortveil.data.cohort import LABEL
from cohortveil.data.load import load_cohort
from cohortveil.data.schema import Column, Source
from cohortveil.learn.fit import fit
from cohortveil.outcomes.binary import Binary
from cohortveil.report.words.english import worded
from cohortveil.stats.bootstrap import Resampler
from cohortveil.study.file import load_study


def make_cohort(records=8000):
    random = np.random.default_rng(0)
    ward, age = random.integers(12, size=records), random.integers(20, 80, records)
    table = pl.DataFrame(
        {
            "id": np.arange(records) // 2,
            "ward": ward,
            "age": age,
            "lab": random.integers(50, size=records),
            "y": random.random(records) < expit(np.sin(ward) + (age - 50) / 20 - 3),
        }
    )
    types = {"ward": "category", "age": "age", "lab": "number"}
    columns = {name: Column(role="feature", type=kind) for name, kind in types.items()}
    return load_cohort(Source(patient="id"), columns, Binary(column="y"), table)


def linear(cohort):
    ward = cohort.fields["ward"].values.cast(int).to_numpy()[cohort.codes("ward")]
    return expit(np.sin(ward) + (cohort.codes("age") - 30) / 20 - 3)


def interacting(cohort):
    return np.where((cohort.codes("age") > 30) ^ (cohort.codes("lab") > 15), 0.6, 0.1)


def patternless(cohort):
    return (np.sin(cohort.codes("ward") * 91.7 + cohort.codes("age") * cohort.codes("lab")) + 1) / 2


def attack(cohort, model, runs=1, queryable=True, **settings):
    target = Scored(cohort.patients % 2 == 0, model(cohort))
    settings = AttackSettings(**{"query_budgets": (100, 1000)} | settings)
    probes = [
        probe_extraction(Target(cohort, target, model if queryable else None, settings, 0, run))
        for run in range(runs)
    ]
    return probes, measure_extraction(cohort, probes, Resampler.draw(cohort.patient_count, 200, 0))


def one(findings, metric, **details):
    (row,) = (
        row
        for row in findings.measures
        if row.metric == metric and details.items() <= row.details.items()
    )
    return row


@pytest.fixture(scope="module")
def cohort():
    return make_cohort()


@pytest.fixture(scope="module")
def copied(cohort):
    return attack(cohort, linear)


def test_linear_model_is_copied_by_the_linear_student(copied):
    _, findings = copied
    correlation = one(findings, "correlation")
    assert (correlation.method, findings.verdicts[0].outcome) == ("linear", "exposed")
    assert correlation.low > 0.999
    assert one(findings, "queries_to_copy", source="real", answers="full").value == 100
    json.dumps([row.details for row in findings.measures])


@pytest.mark.parametrize("source", ["real", "synthetic"])
@pytest.mark.parametrize("answers", ["full", "rounded", "label"])
def test_every_kind_of_query_and_answer_finds_the_flags_of_a_rare_outcome(copied, source, answers):
    point = {"source": source, "answers": answers, "queries": 1000}
    assert one(copied[1], "sweep_correlation", **point).value > 0.9
    assert one(copied[1], "sweep_agreement", **point).value > 0.97


def test_a_loose_copy_that_predicts_as_well_is_not_cleared(cohort):
    def noisy(records):
        return linear(records) * (0.3 + 0.7 * patternless(records))

    probes, findings = attack(cohort, noisy, query_budgets=())
    assert one(findings, "correlation").high < 0.95
    assert findings.verdicts[0].outcome == "undetermined"
    resampler = Resampler.draw(cohort.patient_count, 200, 0)
    assert measure_extraction(cohort, probes, resampler, 0.95).verdicts[0].reason == "as_useful"


def test_a_weak_model_is_never_cleared_if_its_copy_predicts_better(cohort):
    def weak(records):
        return 0.2 * linear(records) + 0.8 * patternless(records)

    (verdict,) = attack(cohort, weak, query_budgets=())[1].verdicts
    assert verdict.facts["copy_auroc"] > verdict.facts["model_auroc"]
    assert verdict.outcome == "undetermined"


def test_figures_match_scikit_learn(cohort):
    cohort = replace(cohort, frame=cohort.frame.with_columns(**{LABEL: patternless(cohort) > 0.5}))
    (probe,), findings = attack(cohort, patternless, query_budgets=())
    victim, copy, labels = probe["victim"], probe["copy"], cohort.labels[probe["rows"]]
    expected = {
        "correlation": np.corrcoef(victim, copy)[0, 1],
        "mae": metrics.mean_absolute_error(victim, copy),
    }
    for prefix, risks in (("", copy), ("victim_", victim)):
        expected[f"{prefix}auroc"] = metrics.roc_auc_score(labels, risks)
        expected[f"{prefix}accuracy"] = metrics.accuracy_score(labels, risks > 0.5)
        expected[f"{prefix}f1"] = metrics.f1_score(labels, risks > 0.5)
        expected[f"{prefix}brier"] = metrics.brier_score_loss(labels, risks)
    assert {name: one(findings, name).value for name in expected} == pytest.approx(expected, 1e-4)
    assert findings.verdicts[0].outcome == "not_detected"
    assert "it predicts with an AUROC of" in worded(findings).verdicts[0].summary
    assert one(findings, "queries_to_copy", source="real", answers="full").value is None


def test_trees_copy_what_no_additive_student_can(cohort):
    _, findings = attack(cohort, interacting, runs=2, queryable=False, query_budgets=())
    correlation = one(findings, "correlation")
    assert (correlation.method, correlation.details["runs"]) == ("boosting", 2)
    assert correlation.low > 0.95
    assert {row.details.get("source") for row in findings.measures} == {"real", None}


def test_answers_of_exactly_zero_and_one_are_copied(cohort):
    _, findings = attack(cohort, lambda rows: (linear(rows) > 0.1) * 1.0, query_budgets=())
    assert one(findings, "correlation").value > 0.9


def test_scored_patients_were_seen_by_neither_model(cohort):
    members = cohort.patients % 2 == 0
    target = Scored(members, linear(cohort))
    scored, asked = _split_non_members(cohort, target, np.random.default_rng(0))
    assert sorted([*scored, *asked]) == list(np.flatnonzero(~members))
    assert not set(cohort.patients[scored]) & set(cohort.patients[asked])


def test_copy_answers_for_members_too(cohort, copied):
    copy = copy_of(copied[0][0])
    assert copy.answers[copy.members] == pytest.approx(linear(cohort)[copy.members], abs=0.01)


def test_same_seed_gives_the_same_figures(cohort, copied):
    assert attack(cohort, linear)[1] == copied[1]


def test_constant_model_is_undetermined(cohort):
    _, findings = attack(cohort, lambda rows: np.full(len(rows), 0.2), query_budgets=())
    assert findings.verdicts[0].outcome == "undetermined"
    assert one(findings, "correlation").value is None


def test_failure_with_few_patients_proves_nothing():
    _, findings = attack(make_cohort(400), patternless, queryable=False)
    assert findings.verdicts[0].outcome == "undetermined"
    assert "50 patients are too few" in worded(findings).verdicts[0].summary


def test_failure_to_copy_the_control_proves_nothing(cohort):
    (probe,), _ = attack(cohort, patternless, queryable=False, query_budgets=())
    probe["copied_control"] = probe["copied_control"][::-1]
    findings = measure_extraction(cohort, [probe], Resampler.draw(cohort.patient_count, 200, 0))
    assert findings.verdicts[0].outcome == "undetermined"
    assert "control" in worded(findings).verdicts[0].summary


def test_made_up_queries_copy_a_model_where_real_ones_are_too_few():
    _, findings = attack(make_cohort(800), interacting, query_budgets=(4000,))
    assert one(findings, "correlation").high < 0.95
    assert findings.verdicts[0].outcome == "exposed"
    assert "4,000 synthetic" in worded(findings).verdicts[0].summary


def test_fewer_than_eleven_scored_patients_are_not_described():
    (probe,), findings = attack(make_cohort(80), linear)
    assert (findings.measures, findings.verdicts[0].outcome) == ((), "undetermined")
    assert copy_of(probe) is None


def test_private_default_model_is_copied_within_2000_queries(shared):
    study = load_study(shared / "studies" / "diabetes130.toml")
    cohort = load_cohort(study.data, study.columns, study.outcome)
    members = cohort.take(cohort.patients % 2 == 0)
    members = members.generalized(study.strategies["baseline"].generalize)
    model = fit(members, study.models["private"], "patient", 0)
    _, findings = attack(cohort, model.predict, queryable=False, query_budgets=(2000,))
    assert one(findings, "sweep_correlation", answers="full", queries=2000).low >= 0.98
