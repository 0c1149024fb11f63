"""Resamples of whole patients, as weights that every metric and run shares."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cohortveil.arrays import BoolArray, FloatArray, IntArray
from cohortveil.kernels import kernel
from cohortveil.stats.estimate import Estimate

SHORTEST_TAPE = 2**18
"""Long enough that its mean and variance are within 1% of one, short enough to stay in cache."""


@dataclass(frozen=True, eq=False)
class Resampler:
    """The Poisson bootstrap: a resample holds each patient a Poisson(1) number of times.

    Patient `p` is in resample `b` `tape[starts[p] + b]` times. The starts are distinct, so the
    weights within a resample are independent. They are random, so a number that is read again
    in another resample goes to an unrelated patient. No patients-by-resamples matrix is needed.
    """

    tape: NDArray[np.uint8]
    starts: NDArray[np.int64]
    resamples: int

    @classmethod
    def draw(cls, patient_count: int, resamples: int, seed: int) -> "Resampler":
        random = np.random.default_rng([seed, *b"resamples"])
        length = max(SHORTEST_TAPE, patient_count)
        tape = random.poisson(1, length + resamples).astype(np.uint8)
        return cls(tape, random.choice(length, patient_count, replace=False), resamples)

    def without_resamples(self) -> "Resampler":
        """For values alone, with no intervals."""
        return replace(self, resamples=0)

    def with_resamples(self, resamples: int) -> "Resampler":
        """The kernels don't test their indices, so more resamples need a longer tape."""
        length = len(self.tape) + max(resamples - self.resamples, 0)
        return replace(self, tape=np.resize(self.tape, length), resamples=resamples)

    def among(self, patients: IntArray) -> tuple["Resampler", IntArray]:
        """The same weights for these patients alone, and their new numbers: for small groups."""
        present, renumbered = np.unique(patients, return_inverse=True)
        return replace(self, starts=self.starts[present]), renumbered

    def by_patient(self, patients: IntArray, values: ArrayLike | None) -> FloatArray:
        return np.bincount(patients, values, len(self.starts)).astype(np.float64, copy=False)

    def total(self, patients: IntArray, values: ArrayLike | None = None) -> Estimate:
        """The sum of the records' values, or without values the number of records."""
        sums = self.by_patient(patients, values)
        replicates = _resampled_totals(self.tape, self.starts, self.resamples, sums)
        return Estimate(float(sums.sum()), replicates, sums)

    def mean(self, patients: IntArray, values: FloatArray | BoolArray) -> Estimate:
        return self.total(patients, values) / self.total(patients)

    def linearized(self, patients: IntArray, value: float, influence: FloatArray) -> Estimate:
        """A statistic that is too slow to resample, from its derivative by each record's weight."""
        moved = self.total(patients, influence)
        return moved + (float(value) - moved.value)

    def undefined(self) -> Estimate:
        return Estimate(np.nan, np.full(self.resamples, np.nan), np.zeros(len(self.starts)))

    def correlation(self, patients: IntArray, x: FloatArray, y: FloatArray) -> Estimate:
        """Pearson's correlation. It is undefined if either side is constant."""
        count = self.total(patients)
        # Measured from a value that occurs, so that a constant becomes exactly zero.
        x, y = (side.astype(np.float64) - side[:1] for side in (x, y))
        sum_x, sum_y = self.total(patients, x), self.total(patients, y)
        product = self.total(patients, x * y) - sum_x * sum_y / count
        squares_x = self.total(patients, x * x) - sum_x * sum_x / count
        squares_y = self.total(patients, y * y) - sum_y * sum_y / count
        return product / (squares_x * squares_y) ** 0.5


@kernel(fastmath=True)
def _resampled_totals(
    tape: NDArray[np.uint8], starts: IntArray, resamples: int, sums: FloatArray
) -> FloatArray:
    totals = np.zeros(resamples)
    for patient in range(len(sums)):
        amount = sums[patient]
        if amount != 0:
            weights = tape[starts[patient] :]
            for resample in range(resamples):
                totals[resample] += amount * weights[resample]
    return totals
