"""How far two tables lie apart in each column, and in each pair of columns."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

import narwhals as nw
import numpy as np
import polars as pl

from cohortveil.arrays import FloatArray, IntArray
from cohortveil.data.cohort import LABEL, Cohort
from cohortveil.data.engine import (
    RECORDS,
    Frame,
    Lookup,
    by_code,
    cross_tabulated,
    fetched,
    mapped,
    tallied,
)

_WEIGHT, _ALL = "__weight", "__all"


@dataclass(frozen=True)
class Distances:
    """Total variation: the share of one table's records that would have to move to match."""

    columns: Mapping[str, float]
    pairs: Mapping[tuple[str, str], float]

    @property
    def mean_of_pairs(self) -> float | None:
        return fmean(self.pairs.values()) if self.pairs else None


def marginal_distances(real: Cohort, other: Cohort, cells: int | None = 10) -> Distances:
    """On about so many cells for each column, or with None on every value. Either may be on Spark.

    Any two samples of one population lie apart, so set this beside a fresh real sample's.
    """
    (ours, theirs), sizes = on_common_cells(real, [other], cells)
    sizes = {_ALL: 1, **sizes}
    gaps = np.abs(_shares(ours, sizes) - _shares(theirs, sizes)) / 2
    starts = np.cumsum([0, *sizes.values()])[:-1]
    sums = np.add.reduceat(np.add.reduceat(gaps, starts, axis=0), starts, axis=1)
    found = {
        (first, second): float(sums[row, column])
        for (row, first), (column, second) in itertools.combinations(enumerate(sizes), 2)
    }
    columns = {name: found.pop((_ALL, name)) for name in real.fields}
    return Distances(columns, found)


def on_common_cells(
    real: Cohort, others: Sequence[Cohort], cells: int | None
) -> tuple[list[Frame], dict[str, int]]:
    """Each table with codes that mean the same in all, and the number of each column's codes.

    The cells are the real table's quantiles or commonest values. The outcome has its two classes.
    """
    tables, sizes = [real, *others], {}
    lookups = [dict[str, Lookup]() for _ in tables]
    for name in real.fields:
        if name == real.outcome:
            sizes[name] = 2
            continue
        codes = _cells(name, tables, cells)
        sizes[name] = 1 + max(int(it.max(initial=0)) for it in codes)
        for found, its_codes in zip(lookups, codes, strict=True):
            found[name] = by_code(name, pl.Series(its_codes, dtype=pl.Int32))
    label = nw.col(LABEL).cast(nw.Int32)
    columns = [label.alias(name) if name == real.outcome else nw.col(name) for name in sizes]
    frames = [mapped(it.frame, found) for it, found in zip(tables, lookups, strict=True)]
    return [frame.select(columns) for frame in frames], sizes


def _cells(name: str, tables: Sequence[Cohort], cells: int | None) -> list[IntArray]:
    fields = [table.fields[name] for table in tables]
    tally = fetched(tallied(tables[0].frame, name))
    records = np.bincount(tally[name].to_numpy(), tally[RECORDS].to_numpy(), len(fields[0].values))
    if cells and fields[0].numbers is not None:
        edges = _quantiles(fields[0].numbers, records, cells)
        numbers = (np.asarray(field.numbers, np.float64) for field in fields)
        return [
            np.where(np.isnan(it), len(edges) + 1, np.searchsorted(edges, it)) for it in numbers
        ]
    keys = pl.DataFrame({"key": fields[0].keys, "records": records}).group_by("key").sum()
    common = keys.sort("records", "key", descending=[True, False])["key"][:cells].to_list()
    places = {key: place for place, key in enumerate(common)}
    return [np.array([places.get(key, len(common)) for key in it.keys.to_list()]) for it in fields]


def _quantiles(numbers: FloatArray, records: FloatArray, cells: int) -> FloatArray:
    is_known = ~np.isnan(numbers) & (records > 0)
    if not is_known.any():
        return np.empty(0)
    ranks = np.arange(1, cells) / cells
    edges = np.quantile(numbers[is_known], ranks, weights=records[is_known], method="inverted_cdf")
    return np.unique(edges)


def _shares(frame: Frame, sizes: Mapping[str, int]) -> FloatArray:
    frame = frame.with_columns(
        nw.lit(0, nw.Int32).alias(_ALL), nw.lit(1.0, nw.Float64).alias(_WEIGHT)
    )
    counts = cross_tabulated(frame, sizes, len(sizes), _WEIGHT)
    return np.asarray(counts * (len(sizes) - 1) / max(counts[0].sum(), 1))
