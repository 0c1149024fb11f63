"""The records of an audit: who was trained on, and the scores that came with them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from cohortveil.arrays import BoolArray, FloatArray
from cohortveil.attacks.membership.splits import patient_membership
from cohortveil.data.cohort import Cohort
from cohortveil.data.engine import engine_of, fetched
from cohortveil.data.load import load_cohort, read_table
from cohortveil.data.read.extract import open_extract
from cohortveil.data.read.table import LINE
from cohortveil.data.schema import Outcome, Source
from cohortveil.data.spelling import header_key, keys_of, present_text
from cohortveil.errors import InputError
from cohortveil.jobs.execution.context import JobInput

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
    outcome: Outcome

    @classmethod
    def of(cls, job: JobInput, *not_features: str | None) -> "AuditInput":
        study, cohort = job.study, job.cohort
        source, data = study.data, job.data
        if study.outcome is None:
            raise InputError("An audit needs an [outcome] table in the study file.")
        if engine_of(data) == "spark" or (data is None and source.query):
            # A database or a cluster may give its rows in another order each time it is read.
            data = fetched(open_extract(source, None, data).frame).select(pl.exclude(f"^{LINE}.*$"))
            source = source.model_copy(update={"join": ()})
            cohort = load_cohort(source, study.columns, study.outcome, data)
        barred = {header_key(name) for name in not_features if name}
        if header_key(study.outcome.column) in barred:
            raise InputError("The outcome column can't also be the member or the score column.")
        fields = {
            name: field for name, field in cohort.fields.items() if header_key(name) not in barred
        }
        cohort = replace(cohort, fields=fields, patient_ids=None)
        if not cohort.inputs:
            raise InputError("An audit needs the model's inputs to be listed under [columns].")
        return cls(cohort, source, data, study.outcome)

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
        def parse(text: pl.Series) -> pl.Series:
            digits = text.str.replace(",", ".", literal=True)  # no risk has thousands
            risks = digits.cast(pl.Float64, strict=False)
            return risks.set(~risks.is_between(0, 1).fill_null(False), None)

        return np.asarray(self._column(name, parse, "a probability from 0 to 1"))

    def _column(self, name: str, parse: Callable[[pl.Series], pl.Series], form: str) -> Any:
        """`parse` gives null for a cell that is not of this form."""
        values = parse(read_table(self.source, [name], self.data, self.outcome)[name])
        if values.has_nulls():
            extract = open_extract(self.source, [name], self.data)
            cells = fetched(extract.frame)[name].unique()
            faulty = cells.filter(parse(present_text(cells, self.source.missing)).is_null())
            raise InputError(f"{extract.place_of(name, faulty)}: expected {form}.")
        return values.to_numpy()
