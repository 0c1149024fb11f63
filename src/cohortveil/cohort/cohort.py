"""A cohort: a table of integer codes, and what each code means."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import narwhals as nw
import polars as pl

from cohortveil.arrays import BoolArray, IntArray
from cohortveil.cohort.schema import Column, Level, Role

PATIENT = "__patient"
"""In memory, a number below `Cohort.patient_count`. On Spark, the patient's id as text."""
LABEL = "__label"
"""Whether the outcome is positive. Present only if the study has an outcome."""

Frame = nw.DataFrame[Any] | nw.LazyFrame[Any]


@dataclass(frozen=True, eq=False)
class Field:
    """A declared column and its distinct values. Code `i` in the frame means `values[i]`."""

    column: Column
    values: pl.Series
    """Canonical text in natural order, whatever the order of the rows. Null is missing."""
    level: Level | None = None
    """The level that the values were generalized to, if any."""
    hierarchy: tuple[tuple[str, ...], ...] | None = None
    """The rows of the column's hierarchy file."""


@dataclass(frozen=True, eq=False)
class Cohort:
    """The declared columns of an extract. Identifiers and unlisted columns are already gone."""

    frame: Frame
    """One Int32 column of codes for each field, then `PATIENT` and `LABEL`."""
    fields: Mapping[str, Field]
    patient_count: int
    """Patients in the source. Subsets keep it, so a patient's number is the same in all."""
    outcome: str | None = None
    synthetic: bool = False

    def named(self, *roles: Role) -> tuple[str, ...]:
        return tuple(name for name, field in self.fields.items() if field.column.role in roles)

    @property
    def inputs(self) -> tuple[str, ...]:
        """The columns that a model learns from."""
        return tuple(name for name in self.fields if name != self.outcome)

    # The rest needs the records in memory.

    @property
    def table(self) -> pl.DataFrame:
        table: pl.DataFrame = self.frame.to_native()
        return table

    def __len__(self) -> int:
        return self.table.height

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
