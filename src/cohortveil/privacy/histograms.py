"""Noisy histograms (Dwork et al., 2006), under the Gaussian mechanism.

One unit changes each histogram by at most 1 in L2. With noise of
`noise * sqrt(total_weight / weight)` on each, they are together one Gaussian mechanism with that
`noise`, even though later ones are chosen by looking at earlier ones.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cohortveil.arrays import BoolArray, FloatArray, IntArray
from cohortveil.privacy.contributions import ContributionBound, Tally
from cohortveil.privacy.mechanisms import GROUP_SIZES
from cohortveil.privacy.noise import Randomness

_MANTISSA_BITS = 23
_BITS_PER_LEVEL = 3
_CHILDREN = np.arange(1 << _BITS_PER_LEVEL, dtype=np.uint32)
_LIKELY, _SURE = 3.5, 4.6
"""In standard deviations of the noise. Of 182 empty octaves, one passes in 4% and in 0.04%."""
_SMALLEST, _LARGEST = 2.0**-40, 2.0**50
_OCTAVES = np.concatenate([sign * 2.0 ** np.arange(-40, 51) for sign in (1, -1)])
_OCTAVE_CELLS = _OCTAVES.astype(np.float32).view(np.uint32) >> _MANTISSA_BITS


@dataclass(frozen=True, eq=False)
class Distribution:
    """Estimated counts of a number's values, in ascending order, and of its blanks."""

    points: FloatArray
    counts: FloatArray
    blanks: float


class NoisyHistograms:
    """A budget of noisy histograms. With no noise they are exact."""

    def __init__(self, noise: float, total_weight: float, randomness: Randomness) -> None:
        self._deviation = noise * math.sqrt(total_weight)
        self._weight_left = total_weight * (1 + 1e-12)
        self._randomness = randomness

    def deviation(self, weight: float = 1.0) -> float:
        """The standard deviation of the noise on a histogram of this weight."""
        return self._deviation / math.sqrt(weight)

    def noisy(self, counts: FloatArray | IntArray, weight: float = 1.0) -> FloatArray:
        """Spend `weight` on one histogram. Rounding hides the noise's floating-point pattern."""
        self._weight_left -= weight
        if self._weight_left < 0:
            raise RuntimeError("More histograms were asked for than were paid for.")
        return np.round(counts + self.deviation(weight) * self._normal(len(counts)))

    def _normal(self, count: int) -> FloatArray:
        return self._randomness.normal(count).astype(np.float64)

    def declared(self, tally: Tally, candidates: Sequence[str | None], weight: float) -> Tally:
        """Counts of keys that were listed in advance, so that naming them costs nothing."""
        noisy = self.noisy(np.array([tally.get(key, 0) for key in candidates]), weight)
        return dict(zip(candidates, np.maximum(noisy, 0).tolist(), strict=True))

    def frequent(
        self, tally: Tally, bound: ContributionBound, delta: float, weight: float
    ) -> Tally:
        """Counts of the keys that are common enough to be named.

        An added unit, or a reported group of records, brings few keys of its own, and each has
        little weight. The chance that any of them passes the threshold is at most `delta`.
        """
        from scipy import special

        if not self._deviation:
            return tally
        sigmas = -special.ndtri(delta / bound.records)
        threshold = max(GROUP_SIZES) + 0.5 + sigmas * self.deviation(weight)
        noisy = zip(tally, self.noisy(np.array(list(tally.values())), weight).tolist(), strict=True)
        return {key: count for key, count in noisy if count > threshold}

    def distribution(
        self, numbers: FloatArray, counts: IntArray, weights: Sequence[float]
    ) -> Distribution:
        """Spend a histogram on each level of a fixed tree: powers of two, then eighths of cells.

        The cells are the leading bits of a float32, so no cell's edge depends on the data.
        `counts` must count one record of each unit.
        """
        blank, zero = np.isnan(numbers), np.abs(numbers) < _SMALLEST
        inside = ~blank & ~zero
        bits = np.clip(numbers[inside], -_LARGEST, _LARGEST).astype(np.float32).view(np.uint32)
        octaves = _cell_counts(bits >> _MANTISSA_BITS, counts[inside], _OCTAVE_CELLS)
        noisy = self.noisy(
            np.append(octaves, [counts[zero].sum(), counts[blank].sum()]), weights[0]
        )
        deviation = self.deviation(weights[0])
        zeros, blanks = np.where(noisy[-2:] > 2 * deviation, noisy[-2:], 0)
        found = _occupied(noisy[:-2] / deviation) if deviation else noisy[:-2] > 0
        cells, masses, shift = _OCTAVE_CELLS[found], noisy[:-2][found], _MANTISSA_BITS
        leaves: list[IntArray] = [np.zeros(1, np.uint32)]
        leaf_masses = [np.array([zeros])]
        for weight in weights[1:]:
            shift, deviation = shift - _BITS_PER_LEVEL, self.deviation(weight)
            children = (cells[:, None] << _BITS_PER_LEVEL | _CHILDREN).ravel()
            noisy = self.noisy(_cell_counts(bits >> shift, counts[inside], children), weight)
            shares = _shared_out(masses, noisy.reshape(-1, len(_CHILDREN)), deviation).ravel()
            deeper = shares > deviation / 4
            leaves.append(children[~deeper] << shift)
            leaf_masses.append(shares[~deeper])
            cells, masses = children[deeper], shares[deeper]
        points = np.concatenate([*leaves, cells << shift]).view(np.float32).astype(np.float64)
        masses = np.concatenate([*leaf_masses, masses])
        order = np.argsort(points[masses > 0])
        return Distribution(points[masses > 0][order], masses[masses > 0][order], float(blanks))


def _occupied(sigmas: FloatArray) -> BoolArray:
    """Which octaves hold values. Most are empty, and a false one far out would ruin any scale.

    So a faint one counts only in a run with a clear one, or with four that are clear together.
    """
    from scipy import ndimage

    by_sign = sigmas.reshape(2, -1)
    together = ndimage.uniform_filter1d(by_sign, 4, mode="constant") * 2
    strength = np.maximum(by_sign, np.minimum(together, by_sign * _SURE))
    clear = strength >= min(max(strength.max(), _LIKELY), _SURE)
    near = ndimage.binary_dilation(clear.any(axis=0), iterations=3)
    clear |= near & (by_sign > _LIKELY)
    return np.asarray(ndimage.binary_propagation(clear.ravel(), mask=sigmas > 0.75))


def _cell_counts(cells: IntArray, counts: IntArray, wanted: IntArray) -> FloatArray:
    """The total count in each wanted cell. `wanted` is sorted."""
    places = np.searchsorted(wanted, cells)
    is_wanted = np.append(wanted, -1)[places] == cells
    return np.bincount(places[is_wanted], counts[is_wanted], len(wanted)).astype(np.float64)


def _shared_out(masses: FloatArray, noisy: FloatArray, deviation: float) -> FloatArray:
    """Split each cell's mass among its children: evenly, unless their counts clearly differ."""
    width = noisy.shape[1]
    contrast = noisy - noisy.mean(axis=1, keepdims=True)
    trust = 1 - width * deviation**2 / np.maximum((contrast**2).sum(axis=1, keepdims=True), 1e-9)
    shares = masses[:, None] / width + np.maximum(trust, 0) * contrast
    # Beside a clear peak, what is left in the other children is mostly noise.
    floor = np.where(shares.max(axis=1, keepdims=True) > 4 * deviation, deviation, 0.0)
    shares = np.where(shares > floor, shares, 0.0)
    scaled: FloatArray = shares * (masses / shares.sum(axis=1))[:, None]
    return scaled
