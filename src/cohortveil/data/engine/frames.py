"""What both engines and their callers share."""

from typing import Any, NamedTuple

import narwhals as nw
import polars as pl

Frame = nw.DataFrame[Any] | nw.LazyFrame[Any]
"""A data frame is Polars in memory, and a lazy frame is Spark."""
RECORDS = "__records"


class Lookup(NamedTuple):
    """Replaces `old[i]` by `new[i]`. `old` holds each value of the column once, null included."""

    column: str
    old: pl.Series
    new: pl.Series
