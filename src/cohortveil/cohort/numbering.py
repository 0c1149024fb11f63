"""Numbers for patients that don't depend on the order of the rows, so that splits don't either."""

import numpy as np
import polars as pl

_ODD_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def numbered_by_id(ids: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Each record's patient number, and each number's id.

    Shorter ids come first, so that numeric ids are in the same order with or without padding.
    """
    distinct = ids.unique().alias("id").to_frame()
    ordered = distinct.sort(pl.col("id").str.len_bytes(), "id").to_series()
    numbers = pl.int_range(len(ordered), dtype=pl.Int32, eager=True)
    return ids.replace_strict(ordered, numbers), ordered


def numbered_by_content(codes: pl.DataFrame) -> pl.Series:
    """A number for each row, by a hash of its codes. Equal rows are interchangeable."""
    hashes = np.zeros(codes.height, np.uint64)
    for column in codes:
        hashes ^= hashes >> np.uint64(29)
        hashes += column.to_numpy().astype(np.uint64)
        hashes *= _ODD_MULTIPLIER
    numbers = np.empty(codes.height, np.int32)
    numbers[np.argsort(hashes)] = np.arange(codes.height, dtype=np.int32)
    return pl.Series(numbers)
