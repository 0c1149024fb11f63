"""A check on the code behind a synthetic table.

The table itself comes from all patients, which leaves no non-members. So a second one is made from
half of them, attacked and thrown away.
"""

import numpy as np

from cohortveil.attacks.synthetic import attack_synthetic_rows
from cohortveil.findings import SMALLEST_NAMED_GROUP, Findings, Measure, Verdict
from cohortveil.jobs.assess.proof import Proof
from cohortveil.study.file import Study
from cohortveil.synthesis.table.plan import SynthesisPlan, plan_synthesis

_SAMPLED_RECORDS = 20_000
_TAIL = 0.025
_SURE = 1e-6
"""As for a model, luck overturns a proof once in a million times."""


def check_membership(
    study: Study, plan: SynthesisPlan, proof: Proof
) -> tuple[Findings, Verdict | None]:
    """The attack's figures, and a verdict if it beats what the guarantee allows."""
    sample, seed = plan.cohort.sample(_SAMPLED_RECORDS / len(plan.cohort)), study.study.seed
    members = np.random.default_rng(seed).integers(0, 2, sample.patient_count)[sample.patients] == 1
    if (
        min(len(np.unique(sample.patients[it])) for it in (members, ~members))
        < SMALLEST_NAMED_GROUP
    ):
        return Findings(), None
    settings = study.synthesis.model_copy(update={"delta": None})
    unit, delta = plan.guarantee.unit, plan.guarantee.delta
    second = plan_synthesis(sample.take(members), settings, unit, delta, seed)
    table = second.synthesize(int(members.sum()))
    found, copied = attack_synthetic_rows(sample, members, table.cohort, seed)
    rows = []
    for method, attacked in (("synthetic", found), ("copy", copied)):
        area, margin = attacked.auroc, attacked.margin(_TAIL)
        low, high = max(area - margin, 0), min(area + margin, 1)
        details = {"exposed": low > proof.margins.auroc}
        rows.append(Measure("synthesis", "attack_auroc", area, low, high, method, details=details))
    if proof.bound is None or found.auroc - found.margin(_SURE) <= proof.bound.auroc:
        return Findings(tuple(rows)), None
    facts = {"auroc": found.auroc, "bound": vars(proof.bound)}
    return Findings(tuple(rows)), Verdict("membership", "exposed", "attacks", "disproved", facts)
