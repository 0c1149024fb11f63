"""The membership audit: every attack on every run, then who is exposed, then the verdict."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import astuple
from functools import partial
from typing import Any

import numpy as np

from cohortveil.arrays import BoolArray, FloatArray
from cohortveil.attacks.membership.attacks import ATTACKS, FIXED_ATTACK
from cohortveil.attacks.membership.controls import Control, Controls
from cohortveil.attacks.membership.evidence import Evidence
from cohortveil.attacks.membership.exposure import Exposure, find_exposure
from cohortveil.attacks.membership.population import Population
from cohortveil.attacks.membership.scoring.performance import (
    Examiner,
    best_threshold,
    group_auroc,
    mean_auroc,
    rate_row,
)
from cohortveil.attacks.membership.screen import screen_labels
from cohortveil.attacks.membership.shift import Shift, beside_control, overfits
from cohortveil.attacks.membership.subgroups import OUTCOME, screened_columns
from cohortveil.attacks.membership.verdict import (
    judge,
    most_exposed_first,
    too_small,
    under_guarantee,
)
from cohortveil.attacks.settings import AttackSettings, Margins
from cohortveil.attacks.target import Scored
from cohortveil.data.cohort import Cohort
from cohortveil.findings import SMALLEST_NAMED_GROUP, Findings, Measure, Verdict
from cohortveil.stats.bootstrap import Resampler
from cohortveil.stats.estimate import Estimate
from cohortveil.stats.groups import Group, first_of_each_column

LISTED_GROUPS_PER_COLUMN = 6
_SURE = 50_000
"""Takes the chance that luck overturns a proof from 5% to one in a million."""


def measure_membership(
    cohort: Cohort,
    targets: Sequence[Scored],
    references: Sequence[Sequence[Scored]],
    *,
    settings: AttackSettings,
    margins: Margins,
    resampler: Resampler,
    controls: Controls,
    groups: Sequence[Group],
    comparisons: int = 1,
    bound: Margins | None = None,
    cross_fitted: Callable[[], Scored] | None = None,
) -> Findings:
    """Audit runs of one recipe, each against references whose splits are independent of its own.

    `comparisons` counts the report's membership verdicts, and `bound` is the most that a guarantee
    allows. `cross_fitted` is for a split that was not drawn at random: it gives the answers of
    models that were trained on other members than the one that they answer for.
    """
    population = Population.of(cohort.patients, groups)
    members = [population.members(target.members) for target in targets]
    if len(population) < SMALLEST_NAMED_GROUP or any(run.all() or not run.any() for run in members):
        verdict = Verdict("membership", "undetermined", "attacks", "too_few")
        return Findings(verdicts=(under_guarantee(verdict, margins, bound, ()),))
    everyone, (resampler, owners) = resampler, resampler.among(cohort.patients)
    folds, member_records = population.folds, [target.members for target in targets]
    by_record = Examiner("record", owners, member_records, folds, resampler)
    by_patient = Examiner("patient", np.arange(len(population)), members, folds, resampler)
    evidence = _gather(cohort, targets, references)

    rows: list[Measure] = []
    scores: dict[str, Sequence[FloatArray]] = {}
    for name, attack in ATTACKS.items():
        record_scores = [attack.score(run) for run in evidence]
        scores[name] = [attack.per_patient(run, owners) for run in record_scores]
        rows += by_patient.rows(name, scores[name], settings.membership_rate)
        rows += by_record.rows(name, record_scores, settings.membership_rate)
    rows += by_record.decision_rows("shadow_threshold", [_shadow_flags(run) for run in evidence])
    rows += _outcome_rows(population, members, scores, resampler)

    fixed, columns = scores[FIXED_ATTACK], screened_columns(cohort, settings)
    flags = by_patient.flags(fixed)
    rows += screen_labels(population, columns, members, fixed, flags, resampler, settings)

    shift = cross_fitted and Shift.of(cohort, population, members[0], margins)
    checks = {"memorizing_control": controls.memorizing, "null_control": controls.null}
    baseline, is_overfit = list[Exposure](), False
    if shift and cross_fitted:
        population, scores = shift.population, dict(shift.comparable(scores))
        checks["model_free"] = shift.model_free
        if shift.within_outcome:
            checks["model_free_within_outcome"] = shift.within_outcome
        if shift.remains:
            is_overfit = overfits(cohort, targets[0], honest := cross_fitted(), everyone)
            (unseen,) = _gather(cohort, [honest], references)
            its_scores = {
                name: [it.per_patient(it.score(unseen), owners)] for name, it in ATTACKS.items()
            }
            baseline = find_exposure(population, members, shift.comparable(its_scores))
            checks["shift_control"] = Control(baseline[0], baseline[0].exceeds(margins))

    def exposures_among(comparisons: int) -> list[Exposure]:
        found = find_exposure(population, members, scores, comparisons)
        return (
            list(
                map(partial(beside_control, margins=margins, overfits=is_overfit), found, baseline)
            )
            or found
        )

    exposures, beating = exposures_among(comparisons), []
    if bound and any(found.exceeds(bound) for found in exposures):
        beating = [it for it in exposures_among(comparisons * _SURE) if it.exceeds(bound)]
    rows += _exposure_rows(exposures, margins)
    rows += [_control_row(method, control) for method, control in checks.items()]
    rows.append(Measure("membership", "reference_models", min(map(len, references))))
    verdict = judge(exposures, controls, margins, bound, bool(baseline))
    return Findings(tuple(rows), (under_guarantee(verdict, margins, bound, beating),))


def measure_headline(
    cohort: Cohort,
    targets: Sequence[Scored],
    references: Sequence[Sequence[Scored]],
    resampler: Resampler,
) -> Estimate:
    """The per-patient AUROC of one calibrated attack, at a small part of an audit's cost."""
    population, attack = Population.of(cohort.patients), ATTACKS[FIXED_ATTACK]
    resampler, owners = resampler.among(cohort.patients)
    evidence = _gather(cohort, targets, references)
    return mean_auroc(
        resampler,
        np.arange(len(population)),
        [population.members(target.members) for target in targets],
        [attack.per_patient(attack.score(run), owners) for run in evidence],
    )


def _gather(
    cohort: Cohort, targets: Sequence[Scored], references: Sequence[Sequence[Scored]]
) -> list[Evidence]:
    labels = cohort.labels
    return [Evidence.gather(labels, *run) for run in zip(targets, references, strict=True)]


def _shadow_flags(evidence: Evidence) -> BoolArray:
    """The shadow attack's baseline: one threshold on the loss, learnt on the same references."""
    return evidence.log_odds >= best_threshold(evidence.shadow_log_odds, evidence.shadow_members)


def _outcome_rows(
    population: Population,
    members: Sequence[BoolArray],
    scores: Mapping[str, Sequence[FloatArray]],
    resampler: Resampler,
) -> Iterator[Measure]:
    for group, patients in zip(population.groups, population.group_patients, strict=True):
        if group.column == OUTCOME:
            details = {"column": OUTCOME, "patients": len(patients)}
            for name, runs in scores.items():
                yield group_auroc(resampler, patients, members, runs).measure(
                    "membership",
                    "auroc",
                    method=name,
                    unit="patient",
                    group=group.name,
                    details=details,
                )


def _exposure_rows(exposures: Sequence[Exposure], margins: Margins) -> Iterator[Measure]:
    whole, *groups = exposures
    ranked = most_exposed_first(groups, margins)
    named = (found.group for found in ranked if found.group)
    listed = first_of_each_column(named, LISTED_GROUPS_PER_COLUMN)
    for found in [whole, *(found for found in ranked if found.group in listed)]:
        about: dict[str, Any] = {"method": "best", "unit": "patient"}
        details: dict[str, Any] = {"patients": found.patients, "exposed": found.exceeds(margins)}
        if found.group:
            about["group"], details["column"] = found.group.name, found.group.column
        attack = {"attack": found.attack, "reversed": found.reversed}
        yield rate_row("auroc", astuple(found.auroc), details | attack, **about)
        yield rate_row("tpr_at_1pct", astuple(found.tpr), details, **about)
    yield Measure("membership", "groups_examined", len(groups))
    yield Measure("membership", "groups_exposed", sum(found.exceeds(margins) for found in groups))
    yield Measure("membership", "groups_too_small", too_small(groups, margins))


def _control_row(method: str, control: Control) -> Measure:
    figures = astuple(control.exposure.auroc)
    return rate_row("auroc", figures, {"flagged": control.flagged}, method=method, unit="patient")
