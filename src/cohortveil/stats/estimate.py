"""A statistic with all that its bootstrap interval needs, and arithmetic that carries it along."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from cohortveil.arrays import FloatArray
from cohortveil.findings import Measure

TAIL = 0.025
"""The chance that the truth lies beyond one end of a 95% interval."""


@dataclass(frozen=True, eq=False)
class Estimate:
    """A smooth function of the patients' weights, evaluated at one and at every resample.

    Estimates from one resampler share their resamples, so a sum, difference or ratio of them is
    paired, whatever patients they have in common. What is undefined, such as 0 / 0, is NaN.
    """

    value: float
    replicates: FloatArray
    influence: FloatArray
    """The derivative by each patient's weight: the infinitesimal jackknife."""

    def __add__(self, other: "Estimate | float") -> "Estimate":
        if not isinstance(other, Estimate):
            return Estimate(self.value + other, self.replicates + other, self.influence)
        return Estimate(
            self.value + other.value,
            self.replicates + other.replicates,
            self.influence + other.influence,
        )

    def __sub__(self, other: "Estimate | float") -> "Estimate":
        return self + other * -1.0

    def __mul__(self, other: "Estimate | float") -> "Estimate":
        if not isinstance(other, Estimate):
            return Estimate(self.value * other, self.replicates * other, self.influence * other)
        return Estimate(
            self.value * other.value,
            self.replicates * other.replicates,
            self.influence * other.value + other.influence * self.value,
        )

    def __truediv__(self, other: "Estimate | float") -> "Estimate":
        return self * other**-1.0

    def __pow__(self, power: float) -> "Estimate":
        """A power of a positive statistic."""
        value = self.value if self.value > 0 else np.nan
        replicates = np.where(self.replicates > 0, self.replicates, np.nan)
        slope = power * value ** (power - 1)
        return Estimate(value**power, replicates**power, self.influence * slope)

    def __abs__(self) -> "Estimate":
        influence = self.influence * np.sign(self.value)
        return Estimate(abs(self.value), np.abs(self.replicates), influence)

    def interval(self) -> tuple[float, float]:
        """The 95% bias-corrected and accelerated (BCa) interval, widened to hold the value.

        Resamples in which the statistic is undefined, as with one outcome class, are left out.
        """
        replicates = self.replicates[np.isfinite(self.replicates)]
        if not (replicates.size and np.isfinite(self.value)):
            return np.nan, np.nan
        below = np.mean(replicates < self.value) + np.mean(replicates == self.value) / 2
        bias = scipy.special.ndtri(np.clip(below, 0.5 / replicates.size, 1 - 0.5 / replicates.size))
        squares = self.influence * self.influence
        spread = squares.sum() ** 1.5
        acceleration = squares @ self.influence / (6 * spread) if spread > 0 else 0.0
        shifted = bias + scipy.special.ndtri([TAIL, 1 - TAIL])
        low, high = np.quantile(
            replicates, scipy.special.ndtr(bias + shifted / (1 - acceleration * shifted))
        )
        return min(float(low), self.value), max(float(high), self.value)

    def measure(self, analysis: str, metric: str, **fields: Any) -> Measure:
        return Measure(analysis, metric, self.value, *self.interval(), **fields)


def mean_over_runs(runs: Sequence[Estimate]) -> Estimate:
    """The mean of the runs in which the statistic is defined.

    Runs share patients, so they are not independent samples. The mean is taken inside each
    resample, where a patient has one weight in all runs: repeating a run narrows nothing.
    """
    first, *rest = [run for run in runs if np.isfinite(run.value)] or runs
    return sum(rest, first) / (len(rest) + 1)
