"""One table's cells, with a bound on each patient and exact discrete noise."""

import math
from dataclasses import dataclass

import narwhals as nw
import numpy as np
import polars as pl

from cohortveil.arrays import FloatArray, IntArray
from cohortveil.data.cohort import PATIENT, Cohort
from cohortveil.data.engine import RECORDS, Frame, by_code, fetched, keyed, mapped, tallied
from cohortveil.data.spelling import OTHER_LABEL, keys_of
from cohortveil.privacy.discrete import with_discrete_noise
from cohortveil.privacy.mechanisms import (
    DiscreteGaussian,
    Gaussian,
    Mechanisms,
    ThresholdedGaussian,
)
from cohortveil.privacy.noise import Randomness
from cohortveil.privacy.weighted import NoisySums
from cohortveil.synthesis.counts.keys import chosen_keys
from cohortveil.synthesis.counts.table import COVERAGE, CountTable, Labels
from cohortveil.synthesis.naming import places

_CELL, _CELLS = "__cell", "__cells"
_PARTS = 1024
"""Counts are whole numbers of this many parts of a patient, so that a patient can count in part."""
_BOUNDS = np.array([1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 256, 512, 1024])


@dataclass(frozen=True, eq=False)
class TablePlan:
    cohort: Cohort
    """With the table's columns as its only fields, at their levels."""
    has_repeats: bool
    """Whether rows with the same `PATIENT` are one unit. Otherwise each row is."""
    keys: ThresholdedGaussian | None
    bound: Gaussian | None
    cells: DiscreteGaussian
    stated_bound: int

    @property
    def mechanisms(self) -> Mechanisms:
        return tuple(part for part in (self.keys, self.bound, self.cells) if part)

    def counted(self, randomness: Randomness) -> CountTable:
        keys = chosen_keys(self.cohort, self.has_repeats, self.keys, randomness)
        labels = {name: [*named, _other_label(named), None] for name, named in keys.items()}
        cells, sizes, units = self._memberships(labels)
        bound = self.stated_bound
        if self.bound:
            classes = np.searchsorted(_BOUNDS[:-1], sizes)
            sums = NoisySums(self.bound, 1, randomness)
            noisy_sizes = sums.noisy(np.bincount(classes, units / sizes, len(_BOUNDS)))
            bound = _chosen_bound(noisy_sizes / sums.deviation())
        shape = tuple(map(len, labels.values()))
        exact = np.zeros(math.prod(shape), np.int64)
        np.add.at(exact, cells, _parts(sizes, bound) * units)
        noisy, scale = with_discrete_noise(exact, _PARTS * bound**0.5, self.cells, randomness)
        counts = noisy.reshape(shape) / _PARTS
        return CountTable.of(labels, counts, scale / _PARTS, bound if self.has_repeats else None)

    def bias(self, table: CountTable) -> tuple[float, float]:
        """The share by which the bound lowers the total, and the share of intervals that can be
        expected to hold their count, among cells with patients. Only the board may see these.
        """
        if table.cells_per_patient is None:
            return 0.0, COVERAGE
        cells, sizes, units = self._memberships(table.keys)
        lost = (1 - _parts(sizes, table.cells_per_patient) / _PARTS) * units
        by_cell = np.bincount(np.unique(cells, return_inverse=True)[1], lost).astype(np.float64)
        return float(lost.sum() / units.sum()), table.coverage(by_cell)

    def _memberships(self, labels: Labels) -> tuple[IntArray, IntArray, IntArray]:
        """A cell, a number of cells, and how many units are in that cell and in so many."""
        lookups = {}
        for name, field in self.cohort.fields.items():
            found = places(field.values, labels[name])
            codes = np.where(found < 0, len(labels[name]) - 2, found)
            lookups[name] = by_code(name, pl.Series(codes, dtype=pl.Int32))
        sizes = {name: len(its_labels) for name, its_labels in labels.items()}
        frame: Frame = keyed(mapped(self.cohort.frame, lookups), sizes, _CELL)
        count = nw.lit(1)
        if self.has_repeats:
            frame, count = tallied(frame, PATIENT, _CELL), nw.len().over(PATIENT)
        frame = frame.with_columns(count.cast(nw.Int64).alias(_CELLS))
        tally = fetched(tallied(frame, _CELL, _CELLS))
        return tally[_CELL].to_numpy(), tally[_CELLS].to_numpy(), tally[RECORDS].to_numpy()


def _parts(sizes: IntArray, bound: int) -> IntArray:
    """A patient in more cells than the bound is scaled down, to the norm of one who is at it."""
    distinct, inverse = np.unique(sizes, return_inverse=True)
    parts = [min(_PARTS, math.isqrt(bound * _PARTS**2 // int(size))) for size in distinct]
    return np.array(parts, np.int64)[inverse]


def _other_label(named: list[str]) -> str:
    """For the values without a key. It differs from any that the column has a key for."""
    label, taken = OTHER_LABEL, set(keys_of(pl.Series(named, dtype=pl.String)))
    while label.lower() in taken:
        label += " (unlisted)"
    return label


def _chosen_bound(scores: FloatArray) -> int:
    """The least that leaves too few patients above it to be seen through the noise.

    `scores` are patients in standard deviations. One false class would multiply all the noise, so
    a class needs to be very clear, or else to follow on from one that is.
    """
    last = int(np.flatnonzero(scores > 4.5).max(initial=0))
    while last + 1 < len(scores) and scores[last + 1] > (1 if last else 3):
        last += 1
    return int(_BOUNDS[last])
