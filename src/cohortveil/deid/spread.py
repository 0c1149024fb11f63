"""How a sensitive column's values are spread within each class.

A patient weighs 1 in a class, split over their values in proportion to their records there.
"""

from dataclasses import dataclass
from functools import cached_property

import narwhals as nw
import numpy as np
import polars as pl

from cohortveil.arrays import FloatArray, IntArray
from cohortveil.cohort.cohort import PATIENT
from cohortveil.cohort.engines import Frame, fetched
from cohortveil.deid.classes import CLASS
from cohortveil.deid.tables import RECORDS, joined, tallied

_WHOLE = 232_792_560
"""One patient's weight. Whole numbers add up the same in any order, and 1 to 20 all divide it."""


@dataclass(frozen=True)
class Spread:
    """One cell for each class and value that occur together, sorted by class and then by value."""

    keys: IntArray
    values: IntArray
    weights: IntArray

    @classmethod
    def of(cls, frame: Frame, name: str, per_patient: bool) -> "Spread":
        cells = _patient_weights(frame, name) if per_patient else tallied(frame, CLASS, name)
        table = fetched(cells).sort(CLASS, name)
        return cls(*(table[column].to_numpy() for column in (CLASS, name, RECORDS)))

    @classmethod
    def summing(cls, keys: IntArray, values: IntArray, weights: IntArray) -> "Spread":
        """From cells in any order, of which several may have the same class and value."""
        width = int(values.max()) + 1
        cells = keys.astype(np.int64) * width + values
        if not (cells[1:] > cells[:-1]).all():
            cells, places = np.unique(cells, return_inverse=True)
            weights = np.bincount(places, weights).astype(np.int64)
            keys, values = np.divmod(cells, width)
        return cls(keys, values, weights)

    @cached_property
    def starts(self) -> IntArray:
        """The first cell of each class."""
        return np.flatnonzero(np.diff(self.keys, prepend=-1))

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


def _patient_weights(frame: Frame, name: str) -> Frame:
    held = tallied(frame, CLASS, PATIENT, name)
    share = nw.col(RECORDS) * _WHOLE // nw.col(RECORDS).sum().over(CLASS, PATIENT)
    weights = held.with_columns(share.cast(nw.Int64).alias(RECORDS))
    return weights.group_by(CLASS, name).agg(nw.col(RECORDS).sum())


def distinct_values(
    frame: Frame, name: str, spread: Spread, per_patient: bool, enough: int
) -> IntArray:
    """For each class, how many values come from as many different patients, up to `enough`.

    This is a maximum matching of values to patients. A value that `enough` patients hold can
    always be matched, so only the few holders of the other values are fetched.
    """
    counts = spread.value_counts
    if not per_patient or enough == 1:
        return np.minimum(counts, enough)
    holders = tallied(frame, CLASS, name, PATIENT).drop(RECORDS)
    scarce = joined(holders, tallied(holders, CLASS, name), CLASS, name)
    edges = fetched(scarce.filter(nw.col(RECORDS) < enough))
    if edges.height:
        counts = counts - _unmatched(edges, name, spread.keys[spread.starts])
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
