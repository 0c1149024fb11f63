"""A release as rows and as files. Every way out shuffles the rows and counts them again."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO, Literal

import narwhals as nw
import polars as pl

from cohortveil.cohort.cohort import Field
from cohortveil.cohort.engines import Frame, fetched, mapped
from cohortveil.cohort.identifiers import refuse_identifiers
from cohortveil.deid.classes import CLASS
from cohortveil.deid.dictionary import added_columns
from cohortveil.deid.keys import check_key_is_outside, read_key, with_pseudonyms
from cohortveil.deid.linked import KEPT
from cohortveil.deid.recoding import by_code
from cohortveil.deid.release import Release
from cohortveil.deid.reweighting import class_weights
from cohortveil.deid.tables import joined, shuffled
from cohortveil.errors import InputError

Format = Literal["csv", "parquet", "xlsx"]

SHEET_ROWS = 1_048_575
SHEET_CELL = 32_767

_FORMULA = r"^[=+\-@\t\r＝＋－＠]"
# A spreadsheet has nothing to run in a number, or in signs alone such as a dipstick's "++".
_HARMLESS = r"^(?:[+-]?[0-9]*[.,]?[0-9]+(?:[eE][+-]?[0-9]+)?|[+\-/]+)$"


def released_frame(release: Release) -> Any:
    """The released rows as a Polars frame, or as a Spark frame if the source is on Spark."""
    return _labelled(release, _final_rows(release), _typed).to_native()


def release_writer(release: Release, form: Format, folder: Path) -> Callable[[BinaryIO], None]:
    """Check a release that is in memory, and give the function that writes it."""
    check_key_is_outside(release.strategy.key_file, folder)
    if form == "xlsx":
        _check_fits_a_sheet(release)
    table = fetched(_rows_to_write(release, form))

    def write(file: BinaryIO) -> None:
        if form == "parquet":
            table.write_parquet(file)
        elif form == "xlsx":
            _write_sheet(table, file)
        else:
            # A row of nothing but missing values would otherwise be taken for a blank line.
            is_blank = table.select(pl.all_horizontal(pl.all().is_null()).any()).item()
            table.write_csv(file, null_value='""' if is_blank else "")

    return write


def folder_writer(release: Release, form: Format, folder: Path) -> Callable[[Path], None]:
    """Check a release that is on Spark, and give the function that writes its parts."""
    check_key_is_outside(release.strategy.key_file, folder)
    if form == "xlsx":
        raise InputError("Spark writes CSV or Parquet, not xlsx.")
    writer = _rows_to_write(release, form).to_native().write.format(form)
    if form == "csv":
        writer = writer.options(header=True, escape='"', nullValue='""')

    def write(path: Path) -> None:
        writer.save(str(path.absolute()))

    return write


def _rows_to_write(release: Release, form: Format) -> Frame:
    rows = _final_rows(release)
    if form != "csv":
        return _labelled(release, rows, _typed)
    rows = _labelled(release, rows, lambda field: _as_inert_text(field.values))
    return rows.rename(
        dict(zip(rows.columns, _as_inert_text(pl.Series(rows.columns)), strict=True))
    )


def _final_rows(release: Release) -> Frame:
    """The kept records, still as codes, shuffled and then counted again."""
    refuse_identifiers(release.released)
    rows = release.marked.filter(nw.col(KEPT))
    pseudonym, weight = added_columns(release)
    if weight:
        rows = joined(rows, class_weights(release, weight), CLASS)
    if pseudonym:
        key = read_key(release.strategy.key_file)
        rows = with_pseudonyms(replace(release.cohort, frame=rows), key, pseudonym)
    rows = shuffled(rows.drop(CLASS, KEPT))
    if not release.requirement.is_met(replace(release.cohort, frame=rows)):
        raise InputError("The final rows break the strategy's criteria, so nothing is released.")
    return rows


def _labelled(release: Release, rows: Frame, spell: Callable[[Field], pl.Series]) -> Frame:
    lookups = {}
    for name, field in release.cohort.fields.items():
        # Text columns share one buffer of labels, which must not hold any that were suppressed.
        used = set(fetched(rows.select(name).unique())[name])
        labels = [label if code in used else None for code, label in enumerate(field.values)]
        lookups[name] = by_code(name, spell(replace(field, values=pl.Series(labels, dtype=str))))
    pseudonym, weight = added_columns(release)
    return mapped(rows, lookups).select(name for name in (pseudonym, *lookups, weight) if name)


def _typed(field: Field) -> pl.Series:
    """Numbers as numbers, if all labels are. Codes, dates and bands stay text."""
    is_flag = field.column.role == "sensitive" and set(field.values.drop_nulls()) <= {"0", "1"}
    if field.column.type == "number" or is_flag:
        for dtype in (pl.Int64, pl.Float64):
            numbers = field.values.cast(dtype, strict=False)
            if numbers.null_count() == field.values.null_count():
                return numbers
    return field.values


def _as_inert_text(labels: pl.Series) -> pl.Series:
    """CSV has no types, so an apostrophe keeps a spreadsheet from running a cell."""
    runs = labels.str.contains(_FORMULA) & ~labels.str.contains(_HARMLESS)
    return ("'" + labels).zip_with(runs.fill_null(False), labels)


def _check_fits_a_sheet(release: Release) -> None:
    if release.source_records - release.suppressed_records > SHEET_ROWS:
        raise InputError(f"An xlsx sheet holds {SHEET_ROWS:,} records. Write CSV or Parquet.")
    for name, field in release.cohort.fields.items():
        if (field.values.str.len_chars() > SHEET_CELL).any():
            raise InputError(f"Column '{name}' has text too long for xlsx. Write CSV or Parquet.")


def _write_sheet(table: pl.DataFrame, file: BinaryIO) -> None:
    import xlsxwriter

    # Without in_memory, the sheet would pass through the temporary folder.
    with xlsxwriter.Workbook(file, {"in_memory": True, "nan_inf_to_errors": True}) as book:
        sheet = book.add_worksheet("released")
        for place, column in enumerate(table):
            sheet.write_string(0, place, column.name)
            write = sheet.write_string if column.dtype == pl.String else sheet.write_number
            for row, cell in enumerate(column, start=1):
                if cell is not None:
                    write(row, place, cell)
