"""The records of an audit: who was trained on, and the scores that came with them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from cohortveil.arrays import BoolArray, FloatArray
from cohortveil.attacks.membership.splits import patient_membership
from cohortveil.data.cohort import Cohort
from cohortveil.data.engine import fetched
from cohortveil.data.load import read_table
from cohortveil.data.read.extract import open_extract
from cohortveil.data.schema import Source
from cohortveil.data.spelling import header_key, keys_of, present_text
from cohortveil.errors import InputError
from cohortveil.jobs.execution.context import JobInput
from cohortveil.outcomes.task import Task, task_of

_MEMBERSHIP = {
    **dict.fromkeys(("1", "true", "t", "yes", "y", "train", "training", "member", "in"), True),
    **dict.fromkeys(("0", "false", "f", "no", "n", "test", "holdout", "out"), False),
    **dict.fromkeys(("non-member", "nonmember", "non_member"), False),
}


@dataclass(frozen=True, eq=False)
class AuditInput:
    """A cohort, and a source from which other columns can be read in the same row order."""

    cohort: Cohort
    source: Source
    data: Any
    outcome: Task

    @classmethod
    def of(cls, job: JobInput, member: str, score: str | None = None) -> "AuditInput":
        job = job.in_fixed_order()
        study, cohort = job.study, job.cohort
        source, data = study.data, job.data
        if study.outcome is None:
            raise InputError("An audit needs an [outcome] table in the study file.")
        scores = task_of(cohort).score_columns(score) if score else ()
        barred = set(map(header_key, (member, *scores)))
        if barred & set(map(header_key, study.outcome.columns)):
            raise InputError("The outcome column can't also be the member or the score column.")
        fields = {
            name: field for name, field in cohort.fields.items() if header_key(name) not in barred
        }
        cohort = replace(cohort, fields=fields, patient_ids=None)
        if not cohort.inputs:
            raise InputError("An audit needs the model's inputs to be listed under [columns].")
        return cls(cohort, source, data, task_of(cohort))

    def for_model(self, support: Any) -> "AuditInput":
        """`support` has the classes or the times of the model's answers, if it knows them."""
        task = self.outcome.widened(None if support is None else np.asarray(support).tolist())
        return replace(self, cohort=replace(self.cohort, task=task), outcome=task)

    def members(self, name: str) -> BoolArray:
        def parse(text: pl.Series) -> pl.Series:
            return keys_of(text).replace_strict(_MEMBERSHIP, default=None, return_dtype=pl.Boolean)

        members: BoolArray = self._column(
            name, parse, "1 or 0, true or false, yes or no, train or test"
        )
        if members.all() or not members.any():
            raise InputError(
                f"Column '{name}' marks {'every' if members.all() else 'no'} record as a member. "
                "An audit compares the records that the model was trained on with others."
            )
        patient_membership(self.cohort.patients, members, self.cohort.patient_count)
        return members

    def scores(self, name: str) -> FloatArray:
        lowest, highest, form = self.outcome.score_range

        def parse(text: pl.Series) -> pl.Series:
            digits = text.str.replace(",", ".", literal=True)  # no score has thousands
            scores = digits.cast(pl.Float64, strict=False)
            return scores.set(~scores.is_between(lowest, highest).fill_null(False), None)

        names = self.outcome.score_columns(name)
        header = set(map(header_key, open_extract(self.source, [], self.data).header))
        if len(names) > 1 and (absent := sum(header_key(it) not in header for it in names)):
            # They go unnamed, since a class may be that of a few patients.
            raise InputError(
                f"--score needs a column {name}_CLASS or {name}_HORIZON for each class or horizon, "
                f"and {absent} of those {len(names)} are not there."
            )
        columns = [self._column(it, parse, form) for it in names]
        return self.outcome.aligned(np.column_stack(columns))

    def _column(self, name: str, parse: Callable[[pl.Series], pl.Series], form: str) -> Any:
        """`parse` gives null for a cell that is not of this form."""
        values = parse(read_table(self.source, [name], self.data, self.outcome)[name])
        if values.has_nulls():
            extract = open_extract(self.source, [name], self.data)
            cells = fetched(extract.frame)[name].unique()
            faulty = cells.filter(parse(present_text(cells, self.source.missing)).is_null())
            raise InputError(f"{extract.place_of(name, faulty)}: expected {form}.")
        return values.to_numpy()
