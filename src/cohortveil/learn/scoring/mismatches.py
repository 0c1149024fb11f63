"""Columns that are plainly coded differently from training, to judge by the model file alone.

A file names only the common categories, and for a network not the one that most records have. It
holds no range, but a network's knots and a tree's thresholds lie among the training values.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from cohortveil.arrays import FloatArray, IntArray
from cohortveil.data.cohort import Cohort
from cohortveil.data.field import Field
from cohortveil.data.levels import code_keys
from cohortveil.data.schema import HIDDEN
from cohortveil.learn.families.trees import TreeEnsemble
from cohortveil.learn.features.layout import QuantileTransform
from cohortveil.learn.model import Model

_TELLING_RECORDS = 10
_TELLING_NUMBERS = 5
"""With fewer records, or fewer different numbers, the patients may just be unusual."""
_OTHER_UNIT, _FAR_UNIT, _NO_UNIT = 1.8, 6, 3_000


class Mismatch(NamedTuple):
    column: str
    problem: str
    is_plain: bool
    """False if the records are too few to tell, or few of them are affected."""


def mismatches(model: Model, cohort: Cohort) -> Iterator[Mismatch]:
    for name in model.inputs if len(cohort) else ():
        field = cohort.fields[name]
        counts = np.bincount(cohort.codes(name), minlength=len(field.values))
        filled = counts[field.values.is_not_null().to_numpy()].sum()
        if field.words > filled:
            problem = "mostly holds words, where training had values"
            yield Mismatch(name, problem, field.words >= _TELLING_RECORDS)
        elif not filled and len(cohort) >= _TELLING_RECORDS:
            yield Mismatch(name, "has no value in any record", is_plain=False)
        elif field.numbers is None and field.level != HIDDEN:
            yield from _unknown_categories(model, field, counts)
        elif field.numbers is not None and field.column.type != "date":  # later dates are usual
            yield from _other_scale(model, field, field.numbers, counts)


def _unknown_categories(model: Model, field: Field, counts: IntArray) -> Iterator[Mismatch]:
    vocabularies = (it for it in model.layout.vocabularies if it.column == field.name)
    named = {key for it in vocabularies if not it.grouping for key in it.places(field) if key}
    owners, keys = code_keys(field, None)
    found = pl.DataFrame({"key": keys, "records": counts[owners]}).drop_nulls()
    found = found.group_by("key").sum().sort("records", descending=True)
    is_named = found["key"].is_in(list(named))
    known, unknown = (found["records"].filter(it).to_numpy() for it in (is_named, ~is_named))
    is_near = ~is_named & found["key"].str.strip_chars(".,;:!? ").is_in(list(named))
    if misspelled := found["records"].filter(is_near).sum():
        problem = f"has {misspelled:,} record(s) whose category is unknown only for its punctuation"
        yield Mismatch(field.name, problem, is_plain=False)
    strangers = unknown if model.tuning is None else unknown[1:]
    if not named or not len(strangers):
        return
    records, commonest = known.sum() + unknown.sum(), strangers[0]
    # Training would have named a category that is this common.
    outranks = commonest > 2 * known.max(initial=0) or (
        commonest >= 40 and not model.recipe.private
    )
    is_common = outranks and commonest >= records / 10
    is_foreign = 100 * known.sum() <= records < 2 * strangers.sum() and records * len(named) >= 200
    ours, theirs = ({key[0].isdigit() for key in it} for it in (named, found["key"]))
    is_other_kind = records > 1 and not ours & theirs
    problem = f"has an unknown category in {unknown.sum():,} of {records:,} records"
    if unknown.sum() > known.sum() and (is_common or is_foreign or is_other_kind):
        is_stark = records >= _TELLING_RECORDS and not known.any() and 4 * commonest >= records
        is_telling = is_stark or (records >= 3 * _TELLING_RECORDS and (is_common or is_foreign))
        yield Mismatch(field.name, problem, bool(is_telling or is_other_kind))
    elif commonest >= max(records / 5, _TELLING_RECORDS):  # as where 0 and 1 became 1 and 2
        yield Mismatch(field.name, problem, is_plain=False)


def _other_scale(
    model: Model, field: Field, numbers: FloatArray, counts: IntArray
) -> Iterator[Mismatch]:
    """Whether most numbers lie beyond the usual training values, and far from their middle."""
    # Zero is the same on most scales, and a column may hold little else.
    telling = np.isfinite(numbers) & (numbers != 0) & (counts > 0)
    marks, margin = _landmarks(model, field.name)
    middle = np.median(marks[marks != 0]) if marks.any() else 0
    # Where training clipped most values, the file doesn't show their scale.
    if not (telling.any() and middle) or middle in (field.column.range or ()):
        return
    if len(marks) > 3 and marks[0] > 0:  # of a number that varies little, none lies far beyond
        margin = min(margin, max((marks[-1] / marks[0]) ** 2, 1.3))
    low, median, high = np.quantile(
        numbers[telling], (0.25, 0.5, 0.75), weights=counts[telling], method="inverted_cdf"
    )
    lowest, highest = (
        min(marks[0] * margin, marks[0] / margin),
        max(marks[-1] * margin, marks[-1] / margin),
    )
    ratio = median / middle
    is_beyond, records = high < lowest or low > highest, counts[telling].sum()
    # A number that varies widely, such as CRP, overlaps itself in another unit.
    is_far = not 1 / _FAR_UNIT < ratio < _FAR_UNIT and min(low, marks[0]) >= 0
    if 1 / _OTHER_UNIT < ratio < _OTHER_UNIT or not (
        is_beyond or (is_far and records >= 3 * _TELLING_RECORDS)
    ):
        return
    is_plain = is_beyond and (telling.sum() >= _TELLING_NUMBERS or records >= 2 * _TELLING_RECORDS)
    # Noise can put a private model's knots anywhere, and mostly further off than any unit would.
    is_plain &= not model.recipe.private or 1 / _NO_UNIT < ratio < _NO_UNIT
    problem = f"has far {'lower' if median < middle else 'higher'} numbers than training had"
    yield Mismatch(field.name, f"{problem}, as if in another unit", bool(is_plain))


def _landmarks(model: Model, name: str) -> tuple[FloatArray, float]:
    """Sorted numbers among the training values, and by what factor usual ones may lie beyond."""
    place, part = next(it for it in enumerate(model.layout.ordinal_parts) if it[1].column == name)
    assert isinstance(part, QuantileTransform)
    if isinstance(trees := model.scorer, TreeEnsemble):
        is_split = trees.children[:, 0] != np.arange(len(trees.features))
        marks = np.unique(trees.thresholds[is_split & (trees.features == place)]).astype(float)
        marks = marks[np.abs(marks) < 1e30]  # the others part blanks from numbers
        return marks, 1.3 if len(marks) >= 20 else 3 if len(marks) >= 8 else 12
    knots, clarity = np.array(part.knots), _clarity(model, part)
    if len(knots) < 2 or clarity < 10:
        return knots[:0], 1
    # The outermost knots may lie far out, or be no more than a guess at the tails.
    return (knots[1:-1], 1 if clarity > 40 else 2) if len(knots) >= 8 else (knots, 4)


def _clarity(model: Model, part: QuantileTransform) -> float:
    """Roughly, the patients who had this number, over the noise in the histogram of its knots."""
    if not (model.guarantee and (encoding := model.guarantee.mechanism("encoding"))):
        return np.inf
    blank = part.blank[-1] if part.blank else 0
    filled = blank / (blank - part.heights[-1][0]) if blank else 1
    return float(model.guarantee.units * filled / (encoding.noise * np.sqrt(3 * len(model.inputs))))
