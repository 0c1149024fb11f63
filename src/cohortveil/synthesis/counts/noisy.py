"""One table's cells, with a bound on each patient and exact discrete noise."""

import math
from dataclasses import dataclass

import narwhals as nw
import numpy as np
import polars as pl

from cohortveil.arrays import FloatArray
from cohortveil.data.cohort import PATIENT, Cohort
from cohortveil.data.engine import RECORDS, Frame, by_code, fetched, keyed, mapped, pinned, tallied
from cohortveil.data.spelling import OTHER_LABEL, keys_of
from cohortveil.privacy.discrete import with_discrete_noise
from cohortveil.privacy.mechanisms import DiscreteGaussian, Gaussian, Mechanisms, ThresholdedGaussian
from cohortveil.privacy.noise import Randomness
from cohortveil.privacy.weighted import NoisySums
from cohortveil.settings import Unit
from cohortveil.synthesis.budget import repeats
from cohortveil.synthesis.counts.keys import chosen_keys
from cohortveil.synthesis.counts.table import CountTable
from cohortveil.synthesis.naming import places

_CELL, _CELLS = "__cell", "__cells"
_PARTS = 1024
"""Counts are whole numbers of this many parts of a patient, so that a patient can count in part."""
_BOUNDS = np.array([1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 256, 512, 1024])


@dataclass(frozen=True, eq=False)
class TablePlan:
    cohort: Cohort
    """With the table's columns as its only fields, at their levels."""
    unit: Unit
    keys: ThresholdedGaussian | None
    bound: Gaussian | None
    cells: DiscreteGaussian
    stated_bound: int

    @property
    def mechanisms(self) -> Mechanisms:
        return tuple(part for part in (self.keys, self.bound, self.cells) if part)

    def counted(self, randomness: Randomness) -> CountTable:
        has_repeats = repeats(self.cohort, self.unit)
        keys = chosen_keys(self.cohort, has_repeats, self.keys, randomness)
        labels = {name: [*named, _other_label(named), None] for name, named in keys.items()}
        frame = self._memberships(labels, has_repeats)
        bound = self.stated_bound
        if self.bound:
            sizes = fetched(tallied(frame, _CELLS))
            classes = np.searchsorted(_BOUNDS[:-1], sizes[_CELLS].to_numpy())
            patients = np.bincount(classes, sizes[RECORDS] / sizes[_CELLS], len(_BOUNDS))
            sums = NoisySums(self.bound, 1, randomness)
            bound = _chosen_bound(sums.noisy(patients) / sums.deviation())

        # A patient in more cells than the bound is scaled down, to the same norm as one who is not.
        tally = fetched(tallied(frame, _CELL, _CELLS))
        sizes, inverse = np.unique(tally[_CELLS].to_numpy(), return_inverse=True)
        parts = np.array([min(_PARTS, math.isqrt(bound * _PARTS**2 // int(it))) for it in sizes], np.int64)
        shape = tuple(map(len, labels.values()))
        exact = np.zeros(math.prod(shape), np.int64)
        np.add.at(exact, tally[_CELL].to_numpy(), parts[inverse] * tally[RECORDS].to_numpy())
        noisy, scale = with_discrete_noise(exact, _PARTS * bound**0.5, self.cells, randomness)
        return CountTable.of(labels, noisy.reshape(shape) / _PARTS, scale / _PARTS, bound)

    def _memberships(self, labels: dict[str, list[str | None]], has_repeats: bool) -> Frame:
        """A row for each cell that a unit has a record in, with the number of that unit's cells."""
        lookups = {}
        for name, field in self.cohort.fields.items():
            found = places(field.values, labels[name])
            codes = np.where(found < 0, len(labels[name]) - 2, found)
            lookups[name] = by_code(name, pl.Series(codes, dtype=pl.Int32))
        sizes = {name: len(its_labels) for name, its_labels in labels.items()}
        frame = keyed(mapped(self.cohort.frame, lookups), sizes, _CELL)
        if not has_repeats:
            return frame.select(_CELL).with_columns(nw.lit(1, nw.Int64).alias(_CELLS))
        cells = nw.len().over(PATIENT).cast(nw.Int64).alias(_CELLS)
        return pinned(tallied(frame, PATIENT, _CELL).with_columns(cells).select(_CELL, _CELLS))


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
