"""A synthetic table as its source would write it, by the conventions that the study declares."""

from functools import partial
from typing import BinaryIO

import polars as pl

from cohortveil.data.engine.files import file_writer
from cohortveil.data.field import Field
from cohortveil.data.parse.ages import OLDEST, OLDEST_LABEL, units_in_a_year
from cohortveil.data.schema import AGE_UNITS, Source
from cohortveil.data.spelling import as_inert_text
from cohortveil.output import FileWriter
from cohortveil.settings import TableFormat
from cohortveil.synthesis.table.drawing import SyntheticTable


def typed_rows(table: SyntheticTable) -> pl.DataFrame:
    """Numbers as numbers, if all labels are. Codes, dates and bands stay text."""
    rows = _as_in_source(table)
    for name, field in table.cohort.fields.items():
        is_flag = name == table.cohort.outcome and set(field.values.drop_nulls()) <= {"0", "1"}
        if field.column.type in ("number", "age") or is_flag:
            rows = rows.with_columns(_numbers(rows[name]))
    return rows


def table_writer(table: SyntheticTable, source: Source, form: TableFormat) -> FileWriter:
    if form != "csv":
        rows = typed_rows(table)
        # A sheet can't tell a row of blanks from no row.
        is_blank = pl.all_horizontal(pl.all().is_null()) & (form == "xlsx")
        return file_writer(rows.filter(~is_blank), form)
    rows = _as_in_source(table)
    for name, field in table.cohort.fields.items():
        is_number = field.column.type in ("number", "age")
        if is_number and (field.column.decimal or source.decimal) == ",":
            rows = rows.with_columns(rows[name].str.replace_all(".", ",", literal=True))
    delimiter = source.delimiter or ","
    return csv_writer(rows, delimiter if len(delimiter.encode()) == 1 else ",", source.encoding)


def csv_writer(rows: pl.DataFrame, delimiter: str = ",", encoding: str = "utf-8") -> FileWriter:
    """A spreadsheet runs none of its cells or names."""
    names = as_inert_text(pl.Series(rows.columns))
    columns = (as_inert_text(it) if it.dtype == pl.String else it for it in rows)
    inert = pl.DataFrame(dict(zip(names, columns, strict=True)))
    return partial(_write_text, inert, delimiter, encoding)


def _write_text(rows: pl.DataFrame, delimiter: str, encoding: str, file: BinaryIO) -> None:
    # A record of nothing but missing values must not be taken for a blank row.
    has_blank = rows.select(pl.all_horizontal(pl.all().is_null()).any()).item()
    text = rows.write_csv(
        separator=delimiter,
        null_value='""' if has_blank else "",
        # With one column, a separator of codes would be taken for the delimiter.
        quote_style="non_numeric" if rows.width == 1 else "necessary",
    )
    file.write(text.encode(encoding, "replace"))


def _as_in_source(table: SyntheticTable) -> pl.DataFrame:
    """Ages in their unit, and codes beside the column that gives their version."""
    rows, fields = table.labels(), table.cohort.fields
    for name, field in fields.items():
        if field.column.type == "age":
            rows = rows.with_columns(_ages(field).gather(table.cohort.table[name]).alias(name))
            if unit := field.column.qualifier:
                rows = rows.with_columns(pl.lit("years").alias(unit))
    for column in dict.fromkeys(filter(None, (it.column.version for it in fields.values()))):
        names = [name for name, it in fields.items() if it.column.version == column]
        version = pl.coalesce(pl.lit(rows[it].str.extract("^ICD(9|10):")) for it in names)
        rows = rows.with_columns(version.alias(column))
        # A code of the other version keeps its prefix, by which it is read again.
        for name in names:
            nine, ten = (rows[name].str.replace_all(it, "") for it in ("ICD9:", "ICD10:"))
            rows = rows.with_columns(nine.zip_with(rows[column].eq_missing("9"), ten))
    return rows


def _ages(field: Field) -> pl.Series:
    """Among plain numbers the oldest are 90, so that the column stays one of numbers."""
    plain = field.values.replace(OLDEST_LABEL, str(OLDEST))
    years, unit = plain.cast(pl.Float64, strict=False), field.column.unit
    if unit in AGE_UNITS[1:]:
        middles = ((years + 0.5) * units_in_a_year(str(unit))).cast(pl.Int64).cast(pl.String)
        return middles.fill_null(plain + f" {AGE_UNITS[0]}")
    return plain if years.null_count() == plain.null_count() else field.values


def _numbers(labels: pl.Series) -> pl.Series:
    casts = (labels.cast(dtype, strict=False) for dtype in (pl.Int64, pl.Float64))
    return next((it for it in casts if it.null_count() == labels.null_count()), labels)
