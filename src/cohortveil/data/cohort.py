"""A cohort: a table of integer codes, and what each code means."""

import dataclasses
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import narwhals as nw
import polars as pl

from cohortveil.arrays import BoolArray, IntArray
from cohortveil.data.engine import (
    Frame,
    by_code,
    count,
    engine_of,
    fetched,
    mapped,
    numbered,
    with_draws,
)
from cohortveil.data.field import Field
from cohortveil.data.levels import generalize
from cohortveil.data.parse.values import in_natural_order, positions
from cohortveil.data.read.margins import Skipped
from cohortveil.data.schema import Level, Outcome, Role
from cohortveil.errors import InputError, suggestion

PATIENT = "__patient"
"""In memory, a number below `Cohort.patient_count`. On Spark, the patient's id as text."""
LABEL = "__label"
"""Whether the outcome is positive, or else rare or high. Present if the study has an outcome."""
VALUE = "__value"
"""For an outcome that is not binary: its class's number, its own, or its time."""
DRAW = "__draw"


@dataclass(frozen=True, eq=False)
class Cohort:
    """The declared columns of an extract. Identifiers and unlisted columns are already gone."""

    frame: Frame = dataclasses.field(repr=False)
    """One Int32 column of codes for each field, then `PATIENT`, `LABEL` and `VALUE`."""
    fields: Mapping[str, Field]
    patient_count: int
    """Patients in the source. Subsets keep it, so a patient's number is the same in all."""
    task: Outcome | None = None
    synthetic: bool = False
    patient_column: str | None = None
    """None if each row is a person."""
    patient_ids: pl.Series | None = dataclasses.field(default=None, repr=False)
    """In memory, the id of each patient number. Only pseudonyms need it."""
    dropped_records: int = 0
    """Records that the study's settings left out for a blank patient id or outcome."""
    skipped: tuple[Skipped, ...] = ()
    """Rows of the source's tables that are not records."""
    unread: tuple[str, ...] = ()
    """The source's columns that are no field: identifiers, and those that are not declared."""
    delimiter: str | None = None
    """The source's, if it is a text table whose header shows one."""

    def named(self, *roles: Role) -> tuple[str, ...]:
        return tuple(name for name, field in self.fields.items() if field.column.role in roles)

    @property
    def outcome(self) -> str | None:
        return self.task.column if self.task else None

    @property
    def inputs(self) -> tuple[str, ...]:
        """The columns that a model learns from."""
        return tuple(name for name in self.fields if not (self.task and name in self.task.columns))

    @property
    def sensitive_inputs(self) -> tuple[str, ...]:
        return tuple(name for name in self.named("sensitive") if name in self.inputs)

    def only(self, names: Collection[str]) -> "Cohort":
        gone = [name for name in self.fields if name not in names]
        fields = {name: field for name, field in self.fields.items() if name in names}
        return replace(self, frame=self.frame.drop(gone), fields=fields) if gone else self

    def sample(self, share: float, where: nw.Expr | None = None) -> "Cohort":
        """About this share of the patients, in memory, and any other records that meet `where`.

        The condition may use `DRAW`, each patient's number from 0 to 1.
        """
        if share >= 1:
            return self.collected()
        chosen = nw.col(DRAW) < share
        drawn = with_draws(self.frame, PATIENT, DRAW)
        drawn = drawn.filter(chosen if where is None else chosen | where)
        return replace(self, frame=drawn.drop(DRAW)).collected()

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
            fields[name] = replace(field, values=values)
            lookups[name] = by_code(name, positions(labels, values))
        return replace(self, frame=mapped(self.frame, lookups), fields=fields)

    def __len__(self) -> int:
        return count(self.frame)

    def collected(self) -> "Cohort":
        """The same cohort with its records in memory."""
        if engine_of(self.frame) == "polars":
            return self
        table = nw.from_native(fetched(self.frame))
        frame, _, ids = numbered(table, PATIENT, self.patient_column is not None)
        return replace(self, frame=frame, patient_ids=ids)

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
