"""Private Platt scaling (Platt, 1999), which undoes the bias that clipping leaves in risks."""

import math
from dataclasses import replace

import numpy as np
from scipy import sparse, special

from cohortveil.arrays import BoolArray, FloatArray, IntArray
from cohortveil.learn.features.design import Design, Examples
from cohortveil.learn.features.encoding import Encoding
from cohortveil.learn.sgd.linear import LinearLearner
from cohortveil.learn.sgd.optimizer import Tuning
from cohortveil.learn.sgd.plan import TrainingPlan
from cohortveil.privacy.contributions import ContributionBound, Contributions
from cohortveil.privacy.histograms import NoisyHistograms
from cohortveil.privacy.noise import Randomness
from cohortveil.settings import Settings

_LOGIT_EDGES = np.arange(-12, 12.1, 0.5)
_HISTOGRAM_SHARE = 0.15
_STEPS = 24
_FEATURE_SPREAD = 0.7
_INTERCEPT_PRIOR, _SLOPE_PRIOR = 1.0, 0.3
"""How far from no change, as standard deviations, the right calibration is expected to be."""
_LEAST_SLOPE = 0.1


class Calibration(Settings):
    slope: float = 1.0
    intercept: float = 0.0

    def risks(self, logits: FloatArray) -> FloatArray:
        risks: FloatArray = special.expit(self.slope * logits + self.intercept)
        return risks


def calibrate(
    logits: FloatArray,
    labels: BoolArray,
    owners: IntArray,
    plan: TrainingPlan,
    encoding: Encoding,
    randomness: Randomness,
) -> Calibration:
    """Spend the plan's calibration mechanism on a histogram of the logits and a short DP-SGD.

    Neither samples, so in 1 / noise² they add up to exactly that one Gaussian mechanism. Two
    parameters need so little noise that the clipping norm can be wide enough to be nearly unbiased.
    """
    noise = plan.calibration.noise if plan.calibration else 0.0
    logits = np.nan_to_num(logits).clip(-30, 30)
    rows = Contributions.drawn(owners, ContributionBound(), randomness).firsts
    histograms = NoisyHistograms(noise / math.sqrt(_HISTOGRAM_SHARE), 1, randomness)
    centre, spread, variance = _outline(logits[rows], histograms, encoding)
    scale = spread / _FEATURE_SPREAD
    design = Design((logits[:, None] - centre) / scale, sparse.csr_array((len(logits), 0)))
    learner = LinearLearner(Examples.grouped(design, labels, owners))
    unchanged = np.array([scale, centre])
    learner.parameters[:] = unchanged

    fit_noise = noise / math.sqrt(1 - _HISTOGRAM_SHARE)
    descent = replace(plan, sampling_rate=1.0, steps=_STEPS, noise=fit_noise * math.sqrt(_STEPS))
    clip, curvature = 1.6 * encoding.many_records**0.75, variance * encoding.mean_records
    # Steps shrink where the noise is large, so that each stays in the region where it is linear.
    error = fit_noise * clip / (plan.units * curvature)
    rate = 0.4 / curvature / max(1.0, error * math.sqrt(_STEPS))
    tuning = Tuning(rate, clip=clip if noise else None, average=0.75)
    descent.descend(learner, tuning, randomness)

    trust = 1 / (
        1 + (error / np.array([_FEATURE_SPREAD**2 * scale * _SLOPE_PRIOR, _INTERCEPT_PRIOR])) ** 2
    )
    weight, bias = unchanged + trust * (learner.parameters - unchanged)
    slope = max(weight / scale, _LEAST_SLOPE)
    return Calibration(slope=float(slope), intercept=float(bias - slope * centre))


def _outline(
    logits: FloatArray, histograms: NoisyHistograms, encoding: Encoding
) -> tuple[float, float, float]:
    """The logits' centre and spread where outcomes are uncertain, and the outcomes' variance."""
    counts = histograms.noisy(
        np.bincount(np.digitize(logits, _LOGIT_EDGES[1:]), None, len(_LOGIT_EDGES))
    )
    rate = encoding.positive_rate
    if counts.max() < 4 * histograms.deviation():
        return math.log(rate / (1 - rate)), 1.0, rate * (1 - rate)
    counts = np.where(counts > 2.5 * histograms.deviation(), counts, 0)
    middles = _LOGIT_EDGES + 0.25
    weights = counts * special.expit(middles) * special.expit(-middles)
    centre = np.average(middles, weights=weights)
    spread = math.sqrt(np.average((middles - centre) ** 2, weights=weights))
    variance = max(weights.sum() / counts.sum(), rate * (1 - rate) / 2)
    return float(centre), max(spread, 0.4), float(variance)
