"""pandas, Polars and Arrow frames that a caller hands over."""

from typing import Any

import numpy as np
import polars as pl
from narwhals.dependencies import is_pandas_dataframe

from cohortveil.data.read.table import (
    SourceTable,
    Wanted,
    compact,
    from_polars,
    header_places,
    not_values,
    numbered_rows,
)
from cohortveil.data.spelling import cell_text
from cohortveil.errors import InputError

ORIGIN = "the data frame"


def _from_pandas(cells: Any, name: str) -> pl.Series:
    """One column, by way of NumPy so that PyArrow need not be installed."""
    if cells.dtype.kind == "M":
        has_zone = getattr(getattr(cells.dtype, "pyarrow_dtype", cells.dtype), "tz", None)
        cells = cells.dt.tz_localize(None) if has_zone else cells
        return pl.Series(name, cells.astype("datetime64[us]").to_numpy())
    if cells.dtype.kind == "m":
        return pl.Series(name, cells.to_numpy("timedelta64[us]"))
    if isinstance(cells.dtype, np.dtype) and cells.dtype.kind in "biuf":
        return pl.Series(name, cells.to_numpy())
    try:
        codes, distinct = cells.factorize()
    except TypeError:
        raise not_values(name, ORIGIN) from None
    if cells.dtype == object and not all(isinstance(value, str) for value in distinct):
        # pandas takes 1 and True for one value, and would spell all as whichever comes first.
        text = [cell_text(value) for value in cells.where(codes >= 0, None)]
        return pl.Series(name, text, dtype=pl.String)
    # An index would hand over its 32-bit floats with 64-bit digits.
    values = np.asarray(distinct) if np.asarray(distinct).dtype.kind == "f" else distinct
    return pl.Series(name, [*map(cell_text, values), None], dtype=pl.String).gather(codes)


def read_frame(data: Any, wanted: Wanted) -> SourceTable:
    if isinstance(data, pl.DataFrame | pl.LazyFrame):
        return from_polars(data.lazy(), wanted, ORIGIN)
    if is_pandas_dataframe(data):
        # A named index is often the patient's id.
        named = [name for name in data.index.names if name is not None and name not in data.columns]
        data = data.reset_index(named) if named else data
        header = [str(name) for name in data.columns]
        places = header_places(header, wanted, ORIGIN)
        try:
            columns = [_from_pandas(data.iloc[:, place], name) for name, place in places.items()]
        except UnicodeError:  # whose own message would hold the cell
            raise InputError(
                "The data frame has text that was not decoded. Read its file with its encoding."
            ) from None
        return numbered_rows(compact(pl.LazyFrame(columns), ORIGIN), header, ORIGIN)
    if hasattr(data, "__arrow_c_stream__"):
        return from_polars(pl.DataFrame(data).lazy(), wanted, ORIGIN)
    raise InputError(
        "The data must be a path, or a pandas, Polars, Arrow or Spark frame, "
        f"and not {type(data).__name__}."
    )
