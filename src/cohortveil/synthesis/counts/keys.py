"""The keys of a table of counts. They are settled column by column, before any cell is counted.

So every combination of them is a cell, empty or not, and no cell is shown because of its noise.
"""

import math
from collections.abc import Mapping
from dataclasses import replace

import narwhals as nw
import numpy as np
import polars as pl

from cohortveil.data.cohort import PATIENT, Cohort
from cohortveil.data.engine import RECORDS, Frame, tallied, weighed
from cohortveil.data.field import Field
from cohortveil.data.levels import generalize
from cohortveil.data.parse.ages import OLDEST, OLDEST_LABEL
from cohortveil.data.parse.values import in_natural_order
from cohortveil.data.spelling import as_text
from cohortveil.errors import InputError
from cohortveil.privacy.mechanisms import ThresholdedGaussian
from cohortveil.privacy.noise import Randomness
from cohortveil.privacy.weighted import NoisySums
from cohortveil.synthesis.naming import declared_labels, merged_spellings, tally_of
from cohortveil.synthesis.weights import WEIGHT

MOST_CELLS = 1_000_000
_REACH = 8.0
"""A patient with up to the square of this many values has their full weight in naming them."""


def public_keys(field: Field) -> list[str]:
    """Those that follow from the study alone: a list, a hierarchy, or the bands of a range."""
    kind, width = field.column.type, field.level
    if (declared := declared_labels(field)) or not isinstance(width, int | float):
        return declared
    low, high = field.column.range or (0, OLDEST)
    if kind == "age":
        years = range(max(int(low), 0), min(int(high), OLDEST) + 1)
        points = pl.Series(map(str, years), dtype=pl.String).replace(str(OLDEST), OLDEST_LABEL)
    elif field.column.range and (high - low) / width < MOST_CELLS:
        points = as_text(pl.Series([*np.arange(low, high, width / 2), high], dtype=pl.Float64))
    else:
        return []
    return generalize(replace(field, values=points), width).unique(maintain_order=True).to_list()


def check_size(cohort: Cohort, name: str) -> None:
    if _cells([len(public_keys(field)) for field in cohort.fields.values()]) > MOST_CELLS:
        raise InputError(
            f"[counts.{name}] would have more than {MOST_CELLS:,} cells, counting blank and "
            "other values. Use fewer columns, or generalize them."
        )


def chosen_keys(
    cohort: Cohort, repeats: bool, mechanism: ThresholdedGaussian | None, randomness: Randomness
) -> dict[str, list[str]]:
    keys = {name: public_keys(field) for name, field in cohort.fields.items()}
    if mechanism is None:
        return keys
    unlisted = [name for name in keys if not keys[name]]
    sums, found = NoisySums(mechanism, len(unlisted), randomness), {}
    for name in unlisted:
        field = cohort.fields[name]
        frame = _distinct(cohort.frame, name, repeats)
        weights = weighed(frame, {name: len(field.values)}, WEIGHT)[name].to_numpy()
        tally = tally_of(field.values, weights * field.values.is_not_null().to_numpy())
        noisy = sums.selected(tally, (), 1, _REACH if repeats else 1)
        found[name] = merged_spellings(noisy)
    for name, labels in _within_limit(keys, found).items():
        kind = cohort.fields[name].column.type
        keys[name] = in_natural_order(pl.Series(labels, dtype=pl.String), kind).to_list()
    return keys


def _distinct(frame: Frame, name: str, repeats: bool) -> Frame:
    """Each patient's values once, with weights whose norm is at most 1 and sum at most `_REACH`."""
    if not repeats:
        return frame.select(name).with_columns(nw.lit(1.0).alias(WEIGHT))
    frame = tallied(frame, PATIENT, name).with_columns(nw.len().over(PATIENT).alias(RECORDS))
    values = nw.col(RECORDS).cast(nw.Float64)
    return frame.with_columns(nw.min_horizontal(1 / values**0.5, _REACH / values).alias(WEIGHT))


def _within_limit(
    keys: Mapping[str, list[str]], found: Mapping[str, Mapping[str, float]]
) -> dict[str, list[str]]:
    """If there would be too many cells, the longest list gives up its rarest values."""
    ranked = {name: sorted(it, key=lambda label: -it[label]) for name, it in found.items()}
    while _cells([len(ranked.get(name, labels)) for name, labels in keys.items()]) > MOST_CELLS:
        longest = max(ranked.values(), key=len)
        del longest[len(longest) * 9 // 10 :]
    return ranked


def _cells(sizes: list[int]) -> int:
    return math.prod(size + 2 for size in sizes)
