"""Noisy cells as a table that people can read. Nothing here sees a record."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
import polars as pl

from cohortveil.arrays import FloatArray, IntArray
from cohortveil.data.spelling import HIDDEN_LABEL
from cohortveil.synthesis.columns.marginal import on_simplex
from cohortveil.synthesis.naming import CLEAR

COVERAGE = 0.95
_REACH = NormalDist().inv_cdf((1 + COVERAGE) / 2)
_SMALL = 2.5
"""Standard deviations below which a cell may be one that noise has lifted from nothing."""
Labels = Mapping[str, Sequence[str | None]]


@dataclass(frozen=True, eq=False)
class CountTable:
    """Both frames have the `by` columns, then `count`, and `low` and `high` of a 95% interval."""

    cells: pl.DataFrame
    totals: pl.DataFrame
    """Sums of cells: for each value of each column, then of all. A summed column holds `*`."""
    deviation: float
    """Of the noise on one cell."""
    cells_per_patient: int | None
    """A patient in more cells than this counts as less than one in each. None if none can be."""
    keys: Labels
    """Each column's labels, then those for other and blank values, whether shown or not."""

    @classmethod
    def of(
        cls, keys: Labels, noisy: FloatArray, deviation: float, bound: int | None
    ) -> "CountTable":
        """Other and blank values are left out, unless the noisy counts show that there are some."""
        labels = dict(keys)
        for axis, name in enumerate(labels):
            sums = _sums(noisy, axis)
            is_shown = sums > CLEAR * deviation * np.sqrt(noisy.size / len(sums))
            is_shown[: max(len(sums) - 2, 1)] = True
            labels[name] = list(itertools.compress(labels[name], is_shown))
            noisy = noisy.compress(is_shown, axis)
        counts, totals = _whole_counts(noisy, deviation), []
        for shown in [*(range(noisy.ndim) if noisy.ndim > 1 else ()), None]:
            kept = {
                name: its_labels if place == shown else [HIDDEN_LABEL]
                for place, (name, its_labels) in enumerate(labels.items())
            }
            sums = _sums(noisy, shown)
            error = deviation * np.sqrt(noisy.size / len(sums))
            totals.append(_rows(kept, _sums(counts, shown), sums, error))
        cells = _rows(labels, counts.ravel(), noisy.ravel(), deviation)
        return cls(cells, pl.concat(totals), deviation, bound, keys)

    @property
    def clear_share(self) -> float:
        """The share of the total that lies in cells known to within a half, and not in Other."""
        is_clear = pl.col("count") > 2 * _REACH * self.deviation
        named = (pl.col(name).ne_missing(labels[-2]) for name, labels in self.keys.items())
        clear, total = (
            it["count"].sum() for it in (self.cells.filter(is_clear, *named), self.cells)
        )
        return int(clear) / max(int(total), 1)

    def coverage(self, biases: FloatArray) -> float:
        """The expected share of intervals that hold counts which are off by so much."""
        below = np.vectorize(NormalDist().cdf)
        shifts, cells = np.unique((biases / self.deviation).round(2), return_counts=True)
        return float(np.average(below(_REACH - shifts) - below(-_REACH - shifts), weights=cells))


def _sums(cells: FloatArray | IntArray, axis: int | None) -> FloatArray:
    return np.atleast_1d(cells.sum(tuple(other for other in range(cells.ndim) if other != axis)))


def _whole_counts(noisy: FloatArray, deviation: float) -> IntArray:
    """Raising negative cells to zero would inflate the totals, so other small cells pay for it."""
    counts, is_small = noisy.copy(), noisy < _SMALL * deviation
    if is_small.any():
        counts[is_small] = on_simplex(noisy[is_small], max(noisy[is_small].sum(), 0))
    return np.round(counts).astype(np.int64)


def _rows(
    labels: Labels, counts: FloatArray | IntArray, noisy: FloatArray, deviation: float
) -> pl.DataFrame:
    """Intervals come from the noisy counts as they were drawn, and are widened to hold `counts`."""
    places = np.unravel_index(np.arange(len(counts)), tuple(map(len, labels.values())))
    keys = [
        pl.Series(name, its_labels, pl.String).gather(its_places)
        for (name, its_labels), its_places in zip(labels.items(), places, strict=True)
    ]
    low, high = (np.round(noisy + side * _REACH * deviation).astype(np.int64) for side in (-1, 1))
    return pl.DataFrame(keys).with_columns(
        count=counts, low=low.clip(0, counts), high=np.maximum(high, counts)
    )
