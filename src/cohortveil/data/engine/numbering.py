"""Numbers for patients that don't depend on the order of the rows, so that splits don't either."""

import numpy as np
import polars as pl

_ODD_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def numbered_by_id(ids: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Each record's patient number, and each number's id.

    Shorter ids come first, so that numeric ids are in the same order with or without padding.
    """
    keys = _as_integers(ids)
    if keys is None:
        by_text = ids.rank("dense").cast(pl.Int64)
        keys = ids.str.len_bytes().cast(pl.Int64) * (len(ids) + 1) + by_text
    order = keys.to_numpy().argsort()
    is_first = np.diff(keys.to_numpy()[order], prepend=-1) != 0
    numbers = np.empty(len(ids), np.int32)
    numbers[order] = is_first.cumsum(dtype=np.int32) - 1
    return pl.Series(numbers), ids.gather(order[is_first]).alias("id")


def _as_integers(ids: pl.Series) -> pl.Series | None:
    """Integers in the same order, if the ids are digits after one prefix. They sort faster."""
    prefix = ids[0].rstrip("0123456789")
    if not ids.str.contains(rf"^{pl.escape_regex(prefix)}[0-9]{{1,18}}$").all():
        return None
    digits = ids.str.strip_prefix(prefix)
    return digits.cast(pl.Int64) + pl.Series(10 ** np.arange(19)).gather(digits.str.len_bytes())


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
