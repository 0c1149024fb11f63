"""What every reader gives: the wanted columns of one table, and where each row came from."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import narwhals as nw
import polars as pl

from cohortveil.data.engine import Frame
from cohortveil.data.read.limits import LONGEST_CELL, MOST_COLUMNS
from cohortveil.data.read.margins import Skipped
from cohortveil.data.spelling import cell_text, header_key
from cohortveil.errors import InputError

LINE = "__line"

_RESERVED = re.compile(r"\*|\^.*\$|__.*")
"""Polars takes the first two as patterns, and our own columns start with two underscores."""
_IN_A_DAY = {"ms": 86_400 * 10**3, "us": 86_400 * 10**6, "ns": 86_400 * 10**9}
_DAYS = (-719_163, 2_932_897)
"""From 1970 to the years 1 and 9999, and a day more for time zones."""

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
    skipped: tuple[Skipped, ...] = ()
    may_lack_header: bool = False
    """Whether the header looks like a record, whose cells no message may quote."""
    delimiter: str | None = None
    """Of a text table, where its header shows it."""


@dataclass(frozen=True)
class Request:
    """What to read from a file, and how."""

    wanted: Wanted
    member: str | None = None
    encoding: str = "utf-8"
    delimiter: str | None = None
    keep_blank: bool = False
    """Whether a row of empty cells is a record in which every value is missing."""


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


def not_values(name: str, origin: str) -> InputError:
    return InputError(f"Column '{name}' of {origin} holds lists or objects, not single values.")


def not_text(origin: str, encoding: str) -> InputError:
    return InputError(
        f"{origin} is not {encoding.upper()} text. Set [data] encoding, or --encoding for init and "
        'predict: "cp949" reads Korean exports, "cp1252" Western ones, and "utf-16" Unicode text.'
    )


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
    columns = columns.with_columns(pl.col(pl.Binary).map_elements(cell_text, pl.String), as_text)
    casts = repetitive(columns.head(50_000).collect())
    table = columns.with_columns(casts).collect(engine="streaming")
    for cells in table:
        if isinstance(cells.dtype, pl.Date | pl.Datetime):
            _check_years(cells, origin)
        text = (
            cells.dtype.categories.to_series() if isinstance(cells.dtype, pl.Categorical) else cells
        )
        if text.dtype == pl.String and (text.str.len_bytes() > LONGEST_CELL).any():
            raise InputError(
                f"Column '{cells.name}' of {origin} has a cell above the limit of "
                f"{LONGEST_CELL:,} bytes."
            )
    return table


def _check_years(cells: pl.Series, origin: str) -> None:
    """Polars panics when it spells a date that is far out of range."""
    in_a_day = _IN_A_DAY[cells.dtype.time_unit] if isinstance(cells.dtype, pl.Datetime) else 1
    if len(outside := (~(cells.to_physical() // in_a_day).is_between(*_DAYS)).arg_true()):
        raise outside_the_calendar(cells.name, outside[0], origin)


def outside_the_calendar(name: str, index: int, origin: str) -> InputError:
    return InputError(
        f"Column '{name}', row {index + 1} of {origin}: the date lies outside the years 1 to 9999."
    )


def from_cells(
    columns: Mapping[str, Sequence[str | None]], lines: Sequence[int], origin: str
) -> Frame:
    text = pl.LazyFrame(columns, dict.fromkeys(columns, pl.String))
    return nw.from_native(pl.DataFrame([*compact(text, origin), pl.Series(LINE, lines, pl.UInt32)]))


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
