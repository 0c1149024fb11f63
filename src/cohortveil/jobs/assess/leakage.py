"""A model that is too good to be true, and the columns that make it so."""

from collections.abc import Sequence

import numpy as np

from cohortveil.attacks.target import Probe, Target
from cohortveil.data.cohort import Cohort
from cohortveil.findings import Findings, Measure
from cohortveil.findings.metrics import SKILLS
from cohortveil.outcomes.task import Truth, task_of
from cohortveil.outcomes.utility import skill_on
from cohortveil.stats.bootstrap import Resampler

_NEARLY, _AT_LEAST = 0.06, 0.1
"""How far below the implausible one run may lie, and the low end of the interval."""
_MOST_RECORDS, _MOST_NAMED, _SHARE_OF_STRONGEST = 4_000, 5, 0.15


def probe_importance(target: Target) -> Probe:
    """Permutation importance (Breiman 2001): the log loss added by shuffling each input."""
    cohort, predict, is_held_back = target.cohort, target.predict, ~target.scored.members
    if target.run or not predict:
        return {}
    resampler = Resampler.draw(cohort.patient_count, 0, target.seed)
    skill = skill_on(cohort, target.scored.answers, is_held_back, resampler).value
    if not skill >= SKILLS[task_of(cohort).skill].implausibly - _NEARLY:
        return {}
    random = np.random.default_rng(target.seed)
    records = cohort.take(random.permutation(np.flatnonzero(is_held_back))[:_MOST_RECORDS])

    def loss(records: Cohort) -> float:
        return -float(np.log(Truth.of(records).chances(predict(records)).clip(1e-6)).mean())

    shuffled = (
        records.with_codes({name: random.permutation(records.codes(name))})
        for name in records.inputs
    )
    return {"added_loss": np.array(list(map(loss, shuffled))) - loss(records)}


def leakage_findings(cohort: Cohort, utility: Sequence[Measure], probe: Probe) -> Findings:
    metric = task_of(cohort).skill
    bar = SKILLS[metric].implausibly
    area = next((it for it in utility if (it.metric, it.group) == (metric, "all")), None)
    if not area or (area.value or 0) < bar or (area.low or 1) < bar - _AT_LEAST:
        return Findings()
    added = probe.get("added_loss", np.zeros(0))
    strongest = (it for it in np.argsort(-added)[:_MOST_NAMED] if added[it] > 0)
    columns = [
        cohort.inputs[it] for it in strongest if added[it] >= _SHARE_OF_STRONGEST * max(added)
    ]
    return Findings(
        (
            Measure(
                "utility",
                "implausible_skill",
                area.value,
                details={"columns": columns, "skill": metric},
            ),
        )
    )
