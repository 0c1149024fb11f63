"""A network's inputs, and their grouping into the units that are protected."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse as sparse_matrices

from cohortveil.arrays import BoolArray, FloatArray, IntArray
from cohortveil.cohort.cohort import Cohort
from cohortveil.cohort.matrix import MatrixLayout
from cohortveil.learn import arithmetic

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

    @property
    def width(self) -> int:
        return int(self.dense.shape[1] + self.sparse.shape[1])

    @cached_property
    def entries(self) -> arithmetic.Entries:
        """The sparse part for the kernels, which index faster with unsigned integers."""
        return (
            self.sparse.indptr.astype(np.uint32),
            self.sparse.indices.astype(np.uint32),
            self.sparse.data.astype(np.float32, copy=False),
        )

    def as_array(self, rows: IntArray) -> FloatArray:
        return np.hstack([self.dense[rows], self.sparse[rows].toarray()], dtype=np.float32)


@dataclass(frozen=True, eq=False)
class Examples:
    """Training records with finite features, sorted so that each unit's records are together."""

    design: Design
    labels: FloatArray
    starts: IntArray
    """Unit `u` owns the rows from `starts[u]` up to `starts[u + 1]`."""

    @classmethod
    def grouped(cls, design: Design, labels: BoolArray, owners: IntArray) -> "Examples":
        order = np.argsort(owners, kind="stable")
        _, starts = np.unique(owners[order], return_index=True)
        indicators = sparse_matrices.csr_array(design.sparse[order])
        # A row's norm is the norm of its entries only if no column occurs twice.
        indicators.sum_duplicates()
        indicators.data = _finite(indicators.data)
        return cls(
            Design(_finite(design.dense[order]), indicators),
            labels[order].astype(np.float32),
            np.append(starts, len(owners)),
        )

    @property
    def units(self) -> int:
        return len(self.starts) - 1

    def blocks(self, batch: IntArray, most_rows: int) -> Iterator[tuple[IntArray, IntArray]]:
        """The batch's rows in blocks of whole units, each with where its units start.

        Only a block of a single unit can have more than `most_rows`.
        """
        everyone = len(batch) == self.units
        rows, starts = self._everyone if everyone else arithmetic.expand(batch, self.starts)
        if 0 < len(rows) <= most_rows:
            yield rows, starts
            return
        first = 0
        while first < len(batch):
            last = max(first + 1, int(starts.searchsorted(starts[first] + most_rows, "right")) - 1)
            yield rows[starts[first] : starts[last]], starts[first : last + 1] - starts[first]
            first = last

    @cached_property
    def _everyone(self) -> tuple[IntArray, IntArray]:
        return np.arange(len(self.design)), self.starts


def _finite(values: FloatArray) -> FloatArray:
    bounded = np.nan_to_num(np.clip(values, -_LARGEST_INPUT, _LARGEST_INPUT), copy=False)
    return np.ascontiguousarray(bounded, np.float32)
