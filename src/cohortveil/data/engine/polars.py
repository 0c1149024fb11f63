"""Steps on tables of whole numbers, wherever the records are. Everything else is built on them."""

import math
import secrets
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import narwhals as nw
import numpy as np
import polars as pl

from cohortveil.arrays import IntArray
from cohortveil.data.engine.operations import Frame, fetched

RECORDS = "__records"

_KEY_LIMIT = 2**62
_PRIMES = (2_147_483_647, 2_147_483_629)


def tallied(frame: Frame, *names: str) -> Frame:
    """The distinct rows of columns that are never negative, with `RECORDS`. Sorted, in memory."""
    packed = _Packed.of(frame, names)
    if packed is None:
        counts = frame.group_by(*names).agg(nw.len().cast(nw.Int64).alias(RECORDS))
        return counts.sort(*names) if isinstance(counts, nw.DataFrame) else counts
    starts = _run_starts(packed.words)
    records = pl.Series(RECORDS, np.diff(starts, append=len(packed.words)))
    return nw.from_native(pl.DataFrame([*packed.unpacked(starts, len(names)), records]))


def tallied_with_distinct(frame: Frame, name: str, other: str, target: str) -> Frame:
    """The tally of a column, and for each of its values how many values another column has."""
    packed = _Packed.of(frame, (name, other))
    if packed is None:
        pairs = tallied(frame, name, other).group_by(name)
        return pairs.agg(nw.col(RECORDS).sum(), nw.len().cast(nw.Int64).alias(target))
    words = packed.words
    starts = _run_starts(words, ignored_bits=packed.widths[1])
    repeats = np.flatnonzero(words[1:] == words[:-1])
    records = np.diff(starts, append=len(words))
    distinct = records - np.diff(repeats.searchsorted(starts), append=len(repeats))
    counts = pl.Series(RECORDS, records), pl.Series(target, distinct)
    return nw.from_native(pl.DataFrame([*packed.unpacked(starts, 1), *counts]))


def subtotalled(frame: Frame, groups: Sequence[str], name: str, total: str) -> Frame:
    """The tally of a column within groups, with each group's records beside it."""
    counts = tallied(frame, *groups, name)
    if not isinstance(counts, nw.DataFrame) or not len(counts):
        return counts.with_columns(nw.col(RECORDS).sum().over(*groups).alias(total))
    table = fetched(counts)
    changes = [np.diff(table[group].to_numpy(), prepend=-1) != 0 for group in groups]
    starts = np.flatnonzero(np.logical_or.reduce(changes))
    totals = np.add.reduceat(table[RECORDS].to_numpy(), starts)
    lengths = np.diff(starts, append=table.height)
    return nw.from_native(table.with_columns(pl.Series(total, totals.repeat(lengths))))


@dataclass(frozen=True)
class _Packed:
    """Rows as one word each, sorted. That is several times faster than hashing millions of them."""

    words: IntArray
    columns: Sequence[pl.Series]
    widths: Sequence[int]

    @classmethod
    def of(cls, frame: Frame, names: Sequence[str]) -> "_Packed | None":
        if not isinstance(frame, nw.DataFrame) or not len(frame):
            return None
        columns = [fetched(frame)[name] for name in names]
        widths = [cast(int, column.max()).bit_length() for column in columns]
        if sum(widths) > 63:
            return None
        words: IntArray = columns[0].to_numpy().astype(np.int64 if sum(widths) > 31 else np.int32)
        for column, width in zip(columns[1:], widths[1:], strict=True):
            words <<= width
            words |= column.to_numpy()
        words.sort()
        return cls(words, columns, widths)

    def unpacked(self, rows: IntArray, columns: int) -> Iterator[pl.Series]:
        """The first columns, at some rows."""
        words = self.words[rows]
        for place, column in enumerate(self.columns[:columns]):
            cells = words >> sum(self.widths[place + 1 :])
            cells &= 2 ** self.widths[place] - 1
            own_type = column.head(0).to_numpy().dtype
            series = pl.Series(column.name, cells.astype(own_type, copy=False))
            yield series if place else series.set_sorted()


def _run_starts(words: IntArray, ignored_bits: int = 0) -> IntArray:
    is_start = np.ones(len(words), bool)
    leading = words >> ignored_bits if ignored_bits else words
    np.not_equal(leading[1:], leading[:-1], out=is_start[1:])
    return np.flatnonzero(is_start)


def joined(frame: Frame, other: Frame | pl.DataFrame, *on: str) -> Frame:
    """A left join, which in memory keeps the order of the rows."""
    if isinstance(frame, nw.DataFrame):
        right = other if isinstance(other, pl.DataFrame) else fetched(other)
        return nw.from_native(fetched(frame).join(right, on, "left", maintain_order="left"))
    if isinstance(other, pl.DataFrame):
        from cohortveil.data.engine.spark import from_polars

        other = nw.from_native(from_polars(other, frame.to_native().sparkSession))
    return frame.join(cast(Any, other), list(on), "left")


def matched(frame: Frame, other: Frame, *on: str) -> Frame:
    """The rows that have a partner in the other table."""
    return frame.join(cast(Any, other), list(on), "semi")


def unmatched(frame: Frame, other: Frame, *on: str) -> Frame:
    """The rows that have no partner in the other table."""
    return frame.join(cast(Any, other), list(on), "anti")


def paired(frame: Frame, other: Frame, *on: str) -> Frame:
    """An inner join."""
    return frame.join(cast(Any, other), list(on))


def pinned(frame: Frame) -> Frame:
    """The same rows, computed once, so that Spark's plan does not grow with every step."""
    if isinstance(frame, nw.DataFrame):
        return frame
    return cast(Frame, nw.from_native(frame.to_native().localCheckpoint()))


def figures(frame: Frame, *aggregates: nw.Expr) -> tuple[int, ...]:
    """Whole-table aggregates, which are 0 if there are no rows."""
    named = (aggregate.alias(f"_{place}") for place, aggregate in enumerate(aggregates))
    return tuple(int(value or 0) for value in fetched(frame.select(named)).row(0))


def densified(frame: Frame, name: str) -> tuple[Frame, int]:
    """Renumber a column from 0 in the same order, and give the count of its values."""
    rank = nw.col(name).rank("dense").cast(nw.Int64) - 1
    if isinstance(frame, nw.DataFrame):
        frame = frame.with_columns(rank)
    else:
        # Spark ranks on a single executor, so give it the distinct values only.
        ranks = frame.select(name).unique().with_columns(rank.alias("__rank"))
        frame = pinned(joined(frame, ranks, name).drop(name).rename({"__rank": name}))
    return frame, figures(frame, nw.col(name).max())[0] + 1


def keyed(frame: Frame, sizes: Mapping[str, int], target: str) -> Frame:
    """Add one number for each combination of some columns, which sorts as they do.

    Each column's values lie below its size.
    """
    if isinstance(frame, nw.DataFrame) and math.prod(sizes.values()) <= _KEY_LIMIT:
        # In place, since an expression would allocate two columns for each step.
        table, keys = fetched(frame), np.zeros(len(frame), np.int64)
        for name, size in sizes.items():
            keys *= size
            keys += table[name].to_numpy()
        return nw.from_native(table.with_columns(pl.Series(target, keys)))
    key, bound = nw.lit(0, nw.Int64), 1
    for name, size in sizes.items():
        if bound * size > _KEY_LIMIT:
            frame, bound = densified(frame.with_columns(key.alias(target)), target)
            key = nw.col(target)
        if size > 1:
            key, bound = key * size + nw.col(name), bound * size
    return frame.with_columns(key.alias(target))


def scrambled(frame: Frame, name: str, targets: Sequence[str]) -> Frame:
    """Add one or two 31-bit hashes of a key, the same on every engine. They are not secret."""
    hashes = list(zip(targets, _PRIMES, strict=False))
    frame = frame.with_columns((nw.col(name) % prime).alias(target) for target, prime in hashes)
    # A polynomial of degree 32, so that different short lists of keys don't have equal sums.
    for step in range(1, 6):
        moved = [(nw.col(target) + step * 123_456_791, prime) for target, prime in hashes]
        frame = frame.with_columns(number * number % prime for number, prime in moved)
    return frame


def shuffled(frame: Frame) -> Frame:
    """The rows in an order that nobody can repeat."""
    if isinstance(frame, nw.DataFrame):
        draws = np.frombuffer(secrets.token_bytes(8 * len(frame)), np.uint64)
        return nw.from_native(fetched(frame)[draws.argsort()])
    from pyspark.sql import functions

    row = functions.concat(
        functions.lit(secrets.token_hex()), functions.monotonically_increasing_id()
    )
    drawn = frame.to_native().withColumn("__draw", functions.sha2(row, 256))
    return pinned(nw.from_native(drawn.orderBy("__draw").drop("__draw")))
