"""Named subsets of a cohort's records."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from cohortveil.arrays import IntArray


@dataclass(frozen=True, eq=False)
class Group:
    """The records with one value in a column. A patient belongs if any of their records does."""

    column: str
    value: str
    rows: IntArray

    @property
    def name(self) -> str:
        return f"{self.column}={self.value}"


def first_of_each_column(groups: Iterable[Group], count: int) -> set[Group]:
    """The first few groups of each column, so that a long tail of codes can't swell a report."""
    seen: Counter[str] = Counter()
    kept = set()
    for group in groups:
        seen[group.column] += 1
        if seen[group.column] <= count:
            kept.add(group)
    return kept
