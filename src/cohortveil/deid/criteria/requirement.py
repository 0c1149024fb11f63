"""What a strategy requires of a release, and which records must go to meet it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import narwhals as nw
import numpy as np
import polars as pl

from cohortveil.arrays import BoolArray, IntArray
from cohortveil.data.cohort import Cohort
from cohortveil.data.engine import Frame, fetched, left_join, pinned
from cohortveil.deid.classes import CLASS, SIZE, classified, counts_patients, group_sizes
from cohortveil.deid.criteria.distribution import ClassCounts, distinct_values
from cohortveil.deid.criteria.linked import KEPT, has_rare_combination, without_rare_combinations
from cohortveil.deid.criteria.sensitive import ROUNDING, Reference, is_diverse
from cohortveil.deid.strategy import LDiversity, Strategy, TCloseness
from cohortveil.errors import InputError, suggestion
from cohortveil.settings import Unit

Criterion = TypeVar("Criterion", LDiversity, TCloseness)


@dataclass(frozen=True)
class Protection:
    """The criteria on one sensitive column."""

    column: str
    diversity: tuple[LDiversity, ...]
    closeness: tuple[tuple[float, Reference], ...]

    @property
    def values_needed(self) -> int:
        return max((math.ceil(criterion.l) for criterion in self.diversity), default=1)

    def holds(self, counts: ClassCounts, distinct: IntArray) -> BoolArray:
        holds = np.ones(len(distinct), bool)
        for criterion in self.diversity:
            holds &= is_diverse(counts, distinct, criterion)
        for t, reference in self.closeness:
            holds &= reference.distances(counts) <= t + ROUNDING
        return holds


@dataclass(frozen=True)
class Requirement:
    k: int
    per_patient: bool
    protections: tuple[Protection, ...] = ()
    known_records: int = 0
    """How many of a patient's records an outsider may know together. 0 if none are linked."""

    @classmethod
    def of(cls, cohort: Cohort, strategy: Strategy, unit: Unit) -> "Requirement":
        """The cohort is the whole input, with its sensitive columns as they will be released."""
        per_patient = counts_patients(cohort, unit)
        _check_columns(cohort, [*strategy.l_diversity, *strategy.t_closeness])
        protections = (
            _protection(cohort, name, strategy, per_patient) for name in cohort.named("sensitive")
        )
        return cls(
            strategy.k,
            per_patient,
            tuple(each for each in protections if each.diversity or each.closeness),
            strategy.known_records if strategy.link_records and strategy.k > 1 else 0,
        )

    @property
    def smallest_class(self) -> int:
        """l different values need at least l patients."""
        return max([self.k, *(protection.values_needed for protection in self.protections)])

    def failing(self, frame: Frame) -> IntArray:
        """The classes, among records with `CLASS`, that break k, l or t."""
        small = group_sizes(frame, CLASS, self.per_patient).filter(nw.col(SIZE) < self.k)
        failing = [fetched(small.select(CLASS))[CLASS].to_numpy()]
        for protection in self.protections:
            name = protection.column
            counts = ClassCounts.of(frame, name, self.per_patient)
            if len(counts.keys):
                needed = protection.values_needed
                distinct = distinct_values(frame, name, counts, self.per_patient, needed)
                failing.append(counts.keys[counts.starts][~protection.holds(counts, distinct)])
        return np.unique(np.concatenate(failing))

    def marked(self, frame: Frame) -> Frame:
        """Records with `CLASS`, and now with `KEPT`."""
        frame = frame.with_columns(nw.lit(True).alias(KEPT))
        frame = _without(frame, self.failing(frame))
        # Thinning histories can break a class, and dropping that class can make histories rare.
        while self.known_records:
            frame = without_rare_combinations(frame, self.k, self.known_records)
            failing = self.failing(frame.filter(nw.col(KEPT)))
            if not len(failing):
                break
            frame = _without(frame, failing)
        return frame

    def is_met(self, cohort: Cohort) -> bool:
        """Count again from nothing but the cohort's rows."""
        frame = classified(cohort, cohort.named("quasi"))
        if len(self.failing(frame)):
            return False
        return not (self.known_records and has_rare_combination(frame, self.k, self.known_records))


def _without(frame: Frame, classes: IntArray) -> Frame:
    if not len(classes):
        return frame
    failing = pl.DataFrame({CLASS: classes}).with_columns(__failing=True)
    kept = nw.col(KEPT) & nw.col("__failing").is_null()
    return pinned(left_join(frame, failing, CLASS).with_columns(kept).drop("__failing"))


def _check_columns(cohort: Cohort, criteria: Sequence[LDiversity | TCloseness]) -> None:
    sensitive = cohort.named("sensitive")
    if criteria and not sensitive:
        raise InputError('l_diversity and t_closeness need a column with role = "sensitive".')
    for criterion in criteria:
        if criterion.column not in (None, *sensitive):
            raise InputError(
                f"l_diversity and t_closeness apply to sensitive columns, and '{criterion.column}' "
                f"is not one.{suggestion(str(criterion.column), sensitive)}"
            )


def _about(name: str, criteria: Sequence[Criterion]) -> tuple[Criterion, ...]:
    return tuple(criterion for criterion in criteria if criterion.column in (None, name))


def _protection(cohort: Cohort, name: str, strategy: Strategy, per_patient: bool) -> Protection:
    is_meant = bool(_about(name, strategy.l_diversity)) or bool(_about(name, strategy.t_closeness))
    if is_meant and cohort.fields[name].column.separator:
        raise InputError(
            f"l_diversity and t_closeness can't protect '{name}', which has a separator: cells "
            "that all differ may still share a code. Give the code a column of its own, or name "
            'the column that the criterion is for, with column = "...".'
        )
    closeness = tuple(
        (criterion.t, Reference.of(cohort, name, criterion.distance, per_patient))
        for criterion in _about(name, strategy.t_closeness)
    )
    protection = Protection(name, _about(name, strategy.l_diversity), closeness)
    if protection.values_needed > len(cohort.fields[name].values):
        raise InputError(
            f"No class can have {protection.values_needed} different values of '{name}', which has "
            f"{len(cohort.fields[name].values)} in all. Lower l, or name the column that it is "
            'for: l_diversity = { l = ..., column = "..." }.'
        )
    return protection
