"""How useful a model is on patients that it never saw."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cohortveil.arrays import BoolArray, FloatArray, IntArray
from cohortveil.findings import SMALLEST_NAMED_GROUP, Findings, Measure
from cohortveil.stats.bootstrap import Resampler
from cohortveil.stats.estimate import Estimate, mean_over_runs
from cohortveil.stats.groups import Group, first_of_each_column
from cohortveil.stats.ranking import auprc, auroc

Run = tuple[BoolArray, FloatArray]
"""Which records were held back from a model, and its risk for every record."""

BINS = 10
GROUPS_PER_COLUMN = 8
DECISION_THRESHOLDS = (0.01, 0.02, 0.03, 0.05, 0.075, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5)


@dataclass(frozen=True, eq=False)
class Predictions:
    """Held-back records and one run's risks for them, or those of several runs end to end."""

    resampler: Resampler
    patients: IntArray
    labels: BoolArray
    risks: FloatArray

    @classmethod
    def pooled(cls, runs: Sequence["Predictions"]) -> "Predictions":
        return cls(
            runs[0].resampler,
            np.concatenate([run.patients for run in runs]),
            np.concatenate([run.labels for run in runs]),
            np.concatenate([run.risks for run in runs]),
        )

    def take(self, rows: BoolArray) -> "Predictions":
        return Predictions(self.resampler, self.patients[rows], self.labels[rows], self.risks[rows])

    @property
    def patient_count(self) -> int:
        return int(np.count_nonzero(np.bincount(self.patients)))

    def mean(self, values: FloatArray | BoolArray) -> Estimate:
        return self.resampler.mean(self.patients, values)

    def auroc(self) -> Estimate:
        return auroc(self.resampler, self.patients, self.labels, self.risks)

    def auprc(self) -> Estimate:
        return auprc(self.resampler, self.patients, self.labels, self.risks)

    def accuracy(self) -> Estimate:
        return self.mean((self.risks > 0.5) == self.labels)

    def f1(self) -> Estimate:
        flagged = self.risks > 0.5
        found = self.resampler.total(self.patients, flagged & self.labels)
        return found / self.resampler.total(self.patients, 0.5 * flagged + 0.5 * self.labels)

    def brier(self) -> Estimate:
        return self.mean((self.risks - self.labels) ** 2)

    def log_loss(self) -> Estimate:
        of_truth = np.where(self.labels, self.risks, 1 - self.risks)
        return self.mean(-np.log(np.maximum(of_truth, np.finfo(np.float64).eps)))

    def ece(self) -> Estimate:
        """Expected calibration error, over bins of equal width."""
        bins = np.minimum(self.risks * BINS, BINS - 1).astype(int)
        first, *rest = (
            abs(self.resampler.total(part.patients, part.risks - part.labels))
            for part in (self.take(bins == index) for index in np.unique(bins))
        )
        return sum(rest, first) / self.resampler.total(self.patients)


def measure_utility(
    labels: BoolArray,
    patients: IntArray,
    runs: Sequence[Run],
    resampler: Resampler,
    groups: Sequence[Group] = (),
) -> Findings:
    """Discrimination, calibration and net benefit, beside a model with no skill."""
    everyone = _held_back(resampler, patients, labels, runs)
    if not everyone:
        return Findings()
    pooled = Predictions.pooled(everyone)
    constant = [replace(run, risks=np.full(len(run.risks), run.labels.mean())) for run in everyone]
    measures = [
        *_headline(everyone, method=None),
        *_headline(constant, method="no_skill"),
        pooled.mean(pooled.risks).measure("utility", "mean_risk"),
        pooled.mean(pooled.labels).measure("utility", "prevalence"),
        Measure("utility", "constant", int(all(np.ptp(run.risks) < 1e-9 for run in everyone))),
        *_reliability(pooled),
        *_decision_curve(pooled),
    ]
    for group in _largest(groups):
        part = _held_back(*resampler.among(patients[group.rows]), labels, runs, group.rows)
        if part:
            for metric, estimate in _auroc_and_brier(part).items():
                measures.append(estimate.measure("utility", metric, **_about(group, part)))
    return Findings(tuple(measures))


def measure_utility_change(
    labels: BoolArray,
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
        ours, theirs = (_held_back(*among, labels, side, rows) for side in sides)
        if ours:
            baseline = _auroc_and_brier(theirs)
            fields = {} if group is None else _about(group, ours)
            for metric, estimate in _auroc_and_brier(ours).items():
                change = estimate - baseline[metric]
                measures.append(change.measure("utility", f"{metric}_change", **fields))
    return Findings(tuple(measures))


def _held_back(
    resampler: Resampler,
    patients: IntArray,
    labels: BoolArray,
    runs: Sequence[Run],
    rows: IntArray | slice = slice(None),
) -> list[Predictions]:
    """Each run's predictions for `rows`, or none if they would describe too few patients."""
    parts = [
        Predictions(resampler, patients, labels[rows], risks[rows].astype(float)).take(scored[rows])
        for scored, risks in runs
    ]
    if Predictions.pooled(parts).patient_count < SMALLEST_NAMED_GROUP:
        return []
    return [part for part in parts if len(part.labels)]


def _largest(groups: Sequence[Group]) -> list[Group]:
    by_size = sorted(groups, key=lambda group: -len(group.rows))
    kept = first_of_each_column(by_size, GROUPS_PER_COLUMN)
    return [group for group in groups if group in kept]


def _about(group: Group, runs: Sequence[Predictions]) -> dict[str, Any]:
    patients = Predictions.pooled(runs).patient_count
    return {"group": group.name, "details": {"column": group.column, "patients": patients}}


def _auroc_and_brier(runs: Sequence[Predictions]) -> dict[str, Estimate]:
    return {
        "auroc": mean_over_runs([run.auroc() for run in runs]),
        "brier": Predictions.pooled(runs).brier(),
    }


def _headline(runs: Sequence[Predictions], method: str | None) -> Iterator[Measure]:
    # Ranks and calibration belong to one model. Sums over records can be taken across runs.
    pooled = Predictions.pooled(runs)
    estimates = {
        **_auroc_and_brier(runs),
        "auprc": mean_over_runs([run.auprc() for run in runs]),
        "accuracy": pooled.accuracy(),
        "f1": pooled.f1(),
        "log_loss": pooled.log_loss(),
        "ece": mean_over_runs([run.ece() for run in runs]),
    }
    for metric, estimate in estimates.items():
        yield estimate.measure("utility", metric, method=method)


def _reliability(pooled: Predictions) -> Iterator[Measure]:
    """The observed rate in each tenth of the risks, which for a rare outcome crowd near zero."""
    bins = np.searchsorted(np.quantile(pooled.risks, np.arange(1, BINS) / BINS), pooled.risks)
    for index in range(BINS):
        part = pooled.take(bins == index)
        if part.patient_count >= SMALLEST_NAMED_GROUP:
            details = {"predicted": float(part.risks.mean()), "patients": part.patient_count}
            yield part.mean(part.labels).measure("utility", "reliability", details=details)


def _decision_curve(pooled: Predictions) -> Iterator[Measure]:
    """True positives per record, less false ones at the odds at which one would treat."""
    records = pooled.resampler.total(pooled.patients)
    for threshold in DECISION_THRESHOLDS:
        treated = pooled.take(pooled.risks >= threshold)
        if 0 < treated.patient_count < SMALLEST_NAMED_GROUP:
            continue
        gains = (treated.labels - threshold) / (1 - threshold)
        benefit = pooled.resampler.total(treated.patients, gains) / records
        treat_all = float(pooled.labels.mean() - threshold) / (1 - threshold)
        details = {"threshold": threshold, "treat_all": treat_all}
        yield benefit.measure("utility", "net_benefit", details=details)
