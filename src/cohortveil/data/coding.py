"""From an extract's cells to fields and integer codes, by way of each column's distinct values."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace

import narwhals as nw
import polars as pl

from cohortveil.data.engine import Frame, Lookup, count, counted, mapped
from cohortveil.data.field import Field
from cohortveil.data.parse import dates, numbers
from cohortveil.data.parse.diagnoses import version_prefixes
from cohortveil.data.parse.hierarchy import as_in_hierarchy, read_hierarchy
from cohortveil.data.parse.values import (
    EXPECTED,
    Conventions,
    canonical,
    commonest_spellings,
    in_natural_order,
    positions,
)
from cohortveil.data.read.extract import Extract
from cohortveil.data.schema import Column, ColumnType, Hierarchy, Source
from cohortveil.data.spelling import HIDDEN_LABEL, NO_VALUE, among, are_words, present_text
from cohortveil.errors import InputError


def source_columns(columns: Mapping[str, Column]) -> list[str]:
    """The columns of the extract from which these fields are made."""
    names = (
        part
        for name, column in columns.items()
        for part in (column.born or name, column.at, column.version)
    )
    return [name for name in dict.fromkeys(names) if name is not None]


def coded(
    extract: Extract,
    columns: Mapping[str, Column],
    source: Source,
    hierarchies: Mapping[str, Hierarchy] | None = None,
) -> tuple[Frame, dict[str, Field]]:
    """The extract with codes in place of cells, and the fields that explain them.

    Given `hierarchies`, no hierarchy file is opened, and they may lack values.
    """
    reading = _Reading(extract, columns, source)
    fields, lookups = {}, {}
    for name, column in columns.items():
        cells, labels = reading.labels(name, column)
        hierarchy = (hierarchies or {}).get(name)
        if hierarchies is None and column.hierarchy:
            hierarchy = read_hierarchy(
                column.hierarchy, column.type, source.encoding, reading.conventions
            )
        if hierarchy:
            listed = as_in_hierarchy(labels, hierarchy)
            lacking = listed.is_null() & (labels != HIDDEN_LABEL)
            if hierarchies is None and column.hierarchy and lacking.any():
                raise InputError(
                    f"{reading.extract.place_of(cells.name, cells.filter(lacking))}: the hierarchy "
                    f"file {column.hierarchy.name} has no row for this value."
                )
            labels = listed.fill_null(labels)
        values = in_natural_order(labels, column.type)
        fields[name] = Field(column, values, hierarchy=hierarchy, name=name)
        lookups[name] = Lookup(cells.name, cells, positions(labels, values))
    return mapped(reading.extract.frame, lookups), fields


def _without_times(frame: Frame, names: Iterable[str]) -> Frame:
    """With their times of day, nearly all of a date column's cells would be distinct."""
    types = frame.collect_schema()
    for name in names:
        cells = nw.col(name)
        if types[name] == nw.Datetime:
            frame = frame.with_columns(cells.dt.date())
        elif types[name] == nw.String:
            timed = cells.str.contains(r"^[0-9./-]{8,10}[ T][0-9]{1,2}:")
            day = cells.str.replace_all("[ T].*", "")
            frame = frame.with_columns(nw.when(timed).then(day).otherwise(cells))
    return frame


class _Reading:
    """An extract, and the distinct cells of the columns that are being read."""

    def __init__(self, extract: Extract, columns: Mapping[str, Column], source: Source) -> None:
        self.missing = defaultdict(
            lambda: source.missing,
            {name: (*source.missing, *column.missing) for name, column in columns.items()},
        )
        self.wordless = {name for name, column in columns.items() if column.words_missing}
        self.distinct: dict[str, pl.DataFrame] = {}
        dated = [name for name, column in columns.items() if column.type == "date"]
        dated += [name for column in columns.values() for name in (column.born, column.at) if name]
        otherwise_read = {name for name, column in columns.items() if column.type != "date"}
        frame = _without_times(extract.frame, set(dated) - otherwise_read)
        self.extract = replace(extract, frame=frame)
        self._count(source_columns(columns))
        numeric = [
            name
            for name, column in columns.items()
            if column.type in ("number", "age") and not column.born
        ]
        self.conventions = Conventions(
            source.decimal or numbers.decimal_mark(self._written(numeric)),
            source.date_order or dates.date_order(self._written(dated)),
        )

    def _count(self, names: list[str]) -> None:
        for name, cells in counted(self.extract.frame, names).items():
            text = present_text(cells["cell"], self.missing[name])
            self.distinct[name] = cells.with_columns(text=text)

    def _written(self, names: list[str]) -> pl.Series:
        """The cells that are text, and so may follow local conventions."""
        texts = [self.distinct[name]["text"] for name in names if not self._is_numeric(name)]
        return pl.concat([pl.Series("text", [], pl.String), *texts])

    def _is_numeric(self, name: str) -> bool:
        return self.distinct[name]["cell"].dtype.is_numeric()

    def labels(self, name: str, column: Column) -> tuple[pl.Series, pl.Series]:
        """The distinct cells of a field, named for their column, and the label of each."""
        if column.born and column.at:
            return self._parsed(self._ages(name, column.born, column.at), "age")
        if column.version:
            return self._parsed(self._versioned(name, column.version), "icd")
        return self._parsed(name, column.type)

    def _parsed(self, name: str, kind: ColumnType) -> tuple[pl.Series, pl.Series]:
        cells, records, text = self.distinct[name].get_columns()
        cells = cells.alias(name)
        if kind == "category":
            return cells, commonest_spellings(text, records)
        conventions = Conventions(".") if self._is_numeric(name) else self.conventions
        labels = canonical(text, kind, conventions)
        is_unread = labels.is_null() & text.is_not_null()
        if is_unread.any():
            is_unread &= ~among(text, NO_VALUE) & ~(are_words(text) & (name in self.wordless))
            self._refuse(name, cells.filter(is_unread), EXPECTED[kind])
        return cells, labels

    def _refuse(self, name: str, cells: pl.Series, expected: str) -> None:
        if len(cells):
            raise InputError(f"{self.extract.place_of(name, cells)}: expected {expected}")

    def _derive(self, name: str, like: str, parts: Mapping[str, Lookup], cells: nw.Expr) -> None:
        frame = mapped(self.extract.frame, parts).with_columns(cells.alias(name)).drop(*parts)
        origins = {**self.extract.origins, name: self.extract.origins[like]}
        self.extract = replace(self.extract, frame=frame, origins=origins)
        self._count([name])

    def _ages(self, name: str, born: str, at: str) -> str:
        """Completed years. Where only a year or a month is known, its first day stands in."""
        parts = {}
        for part, column in (("__born", born), ("__at", at)):
            cells, labels = self._parsed(column, "date")
            days = dates.period_starts(labels).dt.to_string("%Y%m%d").cast(pl.Int32)
            parts[part] = Lookup(column, cells, days)
        self._derive(name, born, parts, (nw.col("__at") - nw.col("__born")) // 10_000)
        if count(self.extract.frame.filter(early := nw.col(name) < 0)):
            raise InputError(f"{self.extract.place(born, early)}: the birth lies after '{at}'.")
        return name

    def _versioned(self, name: str, version: str) -> str:
        cells, _, text = self.distinct[version].get_columns()
        prefixes = version_prefixes(text)
        self._refuse(version, cells.filter(prefixes.is_null() & text.is_not_null()), "9 or 10.")
        parts = {
            "__prefix": Lookup(version, cells, prefixes.fill_null("")),
            "__code": Lookup(name, self.distinct[name]["cell"], self.distinct[name]["text"]),
        }
        self._derive(name, name, parts, nw.concat_str("__prefix", "__code"))
        return name
