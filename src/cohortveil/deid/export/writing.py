"""A release as rows and as files."""

import io
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, Literal

import narwhals as nw
import polars as pl

from cohortveil.data.cohort import Field
from cohortveil.data.engine.operations import Frame, fetched, mapped
from cohortveil.data.engine.polars import joined, shuffled, tallied
from cohortveil.data.recognize.identifiers import refuse_identifiers
from cohortveil.deid.classes import CLASS
from cohortveil.deid.criteria.linked import KEPT
from cohortveil.deid.export.dictionary import added_columns
from cohortveil.deid.export.reweighting import class_weights
from cohortveil.deid.recode.keys import check_key_is_outside, read_key, with_pseudonyms
from cohortveil.deid.recode.recoder import by_code
from cohortveil.deid.release import Release
from cohortveil.errors import InputError
from cohortveil.output import FileWriter, FolderWriter, Writer

Format = Literal["csv", "parquet", "xlsx"]

SHEET_ROWS = 1_048_575
SHEET_CELL = 32_767

# Labels stay codes until they are written, since text takes 16 bytes a cell.
_AS_TEXT = pl.selectors.enum().cast(pl.String)

_FORMULA = r"^[=+\-@\t\r\uff1d\uff0b\uff0d\uff20]"  # the last four are full-width
# A spreadsheet has nothing to run in a number, or in signs alone such as a dipstick's "++".
_HARMLESS = r"^(?:[+-]?[0-9]*[.,]?[0-9]+(?:[eE][+-]?[0-9]+)?|[+\-/]+)$"


@dataclass(frozen=True, eq=False)
class FinalRows:
    """The kept records, still as codes. A frame and a file made from them hold the same rows."""

    release: Release
    codes: Frame

    @classmethod
    def of(cls, release: Release) -> "FinalRows":
        """Shuffle the rows, and count them again."""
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
            raise InputError("The final rows break the strategy's criteria, so none is released.")
        return cls(release, rows)

    def frame(self) -> Any:
        """A Polars frame, or a Spark frame if the source is on Spark."""
        rows = self._labelled(_typed).to_native()
        return rows.with_columns(_AS_TEXT) if self.release.cohort.in_memory else rows

    def writer(self, form: Format, folder: Path) -> Writer:
        check_key_is_outside(self.release.strategy.key_file, folder)
        if form == "csv":
            rows = self._labelled(lambda field: _as_inert_text(field.values))
            names = _as_inert_text(pl.Series(rows.columns))
            rows = rows.rename(dict(zip(rows.columns, names, strict=True)))
        else:
            rows = self._labelled(_typed)
        if self.release.cohort.in_memory:
            return _file_writer(fetched(rows), form)
        return _folder_writer(rows.to_native(), form)

    def _labelled(self, spell: Callable[[Field], pl.Series]) -> Frame:
        lookups = {}
        for name, field in self.release.cohort.fields.items():
            # A text column shares one buffer of labels, which must hold none that were suppressed.
            used = set(fetched(tallied(self.codes, name))[name])
            labels = [label if code in used else None for code, label in enumerate(field.values)]
            spelled = spell(replace(field, values=pl.Series(labels, dtype=pl.String)))
            if spelled.dtype == pl.String and self.release.cohort.in_memory:
                spelled = spelled.cast(pl.Enum(spelled.drop_nulls().unique()))
            lookups[name] = by_code(name, spelled)
        pseudonym, weight = added_columns(self.release)
        return mapped(self.codes, lookups).select(filter(None, (pseudonym, *lookups, weight)))


def _file_writer(table: pl.DataFrame, form: Format) -> FileWriter:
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


def _folder_writer(spark_frame: Any, form: Format) -> FolderWriter:
    if form == "xlsx":
        raise InputError("Spark writes CSV or Parquet, not xlsx.")
    writer = spark_frame.write.format(form)
    if form == "csv":
        writer = writer.options(header=True, escape='"', nullValue='""')
    return FolderWriter(lambda path: writer.save(str(path.absolute())))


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
