"""The engine's operations in memory."""

import hashlib
import itertools
import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import cast

import narwhals as nw
import numpy as np
import polars as pl

from cohortveil.arrays import FloatArray, IntArray
from cohortveil.data.engine.files import file_writer
from cohortveil.data.engine.frames import RECORDS, Lookup
from cohortveil.data.engine.numbering import numbered_by_content, numbered_by_id
from cohortveil.data.spelling import as_text
from cohortveil.output import Writer
from cohortveil.settings import TableFormat

Eager = nw.DataFrame[pl.DataFrame]
_LONGEST_INDEX = 1 << 20

fetched, count = nw.DataFrame.to_native, len


def counted(frame: Eager, names: Sequence[str]) -> dict[str, pl.DataFrame]:
    table = fetched(frame)
    queries = [
        table.lazy().group_by(cell=pl.nth(table.get_column_index(name))).len("records")
        for name in names
    ]
    return dict(zip(names, pl.collect_all(queries), strict=True))


def mapped(frame: Eager, lookups: Mapping[str, Lookup]) -> Eager:
    table = fetched(frame)
    changed = [looked_up(table[step.column], step).alias(name) for name, step in lookups.items()]
    return _with(frame, *changed)


def _with(frame: Eager, *columns: pl.Series) -> Eager:
    return nw.from_native(fetched(frame).with_columns(columns))


def looked_up(cells: pl.Series, lookup: Lookup) -> pl.Series:
    """Small whole numbers, as codes, dates and categoricals are underneath, index an array."""
    old, keys = lookup.old.to_physical(), cells.to_physical()
    if old.dtype.is_integer() and np.array_equal(old, np.arange(len(old))) and not keys.has_nulls():
        if not (lookup.new.dtype.is_integer() and not lookup.new.has_nulls()):
            return lookup.new.gather(keys)
        new = lookup.new.to_numpy()
        return keys if lookup.new.equals(old, check_dtypes=True) else pl.Series(new.take(keys))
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


def with_row_ids(frame: Eager, target: str) -> Eager:
    return frame.with_row_index(target).with_columns(nw.col(target).cast(nw.String))


def with_draws(frame: Eager, name: str, target: str) -> Eager:
    # Multiples of the golden ratio lie evenly, and need no library's hash to stay the same.
    return _with(frame, pl.Series(target, frame[name].to_numpy() * ((5**0.5 - 1) / 2) % 1))


def with_id_text(frame: Eager, name: str, target: str) -> tuple[Eager, bool]:
    cells = fetched(frame)[name]
    text = cells if cells.dtype == pl.String else as_text(cells)
    return _with(frame, text.alias(target)), not text.str.contains("[^0-9A-Z_-]").any()


def numbered(frame: Eager, name: str, has_ids: bool) -> tuple[Eager, Eager, pl.Series | None]:
    if not has_ids:
        frame = _with(
            frame, numbered_by_content(fetched(frame).drop(name, strict=False)).alias(name)
        )
        return frame, frame, None
    numbers, ids = numbered_by_id(fetched(frame)[name])
    return _with(frame, numbers.alias(name)), nw.from_native(ids.to_frame(name)), ids


def with_derived(
    frame: Eager, name: str, ids: pl.Series, derive: Callable[[str], str], target: str
) -> Eager:
    return _with(frame, pl.Series(target, map(derive, ids)).gather(fetched(frame)[name]))


def tallied(frame: Eager, *names: str) -> Eager:
    if (packed := _Packed.of(frame, names)) is None:
        return frame.group_by(*names).agg(nw.len().cast(nw.Int64).alias(RECORDS)).sort(*names)
    starts = _run_starts(packed.words)
    records = pl.Series(RECORDS, np.diff(starts, append=len(packed.words)))
    return nw.from_native(pl.DataFrame([*packed.unpacked(starts, len(names)), records]))


def tallied_with_distinct(frame: Eager, name: str, other: str, target: str) -> Eager:
    if (packed := _Packed.of(frame, (name, other))) is None:
        pairs = tallied(frame, name, other).group_by(name)
        return pairs.agg(nw.col(RECORDS).sum(), nw.len().cast(nw.Int64).alias(target))
    words = packed.words
    starts = _run_starts(words, ignored_bits=packed.widths[1])
    repeats = np.flatnonzero(words[1:] == words[:-1])
    records = np.diff(starts, append=len(words))
    distinct = records - np.diff(repeats.searchsorted(starts), append=len(repeats))
    counts = pl.Series(RECORDS, records), pl.Series(target, distinct)
    return nw.from_native(pl.DataFrame([*packed.unpacked(starts, 1), *counts]))


def subtotalled(frame: Eager, groups: Sequence[str], name: str, total: str) -> Eager:
    table = fetched(counts := tallied(frame, *groups, name))
    changes = [np.diff(table[group].to_numpy(), prepend=-1) != 0 for group in groups]
    starts = np.flatnonzero(np.logical_or.reduce(changes))
    totals = np.add.reduceat(table[RECORDS].to_numpy(), starts)
    return _with(counts, pl.Series(total, totals.repeat(np.diff(starts, append=table.height))))


def cross_tabulated(
    frame: Eager, sizes: Mapping[str, int], leading: int, weight: str
) -> FloatArray:
    starts = np.cumsum([0, *sizes.values()])
    sums = np.zeros((starts[leading], starts[-1]))
    # In slices, so that each column is still in the cache when it meets the next.
    for part in fetched(frame).iter_slices(1 << 15):
        columns = [part[name].to_numpy().astype(np.intp) for name in sizes]
        weights = part[weight].to_numpy()
        for first, second in itertools.combinations(range(len(sizes)), 2):
            if first == leading:
                break
            block = sums[starts[first] : starts[first + 1], starts[second] : starts[second + 1]]
            cells = columns[first] * block.shape[1] + columns[second]
            block += np.bincount(cells, weights, block.size).reshape(block.shape)
    return sums


@dataclass(frozen=True)
class _Packed:
    """Rows as one word each, sorted. That is several times faster than hashing millions of them."""

    words: IntArray
    columns: Sequence[pl.Series]
    widths: Sequence[int]

    @classmethod
    def of(cls, frame: Eager, names: Sequence[str]) -> "_Packed | None":
        if not len(frame):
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


def left_join(frame: Eager, other: Eager | pl.DataFrame, *on: str) -> Eager:
    right = nw.to_native(other, pass_through=True)
    return nw.from_native(fetched(frame).join(right, on, "left", maintain_order="left"))


def pinned(frame: Eager) -> Eager:
    return frame


def densified(frame: Eager, name: str) -> Eager:
    return frame.with_columns(nw.col(name).rank("dense").cast(nw.Int64) - 1)


def with_mixed_radix(frame: Eager, sizes: Mapping[str, int], target: str) -> Eager:
    # In place, since an expression would allocate two columns for each step.
    keys = np.zeros(len(frame), np.int64)
    for name, size in sizes.items():
        keys *= size
        keys += frame[name].to_numpy()
    return _with(frame, pl.Series(target, keys))


def shuffled(frame: Eager) -> Eager:
    draws = np.frombuffer(secrets.token_bytes(8 * len(frame)), np.uint64)
    return nw.from_native(fetched(frame)[draws.argsort()])


def checksum(frame: Eager) -> str:
    digest = hashlib.sha256()
    for part in fetched(frame).with_columns(pl.col(pl.Duration).to_physical()).iter_slices(100_000):
        digest.update(part.write_csv().encode())
    return digest.hexdigest()


def writer(frame: Eager, labels: Mapping[str, Lookup], form: TableFormat) -> Writer:
    # Labels stay codes until they are written, since text takes 16 bytes a cell.
    as_codes = {
        name: step._replace(new=step.new.cast(pl.Enum(step.new.drop_nulls().unique())))
        for name, step in labels.items()
        if step.new.dtype == pl.String
    }
    return file_writer(fetched(mapped(frame, {**labels, **as_codes})), form)


def with_split_weights(frame: Eager, name: str, target: str) -> Eager:
    keys = fetched(frame)[name]
    weights = pl.Series(target, 1 / np.bincount(keys.to_numpy()).clip(1))
    return _with(frame, weights.gather(keys))


def weighed(frame: Eager, sizes: Mapping[str, int], weight: str | None) -> dict[str, pl.Series]:
    table = fetched(frame)
    weights = table[weight].to_numpy() if weight else None
    return {
        name: pl.Series(np.bincount(table[name].to_numpy(), weights, size), dtype=pl.Float64)
        for name, size in sizes.items()
    }


def distinct_by_group(
    frame: Eager, groups: Mapping[str, pl.Series], name: str
) -> dict[str, pl.Series]:
    table, found = fetched(frame), {}
    keys = table[name].to_numpy()
    span = int(keys.max(initial=0)) + 1
    for column, by_code in groups.items():
        edges = np.arange(cast(int, by_code.max()) + 2) * span
        edges = edges.astype(np.int32 if edges[-1] < 2**31 else np.int64)
        pairs = edges[by_code.to_numpy()].take(table[column].to_numpy())
        pairs += keys
        pairs.sort()
        starts = pairs.searchsorted(edges)
        is_repeat = pairs[1:] == pairs[:-1]
        repeats = [np.count_nonzero(is_repeat[start:end]) for start, end in pairwise(starts)]
        found[column] = pl.Series(np.diff(starts) - repeats)
    return found
