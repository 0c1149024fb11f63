"""How useful a model is on patients that it never saw."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from cohortveil.arrays import BoolArray, FloatArray, IntArray
from cohortveil.data.cohort import Cohort
from cohortveil.findings import SMALLEST_NAMED_GROUP, Findings, Measure
from cohortveil.outcomes.task import HeldBack, Truth
from cohortveil.stats.bootstrap import Resampler
from cohortveil.stats.estimate import Estimate
from cohortveil.stats.groups import Group, first_of_each_column

Run = tuple[BoolArray, FloatArray]
"""Which records were held back from a model, and its answer for every record."""

GROUPS_PER_COLUMN = 8


def measure_utility(
    truth: Truth,
    patients: IntArray,
    runs: Sequence[Run],
    resampler: Resampler,
    groups: Sequence[Group] = (),
) -> Findings:
    """Discrimination, calibration and net benefit, beside a model with no skill."""
    task, everyone = truth.task, _held_back(resampler, patients, truth, runs)
    if not everyone:
        return Findings()
    constant = [replace(run, answers=run.truth.constant()) for run in everyone]
    is_constant = all(np.ptp(run.answers, axis=0).max() < 1e-9 for run in everyone)
    measures = [
        estimate.measure("utility", metric, method=method)
        for method, parts in ((None, everyone), ("no_skill", constant))
        for metric, estimate in task.headline(parts).items()
    ]
    measures += [Measure("utility", "constant", int(is_constant)), *task.calibration(everyone)]
    for group in _largest(groups):
        part = _held_back(*resampler.among(patients[group.rows]), truth, runs, group.rows)
        if part:
            for metric, estimate in task.brief(part).items():
                measures.append(estimate.measure("utility", metric, **_about(group, part)))
    return Findings(tuple(measures))


def measure_utility_change(
    truth: Truth,
    patients: IntArray,
    runs: Sequence[Run],
    baseline_runs: Sequence[Run],
    resampler: Resampler,
    groups: Sequence[Group] = (),
) -> Findings:
    """A model's figures less a baseline's, paired by run, by record and by resample."""
    pairs = list(zip(runs, baseline_runs, strict=True))
    sides = [[(pair[0][0] & pair[1][0], pair[side][1]) for pair in pairs] for side in (0, 1)]
    measures = []
    for group in (None, *_largest(groups)):
        rows = slice(None) if group is None else group.rows
        among = resampler.among(patients[rows])
        ours, theirs = (_held_back(*among, truth, side, rows) for side in sides)
        if ours:
            baseline = truth.task.brief(theirs)
            fields = {} if group is None else _about(group, ours)
            for metric, estimate in truth.task.brief(ours).items():
                change = estimate - baseline[metric]
                measures.append(change.measure("utility", f"{metric}_change", **fields))
    return Findings(tuple(measures))


def _held_back(
    resampler: Resampler,
    patients: IntArray,
    truth: Truth,
    runs: Sequence[Run],
    rows: IntArray | slice = slice(None),
) -> list[HeldBack]:
    """Each run's answers for `rows`, or none if they would describe too few patients."""
    truth = truth[rows]
    parts = [
        HeldBack(resampler, patients[own], truth[own], answers[rows][own].astype(float))
        for scored, answers in runs
        if len(own := np.flatnonzero(scored[rows]))
    ]
    return parts if parts and _patients(parts) >= SMALLEST_NAMED_GROUP else []


def _patients(runs: Sequence[HeldBack]) -> int:
    return int(np.count_nonzero(np.bincount(np.concatenate([run.patients for run in runs]))))


def _largest(groups: Sequence[Group]) -> list[Group]:
    by_size = sorted(groups, key=lambda group: -len(group.rows))
    kept = first_of_each_column(by_size, GROUPS_PER_COLUMN)
    return [group for group in groups if group in kept]


def _about(group: Group, runs: Sequence[HeldBack]) -> dict[str, Any]:
    return {"group": group.name, "details": {"column": group.column, "patients": _patients(runs)}}


def skill_on(
    cohort: Cohort, answers: FloatArray, rows: BoolArray, resampler: Resampler
) -> Estimate:
    """The figure by which models are compared, on some of a cohort's records."""
    if not rows.any():
        return resampler.undefined()
    truth = Truth.of(cohort)[rows]
    run = HeldBack(*resampler.among(cohort.patients[rows]), truth, answers[rows])
    return truth.task.brief([run])[truth.task.skill]
