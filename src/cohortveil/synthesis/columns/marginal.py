"""What is known of one column. It comes from noisy counts, so any of it may be shown."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl

from cohortveil.arrays import FloatArray, IntArray


@dataclass(frozen=True, eq=False)
class Spans:
    """Runs of whole steps, such as days or tenths, from which a number is drawn evenly."""

    starts: FloatArray
    widths: FloatArray
    spelled: Callable[[FloatArray], pl.Series]


@dataclass(frozen=True, eq=False)
class Marginal:
    """A column's bins: one for each label, and after them one for each span."""

    labels: tuple[str | None, ...]
    shares: FloatArray
    error: float
    """The standard deviation of a share."""
    sizes: FloatArray | None = None
    """Where each bin lies on the number line, or NaN, if the column is ordered."""
    parents: IntArray | None = None
    """The group of each bin, such as a code's chapter."""
    spans: Spans | None = None
    pooled: float = 0.0
    """The share whose value was too rare to be named, and is written as a coarser one."""

    def drawn(self, bins: IntArray, offsets: FloatArray) -> tuple[pl.Series, IntArray]:
        """Labels, and each row's place among them. An offset from 0 to 1 is a place in a span."""
        labels, codes = pl.Series(self.labels, dtype=pl.String), bins.astype(np.int32)
        if self.spans:
            is_number = bins >= len(labels)
            spans = bins[is_number] - len(labels)
            widths = self.spans.widths[spans]
            steps = self.spans.starts[spans] + np.minimum(
                offsets[is_number] * widths // 1, widths - 1
            )
            distinct, inverse = np.unique(steps, return_inverse=True)
            codes[is_number] = len(labels) + inverse
            labels = pl.concat([labels, self.spans.spelled(distinct)])
        is_used = np.bincount(codes, minlength=len(labels)) > 0
        return labels.filter(is_used), (np.cumsum(is_used) - 1)[codes]


Measured = tuple[Marginal, IntArray]
"""A marginal, and the bin of each of the field's own values, or -1. Those are not to be shown."""


def on_simplex(counts: FloatArray, total: float) -> FloatArray:
    """The nearest counts that are not negative and have this total (Duchi et al., 2008)."""
    ranked = np.sort(counts)[::-1]
    cuts = (np.cumsum(ranked) - total) / np.arange(1, len(counts) + 1)
    return np.asarray(np.maximum(counts - cuts.max(), 0))
