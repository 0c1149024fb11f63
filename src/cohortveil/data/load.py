"""From a study's settings and its data to a cohort."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import narwhals as nw
import polars as pl

from cohortveil.data.coding import coded, refuse_undeclared_units, source_columns, unit_columns
from cohortveil.data.cohort import LABEL, PATIENT, VALUE, Cohort
from cohortveil.data.engine import count, fetched, numbered
from cohortveil.data.field import Field
from cohortveil.data.parse.conventions import Authority
from cohortveil.data.read.extract import Extract, open_extract
from cohortveil.data.read.table import LINE
from cohortveil.data.records import OutcomeReader, check_id_spellings, with_labels, with_patients
from cohortveil.data.schema import Column, Hierarchy, Level, Source
from cohortveil.data.spelling import header_key, present_text
from cohortveil.errors import InputError
from cohortveil.settings import Engine


def load_cohort(
    source: Source,
    columns: Mapping[str, Column],
    outcome: OutcomeReader | None,
    data: Any = None,
    engine: Engine = "polars",
    *,
    private: bool = False,
    verbatim: bool = False,
) -> Cohort:
    """Read the declared columns. `data`, a path or a frame, takes the place of the source's own.

    For a `private` product, no decimal mark or date order is taken from the cells. With
    `verbatim`, no cell is spelled as others are, for a product that shows its categories.
    """
    outcome = _spelled_as_declared(outcome, columns)
    kept = _kept_columns(source, columns, outcome)
    own = {
        name: it for name, it in (outcome.columns if outcome else {}).items() if name not in columns
    }
    kept |= {name: column for name, column in own.items() if column}
    extract = _open(source, source_columns(kept), data, outcome, engine, unit_columns(kept))
    extract.require(name for name, column in columns.items() if not column.born)
    read = count(extract.frame)
    authority: Authority = "study" if private else "cells"
    extract, outcome = _records(extract, source, outcome, authority)
    refuse_undeclared_units(extract, kept)
    frame, fields = coded(extract, kept, source, authority, None, verbatim)
    for name in own.keys() - kept.keys():
        fields[name] = Field(Column(role="sensitive"), pl.Series(["0", "1"]), name=name)
        frame = frame.with_columns(nw.col(LABEL).cast(nw.Int32).alias(name))
    frame = frame.select(name for name in (*fields, PATIENT, LABEL, VALUE) if name in frame.columns)
    frame, patients, ids = numbered(frame, PATIENT, source.patient is not None)
    check_id_spellings(patients, extract, source)
    known = set(map(header_key, fields))
    return Cohort(
        frame,
        fields,
        count(patients),
        task=outcome,
        patient_column=source.patient,
        patient_ids=ids,
        dropped_records=read - count(extract.frame),
        skipped=extract.skipped,
        unread=tuple(it for it in dict.fromkeys(extract.header) if header_key(it) not in known),
        delimiter=extract.delimiter,
    )


def read_cells(
    source: Source, names: Collection[str], data: Any, outcome: OutcomeReader | None
) -> pl.DataFrame:
    """Columns with their cells untouched, and the rows of the study's cohort."""
    extract, _ = _records(_open(source, names, data, outcome), source, outcome)
    return fetched(extract.frame)[list(dict.fromkeys(names))]


def read_table(
    source: Source,
    names: Collection[str] | None = None,
    data: Any = None,
    outcome: OutcomeReader | None = None,
) -> pl.DataFrame:
    """Columns as trimmed text, null where missing, with the rows of the study's cohort."""
    extract, _ = _records(_open(source, names, data, outcome), source, outcome)
    table = fetched(extract.frame)
    names = [name for name in extract.origins if name != LINE] if names is None else names
    return pl.DataFrame(
        [present_text(table[name], source.missing) for name in dict.fromkeys(names)]
    )


def open_records(
    data: Any, columns: Mapping[str, Column], source: Source, also: Collection[str] = ()
) -> Extract:
    """Raw records to be scored, in memory and in order. They need no patient id and no outcome."""
    names = [*source_columns(columns), *also]
    # Dropping a row of empty cells would put every later risk beside the wrong record.
    extract = open_extract(source, names, data, keep_blank=True, optional=unit_columns(columns))
    return replace(extract, frame=nw.from_native(fetched(extract.frame)))


def code_records(
    data: Any,
    columns: Mapping[str, Column],
    levels: Mapping[str, Level | None] | None = None,
    hierarchies: Mapping[str, Hierarchy] | None = None,
    source: Source | None = None,
    authority: Authority = "model",
) -> Cohort:
    """A path, a frame or what `open_records` gave, with each row read on its own."""
    source = source.spelling() if source else Source()
    extract = data if isinstance(data, Extract) else open_records(data, columns, source)
    frame, fields = coded(extract, columns, source, authority, hierarchies or {})
    rows = pl.int_range(pl.len(), dtype=pl.Int32).alias(PATIENT)
    table = fetched(frame).with_columns(rows)[[*fields, PATIENT]]
    cohort = Cohort(nw.from_native(table), fields, table.height, skipped=extract.skipped)
    return cohort.generalized(levels or {})


def _spelled_as_declared(
    outcome: OutcomeReader | None, columns: Collection[str]
) -> OutcomeReader | None:
    """Otherwise the outcome, declared in another letter case, would be a model's input."""
    if outcome is None:
        return None
    declared = {header_key(name): name for name in columns}
    spelled = {
        key: declared.get(header_key(value), value)
        for key, value in outcome
        if key in ("column", "time") and value not in columns
    }
    return outcome.model_copy(update=spelled)


def _kept_columns(
    source: Source, columns: Mapping[str, Column], outcome: OutcomeReader | None
) -> dict[str, Column]:
    kept = {name: column for name, column in columns.items() if column.role != "identifier"}
    for name in [*kept, *(outcome.columns if outcome else ())]:
        if source.patient and header_key(name) == header_key(source.patient):
            raise InputError(
                f"'{name}' is the patient column, so it can't also be released or learned from. "
                'Leave it out, or give it role = "identifier".'
            )
    if not kept:
        raise InputError("[columns] declares no quasi, sensitive or feature column.")
    return kept


def _open(
    source: Source,
    names: Collection[str] | None,
    data: Any,
    outcome: OutcomeReader | None,
    engine: Engine = "polars",
    optional: Collection[str] = (),
) -> Extract:
    also = [name for name in (source.patient, *(outcome.columns if outcome else ())) if name]
    names = None if names is None else [*names, *also]
    extract = open_extract(source, names, data, engine, optional=optional)
    extract.require(also)
    return extract


def _records(
    extract: Extract, source: Source, outcome: OutcomeReader | None, authority: Authority = "cells"
) -> tuple[Extract, OutcomeReader | None]:
    origin = extract.origins[LINE].table
    if not count(extract.frame):
        raise InputError(f"There are no records in {origin}, only a header.")
    extract = with_patients(extract, source)
    if outcome:
        extract, outcome = with_labels(extract, source, outcome, authority)
    if not count(extract.frame):
        raise InputError(f"There are no records in {origin} with a patient id and an outcome.")
    return extract, outcome
