"""l-diversity and t-closeness of each class, from the spread of a sensitive column."""

from dataclasses import dataclass

import narwhals as nw
import numpy as np

from cohortveil.arrays import BoolArray, FloatArray, IntArray
from cohortveil.data.cohort import Cohort, Field
from cohortveil.data.levels import generalize, ladder
from cohortveil.deid.classes import CLASS
from cohortveil.deid.criteria.distribution import Spread
from cohortveil.deid.recode.recoder import label_numbers
from cohortveil.deid.strategy import Distance, LDiversity
from cohortveil.errors import InputError

ROUNDING = 1e-10
"""A class exactly on a threshold must not fail by floating-point error."""


def entropy_l(spread: Spread) -> FloatArray:
    """e to the power of each class's Shannon entropy."""
    return np.exp(-spread.summed(spread.shares * np.log(spread.shares)))


def is_diverse(spread: Spread, distinct: IntArray, criterion: LDiversity) -> BoolArray:
    """Every kind implies the distinct kind, so one patient's records are never diverse alone."""
    diverse = distinct >= criterion.l
    if criterion.kind == "entropy":
        return diverse & (entropy_l(spread) >= criterion.l * (1 - ROUNDING))
    if criterion.c is not None:
        ranked = spread.weights[np.lexsort((-spread.weights, spread.classes))]
        places = np.arange(len(ranked)) - spread.starts[spread.classes]
        tail = spread.summed(ranked * (places >= criterion.l - 1))
        return diverse & (ranked[spread.starts] < criterion.c * tail * (1 - ROUNDING))
    return diverse


@dataclass(frozen=True)
class Reference:
    """A column's distribution over the whole input, and how far apart its values lie."""

    distance: Distance
    shares: FloatArray
    levels: tuple[IntArray, ...] = ()
    """Each value's ancestor at every level between the leaves and the root."""

    @classmethod
    def of(
        cls, cohort: Cohort, name: str, distance: Distance | None, per_patient: bool
    ) -> "Reference":
        field = cohort.fields[name]
        everyone = cohort.frame.with_columns(nw.lit(0, nw.Int64).alias(CLASS))
        whole = Spread.of(everyone, name, per_patient)
        shares = np.bincount(whole.values, whole.shares, len(field.values)).astype(float)
        if distance is None:
            distance = "equal" if field.numbers is None else "ordered"
        return cls(distance, shares, _ancestors(field) if distance == "hierarchical" else ())

    def distances(self, spread: Spread) -> FloatArray:
        """The earth mover's distance of each class from the whole input (Li et al., 2007)."""
        if self.distance == "ordered":
            return _ordered_distance(spread, self.shares)
        # On a tree with levels of equal height, it is the mean equal distance over the levels.
        total = _equal_distance(spread, self.shares)
        for ancestors in self.levels:
            lifted = Spread.summing(spread.classes, ancestors[spread.values], spread.weights)
            total += _equal_distance(lifted, np.bincount(ancestors, self.shares).astype(float))
        return total / (len(self.levels) + 1)


def _ancestors(field: Field) -> tuple[IntArray, ...]:
    levels = ladder(field)
    if field.level not in levels or (not field.hierarchy and len(levels) <= 2):
        raise InputError(
            f"Hierarchical t-closeness of '{field.name}' needs a hierarchy file or a type with "
            "levels, and the column must be at one of those levels."
        )
    return tuple(
        label_numbers(generalize(field, level))
        for level in levels[levels.index(field.level) + 1 : -1]
    )


def _equal_distance(spread: Spread, whole: FloatArray) -> FloatArray:
    return spread.summed(np.maximum(spread.shares - whole[spread.values], 0))


def _ordered_distance(spread: Spread, whole: FloatArray) -> FloatArray:
    """The area between two cumulative curves. A class's curve is flat from one cell to its next."""
    curve = np.cumsum(whole)
    area = np.concatenate([[0], np.cumsum(curve)])
    running = np.cumsum(spread.weights)
    running = running - (running - spread.weights)[spread.starts][spread.classes]
    height = running / spread.summed(spread.weights)[spread.classes]
    begin, end = spread.values, np.roll(spread.values, -1)
    end[spread.starts - 1] = len(whole)
    crossing = np.clip(np.searchsorted(curve, height), begin, end)
    between = height * (2 * crossing - begin - end) + area[begin] + area[end] - 2 * area[crossing]
    total: FloatArray = area[begin[spread.starts]] + spread.summed(between)
    return total / max(len(whole) - 1, 1)
