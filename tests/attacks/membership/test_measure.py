import json
from collections import Counter
from dataclasses import asdict, replace

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score
from sklearn.tree import ExtraTreeClassifier

from cohortveil.attacks.membership.attacks import ATTACKS, rmia
from cohortveil.attacks.membership.controls import check_controls
from cohortveil.attacks.membership.evidence import Evidence
from cohortveil.attacks.membership.measure import measure_headline
from cohortveil.attacks.membership.splits import references_for
from cohortveil.attacks.settings import Margins
from cohortveil.attacks.target import Scored
from cohortveil.errors import InputError
from cohortveil.outcomes.binary import Binary
from cohortveil.outcomes.task import Truth
from cohortveil.stats.bootstrap import Resampler

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def overgrown_trees(site, count):
    inputs, labels = site.table.select("lab", "age").to_numpy(), site.cohort.labels
    return [
        Scored(
            members,
            ExtraTreeClassifier(min_samples_leaf=1, random_state=0)
            .fit(inputs[members], labels[members])
            .predict_proba(inputs)[:, 1],
        )
        for members in site.halves(count)
    ]


def test_a_model_that_memorizes_is_caught_though_its_risks_are_exactly_zero_and_one(hospital):
    site = hospital(3000)
    target, _, *references = overgrown_trees(site, 6)
    audit = site.audit(target=target, references=references)
    assert audit.outcome == "exposed"
    assert "patients with a positive outcome" in audit.summary
    for method in ("loss", "shadow", "lira", "lira_offline", "rmia"):
        assert audit.row(method).low > 0.6
        assert audit.row(method, "advantage", unit="record").low > 0.15
    assert audit.row("shadow_threshold", "advantage", unit="record").low > 0.15


def test_every_attack_is_at_chance_when_membership_is_random(hospital):
    site = hospital(8000)
    target, _, *references = overgrown_trees(site, 6)
    target = replace(target, members=site.halves(1)[0])
    audit = site.audit(target=target, references=references, check_shift=True)
    assert audit.outcome == "not_detected"
    assert "groups are too small to judge" in audit.summary
    for method in ATTACKS:
        for unit in ("patient", "record"):
            assert audit.row(method, unit=unit).value == pytest.approx(0.5, abs=0.025)
            assert audit.row(method, "advantage", unit=unit).value == pytest.approx(0, abs=0.04)
            assert audit.row(method, "tpr_at_1pct", unit=unit).value == pytest.approx(
                0.01, abs=0.01
            )


def test_null_audits_of_an_overfitted_model_are_rarely_exposed(hospital):
    site = hospital(1500)
    target, _, *references = overgrown_trees(site, 6)
    outcomes = [
        site.audit(target=replace(target, members=members), references=references).outcome
        for members in site.halves(40)[::2]
    ]
    assert outcomes.count("exposed") <= 1


@pytest.mark.parametrize("references", [2, 3])
def test_the_fewest_references_are_enough(hospital, references):
    audit = hospital(2000).audit(leak=1, references=references)
    assert min(audit.row(method).value for method in ("lira", "lira_offline", "rmia")) > 0.65


def test_calibration_finds_a_leak_that_the_simple_attacks_miss(hospital):
    audit = hospital(6000).audit(leak=0.7)
    assert max(audit.row(method).value for method in ("confidence", "entropy", "loss")) < 0.58
    assert min(audit.row(method).value for method in ("lira", "lira_offline", "rmia")) > 0.65
    assert audit.outcome == "exposed"


def test_one_reference_that_gives_a_risk_of_zero_does_not_make_a_member():
    sides = np.arange(8)[:, None] % 2 == np.zeros(2)
    risks = np.full((8, 2), 0.3)
    risks[0, 0] = 0
    references = [Scored(*model) for model in zip(sides, risks, strict=True)]
    target = Scored(sides[0], np.array([0.3, 0.6]))
    as_usual, doubled = rmia(
        Evidence.gather(Truth(Binary(column="y"), np.ones(2, bool), np.ones(2)), target, references)
    )
    assert doubled == pytest.approx(np.log(2))
    assert as_usual < doubled / 2


def test_simple_attacks_match_their_definitions(hospital):
    site = hospital(500)
    target = site.model(site.halves(1)[0], leak=2)
    audit, risks, patients = site.audit(target=target), target.answers, site.cohort.patients
    for method, scores in {
        "confidence": np.maximum(risks, 1 - risks),
        "entropy": risks * np.log(risks) + (1 - risks) * np.log(1 - risks),
        "loss": np.log(np.where(site.cohort.labels, risks, 1 - risks)),
    }.items():
        expected = roc_auc_score(target.members, scores)
        assert audit.row(method, unit="record").value == pytest.approx(expected)
        means = np.bincount(patients, scores) / np.bincount(patients)
        expected = roc_auc_score(np.bincount(patients, target.members) > 0, means)
        assert audit.row(method).value == pytest.approx(expected)


def test_lira_nears_the_best_possible_test_of_two_normals(hospital):
    # A shift of one standard deviation gives an AUROC of Phi(1 / sqrt 2) = 0.760.
    audit = hospital(6000).audit(leak=1, references=32)
    assert audit.row("lira", unit="record").value == pytest.approx(0.760, abs=0.015)


@pytest.mark.parametrize("models", [4, 5, 6])
def test_runs_that_are_each_others_references_leak_nothing_by_construction(hospital, models):
    site = hospital(6000)
    # Every model is off by its own amount, as the noise of private training makes it.
    runs = [site.model(members) for members in site.halves(models)]
    runs = [replace(run, answers=run.answers ** (1 + index / 3)) for index, run in enumerate(runs)]
    references = [[runs[other] for other in references_for(run, models)] for run in range(models)]
    audit = site.audit_runs(runs, references)
    assert audit.outcome == "not_detected"
    assert [audit.row(method).value for method in ATTACKS] == pytest.approx([0.5] * 7, abs=0.015)


@pytest.mark.parametrize(("leak", "is_reversed"), [(0.6, False), (-0.6, True)])
def test_a_leak_in_one_group_leads_the_verdict_whatever_its_sign(hospital, leak, is_reversed):
    site = hospital(8000)
    target = site.model(site.halves(1)[0], leak * (site.table["ward"] == "c").to_numpy())
    audit = site.audit(leak=0.2, target=target)
    patients = site.table.filter(ward="c")["id"].n_unique()
    assert audit.outcome == "exposed"
    assert f"the {patients:,} patients with ward = c" in audit.summary
    assert ("sign reversed" in audit.summary) == is_reversed
    assert audit.row("best", group="ward=c").details["reversed"] == is_reversed
    assert audit.row("best").high < 0.6


def test_margins_decide_the_outcome(hospital):
    strict, lax = Margins(auroc=0.52), Margins(auroc=0.9, tpr=0.5)
    assert hospital(4000).audit(leak=0.3, margins=strict).outcome == "exposed"
    assert hospital(4000).audit(leak=0.3, margins=lax).outcome == "not_detected"


def test_a_few_members_found_with_certainty_are_exposed_at_a_harmless_auroc(hospital):
    site = hospital(8000)
    audit = site.audit(leak=12 * (site.cohort.patients % 14 == 0))
    assert audit.row("best").high < 0.6
    assert audit.row("best", "tpr_at_1pct").low > 0.03
    assert audit.outcome == "exposed"


@pytest.mark.parametrize("patient_count", [3, 11, 12, 30, 100, 400])
def test_too_few_patients_are_undetermined(hospital, patient_count):
    audit = hospital(patient_count, seed=1).audit(check_shift=True)
    assert audit.outcome == "undetermined"
    assert "nan" not in audit.summary
    assert all(row.details.get("patients", 11) >= 11 for row in audit.measures)
    json.dumps([asdict(row) for row in audit.measures], allow_nan=False)


def test_two_hundred_non_members_cannot_measure_one_false_alarm_in_a_thousand(hospital):
    audit = hospital(400).audit(leak=1)
    for unit in ("patient", "record"):
        row = audit.row("rmia", "tpr_at_0.1pct", unit=unit)
        assert (row.value, row.low, row.high) == (None, None, None)
        assert row.details["note"] == "not measurable"
        assert audit.row("rmia", "tpr_at_1pct", unit=unit).value > 0


def test_equal_scores_are_at_chance(hospital):
    site = hospital(4000)
    same = [Scored(members, np.full(len(members), 0.2)) for members in site.halves(4)]
    audit = site.audit(target=same[0], references=same[2:])
    assert audit.outcome == "not_detected"
    for method in ("confidence", "lira", "rmia"):
        assert audit.row(method, unit="record").value == 0.5
        assert audit.row(method, "advantage", unit="record").value == 0
    assert all(row.value is not None for row in audit.rows("auroc") if row.group == "all")


def test_a_half_with_one_outcome_class_gives_finite_figures(hospital):
    site = hospital(300)
    keep = ~site.cohort.labels
    keep[np.argmax(site.cohort.labels)] = True
    site.cohort, site.log_odds = site.cohort.take(keep), site.log_odds[keep]
    audit = site.audit(references=3, check_shift=True)
    assert all(np.isfinite(audit.row(method).value) for method in ATTACKS)


def test_failed_controls_forbid_an_all_clear(hospital):
    site = hospital(6000)
    controls = check_controls(site.cohort, Margins(), 0)
    assert (controls.memorizing.flagged, controls.null.flagged) == (True, False)
    assert site.audit(controls=controls).outcome == "not_detected"
    assert (
        site.audit(controls=replace(controls, memorizing=controls.null)).outcome == "undetermined"
    )
    assert (
        site.audit(controls=replace(controls, null=controls.memorizing)).outcome == "undetermined"
    )


@pytest.mark.parametrize("split_by", ["ward", "records"])
def test_a_split_that_shows_without_the_model_is_undetermined(hospital, split_by):
    site = hospital(3000)
    patients = site.cohort.patients
    likely = {
        "ward": np.bincount(patients, site.table["ward"] < "c") > 0,
        "records": np.bincount(patients) > 1,
    }[split_by]
    members = site.random.random(3000) < np.where(likely, 0.7, 0.35)
    audit = site.audit(target=site.model(members[patients]), check_shift=True)
    assert audit.outcome == "undetermined"
    assert "without the model" in audit.summary
    assert audit.row("model_free").details["flagged"]


def test_patients_on_both_sides_are_refused_with_their_count(hospital):
    site = hospital(300)
    members = site.halves(1)[0]
    members[np.flatnonzero(np.diff(site.cohort.patients) == 0)[[0, 20, 40]]] ^= True
    with pytest.raises(InputError, match="3 of the patients are among both"):
        site.audit(target=site.model(members))


def test_each_headline_figure_is_one_row_and_precision_follows_the_rate(hospital):
    audit = hospital(3000).audit(leak=1)
    keys = Counter((row.method, row.unit, row.group, row.metric) for row in audit.measures)
    assert {key[-1] for key, count in keys.items() if count > 1} == {"roc", "screen_sensitivity"}
    found = 0.1 * audit.row("lira", "tpr_at_1pct").value
    assert audit.row("lira", "precision").value == pytest.approx(found / (found + 0.9 * 0.01))


def test_the_headline_alone_equals_that_of_the_full_audit(hospital):
    site = hospital(500)
    target, _, *references = (site.model(members, leak=1) for members in site.halves(6))
    alone = measure_headline(site.cohort, [target], [references], Resampler.draw(500, 200, 0))
    row = site.audit(target=target, references=references).row("rmia")
    assert (alone.value, *alone.interval()) == (row.value, row.low, row.high)


def test_the_screen_confirms_the_one_diagnosis_that_leaks(hospital):
    site = hospital(4000)
    audit = site.audit(leak=2 * (site.table["code"] == "C07.1").to_numpy())
    assert audit.row("screen", "labels_tested").value == 40
    confirmed = [row.group for row in audit.rows("label_auroc") if row.details["confirmed"]]
    assert confirmed[0] == "code=C07"
    assert len(confirmed) <= 2
    assert audit.row("screen", "median_auroc").value == pytest.approx(0.5, abs=0.03)
    by_threshold = [row.value for row in audit.rows("screen_sensitivity")]
    assert by_threshold[0] > by_threshold[4] == audit.row("screen", "labels_shortlisted").value


@pytest.mark.parametrize(("leak", "outcome"), [(0, "not_detected"), (1, "exposed")])
def test_undersampling_is_undone_by_comparing_within_outcome(hospital, leak, outcome):
    site = hospital(12_000)
    patients = site.cohort.patients
    chances = np.where(np.bincount(patients, site.cohort.labels) > 0, 0.7, 0.2)
    target = site.model((site.random.random(12_000) < chances)[patients], leak)
    audit = site.audit(leak, target=replace(target, answers=target.answers**0.5), check_shift=True)
    assert audit.row("model_free").details["flagged"]
    assert audit.outcome == outcome


def test_twenty_deaths_told_from_ten_are_named_and_never_cleared(hospital):
    site = hospital(6000)
    deaths = np.flatnonzero(
        site.cohort.labels & (np.bincount(site.cohort.patients) == 1)[site.cohort.patients]
    )
    keep = ~site.cohort.labels
    keep[deaths[:30]] = True
    site.cohort, site.log_odds = site.cohort.take(keep), site.log_odds[keep]
    members = site.halves(1)[0]
    members[site.cohort.labels] = np.arange(30) < 20
    audit = site.audit(target=site.model(members, 8 * site.cohort.labels))
    assert audit.row("best").high < 0.6
    assert audit.outcome != "not_detected"
    assert "the 30 patients with a positive outcome" in audit.summary


def test_a_proof_outranks_the_attacks_unless_they_beat_it(hospital):
    bound = Margins(0.575, 0.02)
    assert hospital(8, seed=1).audit(bound=bound).outcome == "not_detected"
    assert hospital(300).audit(bound=bound).outcome == "not_detected"
    beaten = hospital(4000).audit(leak=1, bound=bound)
    assert (beaten.outcome, beaten.summary[:7]) == ("exposed", "WARNING")
