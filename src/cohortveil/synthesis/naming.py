"""Which of a column's values may be named: those that are declared, or that pass a threshold."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from cohortveil.arrays import FloatArray, IntArray
from cohortveil.data.spelling import keys_of
from cohortveil.privacy.contributions import Tally

CLEAR = 3.5
"""Standard deviations of noise above which a cell that may well be empty is taken not to be."""


def tally_of(labels: pl.Series, weights: FloatArray) -> Tally:
    sums = pl.DataFrame({"label": labels, "weight": weights}).filter(weights > 0)
    return dict(sums.group_by("label").sum().iter_rows())


def merged_spellings(counts: Mapping[str, float]) -> dict[str, float]:
    """One entry for each key, under the spelling with the highest count."""
    ranked = sorted(counts, key=lambda label: -counts[label])
    merged, spellings = dict[str, float](), dict[str, str]()
    for label, key in zip(ranked, keys_of(pl.Series(ranked, dtype=pl.String)), strict=True):
        spelling = spellings.setdefault(key, label)
        merged[spelling] = merged.get(spelling, 0.0) + counts[label]
    return merged


def places(values: pl.Series, labels: Sequence[str | None]) -> IntArray:
    """Where each value stands among the labels, however it is spelled, or -1."""
    keys = keys_of(pl.Series(labels, dtype=pl.String)).to_list()
    known = {key: place for place, key in reversed(list(enumerate(keys)))}
    return np.array([known.get(key, -1) for key in keys_of(values).to_list()], np.int64)
