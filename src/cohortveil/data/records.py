"""Which rows of an extract count as records, whose they are, and what their outcome is."""

from abc import abstractmethod
from dataclasses import replace
from typing import NamedTuple

import narwhals as nw
import polars as pl

from cohortveil.data import engine
from cohortveil.data.coding import cell_numbers
from cohortveil.data.cohort import LABEL, PATIENT, VALUE
from cohortveil.data.engine import Frame, Lookup
from cohortveil.data.parse.conventions import Authority
from cohortveil.data.read.extract import Extract, with_ids
from cohortveil.data.schema import Column, Outcome, Source
from cohortveil.data.spelling import NO_VALUE, present_text
from cohortveil.errors import InputError

_ROUNDED_ID = r"^[0-9](\.[0-9]+)?[eE]\+[0-9]+$"
_FULL_WIDTH = "[\uff01-\uff5e]"


def with_patients(extract: Extract, source: Source) -> Extract:
    """Add `PATIENT`, the id as text, if the study has a patient column."""
    if source.patient is None:
        return extract
    blanks = source.model_copy(update={"missing": (*source.missing, *NO_VALUE)})
    frame = with_ids(extract.frame, {PATIENT: source.patient}, blanks)
    extract, blank = replace(extract, frame=frame), nw.col(PATIENT).is_null()
    if not engine.count(frame.filter(blank)):
        return extract
    if source.blank_patient is None:
        raise InputError(
            f"{extract.place(source.patient, blank)}: the patient id is blank. Set [data] "
            'blank_patient to "drop" to leave such records out, or to "separate" if you know '
            "that each is a different person."
        )
    if source.blank_patient == "drop":
        return replace(extract, frame=frame.filter(~blank))
    # No id starts with a space, so these can't collide with one.
    own_id = nw.concat_str(nw.lit(" "), nw.col("__row"))
    frame = engine.with_row_ids(frame, "__row").with_columns(nw.col(PATIENT).fill_null(own_id))
    return replace(extract, frame=frame.drop("__row"))


def check_id_spellings(ids: Frame, extract: Extract, source: Source) -> None:
    """Refuse distinct ids that may be one patient's, since that would overstate k."""
    if source.patient is None or source.exact_ids:
        return
    text = nw.col(PATIENT)
    rounded = text.str.contains(_ROUNDED_ID)
    if engine.count(ids.filter(rounded)):
        raise InputError(
            f"{extract.place(source.patient, rounded)}: the patient id is in scientific notation, "
            "so it has probably lost digits. Export the column as text."
        )
    wide = text.str.contains(_FULL_WIDTH)
    if engine.count(ids.filter(wide)):
        raise InputError(
            f"{extract.place(source.patient, wide)}: the patient id has full-width characters. "
            "Retype it, or set [data] exact_ids = true if no patient's id is written both ways."
        )
    if not engine.count(ids.filter(text.str.starts_with("0"))):
        return
    bare = text.str.replace_all("^0+", "")
    repeats = ids.select(bare).group_by(PATIENT).agg(nw.len()).filter(nw.col("len") > 1)
    if twins := engine.count(repeats):
        example = engine.fetched(repeats.select(text.min())).item()
        raise InputError(
            f"{extract.place(source.patient, bare == example)}: {twins:,} patient id(s) appear "
            "with different numbers of leading zeros. Pad them alike, or set [data] exact_ids = "
            "true if they are different patients."
        )


class OutcomeReader(Outcome):
    @abstractmethod
    def read(self, cells: "OutcomeCells") -> "Labels": ...


class Labels(NamedTuple):
    """What the distinct cells of an outcome's columns mean. A null drops its records."""

    outcome: OutcomeReader
    """With whatever it has learned of the whole cohort."""
    labels: pl.Series
    values: pl.Series | None = None
    values_from: str | None = None
    """Their column, if it is not the labels' own."""


class OutcomeCells:
    """The distinct cells of an outcome's columns, each in one order."""

    def __init__(
        self, extract: Extract, source: Source, outcome: Outcome, authority: Authority
    ) -> None:
        self._extract, self._source = extract, source
        self._outcome, self._authority = outcome, authority
        self.distinct = engine.counted(extract.frame, list(outcome.columns))

    def records(self, name: str) -> pl.Series:
        return self.distinct[name]["records"]

    def text(self, name: str, advice: str = "") -> pl.Series:
        blanks = (*self._source.missing, *self._outcome.missing, *NO_VALUE)
        text = present_text(self.distinct[name]["cell"], blanks)
        if self._outcome.blank is None:
            what = "outcome" if name == self._outcome.column else "time of follow-up"
            remedy = f'Set [outcome] blank to "drop" to leave such records out{advice}.'
            self.refuse(name, text.is_null(), f"the {what} is blank. {remedy}")
        return text

    def numbers(self, name: str) -> pl.Series:
        self.text(name)
        column = Column(role="sensitive", type="number", missing=self._outcome.missing)
        cells, numbers = cell_numbers(self._extract, name, column, self._source, self._authority)
        self.distinct[name] = cells
        return numbers

    def refuse(self, name: str, faulty: pl.Series, reason: str) -> None:
        if faulty.any():
            cells = self.distinct[name]["cell"].filter(faulty)
            raise InputError(f"{self._extract.place_of(name, cells)}: {reason}")


def with_labels(
    extract: Extract, source: Source, outcome: OutcomeReader, authority: Authority = "cells"
) -> tuple[Extract, OutcomeReader]:
    """Add `LABEL`, and `VALUE` if the outcome has one."""
    cells = OutcomeCells(extract, source, outcome, authority)
    read, name = outcome.read(cells), outcome.column
    lookups = {LABEL: Lookup(name, cells.distinct[name]["cell"], read.labels)}
    if read.values is not None:
        name = read.values_from or name
        lookups[VALUE] = Lookup(name, cells.distinct[name]["cell"], read.values.cast(pl.Float64))
    frame = engine.mapped(extract.frame, lookups)
    if read.labels.has_nulls() or (read.values is not None and read.values.has_nulls()):
        frame = frame.drop_nulls(list(lookups))
    return replace(extract, frame=frame), read.outcome
