"""What every reader gives: the wanted columns of one table, and where each row came from."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import narwhals as nw
import polars as pl

from cohortveil.data.engine import Frame
from cohortveil.data.read.limits import LONGEST_CELL, MOST_COLUMNS
from cohortveil.data.spelling import header_key
from cohortveil.errors import InputError

LINE = "__line"
SAMPLE_ROWS = 60
"""The header is looked for in this many rows."""

_RESERVED = re.compile(r"\*|\^.*\$|__.*")
"""Polars takes the first two as patterns, and our own columns start with two underscores."""
_TOTALS = ("total", "totals", "grand total", "sum", "합계", "총계", "총합계", "합 계", "계")

Wanted = Collection[str] | None
"""The names of the columns to read, or None for all."""


@dataclass(frozen=True)
class SourceTable:
    frame: Frame = field(repr=False)
    """The wanted columns that the table has, named as wanted. In memory, also `LINE`."""
    header: tuple[str, ...]
    origin: str
    """The file or other source, in words for a message."""
    counts: str = "row"
    """What `LINE` counts."""


def header_places(header: Sequence[str], wanted: Wanted, origin: str) -> dict[str, int]:
    """The place in the header of each wanted name that it has, in any letter case."""
    if len(header) > MOST_COLUMNS:
        raise InputError(f"{origin} has {len(header):,} columns. The limit is {MOST_COLUMNS:,}.")
    places: dict[str, list[int]] = {}
    for place, name in enumerate(header):
        places.setdefault(header_key(name), []).append(place)
    found = {}
    for name in (name.strip() for name in header if name.strip()) if wanted is None else wanted:
        if _RESERVED.fullmatch(name):
            if wanted is None:
                continue
            raise InputError(f"Rename column '{name}'. Names like *, ^...$ and __... are reserved.")
        alike = places.get(header_key(name), [])
        alike = [place for place in alike if header[place].strip() == name] or alike
        if len(alike) > 1:
            # Without wanted names, the header may really be a patient's record.
            which = "of the same name" if wanted is None else f"named '{name}'"
            numbers = " and ".join(str(place + 1) for place in alike[:2])
            raise InputError(f"{origin} has two columns {which}: {numbers}. Rename one.")
        if alike:
            found[name] = alike[0]
    return found


def header_row(rows: Sequence[Sequence[str]], wanted: Wanted) -> int:
    """Which of a table's first rows is its header. Those above it are titles."""
    keys = {header_key(name) for name in wanted or ()}
    named = [len(keys.intersection(map(header_key, row))) for row in rows] if keys else [0]
    if max(named):
        return named.index(max(named))
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    return next(place for place, cells in enumerate(filled) if cells >= 0.7 * max(filled))


def footer_rows(rows: Sequence[Sequence[str]]) -> int:
    """How many of a table's last rows are a row of totals, or notes below a blank row."""
    filled = [[header_key(cell) for cell in row if cell.strip()] for row in rows]
    if max(map(len, rows), default=0) < 3:
        return 0
    end = len(rows)
    for place in reversed(range(len(rows))):
        if len(filled[place]) > 1:
            break
        end = end if filled[place] else place
    firsts = [cells[0].rstrip(":") for cells in filled[:end] if cells]
    if firsts and firsts[-1] in _TOTALS and firsts.count(firsts[-1]) == 1:
        end -= len(filled[end - 1]) < len(rows[end - 1])
    return len(rows) - end


def not_values(name: str, origin: str) -> InputError:
    return InputError(f"Column '{name}' of {origin} holds lists or objects, not single values.")


def repetitive(sample: pl.DataFrame) -> list[pl.Expr]:
    """Casts that hold text columns with few values in 4 bytes a cell instead of 16 or more."""
    return [
        pl.nth(place).cast(pl.Categorical(pl.Categories.random()))
        for place, cells in enumerate(sample)
        if cells.dtype == pl.String and len(cells) > 500 and cells.n_unique() < len(cells) / 5
    ]


def compact(columns: pl.LazyFrame, origin: str) -> pl.DataFrame:
    """The columns in memory, once they are known to hold single values of bounded length."""
    for name, dtype in columns.collect_schema().items():
        if dtype.is_nested() or dtype == pl.Object:
            raise not_values(name, origin)
    as_text = pl.col(pl.Null, pl.Categorical, pl.Enum).cast(pl.String)
    columns = columns.with_columns(pl.col(pl.Binary).bin.encode("hex"), as_text)
    casts = repetitive(columns.head(50_000).collect())
    table = columns.with_columns(casts).collect(engine="streaming")
    for cells in table:
        text = (
            cells.dtype.categories.to_series() if isinstance(cells.dtype, pl.Categorical) else cells
        )
        if text.dtype == pl.String and (text.str.len_bytes() > LONGEST_CELL).any():
            raise InputError(
                f"Column '{cells.name}' of {origin} has a cell above the limit of "
                f"{LONGEST_CELL:,} bytes."
            )
    return table


def numbered_rows(table: pl.DataFrame, header: Sequence[str], origin: str) -> SourceTable:
    return SourceTable(nw.from_native(table.with_row_index(LINE, offset=1)), tuple(header), origin)


def from_polars(frame: pl.LazyFrame, wanted: Wanted, origin: str) -> SourceTable:
    header = frame.collect_schema().names()
    places = header_places(header, wanted, origin)
    if wanted is None:
        types = frame.collect_schema().dtypes()
        places = {name: place for name, place in places.items() if not types[place].is_nested()}
    columns = frame.select(pl.nth(place).alias(name) for name, place in places.items())
    return numbered_rows(compact(columns, origin), header, origin)
