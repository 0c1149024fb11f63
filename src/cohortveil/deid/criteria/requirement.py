"""What a strategy requires of a release, and which records must go to meet it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import narwhals as nw
import numpy as np
import polars as pl

from cohortveil.arrays import BoolArray, IntArray
from cohortveil.data.cohort import Cohort
from cohortveil.data.engine import Frame, fetched, left_join, pinned
from cohortveil.deid.classes import (
    CLASS,
    KEPT,
    SIZE,
    WHOLE_CLASS,
    classified,
    counts_patients,
    group_sizes,
    kept_records,
    refined,
)
from cohortveil.deid.criteria.disclosure import Secret
from cohortveil.deid.criteria.distribution import ClassCounts, distinct_values, without_blanks
from cohortveil.deid.criteria.linked import has_rare_combination, without_rare_combinations
from cohortveil.deid.criteria.sensitive import ROUNDING, Reference, is_diverse
from cohortveil.deid.strategy import LDiversity, Strategy, TCloseness
from cohortveil.errors import InputError, suggestion
from cohortveil.settings import Unit

Criterion = TypeVar("Criterion", LDiversity, TCloseness)


@dataclass(frozen=True)
class Protection:
    """l-diversity and t-closeness of one sensitive column."""

    column: str
    diversity: tuple[LDiversity, ...]
    closeness: tuple[tuple[float, Reference], ...]
    blanks: BoolArray
    """The values that never count toward l."""

    @property
    def values_needed(self) -> int:
        return max((math.ceil(criterion.l) for criterion in self.diversity), default=1)

    def failing(self, frame: Frame, per_patient: bool) -> IntArray:
        counts = known = ClassCounts.of(frame, self.column, per_patient)
        if self.diversity and self.blanks.any():
            frame = without_blanks(frame, self.column, self.blanks)
            known = ClassCounts.of(frame, self.column, per_patient)
        distinct = distinct_values(frame, self.column, known, per_patient, self.values_needed)
        return counts.class_keys[~self._holds(counts, known, distinct)]

    def holds_by_record(self, counts: ClassCounts) -> BoolArray:
        known = counts.among(~self.blanks)
        return self._holds(counts, known, known.value_counts)

    def _holds(self, counts: ClassCounts, known: ClassCounts, distinct: IntArray) -> BoolArray:
        holds = np.ones(len(counts.starts), bool)
        for criterion in self.diversity:
            diverse = known.class_keys[is_diverse(known, distinct, criterion)]
            holds &= np.isin(counts.class_keys, diverse)
        for t, reference in self.closeness if len(holds) else ():
            holds &= reference.distances(counts) <= t + ROUNDING
        return holds


@dataclass(frozen=True)
class Requirement:
    k: int
    per_patient: bool
    protections: tuple[Protection, ...] = ()
    known_records: int = 0
    """How many of a patient's records an outsider may know together. 0 if none are linked."""
    secrets: tuple[Secret, ...] = ()
    """The sensitive columns whose values no class may give away."""
    restating: Mapping[str, int] = field(default_factory=dict)
    """Sensitive columns that count toward k, with their numbers of values. They split no class
    for the other criteria, since every part would then have one value."""

    @classmethod
    def of(
        cls, cohort: Cohort, strategy: Strategy, unit: Unit, secrets: Sequence[Secret]
    ) -> "Requirement":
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
            tuple(secrets) if strategy.no_disclosure else (),
        )

    @property
    def is_k_alone(self) -> bool:
        return not (self.protections or self.known_records or self.secrets or self.restating)

    @property
    def smallest_class(self) -> int:
        """l different values need at least l patients."""
        return max([self.k, *(protection.values_needed for protection in self.protections)])

    def failing(self, frame: Frame) -> IntArray:
        """The classes, among records with `CLASS`, that break k, l or t, or disclose a value."""
        sizes = self._sizes(frame, self.per_patient)
        failing = [
            self._small(sizes),
            *(it.failing(frame, self.per_patient) for it in self.protections),
        ]
        if self.secrets:
            patients = sizes if self.per_patient else self._sizes(frame, True)
            failing += [it.disclosing(frame, patients) for it in self.secrets]
        return np.unique(np.concatenate(failing))

    def _sizes(self, frame: Frame, per_patient: bool) -> pl.DataFrame:
        if self.k == 1 and not self.secrets:
            return pl.DataFrame(schema=dict.fromkeys((CLASS, SIZE), pl.Int64))
        return fetched(group_sizes(frame, CLASS, per_patient))

    def _small(self, sizes: pl.DataFrame) -> IntArray:
        return sizes.filter(pl.col(SIZE) < self.k)[CLASS].to_numpy()

    def as_known(self, frame: Frame) -> Frame:
        """The records with the classes that k counts."""
        return refined(frame, self.restating)

    def marked(self, frame: Frame) -> Frame:
        """Records with `CLASS` and `KEPT`, now cleared for those that must go."""
        frame = _without(frame, self.failing(kept_records(frame)))
        # Thinning histories can break a class, and dropping that class can make histories rare.
        while self.known_records or self.restating:
            known = self.as_known(frame.with_columns(nw.col(CLASS).alias(WHOLE_CLASS)))
            if self.known_records:
                known = without_rare_combinations(known, self.k, self.known_records)
            else:
                known = _without(
                    known, self._small(self._sizes(kept_records(known), self.per_patient))
                )
            frame = known.drop(CLASS).rename({WHOLE_CLASS: CLASS})
            failing = self.failing(kept_records(frame))
            if not len(failing):
                break
            frame = _without(frame, failing)
        return frame

    def is_met(self, cohort: Cohort) -> bool:
        """Count again from nothing but the cohort's rows."""
        frame = classified(cohort, cohort.named("quasi"))
        known = self.as_known(frame)
        if len(self.failing(frame)) or (
            self.restating and len(self._small(self._sizes(known, self.per_patient)))
        ):
            return False
        return not (self.known_records and has_rare_combination(known, self.k, self.known_records))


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
    blanks = cohort.fields[name].blanks
    protection = Protection(name, _about(name, strategy.l_diversity), closeness, blanks)
    if protection.diversity and protection.values_needed > (~blanks).sum():
        raise InputError(
            f"No class can have {protection.values_needed} different values of '{name}', which has "
            f"{(~blanks).sum()} besides blanks. Lower l, or name the column that it is "
            'for: l_diversity = { l = ..., column = "..." }.'
        )
    return protection
