"""The per-diagnosis screen: a shortlist, confirmed as in Benjamini and Hochberg (1995)."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from scipy.special import stdtr
from scipy.stats import false_discovery_control

from cohortveil.arrays import BoolArray, FloatArray, IntArray
from cohortveil.attacks.membership.population import Population
from cohortveil.attacks.membership.scoring.performance import group_auroc
from cohortveil.attacks.settings import AttackSettings
from cohortveil.findings import Measure
from cohortveil.stats.bootstrap import Resampler
from cohortveil.stats.estimate import Estimate
from cohortveil.stats.groups import Group

LISTED_LABELS = 10
THRESHOLD_STEPS = (-0.05, 0.0, 0.05)


@dataclass(frozen=True, eq=False)
class Label:
    group: Group
    patients: int
    auroc: Estimate
    advantage: float
    p_value: float


def screen_labels(
    population: Population,
    columns: Collection[str],
    members: Sequence[BoolArray],
    scores: Sequence[FloatArray],
    flags: Sequence[BoolArray],
    resampler: Resampler,
    settings: AttackSettings,
) -> Iterator[Measure]:
    """Screen each of `columns`, from every run's members, scores and flags for each patient."""
    resampler = resampler.with_resamples(settings.screen_resamples)
    inside, flagged = np.array(members), np.array(flags)
    by_column: dict[str, list[Label]] = {}
    for group, patients in zip(population.groups, population.group_patients, strict=True):
        if group.column in columns:
            area = group_auroc(resampler, patients, members, scores)
            if np.isfinite(area.value):
                sides, calls = inside[:, patients], flagged[:, patients]
                advantage = float(calls[sides].mean() - calls[~sides].mean())
                p_value = _p_value(area, sides.sum(axis=1), len(patients))
                label = Label(group, len(patients), area, advantage, p_value)
                by_column.setdefault(group.column, []).append(label)
    for column, labels in by_column.items():
        yield from _rows(column, labels, settings)


def _p_value(area: Estimate, members: IntArray, patients: int) -> float:
    """Two-sided, against an AUROC of one half.

    The resamples of a few patients can all agree by luck. So the variance is at least that of
    independent runs with random membership, and the tails are Student's.
    """
    pairs = members * (patients - members)
    by_chance = np.mean((patients + 1) / (12 * pairs[pairs > 0])) / np.count_nonzero(pairs)
    replicates = area.replicates[np.isfinite(area.replicates)]
    variance = max(replicates.var() if replicates.size else np.inf, by_chance)
    return float(2 * stdtr(patients - 2, -abs(area.value - 0.5) / np.sqrt(variance)))


def _rows(column: str, labels: Sequence[Label], settings: AttackSettings) -> Iterator[Measure]:
    def row(metric: str, value: float, **details: Any) -> Measure:
        details["column"] = column
        return Measure(
            "membership", metric, value, method="screen", unit="patient", details=details
        )

    aurocs = np.array([label.auroc.value for label in labels])
    advantages = np.array([label.advantage for label in labels])
    # Over all labels: a shortlist drawn from the same scores would hold only the lucky ones.
    q_values = false_discovery_control([label.p_value for label in labels])
    discovered = q_values <= settings.screen_q
    common = np.array([len(label.group.rows) >= settings.screen_records for label in labels])

    def shortlist(auroc: float, advantage: float) -> BoolArray:
        striking = (abs(aurocs - 0.5) > auroc - 0.5) | (abs(advantages) > advantage)
        return np.asarray(common & striking)

    listed = shortlist(settings.screen_auroc, settings.screen_advantage)
    yield row("labels_tested", len(labels))
    yield row("labels_shortlisted", listed.sum())
    yield row("labels_confirmed", (listed & discovered).sum())
    if common.any():
        for name, figures in {"auroc": aurocs, "advantage": advantages}.items():
            first, median, third = np.quantile(figures[common], [0.25, 0.5, 0.75]).tolist()
            yield row(f"median_{name}", median, q1=first, q3=third)
    for auroc_step, advantage_step in product(THRESHOLD_STEPS, repeat=2):
        auroc = round(settings.screen_auroc + auroc_step, 6)
        advantage = round(settings.screen_advantage + advantage_step, 6)
        chosen = shortlist(auroc, advantage)
        yield row(
            "screen_sensitivity",
            chosen.sum(),
            auroc_threshold=auroc,
            advantage_threshold=advantage,
            confirmed=int((chosen & discovered).sum()),
        )
    surest = sorted(np.flatnonzero(listed).tolist(), key=lambda index: labels[index].p_value)
    for index in surest[:LISTED_LABELS]:
        label = labels[index]
        yield label.auroc.measure(
            "membership",
            "label_auroc",
            method="screen",
            unit="patient",
            group=label.group.name,
            details={
                "column": column,
                "patients": label.patients,
                "advantage": label.advantage,
                "q_value": float(q_values[index]),
                "confirmed": bool(discovered[index]),
            },
        )
