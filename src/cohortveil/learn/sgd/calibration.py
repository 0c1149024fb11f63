"""Private Platt scaling (Platt, 1999), which undoes the bias that clipping leaves in answers."""

import math
from dataclasses import replace

import numpy as np

from cohortveil.arrays import FloatArray, IntArray
from cohortveil.learn.features.design import by_unit
from cohortveil.learn.features.encoding import Encoding
from cohortveil.learn.sgd.linear import clipped_total
from cohortveil.learn.sgd.optimizer import Tuning
from cohortveil.learn.sgd.plan import TrainingPlan
from cohortveil.outcomes.head import Errors, Head
from cohortveil.outcomes.task import Truth
from cohortveil.privacy.contributions import ContributionBound, Contributions
from cohortveil.privacy.histograms import NoisyHistograms
from cohortveil.privacy.noise import Randomness

_LOGIT_EDGES = np.arange(-12, 12.1, 0.5)
_HISTOGRAM_SHARE = 0.15
_STEPS = 24
_FEATURE_SPREAD = 0.7
_INTERCEPT_PRIOR, _SLOPE_PRIOR = 1.0, 0.3
"""How far from no change, as standard deviations, the right calibration is expected to be."""
_LEAST_SLOPE, _SMALL_ERROR = 0.1, 0.025


class _LineLearner:
    """Its parameters are the steps taken by a slope, the intercepts and the head's own."""

    def __init__(
        self,
        inputs: FloatArray,
        starts: IntArray,
        errors: Errors,
        start: FloatArray,
        rates: FloatArray,
    ) -> None:
        self._inputs, self._starts, self._errors = inputs, starts, errors
        self._start, self._rates = start, rates
        self.units, self.parameters = len(starts) - 1, np.zeros(len(start), np.float32)

    def line(self, trust: FloatArray | float = 1.0) -> list[FloatArray]:
        values = self._start + trust * self._rates * self.parameters
        return np.split(values, [1, 1 + self._inputs.shape[1]])

    def gradient_sum(self, batch: IntArray, clip: float | None) -> FloatArray:
        weight, biases, own = self.line()
        errors = self._errors(weight * self._inputs + biases, own)
        by_weight = np.einsum("ro,ro->r", errors[:, : len(biases)], self._inputs)
        return clipped_total(np.column_stack([by_weight, errors]), self._starts, clip or math.inf)


def calibrate(
    logits: FloatArray,
    truth: Truth,
    owners: IntArray,
    plan: TrainingPlan,
    encoding: Encoding,
    randomness: Randomness,
) -> Head:
    """Spend the plan's calibration mechanism on a histogram of the logits and a short DP-SGD.

    Neither samples, so in 1 / noise² they add up to exactly that one Gaussian mechanism. So few
    parameters need so little noise that the clipping norm can be wide enough to be nearly unbiased.
    """
    head, start = encoding.head, encoding.start
    noise = plan.calibration.noise if plan.calibration else 0.0
    logits = np.nan_to_num(logits).clip(-30, 30)
    rows = Contributions.drawn(owners, ContributionBound(), randomness).firsts
    histograms = NoisyHistograms(noise / math.sqrt(_HISTOGRAM_SHARE), 1, randomness)
    origin, spread, variances = head.frame(*_outline(logits[rows], histograms, encoding), start)
    scale, curvatures = spread / _FEATURE_SPREAD, variances * encoding.mean_records

    fit_noise = noise / math.sqrt(1 - _HISTOGRAM_SHARE)
    descent = replace(plan, sampling_rate=1.0, steps=_STEPS, noise=fit_noise * math.sqrt(_STEPS))
    clip = 1.6 * head.widest_error(start) * encoding.many_records**0.75
    # Where the noise is small even so, a wider clip leaves less bias.
    room = _SMALL_ERROR * plan.units * curvatures[0] / (fit_noise * clip) if noise else math.inf
    clip *= np.clip(room, 1, head.widening)
    # Steps shrink where the noise is large, so that each stays in the region where it is linear.
    errors = fit_noise * clip / (plan.units * curvatures)
    rates = 0.4 / curvatures / np.maximum(1.0, errors * math.sqrt(_STEPS))
    order, starts = by_unit(owners)
    unchanged = np.array([scale, *origin, *[0] * head.own_parameters])
    inputs = (logits[order] - origin) / scale
    learner = _LineLearner(inputs, starts, head.errors(truth[order]), unchanged, rates)
    momentum = 0.6 if room >= 1 else 0.0
    tuning = Tuning(1.0, clip if noise else None, momentum=momentum, average=0.75)
    descent.descend(learner, tuning, randomness)

    priors = [_FEATURE_SPREAD**2 * scale * _SLOPE_PRIOR, *[_INTERCEPT_PRIOR] * (len(errors) - 1)]
    (weight,), biases, own = learner.line(1 / (1 + (errors / priors) ** 2))
    slope = max(float(weight) / scale, _LEAST_SLOPE)
    return head.calibrated(slope, biases - slope * origin, own)


def _outline(
    logits: FloatArray, histograms: NoisyHistograms, encoding: Encoding
) -> tuple[float, float, float]:
    """The logits' centre and spread where outcomes are uncertain, and the outcomes' variance."""
    head, start = encoding.head, encoding.start
    bins = np.digitize(head.position(logits, start), _LOGIT_EDGES[1:])
    counts = histograms.noisy(np.bincount(bins, None, len(_LOGIT_EDGES)))
    if counts.max() < 4 * histograms.deviation():
        return float(head.position(np.array([start.logits]), start)[0]), 1.0, start.variance
    counts = np.where(counts > 2.5 * histograms.deviation(), counts, 0)
    middles = _LOGIT_EDGES + 0.25
    weights = counts * head.curvature(middles, start)
    centre = np.average(middles, weights=weights)
    spread = math.sqrt(np.average((middles - centre) ** 2, weights=weights))
    variance = max(weights.sum() / counts.sum(), start.variance / 2)
    return float(centre), max(spread, 0.4), float(variance)
