"""The files that a study reads, and a hash of what they hold."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cohortveil.data.coding import source_columns
from cohortveil.data.engine import checksum
from cohortveil.data.read.extract import as_path, open_extract
from cohortveil.data.read.files import check_exists, parquet_files
from cohortveil.data.schema import Column, Outcome, Source


def input_files(
    source: Source, columns: Mapping[str, Column], data: Any = None
) -> tuple[Path, ...]:
    """Every file and folder of data or hierarchies, the files inside a folder included."""
    named = [
        source.path if data is None else as_path(data),
        *(join.path for join in source.join),
        *(column.hierarchy for column in columns.values()),
    ]
    if source.query and data is None:
        from cohortveil.data.read.database import database_file

        named.append(database_file(source.url_variable))
    paths = [path for path in named if path]
    inside = [file for path in paths if path.is_dir() for file in parquet_files(path)]
    return tuple(dict.fromkeys([*paths, *inside]))


def fingerprint(
    source: Source, columns: Mapping[str, Column], data: Any = None, outcome: Outcome | None = None
) -> str:
    """The SHA-256 of a single input file, or else of the digests of all inputs.

    A frame or a query has no bytes of its own, so the columns that the study reads are hashed.
    """
    digests = []
    if (source.path if data is None else as_path(data)) is None:
        kept = {name: column for name, column in columns.items() if column.role != "identifier"}
        names = [*source_columns(kept), source.patient, *(outcome.columns if outcome else ())]
        digests.append(checksum(open_extract(source, [*filter(None, names)], data).frame))
    for path in input_files(source, columns, data):
        check_exists(path)
        if path.is_dir():
            # A partitioned folder keeps values in the names of its subfolders.
            listing = "\n".join(str(file.relative_to(path)) for file in parquet_files(path))
            digests.append(hashlib.sha256(listing.encode()).hexdigest())
        else:
            with path.open("rb") as stream:
                digests.append(hashlib.file_digest(stream, "sha256").hexdigest())
    return (
        digests[0] if len(digests) == 1 else hashlib.sha256("".join(digests).encode()).hexdigest()
    )
