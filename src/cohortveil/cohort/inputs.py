"""The files that a study reads, and a hash of what they hold."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import narwhals as nw

from cohortveil.cohort.engines import fetched
from cohortveil.cohort.extract import as_path, open_extract
from cohortveil.cohort.schema import Column, Source
from cohortveil.cohort.sources.files import check_exists, parquet_files
from cohortveil.cohort.spelling import as_text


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
        from cohortveil.cohort.sources.database import database_file

        named.append(database_file(source.url_variable))
    paths = [path for path in named if path]
    inside = [file for path in paths if path.is_dir() for file in parquet_files(path)]
    return tuple(dict.fromkeys([*paths, *inside]))


def fingerprint(source: Source, columns: Mapping[str, Column], data: Any = None) -> str:
    """The SHA-256 of a single input file, or else of the digests of all inputs."""
    digests = []
    if (source.path if data is None else as_path(data)) is None:
        digests.append(_records_digest(source, data))
    for path in input_files(source, columns, data):
        check_exists(path)
        if path.is_dir():
            # A partitioned folder keeps values in the names of its subfolders.
            names = "\n".join(str(file.relative_to(path)) for file in parquet_files(path))
            digests.append(hashlib.sha256(names.encode()).hexdigest())
        else:
            with path.open("rb") as stream:
                digests.append(hashlib.file_digest(stream, "sha256").hexdigest())
    return (
        digests[0] if len(digests) == 1 else hashlib.sha256("".join(digests).encode()).hexdigest()
    )


def _records_digest(source: Source, data: Any) -> str:
    """For a frame or a query, which has no bytes of its own."""
    frame = open_extract(source.model_copy(update={"join": ()}), None, data).frame
    if isinstance(frame, nw.LazyFrame):
        from cohortveil.cohort import spark

        return hashlib.sha256(spark.checksum(frame.to_native()).encode()).hexdigest()
    digest = hashlib.sha256()
    for cells in fetched(frame):
        digest.update(as_text(cells).to_frame().write_csv().encode())
    return digest.hexdigest()
