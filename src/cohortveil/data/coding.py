"""From an extract's cells to fields and integer codes, by way of each column's distinct values."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import narwhals as nw
import polars as pl

from cohortveil.arrays import IntArray
from cohortveil.data.engine import Frame, Lookup, count, counted, mapped
from cohortveil.data.field import Field
from cohortveil.data.parse import ages, code_lists, dates
from cohortveil.data.parse.conventions import Authority, Evidence
from cohortveil.data.parse.diagnoses import version_prefixes
from cohortveil.data.parse.hierarchy import as_in_hierarchy, read_hierarchy
from cohortveil.data.parse.values import (
    EXPECTED,
    Conventions,
    canonical,
    commonest_spellings,
    in_natural_order,
    magnitudes,
    positions,
)
from cohortveil.data.read.extract import Extract
from cohortveil.data.schema import AGE_UNITS, Column, Hierarchy, Source
from cohortveil.data.spelling import (
    HIDDEN_LABEL,
    NO_VALUE,
    among,
    are_typed,
    are_words,
    as_text,
    header_key,
    present_text,
)
from cohortveil.errors import InputError

_UNIT_ENDINGS = ("_unit", "_units", "unit", "units", "u", "_uom", "_cod", "단위", "_단위")


def source_columns(columns: Mapping[str, Column]) -> list[str]:
    """The columns of the extract from which these fields are made."""
    names = (
        part
        for name, column in columns.items()
        for part in (*(column.dates or [name]), column.qualifier)
    )
    return [name for name in dict.fromkeys(names) if name is not None]


def _without_units(columns: Mapping[str, Column]) -> list[str]:
    return [name for name, it in columns.items() if it.type == "age" and not (it.unit or it.born)]


def unit_columns(columns: Mapping[str, Column]) -> list[str]:
    """What a column would be called that gives the unit of an age which declares none."""
    stems = [stem for name in _without_units(columns) for stem in (name, "age")]
    names = [stem + ending for stem in stems for ending in _UNIT_ENDINGS]
    return list({header_key(name): name for name in names}.values())


def undeclared_units(extract: Extract, columns: Mapping[str, Column]) -> Iterator[tuple[str, str]]:
    """Each age that another column shows not to be in years throughout, and that column."""
    for name in _without_units(columns):
        for other in extract.origins.keys() & unit_columns({name: columns[name]}):
            cells = counted(extract.frame, [other])[other]["cell"]
            if (ages.unit_names(as_text(cells)) != "years").any():
                yield name, next(it for it in extract.header if header_key(it) == header_key(other))


def refuse_undeclared_units(extract: Extract, columns: Mapping[str, Column]) -> None:
    """A newborn of 25 days would pass for an adult."""
    named = ((name, ages.unit_in_name(name)) for name in _without_units(columns))
    for name, unit in (*undeclared_units(extract, columns), *named):
        if unit:
            raise InputError(
                f"The ages in column '{name}' seem not to be in years. Give it unit = \"{unit}\" "
                'in [columns], or unit = "years" if they are.'
            )


def coded(
    extract: Extract,
    columns: Mapping[str, Column],
    source: Source,
    authority: Authority,
    hierarchies: Mapping[str, Hierarchy] | None = None,
    verbatim: bool = False,
) -> tuple[Frame, dict[str, Field]]:
    """The extract with codes in place of cells, and the fields that explain them.

    Given `hierarchies`, no hierarchy file is opened, and they may lack values. With `verbatim`,
    each spelling of a category is a value of its own.
    """
    reading = _Reading(extract, columns, source, authority, verbatim)
    fields, lookups = {}, {}
    for name in columns:
        column = reading.as_read(name)
        cells = reading.cells(name, column)
        owners, parts, labels, words = reading.labelled(name, cells, column)
        hierarchy = (hierarchies or {}).get(name)
        if hierarchies is None and column.hierarchy:
            hierarchy = read_hierarchy(column, column.hierarchy, source.encoding)
        if hierarchy:
            listed = as_in_hierarchy(labels, hierarchy)
            if hierarchies is None and column.hierarchy:
                lacking = parts.filter(listed.is_null() & (labels != HIDDEN_LABEL))
                why = f"the hierarchy file {column.hierarchy.name} has no row for this value."
                reading.refuse(name, lacking, why)
            labels = listed.fill_null(labels)
        if column.separator:
            labels = code_lists.joined(owners, labels, cells.height, column.separator)
        values = in_natural_order(labels, column.type)
        fields[name] = Field(column, values, hierarchy=hierarchy, name=name, words=words)
        lookups[name] = Lookup(name, cells["cell"], positions(labels, values))
    return mapped(reading.extract.frame, lookups), fields


def cell_numbers(
    extract: Extract, name: str, column: Column, source: Source, authority: Authority
) -> tuple[pl.DataFrame, pl.Series]:
    """A column's distinct cells with their `records`, and the number that each holds."""
    reading = _Reading(extract, {name: column}, source, authority, verbatim=False)
    cells = reading.distinct[name]
    numbers = magnitudes(reading.labelled(name, cells, reading.as_read(name)).labels, "number")
    assert numbers is not None
    return cells, numbers.fill_nan(None)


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


class _Parts(NamedTuple):
    """Every code of every distinct cell. Without a separator, a cell is its only part."""

    owners: IntArray
    cells: pl.DataFrame
    labels: pl.Series
    words: int = 0


class _Reading:
    """An extract, and for each column that is read its distinct `cell`, `records` and `text`."""

    def __init__(
        self,
        extract: Extract,
        columns: Mapping[str, Column],
        source: Source,
        authority: Authority,
        verbatim: bool,
    ) -> None:
        self.columns, self.source, self.verbatim = columns, source, verbatim
        numeric = {
            name: column.decimal or source.decimal
            for name, column in columns.items()
            if column.type in ("number", "age") and not column.born
        }
        dated = {name: source.date_order for name, it in columns.items() if it.type == "date"}
        for column in columns.values():
            dated |= dict.fromkeys(column.dates, column.date_order or source.date_order)
        dated |= {
            name: it.date_order for name, it in columns.items() if name in dated and it.date_order
        }
        otherwise_read = {name for name, column in columns.items() if column.type != "date"}
        frame = _without_times(extract.frame, dated.keys() - otherwise_read)
        self.extract = replace(extract, frame=frame)
        self.distinct = {
            name: cells.with_columns(text=present_text(cells["cell"], self._missing(name)))
            for name, cells in counted(frame, source_columns(columns)).items()
        }
        self.marks = Evidence("decimal", self._written(numeric), numeric, authority)
        self.orders = Evidence("date_order", self._written(dated), dated, authority)
        for doubt in (*self.marks.doubts(), *self.orders.doubts()):
            self.refuse(doubt.name, self.distinct[doubt.name].filter(doubt.cells), doubt.reason)

    def _missing(self, name: str) -> tuple[str, ...]:
        return (*self.source.missing, *(self.columns[name].missing if name in self.columns else ()))

    def _written(self, names: Iterable[str]) -> dict[str, pl.Series]:
        """The cells that are text, and so may follow local conventions."""
        cells = {name: self.distinct[name] for name in names}
        return {name: it["text"].set(are_typed(it["cell"]), None) for name, it in cells.items()}

    def as_read(self, name: str) -> Column:
        """The column with its conventions, which a saved model then keeps."""
        column = self.columns[name]
        if name in self.marks.cells:
            return column.model_copy(update={"decimal": self.marks.used(name)})
        if column.born or column.type == "date":
            orders = set(map(self.orders.used, column.dates or [name])) - {None}
            return column.model_copy(
                update={"date_order": orders.pop() if len(orders) == 1 else None}
            )
        return column

    def refuse(self, name: str, faulty: pl.DataFrame, reason: str) -> None:
        if faulty.height:
            raise InputError(f"{self.extract.place_of(name, faulty['cell'])}: {reason}")

    def cells(self, name: str, column: Column) -> pl.DataFrame:
        if column.born:
            return self._ages(name, column)
        return self._qualified(name, column) if column.qualifier else self.distinct[name]

    def labelled(self, name: str, cells: pl.DataFrame, column: Column) -> _Parts:
        owners, text = code_lists.split(cells["text"], column.separator)
        if column.separator:
            cells, text = cells[owners], present_text(text, self._missing(name))
        if column.type == "category":
            spelled = text if self.verbatim else commonest_spellings(text, cells["records"])
            return _Parts(owners, cells, spelled)
        labels, words = _parsed(text, cells, column), 0
        if column.type == "date":
            is_open = dates.are_open_ends(text, labels)
            text, labels = text.set(is_open, None), labels.set(is_open, None)
        if labels.null_count() > text.null_count():
            is_unread = labels.is_null() & text.is_not_null() & ~among(text, NO_VALUE)
            is_word = is_unread & are_words(text) & column.words_missing
            expected = f"expected {EXPECTED[column.type]}"
            self.refuse(name, cells.filter(is_unread & ~is_word), expected)
            words = int(cells["records"].filter(is_word).sum())
        return _Parts(owners, cells, labels, words)

    def _derive(
        self, name: str, like: str, parts: Mapping[str, Lookup], cells: nw.Expr
    ) -> pl.DataFrame:
        frame = mapped(self.extract.frame, parts).with_columns(cells.alias(name)).drop(*parts)
        origins = {**self.extract.origins, name: self.extract.origins[like]}
        self.extract = replace(self.extract, frame=frame, origins=origins)
        return counted(frame, [name])[name]

    def _ages(self, name: str, column: Column) -> pl.DataFrame:
        """Completed years. Where only a year or a month is known, its first day stands in."""
        parts, born = {}, column.dates[0]
        for part, dated in zip(("__born", "__at"), column.dates, strict=False):
            own = self.columns.get(dated, column)
            date = Column(
                role=column.role,
                type="date",
                date_order=self.orders.used(dated),
                words_missing=own.words_missing or column.words_missing,
            )
            _, cells, labels, _ = self.labelled(dated, self.distinct[dated], date)
            days = dates.period_starts(labels).dt.to_string("%Y%m%d").cast(pl.Int32)
            parts[part] = Lookup(dated, cells["cell"], days)
        at = nw.lit(int(f"{column.fixed_day:%Y%m%d}")) if column.fixed_day else nw.col("__at")
        years = ((at - nw.col("__born")) // 10_000).clip(upper_bound=ages.OLDEST)
        cells = self._derive(name, born, parts, years)
        if count(self.extract.frame.filter(early := nw.col(name) < 0)):
            where = self.extract.place(born, early)
            raise InputError(f"{where}: the birth lies after '{column.at}'.")
        return cells.with_columns(text=present_text(cells["cell"], self._missing(name)))

    def _qualified(self, name: str, column: Column) -> pl.DataFrame:
        """The distinct pairs of a cell and its `qualifier`: an ICD version, or an age's unit."""
        other = str(column.qualifier)
        own, others = self.distinct[name], self.distinct[other]
        text = others["text"]
        qualifiers = version_prefixes(text) if column.version else ages.unit_names(text)
        is_unread = qualifiers.is_null() & text.is_not_null() & ~among(text, NO_VALUE)
        expected = "9 or 10" if column.version else f"a unit such as {', '.join(AGE_UNITS)}"
        self.refuse(other, others.filter(is_unread), f"expected {expected}.")
        parts = {
            part: Lookup(source, cells["cell"], pl.int_range(cells.height, eager=True))
            for part, source, cells in (("__own", name, own), ("__other", other, others))
        }
        pairs = self._derive(name, name, parts, nw.col("__own") * len(text) + nw.col("__other"))
        places = pairs["cell"].cast(pl.Int64)
        own = own[places // len(text)]
        return pairs.with_columns(
            own["text"], written=own["cell"], qualifier=qualifiers[places % len(text)]
        )


def _parsed(text: pl.Series, cells: pl.DataFrame, column: Column) -> pl.Series:
    units = cells["qualifier"] if column.qualifier else None
    if column.version and units is not None:
        text = (units + text).fill_null(text)
    elif cells["cell"].dtype == pl.Duration:  # which as text counts days
        units = pl.repeat("days", len(text), eager=True)
    elif column.unit in AGE_UNITS:
        units = pl.repeat(column.unit, len(text), eager=True)
    labels = canonical(text, column.type, Conventions(column.decimal, column.date_order), units)
    if column.decimal == ",":
        is_typed = are_typed(cells["written" if column.qualifier else "cell"])
        labels = canonical(text, column.type, Conventions("."), units).zip_with(is_typed, labels)
    return labels
