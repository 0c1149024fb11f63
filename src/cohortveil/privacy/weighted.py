"""Noisy sums over records that carry weights, so that no record has to be left out."""

from collections.abc import Sequence
from statistics import NormalDist

import numpy as np

from cohortveil.arrays import FloatArray
from cohortveil.privacy.contributions import Tally
from cohortveil.privacy.histograms import NoisyHistograms
from cohortveil.privacy.mechanisms import GROUP_SIZES, Gaussian, ThresholdedGaussian
from cohortveil.privacy.noise import Randomness


class NoisySums(NoisyHistograms):
    """All that one mechanism may release. One unit moves each sum by at most 1 in L2.

    Weights may be chosen by looking at earlier sums, as long as their total is fixed (Smith and
    Thakurta, 2022). The thresholds' delta is shared out in proportion to the same weights.
    """

    def __init__(
        self, mechanism: Gaussian | ThresholdedGaussian, total_weight: float, randomness: Randomness
    ) -> None:
        super().__init__(mechanism.noise, total_weight, randomness)
        self._delta_per_weight = mechanism.threshold_delta / total_weight

    def _normal(self, count: int) -> FloatArray:
        return self._randomness.double_normal(count)

    def threshold(self, weight: float, reach: float = 1.0) -> float:
        """It allows for the largest group of records whose epsilon is reported."""
        group = max(GROUP_SIZES)
        chance = self._delta_per_weight * weight / (group * reach)
        return group + 1.5 - NormalDist().inv_cdf(chance) * self.deviation(weight)

    def selected(
        self, tally: Tally, public: Sequence[str | None], weight: float, reach: float = 1.0
    ) -> dict[str | None, float]:
        """Noisy counts of the public keys, and then of the others that may be named, by their text.

        A unit's weights sum to at most `reach`, over any number of keys. A key whose count is
        below 1 is a candidate only by that chance. So on average a unit brings at most `reach` new
        candidates, and each has too low a count to pass, but for a chance that delta covers.
        """
        keys = [*public, *sorted(tally.keys() - set(public), key=str)]
        counts = np.array([tally.get(key, 0.0) for key in keys])
        noisy, is_candidate = (
            self.noisy(counts, weight),
            self._randomness.uniform(len(keys)) <= counts,
        )
        kept = is_candidate & (noisy > self.threshold(weight, reach))
        kept[: len(public)] = True
        return {keys[place]: float(noisy[place]) for place in np.flatnonzero(kept)}
