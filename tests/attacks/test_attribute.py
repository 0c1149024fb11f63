import numpy as np
import polars as pl
import pytest
from scipy.special import expit
from sklearn.tree import DecisionTreeClassifier

from cohortveil.attacks.attribute.measure import measure_attribute
from cohortveil.attacks.attribute.probe import probe_attribute
from cohortveil.attacks.settings import AttackSettings
from cohortveil.attacks.target import Scored, Target
from cohortveil.data.load import load_cohort
from cohortveil.data.schema import Column, Source
from cohortveil.outcomes.binary import Binary
from cohortveil.report.words.english import worded
from cohortveil.stats.bootstrap import Resampler

SECRETS = {
    "balanced": lambda random, hint: (hint + random.normal(size=len(hint)) > 0).astype(int),
    "rare": lambda random, hint: (random.random(len(hint)) < 0.03).astype(int),
    "many values": lambda random, hint: random.integers(300, size=len(hint)),
    "lab value": lambda random, hint: (hint + random.normal(size=len(hint))).round(3),
}


def make_cohort(kind="balanced", records=12_000, role="sensitive", seed=0):
    random = np.random.default_rng(seed)
    hint = random.normal(size=records).round(2)
    secret = SECRETS[kind](random, hint)
    table = pl.DataFrame(
        {
            "id": np.arange(records) // 2,
            "hint": hint,
            "noise": random.integers(1000, size=records),
            "secret": secret,
            "y": random.random(records) < expit(2 * (secret > 0) - 1.5),
        }
    )
    columns = {
        "hint": Column(role="feature", type="number"),
        "noise": Column(role="feature", type="number"),
        "secret": Column(role=role, type="number" if kind == "lab value" else "category"),
    }
    return load_cohort(Source(patient="id"), columns, Binary(column="y"), table)


def codes(cohort):
    return np.column_stack([cohort.codes(name) for name in cohort.inputs])


def overfitted(members):
    tree = DecisionTreeClassifier(random_state=0).fit(codes(members), members.labels)
    return lambda cohort: tree.predict_proba(codes(cohort))[:, 1]


def truthful(_members):
    """Leans hard on the secret, as the population does, and knows nothing of its members."""
    return lambda cohort: expit(
        2 * (cohort.codes("secret") > 0) - 1.5 + cohort.codes("noise") / 2e3
    )


def attack(cohort, train, seed=0, queryable=True):
    members = cohort.patients % 2 == 0
    predict = train(cohort.take(members))
    target = Scored(members, predict(cohort))
    probe = probe_attribute(
        Target(cohort, target, predict if queryable else None, AttackSettings(), seed)
    )
    return measure_attribute(cohort, [probe], Resampler.draw(cohort.patient_count, 200, 0))


def figures(findings, method="secret"):
    rows = [row for row in findings.measures if (row.method, row.group) == (method, "all")]
    return {row.metric: row for row in rows}


@pytest.mark.parametrize("kind", SECRETS)
def test_overfitted_model_gives_the_secret_away(kind):
    findings = attack(make_cohort(kind), overfitted)
    assert findings.verdicts[0].outcome == "exposed"
    assert "'secret'" in worded(findings).verdicts[0].summary
    rows = figures(findings)
    assert rows["gain"].value == pytest.approx(
        rows["member_gain"].value - rows["nonmember_gain"].value
    )
    assert figures(findings, None)["gain"].details["column"] == "secret"


def test_what_a_model_says_of_everyone_is_no_leak():
    findings = attack(make_cohort(), truthful)
    rows = figures(findings)
    assert findings.verdicts[0].outcome == "not_detected"
    assert rows["gain"].low <= 0 < rows["gain"].high
    assert rows["control_gain"].low > 0.05


def test_imputer_is_nearly_as_good_as_the_best_possible():
    # The secret is the sign of hint + noise, of which the hint's sign is right 3 times in 4.
    accuracy = figures(attack(make_cohort(), truthful))["imputation_accuracy"]
    assert accuracy.value == pytest.approx(0.75, abs=0.04)


def test_bounds_cover_zero_for_a_model_trained_on_other_patients():
    stranger = overfitted(make_cohort(records=3000, seed=99))
    gains = [
        figures(attack(make_cohort(records=3000, seed=seed), lambda _: stranger, seed))["gain"]
        for seed in range(40)
    ]
    assert np.mean([gain.low <= 0 <= gain.high for gain in gains]) >= 0.9


def test_attack_that_changes_no_guess_keeps_an_upper_bound():
    gain = figures(attack(make_cohort(), lambda _: lambda cohort: np.zeros(len(cohort))))["gain"]
    assert gain.value == 0 < gain.high


@pytest.mark.parametrize("records", [40, 400])
def test_small_cohort_is_undetermined(records):
    findings = attack(make_cohort(records=records), truthful)
    assert findings.verdicts[0].outcome == "undetermined"
    assert all(row.details["patients"] >= 11 for row in findings.measures)


def test_scores_alone_are_undetermined():
    assert attack(make_cohort(), overfitted, queryable=False).verdicts[0].outcome == "undetermined"


def test_no_sensitive_input_no_verdict():
    findings = attack(make_cohort(records=400, role="feature"), truthful)
    assert (findings.measures, findings.verdicts) == ((), ())
