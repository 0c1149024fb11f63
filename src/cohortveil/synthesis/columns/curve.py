"""A skewed bell curve through noisy histograms. It knows of tails that are too faint to count."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cohortveil.arrays import FloatArray

_GRID = np.stack(np.meshgrid(*[np.linspace(-1, 1, 5)] * 3), axis=-1).reshape(-1, 3)
_ZOOMS = 0.6 ** np.arange(8)
_MOST_SKEW = 1.3


class Histogram(NamedTuple):
    edges: FloatArray
    noisy: FloatArray
    deviation: float

    def bins(self) -> FloatArray:
        """Their starts, ends, counts and deviations, as four rows."""
        deviations = np.full(len(self.noisy), self.deviation)
        return np.stack([self.edges[:-1], self.edges[1:], self.noisy, deviations])


@dataclass(frozen=True)
class Curve:
    """Close to a shifted log-normal (Hosking and Wallis, 1997), cut off at two limits."""

    low: float
    high: float
    shape: FloatArray
    """The median, the logarithm of the spread, and the skew."""
    misfit: float
    """The share of the histograms' distance from the curve that noise does not explain."""

    @classmethod
    def through(
        cls, histograms: Sequence[Histogram], quartiles: FloatArray, low: float, high: float
    ) -> "Curve":
        """By least squares, on a grid that closes in from the quartiles' guess."""
        spread = max((quartiles[2] - quartiles[0]) / 1.35, 0.5)
        reach = max(low, quartiles[0] - 4 * spread), min(high, quartiles[2] + 8 * spread)
        starts, ends, scores, scales = np.hstack([it.bins() for it in histograms])
        is_near = (ends > reach[0]) & (starts < reach[1]) & (starts >= low)
        is_near |= (scores > 4 * scales) & (starts >= low)
        scores, scales = (scores / scales)[is_near], scales[is_near]
        edges, places = np.unique([starts[is_near], ends[is_near]], return_inverse=True)
        shape, misses = np.array([quartiles[1], np.log(spread), 0.2]), np.zeros(1)
        for zoom in _ZOOMS:
            shapes = shape + _GRID * zoom * np.array([spread / 2, 0.6, 0.6])
            shapes[:, 2] = shapes[:, 2].clip(-_MOST_SKEW, _MOST_SKEW)
            below = _below(edges, shapes)
            fits = (below[:, places[1]] - below[:, places[0]]) / scales
            explained = (fits @ scores).clip(0) ** 2 / (fits**2).sum(axis=1).clip(1e-30)
            misses = scores @ scores - explained
            shape = shapes[np.argmin(misses + ((shapes[:, 2] - 0.2) / 0.5) ** 2)]
        expected = len(scores) + np.sqrt(2 * len(scores))
        return cls(low, high, shape, max(1 - expected / max(misses.min(), 1e-9), 0.0))

    def edges(self) -> FloatArray:
        """Whole numbers that divide it finely, without its farthest tails."""
        median, log_spread, skew = self.shape
        scores, skew = np.linspace(-3, 3, 49), skew or 1e-9
        points = median + np.exp(log_spread) * np.expm1(skew * scores) / skew
        return np.unique(np.round(points).clip(self.low, self.high))

    def shares(self, edges: FloatArray) -> FloatArray:
        own = self.edges()
        shares = np.diff(_below(edges.clip(own[0], own[-1]), self.shape[None])[0])
        return np.asarray(shares / max(shares.sum(), 1e-30))


def _below(edges: FloatArray, shapes: FloatArray) -> FloatArray:
    """For each shape, the share below each edge."""
    medians, log_spreads, skews = shapes.T[:, :, None]
    skews = np.where(skews == 0, 1e-9, skews)
    scores = np.log1p((skews * (edges - medians) / np.exp(log_spreads)).clip(-1 + 1e-12)) / skews
    scores = scores.clip(-8, 8)
    return np.asarray(0.5 + 0.5 * np.tanh(scores * (0.8 + 0.02 * scores * scores)))
