"""The few steps that Polars and Spark take differently. All other logic serves both."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
import polars as pl

Frame = nw.DataFrame[Any] | nw.LazyFrame[Any]
"""A data frame is Polars in memory, and a lazy frame is Spark."""

_LONGEST_INDEX = 1 << 20


class Lookup(NamedTuple):
    """Replaces `old[i]` by `new[i]`. `old` holds each value of the column once, null included."""

    column: str
    old: pl.Series
    new: pl.Series


def from_spark(native: Any) -> nw.LazyFrame[Any]:
    frame: nw.LazyFrame[Any] = nw.from_native(native)
    return frame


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
        from cohortveil.data.engine import spark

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
        from cohortveil.data.engine import spark

        return from_spark(spark.mapped(frame.to_native(), lookups))
    table = fetched(frame)
    changed = [looked_up(table[step.column], step).alias(name) for name, step in lookups.items()]
    return nw.from_native(table.with_columns(changed))


def with_row_ids(frame: Frame, name: str) -> Frame:
    """The frame with a column of text that differs in every row."""
    if isinstance(frame, nw.DataFrame):
        return frame.with_row_index(name).with_columns(nw.col(name).cast(nw.String))
    from cohortveil.data.engine import spark

    return from_spark(spark.with_row_ids(frame.to_native(), name))


def looked_up(cells: pl.Series, lookup: Lookup) -> pl.Series:
    """Small whole numbers, as codes, dates and categoricals are underneath, index an array."""
    old, keys = lookup.old.to_physical(), cells.to_physical()
    if (
        len(old)
        and old.dtype.is_integer()
        and old.cast(pl.Float64).is_between(0, _LONGEST_INDEX).all()
    ):
        places = old.cast(pl.Int32)
        for_null = places.drop_nulls().to_numpy().max(initial=0) + 1
        index = np.zeros(for_null + 1, np.uint32)
        index[places.fill_null(for_null).to_numpy()] = np.arange(len(old))
        return lookup.new.gather(index).gather(keys.cast(pl.UInt32).fill_null(for_null))
    return cells.replace_strict(lookup.old, lookup.new, return_dtype=lookup.new.dtype)
