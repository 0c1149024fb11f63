"""Excel and OpenDocument workbooks."""

import io
import re
import zipfile

import fastexcel
import narwhals as nw
import polars as pl

from cohortveil.data.read.limits import MOST_SHEET_CELLS
from cohortveil.data.read.packing import check_unpacked_size
from cohortveil.data.read.table import (
    LINE,
    SAMPLE_ROWS,
    SourceTable,
    Wanted,
    compact,
    footer_rows,
    header_places,
    header_row,
)
from cohortveil.data.spelling import as_text
from cohortveil.errors import InputError, suggestion

_EXTENT = re.compile(rb'<dimension ref="[A-Z0-9]+:([A-Z]+)([0-9]+)"')


def read_workbook(
    content: bytes, wanted: Wanted, member: str | None, origin: str, keep_blank: bool
) -> SourceTable:
    """The named sheet, or else the visible one with the most of the wanted columns."""
    try:
        _check_size(content, origin)
        book = fastexcel.read_excel(content)
        if member is not None and member not in book.sheet_names:
            hint = suggestion(member, book.sheet_names)
            raise InputError(f"{origin} has no sheet '{member}'.{hint}")
        sheets = (
            book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
            for name in ([member] if member else book.sheet_names)
        )
        tables = [
            _table(sheet.to_polars(), wanted, origin, keep_blank)
            for sheet in sheets
            if sheet.height and sheet.width and (member or sheet.visible == "visible")
        ]
    except (fastexcel.FastExcelError, zipfile.BadZipFile):
        raise InputError(
            f"{origin} can't be read as a workbook. It may be cut short or need a password."
        ) from None
    if not tables:
        raise InputError(f"{origin} is empty.")
    best = max(tables, key=lambda table: len(table.frame.columns))
    columns = set(best.frame.columns)
    if len(columns) > 1 and sum(set(table.frame.columns) == columns for table in tables) > 1:
        raise InputError(
            f"Several sheets of {origin} have the same columns. Put their rows on one sheet, or "
            "set `member` to the sheet to read."
        )
    return best


def _check_size(content: bytes, origin: str) -> None:
    if not zipfile.is_zipfile(io.BytesIO(content)):
        return
    with zipfile.ZipFile(io.BytesIO(content)) as parts:
        check_unpacked_size(sum(part.file_size for part in parts.infolist()), len(content), origin)
        for name in parts.namelist():
            with parts.open(name) as part:
                extent = _EXTENT.search(part.read(4096))
            if extent:
                columns = sum(
                    (letter - 64) * 26**place for place, letter in enumerate(extent[1][::-1])
                )
                if columns * int(extent[2]) > MOST_SHEET_CELLS:
                    raise InputError(
                        f"A sheet of {origin} spans more than the limit of {MOST_SHEET_CELLS:,} "
                        "cells. Delete stray cells far from the table."
                    )


def _table(sheet: pl.DataFrame, wanted: Wanted, origin: str, keep_blank: bool) -> SourceTable:
    rows = sheet.head(SAMPLE_ROWS).fill_null("").rows()
    top = header_row(rows, wanted)
    places = header_places(rows[top], wanted, origin)
    sheet = sheet.head(sheet.height - footer_rows(sheet.tail(SAMPLE_ROWS).fill_null("").rows()))
    filled = pl.any_horizontal(pl.lit(as_text(cells).is_not_null()) for cells in sheet)
    columns = sheet.lazy().select(pl.nth(place).alias(name) for name, place in places.items())
    lines = pl.int_range(1, sheet.height + 1, dtype=pl.UInt32, eager=True).alias(LINE)
    table = pl.DataFrame([*compact(columns, origin), lines])
    table = table.filter(pl.col(LINE) > top + 1, filled | keep_blank)
    return SourceTable(nw.from_native(table), rows[top], origin)
