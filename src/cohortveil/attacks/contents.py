"""What a model's own file gives away: members' rows, and groups of too few patients."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from cohortveil.arrays import IntArray
from cohortveil.findings import SMALLEST_NAMED_GROUP, Findings, Measure, Verdict, VerdictOutcome
from cohortveil.stats.groups import patients_in

_PROJECTIONS = 4
_TOLERANCE = 2e-6
"""As a share of a column's largest value. It lets float32 copies of float64 rows match."""
_BLANK = -12345.678
_FEWEST_ROWS = 3
_TELLING_LENGTH = 30


class _StoredTable:
    """An array that may hold rows, searchable by random projections of them."""

    def __init__(self, matrix: Any) -> None:
        largest = abs(_finite(matrix, 0.0)).max(axis=0)
        largest = np.ravel(largest.toarray() if sparse.issparse(largest) else largest)
        scale = np.where(largest > 0, largest, 1.0)
        directions = np.random.default_rng(0).normal(size=(len(scale), _PROJECTIONS))
        self._directions = directions / scale[:, None] / np.sqrt(len(scale))
        self._tree = KDTree(np.unique(self._projected(matrix), axis=0))
        self._by_chance: set[int] = set()
        self._rows: list[IntArray] = []
        self._patients: list[IntArray] = []

    def compare(self, matrix: Any, patients: IntArray) -> None:
        rows = self._matches(matrix)
        self._rows.append(rows[rows < self._tree.n])
        self._patients.append(patients[rows < self._tree.n])
        if not sparse.issparse(matrix):  # the same cells, but each column from another record
            count, width = matrix.shape
            others = (np.arange(count)[:, None] + 37 * np.arange(width)) % count
            self._by_chance.update(self._matches(np.take_along_axis(matrix, others, 0)).tolist())

    def _matches(self, matrix: Any) -> Any:
        """The stored row that each row equals, or else the number of stored rows."""
        return self._tree.query(self._projected(matrix), distance_upper_bound=_TOLERANCE)[1]

    def _projected(self, matrix: Any) -> Any:
        return _finite(matrix, _BLANK) @ self._directions

    def rows_of_few(self) -> int:
        """Stored rows that few patients have, if far more rows match than chance explains."""
        if not self._rows:
            return 0
        holders = patients_in(np.concatenate(self._rows), np.concatenate(self._patients))
        expected = len(self._by_chance - {self._tree.n})
        if np.count_nonzero(holders) < _FEWEST_ROWS + expected + 3 * np.sqrt(expected):
            return 0
        return int(np.count_nonzero(_is_few(holders)))


class ContentsSearch:
    """A `learn.contents.Search` over the members' records, whose patients are given."""

    def __init__(self, patients: IntArray) -> None:
        self._patients = patients
        self._is_first = np.zeros(len(patients), bool)
        self._is_first[np.unique(patients, return_index=True)[1]] = True
        self._arrays: list[Any] = []
        self._tables: dict[int, list[_StoredTable]] = {}
        self._copied, self._is_complete = 0, True
        self._leaves: Counter[str] = Counter()
        self._categories: dict[str, set[int]] = defaultdict(set)

    def stores(self, array: Any) -> None:
        self._arrays.append(array)
        # One row for each member's record is a copy of them, however it was transformed.
        if array.ndim == 2 and array.shape[1] > 1 and array.shape[0] == len(self._patients):
            self.copies(array.shape[0] * (array.shape[0] >= _TELLING_LENGTH))

    def copies(self, rows: int) -> None:
        self._copied = max(self._copied, rows)

    def computes(self, matrix: Any, first: int = 0) -> None:
        count, width = matrix.shape
        if width not in self._tables:
            shaped = (it for array in self._arrays for it in _with_width(array, width))
            self._tables[width] = [_StoredTable(it) for it in shaped] if width > 1 else []
        for table in self._tables[width]:
            table.compare(matrix, self._patients[first : first + count])

    def names(self, column: str, categories: IntArray) -> None:
        rows = np.flatnonzero(categories >= 0)
        rows = rows[_is_few(patients_in(categories[rows], self._patients[rows]))[categories[rows]]]
        # A category is known by its first record, since two parts of a model may both name it.
        self._categories[column] |= {*rows[np.unique(categories[rows], return_index=True)[1]]}

    def splits(self, leaves: IntArray) -> None:
        # Most leaves are cleared by the patients' first records alone.
        firsts = np.bincount(leaves[self._is_first], minlength=leaves.max() + 1)
        rows = np.flatnonzero((firsts < SMALLEST_NAMED_GROUP)[leaves])
        self._leaves["walked"] += int(
            _is_few(patients_in(leaves[rows], self._patients[rows])).sum()
        )

    def fitted_leaves(self, records: IntArray) -> None:
        self._leaves["stored"] += int(_is_few(records).sum())

    def skips(self) -> None:
        self._is_complete = False

    def counts(self) -> dict[str, Any]:
        matched = (table.rows_of_few() for tables in self._tables.values() for table in tables)
        return {
            "stored_rows": max([self._copied, *matched]),
            "rare_categories": sum(map(len, self._categories.values())),
            "small_leaves": max(self._leaves.values(), default=0),
            "columns": sorted(name for name, found in self._categories.items() if found and name),
            "complete": self._is_complete,
        }


def measure_contents(counts: dict[str, Any] | None, is_proven: bool = False) -> Findings:
    """`counts` are those of a search, or None if there was no model to search."""
    if counts is None:
        return Findings(verdicts=(Verdict("contents", "undetermined", "attacks", "queries_only"),))
    metrics = ("stored_rows", "rare_categories", "small_leaves")
    basis: Literal["guarantee", "count"] = "count"
    outcome: VerdictOutcome = "not_detected"
    if reason := next((metric for metric in metrics if counts[metric]), None):
        outcome = "exposed"
    elif counts.get("failed"):
        outcome, reason = "undetermined", "search_failed"
    elif is_proven:
        basis, reason = "guarantee", "proven"
    elif not counts["complete"]:
        outcome, reason = "undetermined", "queries_only"
    verdict = Verdict("contents", outcome, basis, reason or "nothing_found", counts)
    return Findings(tuple(Measure("contents", it, counts[it]) for it in metrics), (verdict,))


def _is_few(patients: IntArray) -> Any:
    return (patients > 0) & (patients < SMALLEST_NAMED_GROUP)


def _with_width(array: Any, width: int) -> Iterator[Any]:
    """An array as rows of this width: as it is, transposed, or folded if it is flat."""
    if array.ndim == 2:
        shapes = [array, array.T]
    elif array.size % width == 0 and (array.ndim == 1 or array.shape[-1] == width):
        shapes = [array.reshape(-1, width)]
    else:
        shapes = []
    return (it for it in shapes if it.shape[1] == width and it.shape[0] >= _FEWEST_ROWS)


def _finite(matrix: Any, blank: float) -> Any:
    copy = matrix.astype(np.float64)
    copy = sparse.csr_array(copy) if sparse.issparse(copy) else copy
    np.nan_to_num(copy.data if sparse.issparse(copy) else copy, False, blank, 1e30, -1e30)
    return copy
