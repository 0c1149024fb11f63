"""A column of labels. A value that is too rare to be named counts under a coarser label."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from cohortveil.arrays import FloatArray, IntArray
from cohortveil.data.field import Field
from cohortveil.data.levels import code_groupings, generalize, hides
from cohortveil.data.parse.values import magnitudes
from cohortveil.data.schema import Level
from cohortveil.data.spelling import HIDDEN_LABEL, OTHER_LABEL
from cohortveil.privacy.weighted import NoisySums
from cohortveil.synthesis.columns.marginal import Marginal, Measured, on_simplex
from cohortveil.synthesis.naming import CLEAR, declared_labels, merged_spellings, places, tally_of

_DIGITS = tuple("0123456789")
_RECOUNT_SHARE = 0.3
_FEW_NUMBERS = 24
"""A category with more values than this, all numbers, is taken to be in their order."""


def category_weight(field: Field) -> float:
    """The column's part of the budget, beside a declared category's 1."""
    if declared_labels(field):
        return 1.0
    return 1.5 + len(_groupings(field))


def measure_categories(field: Field, weights: FloatArray, units: int, sums: NoisySums) -> Measured:
    """`weights` holds the sum of the records' weights for each of the field's values."""
    weight, declared = category_weight(field), declared_labels(field)
    # In a long list most values are absent, and their noise would outweigh the rest.
    if declared and (len(declared) <= 8 or len(declared) * sums.deviation(weight) < 0.4 * units):
        named, bins = dict.fromkeys(declared, np.nan), places(field.values, declared)
        naming = np.inf
    else:
        named, bins, naming = named_values(field, weights, sums, weight * (1 - _RECOUNT_SHARE))
        weight *= _RECOUNT_SHARE
    bins = np.where(field.values.is_null(), len(named) + 1, np.where(bins < 0, len(named), bins))
    counts = sums.noisy(np.bincount(bins, weights, len(named) + 2), weight)
    deviation = sums.deviation(weight)
    # A first count is too low where a value has further spellings, so it is used if it agrees.
    gaps = np.array(list(named.values())) - counts[:-2]
    agrees = np.abs(gaps) < 3 * np.hypot(deviation, naming)
    counts[:-2] += np.where(agrees, gaps, 0) / (1 + (naming / deviation) ** 2)
    is_kept = np.append(np.ones(len(named), bool), counts[-2:] > np.array([2.5, CLEAR]) * deviation)
    is_kept[-1] |= not is_kept.any()
    counts[is_kept] = on_simplex(counts[is_kept], max(counts[is_kept].sum(), 1.0))
    shares = np.where(is_kept, counts, 0) / counts[is_kept].sum()

    labels = pl.Series([*named, None, None], dtype=pl.String)
    sizes, parents = _sizes(field, labels), _parents(field, labels)
    is_pooled = np.append(_are_coarse(field, labels[:-2]), [True, False])
    marginal = Marginal(
        (*named, _rest_label(field, list(named)), None),
        shares,
        min(deviation, naming) / units,
        sizes,
        parents,
        pooled=float(shares[is_pooled].sum()),
    )
    return marginal, bins


def named_values(
    field: Field, weights: FloatArray, sums: NoisySums, weight: float
) -> tuple[dict[str, float], IntArray, float]:
    """From the finest level up, name what is common among the values that are still unnamed.

    It gives their noisy counts, each value's place among them or -1, and the counts' deviation.
    """
    levels = [field.values, *(generalize(field, level) for level in _groupings(field))]
    if declared := declared_labels(field):
        listed = pl.Series([*declared, None]).gather(places(field.values, declared))
        levels[0] = listed.fill_null(levels[0])
    weight /= len(levels)
    named, bins = dict[str, float](), np.full(len(weights), -1)
    for level, labels in enumerate(levels):
        is_open = (bins < 0) & labels.is_not_null().to_numpy()
        # Listed values, flags and grades are no one's secret, so need only stand out from noise.
        digits = _DIGITS if field.column.type == "category" and not declared else ()
        public = () if level else declared or digits
        found = sums.selected(tally_of(labels, weights * is_open), public, weight)
        listed_counts = {label: found.pop(label) for label in public}
        least = 3.0 if _are_numbers(list(map(str, found))) else 5.0
        if declared:  # which one absent value of the list reaches, at the most
            least = np.sqrt(2 * np.log(len(declared)))
        found |= {it: n for it, n in listed_counts.items() if n > least * sums.deviation(weight)}
        for label, count in merged_spellings(found).items():
            named[label] = named.get(label, 0.0) + count
        bins = np.where(is_open, places(labels, list(named)), bins)
    return named, bins, sums.deviation(weight)


def _groupings(field: Field) -> Sequence[Level]:
    """At most two coarser levels: the next, and the coarsest that is not hidden."""
    levels: Sequence[Level] = code_groupings(field)
    if field.hierarchy:
        above = range(int(field.level or 0) + 1, len(field.hierarchy[0]))
        levels = [level for level in above if not hides(field.hierarchy, level)]
    elif field.column.type == "zip" and field.level is None:
        levels = ["zip3"]
    return list(dict.fromkeys([*levels[:1], *levels[-1:]]))


def _at_level(field: Field, labels: pl.Series, level: Level) -> pl.Series:
    return generalize(replace(field, values=labels), level)


def _parents(field: Field, labels: pl.Series) -> IntArray | None:
    if not (levels := _groupings(field)):
        return None
    return _at_level(field, labels, levels[-1]).rank("dense").fill_null(0).to_numpy()


def _are_coarse(field: Field, labels: pl.Series) -> pl.Series:
    """Which labels stand for a group. A code's category does not, since it is a code too."""
    if field.hierarchy:
        return ~labels.is_in(declared_labels(field))
    is_code = field.level is None and _groupings(field)
    return labels.str.contains("-|^[0-9]{3}$" if field.column.type == "zip" else "-") & bool(
        is_code
    )


def _are_numbers(labels: Sequence[str]) -> bool:
    return not pl.Series(labels, dtype=pl.String).cast(pl.Float64, strict=False).has_nulls()


def _rest_label(field: Field, named: Sequence[str]) -> str | None:
    """A word among numbers would make every reader take the whole column for text."""
    if field.hierarchy:
        return HIDDEN_LABEL
    if field.column.version or (named and _are_numbers(named)):
        return None
    return next((label for label in named if label.lower() == OTHER_LABEL.lower()), OTHER_LABEL)


def _sizes(field: Field, labels: pl.Series) -> FloatArray | None:
    kind = field.column.type
    if kind == "category":
        sizes = labels.cast(pl.Float64, strict=False)
        is_ordered = len(labels) > _FEW_NUMBERS and sizes.null_count() == labels.null_count()
        return sizes.to_numpy() if is_ordered else None
    ordered = magnitudes(labels, kind)
    return None if ordered is None or ordered.count() < 3 else ordered.to_numpy()
