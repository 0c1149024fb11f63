"""From the trials of one recipe to its measures and verdicts. Every model job ends here."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from cohortveil.arrays import BoolArray
from cohortveil.attacks.attribute.measure import measure_attribute
from cohortveil.attacks.contents import measure_contents
from cohortveil.attacks.extraction.measure import measure_extraction
from cohortveil.attacks.extraction.probe import copy_of
from cohortveil.attacks.membership.controls import check_controls
from cohortveil.attacks.membership.measure import measure_headline, measure_membership
from cohortveil.attacks.membership.subgroups import subgroups
from cohortveil.attacks.settings import GAIN_MARGIN
from cohortveil.attacks.target import Scored
from cohortveil.data.cohort import Cohort
from cohortveil.findings import SMALLEST_NAMED_GROUP, Findings, Measure
from cohortveil.jobs.assess.leakage import leakage_findings
from cohortveil.jobs.assess.proof import Proof
from cohortveil.jobs.assess.trial import Trial, restricted
from cohortveil.jobs.execution.cost import Meter, measure_costs
from cohortveil.outcomes.binary import Binary
from cohortveil.outcomes.task import Truth, task_of
from cohortveil.outcomes.utility import measure_utility, measure_utility_change
from cohortveil.privacy.guarantee import Guarantee
from cohortveil.stats.bootstrap import Resampler
from cohortveil.stats.groups import Group
from cohortveil.stats.runs import with_run_variance
from cohortveil.study.file import Study


@dataclass(frozen=True, eq=False)
class Assessment:
    """Models are scored on all held-back records of `cohort`, and attacked on the `kept` ones."""

    study: Study
    cohort: Cohort
    kept: BoolArray
    trials: Sequence[Trial]
    references: Sequence[Sequence[Scored]]
    """For each trial, models whose training sets are independent of its own."""
    utility_groups: Sequence[Group] | None = None
    """By default, the subgroups of `cohort`."""
    baseline: Sequence[Scored] = ()
    """The same splits without protection, against which the cost of protection is measured."""
    comparisons: int = 1
    """How many membership verdicts the report holds."""
    guarantees: Sequence[Guarantee | None] = (None,)
    contents: dict[str, Any] | None = None
    """What a search of the model found. None if there was no model to search."""
    cross_fitted: Callable[[], Scored] | None = None
    """For a split that was not drawn at random, as `measure_membership` takes it."""
    repeats: Sequence[tuple[Scored, Scored | None]] = ()
    """Every fit of a private recipe with its baseline, for the variance between runs."""

    @cached_property
    def proof(self) -> Proof:
        return Proof.of(self.guarantees, self.cohort, self.study.limits)

    def findings(self) -> Findings:
        protocol, limits = self.study.study, self.study.limits
        resampler = Resampler.draw(self.cohort.patient_count, protocol.bootstrap, protocol.seed)
        attacked = self.cohort.take(self.kept)
        meter = Meter()
        with meter.stage("utility"):
            utility = self._utility(resampler)
        with meter.stage("membership"):
            membership = self._membership(attacked, resampler)
        with meter.stage("extraction"):
            probes = [trial.extraction for trial in self.trials]
            margin = limits.extraction_correlation
            extraction = measure_extraction(attacked, probes, resampler, margin, bool(self.repeats))
            copy = self._attack_copy(attacked, resampler)
        with meter.stage("attribute"):
            probes = [trial.attribute for trial in self.trials]
            margin = limits.attribute_gain or GAIN_MARGIN
            attribute = measure_attribute(
                attacked, probes, resampler, margin, self.comparisons, self.proof.advantage
            )
        costs = measure_costs([*(cost for it in self.trials for cost in it.costs), *meter.costs])
        contents = measure_contents(self.contents, self.proof.settles_membership)
        if self.contents and self.contents["stored_rows"]:  # whatever its answers to queries show
            stored = replace(contents.verdicts[0], analysis="membership")
            membership = replace(membership, verdicts=(stored,))
        return Findings.merged([utility, membership, extraction, copy, attribute, contents, costs])

    def _utility(self, resampler: Resampler) -> Findings:
        truth, patients = Truth.of(self.cohort), self.cohort.patients
        groups = self.utility_groups
        if groups is None:
            groups = subgroups(self.cohort, self.study.risk)
        sides = {"suppressed": ~self.kept, "released": self.kept}
        if all(len(np.unique(patients[side])) >= SMALLEST_NAMED_GROUP for side in sides.values()):
            by_side = (Group("release", name, np.flatnonzero(side)) for name, side in sides.items())
            groups = [*groups, *by_side]

        def measured(
            runs: Sequence[Scored], before: Sequence[Scored], by: Resampler
        ) -> list[Measure]:
            ours, theirs = ([(~it.members, it.answers) for it in side] for side in (runs, before))
            rows = measure_utility(truth, patients, ours, by, groups).measures
            change = (
                measure_utility_change(truth, patients, ours, theirs, by, groups)
                if before
                else Findings()
            )
            return [*rows, *change.measures]

        rows = measured([trial.scored for trial in self.trials], self.baseline, resampler)
        values_only = resampler.without_resamples()
        alone = [
            measured([run], [before] if before else [], values_only) for run, before in self.repeats
        ]
        rows = list(with_run_variance(rows, alone, len(self.trials)))
        leakage = leakage_findings(self.cohort, rows, self.trials[0].importance)
        return Findings((*rows, *leakage.measures))

    def _membership(self, attacked: Cohort, resampler: Resampler) -> Findings:
        margins = self.proof.margins
        # Runs share their references, so each is cut down once.
        distinct = {scored for references in self.references for scored in references}
        on_kept = {scored: restricted(scored, self.kept) for scored in distinct}
        return measure_membership(
            attacked,
            [restricted(trial.scored, self.kept) for trial in self.trials],
            [[on_kept[scored] for scored in references] for references in self.references],
            settings=self.study.risk,
            margins=margins,
            resampler=resampler,
            controls=check_controls(attacked, margins, self.study.study.seed),
            groups=subgroups(attacked, self.study.risk),
            comparisons=self.comparisons,
            bound=self.proof.bound,
            cross_fitted=self.cross_fitted,
        )

    def _attack_copy(self, attacked: Cohort, resampler: Resampler) -> Findings:
        copy = copy_of(self.trials[0].extraction)
        if copy is None:
            return Findings()
        # The copy gives one risk, so it is attacked as a model of the outcome's two sides.
        task = task_of(attacked)
        references = [
            Scored(it.members[self.kept], task.risks(it.answers[self.kept]))
            for it in self.references[0]
        ]
        attacked = replace(attacked, task=Binary(column=task.column))
        estimate = measure_headline(attacked, [copy], [references], resampler)
        return Findings((estimate.measure("extraction", "copy_membership_auroc", unit="patient"),))
