"""pandas, Polars and Arrow frames that a caller hands over."""

from typing import Any

import polars as pl
from narwhals.dependencies import is_pandas_dataframe

from cohortveil.cohort.sources.table import (
    Table,
    Wanted,
    compact,
    from_polars,
    matched,
    numbered_rows,
)
from cohortveil.errors import InputError

ORIGIN = "the data frame"


def _from_pandas(cells: Any, name: str) -> pl.Series:
    """One column, by way of NumPy and Python so that PyArrow need not be installed."""
    if getattr(cells.dtype, "tz", None) is not None:
        cells = cells.dt.tz_localize(None)
    values = cells.to_numpy()
    if values.dtype.kind in "biufMm" and (cells.dtype.kind not in "iu" or not cells.hasnans):
        return pl.Series(name, values)
    texts = cells.astype(object).astype("string").to_numpy(object, na_value=None)
    return pl.Series(name, texts.tolist(), dtype=pl.String)


def read_frame(data: Any, wanted: Wanted) -> Table:
    if isinstance(data, pl.DataFrame | pl.LazyFrame):
        return from_polars(data.lazy(), wanted, ORIGIN)
    if is_pandas_dataframe(data):
        header = [str(name) for name in data.columns]
        places = matched(header, wanted, ORIGIN)
        columns = [_from_pandas(data.iloc[:, place], name) for name, place in places.items()]
        return numbered_rows(compact(pl.LazyFrame(columns), ORIGIN), header, ORIGIN)
    if hasattr(data, "__arrow_c_stream__"):
        return from_polars(pl.DataFrame(data).lazy(), wanted, ORIGIN)
    raise InputError(
        "The data must be a path, or a pandas, Polars, Arrow or Spark frame, "
        f"and not {type(data).__name__}."
    )
