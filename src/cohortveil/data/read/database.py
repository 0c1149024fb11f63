"""The rows of a SQL query. The database's URL holds a password, so no message repeats it."""

import os
import sqlite3
from functools import partial
from pathlib import Path

import polars as pl
import sqlalchemy

from cohortveil.data.read.table import SourceTable, Wanted, compact, header_places, numbered_rows
from cohortveil.data.spelling import cell_text
from cohortveil.errors import InputError, import_extra

ORIGIN = "the query's result"
_BATCH = 20_000


def _url(variable: str) -> sqlalchemy.URL:
    if not os.environ.get(variable):
        raise InputError(f"Set the environment variable {variable} to the database's URL.")
    try:
        return sqlalchemy.make_url(os.environ[variable])
    except (sqlalchemy.exc.ArgumentError, ValueError):
        raise InputError(
            f"{variable} is not a database URL such as postgresql://USER:PASSWORD@HOST/NAME "
            "or sqlite:///FILE."
        ) from None


def database_file(variable: str) -> Path | None:
    url = _url(variable)
    return Path(url.database) if url.get_backend_name() == "sqlite" and url.database else None


def _engine(variable: str) -> sqlalchemy.Engine:
    url = _url(variable)
    if url.drivername in ("postgres", "postgresql"):
        import_extra("psycopg", "postgres")
        url = url.set(drivername="postgresql+psycopg")
    if (file := database_file(variable)) and not file.is_file():
        raise InputError(f"The SQLite file that {variable} names does not exist.")
    options = {"creator": partial(_read_only_sqlite, file)} if file else {}
    try:
        return sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool, **options)
    except (ImportError, sqlalchemy.exc.ArgumentError):
        raise InputError(f"Install SQLAlchemy's driver for the database in {variable}.") from None


def _read_only_sqlite(file: Path) -> sqlite3.Connection:
    """`PRAGMA query_only` would let other pragmas change the file, and ATTACH make new ones."""
    connection = sqlite3.connect(f"{file.resolve().as_uri()}?mode=ro", uri=True)
    connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
    return connection


def _cause(error: sqlalchemy.exc.SQLAlchemyError) -> str:
    """Only the kind of fault. A driver's own words can quote the URL or a patient's value."""
    fault = getattr(error, "orig", None) or error
    if type(fault).__module__ == "sqlite3" and str(fault).startswith(("no such ", "near ")):
        return str(fault)
    return type(fault).__name__


def read_query(query: str, variable: str, wanted: Wanted) -> SourceTable:
    """The query runs read-only, in a transaction that is never committed."""
    try:
        connection = _engine(variable).connect()
    except sqlalchemy.exc.SQLAlchemyError as error:
        raise InputError(
            f"Can't connect to the database that {variable} names ({_cause(error)}). "
            "Check its host, user, password and name."
        ) from None
    try:
        with connection:
            return _fetch(connection, query, wanted)
    except sqlalchemy.exc.SQLAlchemyError as error:
        raise InputError(
            f"The database refused [data] query ({_cause(error)}). It must be one SELECT statement."
        ) from None


def _fetch(connection: sqlalchemy.Connection, query: str, wanted: Wanted) -> SourceTable:
    connection.execution_options(postgresql_readonly=True)
    result = connection.exec_driver_sql(
        query, execution_options={"no_parameters": True, "stream_results": True}
    )
    header = list(result.keys())
    places = header_places(header, wanted, ORIGIN)
    schema = dict.fromkeys(places, pl.String)
    parts = [pl.DataFrame(schema=schema)]
    for rows in result.partitions(_BATCH):
        cells = {name: [cell_text(row[place]) for row in rows] for name, place in places.items()}
        parts.append(pl.DataFrame(cells, schema))
    return numbered_rows(compact(pl.concat(parts).lazy(), ORIGIN), header, ORIGIN)
