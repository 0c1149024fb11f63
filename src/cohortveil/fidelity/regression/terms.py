"""The regression's terms. They are chosen on the source, and mean the same in both tables."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cohortveil.arrays import FloatArray, IntArray
from cohortveil.fidelity.alignment import BLANK, FIRST_NAMED, HIDDEN, UNNAMED, Aligned
from cohortveil.fidelity.comparison import Comparison
from cohortveil.fidelity.means import Moments
from cohortveil.fidelity.regression.records import Records
from cohortveil.fidelity.small_cells import FEW

_MOST_COEFFICIENTS = 60
_EVENTS_FOR_EACH = 5
_MOST_CATEGORIES = 6
_DAYS_A_YEAR = 365.25


@dataclass(frozen=True, eq=False)
class Block:
    """One column's part of the design: its terms, then what only adjusts them."""

    name: str
    column: Aligned
    scale: Moments | None
    """Of a column that enters as one number."""
    categories: Sequence[int]
    """Otherwise the groups with a term, after the commonest, which is the reference."""
    patients: IntArray
    """In each group of the source's records, by class. A number's group is `UNNAMED`."""

    @property
    def terms(self) -> int:
        return 1 if self.scale else len(self.categories) - 1

    @property
    def coefficients(self) -> int:
        rest = np.delete(self.patients, self.categories, axis=0)
        return self.terms + bool(rest.any())

    @property
    def step(self) -> float:
        """A round difference near the standard deviation, for which the effect is given."""
        if self.scale is None:
            return 1
        if self.column.fields.before.column.type == "date":
            return _DAYS_A_YEAR
        return float(10 ** np.floor(np.log10(self.scale.sd * 2)))

    @property
    def per_step(self) -> float:
        """What turns a coefficient into one for `step`."""
        return self.step / self.scale.sd if self.scale else 1

    def names(self) -> Iterator[dict[str, Any]]:
        named = {"column": self.name, "generalized": self.column.is_coarser}
        if self.scale:
            yield named | {"per": self.step, "type": self.column.fields.before.column.type}
        reference, *labels = (self.column.labels[it] for it in self.categories)
        yield from (named | {"label": label, "reference": reference} for label in labels)

    def design(self, records: Records, side: int) -> FloatArray:
        """After the terms come an indicator for all other groups, and one for hidden values."""
        groups = _groups(self.column, side)
        if self.scale and self.column.numbers:
            terms = [np.nan_to_num((self.column.numbers[side] - self.scale.mean) / self.scale.sd)]
        else:
            terms = [groups == it for it in self.categories[1:]]
        rest = ~np.isin(groups, [*self.categories, HIDDEN])
        by_code = np.array([*terms, rest, groups == HIDDEN], float)
        return by_code.take(records.cohort.codes(self.name), axis=1)

    def lacking(self, records: Records) -> list[bool]:
        """For each term, whether too few patients of the later table are left to estimate it."""
        groups = _groups(self.column, 1)[records.cohort.codes(self.name)]
        counts = records.patients_by_class(groups, len(self.column.labels)).max(axis=1)
        is_few = (counts[self.categories] <= FEW).tolist()
        return is_few if self.scale else [is_few[0] or it for it in is_few[1:]]


def blocks(comparison: Comparison, source: Records) -> tuple[list[Block], list[str], list[str]]:
    """The design, the columns that it has no room for, and those that have no term to give.

    Changed columns and quasi-identifiers come first, and each gets a term before any gets more.
    """

    def is_untouched(name: str) -> bool:
        column = comparison.columns[name]
        return not column.is_changed and column.fields.before.column.role != "quasi"

    events = source.patients_by_class(np.zeros(len(source.classes), int), 1).min()
    room = min(_MOST_COEFFICIENTS, max(events // _EVENTS_FOR_EACH, 2))
    names = [name for name, it in comparison.columns.items() if not it.is_outcome]
    whole, chosen, unusable, crowded = {}, {}, [], []
    for name in sorted(names, key=is_untouched):
        if room < 1:
            crowded.append(name)
        elif (block := _block(comparison, name, source)) is None:
            unusable.append(name)
        elif (first := replace(block, categories=block.categories[:2])).coefficients > room:
            crowded.append(name)
        else:
            whole[name], chosen[name], room = block, first, room - first.coefficients
    for count in range(3, _MOST_CATEGORIES + 1):
        for name, block in whole.items():
            wider = replace(block, categories=block.categories[:count])
            if (cost := wider.coefficients - chosen[name].coefficients) <= room:
                chosen[name], room = wider, room - cost
    return [chosen[name] for name in names if name in chosen], crowded, unusable


def _groups(column: Aligned, side: int) -> IntArray:
    groups = column.groups[side]
    return np.minimum(groups, UNNAMED) if column.numbers else groups


def _block(comparison: Comparison, name: str, source: Records) -> Block | None:
    """A term needs many patients in each class, or it would be unstable and describe a few."""
    column, codes = comparison.columns[name], source.cohort.codes(name)
    patients = source.patients_by_class(_groups(column, 0)[codes], len(column.labels))
    is_usable = patients.min(axis=1) > FEW
    if column.numbers:
        if not is_usable[UNNAMED]:
            return None
        weights = comparison.sides.before.weights[name] * ~np.isnan(column.numbers.before)
        if weights.sum() - weights.max() <= FEW:
            return None
        return Block(name, column, Moments.of(column.numbers.before, weights), [UNNAMED], patients)
    by_size = np.argsort(-comparison.cells[name].weights.before, kind="stable")
    usable = [int(it) for it in by_size if is_usable[it] and (it >= FIRST_NAMED or it == BLANK)]
    return Block(name, column, None, usable, patients) if len(usable) > 1 else None
