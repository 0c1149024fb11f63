"""A table in memory as a CSV, Parquet or Excel file."""

import io
import os
import re
from functools import partial
from typing import BinaryIO

import polars as pl

from cohortveil.errors import InputError
from cohortveil.output import FileWriter
from cohortveil.settings import TableFormat

SHEET_ROWS = 1_048_575
SHEET_CELL = 32_767
_AS_TEXT = pl.selectors.enum().cast(pl.String)


def file_writer(table: pl.DataFrame, form: TableFormat) -> FileWriter:
    if form == "parquet":
        return partial(_write_through_polars, table.lazy().with_columns(_AS_TEXT).sink_parquet)
    # A record of nothing but missing values must not be taken for a blank row.
    has_blank = table.select(pl.all_horizontal(pl.all().is_null()).any()).item()
    if form == "csv":
        write = partial(table.write_csv, null_value='""' if has_blank else "")
        return partial(_write_through_polars, write)
    table = table.with_columns(_AS_TEXT)
    if table.height > SHEET_ROWS:
        raise _not_for_a_sheet(f"more than {SHEET_ROWS:,} records")
    for column in table:
        if column.dtype == pl.String and (column.str.len_chars() > SHEET_CELL).any():
            raise _not_for_a_sheet(f"text as long as that of column '{column.name}'")
    if has_blank:
        raise _not_for_a_sheet("a record in which every value is missing")
    return partial(_write_sheet, table)


def _not_for_a_sheet(problem: str) -> InputError:
    return InputError(f"An xlsx sheet can't hold {problem}. Write CSV or Parquet.")


def _write_through_polars(write: FileWriter, file: BinaryIO) -> None:
    """Polars tells of a full disk only in its message, which the command line withholds."""
    try:
        write(file)
    except (OSError, pl.exceptions.ComputeError) as error:
        if code := re.search(r"\(os error (\d+)\)", str(error)):
            raise OSError(int(code[1]), os.strerror(int(code[1]))) from error
        raise


def _write_sheet(table: pl.DataFrame, file: BinaryIO) -> None:
    import xlsxwriter

    # Without in_memory, the sheet would pass through the temporary folder.
    packed = io.BytesIO()
    with xlsxwriter.Workbook(packed, {"in_memory": True, "nan_inf_to_errors": True}) as book:
        sheet = book.add_worksheet("released")
        for place, column in enumerate(table):
            sheet.write_string(0, place, column.name)
            write = sheet.write_string if column.dtype == pl.String else sheet.write_number
            for row, cell in enumerate(column, start=1):
                if cell is not None:
                    write(row, place, cell)
    file.write(packed.getbuffer())
