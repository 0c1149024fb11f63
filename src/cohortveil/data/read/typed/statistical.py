"""SAS, SPSS and Stata files. Cells are the stored codes, not their value labels."""

import io
from collections.abc import Callable
from functools import partial
from typing import IO, Any

import polars as pl

from cohortveil.data.read.table import (
    Request,
    SourceTable,
    compact,
    header_places,
    not_text,
    numbered_rows,
    outside_the_calendar,
)
from cohortveil.data.read.typed.calendars import Package, as_times, counted_in
from cohortveil.errors import InputError

READERS: dict[str, tuple[str, Package]] = {
    ".sas7bdat": ("read_sas7bdat", "sas"),
    ".xpt": ("read_xport", "sas"),
    ".sav": ("read_sav", "spss"),
    ".zsav": ("read_sav", "spss"),
    ".dta": ("read_dta", "stata"),
}
_AS_BYTES = "latin1"


def read_statistical(stream: IO[bytes], ending: str, request: Request, origin: str) -> SourceTable:
    import pyreadstat

    function, package = READERS[ending]
    # The readers seek back and forth, which is slow in a packed file.
    file = stream if isinstance(stream, io.BufferedReader) else io.BytesIO(stream.read())

    def read(**options: Any) -> Any:
        file.seek(0)
        reader = getattr(pyreadstat, function)
        return reader(file, output_format="polars", disable_datetime_conversion=True, **options)

    try:
        # These formats state their own encoding, which only a deliberate setting overrides.
        is_stated = request.encoding == "utf-8" and _has_sound_labels(read)
        read = read if is_stated else partial(read, encoding=_AS_BYTES)
        decode = str if is_stated else partial(_decoded, encoding=request.encoding)
        about = read(metadataonly=True)[1]
        stored, header = about.column_names, [*map(decode, about.column_names)]
        places = header_places(header, request.wanted, origin)
        table = read(usecols=[stored[place] for place in places.values()])[0]
        columns = [table[stored[place]].alias(name) for name, place in places.items()]
        for number, place in enumerate(places.values()):
            cells = columns[number]
            if cells.dtype != pl.String:
                columns[number] = _by_type(cells, about, stored[place], package, origin)
            elif not is_stated:
                columns[number] = cells.replace(
                    {it: decode(it) for it in cells.drop_nulls().unique()}
                )
    except UnicodeError:
        raise not_text(origin, request.encoding) from None
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError):
        raise InputError(
            f"{origin} can't be read. It may be cut short, or need [data] encoding."
        ) from None
    return numbered_rows(compact(pl.LazyFrame(columns), origin), header, origin)


def _has_sound_labels(read: Callable[..., Any]) -> bool:
    """pyreadstat decodes the labels too, so a byte that we have no use for can stop it."""
    from pyreadstat import ReadstatError

    try:
        read(metadataonly=True)
    except (UnicodeDecodeError, ReadstatError):
        return False
    return True


def _decoded(text: str, encoding: str) -> str:
    return text.encode(_AS_BYTES).decode(encoding)


def _by_type(cells: pl.Series, about: Any, stored: str, package: Package, origin: str) -> pl.Series:
    unit = counted_in(package, about.original_variable_types[stored])
    if unit == "business days":
        raise InputError(
            f"Column '{cells.name}' of {origin} counts the days of a business calendar, which the "
            "file does not hold. Convert it with dofb()."
        )
    if unit:
        times = as_times(cells, package, unit).alias(cells.name)
        if len(lost := (times.is_null() & cells.cast(pl.Float64).is_not_nan()).arg_true()):
            raise outside_the_calendar(cells.name, lost[0], origin)
        return times
    if about.readstat_variable_types[stored] == "float":
        # As 64 bits, 5.7 would be 5.6999998, and so in the band below its own.
        return cells.cast(pl.Float32)
    width = about.variable_storage_width[stored]
    return _restored(cells, width) if package == "sas" and 2 < width < 8 else cells


def _restored(cells: pl.Series, width: int) -> pl.Series:
    """SAS shortens a number by cutting off bytes. This is the shortest decimal that gives it."""
    cut = pl.lit(cells.cast(pl.Float64))
    near = (cut.round_sig_figs(digits) for digits in range(1, 16))
    lost = cut.abs() * 2.0 ** (12 - 8 * width)
    fitting = (pl.when((it.abs() - cut.abs()).is_between(0, lost)).then(it) for it in near)
    whole = pl.when(cut == cut.round()).then(cut)
    return pl.select(pl.coalesce(whole, *fitting, cut).alias(cells.name)).to_series()
