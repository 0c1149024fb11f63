"""A column's values before and after, put into groups that mean the same in both tables."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from cohortveil.arrays import BoolArray, FloatArray, IntArray
from cohortveil.data.field import Field
from cohortveil.data.levels import LARGEST_NUMBER, generalize, ladder
from cohortveil.data.parse.values import magnitudes
from cohortveil.data.schema import Level
from cohortveil.data.spelling import HIDDEN_LABEL, OTHER_LABEL
from cohortveil.fidelity.sides import Both

BLANK, HIDDEN, UNNAMED, FIRST_NAMED = range(4)
"""Every column's first groups. `HIDDEN` takes `*`, a new Other, and labels that are too coarse."""

_MASKS = (HIDDEN_LABEL, OTHER_LABEL)
_FITTING = 0.99
"""Mixed levels are compared at the finest that this share of the labelled patients supports."""
_FEWEST_NUMBERS = 4
"""A mean and a standard deviation would give the count of each of three values."""
_BAND_LEVELS = {"age": slice(2, -1), "date": slice(-2, -1), "number": slice(-4, -1)}
"""The part of a ladder in which lost bands are sought: decades, years, and the widest bands."""


@dataclass(frozen=True, eq=False)
class Aligned:
    fields: Both[Field]
    labels: Sequence[str | None]
    """Of each group. Those before `FIRST_NAMED` have none."""
    groups: Both[IntArray]
    """Each code's group."""
    numbers: Both[FloatArray] | None = None
    """Each code's number or NaN, if the column is compared by its mean."""
    is_coarser: bool = False
    is_outcome: bool = False

    @property
    def is_changed(self) -> bool:
        return not self.fields.before.values.equals(self.fields.after.values)

    @property
    def unwritten(self) -> BoolArray:
        """The groups for which the later table has no label at all."""
        return ~np.isin(np.arange(len(self.labels)), self.groups.after)


def aligned(fields: Both[Field], weights: Both[FloatArray], is_paired: bool) -> Aligned:
    """`weights` are each code's patients."""
    numbers = _numbers(fields, weights)
    if numbers is None:
        return as_categories(fields, weights.after, is_paired)
    is_coarser = False
    if is_paired and fields.after.values is not fields.before.values:
        # Shifted dates are new labels too, but no longer than the old.
        is_new = ~np.isnan(numbers.after) & ~_among(fields.after.values, fields.before.values)
        is_day = fields.after.values.str.contains(r"^\d{4}-\d\d-\d\d$").fill_null(False).to_numpy()
        is_coarser = bool(weights.after[is_new & ~is_day].any())
    if fields.before.column.role == "quasi" and (bands := _bands(fields, weights.after, is_paired)):
        return replace(bands, numbers=numbers, is_coarser=is_coarser)

    def groups(field: Field, numbers: FloatArray) -> IntArray:
        is_masked = field.values.is_in(_MASKS).fill_null(False).to_numpy()
        return np.select([is_masked, np.isnan(numbers)], [HIDDEN, BLANK], UNNAMED)

    unnamed = Both(*map(groups, fields, numbers))
    return Aligned(fields, [None] * FIRST_NAMED, unnamed, numbers, is_coarser)


def by_class(column: Aligned, classes: IntArray, labels: Sequence[str]) -> Aligned:
    """The outcome's column, given each source code's class. A label of two classes is hidden."""
    pairs = np.unique(np.column_stack([column.groups.before, classes + FIRST_NAMED]), axis=0)
    merged = np.full(len(column.labels), HIDDEN)
    merged[pairs[:, 0]] = pairs[:, 1]
    merged[np.bincount(pairs[:, 0], minlength=len(merged)) > 1] = HIDDEN
    groups = Both(classes + FIRST_NAMED, merged[column.groups.after])
    return Aligned(column.fields, [*[None] * FIRST_NAMED, *labels], groups, is_outcome=True)


def _among(labels: pl.Series, choices: pl.Series) -> BoolArray:
    return labels.is_in(choices.implode(), nulls_equal=True).to_numpy()


def _numbers(fields: Both[Field], weights: Both[FloatArray]) -> Both[FloatArray] | None:
    """None for categories, and where a hierarchy file has put words in place of numbers."""
    before = _midpoints(fields.before)
    if before is None or np.count_nonzero(weights.before[~np.isnan(before)]) < _FEWEST_NUMBERS:
        return None
    after = before if fields.after.values is fields.before.values else _midpoints(fields.after)
    if after is None:
        return None
    if fields.after.hierarchy:
        is_label = ~fields.after.values.is_in(_MASKS).fill_null(True).to_numpy()
        if weights.after[is_label & np.isnan(after)].any():
            return None
    return Both(before, after)


def _midpoints(field: Field) -> FloatArray | None:
    """As `Field.numbers`, but a month, quarter or year counts as its middle, like any band."""
    sizes = magnitudes(field.values, field.column.type)
    if sizes is None:
        return None
    numbers = sizes.to_numpy()
    if field.column.type == "date":
        length = field.values.str.len_bytes().fill_null(0).to_numpy()
        is_quarter = field.values.str.contains("Q").fill_null(False).to_numpy()
        months = np.select([is_quarter, length == len("2020-01"), length < 7], [3, 1, 12], 0)
        numbers = numbers + np.maximum(months * 365.25 / 12 - 1, 0) / 2
    return np.where(np.abs(numbers) < LARGEST_NUMBER, numbers, np.nan)


def as_categories(fields: Both[Field], weights: FloatArray, is_paired: bool) -> Aligned:
    if fields.after.level is not None or not is_paired:
        return _at_level(fields, fields.after.level, is_paired)
    tried = []
    for level in (None,) if fields.after.values is fields.before.values else ladder(fields.before):
        column = _at_level(fields, level, is_paired)
        tried.append((_unplaced(column, weights), column))
        if tried[-1][0] <= 1 - _FITTING:
            break
    return min(tried, key=lambda pair: pair[0])[1]


def _bands(fields: Both[Field], weights: FloatArray, is_paired: bool) -> Aligned | None:
    """Bands into which every label fits, so that a wider band is never taken for a loss."""
    source, level = fields.before, fields.after.level
    if level is None:
        levels = ladder(source)[
            slice(1, -1) if source.hierarchy else _BAND_LEVELS[source.column.type]
        ]
    elif fields.after.values.is_in(_MASKS).fill_null(False).all():
        return None
    else:
        levels = (level,)
    columns = (_at_level(fields, it, is_paired) for it in levels)
    return next((it for it in columns if not _unplaced(it, weights)), None)


def _unplaced(column: Aligned, weights: FloatArray) -> float:
    """Of the patients who were given a label, the share whose label lies in no one group."""
    is_label = ~column.fields.after.values.is_in(_MASKS).fill_null(True).to_numpy()
    unplaced = weights[is_label & (column.groups.after == HIDDEN)].sum()
    return float(unplaced / weights[is_label].sum()) if unplaced else 0.0


def _at_level(fields: Both[Field], level: Level | None, is_paired: bool) -> Aligned:
    source, later = fields
    labels = generalize(source, level)
    # A value that the level itself masks keeps its name, so that it can be reported as lost.
    labels = source.values.zip_with(labels.is_in(_MASKS).fill_null(False), labels)
    places: dict[str | None, int] = {None: BLANK, HIDDEN_LABEL: HIDDEN, "": UNNAMED}
    before = [places.setdefault(label, len(places)) for label in labels.to_list()]
    unknown = HIDDEN if is_paired else UNNAMED
    written = later.values if later.level == level else generalize(later, level)
    after = [places.get(label, unknown) for label in written.to_list()]
    return Aligned(
        fields,
        [*[None] * FIRST_NAMED, *list(places)[FIRST_NAMED:]],
        Both(np.array(before), np.array(after)),
        is_coarser=not labels.equals(source.values),
    )
