"""l-diversity (Machanavajjhala et al., 2007) and t-closeness (Li et al., 2007) of each class."""

from dataclasses import dataclass

import narwhals as nw
import numpy as np

from cohortveil.arrays import BoolArray, FloatArray, IntArray
from cohortveil.data.cohort import Cohort
from cohortveil.data.field import Field
from cohortveil.data.levels import generalize, ladder
from cohortveil.deid.classes import CLASS
from cohortveil.deid.criteria.distribution import ClassCounts
from cohortveil.deid.recode.recoder import label_numbers
from cohortveil.deid.strategy import Distance, LDiversity
from cohortveil.errors import InputError

ROUNDING = 1e-10
"""A class exactly on a threshold must not fail by floating-point error."""


def entropy_l(counts: ClassCounts) -> FloatArray:
    """e to the power of each class's Shannon entropy."""
    return np.exp(-counts.summed(counts.shares * np.log(counts.shares)))


def is_diverse(counts: ClassCounts, distinct: IntArray, criterion: LDiversity) -> BoolArray:
    """Every kind implies the distinct kind, so one patient's records are never diverse alone."""
    diverse = distinct >= criterion.l
    if criterion.kind == "entropy":
        return diverse & (entropy_l(counts) >= criterion.l * (1 - ROUNDING))
    if criterion.c is not None:
        ranked = counts.weights[np.lexsort((-counts.weights, counts.classes))]
        places = np.arange(len(ranked)) - counts.starts[counts.classes]
        tail = counts.summed(ranked * (places >= criterion.l - 1))
        return diverse & (ranked[counts.starts] < criterion.c * tail * (1 - ROUNDING))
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
        whole = ClassCounts.of(everyone, name, per_patient)
        shares = np.bincount(whole.values, whole.shares, len(field.values)).astype(float)
        if distance is None:
            distance = "equal" if field.numbers is None else "ordered"
        return cls(distance, shares, _ancestors(field) if distance == "hierarchical" else ())

    def distances(self, counts: ClassCounts) -> FloatArray:
        """The earth mover's distance of each class from the whole input (Li et al., 2007)."""
        if self.distance == "ordered":
            return _ordered_distance(counts, self.shares)
        # On a tree with levels of equal height, it is the mean equal distance over the levels.
        total = _equal_distance(counts, self.shares)
        for ancestors in self.levels:
            lifted = ClassCounts.summing(counts.classes, ancestors[counts.values], counts.weights)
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


def _equal_distance(counts: ClassCounts, whole: FloatArray) -> FloatArray:
    return counts.summed(np.maximum(counts.shares - whole[counts.values], 0))


def _ordered_distance(counts: ClassCounts, whole: FloatArray) -> FloatArray:
    """The area between two cumulative curves. A class's curve is flat from one cell to its next."""
    curve = np.cumsum(whole)
    area = np.concatenate([[0], np.cumsum(curve)])
    running = np.cumsum(counts.weights)
    running = running - (running - counts.weights)[counts.starts][counts.classes]
    height = running / counts.summed(counts.weights)[counts.classes]
    begin, end = counts.values, np.roll(counts.values, -1)
    end[counts.starts - 1] = len(whole)
    crossing = np.clip(np.searchsorted(curve, height), begin, end)
    between = height * (2 * crossing - begin - end) + area[begin] + area[end] - 2 * area[crossing]
    total: FloatArray = area[begin[counts.starts]] + counts.summed(between)
    return total / max(len(whole) - 1, 1)
