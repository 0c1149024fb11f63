"""Spark's side of the steps in `engines`. Only distinct values and counts reach the driver."""

from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from cohortveil.cohort.engines import Lookup
from cohortveil.errors import import_extra

sql = import_extra("pyspark.sql", "spark")
functions = import_extra("pyspark.sql.functions", "spark")


def session() -> Any:
    """The caller's session, or else a new one whose spill files are encrypted."""
    builder = sql.SparkSession.builder.appName("cohortveil")
    builder = builder.config("spark.io.encryption.enabled", "true")
    builder = builder.config("spark.ui.enabled", "false")
    builder = builder.config("spark.ui.showConsoleProgress", "false")
    return sql.SparkSession.getActiveSession() or builder.getOrCreate()


def column(name: str) -> Any:
    """A column whose name may hold dots or backticks."""
    return functions.col("`" + name.replace("`", "``") + "`")


def from_polars(table: pl.DataFrame, into: Any) -> Any:
    return into.createDataFrame(table.to_arrow(compat_level=pl.CompatLevel.oldest()))


def counted(frame: Any, names: Sequence[str]) -> dict[str, pl.DataFrame]:
    """One job for all columns, whose cells come back as text."""
    cells = functions.array(*(column(name).cast("string") for name in names))
    exploded = frame.select(functions.posexplode(cells).alias("place", "cell"))
    counts = pl.DataFrame(exploded.groupBy("place", "cell").count().toArrow())
    return {
        name: counts.filter(place=place).select("cell", records="count")
        for place, name in enumerate(names)
    }


def mapped(frame: Any, lookups: Mapping[str, Lookup]) -> Any:
    results = {}
    for number, (name, lookup) in enumerate(lookups.items()):
        old, new = f"__old{number}", f"__new{number}"
        pairs = pl.DataFrame({old: lookup.old.cast(pl.String), new: lookup.new})
        table = functions.broadcast(from_polars(pairs, frame.sparkSession))
        same = column(lookup.column).cast("string").eqNullSafe(column(old))
        frame, results[name] = frame.join(table, same, "left").drop(old), new
    frame = frame.withColumns({name: column(new) for name, new in results.items()})
    return frame.drop(*results.values())


def with_row_ids(frame: Any, name: str) -> Any:
    """Kept in Spark's cache, since a second evaluation could number the rows differently."""
    return frame.withColumn(name, functions.monotonically_increasing_id().cast("string")).persist()


def checksum(frame: Any) -> str:
    """The names, the number of rows, and a sum of their hashes, which ignores their order."""
    row = functions.to_json(functions.struct(*map(column, frame.columns)))
    hashed = functions.conv(functions.sha2(row, 256).substr(1, 15), 16, 10).cast("decimal(38,0)")
    return repr((frame.columns, *frame.agg(functions.count("*"), functions.sum(hashed)).first()))
