"""What a model's own file gives away: members' rows, and groups of too few patients."""

from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from cohortveil.arrays import IntArray
from cohortveil.attacks.stored_rows import RowSearch
from cohortveil.findings import SMALLEST_NAMED_GROUP, Findings, Measure, Verdict, VerdictOutcome
from cohortveil.stats.groups import are_few, patients_in


class ContentsSearch:
    """A `learn.contents.Search` over the members' records, whose patients are given."""

    def __init__(self, patients: IntArray) -> None:
        self.rows, self._patients = RowSearch(patients), patients
        self._is_first = np.zeros(len(patients), bool)
        self._is_first[np.unique(patients, return_index=True)[1]] = True
        self._copied, self._gaps = 0, set[str]()
        self._leaves: Counter[str] = Counter()
        self._categories: dict[str, set[int]] = defaultdict(set)

    def stores(self, array: Any) -> None:
        self.rows.stores(array)

    def copies(self, rows: int) -> None:
        self._copied = max(self._copied, rows)

    def computes(self, matrix: Any, first: int = 0) -> None:
        self.rows.compare(matrix, first)

    def names(self, column: str, categories: IntArray, rows: IntArray | None = None) -> None:
        rows = (np.arange(len(categories)) if rows is None else rows)[categories >= 0]
        categories = categories[categories >= 0]
        is_rare = are_few(patients_in(categories, self._patients[rows]))[categories]
        # A category is known by its first record, since two parts of a model may both name it.
        firsts = np.unique(categories[is_rare], return_index=True)[1]
        self._categories[column] |= {*rows[is_rare][firsts]}

    def splits(self, leaves: IntArray) -> None:
        # Most leaves are cleared by the patients' first records alone.
        firsts = np.bincount(leaves[self._is_first], minlength=leaves.max() + 1)
        rows = np.flatnonzero((firsts < SMALLEST_NAMED_GROUP)[leaves])
        self._leaves["walked"] += int(
            are_few(patients_in(leaves[rows], self._patients[rows])).sum()
        )

    def fitted_leaves(self, records: IntArray) -> None:
        self._leaves["stored"] += int(are_few(records).sum())

    def skips(self, gap: Literal["queries_only", "unread"] = "unread") -> None:
        self._gaps.add(gap)

    def counts(self) -> dict[str, Any]:
        return {
            "stored_rows": max(self._copied, self.rows.found()),
            "rare_categories": sum(map(len, self._categories.values())),
            "small_leaves": max(self._leaves.values(), default=0),
            "columns": sorted(name for name, found in self._categories.items() if found and name),
            "gap": max(self._gaps, default=None),
        }


def search_contents(
    inspect: Callable[[Callable[[int], IntArray], ContentsSearch], None], patients: IntArray
) -> dict[str, Any]:
    """`inspect` gets, for each column by its place, the members' records to take its cells from."""
    search, records = ContentsSearch(patients), np.arange(len(patients))
    try:
        inspect(lambda _: records, search)
        if search.rows.has_matches:
            # Rows also match by chance, and a lookup's output always equals a row of its table.
            # Both happen just as well for records that are made of different patients' cells.
            control = ContentsSearch(patients)
            control.rows = search.rows.as_control()
            inspect(lambda place: np.random.default_rng(place).permutation(records), control)
    except Exception:  # a user's own classes may do anything when they are looked into
        search.skips()
    return search.counts()


def measure_contents(counts: dict[str, Any] | None, is_proven: bool = False) -> Findings:
    """`counts` are those of a search, or None if there was no model to search."""
    if counts is None:
        return Findings(verdicts=(Verdict("contents", "undetermined", "attacks", "queries_only"),))
    metrics = ("stored_rows", "rare_categories", "small_leaves")
    basis: Literal["guarantee", "count"] = "count"
    outcome: VerdictOutcome = "not_detected"
    if reason := next((metric for metric in metrics if counts[metric]), None):
        outcome = "exposed"
    elif reason := counts["gap"]:
        outcome = "undetermined"
    elif is_proven:
        basis, reason = "guarantee", "proven"
    verdict = Verdict("contents", outcome, basis, reason or "nothing_found", counts)
    return Findings(tuple(Measure("contents", it, counts[it]) for it in metrics), (verdict,))
