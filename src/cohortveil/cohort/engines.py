"""The few steps that Polars and Spark take differently. All other logic serves both."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import narwhals as nw
import polars as pl

Frame = nw.DataFrame[Any] | nw.LazyFrame[Any]
"""A data frame is Polars in memory, and a lazy frame is Spark."""


class Lookup(NamedTuple):
    """Replaces `old[i]` by `new[i]`. `old` holds each value of the column once, null included."""

    column: str
    old: pl.Series
    new: pl.Series


def fetched(frame: Frame) -> pl.DataFrame:
    """The frame in memory. On Spark, use it for counts, and not for records."""
    eager = frame.collect("polars") if isinstance(frame, nw.LazyFrame) else frame
    table: pl.DataFrame = eager.to_native()
    return table


def count(frame: Frame) -> int:
    return len(frame) if isinstance(frame, nw.DataFrame) else int(frame.to_native().count())


def counted(frame: Frame, names: Sequence[str]) -> dict[str, pl.DataFrame]:
    """Each column's distinct cells, as `cell` and `records`."""
    if isinstance(frame, nw.LazyFrame):
        from cohortveil.cohort import spark

        return spark.counted(frame.to_native(), names)
    table = fetched(frame)
    queries = [
        table.lazy().group_by(cell=pl.nth(table.get_column_index(name))).len("records")
        for name in names
    ]
    return dict(zip(names, pl.collect_all(queries), strict=True))


def mapped(frame: Frame, lookups: Mapping[str, Lookup]) -> Frame:
    """The frame with each named column set to the result of its lookup."""
    if isinstance(frame, nw.LazyFrame):
        from cohortveil.cohort import spark

        return nw.from_native(spark.mapped(frame.to_native(), lookups))
    table = fetched(frame)
    changed = [_looked_up(table[step.column], step).alias(name) for name, step in lookups.items()]
    return nw.from_native(table.with_columns(changed))


def _looked_up(cells: pl.Series, lookup: Lookup) -> pl.Series:
    old = lookup.old
    if old.dtype.is_integer() and old.equals(pl.int_range(len(old), eager=True)):
        return lookup.new.gather(cells)
    return cells.replace_strict(old, lookup.new)
