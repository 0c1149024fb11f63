"""Spark's side of the steps in `engines`. Only distinct values and counts reach the driver."""

import os
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from cohortveil.data.engine.operations import Lookup
from cohortveil.errors import InputError, import_extra

sql = import_extra("pyspark.sql", "spark")
functions = import_extra("pyspark.sql.functions", "spark")
errors = import_extra("pyspark.errors", "spark")

_SETTINGS = {
    "spark.app.name": "cohortveil",
    "spark.io.encryption.enabled": "true",
    "spark.log.level": "ERROR",
    "spark.sql.session.timeZone": "UTC",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
}
_LOCAL_SETTINGS = {
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.driver.host": "127.0.0.1",
    "spark.sql.shuffle.partitions": str(2 * (os.cpu_count() or 1)),
}
_CLUSTER_VARIABLES = {
    "PYSPARK_GATEWAY_PORT",
    "PYSPARK_SUBMIT_ARGS",
    "SPARK_CONF_DIR",
    "SPARK_HOME",
    "SPARK_REMOTE",
}
"""Without any of these no cluster is named, so Spark runs here and listens on loopback only."""


def session() -> Any:
    """The caller's session, or else a new one whose spill files are encrypted."""
    if active := sql.SparkSession.getActiveSession():
        return active
    settings = _SETTINGS
    if not os.environ.keys() & _CLUSTER_VARIABLES:
        settings = _SETTINGS | _LOCAL_SETTINGS
        # Otherwise executors take the first Python on the PATH, which may be another version.
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    try:
        return sql.SparkSession.builder.config(map=settings).getOrCreate()
    except errors.PySparkRuntimeError:
        raise InputError("Spark did not start. It needs Java 17 or later.") from None


def from_polars(table: pl.DataFrame, into: Any) -> Any:
    return into.createDataFrame(table.to_arrow(compat_level=pl.CompatLevel.oldest()))


def counted(frame: Any, names: Sequence[str]) -> dict[str, pl.DataFrame]:
    """One job for all columns, whose cells come back as text."""
    cells = functions.array(*(functions.col(name).cast("string") for name in names))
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
        same = functions.col(lookup.column).cast("string").eqNullSafe(functions.col(old))
        frame, results[name] = frame.join(table, same, "left").drop(old), new
    frame = frame.withColumns({name: functions.col(new) for name, new in results.items()})
    return frame.drop(*results.values())


def with_row_ids(frame: Any, name: str) -> Any:
    """Fixed at once, since a second evaluation could number the rows differently."""
    ids = functions.monotonically_increasing_id().cast("string")
    return frame.withColumn(name, ids).localCheckpoint()


def checksum(frame: Any) -> str:
    """The names, the number of rows, and a sum of their hashes, which ignores their order."""
    row = functions.to_json(functions.struct(*map(functions.col, frame.columns)))
    hashed = functions.conv(functions.sha2(row, 256).substr(1, 15), 16, 10).cast("decimal(38,0)")
    return repr((frame.columns, *frame.agg(functions.count("*"), functions.sum(hashed)).first()))
