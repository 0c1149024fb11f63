"""Named subsets of a cohort's records."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from cohortveil.arrays import BoolArray, IntArray
from cohortveil.findings import SMALLEST_NAMED_GROUP


@dataclass(frozen=True, eq=False)
class Group:
    """The records with one value in a column. A patient belongs if any of their records does."""

    column: str
    value: str
    rows: IntArray
    outcome: str | None = None
    """Set if the group holds only the patients with that outcome."""

    @property
    def name(self) -> str:
        return f"{self.column}={self.value}" + (f", outcome={self.outcome}" if self.outcome else "")


def first_of_each_column(groups: Iterable[Group], count: int) -> set[Group]:
    """The first few groups of each column, so that a long tail of codes can't swell a report."""
    seen: Counter[str] = Counter()
    kept = set()
    for group in groups:
        seen[group.column] += 1
        if seen[group.column] <= count:
            kept.add(group)
    return kept


def patients_in(groups: IntArray, patients: IntArray, length: int = 0) -> IntArray:
    """How many patients each group has, given each record's group and patient."""
    span = int(patients.max(initial=0)) + 1
    pairs = np.sort(groups.astype(np.int64) * span + patients)
    return np.bincount(pairs[np.diff(pairs, prepend=-1) != 0] // span, minlength=length)


def are_few(patients: IntArray) -> BoolArray:
    return (patients > 0) & (patients < SMALLEST_NAMED_GROUP)
