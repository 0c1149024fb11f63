"""Tables on Spark. Their cells are text, spelled as Polars would spell them."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import narwhals as nw
import polars as pl

from cohortveil.data.engine import fetched, spark
from cohortveil.data.read import files
from cohortveil.data.read.delimited import Dialect, regular_dialect
from cohortveil.data.read.packing import unpacked
from cohortveil.data.read.table import (
    LINE,
    Request,
    SourceTable,
    Wanted,
    header_places,
    not_values,
)
from cohortveil.data.spelling import TYPED, are_typed, as_text
from cohortveil.errors import InputError

_TEXT_ENDINGS = (".csv", ".tsv", ".txt")


def from_spark(frame: Any, wanted: Wanted, origin: str = "the Spark frame") -> SourceTable:
    header = tuple(frame.columns)
    return _selected(frame, header, wanted, origin)


def _selected(frame: Any, header: tuple[str, ...], wanted: Wanted, origin: str) -> SourceTable:
    frame = frame.toDF(*(f"c{place}" for place in range(len(frame.columns))))
    types = [kind for _, kind in frame.dtypes]
    columns = []
    for name, place in header_places(header, wanted, origin).items():
        _check_name(name)
        if types[place].startswith(("array", "map", "struct")):
            raise not_values(name, origin)
        columns.append(_as_text(spark.functions.col(f"c{place}"), types[place]).alias(name))
    return SourceTable(nw.from_native(frame.select(columns)), header, origin)


def _check_name(name: str) -> None:
    if "." in name or "`" in name:
        raise InputError(
            f"Spark can't use the column name '{name}'. In the study, write each dot as _, "
            "which matches the same column."
        )


def _as_text(cells: Any, kind: str) -> Any:
    functions, text = spark.functions, cells.cast("string")
    if kind == "binary":
        return functions.lower(functions.hex(cells))
    if kind.startswith("timestamp"):
        return functions.regexp_replace(text, r" 00:00:00(\.\d+)?$|\.\d+$", "")
    if kind in ("float", "double"):
        # Java writes 12345678.0 as 1.2345678E7, which would not do for an id.
        whole = cells.try_cast("bigint")
        text = functions.when(whole == cells, whole.cast("string")).otherwise(_typed(text))
        return functions.when(~functions.isnan(cells), text)
    return _typed(text) if kind.startswith("decimal") else text


def _typed(digits: Any) -> Any:
    return spark.functions.concat(spark.functions.lit(TYPED), digits)


def _handed_text(cells: pl.Series) -> pl.Series:
    text = as_text(cells)
    is_fraction = are_typed(cells) & text.str.contains(".", literal=True).fill_null(False)
    return (TYPED + text).zip_with(is_fraction, text).alias(cells.name)


def handed_over(table: SourceTable, session: Any = None) -> SourceTable:
    """A table that only the driver can read, such as a workbook or a zip member."""
    cells = fetched(table.frame)
    for name in cells.columns:
        _check_name(name)
    text = pl.DataFrame([*map(_handed_text, cells.drop(LINE)), cells[LINE].cast(pl.Int64)])
    return replace(table, frame=nw.from_native(spark.from_polars(text, session or spark.session())))


def read_file(path: Path, request: Request, session: Any = None) -> SourceTable:
    """Spark itself reads Parquet, and text files without title rows or irregular quotes."""
    files.check_exists(path)
    session, wanted = session or spark.session(), request.wanted
    if path.is_dir() or path.suffix.lower() in files.PARQUET_ENDINGS:
        return _read_parquet(path, wanted, session)
    is_text = path.name.lower().removesuffix(".gz").endswith(_TEXT_ENDINGS)
    if is_text and request.encoding == "utf-8" and not path.name.startswith(("_", ".")):
        with unpacked(path, None) as (stream, name):
            dialect = regular_dialect(stream, request, name)
        if dialect:
            return _read_text(path, dialect, wanted, session)
    return handed_over(files.read_file(path, request), session)


def _literal(path: Path) -> str:
    """Spark takes a path as a pattern."""
    return "".join("\\" + sign if sign in "*?[]{}\\" else sign for sign in str(path.resolve()))


def _read_parquet(path: Path, wanted: Wanted, session: Any) -> SourceTable:
    # Polars reads no records here, and gives the messages for a faulty file.
    files.read_file(path, Request(()))
    parts = files.parquet_files(path) if path.is_dir() else [path]
    reader = session.read.option("basePath", str(path.resolve())) if path.is_dir() else session.read
    session.conf.set("spark.sql.legacy.parquet.nanosAsLong", "true")
    frame = reader.parquet(*map(_literal, parts))
    types = dict(frame.dtypes)
    times = {
        name: _local_time(frame[f"`{name}`"], types[name], dtype.time_zone or "UTC")
        for name, dtype in pl.scan_parquet(parts[0], glob=False).collect_schema().items()
        if isinstance(dtype, pl.Datetime) and types[name] != "timestamp_ntz"
    }
    return from_spark(frame.withColumns(times), wanted, path.name)


def _local_time(times: Any, kind: str, zone: str) -> Any:
    """In the file's own zone. The session's zone may put a time on another calendar day."""
    functions = spark.functions
    if kind == "bigint":
        times = functions.timestamp_micros(
            functions.floor(times.cast("decimal(19,0)") / 1000).cast("bigint")
        )
    return functions.convert_timezone(None, functions.lit(zone), times)


def _read_text(path: Path, dialect: Dialect, wanted: Wanted, session: Any) -> SourceTable:
    schema = ", ".join(f"c{place} string" for place in range(len(dialect.header)))
    frame = session.read.csv(_literal(path), schema, dialect.delimiter, header=True, escape='"')
    return replace(_selected(frame, dialect.header, wanted, path.name), delimiter=dialect.delimiter)
