"""Files and folders, each sent to the reader that its name calls for."""

from dataclasses import replace
from pathlib import Path, PurePath

import polars as pl

from cohortveil.data.read.delimited import read_delimited
from cohortveil.data.read.packing import unpacked
from cohortveil.data.read.table import Request, SourceTable, Wanted, from_polars
from cohortveil.data.read.typed import statistical
from cohortveil.data.read.typed.json_lines import read_json_lines
from cohortveil.errors import InputError, suggestion

PARQUET_ENDINGS = (".parquet", ".pq")
_WORKBOOK_ENDINGS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_JSON_ENDINGS = (".jsonl", ".ndjson", ".json")


def check_exists(path: Path) -> None:
    if not path.exists():
        if any(len(part) > 2 and part.endswith(":") for part in path.parts):
            # A URL may hold a password.
            raise InputError(
                "A path must name a file, not a URL. For a database, set [data] query, and put "
                "the URL in the environment variable that [data] url_variable names."
            )
        beside = (file.name for file in path.parent.iterdir()) if path.parent.is_dir() else ()
        raise InputError(f"There is no file {path}.{suggestion(path.name, beside)}")


def parquet_files(folder: Path) -> list[Path]:
    """A folder's Parquet files, without those that writers mark as hidden or unfinished."""
    return sorted(
        file
        for file in folder.rglob("*")
        if file.is_file()
        and file.suffix.lower() in PARQUET_ENDINGS
        and not any(part.startswith(("_", ".")) for part in file.relative_to(folder).parts)
    )


def read_file(path: Path, request: Request) -> SourceTable:
    check_exists(path)
    wanted = request.wanted
    if path.is_dir():
        if not (files := parquet_files(path)):
            raise InputError(f"The folder {path} holds no Parquet files.")
        return _read_parquet(files, wanted, path.name)
    if path.suffix.lower() in PARQUET_ENDINGS:
        return _read_parquet(path, wanted, path.name)
    with unpacked(path, request.member) as (stream, name):
        ending = PurePath(name).suffix.lower()
        if ending in PARQUET_ENDINGS:
            return _read_parquet(stream.read(), wanted, name)
        if ending in _WORKBOOK_ENDINGS:
            from cohortveil.data.read.typed.workbooks import read_workbook

            sheet = request.member if name == path.name else None
            return read_workbook(stream.read(), replace(request, member=sheet), name)
        if ending in statistical.READERS:
            return statistical.read_statistical(stream, ending, request, name)
        read = read_json_lines if ending in _JSON_ENDINGS else read_delimited
        return read(stream, request, name)


def _read_parquet(files: Path | list[Path] | bytes, wanted: Wanted, origin: str) -> SourceTable:
    try:
        scan = pl.scan_parquet(files, glob=False, hive_partitioning=isinstance(files, list))
        return from_polars(scan, wanted, origin)
    except (pl.exceptions.PolarsError, OSError):
        raise InputError(
            f"{origin} can't be read as Parquet. It may be cut short, or its files may differ "
            "in their columns."
        ) from None
