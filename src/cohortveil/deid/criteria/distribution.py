"""How a sensitive column's values are spread within each class.

A patient weighs 1 in a class, split over their values in proportion to their records there.
"""

from dataclasses import dataclass
from functools import cached_property

import narwhals as nw
import numpy as np
import polars as pl

from cohortveil.arrays import BoolArray, FloatArray, IntArray
from cohortveil.data.cohort import PATIENT
from cohortveil.data.engine import RECORDS, Frame, fetched, left_join, subtotalled, tallied
from cohortveil.deid.classes import CLASS

_WHOLE = 232_792_560
"""One patient's weight. Whole numbers add up the same in any order, and 1 to 20 all divide it."""
_PART, _ALL = "__part", "__all"


@dataclass(frozen=True)
class ClassCounts:
    """One cell for each class and value that occur together, sorted by class and then by value."""

    keys: IntArray
    values: IntArray
    weights: IntArray

    @classmethod
    def of(cls, frame: Frame, name: str, per_patient: bool) -> "ClassCounts":
        if not per_patient:
            cells = fetched(tallied(frame, CLASS, name))
            return cls.summing(*(cells[column].to_numpy() for column in (CLASS, name, RECORDS)))
        held = subtotalled(frame, (CLASS, PATIENT), name, _ALL).rename({RECORDS: _PART})
        cells = fetched(tallied(held, CLASS, name, _PART, _ALL))
        weights = cells[_PART] * _WHOLE // cells[_ALL] * cells[RECORDS]
        return cls.summing(cells[CLASS].to_numpy(), cells[name].to_numpy(), weights.to_numpy())

    @classmethod
    def summing(cls, keys: IntArray, values: IntArray, weights: IntArray) -> "ClassCounts":
        """From cells in any order, of which several may have the same class and value."""
        steps = np.diff(keys, prepend=-1), np.diff(values, prepend=-1)
        if ((steps[0] < 0) | ((steps[0] == 0) & (steps[1] < 0))).any():
            order = np.lexsort((values, keys))
            return cls.summing(keys[order], values[order], weights[order])
        firsts = np.flatnonzero(steps[0] | steps[1])
        return cls(keys[firsts], values[firsts], np.add.reduceat(weights, firsts, dtype=np.int64))

    @cached_property
    def starts(self) -> IntArray:
        """The first cell of each class."""
        return np.flatnonzero(np.diff(self.keys, prepend=-1))

    @property
    def class_keys(self) -> IntArray:
        return self.keys[self.starts]

    def among(self, values: BoolArray) -> "ClassCounts":
        """The cells of some values only. A class that has none of them is gone."""
        cells = values[self.values]
        return ClassCounts(self.keys[cells], self.values[cells], self.weights[cells])

    @cached_property
    def value_counts(self) -> IntArray:
        return np.diff(self.starts, append=len(self.keys))

    @cached_property
    def classes(self) -> IntArray:
        """Each cell's class, numbered from 0."""
        return np.repeat(np.arange(len(self.starts)), self.value_counts)

    @cached_property
    def shares(self) -> FloatArray:
        """Each cell's share of its class."""
        return self.weights / self.summed(self.weights)[self.classes]

    def summed(self, cells: FloatArray | IntArray) -> FloatArray:
        return np.bincount(self.classes, cells).astype(np.float64, copy=False)


def without_blanks(frame: Frame, name: str, blanks: BoolArray) -> Frame:
    return frame.filter(~nw.col(name).is_in(np.flatnonzero(blanks).tolist()))


def distinct_values(
    frame: Frame, name: str, spread: ClassCounts, per_patient: bool, enough: int
) -> IntArray:
    """For each class, how many values come from as many different patients, up to `enough`.

    This is a maximum matching of values to patients. A value that `enough` patients hold can
    always be matched, so only the few holders of the other values are fetched.
    """
    counts = spread.value_counts
    if not per_patient or enough == 1 or not len(counts):
        return np.minimum(counts, enough)
    holders = tallied(frame, CLASS, name, PATIENT).drop(RECORDS)
    scarce = left_join(holders, tallied(holders, CLASS, name), CLASS, name)
    edges = fetched(scarce.filter(nw.col(RECORDS) < enough))
    if edges.height:
        counts = counts - _unmatched(edges, name, spread.class_keys)
    return np.minimum(counts, enough)


def _unmatched(edges: pl.DataFrame, name: str, keys: IntArray) -> IntArray:
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import maximum_bipartite_matching

    cell, holder = (
        edges.select(pl.struct(CLASS, part).rank("dense").cast(pl.Int32) - 1).to_series().to_numpy()
        for part in (name, PATIENT)
    )
    graph = csr_array((np.ones(len(cell), bool), (cell, holder)))
    partners = maximum_bipartite_matching(graph, perm_type="column")
    owners = np.empty(len(partners), np.int64)
    owners[cell] = np.searchsorted(keys, edges[CLASS].to_numpy())
    return np.bincount(owners[partners < 0], minlength=len(keys))
