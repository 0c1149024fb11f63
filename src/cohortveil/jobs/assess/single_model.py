"""The attacks on one model that already exists, as `train` and `audit` make them."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from cohortveil.arrays import BoolArray
from cohortveil.attacks.membership.splits import halves, models_for_audit
from cohortveil.attacks.target import Refit, Scored, Target
from cohortveil.data.cohort import Cohort
from cohortveil.findings import Findings
from cohortveil.jobs.assess.assessment import Assessment
from cohortveil.jobs.assess.trial import Trial, derived_seed, probe
from cohortveil.jobs.execution.context import JobInput
from cohortveil.jobs.execution.cost import Meter
from cohortveil.jobs.execution.workers import one_thread
from cohortveil.privacy.guarantee import Guarantee

_FEW_RECORDS, _SECONDS_WORTH_WORKERS = 50_000, 4
"""Starting workers takes seconds, so on few records one model shows whether that would pay."""


@dataclass(frozen=True, eq=False)
class SingleModel:
    job: JobInput
    target: Target
    meter: Meter

    def references(self, refit: Refit) -> list[Trial]:
        """Models that are each trained on half of all the patients, while this one is queried."""
        study, cohort = self.job.study, self.target.cohort
        seed = study.study.seed
        sides = halves(cohort.patient_count, models_for_audit(study.risk), seed)
        tasks = {
            index: partial(_fit_reference, cohort, side, refit, derived_seed(seed, index))
            for index, side in enumerate(sides)
        }
        workers, fitted = self.job.workers, {}
        if len(cohort) <= _FEW_RECORDS and not (workers.count or workers.scheduler):
            with one_thread():
                fitted[0] = tasks.pop(0)()
            if fitted[0].costs[0].seconds * len(tasks) < _SECONDS_WORTH_WORKERS:
                workers = replace(workers, count=1)
        fitted |= workers.run("Reference models", tasks, lambda: self._trial)
        return [fitted[index] for index in sorted(fitted)]

    def cross_fitted(self, refit: Refit) -> Scored:
        """Each half of the patients is scored by a model of the other half's members."""
        cohort, members, seed = self.target.cohort, self.target.scored.members, self.target.seed
        risks = np.empty(self.target.scored.answers.shape)
        for side in halves(cohort.patient_count, 2, derived_seed(seed, 0, 0))[:, cohort.patients]:
            trained = members & side if (members & side).any() else members
            risks[~side] = refit(cohort.take(trained), seed)(cohort.take(~side))
        return Scored(members, risks)

    def findings(
        self,
        references: list[Trial],
        guarantee: Guarantee | None,
        contents: dict[str, Any] | None,
        refit: Refit | None = None,
    ) -> Findings:
        """`refit` is for a split that was not drawn at random."""
        costs = (*self._trial.costs, *(cost for it in references for cost in it.costs))
        assessment = Assessment(
            self.job.study,
            self.target.cohort,
            np.ones(len(self.target.cohort), bool),
            [replace(self._trial, costs=costs)],
            [[it.scored for it in references]],
            guarantees=[guarantee],
            contents=contents,
            cross_fitted=refit and partial(self.cross_fitted, refit),
        )
        self.job.workers.progress("Attacking and resampling", 0, 1)
        with one_thread():
            findings = assessment.findings()
        self.job.workers.progress("Attacking and resampling", 1, 1)
        return findings

    @cached_property
    def _trial(self) -> Trial:
        with one_thread():
            return probe(self.target, np.ones(len(self.target.cohort), bool), self.meter)


def _fit_reference(cohort: Cohort, side: BoolArray, refit: Refit, seed: int) -> Trial:
    members, meter = side[cohort.patients], Meter()
    with meter.stage("reference models"):
        scored = Scored(members, refit(cohort.take(members), seed)(cohort))
    return Trial(scored, costs=tuple(meter.costs))
