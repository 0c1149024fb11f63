"""Measures of risks against what happened, each with its interval."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from cohortveil.arrays import BoolArray, FloatArray, IntArray
from cohortveil.findings import SMALLEST_NAMED_GROUP, Measure
from cohortveil.stats.bootstrap import Resampler
from cohortveil.stats.estimate import Estimate, mean_over_runs
from cohortveil.stats.ranking import auprc, auroc, weighted_auroc

_Row = tuple[str, Estimate, dict[str, Any]]
BINS = 10
_NEWTON_STEPS = 30
DECISION_THRESHOLDS = (0.01, 0.02, 0.03, 0.05, 0.075, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5)


@dataclass(frozen=True, eq=False)
class Predictions:
    """Held-back records and one run's risks for them, or those of several runs end to end."""

    resampler: Resampler
    patients: IntArray
    labels: BoolArray
    risks: FloatArray
    weights: FloatArray | None = None
    """Under censoring, how many records each stands for. They are taken as known."""

    @classmethod
    def pooled(cls, runs: Sequence["Predictions"]) -> "Predictions":
        return cls(
            runs[0].resampler,
            np.concatenate([run.patients for run in runs]),
            np.concatenate([run.labels for run in runs]),
            np.concatenate([run.risks for run in runs]),
            np.concatenate(weights)
            if (weights := [it.weights for it in runs if it.weights is not None])
            else None,
        )

    def take(self, rows: BoolArray) -> "Predictions":
        weights = None if self.weights is None else self.weights[rows]
        parts = self.patients[rows], self.labels[rows], self.risks[rows], weights
        return Predictions(self.resampler, *parts)

    @property
    def patient_count(self) -> int:
        return int(np.count_nonzero(np.bincount(self.patients)))

    @property
    def _weights(self) -> FloatArray:
        return np.ones(len(self.labels)) if self.weights is None else self.weights

    def total(self, values: FloatArray | BoolArray | float) -> Estimate:
        return self.resampler.total(self.patients, self._weights * values)

    def mean(self, values: FloatArray | BoolArray) -> Estimate:
        return self.total(values) / self.total(1.0)

    def calibration_line(self) -> tuple[Estimate, Estimate]:
        """The slope of the outcome on the risks' logits, and the intercept at a slope of 1."""
        logits = scipy.special.logit(self.risks.clip(1e-9, 1 - 1e-9))
        ones, centred = np.ones(len(logits)), logits - logits.mean()
        slope = self._coefficient(np.array([centred, ones]), 0 * logits)
        return slope, self._coefficient(ones[None], logits)

    def _coefficient(self, inputs: FloatArray, offsets: FloatArray) -> Estimate:
        """The first of a logistic regression, by Newton's method. Undefined if that diverges."""
        weights, fitted = self._weights, np.zeros(len(inputs))
        for _ in range(_NEWTON_STEPS):
            risks = scipy.special.expit(offsets + fitted @ inputs)
            curvature = (inputs * (weights * risks * (1 - risks))) @ inputs.T
            if not np.linalg.det(curvature) > 1e-9:
                break
            errors = weights * (self.labels - risks)
            step = np.linalg.solve(curvature, inputs @ errors)
            fitted += step / max(1, np.abs(step).max() / 2)
            if np.abs(step).max() < 1e-6:
                influence = np.linalg.inv(curvature)[0] @ inputs * errors
                return self.resampler.linearized(self.patients, fitted[0], influence)
        return self.resampler.undefined()

    def auroc(self) -> Estimate:
        if self.weights is not None:
            parts = self.patients, self.labels, self.risks, self.weights
            return weighted_auroc(self.resampler, *parts)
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


def auroc_and_brier(runs: Sequence[Predictions]) -> dict[str, Estimate]:
    return {
        "auroc": mean_over_runs([run.auroc() for run in runs]),
        "brier": Predictions.pooled(runs).brier(),
    }


def calibration_measures(
    runs: Sequence[Predictions],
    method: str | None = None,
    of: str | None = None,
    more: Mapping[str, Estimate] | None = None,
) -> Iterator[Measure]:
    """How well risks match rates. `of` names the class or the horizon, which `method` says."""
    pooled, about = Predictions.pooled(runs), {"of": of} if method else {}
    slopes, intercepts = zip(*(run.calibration_line() for run in runs), strict=True)
    estimates = {
        **(more or {}),
        "mean_risk": pooled.resampler.mean(pooled.patients, pooled.risks),
        "prevalence": pooled.mean(pooled.labels),
        "calibration_slope": mean_over_runs(slopes),
        "calibration_intercept": mean_over_runs(intercepts),
    }
    rows = [(metric, estimate, dict[str, Any]()) for metric, estimate in estimates.items()]
    for metric, estimate, details in (*rows, *_reliability(pooled), *_decision_curve(pooled)):
        yield estimate.measure("utility", metric, method=method, details=details | about)


def tenths(scores: FloatArray) -> Iterator[BoolArray]:
    bins = np.searchsorted(np.quantile(scores, np.arange(1, BINS) / BINS), scores)
    return (bins == index for index in range(BINS))


def _reliability(pooled: Predictions) -> Iterator[_Row]:
    """The observed rate in each tenth of the risks, which for a rare outcome crowd near zero."""
    for part in map(pooled.take, tenths(pooled.risks)):
        if part.patient_count >= SMALLEST_NAMED_GROUP:
            details = {"predicted": float(part.risks.mean()), "patients": part.patient_count}
            yield "reliability", part.mean(part.labels), details


def _decision_curve(pooled: Predictions) -> Iterator[_Row]:
    """True positives per record, less false ones at the odds at which one would treat."""
    records, rate = pooled.total(1.0), pooled.mean(pooled.labels).value
    for threshold in DECISION_THRESHOLDS:
        treated = pooled.take(pooled.risks >= threshold)
        if 0 < treated.patient_count < SMALLEST_NAMED_GROUP:
            continue
        benefit = treated.total((treated.labels - threshold) / (1 - threshold)) / records
        details = {"threshold": threshold, "treat_all": (rate - threshold) / (1 - threshold)}
        yield "net_benefit", benefit, details
