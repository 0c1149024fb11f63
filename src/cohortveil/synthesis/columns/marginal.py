"""What is known of one column. It comes from noisy counts, so any of it may be shown."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from cohortveil.arrays import BoolArray, FloatArray, IntArray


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

    def without(self, are_gone: BoolArray) -> "Marginal":
        """With no share for some of its labels, unless they are all that it has."""
        shares = self.shares.copy()
        shares[: len(self.labels)][are_gone] = 0
        return replace(self, shares=shares / shares.sum()) if shares.any() else self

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


def clearest_run(scores: FloatArray, clear: FloatArray | float) -> BoolArray:
    """The neighbouring bins whose sum stands farthest above `clear` standard deviations, if any.

    It finds what is spread too thin for any one bin to show. A run needs its last bin's `clear`.
    """
    starts, ends = np.triu_indices(len(scores) + 1, 1)
    sums = np.cumsum(np.append(0, scores))
    heights = (sums[ends] - sums[starts]) / np.sqrt(ends - starts)
    heights -= np.broadcast_to(clear, len(scores))[ends - 1]
    best, bins = heights.argmax(), np.arange(len(scores))
    return np.asarray((bins >= starts[best]) & (bins < ends[best]) & (heights[best] > 0))


def on_simplex(counts: FloatArray, total: float) -> FloatArray:
    """The nearest counts that are not negative and have this total (Duchi et al., 2008)."""
    ranked = np.sort(counts)[::-1]
    cuts = (np.cumsum(ranked) - total) / np.arange(1, len(counts) + 1)
    return np.asarray(np.maximum(counts - cuts.max(), 0))
