"""A cohort: a table of integer codes, and what each code means."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import narwhals as nw
import polars as pl

from cohortveil.arrays import BoolArray, FloatArray, IntArray
from cohortveil.data.engine.operations import Frame as Frame
from cohortveil.data.engine.operations import Lookup, count, fetched, mapped
from cohortveil.data.levels import HIDDEN, generalize
from cohortveil.data.numbering import numbered_by_content, numbered_by_id
from cohortveil.data.parse.values import in_natural_order, magnitudes, positions
from cohortveil.data.schema import Column, Level, Role
from cohortveil.data.spelling import keys_of
from cohortveil.errors import InputError, suggestion

PATIENT = "__patient"
"""In memory, a number below `Cohort.patient_count`. On Spark, the patient's id as text."""
LABEL = "__label"
"""Whether the outcome is positive. Present only if the study has an outcome."""


@dataclass(frozen=True, eq=False)
class Field:
    """A declared column and its distinct values. Code `i` in the frame means `values[i]`."""

    column: Column
    values: pl.Series = dataclasses.field(repr=False)
    """Canonical text in natural order, whatever the order of the rows. Null is missing."""
    level: Level | None = None
    """The level that the values were generalized to, if any."""
    hierarchy: tuple[tuple[str, ...], ...] | None = dataclasses.field(default=None, repr=False)
    """The rows of the column's hierarchy file, each starting with a canonical value."""
    name: str = ""

    @cached_property
    def numbers(self) -> FloatArray | None:
        """Each value as a number, or None if the labels have no order.

        Bands count as their midpoints, dates as days from 1970 to the start of their period,
        and a missing value as NaN.
        """
        if self.level == HIDDEN or (self.hierarchy and isinstance(self.level, int) and self.level):
            return None
        sizes = magnitudes(self.values, self.column.type)
        return None if sizes is None else sizes.to_numpy()

    @cached_property
    def keys(self) -> pl.Series:
        """Each value in a spelling that depends on no other record."""
        return keys_of(self.values)


@dataclass(frozen=True, eq=False)
class Cohort:
    """The declared columns of an extract. Identifiers and unlisted columns are already gone."""

    frame: Frame = dataclasses.field(repr=False)
    """One Int32 column of codes for each field, then `PATIENT` and `LABEL`."""
    fields: Mapping[str, Field]
    patient_count: int
    """Patients in the source. Subsets keep it, so a patient's number is the same in all."""
    outcome: str | None = None
    synthetic: bool = False
    patient_column: str | None = None
    """None if each row is a person."""
    patient_ids: pl.Series | None = dataclasses.field(default=None, repr=False)
    """In memory, the id of each patient number. Only pseudonyms need it."""
    dropped_records: int = 0
    """Records that the study's settings left out for a blank patient id or outcome."""

    def named(self, *roles: Role) -> tuple[str, ...]:
        return tuple(name for name, field in self.fields.items() if field.column.role in roles)

    @property
    def inputs(self) -> tuple[str, ...]:
        """The columns that a model learns from."""
        return tuple(name for name in self.fields if name != self.outcome)

    def generalized(self, levels: Mapping[str, Level | None]) -> "Cohort":
        for name in levels.keys() - self.fields.keys():
            raise InputError(
                f"'{name}' can't be generalized, since it is not a quasi, sensitive or feature "
                f"column.{suggestion(name, self.fields)}"
            )
        changes = {
            name: (replace(self.fields[name], level=level), generalize(self.fields[name], level))
            for name, level in levels.items()
            if level is not None
        }
        return self._relabelled(changes)

    def recoded(self, name: str, labels: pl.Series) -> "Cohort":
        """Give each of a field's values a new label. Values with the same label become one."""
        return self._relabelled({name: (self.fields[name], labels)})

    def _relabelled(self, changes: Mapping[str, tuple[Field, pl.Series]]) -> "Cohort":
        fields, lookups = dict(self.fields), {}
        for name, (field, labels) in changes.items():
            values = in_natural_order(labels, field.column.type)
            codes = pl.int_range(len(labels), dtype=pl.Int32, eager=True)
            fields[name] = replace(field, values=values)
            lookups[name] = Lookup(name, codes, positions(labels, values))
        return replace(self, frame=mapped(self.frame, lookups), fields=fields)

    def __len__(self) -> int:
        return count(self.frame)

    @property
    def in_memory(self) -> bool:
        return isinstance(self.frame, nw.DataFrame)

    def collected(self) -> "Cohort":
        """The same cohort with its records in memory."""
        return self if self.in_memory else self.numbered(fetched(self.frame))

    def numbered(self, table: pl.DataFrame) -> "Cohort":
        """The cohort of these records, in which patients have no numbers yet."""
        if self.patient_column is None:
            numbers, ids = numbered_by_content(table.drop(PATIENT, strict=False)), None
        else:
            numbers, ids = numbered_by_id(table[PATIENT])
        table = table.with_columns(numbers.alias(PATIENT))
        ordered = table.select(
            table[name] for name in (*self.fields, PATIENT, LABEL) if name in table
        )
        patients = max(self.patient_count, len(numbers if ids is None else ids))
        return replace(self, frame=nw.from_native(ordered), patient_ids=ids, patient_count=patients)

    # The rest needs the records in memory.

    @property
    def table(self) -> pl.DataFrame:
        table: pl.DataFrame = self.frame.to_native()
        return table

    @property
    def patients(self) -> IntArray:
        return self.codes(PATIENT)

    @property
    def labels(self) -> BoolArray:
        return self.table[LABEL].to_numpy()

    def codes(self, name: str) -> IntArray:
        return self.table[name].to_numpy()

    def take(self, rows: IntArray | BoolArray) -> "Cohort":
        taken = self.table.filter(rows) if rows.dtype == bool else self.table[rows]
        return replace(self, frame=nw.from_native(taken))

    def with_codes(self, codes: Mapping[str, IntArray]) -> "Cohort":
        changed = (pl.Series(name, column, dtype=pl.Int32) for name, column in codes.items())
        return replace(self, frame=nw.from_native(self.table.with_columns(changed)))
