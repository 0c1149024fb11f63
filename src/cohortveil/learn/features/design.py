"""A network's inputs, and their grouping into the units that are protected."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse as sparse_matrices

from cohortveil.arrays import FloatArray, IntArray
from cohortveil.data.cohort import Cohort
from cohortveil.kernels import kernel
from cohortveil.learn.features.layout import MatrixLayout
from cohortveil.outcomes.losses import LOGISTIC

Entries = tuple[IntArray, IntArray, FloatArray]
"""A sparse matrix by rows: where each row starts, and each entry's column and value."""
_LARGEST_INPUT = 1e6


@dataclass(frozen=True, eq=False)
class Design:
    """Features of records: dense ones, then sparse ones that are never made dense."""

    dense: FloatArray
    sparse: sparse_matrices.csr_array

    @classmethod
    def of(cls, layout: MatrixLayout, cohort: Cohort) -> "Design":
        return cls(layout.dense(cohort), layout.indicators(cohort))

    def __len__(self) -> int:
        return len(self.dense)

    @cached_property
    def width(self) -> int:
        return int(self.dense.shape[1] + self.sparse.shape[1])

    def rows(self, begin: int, end: int) -> "DesignRows":
        row_starts, columns, values = self.entries
        dense = np.ascontiguousarray(self.dense[begin:end], np.float32)
        return DesignRows(dense, (row_starts[begin : end + 1], columns, values), self.width)

    def pieces(self, most_rows: int) -> Iterator["DesignRows"]:
        return (self.rows(start, start + most_rows) for start in range(0, len(self), most_rows))

    @cached_property
    def entries(self) -> Entries:
        """The sparse part for the kernels, which index faster with unsigned integers."""
        return (
            self.sparse.indptr.astype(np.uint32),
            self.sparse.indices.astype(np.uint32),
            self.sparse.data.astype(np.float32, copy=False),
        )


class DesignRows(NamedTuple):
    """Some rows of a design, as the kernels take them."""

    dense: FloatArray
    entries: Entries
    width: int

    def as_array(self, begin: int = 0, end: int | None = None) -> FloatArray:
        """With the sparse part made dense, for PyTorch."""
        row_starts, columns, values = self.entries
        dense = self.dense[begin:end]
        starts = row_starts[begin : begin + len(dense) + 1]
        own = slice(starts[0], starts[-1])
        array = np.zeros((len(dense), self.width), np.float32)
        array[:, : dense.shape[1]] = dense
        rows = np.repeat(np.arange(len(dense)), np.diff(starts))
        array[rows, dense.shape[1] + columns[own]] = values[own]
        return array


class Block(NamedTuple):
    """The records of some whole units, and where among them each unit starts."""

    rows: DesignRows
    targets: FloatArray
    starts: IntArray


@dataclass(frozen=True, eq=False)
class Examples:
    """Training records with finite features, sorted so that each unit's records are together."""

    design: Design
    targets: FloatArray
    starts: IntArray
    """Unit `u` owns the rows from `starts[u]` up to `starts[u + 1]`."""
    loss: int = LOGISTIC
    outputs: int = 1

    @classmethod
    def grouped(
        cls,
        design: Design,
        targets: FloatArray,
        owners: IntArray,
        loss: int = LOGISTIC,
        outputs: int = 1,
    ) -> "Examples":
        order, starts = by_unit(owners)
        indicators = sparse_matrices.csr_array(design.sparse[order])
        # A row's norm is the norm of its entries only if no column occurs twice.
        indicators.sum_duplicates()
        indicators.data = _finite(indicators.data)
        return cls(
            Design(_finite(design.dense[order]), indicators),
            targets[order],
            starts,
            loss,
            outputs,
        )

    @property
    def units(self) -> int:
        return len(self.starts) - 1

    def blocks(self, batch: IntArray, most_rows: int) -> Iterator[Block]:
        """The batch in blocks. Only a block of a single unit has more than `most_rows`."""
        design, everyone = self.design, len(batch) == self.units
        starts = self.starts if everyone else _batch_starts(batch, self.starts)
        first = 0
        while first < len(batch):
            last = len(batch)
            if starts[last] - starts[first] > most_rows:
                last = max(
                    first + 1, int(starts.searchsorted(starts[first] + most_rows, "right")) - 1
                )
            if everyone:
                begin, end = starts[first], starts[last]
                rows, targets = design.rows(begin, end), self.targets[begin:end]
            else:
                dense, entries, targets = _gathered(
                    batch[first:last], self.starts, design.dense, design.entries, self.targets
                )
                rows = DesignRows(dense, entries, design.width)
            yield Block(
                rows,
                targets,
                starts[first : last + 1] - starts[first] if first else starts[: last + 1],
            )
            first = last


def by_unit(owners: IntArray) -> tuple[IntArray, IntArray]:
    """The order that puts each unit's records together, and where each unit then starts."""
    order = np.argsort(owners, kind="stable")
    return order, np.append(np.unique(owners[order], return_index=True)[1], len(owners))


@kernel()
def _batch_starts(batch: IntArray, unit_starts: IntArray) -> IntArray:
    starts = np.zeros(len(batch) + 1, np.int64)
    for index, unit in enumerate(batch):
        starts[index + 1] = starts[index] + unit_starts[unit + 1] - unit_starts[unit]
    return starts


@kernel()
def _gathered(
    units: IntArray, unit_starts: IntArray, dense: FloatArray, entries: Entries, targets: FloatArray
) -> tuple[FloatArray, Entries, FloatArray]:
    """Copy the units' records together. A loop that only copies waits least for memory."""
    row_starts, columns, values = entries
    count = filled = 0
    for unit in units:
        count += unit_starts[unit + 1] - unit_starts[unit]
        filled += int(row_starts[unit_starts[unit + 1]] - row_starts[unit_starts[unit]])
    own_dense, own_targets = (
        np.empty((count, dense.shape[1]), np.float32),
        np.empty((count, 2), np.float32),
    )
    own_starts = np.zeros(count + 1, np.uint32)
    own_columns, own_values = np.empty(filled, np.uint32), np.empty(filled, np.float32)
    at, place = 0, np.uint64(0)
    for unit in units:
        for row in range(unit_starts[unit], unit_starts[unit + 1]):
            own_targets[at, 0], own_targets[at, 1] = targets[row, 0], targets[row, 1]
            for column in range(dense.shape[1]):
                own_dense[at, column] = dense[row, column]
            for entry in range(row_starts[row], row_starts[row + 1]):
                own_columns[place], own_values[place] = columns[entry], values[entry]
                place += np.uint64(1)
            at += 1
            own_starts[at] = place
    return own_dense, (own_starts, own_columns, own_values), own_targets


def _finite(values: FloatArray) -> FloatArray:
    bounded = np.nan_to_num(np.clip(values, -_LARGEST_INPUT, _LARGEST_INPUT), copy=False)
    return np.ascontiguousarray(bounded, np.float32)
