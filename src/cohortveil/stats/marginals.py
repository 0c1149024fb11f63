"""How far two tables lie apart in each column, and in each pair of columns."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import narwhals as nw
import numpy as np
import polars as pl

from cohortveil.arrays import FloatArray, IntArray
from cohortveil.data import engine
from cohortveil.data.cohort import Cohort

_WEIGHT, _ALL = "__weight", "__all"
Cells = Mapping[str, IntArray]
"""For each column, the cell of each of a table's values."""


@dataclass(frozen=True, eq=False)
class Marginals:
    """The share of a table's records in each cell of each column, and in each two cells."""

    sizes: Mapping[str, int]
    singles: FloatArray
    pairs: FloatArray

    @classmethod
    def of(cls, table: Cohort, cells: Cells, size: int) -> "Marginals":
        """The table may be on Spark. Each column has `size` cells."""
        lookups = {
            name: engine.by_code(name, pl.Series(it, dtype=pl.Int32)) for name, it in cells.items()
        }
        frame = engine.mapped(table.frame, lookups).with_columns(
            nw.lit(0, nw.Int32).alias(_ALL), nw.lit(1.0, nw.Float64).alias(_WEIGHT)
        )
        sizes = dict.fromkeys(cells, size)
        counts = engine.cross_tabulated(frame, {_ALL: 1, **sizes}, 1 + len(sizes), _WEIGHT)
        shares = counts / max(counts[0, 1 : 1 + size].sum(), 1)
        return cls(sizes, shares[0, 1:], shares[1:, 1:])

    def shuffled(self) -> "Marginals":
        """As if no column had anything to do with another."""
        return Marginals(self.sizes, self.singles, np.outer(self.singles, self.singles))

    def distances(
        self, other: "Marginals"
    ) -> tuple[dict[str, float], dict[tuple[str, str], float]]:
        """Total variation: the share of one table's records that would have to move to match."""
        names, starts = list(self.sizes), np.cumsum([0, *self.sizes.values()])[:-1]
        singles = np.add.reduceat(np.abs(self.singles - other.singles), starts) / 2
        pairs = np.add.reduceat(np.abs(self.pairs - other.pairs), starts, axis=0)
        pairs = np.add.reduceat(pairs, starts, axis=1) / 2
        places = itertools.combinations(range(len(names)), 2)
        by_pair = {(names[row], names[column]): float(pairs[row, column]) for row, column in places}
        return dict(zip(names, singles.tolist(), strict=True)), by_pair


def common_cells(tables: Sequence[Cohort], most: int | None) -> list[Cells]:
    """Cells that mean the same in all tables: the first one's quantiles or commonest values.

    They are numbered up to `most`, which takes blank numbers and the rarer labels. With None, each
    of the first table's values is a cell.
    """
    first = tables[0]
    sizes = {name: len(field.values) for name, field in first.fields.items()}
    found = [dict[str, IntArray]() for _ in tables]
    for name, tally in engine.weighed(first.frame, sizes, None).items():
        fields, records = [table.fields[name] for table in tables], tally.to_numpy()
        if most and fields[0].numbers is not None:
            edges = _quantiles(fields[0].numbers, records, most)
            numbers = (np.asarray(field.numbers, np.float64) for field in fields)
            cells = [np.where(np.isnan(it), most, np.searchsorted(edges, it)) for it in numbers]
        else:
            keys = pl.DataFrame({"key": fields[0].keys, "records": records}).group_by("key").sum()
            common = keys.sort("records", "key", descending=[True, False])["key"][:most].to_list()
            places, rest = {key: place for place, key in enumerate(common)}, most or len(common)
            cells = [np.array([places.get(key, rest) for key in it.keys]) for it in fields]
        for of_table, its_cells in zip(found, cells, strict=True):
            of_table[name] = its_cells
    return list(found)


def _quantiles(numbers: FloatArray, records: FloatArray, cells: int) -> FloatArray:
    is_known = ~np.isnan(numbers) & (records > 0)
    if not is_known.any():
        return np.empty(0)
    ranks = np.arange(1, cells) / cells
    edges = np.quantile(numbers[is_known], ranks, weights=records[is_known], method="inverted_cdf")
    return np.unique(edges)
