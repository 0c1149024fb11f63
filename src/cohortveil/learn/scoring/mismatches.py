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
_MANY_THRESHOLDS = 8


class Mismatch(NamedTuple):
    column: str
    problem: str
    is_plain: bool
    """False if the records are too few to tell, or few of them are affected."""


def mismatches(model: Model, cohort: Cohort) -> Iterator[Mismatch]:
    for name in model.inputs:
        field = cohort.fields[name]
        counts = np.bincount(cohort.codes(name), minlength=len(field.values))
        if field.words > counts[field.values.is_not_null().to_numpy()].sum():
            problem = "mostly holds words, where training had values"
            yield Mismatch(name, problem, field.words >= _TELLING_RECORDS)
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
    if not named or not len(strangers) or unknown.sum() <= known.sum():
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
    if is_common or is_foreign or is_other_kind:
        problem = f"has an unknown category in {unknown.sum():,} of {records:,} records"
        is_telling = records >= _TELLING_RECORDS and (commonest >= 3 or is_foreign)
        yield Mismatch(field.name, problem, bool(is_telling or is_other_kind))


def _other_scale(
    model: Model, field: Field, numbers: FloatArray, counts: IntArray
) -> Iterator[Mismatch]:
    """Whether the median lies beyond the usual training values, and a factor from their middle."""
    # Zero is the same on most scales, and a column may hold little else.
    telling = np.isfinite(numbers) & (numbers != 0) & (counts > 0)
    marks, factor = _landmarks(model, field.name)
    if not (telling.any() and marks.any()):
        return
    median = np.quantile(numbers[telling], 0.5, weights=counts[telling], method="inverted_cdf")
    middle = np.median(marks[marks != 0])
    if marks[0] <= median <= marks[-1] or 1 / factor < median / middle < factor:
        return
    if field.column.range and middle in field.column.range:
        return  # training clipped most values, so the file doesn't show their scale
    problem = f"has far {'lower' if median < middle else 'higher'} numbers than training had"
    is_plain = telling.sum() >= _TELLING_NUMBERS or counts[telling].sum() >= 2 * _TELLING_RECORDS
    yield Mismatch(field.name, f"{problem}, as if in another unit", bool(is_plain))


def _landmarks(model: Model, name: str) -> tuple[FloatArray, float]:
    """Sorted numbers that span the usual training values, and how far off their middle may be."""
    place, part = next(it for it in enumerate(model.layout.ordinal_parts) if it[1].column == name)
    assert isinstance(part, QuantileTransform)
    if isinstance(trees := model.scorer, TreeEnsemble):
        is_split = trees.children[:, 0] != np.arange(len(trees.features))
        marks = np.unique(trees.thresholds[is_split & (trees.features == place)]).astype(float)
        marks = marks[np.abs(marks) < 1e30]  # the others part blanks from numbers
        return marks, 2 if len(marks) >= _MANY_THRESHOLDS else 10
    knots = np.array(part.knots if len(part.knots) > 1 else ())
    # The outermost knots may lie far out, or be no more than a guess at the tails.
    return (knots[1:-1], 1.8) if len(knots) >= _MANY_THRESHOLDS else (knots, 3)
