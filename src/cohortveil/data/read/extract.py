"""An extract: the wanted columns of a source's tables, joined, with their cells as they came."""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import narwhals as nw
import polars as pl

from cohortveil.data.engine import Frame, count, engine_of, fetched, left_join, with_id_text
from cohortveil.data.read.files import read_file
from cohortveil.data.read.frames import read_frame
from cohortveil.data.read.margins import Skipped
from cohortveil.data.read.table import LINE, Request, SourceTable
from cohortveil.data.schema import Join, Source
from cohortveil.data.spelling import header_key, id_text
from cohortveil.errors import InputError, suggestion
from cohortveil.settings import Engine

_MATCHES = "__matched"


@dataclass(frozen=True)
class Origin:
    """Where a column came from, for messages."""

    table: str
    counts: str
    lines: str
    """The frame's column of line or row numbers in that table."""


@dataclass(frozen=True)
class Extract:
    frame: Frame = field(repr=False)
    origins: Mapping[str, Origin]
    header: tuple[str, ...]
    """The name of every column in every table, read or not."""
    skipped: tuple[Skipped, ...] = ()
    may_lack_header: bool = False
    delimiter: str | None = None

    def place(self, name: str, faulty: nw.Expr) -> str:
        """The start of a message about the records in which `faulty` holds."""
        origin, records = self.origins[name], self.frame.filter(faulty)
        total = count(records)
        if origin.lines not in records.columns:
            return f"Column '{name}', {total:,} record(s) of {origin.table}"
        first = fetched(records.select(nw.col(origin.lines).min())).item()
        where = origin.table if first is None else f"{origin.counts} {first} of {origin.table}"
        more = f" and {total - 1:,} more" if total > 1 else ""
        return f"Column '{name}', {where}{more}"

    def place_of(self, name: str, cells: pl.Series) -> str:
        """The start of a message about the records that hold one of these cells."""
        faulty = nw.col(name).is_in(cells.drop_nulls().to_list())
        return self.place(name, faulty | nw.col(name).is_null() if cells.has_nulls() else faulty)

    def require(self, names: Iterable[str]) -> None:
        known = set(map(header_key, self.header))
        absent = [name for name in dict.fromkeys(names) if header_key(name) not in known]
        if not absent:
            return
        tables = " or ".join(dict.fromkeys(origin.table for origin in self.origins.values()))
        if not self.may_lack_header and len(self.origins.keys() - {LINE}) >= len(absent):
            raise InputError(
                "\n".join(
                    f"There is no column '{name}' in {tables}.{suggestion(name, self.header)}"
                    for name in absent
                )
            )
        # What was taken for the header may be a patient's record, so nothing in it is suggested.
        raise InputError(
            f"There is no column {' or '.join(map(repr, absent))} in {tables}. If it has no "
            "header, add a row of column names. If it is text whose cells aren't parted by a "
            "comma, semicolon, tab or |, set [data] delimiter, or --delimiter for init and predict."
        )


def as_path(data: Any) -> Path | None:
    return Path(data).expanduser() if isinstance(data, str | os.PathLike) else None


def open_extract(
    source: Source,
    names: Collection[str] | None,
    data: Any = None,
    engine: Engine = "polars",
    keep_blank: bool = False,
    optional: Collection[str] = (),
) -> Extract:
    """Read and join. A name that several tables have means the column of the first.

    The `optional` columns are read if they are there.
    """
    keys = [name for join in source.join for name in join.keys]
    wanted = None if names is None else list(dict.fromkeys([*names, *keys, *optional]))
    request = Request(wanted, None, source.encoding, source.delimiter)
    table = _first_table(source, replace(request, keep_blank=keep_blank), data, engine)
    extract = _extract_of(table)
    for number, join in enumerate(source.join):
        extract.require(join.keys)
        still = None if wanted is None else [name for name in wanted if name not in extract.origins]
        still = None if still is None else [*still, *join.keys.values()]
        table = _file_table(join.path, replace(request, wanted=still, member=join.member), extract)
        extract = _joined(extract, table, join, source, f"{LINE}{number}")
    extract.require(names or ())
    return extract


def _extract_of(table: SourceTable) -> Extract:
    origins = _origins(table, LINE) | {LINE: Origin(table.origin, table.counts, LINE)}
    return Extract(
        table.frame, origins, table.header, table.skipped, table.may_lack_header, table.delimiter
    )


def _origins(table: SourceTable, lines: str) -> dict[str, Origin]:
    origin = Origin(table.origin, table.counts, lines)
    return {name: origin for name in table.frame.columns if name != LINE}


def _first_table(source: Source, request: Request, data: Any, engine: Engine) -> SourceTable:
    path = source.path if data is None else as_path(data)
    # `member` describes the study's own file, and another file only if it is of the same kind.
    if path and (source.path or path).suffix.lower() == path.suffix.lower():
        request = replace(request, member=source.member)
    if "spark" in (engine, engine_of(data)):
        from cohortveil.data.read import distributed

        if engine_of(data) == "spark":
            return distributed.from_spark(data, request.wanted)
        if path:
            return distributed.read_file(path, request)
        return distributed.handed_over(_first_table(source, request, data, "polars"))
    if path:
        return read_file(path, request)
    if data is not None:
        return read_frame(data, request.wanted)
    if source.query:
        from cohortveil.data.read.database import read_query

        return read_query(source.query, source.url_variable, request.wanted)
    raise InputError("The study names no data. Set [data] path or query, or pass the data.")


def _file_table(path: Path, request: Request, like: Extract) -> SourceTable:
    if engine_of(like.frame) == "spark":
        from cohortveil.data.read import distributed

        return distributed.read_file(path, request, like.frame.to_native().sparkSession)
    return read_file(path, request)


def with_ids(frame: Frame, ids: Mapping[str, str], source: Source) -> Frame:
    """Add a column of id text under each key of `ids`, from the column that it names."""
    for new, old in ids.items():
        frame, is_plain = with_id_text(frame, old, new)
        text = id_text(new, source.missing, source.exact_ids, is_plain)
        frame = frame.with_columns(text.alias(new))
    return frame


def _spelled_as(frame: Frame, names: Iterable[str]) -> list[str]:
    columns = {header_key(name): name for name in frame.columns}
    return [name if name in frame.columns else columns[header_key(name)] for name in names]


def _joined(
    extract: Extract, table: SourceTable, join: Join, source: Source, lines: str
) -> Extract:
    origins = _origins(table, lines)
    _extract_of(table).require(join.keys.values())
    keys = [f"__key{number}" for number in range(len(join.keys))]
    left: Any = extract.frame
    left = with_ids(left, dict(zip(keys, _spelled_as(left, join.keys), strict=True)), source)
    right: Any = table.frame
    right = with_ids(
        right, dict(zip(keys, _spelled_as(right, join.keys.values()), strict=True)), source
    )
    known = set(map(header_key, extract.origins))
    added = {name: origin for name, origin in origins.items() if header_key(name) not in known}
    line = [nw.col(LINE).alias(lines)] if LINE in right.columns else []
    right = right.select(*keys, *added, *line).drop_nulls(keys)
    _check_one_match_each(left, right, keys, join, table.origin)
    return Extract(
        left_join(left, right, *keys).drop(keys),
        {**extract.origins, **added},
        (*extract.header, *table.header),
        (*extract.skipped, *table.skipped),
        extract.may_lack_header or table.may_lack_header,
        extract.delimiter,
    )


def _check_one_match_each(
    left: Any, right: Any, keys: Sequence[str], join: Join, origin: str
) -> None:
    """Counted before joining, since a join that multiplies rows may not fit in memory."""
    matches = right.group_by(keys).agg(nw.len().alias(_MATCHES))
    found = nw.col(_MATCHES).fill_null(0).cast(nw.Int64)
    records, lost, repeated, result = fetched(
        left.select(keys)
        .join(matches, on=keys, how="left")
        .select(
            records=nw.len(),
            lost=(found == 0).cast(nw.Int64).sum(),
            repeated=(found > 1).cast(nw.Int64).sum(),
            result=found.clip(1).sum(),
        )
    ).row(0)
    start = f"Joining {origin} on {', '.join(join.keys)} would"
    if repeated:
        raise InputError(
            f"{start} multiply {records:,} rows to {result:,}: {repeated:,} have several matches. "
            "Add a key to `on`, or make the table with the most rows the study's `path`."
        )
    if lost and not join.optional:
        raise InputError(
            f"{start} lose {lost:,} of {records:,} rows, whose key is blank or has no match. "
            "To keep them with missing values, set `optional = true` in this join."
        )
