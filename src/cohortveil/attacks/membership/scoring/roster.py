"""Which groups each patient belongs to, laid out so that one pass can score them all."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cohortveil.arrays import BoolArray, IntArray


@dataclass(frozen=True, eq=False)
class Roster:
    """Patient `p` belongs to `groups[starts[p] : starts[p + 1]]`."""

    starts: IntArray
    groups: IntArray
    group_count: int

    @classmethod
    def of(cls, groups: Sequence[IntArray], patient_count: int) -> "Roster":
        """From each group's distinct patients."""
        patients = np.concatenate(groups)
        numbers = np.repeat(np.arange(len(groups), dtype=np.int32), [len(g) for g in groups])
        starts = np.concatenate([[0], np.cumsum(np.bincount(patients, minlength=patient_count))])
        return cls(starts, numbers[np.argsort(patients)], len(groups))

    @classmethod
    def everyone(cls, count: int) -> "Roster":
        return cls(np.arange(count + 1), np.zeros(count, dtype=np.int32), 1)

    def split(self, folds: BoolArray) -> "Roster":
        """Group `g` becomes `2g` in the first fold and `2g + 1` in the second."""
        groups = 2 * self.groups + np.repeat(folds, np.diff(self.starts))
        return Roster(self.starts, groups, 2 * self.group_count)

    def reordered(self, order: IntArray) -> "Roster":
        """Patient `order[i]` becomes patient `i`, so that a walk in that order stays in cache."""
        if self.group_count == 1 and len(self.groups) == len(order):
            return self
        sizes = np.diff(self.starts)[order]
        starts = np.concatenate([[0], np.cumsum(sizes)])
        entries = np.repeat(self.starts[order] - starts[:-1], sizes) + np.arange(starts[-1])
        return Roster(starts, self.groups[entries], self.group_count)

    def count(self, chosen: BoolArray) -> IntArray:
        entries = self.groups[np.repeat(chosen, np.diff(self.starts))]
        return np.bincount(entries, minlength=self.group_count)
