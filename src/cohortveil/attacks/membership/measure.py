"""The membership audit: every attack on every run, then who is exposed, then the verdict."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple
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
from cohortveil.attacks.membership.shift import attack_without_model
from cohortveil.attacks.membership.subgroups import OUTCOME, screened_columns
from cohortveil.attacks.membership.verdict import judge, most_exposed_first, too_small
from cohortveil.attacks.settings import AttackSettings, Margins
from cohortveil.attacks.target import Scored
from cohortveil.data.cohort import Cohort
from cohortveil.findings import SMALLEST_NAMED_GROUP, Findings, Measure, Verdict
from cohortveil.stats.bootstrap import Resampler
from cohortveil.stats.estimate import Estimate
from cohortveil.stats.groups import Group, first_of_each_column

LISTED_GROUPS_PER_COLUMN = 6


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
    surrogate: bool = False,
    check_shift: bool = False,
) -> Findings:
    """Audit runs of one recipe, each against references whose splits are independent of its own.

    `comparisons` is the number of membership verdicts in the report. `surrogate` says that the
    references follow another recipe, and `check_shift` that the split was not drawn at random.
    """
    population = Population.of(cohort.patients, groups)
    members = [population.members(target.members) for target in targets]
    if len(population) < SMALLEST_NAMED_GROUP or any(run.all() or not run.any() for run in members):
        return Findings(verdicts=(Verdict("membership", "undetermined", "attacks", "too_few"),))
    resampler, owners = resampler.among(cohort.patients)
    folds, member_records = population.folds, [target.members for target in targets]
    by_record = Examiner("record", owners, member_records, folds, resampler)
    by_patient = Examiner("patient", np.arange(len(population)), members, folds, resampler)
    evidence = _gather(cohort, targets, references)

    rows: list[Measure] = []
    scores = {}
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

    exposures = find_exposure(population, members, scores, comparisons)
    rows += _exposure_rows(exposures, margins)
    rows.append(_control_row("memorizing_control", controls.memorizing))
    rows.append(_control_row("null_control", controls.null))
    model_free = None
    if check_shift:
        model_free = attack_without_model(cohort, population, targets[0].members, margins)
        rows.append(_control_row("model_free", model_free))
    fewest = min(map(len, references))
    rows.append(Measure("membership", "reference_models", fewest, details={"surrogate": surrogate}))
    return Findings(tuple(rows), (judge(exposures, controls, model_free, margins, surrogate),))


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
