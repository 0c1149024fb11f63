"""The distribution of whole numbers, from noisy histograms whose bins follow the earlier ones."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cohortveil.arrays import BoolArray, FloatArray
from cohortveil.synthesis.columns.curve import Curve, Histogram
from cohortveil.synthesis.columns.marginal import clearest_run
from cohortveil.synthesis.naming import CLEAR

_FAINT = 0.75
_FEW_VALUES = 16
_MOST_PARTS = 16
_MOST_BINS = 400


@dataclass(frozen=True, eq=False)
class Density:
    """Estimated counts between edges, each with its variance. Bins with no count are closed."""

    edges: FloatArray
    counts: FloatArray
    variances: FloatArray
    histograms: tuple[Histogram, ...]

    @classmethod
    def first(cls, edges: FloatArray, noisy: FloatArray, deviation: float) -> "Density":
        """Of bins that were fixed in advance. If they are many, most are empty."""
        found = standing_out(noisy / deviation, edges, CLEAR if len(noisy) > 20 else 2.5)
        # In a small cohort, a skewed number is spread so thin that no one bin stands out.
        for side in filter(np.any, (edges[:-1] < 0, edges[:-1] >= 0)):
            scores = noisy[side] / deviation
            found[side] |= clearest_run(scores, CLEAR + 1) & (scores > _FAINT)
        variances = np.full(len(noisy), deviation**2)
        return cls(
            edges, np.where(found, noisy, 0), variances, (Histogram(edges, noisy, deviation),)
        )

    def finer_edges(self, deviation: float) -> FloatArray:
        """Bins that would each hold a few deviations, if the counts were spread evenly."""
        least = max(5.0 * deviation, self.counts.sum() / _MOST_BINS)
        return self._divided(np.round(self.counts / least).clip(1, _MOST_PARTS))

    def updated(self, edges: FloatArray, noisy: FloatArray, deviation: float) -> "Density":
        """With a histogram on finer edges, as far as it differs clearly from a smooth curve."""
        parents = np.searchsorted(self.edges, edges[:-1], side="right") - 1
        parts = np.bincount(parents)

        def totals(values: FloatArray | BoolArray) -> FloatArray:
            return np.bincount(parents, values).astype(np.float64)

        gain = self.variances / (self.variances + parts * deviation**2) * (self.counts > 0)
        counts = np.maximum(self.counts + gain * (totals(noisy) - self.counts), 0)
        # A run of bins that a fresh count does not bear out was noise.
        runs = np.cumsum(self.counts == 0) * 2 + (self.counts > 0)
        fresh = np.bincount(runs[parents], noisy) / np.sqrt(np.bincount(runs[parents]).clip(1))
        is_main = runs == np.bincount(runs, self.counts).argmax()
        counts *= is_main | (fresh[runs] > 2 * deviation)
        smooth = self._shares(edges) * counts[parents]
        contrast = noisy - smooth - (totals(noisy - smooth) / parts)[parents]
        trust = (1 - (parts - 1) * deviation**2 / np.maximum(totals(contrast**2), 1e-9)).clip(0)
        finer = np.maximum(smooth + trust[parents] * contrast, 0)
        # Beside a clear peak, what is left in the other parts is mostly noise.
        found = standing_out(noisy * (counts[parents] > 0) / deviation, edges, 2.5)
        finer[(trust > 0.6)[parents] & (totals(found) > 0)[parents] & ~found] = 0
        finer *= (counts / np.maximum(totals(finer), 1e-9))[parents]
        variances = np.where(parts > 1, deviation**2, self.variances * (1 - gain))[parents]
        # A faint bin at either end has now been counted twice, and may prove to be empty.
        finer[~_between_outermost(finer > np.sqrt(variances))] = 0
        return Density(
            edges, finer, variances, (*self.histograms, Histogram(edges, noisy, deviation))
        )

    def quantile_edges(self, deviation: float) -> FloatArray:
        """A few bins that are each well filled, and narrow toward the tails."""
        edges, counts = self._smoothed(self.histograms)
        bins = int(np.clip(1.3 * np.sqrt(counts.sum() / deviation), 2, 40))
        ranks = (1 - np.cos(np.linspace(0, np.pi, bins + 1)[1:-1])) / 2
        below = np.cumsum(counts)
        places = np.searchsorted(below, below[-1] * ranks)
        # A value that fills a bin alone gets one.
        is_spike = counts > below[-1] / bins
        return np.unique([*edges[[0, -1]], *edges[places + 1], *edges[:-1][is_spike]])

    def recounted(self, last: Histogram) -> tuple[FloatArray, FloatArray]:
        """Fine edges and their counts, scaled toward a last histogram on any edges."""
        edges, counts = self._smoothed((*self.histograms, last))
        bins = np.searchsorted(last.edges, edges[:-1], side="right") - 1
        sums = np.bincount(bins, counts)
        growth = last.noisy[sums > 0].sum().clip(sums.sum() / 2) / max(sums.sum(), 1)
        counts, sums = counts * growth, sums * growth
        gaps = (last.noisy - sums) * (sums > 0)
        by_noise = np.count_nonzero(sums) * last.deviation**2
        gain = max(0.4, 1 - by_noise / max(gaps @ gaps, 1e-9))
        # A clear count stands, such as a spike that the smoothing had spread over its neighbours.
        most = np.where(gaps > CLEAR * last.deviation, np.inf, 3)
        return edges, counts * (1 + gain * gaps / np.maximum(sums, 1e-9)).clip(0, most)[bins]

    def _smoothed(self, histograms: Sequence[Histogram]) -> tuple[FloatArray, FloatArray]:
        """Finer edges and their counts: those of a curve, as far as the histograms allow one."""
        edges, curve = self._divided(np.full(len(self.counts), 8)), self._curve(histograms)
        edges = np.unique([*edges, *histograms[-1].edges, *(curve.edges() if curve else ())])
        parents = np.searchsorted(self.edges, edges[:-1], side="right") - 1
        counts = self._shares(edges) * self.counts[parents]
        if curve:
            is_curved = edges[:-1] >= curve.low
            curved = curve.shares(edges) * counts[is_curved].sum()
            trust = min(1.0, 1.5 * curve.misfit)
            counts = np.where(is_curved, curved + trust * (counts - curved), counts)
        return edges, counts

    def _curve(self, histograms: Sequence[Histogram]) -> Curve | None:
        """None for a few values, such as grades, since a curve would invent further ones."""
        widths = np.diff(self.edges)
        if widths[self.counts > 0].sum() <= _FEW_VALUES:
            return None
        low = self.edges[0] if self.counts[self.edges[:-1] < 0].any() else max(self.edges[0], 0)
        first, heights = np.searchsorted(self.edges, low), self.counts / widths
        # Many measures have a spike at zero, which stands apart.
        if low == 0 and widths[first] == 1 and heights[first] > 2 * heights[first + 1 :].max():
            low, first = 1, first + 1
        ranks = np.cumsum(np.append(0, self.counts[first:]))
        quartiles = np.interp(ranks[-1] * np.array([0.25, 0.5, 0.75]), ranks, self.edges[first:])
        curve = Curve.through(histograms, quartiles, low, self.edges[-1])
        return curve if curve.misfit < 0.5 else None

    def _divided(self, wanted: FloatArray) -> FloatArray:
        parts = np.where(self.counts > 0, wanted, 1).astype(int)
        owners = np.repeat(np.arange(len(parts)), parts)
        places = np.arange(len(owners)) - (np.cumsum(parts) - parts)[owners]
        cuts = self.edges[owners] + np.diff(self.edges)[owners] * places / parts[owners]
        return np.union1d(np.round(cuts), self.edges)

    def _shares(self, edges: FloatArray) -> FloatArray:
        """Each finer bin's share of its bin, if the logarithm of the density is linear."""
        widths, middles = np.diff(self.edges), (self.edges[1:] + self.edges[:-1]) / 2
        heights = np.log(np.maximum(self.counts, 0.05 * np.sqrt(self.variances)) / widths)
        points = (edges[1:] + edges[:-1]) / 2
        parents = np.searchsorted(self.edges, edges[:-1], side="right") - 1
        sides = np.sign(points - middles[parents]).astype(int)
        beside = (parents + sides).clip(0, len(widths) - 1)
        # An empty neighbour counts as no wider than this bin, however far it reaches.
        is_empty = self.counts[beside] == 0
        floors = np.log(0.05 * np.sqrt(self.variances) / widths).clip(max=heights)[parents]
        rises = np.where(is_empty, floors, heights[beside]) - heights[parents]
        runs = np.where(is_empty, widths[parents], (widths[parents] + widths[beside]) / 2)
        shares = np.diff(edges) * np.exp(
            rises.clip(-6, 2) * np.abs(points - middles[parents]) / runs
        )
        return np.asarray(shares / np.bincount(parents, shares)[parents])


def standing_out(scores: FloatArray, edges: FloatArray, clear: float) -> BoolArray:
    """Bins that stand clear of the noise, and faint ones in a run with them.

    Negative numbers need a clear bin of their own, since most columns can have none.
    """
    is_faint = scores > _FAINT
    runs = np.cumsum(~is_faint | (edges[:-1] == 0))
    return np.asarray(is_faint & np.isin(runs, runs[scores > clear]))


def _between_outermost(marks: BoolArray) -> BoolArray:
    return np.asarray((np.cumsum(marks) > 0) & (np.cumsum(marks[::-1]) > 0)[::-1])
