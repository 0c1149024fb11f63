"""The engine's operations on Spark. Only distinct values and counts reach the driver."""

import hashlib
import os
import secrets
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import narwhals as nw
import numpy as np
import polars as pl

from cohortveil.arrays import FloatArray
from cohortveil.data.engine.frames import RECORDS, Lookup
from cohortveil.errors import InputError, import_extra
from cohortveil.output import FolderWriter
from cohortveil.settings import TableFormat

Lazy = nw.LazyFrame[Any]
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


def fetched(frame: Lazy) -> Any:
    return frame.collect("polars").to_native()


def count(frame: Lazy) -> int:
    return int(frame.to_native().count())


def counted(frame: Lazy, names: Sequence[str]) -> dict[str, pl.DataFrame]:
    """One job for all columns, whose cells come back as text."""
    cells = functions.array(*(functions.col(name).cast("string") for name in names))
    exploded = frame.to_native().select(functions.posexplode(cells).alias("place", "cell"))
    counts = pl.DataFrame(exploded.groupBy("place", "cell").count().toArrow())
    return {
        name: counts.filter(place=place).select("cell", records="count")
        for place, name in enumerate(names)
    }


def mapped(frame: Lazy, lookups: Mapping[str, Lookup]) -> Any:
    rows, results = frame.to_native(), {}
    for number, (name, lookup) in enumerate(lookups.items()):
        old, new = f"__old{number}", f"__new{number}"
        pairs = pl.DataFrame({old: lookup.old.cast(pl.String), new: lookup.new})
        table = functions.broadcast(from_polars(pairs, rows.sparkSession))
        same = functions.col(lookup.column).cast("string").eqNullSafe(functions.col(old))
        rows, results[name] = rows.join(table, same, "left").drop(old), new
    rows = rows.withColumns({name: functions.col(new) for name, new in results.items()})
    return nw.from_native(rows.drop(*results.values()))


def with_row_ids(frame: Lazy, target: str) -> Any:
    """Fixed at once, since a second evaluation could number the rows differently."""
    ids = functions.monotonically_increasing_id().cast("string")
    return pinned(nw.from_native(frame.to_native().withColumn(target, ids)))


def with_draws(frame: Lazy, name: str, target: str) -> Any:
    draws = functions.pmod(functions.xxhash64(name), functions.lit(2**40)) / 2**40
    return nw.from_native(frame.to_native().withColumn(target, draws))


def with_id_text(frame: Lazy, name: str, target: str) -> tuple[Lazy, bool]:
    return frame.with_columns(nw.col(name).alias(target)), False


def numbered(frame: Lazy, name: str, has_ids: bool) -> tuple[Lazy, Lazy, None]:
    """Ids stay their own keys. Unpinned, every later step would read and code the source again."""
    frame = pinned(frame) if has_ids else with_row_ids(frame, name)
    return frame, frame.select(name).unique(), None


def with_derived(frame: Lazy, name: str, _: None, derive: Callable[[str], str], target: str) -> Any:
    # Spark's own hash functions would show a key in the query plan.
    # Without Arrow, executors need nothing but Python.
    derived = functions.udf(derive, useArrow=False)(name)
    return nw.from_native(frame.to_native().withColumn(target, derived))


def tallied(frame: Lazy, *names: str) -> Lazy:
    return frame.group_by(*names).agg(nw.len().cast(nw.Int64).alias(RECORDS))


def tallied_with_distinct(frame: Lazy, name: str, other: str, target: str) -> Lazy:
    pairs = tallied(frame, name, other).group_by(name)
    return pairs.agg(nw.col(RECORDS).sum(), nw.len().cast(nw.Int64).alias(target))


def subtotalled(frame: Lazy, groups: Sequence[str], name: str, total: str) -> Lazy:
    totals = nw.col(RECORDS).sum().over(*groups).alias(total)
    return tallied(frame, *groups, name).with_columns(totals)


def cross_tabulated(frame: Lazy, sizes: Mapping[str, int], leading: int, weight: str) -> FloatArray:
    """One job for all pairs."""
    starts = np.cumsum([0, *sizes.values()]).tolist()
    cells = (functions.col(name) + start for name, start in zip(sizes, starts, strict=False))
    rows = frame.to_native().select(functions.array(*cells).alias("cells"), weight)
    firsts = functions.explode(functions.slice("cells", 1, leading)).alias("first")
    pairs = rows.select("*", firsts).select("*", functions.explode("cells").alias("second"))
    pairs = pairs.where("first < second").groupBy("first", "second").sum(weight)
    first, second, total = pl.DataFrame(pairs.toArrow()).get_columns()
    sums = np.zeros((starts[leading], starts[-1]))
    sums[first.to_numpy(), second.to_numpy()] = total.to_numpy()
    return sums


def left_join(frame: Lazy, other: Any, *on: str) -> Lazy:
    if isinstance(other, pl.DataFrame):
        other = nw.from_native(from_polars(other, frame.to_native().sparkSession))
    return frame.join(other, list(on), "left")


def pinned(frame: Lazy) -> Any:
    return nw.from_native(frame.to_native().localCheckpoint())


def densified(frame: Lazy, name: str) -> Any:
    """Spark ranks on a single executor, so it gets the distinct values only."""
    rank = nw.col(name).rank("dense").cast(nw.Int64) - 1
    ranks = frame.select(name).unique().with_columns(rank.alias("__rank"))
    return pinned(left_join(frame, ranks, name).drop(name).rename({"__rank": name}))


def with_mixed_radix(frame: Lazy, sizes: Mapping[str, int], target: str) -> Lazy:
    key = nw.lit(0, nw.Int64)
    for name, size in sizes.items():
        key = key * size + nw.col(name) if size > 1 else key
    return frame.with_columns(key.alias(target))


def shuffled(frame: Lazy) -> Any:
    secret = functions.lit(secrets.token_hex())
    draws = functions.sha2(functions.concat(secret, functions.monotonically_increasing_id()), 256)
    drawn = frame.to_native().withColumn("__draw", draws)
    return pinned(nw.from_native(drawn.orderBy("__draw").drop("__draw")))


def checksum(frame: Lazy) -> str:
    """Of the names, the number of rows, and a sum of their hashes, which ignores their order."""
    row = functions.to_json(functions.struct(*map(functions.col, frame.columns)))
    hashed = functions.conv(functions.sha2(row, 256).substr(1, 15), 16, 10).cast("decimal(38,0)")
    sums = frame.to_native().agg(functions.count("*"), functions.sum(hashed)).first()
    return hashlib.sha256(repr((frame.columns, *sums)).encode()).hexdigest()


def writer(frame: Lazy, labels: Mapping[str, Lookup], form: TableFormat) -> FolderWriter:
    if form == "xlsx":
        raise InputError("Spark writes CSV or Parquet, not xlsx.")
    parts = mapped(frame, labels).to_native().write.format(form)
    if form == "csv":
        parts = parts.options(header=True, escape='"', nullValue='""')
    return FolderWriter(lambda path: parts.save(str(path.absolute())))


def with_split_weights(frame: Lazy, name: str, target: str) -> Any:
    rows = functions.count("*").over(sql.Window.partitionBy(name))
    return nw.from_native(frame.to_native().withColumn(target, 1 / rows))


def weighed(frame: Lazy, sizes: Mapping[str, int], weight: str | None) -> dict[str, pl.Series]:
    weights = functions.col(weight) if weight else functions.lit(1.0)
    rows = _stacked(frame, list(sizes), weights.alias("weight"))
    return _unstacked(rows.groupBy("place", "code").agg(functions.sum("weight")), sizes)


def distinct_by_group(
    frame: Lazy, groups: Mapping[str, pl.Series], name: str
) -> dict[str, pl.Series]:
    lookup = pl.concat(
        it.to_frame("group").select("group", place=place, code=pl.int_range(len(it)))
        for place, it in enumerate(groups.values())
    )
    rows = _stacked(frame, list(groups), functions.col(name).alias("key"))
    rows = rows.join(functions.broadcast(from_polars(lookup, rows.sparkSession)), ["place", "code"])
    counts = rows.groupBy("place", "group").agg(functions.count_distinct("key"))
    return _unstacked(
        counts, {column: int(it.to_numpy().max()) + 1 for column, it in groups.items()}
    )


def _stacked(frame: Lazy, names: Sequence[str], beside: Any) -> Any:
    """A row for each cell, as `place` and `code`, so that one query serves all columns."""
    cells = functions.posexplode(functions.array(*map(functions.col, names)))
    return frame.to_native().select(cells.alias("place", "code"), beside)


def _unstacked(rows: Any, sizes: Mapping[str, int]) -> dict[str, pl.Series]:
    """From rows of a column's place, an index and a figure."""
    table, found = pl.DataFrame(rows.toArrow()), {}
    for place, (name, size) in enumerate(sizes.items()):
        _, indices, figures = table.filter(place=place)
        found[name] = pl.zeros(int(size), figures.dtype, eager=True).scatter(indices, figures)
    return found
