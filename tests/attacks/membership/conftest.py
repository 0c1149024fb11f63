import numpy as np
import polars as pl
import pytest
from scipy.special import expit

from cohortveil.attacks.membership.controls import check_controls
from cohortveil.attacks.membership.measure import measure_membership
from cohortveil.attacks.membership.splits import halves
from cohortveil.attacks.membership.subgroups import subgroups
from cohortveil.attacks.settings import AttackSettings, Margins
from cohortveil.attacks.target import Scored
from cohortveil.data.load import load_cohort
from cohortveil.data.schema import Column, Source
from cohortveil.outcomes.binary import Binary
from cohortveil.report.words.english import worded
from cohortveil.stats.bootstrap import Resampler

COLUMNS = {
    "ward": Column(role="quasi"),
    "age": Column(role="quasi", type="age"),
    "code": Column(role="feature", type="icd10"),
    "lab": Column(role="feature", type="number"),
    "rare_lab": Column(role="feature", type="number"),
}


class Hospital:
    """Patients with one or more stays, and simulated models that leak as much as they are told."""

    def __init__(self, patient_count, seed=0):
        self.random = random = np.random.default_rng(seed)
        patients = np.repeat(np.arange(patient_count), random.geometric(0.65, patient_count))
        lab = random.normal(size=len(patients))
        self.log_odds = lab - 1.5
        self.table = pl.DataFrame(
            {
                "id": patients,
                "ward": random.choice(list("abcd"), patient_count)[patients],
                "age": random.integers(20, 95, patient_count)[patients],
                "code": [f"C{code:02}.1" for code in random.integers(0, 40, len(patients))],
                "lab": lab.round(2),
                "rare_lab": ["1.5", *[None] * (len(patients) - 1)],
                "died": (random.random(len(patients)) < expit(self.log_odds)).astype(int),
            }
        )
        outcome = Binary(column="died")
        self.cohort = load_cohort(Source(patient="id"), COLUMNS, outcome, self.table)

    def halves(self, models):
        seed = int(self.random.integers(2**32))
        return halves(self.cohort.patient_count, models, seed)[:, self.cohort.patients]

    def model(self, members, leak=0.0):
        """`leak` moves a member's log-odds toward their outcome, in units of the model's noise."""
        noise = self.random.normal(size=len(members))
        pull = leak * members * np.where(self.cohort.labels, 1, -1)
        return Scored(members, expit(self.log_odds + 0.3 * (noise + pull)))

    def audit(self, leak=0.0, *, target=None, references=4, **options):
        target = target or self.model(self.halves(1)[0], leak)
        if isinstance(references, int):
            references = [self.model(members, leak) for members in self.halves(references)]
        if options.pop("check_shift", False):
            options["cross_fitted"] = lambda: self.model(target.members)
        return self.audit_runs([target], [references], **options)

    def audit_runs(self, targets, references, **options):
        settings = AttackSettings(screen_resamples=200)
        defaults = {
            "settings": settings,
            "margins": Margins(),
            "resampler": Resampler.draw(self.cohort.patient_count, 200, 0),
            "controls": check_controls(self.cohort, Margins(), 0),
            "groups": subgroups(self.cohort, settings),
        }
        return Audit(measure_membership(self.cohort, targets, references, **defaults | options))


class Audit:
    def __init__(self, findings):
        self.measures = findings.measures
        (verdict,) = worded(findings).verdicts
        self.outcome, self.summary = verdict.outcome, verdict.summary

    def rows(self, metric):
        return [row for row in self.measures if row.metric == metric]

    def row(self, method, metric="auroc", group="all", unit="patient"):
        wanted = (method, group, unit)
        (row,) = [row for row in self.rows(metric) if (row.method, row.group, row.unit) == wanted]
        return row


@pytest.fixture
def hospital():
    return Hospital
