"""The groups of patients that are examined on their own."""

from collections.abc import Iterator, Sequence

import numpy as np

from cohortveil.arrays import FloatArray, IntArray
from cohortveil.attacks.settings import AttackSettings
from cohortveil.data.cohort import Cohort
from cohortveil.data.schema import CODE_TYPES, ColumnType, Level
from cohortveil.errors import InputError, suggestion
from cohortveil.findings import SMALLEST_NAMED_GROUP
from cohortveil.outcomes.task import Truth
from cohortveil.stats.groups import Group

OUTCOME = "outcome"
RECORDS = "records"
RECORD_BANDS = {"1": 1, "2": 2, "3-4": 3, "5-9": 5, "10+": 10}
GROUPING_LEVELS: dict[ColumnType, Level] = {
    "age": 10,
    "date": "year",
    "zip": "zip3",
    **dict.fromkeys(CODE_TYPES, "category"),
}
"""Exact values would scatter the patients over groups too small to judge."""
MOST_EXACT_NUMBERS = 12
QUARTERS = ("lowest quarter", "second quarter", "third quarter", "highest quarter")
"""Named by rank, since a quartile is some patient's value."""
MISSING = "(missing)"


def subgroups(cohort: Cohort, settings: AttackSettings) -> tuple[Group, ...]:
    """By outcome, number of records, quasi-identifier, diagnosis and the study's own columns."""
    patients, truth = cohort.patients, Truth.of(cohort)
    bands = np.digitize(np.bincount(patients)[patients], list(RECORD_BANDS.values())) - 1
    groups = [
        *(
            Group(OUTCOME, name, np.flatnonzero(rows))
            for name, rows in truth.task.groups(truth, patients)
        ),
        *_by_code(RECORDS, bands, list(RECORD_BANDS)),
    ]
    wanted = {*cohort.named("quasi"), *screened_columns(cohort, settings)}
    for name in cohort.inputs:
        if name in wanted:
            groups += groups_by_column(cohort, name)
    return tuple(
        group for group in groups if len(np.unique(patients[group.rows])) >= SMALLEST_NAMED_GROUP
    )


def screened_columns(cohort: Cohort, settings: AttackSettings) -> set[str]:
    """The diagnoses, and the columns that the study names."""
    for name in settings.subgroups:
        if name not in cohort.fields and name != cohort.outcome:
            raise InputError(
                f"[risk] subgroups names '{name}', which is not a quasi, sensitive or feature "
                f"column.{suggestion(name, cohort.fields)}"
            )
    return {
        name
        for name in cohort.inputs
        if name in settings.subgroups or cohort.fields[name].column.type in CODE_TYPES
    }


def groups_by_column(cohort: Cohort, name: str) -> Iterator[Group]:
    field = cohort.fields[name]
    if field.level is None and not field.hierarchy:
        cohort = cohort.generalized({name: GROUPING_LEVELS.get(field.column.type)})
        field = cohort.fields[name]
    codes = cohort.codes(name)
    is_number = field.column.type == "number"
    if is_number and field.numbers is not None and len(field.values) > MOST_EXACT_NUMBERS:
        return _by_code(name, _quarters(field.numbers[codes]), [*QUARTERS, MISSING])
    return _by_code(name, codes, field.values.fill_null(MISSING).to_list())


def _quarters(numbers: FloatArray) -> IntArray:
    """Equal numbers share the quarter of their middle rank. Missing ones come fifth."""
    missing = np.isnan(numbers)
    known = np.sort(numbers[~missing])
    twice_rank = np.searchsorted(known, numbers, "left") + np.searchsorted(known, numbers, "right")
    return np.where(missing, len(QUARTERS), 2 * twice_rank // max(len(known), 1))


def _by_code(column: str, codes: IntArray, values: Sequence[str]) -> Iterator[Group]:
    order, counts = np.argsort(codes, kind="stable"), np.bincount(codes)
    ends = np.cumsum(counts)
    for code in np.flatnonzero(counts >= SMALLEST_NAMED_GROUP).tolist():
        yield Group(column, values[code], order[ends[code] - counts[code] : ends[code]])
