"""Which of a column's values may be named: those that are declared, or that pass a threshold.

A spelling is shown only on those terms too. So the cohort must have been read `verbatim`: the
usual reading spells a category as most records do, which one patient can sway.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from cohortveil.arrays import FloatArray, IntArray
from cohortveil.data.field import Field
from cohortveil.data.levels import generalize
from cohortveil.data.parse.values import Conventions, canonical
from cohortveil.data.schema import HIDDEN, Column
from cohortveil.data.spelling import HIDDEN_LABEL, as_text, keys_of
from cohortveil.privacy.contributions import Tally

CLEAR = 3.5
"""Standard deviations of noise above which a cell that may well be empty is taken not to be."""


def declared_labels(field: Field) -> list[str]:
    """The values that the study lists, at the field's level. Naming them reveals nothing."""
    if field.level == HIDDEN:
        return [HIDDEN_LABEL]
    if field.hierarchy:
        labels = pl.Series([row[0] for row in field.hierarchy])
    elif field.column.values:
        labels = as_labels(field.column.values, field.column)
    else:
        return []
    labels = generalize(replace(field, values=labels.drop_nulls(), level=None), field.level)
    return labels.filter(keys_of(labels).is_first_distinct()).to_list()


def as_labels(cells: Sequence[str], column: Column) -> pl.Series:
    """Cells of a study file, as a cohort would hold them."""
    text = as_text(pl.Series(cells, dtype=pl.String))
    return canonical(text, column.type, Conventions(".")).fill_null(text)


def tally_of(labels: pl.Series, weights: FloatArray) -> Tally:
    sums = pl.DataFrame({"label": labels, "weight": weights}).filter(weights > 0)
    return dict(sums.group_by("label").sum().iter_rows())


def merged_spellings(counts: Tally) -> dict[str, float]:
    """One entry for each key, under the spelling with the highest noisy count."""
    named: Mapping[str, float] = {label: it for label, it in counts.items() if label is not None}
    ranked = sorted(named, key=lambda label: -named[label])
    merged, spellings = dict[str, float](), dict[str, str]()
    for label, key in zip(ranked, keys_of(pl.Series(ranked, dtype=pl.String)), strict=True):
        spelling = spellings.setdefault(key, label)
        merged[spelling] = merged.get(spelling, 0.0) + named[label]
    return merged


def places(values: pl.Series, labels: Sequence[str | None]) -> IntArray:
    """Where each value stands among the labels, however it is spelled, or -1."""
    keys = keys_of(pl.Series(labels, dtype=pl.String)).to_list()
    known = {key: place for place, key in reversed(list(enumerate(keys)))}
    return np.array([known.get(key, -1) for key in keys_of(values).to_list()], np.int64)
