"""Finding members' records among the arrays that a model stores."""

import copy
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree
from scipy.special import bdtrc

from cohortveil.arrays import IntArray
from cohortveil.stats.groups import are_few, patients_in

_PROJECTIONS = 4
_TOLERANCE = 2e-6
"""As a share of a column's largest value. It lets float32 copies of float64 rows match."""
_BLANK = -12345.678
_FEWEST_ROWS, _TELLING_LENGTH = 3, 30
_SAMPLE = 200


class _StoredTable:
    """An array that may hold rows, searchable by random projections of them."""

    def __init__(self, matrix: Any, columns: IntArray | slice = slice(None)) -> None:
        """`columns` says which of a record's columns the matrix would hold."""
        largest = abs(_finite(matrix, 0.0)).max(axis=0)
        largest = np.ravel(largest.toarray() if sparse.issparse(largest) else largest)
        scale = np.where(largest > 0, largest, 1.0) * np.sqrt(len(largest))
        random = np.random.default_rng(0)
        self._directions = random.normal(size=(len(scale), _PROJECTIONS)) / scale[:, None]
        self._tree = KDTree(np.unique(self._projected(matrix), axis=0))
        self._columns = columns
        self.matches: list[tuple[IntArray, IntArray]] = []
        self.control_matches: set[int] = set()

    def rows_equal_to(self, matrix: Any) -> IntArray:
        """For each record, the stored row that it equals, or -1."""
        points = self._projected(
            (matrix.tocsr() if sparse.issparse(matrix) else matrix)[:, self._columns]
        )
        distances, rows = self._tree.query(points, distance_upper_bound=_TOLERANCE)
        return np.where(np.isfinite(distances), rows, -1)

    def rows_of_few(self) -> int:
        """Stored rows that few patients have, if more rows match than the control explains."""
        if not self.matches:
            return 0
        rows, patients = map(np.concatenate, zip(*self.matches, strict=True))
        holders = patients_in(rows, patients)
        matching, stored = np.count_nonzero(holders), self._tree.n
        by_chance = bdtrc(matching - 1, stored, (len(self.control_matches) + 0.1) / (stored + 0.1))
        return int(are_few(holders).sum()) if matching >= _FEWEST_ROWS and by_chance < 1e-3 else 0

    def _projected(self, matrix: Any) -> Any:
        return _finite(matrix, _BLANK) @ self._directions


class RowSearch:
    def __init__(self, patients: IntArray) -> None:
        self._patients, self._is_control = patients, False
        self._arrays: list[Any] = []
        self._by_width: dict[int, list[_StoredTable]] = {}

    @property
    def has_matches(self) -> bool:
        return any(table.matches for tables in self._by_width.values() for table in tables)

    def as_control(self) -> "RowSearch":
        """The same search, for records that are nobody's."""
        control = copy.copy(self)
        control._is_control = True
        return control

    def stores(self, array: Any) -> None:
        if not self._is_control:
            self._arrays.append(array)

    def compare(self, matrix: Any, first: int) -> None:
        count, width = matrix.shape
        if width not in self._by_width:
            self._by_width[width] = list(self._tables_like(matrix)) if width > 1 else []
        for table in self._by_width[width]:
            rows = table.rows_equal_to(matrix)
            if self._is_control:
                table.control_matches.update(rows[rows >= 0].tolist())
            elif (rows >= 0).any():
                patients = self._patients[first : first + count]
                table.matches.append((rows[rows >= 0], patients[rows >= 0]))

    def found(self) -> int:
        matched = (table.rows_of_few() for tables in self._by_width.values() for table in tables)
        has_all = any(map(self._has_every_record, self._arrays))
        return max([len(self._patients) * has_all, *matched])

    def _has_every_record(self, array: Any) -> bool:
        """A row for each member's record is a copy in some form, unless it is their risks."""
        if array.ndim != 2 or array.shape[1] < 3 or array.shape[0] != len(self._patients):
            return False
        return array.shape[0] >= _TELLING_LENGTH and not np.allclose(array.sum(axis=1), 1)

    def _tables_like(self, records: Any) -> Iterator[_StoredTable]:
        """Each array as it is, transposed, or folded if it is flat; or some of its columns."""
        width = records.shape[1]
        is_whole = not sparse.issparse(records) and len(records) == len(self._patients)
        for array in self._arrays:
            if array.ndim != 2:
                folds = array.size % width == 0 and (array.ndim == 1 or array.shape[-1] == width)
                shapes = [array.reshape(-1, width)] if folds else []
            else:
                shapes = [array, array.T]
            for shaped in (it for it in shapes if it.shape[0] >= _FEWEST_ROWS):
                if shaped.shape[1] == width:
                    yield _StoredTable(shaped)
                if is_whole and array.ndim == 2 and not sparse.issparse(shaped):
                    yield from _aligned(shaped, records)


def _aligned(stored: Any, records: Any) -> Iterator[_StoredTable]:
    """The stored columns whose values are those of some column of the records, in any order."""
    count, width = stored.shape
    if count < _TELLING_LENGTH or not 2 <= width <= 3 * records.shape[1] + 10:
        return
    sample = _finite(stored[:: count // _SAMPLE + 1], _BLANK).astype(np.float32)
    known = _finite(records, _BLANK).astype(np.float32)
    if np.isin(sample[:10], known[:5000]).mean() < 0.1:  # weights, most likely
        return
    pairs = []
    for theirs, column in enumerate(known.T):
        fits = (np.isin(sample, np.unique(column)).mean(axis=0) > 0.5) & (np.ptp(sample, 0) > 0)
        gaps = abs(sample.mean(0) - column.mean()) + abs(sample.std(0) - column.std())
        pairs += [(gaps[ours] / (column.std() or 1), ours, theirs) for ours in np.flatnonzero(fits)]
    partners: dict[int, int] = {}
    for _, ours, theirs in sorted(pairs):
        if ours not in partners and theirs not in partners.values():
            partners[int(ours)] = theirs
    if len(partners) >= 2:
        yield _StoredTable(stored[:, list(partners)], np.array(list(partners.values())))


def _finite(matrix: Any, blank: float) -> Any:
    floats = matrix.astype(np.float64)
    floats = sparse.csr_array(floats) if sparse.issparse(floats) else floats
    np.nan_to_num(floats.data if sparse.issparse(floats) else floats, False, blank, 1e30, -1e30)
    return floats
