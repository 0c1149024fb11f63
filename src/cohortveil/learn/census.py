"""Histograms under differential privacy: all that is learned of the data besides gradients.

One record of each unit is counted, so a unit adds 1 to at most one cell of each histogram. With
noise of `noise * sqrt(total_weight / weight)` on each, the histograms together are one Gaussian
mechanism with that `noise`, even though later ones are chosen by looking at earlier ones.
"""

import math
from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy import ndimage, special

from cohortveil.arrays import FloatArray, IntArray
from cohortveil.learn.guarantee import GROUP_SIZES
from cohortveil.learn.randomness import Randomness

_MANTISSA_BITS = 23
_BITS_PER_LEVEL = 3
_CHILDREN = np.arange(1 << _BITS_PER_LEVEL, dtype=np.uint32)
_SMALLEST, _LARGEST = 2.0**-40, 2.0**50
_OCTAVES = np.concatenate([sign * 2.0 ** np.arange(-40, 51) for sign in (1, -1)])
_OCTAVE_CELLS = _OCTAVES.astype(np.float32).view(np.uint32) >> _MANTISSA_BITS


@dataclass(frozen=True, eq=False)
class Distribution:
    """Estimated counts of a number's values, in ascending order, and of its blanks."""

    points: FloatArray
    counts: FloatArray
    blanks: float


class Census:
    """A budget of noisy histograms. With no noise they are exact."""

    def __init__(self, noise: float, total_weight: float, randomness: Randomness) -> None:
        self.deviation = noise * math.sqrt(total_weight)
        """Of the noise on a histogram of weight 1."""
        self._weight_left = total_weight * (1 + 1e-12)
        self._randomness = randomness

    def noisy(self, counts: FloatArray | IntArray, weight: float = 1.0) -> FloatArray:
        """Spend `weight` on one histogram. Rounding hides the noise's floating-point pattern."""
        self._weight_left -= weight
        if self._weight_left < 0:
            raise RuntimeError("More histograms were asked for than were paid for.")
        noise = self._randomness.normal(len(counts)).astype(np.float64)
        return np.round(counts + self.deviation / math.sqrt(weight) * noise)

    def declared(
        self, keys: pl.Series, counts: IntArray, candidates: list[str | None]
    ) -> dict[str | None, float]:
        """Counts of keys that were listed in advance, so that naming them costs nothing."""
        totals = _totals(keys, counts)
        noisy = self.noisy(np.array([totals.get(key, 0) for key in candidates]))
        return dict(zip(candidates, np.maximum(noisy, 0).tolist(), strict=True))

    def frequent(self, keys: pl.Series, counts: IntArray, delta: float) -> dict[str | None, float]:
        """Counts of the keys that are common enough to be named.

        Only keys that were counted are candidates. The chance of naming any key that only the
        added units have is at most `delta`, for one unit and for every group size that is reported.
        """
        totals = _totals(keys, counts)
        noisy = self.noisy(np.array(list(totals.values())))
        threshold = 0.0
        if self.deviation:
            group = max(GROUP_SIZES)
            threshold = group + 0.5 - self.deviation * special.ndtri(delta / group)
        named = zip(totals, noisy.tolist(), strict=True)
        return {key: count for key, count in named if count > threshold}

    def distribution(self, numbers: FloatArray, counts: IntArray, levels: int) -> Distribution:
        """Spend `levels` histograms on a fixed tree: powers of two, then eighths of each cell.

        The cells are the leading bits of a float32, so no cell's edge depends on the data.
        """
        blank, zero = np.isnan(numbers), np.abs(numbers) < _SMALLEST
        inside = ~blank & ~zero
        bits = np.clip(numbers[inside], -_LARGEST, _LARGEST).astype(np.float32).view(np.uint32)
        octaves = _cell_counts(bits >> _MANTISSA_BITS, counts[inside], _OCTAVE_CELLS)
        noisy = self.noisy(np.append(octaves, [counts[zero].sum(), counts[blank].sum()]))
        zeros, blanks = np.where(noisy[-2:] > 2 * self.deviation, noisy[-2:], 0)
        # Most octaves are empty, so a faint one counts only in a run that holds a clear one.
        faint = noisy[:-2] > 0.75 * self.deviation
        found = ndimage.binary_propagation(noisy[:-2] > 3.5 * self.deviation, mask=faint)
        cells, masses, shift = _OCTAVE_CELLS[found], noisy[:-2][found], _MANTISSA_BITS
        edges, weights = [np.zeros(1, np.uint32)], [np.array([zeros])]
        for _ in range(levels - 1):
            shift -= _BITS_PER_LEVEL
            children = (cells[:, None] << _BITS_PER_LEVEL | _CHILDREN).ravel()
            noisy = self.noisy(_cell_counts(bits >> shift, counts[inside], children))
            shares = _shared_out(masses, noisy.reshape(-1, len(_CHILDREN)), self.deviation).ravel()
            deeper = shares > self.deviation / 4
            edges.append(children[~deeper] << shift)
            weights.append(shares[~deeper])
            cells, masses = children[deeper], shares[deeper]
        points = np.concatenate([*edges, cells << shift]).view(np.float32).astype(np.float64)
        masses = np.concatenate([*weights, masses])
        order = np.argsort(points[masses > 0])
        return Distribution(points[masses > 0][order], masses[masses > 0][order], float(blanks))


def one_record_each(owners: IntArray, randomness: Randomness) -> tuple[IntArray, IntArray]:
    """A random row of each unit, chosen whatever the other units hold, and its count of rows."""
    order = np.argsort(owners, kind="stable")
    _, starts, sizes = np.unique(owners[order], return_index=True, return_counts=True)
    offsets = randomness.words(len(sizes)) % sizes.astype(np.uint64)
    return order[starts + offsets.astype(np.int64)], sizes


def _totals(keys: pl.Series, counts: IntArray) -> dict[str | None, int]:
    """The counted keys, in an order that other values of the column have no say in."""
    totals: dict[str | None, int] = {}
    for key, count in zip(keys.filter(counts > 0), counts[counts > 0].tolist(), strict=True):
        totals[key] = totals.get(key, 0) + count
    return dict(sorted(totals.items(), key=lambda item: (item[0] is None, item[0])))


def _cell_counts(cells: IntArray, counts: IntArray, wanted: IntArray) -> FloatArray:
    """The total count in each wanted cell. `wanted` is sorted."""
    places = np.searchsorted(wanted, cells)
    matched = np.append(wanted, -1)[places] == cells
    return np.bincount(places[matched], counts[matched], len(wanted)).astype(np.float64)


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
