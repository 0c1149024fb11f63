"""The records that a regression is fitted on: all of them, or a case-control sample."""

from dataclasses import dataclass

import narwhals as nw
import numpy as np

from cohortveil.arrays import FloatArray, IntArray
from cohortveil.data.cohort import DRAW, Cohort
from cohortveil.fidelity.alignment import FIRST_NAMED
from cohortveil.fidelity.sides import WEIGHT, Side
from cohortveil.stats.groups import patients_in

MOST_RECORDS, SAMPLE = 120_000, 20_000
"""A larger table than the first is represented by a sample of the second."""


def sampling_shares(records: FloatArray) -> FloatArray:
    """For each class of the outcome. The rarer gets up to half of the sample."""
    size = MOST_RECORDS if records.sum() <= MOST_RECORDS else SAMPLE
    wanted = np.minimum(records, np.maximum(size / 2, size - records[::-1]))
    return np.divide(wanted, records, out=np.ones(len(records)), where=records > 0)


@dataclass(frozen=True, eq=False)
class Records:
    cohort: Cohort
    """In memory, without any record whose outcome is hidden."""
    classes: IntArray
    weights: FloatArray

    @classmethod
    def of(cls, side: Side, outcome: str, groups: IntArray, shares: FloatArray) -> "Records":
        """A patient has one draw for both classes and both tables, so a release stays paired."""
        rarer = int(shares.argmax())
        codes = np.flatnonzero(groups == FIRST_NAMED + rarer).tolist()
        more = nw.col(outcome).is_in(codes) & (nw.col(DRAW) < float(shares[rarer]))
        cohort = side.cohort.sample(float(shares.min()), more)
        cohort = cohort.take(groups[cohort.codes(outcome)] >= FIRST_NAMED)
        classes = groups[cohort.codes(outcome)] - FIRST_NAMED
        weights = 1 / shares[classes]
        if side.has_repeats and not side.counts_records:
            weights *= cohort.table[WEIGHT].to_numpy()
        return cls(cohort, classes, weights)

    def patients_by_class(self, groups: IntArray, size: int) -> IntArray:
        """Given each record's group, a row for each group and a column for each class."""
        counts = patients_in(groups * 2 + self.classes, self.cohort.patients, size * 2)
        return counts.reshape(size, 2)
